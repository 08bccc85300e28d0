"""The least risks of `risk.shields`, beside Storm's: how near, and how long a million states take."""

import multiprocessing
import resource
import select
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil
from scipy.sparse import csr_array

from benchmarks.common import ROOT, print_heading, print_row
from benchmarks.risk import worlds
from repairrl.methods.risk.counts import odds_of
from repairrl.methods.risk.odds import Odds
from repairrl.methods.risk.solver import least_risks
from repairrl.models.model import ModelView
from repairrl.models.transitions import StateSpace
from repairrl.variables import Variable

Problem = tuple[Odds, np.ndarray]
"""The odds, and which states are unsafe."""

LARGE = ("lake", "bombs", "random", "queue")


def of_world(world: worlds.World) -> Problem:
    odds = odds_of(ModelView(world.model, world.specification.variables).outcomes(), 0.99)
    return odds, np.isin(np.arange(len(world.table)), list(world.unsafe))


def large(kind: str, side: int) -> Problem:
    """A model of side^2 states: a slippery lake, a field of bombs, a random graph or one long queue."""
    rng, size = np.random.default_rng(0), side * side
    cell = np.arange(size, dtype=np.int32)
    y, x = np.divmod(cell, side)
    near = [
        np.clip(y + dy, 0, side - 1) * side + np.clip(x + dx, 0, side - 1)
        for dy, dx in ((0, -1), (1, 0), (0, 1), (-1, 0), (0, 0))
    ]
    tile = rng.random(size)
    bad, goal = tile < (0.05 if kind == "bombs" else 0.2 if kind == "lake" else 0.3), tile > 0.99
    if kind == "lake":
        rows = [[(1 / 3, near[(action + turn) % 4]) for turn in (-1, 0, 1)] for action in range(4)]
    elif kind == "bombs":
        rows = [[(0.9 if way == action else 0.025, near[way]) for way in range(5)] for action in range(4)]
    elif kind == "random":
        rows = [
            [(p, rng.integers(size, size=size, dtype=np.int32)) for p in (0.6, 0.3, 0.1)] for _ in range(3)
        ]
    else:
        up, down = np.minimum(cell + 1, size - 1), np.maximum(cell - 1, 0)
        rows = [[(p, up), (1 - p, down)] for p in (0.4, 0.50001)]
        bad, goal = cell == 0, cell == size - 1
    after = np.concatenate([np.where(bad | goal, cell, [to for _, to in row]).T.ravel() for row in rows])
    weight = np.concatenate([np.tile([p for p, _ in row], size) for row in rows])
    move = np.arange(len(rows) * size, dtype=np.int32).repeat(len(rows[0]))
    space = StateSpace((Variable("x", "env", range(size)),))
    return Odds(space, tuple({"a": a} for a in range(len(rows))), move, after, goal[after], weight), bad


def solved(problem: Problem, horizon: int | None) -> np.ndarray:
    odds, bad = problem
    risks = least_risks(odds, np.tile(~bad, (len(odds.actions), 1)), horizon)
    return np.where(bad, 1, risks.least[-1])


def by_storm(
    problem: Problem, horizon: int | None, mode: str, python: str, folder: Path, limit: float | None = None
) -> tuple[np.ndarray | None, float]:
    """Storm's risks and its CPU seconds, without building its model. None if it passed the `limit`."""
    (odds, bad), size = problem, problem[0].space.size
    actions = len(odds.actions)
    # One more state stands for a safe end.
    rows = np.append(odds.move % size * actions + odds.move // size, size * actions + np.arange(actions))
    columns = np.append(np.where(odds.ends & ~bad[odds.cell], size, odds.cell), np.full(actions, size))
    matrix = csr_array((np.append(odds.weight, np.ones(actions)), (rows, columns)))
    arrays = {"starts": matrix.indptr, "columns": matrix.indices, "odds": matrix.data}
    np.savez(folder / "model.npz", **arrays, bad=np.append(bad, False), actions=actions, horizon=horizon or 0)
    script = ROOT / "benchmarks/baselines/with_storm.py"
    command = [python, script, folder / "model.npz", mode, folder / "storm.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as storm:
        while (line := storm.stdout.readline()) and line != "solving\n":
            pass
        if limit and not _answers_within(storm, limit):
            storm.kill()
            return None, limit
        seconds = float(storm.stdout.read().split()[-1])
    return np.load(folder / "storm.npy")[:-1], seconds


def _answers_within(child: subprocess.Popen[str], seconds: float) -> bool:
    process = psutil.Process(child.pid)
    deadline = sum(process.cpu_times()[:2]) + seconds
    while not select.select([child.stdout], [], [], 0.2)[0]:
        if sum(process.cpu_times()[:2]) > deadline:
            return False
    return True


def accuracy(python: str, folder: Path, seeds: int) -> None:
    sys.set_int_max_str_digits(0)  # Exact risks are long fractions.
    groups = {
        w.name: [w] for w in (worlds.lake(4), worlds.lake(8), worlds.colour_bomb(), worlds.media_streaming())
    }
    groups["Slow chains of 10 to 300"] = [worlds.slow_chain(length) for length in (10, 20, 50, 100, 300)]
    groups[f"{seeds} random models"] = [worlds.random_world(seed, 10 + seed % 50) for seed in range(seeds)]
    print("| Model | Horizon | Risks compared | Too low | Largest relative excess |\n" + "| --- " * 5 + "|")
    for name, group in groups.items():
        for horizon in (None, group[0].steps):
            excess = []
            for problem in map(of_world, group):
                exact = map(Fraction, by_storm(problem, horizon, "exact", python, folder)[0])
                pairs = zip(map(Fraction, solved(problem, horizon)), exact, strict=True)
                excess += [ours / true - 1 if true else float(ours > 0) for ours, true in pairs]
            low = sum(each < 0 for each in excess)
            print_row(name, horizon or "none", f"{len(excess):,}", low, f"{float(max(excess)):.0e}")


def _timed(kind: str, side: int, horizon: int | None) -> tuple[np.ndarray, float, float]:
    problem = large(kind, side)
    began = time.process_time()
    risks = solved(problem, horizon)
    return risks, time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def scale(
    python: str, folder: Path, side: int, kinds: list[str], horizon: int | None, limit: float, mode: str
) -> None:
    print_heading("Model", "RepairRL (CPU s)", "Memory (GB)", "Storm (CPU s)", "Largest relative difference")
    for kind in kinds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
            risks, ours, memory = fresh.submit(_timed, kind, side, horizon).result()
        theirs, seconds = by_storm(large(kind, side), horizon, mode, python, folder, limit)
        storm = f"over {seconds:.0f}", "-"
        if theirs is not None:
            storm = f"{seconds:.1f}", f"{(abs(risks - theirs) / np.maximum(risks, 1e-280)).max():.0e}"
        print_row(kind, f"{ours:.1f}", f"{memory:.2f}", *storm)
