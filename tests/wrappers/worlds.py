"""Small environments with their labellings."""

import functools
import itertools
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import repairrl
from repairrl._support.resources import spec_path
from repairrl.spec import Specification

EXAMPLES = Path(__file__).parents[2] / "examples"
MOVES = ["LEFT", "DOWN", "RIGHT", "UP"]
LEFT, DOWN, RIGHT, UP = range(4)


def lake_labels(size):
    return {
        "label_state": lambda obs, info: {"row": obs // size, "col": obs % size},
        "label_action": lambda action: {"move": MOVES[action]},
    }


def bare_lake(size=4):
    return gymnasium.make("FrozenLake-v1", map_name=f"{size}x{size}", is_slippery=False)


@functools.cache
def lake_shield(size=4):
    path = EXAMPLES / ("lake.spectra" if size == 4 else "lake8x8.spectra")
    return repairrl.ShieldWrapper(bare_lake(size), path, **lake_labels(size)).shield


def lake(size=4, **options):
    return repairrl.ShieldWrapper(bare_lake(size), lake_shield(size), **{**lake_labels(size), **options})


class Script(gymnasium.Env):
    """Plays back its episodes in turn, whatever the agent does. Each is a list of observations."""

    def __init__(self, *episodes, action_space=None, observations=64):
        self.observation_space = spaces.Discrete(observations)
        self.action_space = action_space or spaces.Discrete(2)
        self.episodes = episodes
        self.count = 0
        self.taken = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rest = list(self.episodes[self.count % len(self.episodes)])
        self.count += 1
        return self.rest.pop(0), {}

    def step(self, action):
        self.taken.append(action)
        return self.rest.pop(0), 1.0, not self.rest, False, {}


CALM, WATER, GAS, BOTH = range(4)
MINE = {
    "label_state": lambda obs, info: {"highwater": obs & WATER, "methane": bool(obs & GAS)},
    "label_action": lambda action: {"pump": action},
}


def mine(*episodes, specification=None, **options):
    source = specification or spec_path("minepump")
    return repairrl.ShieldWrapper(Script(*episodes), source, **{**MINE, **options})


# The level rises by one on each step with the tap open, and empties when it is shut.
TANK_TEXT = """module Tank
env Int(0..12) level;
sys boolean open;
asm start: level = 0;
asm fills: G(open -> next(level) <= level + 1);
asm drains: G(!open -> next(level) = 0);
// @protected
gar no_spill: G(level < 12);
"""
TANK = {"label_state": lambda obs, info: {"level": obs}, "label_action": lambda action: {"open": action}}


def tank(*episodes, **options):
    return repairrl.ShieldWrapper(Script(*episodes), Specification.parse(TANK_TEXT), **{**TANK, **options})


def play(env, actions):
    """The shield's report on each step of one episode."""
    env.reset()
    reports = []
    for action in itertools.repeat(actions) if isinstance(actions, int) else actions:
        _, _, terminated, truncated, info = env.step(action)
        reports.append(info["shield"])
        if terminated or truncated:
            break
    return reports


class Submarine(gymnasium.Env):
    """Oxygen and depth. Actions are hover, up and down. Under water, each step uses `next(self.rates)`."""

    def __init__(self, full, deepest):
        self.observation_space = spaces.MultiDiscrete([full + 1, deepest + 1])
        self.action_space = spaces.Discrete(3)
        self.full, self.deepest = full, deepest
        self.rates = itertools.repeat(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.oxygen = self.depth = 0
        return np.array([0, 0]), {}

    def step(self, action):
        used = next(self.rates) if self.depth else -1
        self.oxygen = min(max(self.oxygen - used, 0), self.full)
        self.depth = min(max(self.depth + (0, -1, 1)[action], 0), self.deepest)
        drowned = self.oxygen == 0 and self.depth > 0
        return np.array([self.oxygen, self.depth]), 0.0, drowned, False, {}


HOVER, RISE, DIVE = range(3)
SUBMARINE = {
    "label_state": lambda obs, info: {
        "oxygen": obs[0],
        "depth": obs[1],
        **{f"diver{lane}": False for lane in range(1, 5)},
    },
    "label_action": lambda action: {"up": action == RISE, "down": action == DIVE},
}
