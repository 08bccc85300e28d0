"""Worlds of chance under a bound on risk. The slip doubles, or nothing changes."""

import functools
from dataclasses import replace
from typing import Any

from benchmarks.drift.play import Case
from benchmarks.risk.worlds import TableEnv, World, colour_bomb, lake

ONSET, STEPS = 2_000, 40_000
SLIPS = (
    (replace(lake(4, 0.9, 0.15), name="Icy lake"), lake(4, 0.8, 0.15)),
    (colour_bomb(0.1), colour_bomb(0.2)),
)


def _make(world: World, later: World, seed: int) -> TableEnv:
    return TableEnv(world, seed, later, ONSET)


def _shield(world: World, later: World, env: Any, arm: str) -> Any:
    if arm == "informed":
        return later.shielded(env, on_violation="warn")
    return world.shielded(env, on_violation="repair" if arm == "repair" else "warn")


CASES = [
    Case(
        world.name,
        drift,
        ("safe",),
        ("goal",),
        functools.partial(_make, world, later),
        functools.partial(_shield, world, later),
        None,
        STEPS,
    )
    for world, slippery in SLIPS
    for drift, later in (("the slip doubles", slippery), ("no drift in the odds", world))
]
