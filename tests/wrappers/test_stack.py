"""Random stacks of other people's wrappers, inside and outside each shield."""

import itertools
import os
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector

import repairrl
from repairrl.errors import InputError
from tests.wrappers.ledge import FROM_INFO, LABELS, Ledge, Ledges, false_evidence, shield

pytestmark = pytest.mark.filterwarnings("ignore")

STACKS = int(os.environ.get("REPAIRRL_STACKS", 40))
STEPS = 80
_keys = map("statistics{}".format, itertools.count())


class Foreign(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action)


class ForeignVector(gymnasium.vector.VectorWrapper):
    def step(self, actions):
        return self.env.step(actions)


# These leave the cell as the observation's first number.
KEEPING = [
    lambda env: wrappers.RecordEpisodeStatistics(env, stats_key=next(_keys)),
    lambda env: wrappers.TimeLimit(env, 5),
    lambda env: wrappers.TimeLimit(env, 2),
    lambda env: wrappers.ClipReward(env, 0, 0.5),
    lambda env: wrappers.DtypeObservation(env, np.float64),
    lambda env: wrappers.ReshapeObservation(env, (1, *env.observation_space.shape)),
    wrappers.Autoreset,
    wrappers.OrderEnforcing,
    wrappers.NormalizeReward,
    wrappers.FlattenObservation,
    Foreign,
]
CHANGING = [wrappers.NormalizeObservation, lambda env: wrappers.FrameStackObservation(env, 2)]
ONLY_OUTSIDE = [
    lambda env: wrappers.StickyAction(env, 0.3),
    lambda env: wrappers.MaxAndSkipObservation(env, 2),
    lambda env: wrappers.DelayObservation(env, 1),
    lambda env: wrappers.TransformAction(env, lambda action: 3 - action, env.action_space),
]
VECTOR = [
    lambda envs: vector.RecordEpisodeStatistics(envs, stats_key=f"all {next(_keys)}"),
    lambda envs: vector.ClipReward(envs, 0, 0.5),
    vector.NormalizeReward,
    ForeignVector,
]
VECTOR_OBSERVATIONS = [vector.FlattenObservation, lambda envs: vector.DtypeObservation(envs, np.float64)]


def stacked(env, layers):
    for layer in layers:
        env = layer(env)
    return env


class Case:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.from_info = rng.random() < 0.4
        self.kind = {"reuses": rng.random() < 0.4, "own": rng.choice([None, None, "method", "info"])}
        self.inner = self.some(KEEPING + (CHANGING if self.from_info else []))
        self.shielded, self.false, self.repairs = [], [], []

    def some(self, layers):
        return self.rng.sample(layers, self.rng.randint(0, 3))

    def copy(self):
        return stacked(Ledge(**self.kind), self.inner)

    def shield(self, wrapper, env):
        labels = FROM_INFO if self.from_info else LABELS
        options = {"replace": self.rng.choice(["random", "nearest"]), "seed": 0, **labels}
        env = wrapper(env, shield(), on_repair=lambda repair: self.repairs.append(repair) or False, **options)
        self.shielded.append(env)
        self.false.append(false_evidence(env))
        return env

    def actions(self, copies):
        return np.array(self.rng.choices(range(4), (1, 3, 3, 1), k=copies))

    def check(self, env, faults, steps):
        env.close()
        assert not any(faults)
        assert all(count > 10 for count in steps)
        assert not self.repairs
        assert not any(self.false)
        assert not any(each.failures or each.version for each in self.shielded)


@pytest.mark.parametrize("seed", range(2 * STACKS))
def test_around_one_environment(seed):
    case = Case(seed)
    case.kind["lives"] = case.rng.random() < 0.3
    env = case.shield(repairrl.ShieldWrapper, case.copy())
    env = stacked(env, case.some(KEEPING + CHANGING + ONLY_OUTSIDE))
    diligence = case.rng.choice([0, 0.5, 1])
    env.reset(seed=seed)
    for _ in range(STEPS):
        _, _, terminated, truncated, _ = env.step(int(case.actions(1)[0]))
        if case.rng.random() < (diligence if terminated or truncated else 0.03):
            env.reset()
    case.check(env, [env.unwrapped.faults], [env.unwrapped.steps])


@pytest.mark.parametrize("seed", range(2 * STACKS))
def test_around_a_gymnasium_vector_environment(seed):
    case = Case(seed)
    rng, mode = case.rng, case.rng.choice(list(AutoresetMode))
    base = rng.choices(["sync", "async", "native", "workers"], (10, 1, 4, 3))[0]
    if base == "native":
        mode = rng.choice([AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
        envs = Ledges([Ledge(lives=rng.random() < 0.7) for _ in range(2)], mode)
    elif base == "async":
        shared = rng.random() < 0.5
        envs = AsyncVectorEnv([case.copy] * 2, autoreset_mode=mode, shared_memory=shared, context="fork")
    elif base == "sync":
        envs = SyncVectorEnv([case.copy] * 2, autoreset_mode=mode, copy=rng.random() < 0.5)
    else:
        makers = [lambda: case.shield(repairrl.ShieldWrapper, case.copy())] * 2
        envs = SyncVectorEnv(makers, autoreset_mode=mode)
    layers = VECTOR + (VECTOR_OBSERVATIONS if mode is not AutoresetMode.SAME_STEP else [])
    envs, listed = stacked(envs, case.some(layers)), rng.random() < 0.2
    if base != "workers":
        envs = case.shield(repairrl.ShieldVectorEnv, vector.DictInfoToList(envs) if listed else envs)
    if not listed:
        envs = stacked(envs, case.some(layers) + [vector.DictInfoToList] * (rng.random() < 0.3))
    envs.reset(seed=seed)
    for _ in range(STEPS):
        _, _, terminated, truncated, _ = envs.step(case.actions(2))
        if mode is AutoresetMode.DISABLED and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
        elif rng.random() < 0.1:
            envs.reset(options=rng.choice([None, {"reset_mask": np.array([False, True])}]))
    if base == "native":
        worlds = envs.unwrapped.worlds
        case.check(envs, [world.faults for world in worlds], [world.steps for world in worlds])
    else:
        case.check(envs, envs.unwrapped.get_attr("faults"), envs.unwrapped.get_attr("steps"))


@pytest.mark.parametrize("seed", range(STACKS))
def test_around_a_stable_baselines3_environment(seed):
    vec = pytest.importorskip("stable_baselines3.common.vec_env")
    case = Case(seed)
    base = case.rng.choices(["dummy", "subprocesses", "workers"], (14, 1, 3))[0]
    if base == "subprocesses":
        envs = vec.SubprocVecEnv([case.copy] * 2, start_method="fork")
    elif base == "dummy":
        envs = vec.DummyVecEnv([case.copy] * 2)
    else:
        envs = vec.DummyVecEnv([lambda: case.shield(repairrl.ShieldWrapper, case.copy())] * 2)
    keeping = [vec.VecMonitor, vec.VecCheckNan, lambda envs: vec.VecNormalize(envs, norm_obs=False)]
    changing = [vec.VecNormalize, lambda envs: vec.VecFrameStack(envs, 2)]
    envs = stacked(envs, case.some(keeping + (changing if case.from_info else [])))
    if base != "workers":
        envs = case.shield(repairrl.ShieldVecEnv, envs)
    envs = stacked(envs, case.some(keeping + changing))
    envs.reset()
    for _ in range(STEPS):
        envs.step(case.actions(2))
        if case.rng.random() < 0.05:
            envs.reset()
        elif case.rng.random() < 0.05:
            envs.env_method("reset", indices=1)
    case.check(envs, envs.get_attr("faults"), envs.get_attr("steps"))


def test_the_world_notices_what_the_stacks_are_checked_for():
    world = Ledge()
    env = repairrl.ShieldWrapper(world, shield(), monitor_only=True, **LABELS)
    false = false_evidence(env)
    env.reset()
    env.step(0)
    env._guard.track._unsure_until = 9  # No violation is reported, and yet the step is logged.
    world.cell = 5
    env.step(1)
    env.close()
    assert world.faults == [(0, None, 0)]
    assert len(false) == 1


def test_an_action_repeated_across_an_inner_reset_is_refused():
    env = wrappers.MaxAndSkipObservation(wrappers.Autoreset(Ledge()), 2)
    with pytest.raises(InputError, match="MaxAndSkipObservation is outside Autoreset"):
        repairrl.ShieldWrapper(env, shield(), **LABELS)


def test_sticky_actions_inside_are_warned_of(caplog):
    repairrl.ShieldWrapper(wrappers.StickyAction(Ledge(), 0.1), shield(), **LABELS)
    assert "StickyAction is inside the shield" in caplog.text


def test_an_environment_in_the_wrong_wrapper_is_told_the_right_one():
    with pytest.raises(InputError, match=r"Use repairrl\.ShieldVectorEnv"):
        repairrl.ShieldWrapper(SyncVectorEnv([Ledge]), shield(), **LABELS)
    with pytest.raises(InputError, match=r"Use repairrl\.ShieldWrapper"):
        repairrl.ShieldVectorEnv(Ledge(), shield(), **LABELS)


def test_partial_batches_and_an_undeclared_mode_are_refused():
    envs = Ledges([Ledge(), Ledge()], AutoresetMode.NEXT_STEP)
    envs.batch_size = 1
    with pytest.raises(InputError, match="a batch of 1 of its 2 copies"):
        repairrl.ShieldVectorEnv(ForeignVector(envs), shield(), **LABELS)
    with pytest.raises(InputError, match="autoreset_mode"):
        repairrl.ShieldVectorEnv(Ledges([Ledge()], None), shield(), **LABELS)
