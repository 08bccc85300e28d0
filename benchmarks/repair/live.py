"""How long an agent waits: the whole `step()` on which a repair happens, re-synthesis and swap included."""

from __future__ import annotations

import importlib
import logging
import statistics
import time

import gymnasium

import repairrl
from benchmarks.common import SHARED, argument_parser, print_heading, print_row
from repairrl._support.resources import spec_path
from repairrl.envs import minepump
from repairrl.variables import State

SEAQUEST = SHARED / "spectra/seaquest/seaquest.spectra"


def minepump_wait(seed: int, background: bool = False) -> float:
    env = repairrl.ShieldWrapper(
        gymnasium.make("repairrl.envs:repairrl/MinepumpDeployment-v0"),
        spec_path("minepump"),
        label_state=minepump.label_state,
        label_action=minepump.label_action,
        background=background,
    )
    env.reset(seed=seed)
    while True:
        started = time.perf_counter()
        info = env.step(0)[-1]
        if info["shield"]["violations"]:
            waited = time.perf_counter() - started
            env.close()
            return waited


def dive(fall: int) -> list[State]:
    """Fill the tank and dive, until oxygen falls from 48 by more than one."""
    rows = [(oxygen, 0, oxygen == 64) for oxygen in range(65)]
    rows += [(65 - depth, depth, True) for depth in range(1, 18)] + [(48 - fall, 18, False)]
    divers = {f"diver{lane}": False for lane in range(1, 5)}
    return [{"oxygen": o, "depth": d, "up": False, "down": down, **divers} for o, d, down in rows]


def show(title: str, seconds: list[float]) -> None:
    print_row(title, len(seconds), f"{statistics.median(seconds):.3f}", f"{max(seconds):.3f}")


def main() -> None:
    argument_parser(__doc__).parse_args()
    logging.disable(logging.WARNING)
    print_heading("Repair", "Runs", "Median s", "Most s")
    show("Minepump, live", [minepump_wait(seed) for seed in range(20)])
    show("Minepump, in the background", [minepump_wait(seed, True) for seed in range(20)])
    if SEAQUEST.exists():
        for fall in (2, 3):
            runs = [repairrl.repair_specification(SEAQUEST, [dive(fall)]).seconds for _ in range(3)]
            show(f"Seaquest, a fall of {fall}", runs)
    importlib.import_module("stable_baselines3")
    show("Minepump, live, with torch loaded", [minepump_wait(seed) for seed in range(20)])
    show("Minepump, in the background, with torch loaded", [minepump_wait(s, True) for s in range(20)])
