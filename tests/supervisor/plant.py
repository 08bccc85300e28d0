"""A vat whose world and sensor a test can change from step to step, under each of the three wrappers."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import repairrl
from repairrl.spec import Specification

DOWN, STAY, UP = range(3)
TEXT = """module Vat
env Int(0..20) level;
sys {DOWN, STAY, UP} tap;
asm start: level = 10;
asm rises: G(tap = UP & level < 20 -> next(level) = level + 1);
asm stays: G(tap = STAY -> next(level) = level);
asm falls: G(tap = DOWN & level > 0 -> next(level) = level - 1);
// @protected
gar no_spill: G(level <= 17);
gar wet: G(level >= 3);
"""
LABELS = {
    "label_state": lambda obs, info: {"level": obs},
    "label_action": lambda action: {"tap": ("DOWN", "STAY", "UP")[action]},
    "replace": "nearest",
}


class Vat(gymnasium.Env):
    """`flows` is what each action adds, and `error` what the sensor adds."""

    observation_space = gymnasium.spaces.Discrete(21)
    action_space = gymnasium.spaces.Discrete(3)
    flows = (-1, 0, 1)
    error = 0

    def reset(self, *, seed=None, options=None):
        self.level = 10
        return self.level + self.error, {}

    def step(self, action):
        self.level = min(max(self.level + self.flows[action], 0), 20)
        return min(max(self.level + self.error, 0), 20), 0.0, False, False, {}


@functools.cache
def shield():
    actions = [LABELS["label_action"](action) for action in range(3)]
    return repairrl.synthesize(Specification.parse(TEXT), actions=actions)


class Plant:
    """`step` plays one action in every copy, and gives the first copy's report."""

    def __init__(self, kind="single", copies=1, **options):
        self.kind, self.vats = kind, [Vat() for _ in range(copies)]
        self.vat, makers = self.vats[0], [lambda vat=vat: vat for vat in self.vats]
        if kind == "single":
            self.env = repairrl.ShieldWrapper(self.vat, shield(), **LABELS, **options)
        elif kind == "vector":
            self.env = repairrl.ShieldVectorEnv(SyncVectorEnv(makers), shield(), **LABELS, **options)
        else:
            vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
            self.env = repairrl.ShieldVecEnv(vec_env.DummyVecEnv(makers), shield(), **LABELS, **options)
        self.env.reset()

    def step(self, action, *, error=0, flows=Vat.flows):
        self.vat.error, self.vat.flows = error, flows
        if self.kind == "single":
            return self.env.step(action)[4]["shield"]
        infos = self.env.step(np.full(len(self.vats), action))[-1]
        return infos[0]["shield"] if self.kind == "sb3" else {k: v[0] for k, v in infos["shield"].items()}

    def rock(self, steps, **world):
        """Up and down in turn."""
        return [self.step((UP, DOWN)[step % 2], **world) for step in range(steps)]

    @property
    def kinds(self):
        return [entry.kind for entry in self.env._supervisor.history.entries[1:] if entry.kind != "estimate"]


KINDS = pytest.mark.parametrize("kind", ["single", "vector", "sb3"])
SURGE = (-1, 0, 2)
