"""Measure synthesis, the bare runtime's decisions and memory, and `repairrl monitor` on long traces."""

from __future__ import annotations

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import psutil

from benchmarks.common import ROOT, SHARED, argument_parser, print_heading, print_row
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize
from repairrl.variables import State, Value

EPISODE_STEPS = 1000

World = Callable[[State | None, random.Random, bool], dict[str, Value]]
"""The next inputs after a state, or the first ones. The flag makes the world break an assumption often."""


def mine(state: State | None, rng: random.Random, faulty: bool) -> dict[str, Value]:
    if state is None:
        return {"highwater": False, "methane": False}
    highwater = not state["pump"] and rng.random() < 0.4
    return {"highwater": highwater, "methane": (faulty or not highwater) and rng.random() < 0.5}


def sea(state: State | None, rng: random.Random, faulty: bool) -> dict[str, Value]:
    lanes = {"diver1": 5, "diver2": 11, "diver3": 17, "diver4": 23}
    if state is None:
        return {"oxygen": 0, "depth": 0, **dict.fromkeys(lanes, False)}
    oxygen, depth = int(state["oxygen"]), int(state["depth"])
    used = 2 if faulty and rng.random() < 0.25 else 1
    return {
        "oxygen": max(oxygen - used, 0) if depth else min(oxygen + 1, 64),
        "depth": min(max(depth + int(state["down"]) - int(state["up"]), 0), 23),
        **{name: depth != lane if state[name] else rng.random() < 0.05 for name, lane in lanes.items()},
    }


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    world: World


def play(case: Case, shield: Shield, *, faulty: bool = False) -> Iterator[tuple[State, int]]:
    """Inputs and actions of endless episodes, with an agent that keeps an action for ten steps or so."""
    rng = random.Random(0)
    every = range(len(shield.actions))
    while True:
        episode, state, wish = shield.start(), None, 0
        for _ in range(EPISODE_STEPS):
            inputs = case.world(state, rng, faulty)
            mask = episode.observe(inputs).mask
            wish = rng.choice(every) if rng.random() < 0.1 else wish
            action = wish if mask[wish] else rng.choice(list(compress(every, mask)) or every)
            episode.commit(action)
            state = {**inputs, **shield.actions[action]}
            yield inputs, action


def microseconds(shield: Shield, steps: list[tuple[State, int]]) -> float:
    """CPU time of `observe` and `commit`, for each step."""
    start = time.process_time()
    for first in range(0, len(steps), EPISODE_STEPS):
        episode = shield.start()
        for inputs, action in steps[first : first + EPISODE_STEPS]:
            episode.observe(inputs)
            episode.commit(action)
    return (time.process_time() - start) / len(steps) * 1e6


def bench_decisions(case: Case, long_run: int) -> Shield:
    start = time.process_time()
    data = synthesize(Specification.load(case.path)).to_bytes()
    seconds = time.process_time() - start
    shield = Shield.from_bytes(data)
    steps = list(islice(play(case, shield), 200_000))
    fresh = microseconds(Shield.from_bytes(data), steps)
    warm = min(microseconds(shield, steps[:20_000]) for _ in range(5))
    del steps
    stream, resident = play(case, shield), []
    for _ in range(10):
        for _ in islice(stream, long_run // 10):
            pass
        resident.append(psutil.Process().memory_info().rss / 1e6)
    print_row(
        case.name,
        f"{seconds:.2f} s",
        f"{len(data) / 1000:.0f} kB",
        f"{warm:.1f} µs",
        f"{fresh:.1f} µs",
        f"{resident[0]:.0f} MB, {resident[-1]:.0f} MB",
    )
    return shield


def write_trace(case: Case, shield: Shield, path: Path, steps: int, faulty: bool) -> None:
    played = enumerate(islice(play(case, shield, faulty=faulty), steps))
    rows = (
        {"episode": n // EPISODE_STEPS, **inputs, **shield.actions[action]} for n, (inputs, action) in played
    )
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            first = next(rows)
            csv.writer(file).writerows([first.keys(), first.values()])
            csv.writer(file).writerows(row.values() for row in rows)


def run_monitor(case: Case, trace: Path) -> tuple[float, float, float, int]:
    """The command's wall and CPU seconds, its worker's peak megabytes, and the number of violations."""
    command = [sys.executable, "-m", "repairrl", "monitor", str(case.path), str(trace), "--json"]
    start, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                peak = max([peak, *(child.memory_info().rss for child in process.children())])
            except psutil.Error:
                continue
            time.sleep(0.05)
        output.seek(0)
        found = sum(entry["count"] for entry in json.load(output)["counts"])
    return time.perf_counter() - start, sum(os.times()[2:4]) - before, peak / 1e6, found


def bench_traces(case: Case, shield: Shield, steps: int) -> None:
    for suffix, faulty in ((".csv", False), (".jsonl", False), (".csv", True)):
        with tempfile.TemporaryDirectory() as folder:
            trace, short = Path(folder, f"long{suffix}"), Path(folder, f"short{suffix}")
            write_trace(case, shield, trace, steps, faulty)
            with trace.open() as lines:
                short.write_text("".join(islice(lines, steps // 10)))
            _, _, early, _ = run_monitor(case, short)
            wall, cpu, peak, found = run_monitor(case, trace)
        print_row(
            case.name,
            suffix[1:],
            f"{found:,}",
            f"{wall:.1f} s",
            f"{cpu:.1f} s",
            f"{early:.0f} MB, {peak:.0f} MB",
        )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--long-run", type=int, default=10_000_000, help="steps of the memory run")
    parser.add_argument("--trace-steps", type=int, default=1_000_000, help="steps of each trace")
    options = parser.parse_args()
    cases = [
        Case("Minepump", ROOT / "specs/minepump.spectra", mine),
        Case("Seaquest", SHARED / "spectra/seaquest/seaquest.spectra", sea),
    ]
    if not cases[-1].path.exists():
        print(f"Leaving out {cases.pop().name}: set REPAIRRL_SHARED to the folder of third-party data.\n")
    memory = f"Memory after {options.long_run // 10:,} and {options.long_run:,} steps"
    print_heading(
        "Specification", "Synthesis", "File", "Warm step", "Mean step of a new shield's first 200,000", memory
    )
    shields = [bench_decisions(case, options.long_run) for case in cases]
    steps = f"{options.trace_steps:,} steps as"
    print_heading("Specification", steps, "Violations", "Wall", "CPU", "Peak memory on a tenth, and on all")
    for case, shield in zip(cases, shields, strict=True):
        bench_traces(case, shield, options.trace_steps)
