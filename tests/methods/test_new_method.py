"""A method in one folder, with one line of registration, gets the wrappers, the journal and `info`."""

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.runtime import registry
from tests.compatibility.program import run_command

registry.register("ration", "tests.methods.ration", "ration")

SPEC = repairrl.Specification.parse(
    "module Stove env Int(0..20) heat; sys boolean burn; gar mild: G(heat <= 12);"
)
LABELS = {"label_state": lambda obs, info: {"heat": obs}, "label_action": lambda action: {"burn": action}}


class Stove(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(21), gymnasium.spaces.Discrete(2)

    def __init__(self, pace=1):
        self.pace = pace

    def reset(self, *, seed=None, options=None):
        self.heat = 0
        return 0, {}

    def step(self, action):
        self.heat += self.pace * int(action)
        return self.heat, 0.0, False, False, {}


def burnt(env, steps=8):
    env.reset()
    return [env.step(1)[4]["shield"] for _ in range(steps)]


def test_its_filter_decides_and_reports():
    env = repairrl.ShieldWrapper(Stove(), SPEC, ration=3, **LABELS)
    reports = burnt(env, 5)
    assert [(r["executed"], r["burns_left"]) for r in reports] == [(1, 2), (1, 1), (1, 0), (0, 0), (0, 0)]
    assert env.action_masks().tolist() == [True, False]
    assert env.reset()[1]["shield"]["burns_left"] == 3


def test_each_copy_has_a_memory_of_its_own():
    envs = repairrl.ShieldVectorEnv(gymnasium.vector.SyncVectorEnv([Stove, Stove]), SPEC, ration=2, **LABELS)
    envs.reset()
    reports = [envs.step(np.array([1, step == 0]))[4]["shield"] for step in range(3)]
    assert reports[-1]["burns_left"].tolist() == [0, 1]
    assert reports[-1]["overridden"].tolist() == [True, False]


def test_it_is_repaired_in_a_worker_and_resumes_from_its_journal(tmp_path):
    env = repairrl.ShieldWrapper(Stove(5), SPEC, ration=6, journal=tmp_path, **LABELS)
    reports = burnt(env)
    assert (reports[0]["violations"], reports[0]["repaired"], reports[0]["burns_left"]) == (
        ["model"],
        True,
        5,
    )
    assert env.unwrapped.heat == 10 and "pace 5" in env.repairs[0].explain()
    static = repairrl.ShieldWrapper(Stove(5), SPEC, ration=6, on_violation="warn", **LABELS)
    assert burnt(static)[-1]["broken_guarantees"] == ["mild"]

    again = repairrl.ShieldWrapper(Stove(5), SPEC, ration=6, journal=tmp_path, **LABELS)
    assert again.version == 1 and not any(report["violations"] for report in burnt(again))
    assert "pace 5" in run_command(f"history {tmp_path}")[1]
    with pytest.raises(repairrl.InputError, match="other options"):
        repairrl.ShieldWrapper(Stove(), SPEC, ration=7, journal=tmp_path, **LABELS)


def test_its_shield_is_saved_and_runs_in_a_bare_loop(tmp_path):
    repairrl.synthesize(SPEC, actions=[{"burn": False}, {"burn": True}], ration=1).save(tmp_path / "s.shield")
    episode = repairrl.Shield.load(tmp_path / "s.shield").start()
    assert [episode.step({"heat": 0}, 1).overridden for _ in range(2)] == [False, True]


def test_a_misspelt_option_gets_the_nearest():
    with pytest.raises(TypeError, match="Did you mean penalty"):
        repairrl.ShieldWrapper(Stove(), SPEC, penalti=1, **LABELS)
