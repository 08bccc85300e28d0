"""Two vector wrappers on equal worlds: one with `label_states`, and one that steps each copy alone."""

import itertools
import random
from collections import Counter

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import repairrl
from repairrl.errors import RepairRLError

MODES = ["next", "same", "disabled", "foreign", "list", "sb3"]


class Lawful(gymnasium.Env):
    """Shows random inputs that keep a shield's assumptions, but for the share `drift` of the steps."""

    def __init__(self, shield, drift=0.0, length=12):
        self.shield, self.drift, self.length = shield, drift, length
        self.inputs = [variable for variable in shield.variables if variable.owner == "env"]
        self.observation_space = spaces.MultiDiscrete([len(variable.values) for variable in self.inputs])
        self.action_space = spaces.Discrete(len(shield.actions))
        self.every = list(itertools.product(*map(range, self.observation_space.nvec)))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.random = random.Random(seed)
        self.episode = self.shield.start(warn_after=None)
        return self._shown(), {}

    def step(self, action):
        self.episode.commit(int(action))
        end = self.random.random() * self.length
        return self._shown(), 1.0, end < 0.7, 0.7 <= end < 1, {}

    def _shown(self):
        drifts = self.random.random() < self.drift
        for codes in self.random.sample(self.every, len(self.every)):
            labels = {v.name: v.values[code] for v, code in zip(self.inputs, codes, strict=True)}
            if not self.episode.observe(labels).violations or drifts:
                break
        return np.array(codes)


class Tabular(Lawful):
    """Follows a table as Gymnasium's toy worlds have it, on a square. It drifts to any cell."""

    def __init__(self, shield, table, drift=0.0, length=25):
        super().__init__(shield, drift, length)
        self.table = table

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.random = random.Random(seed)
        self.cell = 0
        return np.array(self.every[0]), {}

    def step(self, action):
        outcomes = self.table[self.cell][int(action)]
        _, self.cell, _, over = self.random.choices(outcomes, [outcome[0] for outcome in outcomes])[0]
        if self.random.random() < self.drift:
            self.cell = self.random.randrange(len(self.every))
        return np.array(self.every[self.cell]), 1.0, over, self.random.random() * self.length < 1, {}


class Foreign(VectorWrapper):
    """The shield cannot know that it leaves the resets as they are."""

    def step(self, actions):
        return self.env.step(actions)


class Erring(gymnasium.ObservationWrapper):
    """Readings are off within the shield's noise, and the share `dropouts` of them has the code -1."""

    def __init__(self, make, shield, dropouts):
        super().__init__(make())
        sensors, self.dropouts = {sensor.name: sensor for sensor in shield.sensors}, dropouts
        self.reach = np.array([sensors[v.name].reach(v) if v.name in sensors else 0 for v in self.env.inputs])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        return super().reset(seed=seed, options=options)

    def observation(self, codes):
        codes = codes + self.random.integers(-self.reach, self.reach + 1)
        codes = codes.clip(0, self.observation_space.nvec - 1)
        return np.where(self.random.random(len(codes)) < self.dropouts, -1, codes)


def labels(shield, batched, blank=()):
    """`blank` has the label for the code -1."""
    inputs = [variable for variable in shield.variables if variable.owner == "env"]
    values = {variable.name: np.array([*variable.values, *blank]) for variable in inputs}
    values |= {v.name: np.array([*v.values, *blank], object) for v in inputs if blank and v.kind == "enum"}

    def label(observations, infos):
        return {name: each[observations[..., at]] for at, (name, each) in enumerate(values.items())}

    return {"label_states" if batched else "label_state": label, "label_action": shield.actions.__getitem__}


def wrapped(make, shield, mode, *, batched, copies=5, blank=(), **options):
    options = {"seed": 0, "fallback": 0, "repair_timeout": None, **labels(shield, batched, blank), **options}
    if mode == "sb3":
        from stable_baselines3.common.vec_env import DummyVecEnv

        return repairrl.ShieldVecEnv(DummyVecEnv([make] * copies), shield, **options)
    modes = {
        "same": AutoresetMode.SAME_STEP,
        "list": AutoresetMode.SAME_STEP,
        "disabled": AutoresetMode.DISABLED,
    }
    envs = SyncVectorEnv([make] * copies, autoreset_mode=modes.get(mode, AutoresetMode.NEXT_STEP))
    outer = {"foreign": Foreign, "list": gymnasium.wrappers.vector.DictInfoToList}.get(
        mode, lambda same: same
    )
    return repairrl.ShieldVectorEnv(outer(envs), shield, **options)


DIGITS = 400
"""Floats are compared to so many digits."""


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return str(value.dtype), plain(value.tolist())
    if isinstance(value, float):
        return round(value, DIGITS)
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def reports(result):
    """The shield's report on each copy, from what a step returned."""
    infos = result[-1]
    if isinstance(infos, dict):
        columns = {key: column for key, column in infos["shield"].items() if key[0] != "_"}
        return [{key: each[copy] for key, each in columns.items()} for copy in range(len(infos["_shield"]))]
    return [info["shield"] for info in infos]


def alike(twins, call):
    """What both give, or the error that both raise."""
    results = []
    for envs in twins:
        try:
            results.append(call(envs))
        except RepairRLError as error:
            results.append(type(error))
    assert plain(results[0]) == plain(results[-1])
    return results[0]


def start(envs, seed):
    if hasattr(envs, "venv"):
        envs.seed(seed)
        return envs.reset(), envs.reset_infos
    return envs.reset(seed=seed)


def compare(twins, mode, seed, steps, between=None):
    """Play both alike. Counts the reports by what they say, and as "lane" those of copies in the lane."""
    rng, seen = np.random.default_rng(seed), Counter()
    copies, actions = twins[0].num_envs, len(twins[0].shield.actions)
    alike(twins, lambda envs: start(envs, seed))
    for step in range(steps):
        if between is not None:
            between(step)
        alike(twins, lambda envs: envs.action_masks())
        proposed = rng.integers(actions, size=copies)
        result = alike(twins, lambda envs: envs.step(proposed))  # noqa: B023
        if isinstance(result, type) or rng.random() < 0.02:
            alike(twins, lambda envs: start(envs, seed + step))  # noqa: B023
            continue
        seen["lane"] += twins[0]._lane.inside.sum()
        seen.update(key for report in reports(result) for key, value in report.items() if np.any(value))
        seen["steps"] += copies
        if mode == "disabled" and (ended := result[2] | result[3]).any():
            alike(twins, lambda envs: envs.reset(options={"reset_mask": ended.copy()}))
    return seen
