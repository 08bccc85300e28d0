"""Time `repairrl check`, as a whole process, against Spectra's recorded seconds and against omega.

`--baseline DIR` runs another checkout on each row too, in turn with this one.
With SPECTRA_CLI set, the real Spectra runs on every row too. `--timeouts` instead tries the specifications
that Spectra did not decide; it saves results as they come, and goes on where the last run stopped.
"""

from __future__ import annotations

import argparse
import csv
import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import ROOT, SHARED, argument_parser, measured
from repairrl.symbolic.bdd import engine_name

SEAQUEST = "seaquest/seaquest.spectra"
MEMORY_MB = 2000
TARGET_MB = 300


@dataclass(frozen=True)
class Run:
    verdict: str
    wall: float
    cpu: float
    megabytes: int


def solved(command: Sequence[str], cpu_limit: int, checkout: Path = ROOT) -> Run:
    done = measured(command, cpu_limit, checkout)
    verdicts = re.findall(r"(?::|Specification is) ((?:un)?realizable)\s*$", done.printed, re.MULTILINE)
    unsaid = "realizable" if done.printed.startswith("Realizable. Wrote") else "undecided"
    return Run(verdicts[-1] if verdicts else unsaid, done.wall, done.cpu, done.megabytes)


def check(path: Path, cpu_limit: int, *options: str, checkout: Path = ROOT) -> Run:
    command = [sys.executable, "-m", "repairrl", "check", str(path.resolve()), *options]
    return solved(command, cpu_limit, checkout)


def against_baseline(folder: Path, options: argparse.Namespace) -> bool:
    """Print each row's best time in both checkouts, and say whether this one meets its targets."""
    clock = "cpu" if options.cpu else "wall"
    rows = [(folder / row["path"], row["verdict"]) for row in table(folder / "bench.tsv", options.filter)]
    print(f"{'specification':48} {'ours':>6} {'before':>7} {'faster':>7} {'MB':>5}   ({clock} seconds)")
    ratios, peak, right = [], 0, True
    for path, verdict in [*rows, (ROOT / "specs" / "minepump.spectra", "realizable")]:
        turns = [
            (check(path, 120), check(path, 120, checkout=options.baseline)) for _ in range(options.repeat)
        ]
        ours, before = (min(getattr(run, clock) for run in runs) for runs in zip(*turns, strict=True))
        right &= all(run.verdict == verdict for turn in turns for run in turn)
        peak = max(peak, megabytes := max(run.megabytes for run, _ in turns))
        ratios.append(before / ours)
        print(f"{path.stem[-48:]:48} {ours:6.2f} {before:7.2f} {ratios[-1]:6.1f}x {megabytes:5}", flush=True)
    small, mean = ratios.pop(), geometric_mean(ratios or [1])
    return report(
        [
            ("every verdict is right", right),
            (f"geometric mean: {mean:.2f}x faster (target 2x)", mean >= 2),
            (f"worst row: {min(ratios, default=1):.2f}x faster (target 1x)", min(ratios, default=1) >= 1),
            (f"specs/minepump.spectra: {small:.2f}x faster (target 2x)", small >= 2),
            (f"peak memory: {peak} MB (target {TARGET_MB})", peak < TARGET_MB),
        ]
    )


def report(targets: Sequence[tuple[str, bool]]) -> bool:
    for text, met in targets:
        print(text + ("" if met else "  MISSED"))
    return all(met for _, met in targets)


def table(path: Path, pattern: str) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file, delimiter="\t") if re.search(pattern, row["path"])]


def benchmark(folder: Path, options: argparse.Namespace) -> bool:
    """Print the table, and say whether every verdict was right and every target met."""
    launcher, clock = os.environ.get("SPECTRA_CLI"), "cpu" if options.cpu else "wall"
    print(f"Engine: {engine_name()}. Our seconds are {clock} time.")
    print(f"{'specification':48} {'verdict':12} {'ours':>6} {'MB':>5} {'Spectra':>8} {'faster':>7}", end="")
    print(f" {'Spectra now':>12}" if launcher else "")
    runs, ratios, good = {}, [], True
    for row in table(folder / "bench.tsv", options.filter):
        path, recorded = folder / row["path"], float(row["spectra_wall_seconds"])
        run = runs[row["path"]] = check(path, 120)
        good &= run.verdict == row["verdict"]
        ratios.append(recorded / getattr(run, clock))
        verdict = run.verdict if run.verdict in (row["verdict"], "undecided") else "WRONG"
        line = (
            f"{path.stem[-48:]:48} {verdict:12} {getattr(run, clock):6.2f} {run.megabytes:5} {recorded:8.2f}"
        )
        line += f" {ratios[-1]:6.1f}x"
        if launcher:
            live = solved([launcher, "-i", str(path)], 600)
            line += f" {getattr(live, clock):12.2f}" + (
                "" if live.verdict == run.verdict else f" {live.verdict}"
            )
        print(line, flush=True)
    if not runs:
        sys.exit(f"No row matches {options.filter!r}.")
    peak = max(run.megabytes for run in runs.values())
    targets = [
        (f"geometric mean: {geometric_mean(ratios):.1f}x faster (target 12x)", geometric_mean(ratios) >= 12),
        (f"worst row: {min(ratios):.2f}x faster (target 1x)", min(ratios) >= 1),
        (f"peak memory: {peak} MB (target {TARGET_MB})", peak < TARGET_MB),
    ]
    if SEAQUEST in runs:
        targets += seaquest_targets(folder / SEAQUEST, getattr(runs[SEAQUEST], clock), clock)
    return report(targets) and good


def seaquest_targets(path: Path, ours: float, clock: str) -> list[tuple[str, bool]]:
    targets = [(f"Seaquest: {ours:.2f} s (target 1 s)", ours <= 1)]
    if find_spec("omega") is None:
        return [*targets, ("omega is not installed: pip install omega", False)]
    omega = solved([sys.executable, str(ROOT / "benchmarks/baselines/with_omega.py"), str(path)], 600)
    ratio = getattr(omega, clock) / ours
    text = (
        f"omega on Seaquest: {omega.verdict} in {getattr(omega, clock):.1f} s, {ratio:.0f}x ours (target 15x)"
    )
    return [*targets, (text, omega.verdict == "realizable" and ratio >= 15)]


def timeouts(folder: Path, options: argparse.Namespace) -> None:
    saved = options.out / f"timeouts-{engine_name()}-{options.seconds}.json"
    saved.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
    rows = [row for row in table(folder / "verdicts.tsv", options.filter) if row["verdict"] == "timeout"]
    decided = 0
    for row in rows:
        path = folder / "corpus" / row["path"]
        key = hashlib.sha256(path.read_bytes()).hexdigest()  # The corpus holds some files several times.
        if key not in results:
            results[key] = asdict(check(path, options.seconds, "--memory", str(MEMORY_MB)))
            saved.write_text(json.dumps(results), encoding="utf-8")
        run = Run(**results[key])
        decided += run.verdict != "undecided" and run.cpu <= options.seconds
        print(f"{row['path'][-70:]:70} {run.verdict:12} {run.cpu:5.1f} s {run.megabytes:5} MB", flush=True)
    print(
        f"Decided {decided} of {len(rows)} in {options.seconds} s of CPU each. Delete {saved} to start again."
    )


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--filter", default="", metavar="REGEX", help="only the paths that match")
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="compare with this checkout instead")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each row beside a baseline")
    parser.add_argument("--timeouts", action="store_true", help="try the rows that Spectra did not decide")
    parser.add_argument("--seconds", type=int, default=60, help="CPU time for each of those")
    parser.add_argument("--out", type=Path, default=ROOT / "runs", help="where to save their results")
    options = parser.parse_args()
    folder = SHARED / "spectra"
    if not (folder / "bench.tsv").is_file():
        sys.exit(f"There is no benchmark in {folder}: set REPAIRRL_SHARED.")
    if options.timeouts:
        timeouts(folder, options)
        return 0
    return 0 if (against_baseline if options.baseline else benchmark)(folder, options) else 1
