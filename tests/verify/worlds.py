"""A world that jumps between random states, and writes down the action that it gets in each."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

import repairrl

PUSHES = ("LEFT", "COAST", "RIGHT")
THRESHOLDS = [0.4, 1.3]
# Every cell forbids one action, so no cell is proved for nothing.
SPECIFICATION = repairrl.Specification.parse(
    """module Jumps env Real(-1.4..2.1, 0.7) x; env Real(0..0.3, 0.1) v; env Int(0..2) gear;
    sys {LEFT, COAST, RIGHT} push;
    gar G(x < 0 & gear < 2 -> push != LEFT); gar G(x >= 0 & gear < 2 -> push != RIGHT);
    gar G(gear = 2 -> push != COAST);"""
)
_PIXELS = {(0, 1, 0): "255 * (x >= 0.7)", (2, 3, 1): "100 * gear", (1, 0, 1): "200 * (v < 0.1)"}
_X, _V = spaces.Box(-1.4, 2.1, (1,)), spaces.Box(0, 0.3, (1,))

# For each view: its space, its `observe`, and its observation of x, v and gear.
VIEWS = {
    "box": (
        spaces.Box(np.float32([-1.4, 0, 0]), np.float32([2.1, 0.3, 2])),
        ["x", "v", "gear"],
        lambda x, v, gear: np.array([x, v, gear], "f"),
    ),
    "dict": (
        spaces.Dict([("x", _X), ("gear", spaces.Box(0, 2, (1,))), ("v", _V)]),
        ["x", "gear", "v"],
        lambda x, v, gear: {"v": np.array([v]), "x": np.array([x]), "gear": np.array([gear], "f")},
    ),
    "mixed": (
        spaces.Dict([("x", _X), ("gear", spaces.Discrete(3))]),
        ["x", "gear"],
        lambda x, v, gear: {"x": np.array([x]), "gear": gear},
    ),
    "discrete": (spaces.Discrete(6), ["2 * gear + (x >= 0)"], lambda x, v, gear: 2 * gear + int(x >= 0)),
    "image": (
        spaces.Box(0, 255, (3, 4, 2), np.uint8),
        [_PIXELS.get(place, "0") for place in np.ndindex(3, 4, 2)],
        lambda x, v, gear: _picture([255 * (x >= 0.7), 100 * gear, 200 * (v < 0.1)]),
    ),
}


def _picture(values):
    picture = np.zeros((3, 4, 2), np.uint8)
    picture[tuple(zip(*_PIXELS, strict=True))] = values
    return picture


def is_forbidden(state, push):
    return push == ("COAST" if state["gear"] == 2 else "LEFT" if state["x"] < 0 else "RIGHT")


def push_of(action):
    if np.asarray(action).dtype.kind == "f":
        return PUSHES[sum(np.ravel(action)[0] >= threshold for threshold in THRESHOLDS)]
    return PUSHES[int(action)]


class Jumps(gymnasium.Env):
    """A third of its reals are a float32 on the edge of a cell, or beside it."""

    def __init__(self, view="box", continuous=False):
        self.view, self.log = view, []
        self.observation_space = VIEWS[view][0]
        self.action_space = spaces.Box(-1, 3, (1,)) if continuous else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._jump()

    def step(self, action):
        self.log.append((self.state, push_of(action)))
        seen, info = self._jump()
        return seen, float(self.np_random.normal()), bool(self.np_random.random() < 0.2), False, info

    def _jump(self):
        x, v = self._real([-1.4, -0.7, 0, 0.7, 1.4, 2.1]), self._real([0, 0.1, 0.2, 0.3])
        gear = int(self.np_random.integers(3))
        self.state = {"x": float(str(x)), "v": float(str(v)), "gear": gear}
        return VIEWS[self.view][2](x, v, gear), {"state": self.state}

    def _real(self, edges):
        if self.np_random.random() < 2 / 3:
            return np.float32(self.np_random.uniform(edges[0], edges[-1]))
        low, high = np.float32(self.np_random.choice(list(itertools.pairwise(edges))))
        return low if self.np_random.random() < 0.5 else np.nextafter(high, low)


LABELS = {"label_state": lambda _, info: info["state"], "label_action": lambda a: {"push": push_of(a)}}


def wrongly_proved(certificate, log):
    return [step for step in log if is_forbidden(*step) and certificate.status(step[0]) == "proved"]
