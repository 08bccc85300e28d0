import copy
import pickle
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import repairrl
from repairrl._support.resources import spec_path
from repairrl.errors import AssumptionViolationError, InputError, NoSafeActionError
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize
from tests.wrappers.worlds import (
    BOTH,
    CALM,
    DOWN,
    EXAMPLES,
    GAS,
    LEFT,
    RIGHT,
    UP,
    WATER,
    bare_lake,
    lake,
    lake_labels,
    lake_shield,
    mine,
    play,
    tank,
)


def beside_a_hole(**options):
    """At row 0 and column 1 of the small lake, where only DOWN is unsafe."""
    env = lake(**options)
    env.reset(seed=0)
    env.step(RIGHT)
    return env


def test_a_relative_path_and_two_lambdas_are_enough(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    env = repairrl.ShieldWrapper(
        gymnasium.make("FrozenLake-v1", is_slippery=False),
        "lake.spectra",
        label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        label_action=lambda a: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][a]},
        on_violation="repair",
    )
    env.reset()
    env.step(RIGHT)
    assert env.action_masks().tolist() == [True, False, True, True]
    report = env.step(DOWN)[4]["shield"]
    assert (report["proposed"], report["overridden"], report["violations"]) == (DOWN, True, [])
    assert report["executed"] != DOWN
    assert report["in_winning_region"]
    assert env.repairs == ()
    assert env.specification.name == "Lake"


def test_a_random_agent_never_falls_and_only_holes_are_masked():
    env, agent = lake(8, on_violation="raise", seed=0), random.Random(0)
    cells, moves = env.unwrapped.desc.ravel(), env.unwrapped.P
    safe = {cell: [cells[moves[cell][a][0][1]] != b"H" for a in range(4)] for cell in moves}
    obs, _ = env.reset(seed=0)
    visited = set()
    for _ in range(100_000):
        visited.add(obs)
        assert env.action_masks().tolist() == safe[obs]
        obs, _, terminated, truncated, _ = env.step(agent.randrange(4))
        assert cells[obs] != b"H"
        if terminated or truncated:
            obs, _ = env.reset()
    assert visited == {cell for cell in moves if cells[cell] in b"SF"}


@pytest.mark.parametrize("patience", [0, 50])
def test_enforced_liveness_takes_a_stubborn_agent_to_the_goal(patience):
    env = lake(8, liveness="enforce", patience=patience)
    for _ in range(3):
        reports = play(env, LEFT)
        assert env.unwrapped.s == 63
        assert len(reports) == patience + 14
        assert not any(report["overridden"] for report in reports[:patience])
        assert reports[-2]["pursuing"] == "arrive"


def test_by_default_goals_only_stay_achievable():
    assert not any(report["overridden"] for report in play(lake(8), LEFT))


def test_a_long_wait_for_a_liveness_assumption_warns_and_never_repairs(caplog):
    env = mine([CALM] + [GAS] * 12, specification=spec_path("minepump_liveness"), warn_after=5)
    warnings = [warning for report in play(env, 0) for warning in report["warnings"]]
    assert len(warnings) == 1
    assert "methane_clears" in warnings[0]
    assert warnings[0] in caplog.text
    assert env.repairs == ()


def test_random_replacement_covers_the_safe_actions():
    executed = {beside_a_hole(seed=seed).step(DOWN)[4]["shield"]["executed"] for seed in range(30)}
    assert executed == {LEFT, RIGHT, UP}


def test_scores_pick_the_best_safe_action():
    seen = []
    env = beside_a_hole(scores=lambda obs: seen.append(obs) or [np.nan, 9.0, -2.0, -1.0])
    assert env.step(DOWN)[4]["shield"]["executed"] == UP
    assert seen == [1]
    with pytest.raises(InputError, match="3 numbers for 4 actions"):
        beside_a_hole(scores=lambda obs: [1, 2, 3]).step(DOWN)


def test_a_callback_chooses_and_is_checked_again(caplog):
    calls = []
    env = beside_a_hole(replace=lambda *arguments: calls.append(arguments) or UP)
    assert env.step(DOWN)[4]["shield"]["executed"] == UP
    assert calls == [(1, DOWN, [LEFT, RIGHT, UP])]
    stubborn = beside_a_hole(replace=lambda obs, proposed, allowed: proposed)
    assert stubborn.step(DOWN)[4]["shield"]["executed"] != DOWN
    assert "does not allow" in caplog.text


def test_the_penalty_is_for_real_replacements_only():
    env = beside_a_hole(penalty=0.25)
    assert [env.step(action)[1] for action in (UP, DOWN)] == [0, -0.25]


def test_monitor_only_changes_nothing_and_says_what_it_would_have_done():
    env = beside_a_hole(monitor_only=True, penalty=1.0, replace="nearest")
    assert env.action_masks().all()
    obs, reward, terminated, _, info = env.step(DOWN)
    report = info["shield"]
    assert (obs, reward, terminated) == (5, 0, True)
    assert (report["executed"], report["overridden"], report["allowed"]) == (DOWN, False, False)
    assert report["would_execute"] == LEFT
    assert not report["in_winning_region"]


def test_monitor_only_names_the_guarantees_that_the_agent_broke():
    reports = play(mine([CALM, GAS, CALM, CALM], monitor_only=True), [0, 0, 1])
    assert [report["broken_guarantees"] for report in reports] == [[], [], ["guarantee2"]]


def test_raise_stops_on_the_step_that_shows_the_violation_and_can_be_caught():
    env = tank([0, 1, 3, 4, 0], on_violation="raise")
    play(env, [1])
    with pytest.raises(AssumptionViolationError, match="fills is violated at step 2"):
        env.step(1)
    assert env.step(1)[4]["shield"]["violations"] == []


def test_warn_keeps_the_shield_and_does_not_flood_the_log(caplog):
    env = tank([0, 2, 4, 6, 8], on_violation="warn")
    assert [report["violations"] for report in play(env, 1)] == [["fills"]] * 4
    assert (env.version, len(caplog.records)) == (0, 1)


def test_a_reset_is_not_a_transition():
    env = tank([0, 1, 2], on_violation="raise")
    play(env, 1)
    env.reset()
    env.step(1)
    assert env.reset()[1]["shield"]["violations"] == []


def stuck(**options):
    """After high water with methane, the two guarantees contradict each other."""
    text = spec_path("minepump").read_text().replace("gar guarantee1", "// @protected\ngar guarantee1")
    env = mine(
        [CALM, BOTH, CALM, CALM], specification=Specification.parse(text), on_violation="warn", **options
    )
    play(env, [0])
    return env


def run_into_the_contradiction(env):
    for _ in range(2):
        assert env.action_masks().any()
        report = env.step(0)[4]["shield"]
    return report


def test_with_no_safe_action_it_raises_and_steps_nothing():
    env = stuck()
    with pytest.raises(NoSafeActionError, match="fallback"):
        run_into_the_contradiction(env)
    taken = list(env.unwrapped.taken)
    with pytest.raises(NoSafeActionError):
        env.step(0)
    assert env.unwrapped.taken == taken


@pytest.mark.parametrize(("fallback", "executed"), [(1, 1), (0, 0), (lambda proposed: 1 - proposed, 1)])
def test_with_no_safe_action_the_fallback_acts(fallback, executed, caplog):
    report = run_into_the_contradiction(stuck(fallback=fallback))
    assert (report["executed"], report["overridden"], report["allowed"]) == (executed, bool(executed), False)
    assert "using the fallback" in caplog.text


def test_a_final_observation_needs_no_safe_action():
    env = tank([0, 12], on_violation="warn")
    play(env, 1)
    assert env.action_masks().any()


def test_a_bad_label_names_variable_and_value_and_leaves_no_stale_decision():
    env = tank([0, 2.5, 0])
    env.reset()
    with pytest.raises(InputError, match=r"level = 2\.5"):
        env.step(1)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)


@pytest.mark.parametrize("action", [4, -1, 1.5, "UP", None, [1, 2]])
def test_an_action_outside_the_space_is_refused(action):
    with pytest.raises(InputError, match="not in the action space"):
        beside_a_hole().step(action)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_violation": "fix"}, "'repair', 'raise' or 'warn', not 'fix'"),
        ({"replace": "best"}, "'random', 'nearest' or a function"),
        ({"replace": "nearest", "scores": len}, "not both"),
        ({"liveness": "enforce"}, "needs patience"),
        ({"patience": 3}, "no effect"),
        ({"liveness": "enforce", "patience": -1}, "0 or more"),
        ({"penalty": -1}, "0 or more"),
        ({"repair_timeout": 0}, "above 0"),
        ({"fallback": 7}, "not in the action space"),
        ({"fallback_actions": [0]}, "for Box"),
        ({"label_state": {"row": 0}}, "must be a function"),
        ({"label_action": lambda action: {"mvoe": "UP"}}, "Did you mean move"),
    ],
)
def test_bad_options_fail_at_once(options, message):
    with pytest.raises(InputError, match=message):
        lake(**options)


def test_a_shield_file_is_used_as_it_is_whatever_its_name(tmp_path, monkeypatch):
    lake_shield().save(tmp_path / "lake.bin")
    monkeypatch.setattr("repairrl.synthesis.shields.synthesize", None)
    env = repairrl.ShieldWrapper(bare_lake(), tmp_path / "lake.bin", **lake_labels(4))
    play(env, [RIGHT])
    assert env.action_masks().tolist() == [True, False, True, True]


def test_a_shield_for_other_actions_is_solved_again():
    everything = synthesize(Specification.load(EXAMPLES / "lake.spectra"))
    labels = {**lake_labels(4), "label_action": lambda a: {"move": ["DOWN", "DOWN", "RIGHT", "RIGHT"][a]}}
    env = repairrl.ShieldWrapper(bare_lake(), everything, **labels)
    assert everything.is_winning({"row": 0, "col": 3})
    assert not env.shield.is_winning({"row": 0, "col": 3})


def run(env, seed):
    env.reset(seed=seed)
    return [env.step(DOWN if step % 2 else RIGHT)[4]["shield"]["executed"] for step in range(40)]


def test_the_same_seed_gives_the_same_run():
    assert run(lake(8), 1) == run(lake(8), 1) != run(lake(8), 2)
    assert run(lake(8, seed=1), None) == run(lake(8, seed=1), None) != run(lake(8, seed=2), None)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_passes_both_check_envs():
    check_env(lake(), skip_render_check=True)
    pytest.importorskip("stable_baselines3.common.env_checker").check_env(lake())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_alone_and_its_labels_read_its_own_environment(clone):
    inner = bare_lake(8)
    labels = {
        **lake_labels(8),
        "label_state": lambda obs, info: dict(zip(("row", "col"), divmod(inner.unwrapped.s, 8), strict=True)),
    }
    env = repairrl.ShieldWrapper(inner, lake_shield(8), on_violation="raise", **labels)
    env.reset(seed=3)
    env.step(RIGHT)
    twin = clone(env)
    actions = [DOWN, RIGHT, DOWN] * 6
    assert [twin.step(a)[4]["shield"] for a in actions] == [env.step(a)[4]["shield"] for a in actions]


def test_a_labelling_may_refer_to_the_wrapper_itself():
    env = mine([CALM, WATER], label_state=lambda obs, info: {"highwater": False, "methane": env.version > 0})
    assert play(pickle.loads(pickle.dumps(env)), 0)[0]["violations"] == []
