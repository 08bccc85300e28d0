import copy
import pickle

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import repairrl
from repairrl.errors import AssumptionViolationError, InputError
from repairrl.spec import Specification
from tests.wrappers.worlds import (
    DOWN,
    RIGHT,
    TANK,
    TANK_TEXT,
    UP,
    Script,
    bare_lake,
    lake,
    lake_labels,
    lake_shield,
    tank,
)

every_mode = pytest.mark.parametrize("mode", AutoresetMode)


def lakes(mode=AutoresetMode.NEXT_STEP, **options):
    envs = SyncVectorEnv([bare_lake] * 3, autoreset_mode=mode)
    return repairrl.ShieldVectorEnv(envs, lake_shield(), **{**lake_labels(4), **options})


def roll(envs, mode, actions):
    """Each step's results, resetting by hand if the mode asks for it."""
    results = []
    for action in actions:
        results.append(envs.step(action))
        ended = results[-1][2] | results[-1][3]
        if mode is AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
    return results


@every_mode
def test_resets_are_never_transitions_and_no_copy_falls(mode):
    envs = lakes(mode, on_violation="raise")
    envs.reset(seed=0)
    results = roll(envs, mode, np.random.default_rng(0).integers(4, size=(600, 3)))
    assert sum(terminated.sum() for _, _, terminated, _, _ in results) > 10
    assert sum(truncated.sum() for _, _, _, truncated, _ in results) > 0
    assert all((rewards == terminated).all() for _, rewards, terminated, _, _ in results)


@every_mode
def test_a_violation_on_the_last_step_is_repaired_before_the_next_episode(mode):
    makers = [lambda: Script([0, 1, 3]), lambda: Script([0, 1, 2, 3])]
    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    envs = repairrl.ShieldVectorEnv(envs, Specification.parse(TANK_TEXT), **TANK)
    envs.reset()
    reports = [result[4]["shield"] for result in roll(envs, mode, [[1, 1]] * 9)]
    assert [report["violations"].tolist() for report in reports] == [[[], []], [["fills"], []]] + [
        [[], []]
    ] * 7
    assert reports[1]["version"].tolist() == [1, 1]
    assert len(envs.repairs) == 1


@every_mode
def test_eight_subprocesses_with_the_same_violation_cause_one_repair(mode):
    offered = []
    envs = AsyncVectorEnv([lambda: Script([0, 2, 4, 6])] * 8, autoreset_mode=mode, context="fork")
    envs = repairrl.ShieldVectorEnv(envs, Specification.parse(TANK_TEXT), on_repair=offered.append, **TANK)
    envs.reset()
    reports = [result[4]["shield"] for result in roll(envs, mode, [[1] * 8] * 8)]
    envs.close()
    assert reports[0]["violations"].tolist() == [["fills"]] * 8
    assert len(offered) == len(envs.repairs) == sum(report["repaired"].sum() for report in reports) == 1


def test_wrappers_inside_workers_share_one_repair_through_a_journal(tmp_path):
    envs = AsyncVectorEnv([lambda: tank([0, 2, 4, 6], journal=tmp_path)] * 8, context="fork")
    envs.reset()
    reports = [envs.step([1] * 8)[4]["shield"] for _ in range(6)]
    envs.close()
    assert sum(report["repaired"].sum() for report in reports) == 1
    assert reports[0]["version"].tolist() == [1] * 8
    assert sorted(path.name for path in tmp_path.glob("v*")) == ["v000", "v001"]


@every_mode
def test_wrappers_inside_a_vector_environment_see_no_reset_as_a_transition(mode):
    envs = SyncVectorEnv([lambda: lake(on_violation="raise")] * 2, autoreset_mode=mode)
    envs.reset(seed=0)
    results = roll(envs, mode, np.random.default_rng(0).integers(4, size=(300, 2)))
    assert sum(result[1].sum() for result in results) == sum(result[2].sum() for result in results) > 0


@every_mode
def test_labels_get_each_copys_own_info_even_on_final_steps_and_resets(mode):
    class Telling(Script):
        def reset(self, **arguments):
            level, _ = super().reset(**arguments)
            return 0, {"tank": {"level": level}}

        def step(self, action):
            level, *rest, _ = super().step(action)
            return 0, *rest, {"tank": {"level": level}}

    seen = []
    envs = repairrl.ShieldVectorEnv(
        SyncVectorEnv([lambda: Telling([0, 1, 2])], autoreset_mode=mode),
        Specification.parse(TANK_TEXT),
        label_state=lambda obs, info: seen.append(info["tank"]["level"]) or info["tank"],
        label_action=TANK["label_action"],
    )
    envs.reset()
    roll(envs, mode, [[1]] * 5)
    assert seen[:6] == [0, 1, 2, 0, 1, 2]


def test_masks_reports_and_penalties_are_per_copy_and_the_callers_array_is_kept():
    envs = lakes(penalty=0.5)
    envs.reset(seed=0)
    envs.step([RIGHT, UP, DOWN])
    assert envs.action_masks().tolist() == [[1, 0, 1, 1], [1, 1, 1, 1], [1, 1, 0, 1]]
    actions = np.array([DOWN, DOWN, RIGHT])
    _, rewards, _, _, info = envs.step(actions)
    assert rewards.tolist() == [-0.5, 0, -0.5]
    assert info["shield"]["overridden"].tolist() == [True, False, True]
    assert info["shield"]["proposed"].tolist() == actions.tolist() == [DOWN, DOWN, RIGHT]


def test_a_bad_action_leaves_every_copy_where_it_was():
    envs = lakes(on_violation="raise")
    envs.reset(seed=0)
    for actions in ([RIGHT, RIGHT, 9], [RIGHT], RIGHT):
        with pytest.raises(InputError):
            envs.step(actions)
    assert envs.step([DOWN] * 3)[0].tolist() == [4, 4, 4]


def test_after_a_raised_violation_every_copy_can_go_on():
    envs = SyncVectorEnv([lambda: Script([0, 2], [0, 1])] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    envs = repairrl.ShieldVectorEnv(envs, Specification.parse(TANK_TEXT), on_violation="raise", **TANK)
    envs.reset()
    with pytest.raises(AssumptionViolationError):
        envs.step([1, 1])
    assert envs.step([1, 1])[4]["shield"]["violations"].tolist() == [[], []]


def trace(envs):
    return [envs.step([RIGHT if step % 2 else DOWN] * 3)[0].tolist() for step in range(30)]


def seeded(seed):
    envs = lakes()
    envs.reset(seed=seed)
    return envs


def test_the_same_seed_gives_the_same_run_and_copies_differ():
    first = trace(seeded(1))
    assert first == trace(seeded(1)) != trace(seeded(2))
    assert any(len(set(cells)) > 1 for cells in first)


def test_survives_pickling_and_deepcopy():
    envs = seeded(1)
    assert trace(copy.deepcopy(envs)) == trace(pickle.loads(pickle.dumps(envs))) == trace(envs)
