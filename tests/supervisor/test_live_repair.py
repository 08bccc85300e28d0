"""The live loop, driven through the wrapper."""

import copy
import itertools
import logging
import pickle
import random

import pytest
from gymnasium.vector import SyncVectorEnv

import repairrl
from repairrl._support.resources import spec_path
from repairrl.envs import minepump
from repairrl.errors import InputError, LimitError, NoRepairError
from repairrl.repair import search
from repairrl.repair.result import Change, Repair
from repairrl.spec import Specification
from repairrl.synthesis.monitors import scan
from repairrl.synthesis.shields import synthesize
from tests.wrappers.worlds import (
    BOTH,
    CALM,
    DIVE,
    GAS,
    HOVER,
    RISE,
    SUBMARINE,
    TANK,
    TANK_TEXT,
    WATER,
    Script,
    Submarine,
    mine,
    play,
    tank,
)


@pytest.fixture
def searches(monkeypatch, searches_here):
    """The evidence given to each search. Put an error in `.errors` to make the next search raise it."""

    class Searches(list):
        pass

    calls, real = Searches(), search.find_repair
    calls.errors = iter(())

    def find_repair(original, evidence, **options):
        calls.append(evidence)
        if error := next(calls.errors, None):
            raise error
        return real(original, evidence, **options)

    monkeypatch.setattr(search, "find_repair", find_repair)
    return calls


def admits(env, *levels):
    trace = [{"level": level, "open": True} for level in levels]
    return not [v for v in scan(env.specification, [trace]) if v.side == "assumption"]


def test_minepump_is_repaired_once_on_the_step_that_shows_both_inputs(searches):
    env = mine([CALM, WATER, BOTH, CALM, BOTH, GAS, CALM])
    reports = play(env, 0) + play(env, 0)
    assert [report["violations"] for report in reports] == [[], ["assumption2"]] + [[]] * 10
    assert [report["repaired"] for report in reports] == [False, True] + [False] * 10
    assert [report["version"] for report in reports] == [0] + [1] * 11
    assert all(report["in_winning_region"] for report in reports)
    # High water on step 1 is still answered on step 2, across the swap. Methane then stops the pump.
    assert [report["executed"] for report in reports] == [0, 0, 1, 0, 0, 0] * 2
    (repair,) = env.repairs
    assert {change.name: change.after for change in repair.changes} == {
        "assumption2": None,
        "guarantee1": "G(highwater & !methane -> next(pump))",
    }
    assert "assumption2" not in [constraint.name for constraint in env.specification.assumptions]
    assert len(searches) == 1


@pytest.mark.parametrize("name", ["minepump", "minepump_liveness"])
def test_a_random_agent_keeps_the_ideal_guarantees_in_the_real_mine(name):
    mine_env = minepump.MinepumpEnv(variant="deployment", episode_steps=500)
    labels = {"label_state": minepump.label_state, "label_action": minepump.label_action}
    env, agent = repairrl.ShieldWrapper(mine_env, spec_path(name), **labels), random.Random(0)
    for seed in range(5):
        env.reset(seed=seed)
        infos = [env.step(agent.random() < 0.05)[4] for _ in range(500)]
        assert infos[-1]["is_success"]
    (repair,) = env.repairs
    assert {change.name for change in repair.changes} == {"assumption2", "guarantee1"}


def test_a_violation_in_a_final_observation_is_repaired_before_the_next_episode():
    env = tank([0, 1, 3])
    assert play(env, 1)[-1]["repaired"]
    assert [report["violations"] for report in play(env, 1)] == [[], []]


def test_a_violation_in_a_first_observation_is_repaired_inside_reset():
    report = tank([1, 2]).reset()[1]["shield"]
    assert (report["violations"], report["repaired"], report["in_winning_region"]) == (["start"], True, True)


def test_the_repaired_shield_decides_the_very_next_action():
    env = tank([*range(9), 10, 0])
    play(env, [1] * 9)
    assert env.action_masks().tolist() == [True, False]


def test_later_repairs_merge_into_one_edit_of_the_original():
    env = tank([0, 2, 5, 6])
    play(env, 1)
    assert [change.after for repair in env.repairs for change in repair.changes] == [
        "G(open -> next(level) <= level + 2)",
        "G(open -> next(level) <= level + 3)",
    ]


def test_a_later_repair_is_shown_steps_that_only_the_original_forbade(searches):
    env = tank([0, 3, 5, 5], [0, 4])
    play(env, 1)
    play(env, 1)
    assert len(searches) == 2
    assert sorted(window.states[-1]["level"] for window in searches[1]) == [3, 4, 5]


def test_evidence_is_bounded_however_long_the_drift_lasts(searches):
    env = tank(*[[0, 2, 4, 6]] * 200, [0, 3])
    for _ in range(201):
        play(env, 1)
    assert len(searches[1]) <= 5


def test_a_new_kind_of_step_is_still_noticed_after_a_long_quiet_spell(searches):
    env = tank([0, 3] + [0] * 3000 + [2, 0] * 300 + [4], restore_after=None)
    play(env, 1)
    assert {window.states[-1]["level"] for window in searches[-1]} == {2, 3, 4}


def answer_with(monkeypatch, *texts):
    """Make the searches give these specifications, in turn."""
    answers = iter(texts)

    def find_repair(original, evidence, *, actions, **options):
        specification = Specification.parse(next(answers))
        change = Change("assumption", "some", "before", None, "Given.")
        return Repair(
            changes=(change,), specification=specification, shield=synthesize(specification, actions)
        )

    monkeypatch.setattr(search, "find_repair", find_repair)


@pytest.mark.parametrize("seen", [False, True])
def test_the_past_of_a_dropped_formula_is_kept_for_a_rollback(monkeypatch, searches_here, seen):
    free = "module Door env boolean key; env boolean alarm; sys boolean open;"
    answer_with(monkeypatch, free)
    env = repairrl.ShieldWrapper(
        Script([0, 1] + [0] * 2100 + [2 * seen] + [0] * 50),
        Specification.parse(free + "asm quiet: G(!alarm); gar needs_key: G(open -> ONCE(key));"),
        label_state=lambda obs, info: {"alarm": obs == 1, "key": obs == 2},
        label_action=lambda action: {"open": action},
        restore_after=None,
    )
    play(env, [0] * 2120)
    assert env.version == 1
    env.rollback(0)
    assert env.action_masks()[1] == seen


def test_a_repair_for_one_copy_that_forbids_anothers_step_is_repaired_too(monkeypatch, searches_here):
    rules = [f"next(level) <= level + {rule}" for rule in ("2", "1 | next(level) = level + 3", "3")]
    answer_with(monkeypatch, *(TANK_TEXT.replace("next(level) <= level + 1", rule) for rule in rules))
    envs = SyncVectorEnv([lambda: Script([0, 2, 4, 0]), lambda: Script([0, 1, 4, 0])])
    envs = repairrl.ShieldVectorEnv(envs, Specification.parse(TANK_TEXT), **TANK)
    envs.reset()
    envs.step([1, 1])
    assert envs.step([1, 1])[4]["shield"]["violations"].tolist() == [["fills"], ["fills"]]
    assert envs.version == 3


def test_a_repair_that_does_not_admit_the_step_is_not_used(monkeypatch, searches_here):
    answer_with(monkeypatch, *[TANK_TEXT] * 20)
    env = tank([0, 2])
    assert play(env, 1)[0]["repair_failed"]
    assert (env.version, env.failures[0].message) == (0, "No change admits the step.")


def test_on_repair_sees_the_repair_before_it_takes_effect():
    seen = []
    env = tank([0, 2], on_repair=lambda repair: seen.append((env.version, repair.specification.text)))
    play(env, 1)
    assert seen == [(0, env.specification.text)]
    assert env.version == 1


def assert_loud_and_unchanged(env, reports, caplog, kind):
    assert all(report["repair_failed"] and not report["repaired"] for report in reports)
    assert (env.version, env.repairs) == (0, ())
    assert [(failure.kind, failure.violations) for failure in env.failures] == [(kind, ("fills",))]
    (error,) = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert "NOT repaired" in error.getMessage()


def test_a_refused_repair_is_loud_and_is_not_offered_again(caplog, searches):
    env = tank([0, 2], on_repair=lambda repair: False)
    assert_loud_and_unchanged(env, [play(env, 1)[0] for _ in range(30)], caplog, "refused")
    assert len(searches) == 1


@pytest.mark.parametrize(
    ("error", "kind"), [(NoRepairError("none"), "failed"), (LimitError("late"), "timeout")]
)
def test_a_failed_repair_is_loud_and_is_not_tried_again(error, kind, caplog, searches):
    searches.errors = itertools.repeat(error)
    env = tank([0, 2])
    assert_loud_and_unchanged(env, [play(env, 1)[0] for _ in range(30)], caplog, kind)
    assert len(searches) <= 3  # One repair may ask the learner more than once.


def test_a_real_deadline_that_is_too_short_keeps_the_old_shield(caplog):
    env = tank([0, 2], repair_timeout=1e-6)
    assert_loud_and_unchanged(env, play(env, 1), caplog, "timeout")


def test_drift_that_cannot_be_repaired_is_tried_ever_more_rarely(searches):
    searches.errors = itertools.repeat(LimitError("late"))
    episodes = [[*range(start + 1), start + jump] for start in range(8) for jump in (2, 3, 4)]
    env = tank(*episodes)
    for _ in episodes:
        play(env, 1)
    assert len(searches) == 3


def test_a_freak_reading_that_was_refused_does_not_block_or_taint_the_next_repair():
    answers = iter([False, True])
    env = tank([0, 7], [0, 2], on_repair=lambda repair: next(answers))
    play(env, 1)
    play(env, 1)
    assert admits(env, 0, 2)
    assert not admits(env, 0, 7)


def test_an_error_in_on_repair_reaches_the_caller_and_keeps_the_old_shield():
    env = tank([0, 2, 3], on_repair=lambda repair: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        play(env, 1)
    assert env.step(1)[4]["shield"]["version"] == 0


def test_rollback_takes_effect_on_the_next_action_and_is_not_learnt_back():
    env = tank([0, 5, 9, 10], [0, 2])
    original = env.specification.text
    play(env, [1, 1])
    assert not env.action_masks()[1]
    env.rollback(0)
    assert env.action_masks()[1]
    assert (env.version, env.repairs, env.specification.text) == (0, (), original)
    play(env, 1)
    assert (env.version, len(env.repairs)) == (2, 1)
    assert admits(env, 0, 2)
    assert not admits(env, 0, 4)
    env.rollback(1)
    assert admits(env, 0, 5)
    with pytest.raises(InputError, match="0 to 2"):
        env.rollback(3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_its_repairs_and_makes_its_own(clone):
    env = tank([0, 2, 5])
    play(env, [1])
    twin = clone(env)
    twin.step(1)
    assert (env.version, twin.version) == (1, 2)


def test_monitor_only_repairs_too_but_executes_what_was_proposed():
    env = mine([CALM, BOTH, CALM, CALM], monitor_only=True)
    assert [report["allowed"] for report in play(env, [0, 0, 1])] == [True, True, False]
    assert (env.version, env.unwrapped.taken) == (1, [0, 0, 1])


SMALL_SEA = """module Sea
env Int(0..24) oxygen;
env Int(0..8) depth;
sys boolean up;
sys boolean down;
asm start: oxygen = 0 & depth = 0;
asm depletion: alw depth > 0 & oxygen > 0 -> next(oxygen) = oxygen - 1;
asm empty: alw depth > 0 & oxygen = 0 -> next(oxygen) = 0;
asm refill: alw depth = 0 & oxygen < 24 -> next(oxygen) = oxygen + 1;
asm full: alw depth = 0 & oxygen = 24 -> next(oxygen) = 24;
asm rises: alw up & depth > 0 -> next(depth) = depth - 1;
asm sinks: alw down & !up & depth < 8 -> next(depth) = depth + 1;
asm hovers: alw !(up & depth > 0) & !(down & !up & depth < 8) -> next(depth) = depth;
// @protected
gar breathe: alw oxygen > 0 | depth = 0;
"""


def dive_into_drift(specification, full, deepest, oxygen):
    """Reach the bottom with this much oxygen. From then on steps use 2 and 1 in turn, and the agent dives."""
    sea = Submarine(full, deepest)
    env = repairrl.ShieldWrapper(sea, specification, repair_timeout=None, **SUBMARINE)
    play(env, [HOVER] * (oxygen + deepest - 2) + [DIVE] * deepest)
    assert (sea.oxygen, sea.depth, env.version) == (oxygen, deepest, 0)
    sea.rates = itertools.cycle([2, 1])
    reports, depths = [], []
    for _ in range(300):
        obs, _, drowned, _, info = env.step(DIVE)
        assert not drowned
        reports.append(info["shield"])
        depths.append(obs[1])
    first = reports[0]
    assert (first["repaired"], first["recovering"], first["in_winning_region"]) == (True, True, False)
    back = next(step for step, report in enumerate(reports) if report["in_winning_region"])
    assert {report["executed"] for report in reports[1 : back + 1]} == {RISE}
    assert not any(report["recovering"] for report in reports[back:])
    assert 0 in depths
    return env


def test_a_drift_that_comes_too_deep_is_repaired_and_the_submarine_rises_at_once(caplog):
    env = dive_into_drift(Specification.parse(SMALL_SEA), 24, 8, 14)
    assert [change.name for change in env.repairs[0].changes] == ["depletion"]
    assert "recovering" in caplog.text


def test_seaquest_at_level_23_with_oxygen_38_survives_an_agent_that_always_dives(shared):
    env = dive_into_drift(shared / "spectra/seaquest/seaquest.spectra", 64, 23, 38)
    assert {change.name for change in env.repairs[0].changes} == {"depletion", "rescue3", "rescue4"}
