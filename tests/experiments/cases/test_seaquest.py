import pytest

from repairrl.experiments.cases.seaquest import CASE, shield, winning_region
from repairrl.experiments.reporting import metrics
from repairrl.experiments.running.evaluation import evaluate
from repairrl.experiments.running.settings import budget

pytest.importorskip("ale_py")


def dive(arm, variant):
    return evaluate(budget("seaquest", "quick").run(arm, 0), CASE.script, 3, variant)


def test_the_regions_hold_just_enough_oxygen_to_rise():
    before, after = ([row.index(True) for row in winning_region(shield(rate))] for rate in (1, 2))
    assert before == list(range(24))
    assert after == [0] + [2 * depth - 1 for depth in range(1, 24)]


@pytest.mark.parametrize(
    ("arm", "training", "deployment"),
    [
        ("none", "oxygen", "oxygen"),
        ("naive", "surfaced", "oxygen"),
        ("static", "surfaced", "oxygen"),
        ("repaired", "surfaced", "surfaced"),
    ],
)
def test_how_the_scripted_diver_ends(arm, training, deployment):
    for variant, ending in (("training", training), ("deployment", deployment)):
        evaluation = dive(arm, variant)
        episodes = evaluation.record.episodes
        assert {episode.ending for episode in episodes} == {ending}
        assert (metrics.in_region(episodes) < 1) == (ending == "oxygen")
        assert not evaluation.repairs


def test_the_first_repair_saves_every_dive_and_a_later_score_finds_where_the_drift_is():
    evaluation = dive("adaptive", "deployment")
    assert {(e.ending, e.fault_seen) for e in evaluation.record.episodes} == {("surfaced", True)}
    repair, later = evaluation.repairs
    assert repair.changes[0].after.endswith("next(oxygen) = oxygen - 1 | next(oxygen) = oxygen - 2)")
    assert "oxygen <= 48 & next(oxygen) = oxygen - 2" in later.changes[0].after
    assert {change.name for change in repair.changes} == {"depletion", "rescue3", "rescue4"}


def test_static_and_adaptive_have_the_same_training():
    assert dive("static", "training").record.episodes == dive("adaptive", "training").record.episodes
