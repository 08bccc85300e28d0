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


def test_one_live_repair_saves_every_dive():
    evaluation = dive("adaptive", "deployment")
    assert {(e.ending, e.fault_seen) for e in evaluation.record.episodes} == {("surfaced", True)}
    [repair] = evaluation.repairs
    assert {change.name for change in repair.changes} == {"depletion", "rescue3", "rescue4"}
    assert winning_region(evaluation.shield) == winning_region(shield(2))


def test_static_and_adaptive_have_the_same_training():
    assert dive("static", "training").record.episodes == dive("adaptive", "training").record.episodes
