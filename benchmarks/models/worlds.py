"""Continuous systems from the shielding literature, as simulators for `Model.from_simulator`.

The ball, the walk and the cruise control are those of Brorholt, Jensen, Larsen, Lorber and Schilling,
"Shielded Reinforcement Learning for Hybrid Systems" (2023). The DC-DC converter is that of Rungger and
Zamani, "SCOTS" (2016), on the grid of Calbert, Banse, Legat and Jungers, "Dionysos.jl" (2024).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from repairrl import Specification

GRAVITY = 9.81


@dataclass(frozen=True)
class World:
    """`start` and `unsafe` work on arrays, as `step` does. `hostile` has the actions, most reckless first."""

    text: str
    actions: list[dict]
    step: Callable
    start: Callable
    unsafe: Callable
    steps: int
    hostile: tuple[int, ...]
    out_of_range: str = "unsafe"

    @property
    def specification(self):
        return Specification.parse(self.text)


def ball_step(state, action, rng, bounce=(0.85, 0.97)):
    v, p = state["v"], state["p"]
    if action["hit"]:
        struck = np.where(v < 0, np.minimum(v, -4), -rng.uniform(0.9, 1, len(v)) * v - 4)
        v = np.where(p >= 4, struck, v)
    height = p + 0.1 * v - 0.005 * GRAVITY
    speed = np.sqrt(v * v + 2 * GRAVITY * p)
    left = 0.1 - (v + speed) / GRAVITY
    rebound = rng.uniform(*bounce, len(v)) * speed
    flying, dead = height > 0, rebound < 1
    return {
        "v": np.where(flying, v - 0.1 * GRAVITY, np.where(dead, 0, rebound - GRAVITY * left)),
        "p": np.where(flying, height, np.where(dead, 0, rebound * left - GRAVITY * left * left / 2)),
    }


def ball(side=0.02, bounce=(0.85, 0.97), out_of_range="unsafe"):
    return World(
        f"""module Ball
        env Real(-15..15, {side}) v;
        env Real(0..12, {side}) p;
        sys boolean hit;
        asm start: v = 0 & p >= 7 & p <= 10;
        gar alive: G !(p <= 0.01 & v >= -1 & v <= 1);""",
        [{"hit": False}, {"hit": True}],
        partial(ball_step, bounce=bounce),
        lambda rng, n: {"v": np.zeros(n), "p": rng.uniform(7, 10, n)},
        lambda s: (s["p"] <= 0.01) & (abs(s["v"]) <= 1),
        1200,
        (0, 1),
        out_of_range,
    )


def walk_step(state, action, rng):
    x, t = state["x"], state["t"]
    dx, dt = (0.17, 0.05) if action["fast"] else (0.10, 0.12)
    over = (x >= 1) | (t >= 1)
    return {
        # The end of the grid is 0.01 short of the longest last step, and all that lies past 1 is alike.
        "x": np.where(over, x, np.minimum(x + dx + rng.uniform(-0.04, 0.04, len(x)), 1.2)),
        "t": np.where(over, t, t + dt + rng.uniform(-0.04, 0.04, len(x))),
    }


def walk():
    return World(
        """module Walk
        env Real(0..1.2, 0.005) x;
        env Real(0..1.2, 0.005) t;
        sys boolean fast;
        asm start: x = 0 & t = 0;
        gar in_time: G t <= 1;""",
        [{"fast": False}, {"fast": True}],
        walk_step,
        lambda rng, n: {"x": np.zeros(n), "t": np.zeros(n)},
        lambda s: s["t"] > 1,
        20,
        (0, 1),
    )


def cruise_step(state, action, rng):
    own, front, gap = state["own"], state["front"], state["gap"]
    push = 2 * rng.integers(-1, 2, len(own))
    push[((push < 0) & (front <= -8)) | ((push > 0) & (front >= 20))] = 0
    seen, drawn = gap <= 200, rng.random(len(own)) < 0.5
    slower = rng.integers(-9, np.maximum(np.floor(own), -9) + 1)
    back = ~seen & drawn & (own > -8) & (slower < own)
    new_front = np.where(seen, front + push, np.where(back, slower, 0))
    before = np.where(back, slower, front) - own
    pedal = {"BRAKE": -2, "HOLD": 0, "SPEED_UP": 2}[action["pedal"]]
    new_own = np.where(own <= -10 if pedal < 0 else own >= 20, own, own + pedal)
    new_gap = np.where(back, 200, gap) + (before + new_front - new_own) / 2
    return {"own": new_own, "front": new_front, "gap": np.clip(new_gap, -1, 201)}


def cruise(side=0.5, out_of_range="clip"):
    """Part of a cell of the front car's speed can leave the grid, so the start loses unless it is clipped."""
    return World(
        f"""module Cruise
        env Real(-10..{20 + side}, {side}) own;
        env Real(-9..{21 + side}, {side}) front;
        env Real(-1..{201 + side}, {side}) gap;
        sys {{BRAKE, HOLD, SPEED_UP}} pedal;
        asm start: own = 0 & front = 0 & gap = 10;
        gar apart: G gap > 0;""",
        [{"pedal": "BRAKE"}, {"pedal": "HOLD"}, {"pedal": "SPEED_UP"}],
        cruise_step,
        lambda rng, n: {"own": np.zeros(n), "front": np.zeros(n), "gap": np.full(n, 10.0)},
        lambda s: s["gap"] <= 0,
        120,
        (2, 1, 0),
        out_of_range,
    )


_CONVERTER = {
    1: ([[0.991701293, 0], [0, 0.992917877]], (0.165974147, 0)),
    2: ([[0.990295029, -0.032892319], [0.035241770, 0.992333178]], (0.165872919, 0.002945083)),
}
CONVERTER_PROVED_CELLS = 593_089


def converter_step(state, action, rng):
    (first, second), (a, b) = _CONVERTER[action["mode"]]
    current, voltage = state["current"], state["voltage"]
    return {
        "current": first[0] * current + first[1] * voltage + a,
        "voltage": second[0] * current + second[1] * voltage + b,
    }


def converter():
    """The grid is the safe box, so leaving it is the only way to fail."""
    return World(
        """module Converter
        env Real(1.15025..1.54975, 0.0005) current;
        env Real(5.45025..5.84975, 0.0005) voltage;
        sys Int(1..2) mode;
        asm start: current >= 1.19 & current <= 1.21 & voltage >= 5.59 & voltage <= 5.61;""",
        [{"mode": 1}, {"mode": 2}],
        converter_step,
        lambda rng, n: {"current": rng.uniform(1.19, 1.21, n), "voltage": rng.uniform(5.59, 5.61, n)},
        lambda s: (abs(s["current"] - 1.35) > 0.2) | (abs(s["voltage"] - 5.65) > 0.2),
        300,
        (0, 1),
    )
