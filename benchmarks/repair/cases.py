"""Repair every public case in both orders, and check each result from its text."""

from __future__ import annotations

import csv
import logging
import re
import resource
import statistics
from dataclasses import dataclass
from pathlib import Path

import repairrl
from benchmarks.common import SHARED, argument_parser, cpu_seconds, print_heading, print_row
from repairrl._support.workers import end_idle
from repairrl.errors import RepairRLError
from repairrl.game.explain.vacuity import assumptions_satisfiable, forced_win
from repairrl.game.game import shield_game
from repairrl.game.solver import solve
from repairrl.repair.search import prepare
from repairrl.spec import Specification
from repairrl.symbolic.arena import Arena
from repairrl.synthesis.monitors import scan, unassumed_outputs
from repairrl.traces.reading import Trace

CASES = SHARED / "repair"


@dataclass(frozen=True)
class Row:
    case: str
    usable: bool
    outcome: str
    seconds: float = 0.0
    cpu: float = 0.0
    guarantees: int = 0
    best: bool = True


def faults(original: Specification, repaired: Specification, trace: Path) -> list[str]:
    """Which of a repair's properties the text lacks. Implication is left to the repair and its tests."""
    found = []
    episodes = Trace(trace, repaired.variables, unassumed_outputs(repaired)).episodes()
    if any(v.side == "assumption" and not v.jointly for v in scan(repaired, episodes)):
        found.append("refuses the trace")
    arena, kernel = Arena(repaired.kernel), repaired.kernel
    solution = solve(shield_game(arena, kernel))
    forced = forced_win(arena, kernel, solution=solution)
    if not repairrl.check(repaired) or not (solution.realizable or forced):
        found.append("unrealizable")
    if not assumptions_satisfiable(arena, kernel):
        found.append("unsatisfiable")
    if forced and not forced_win(Arena(original.kernel), original.kernel):
        found.append("forced win")
    if original.portable and not repaired.portable:
        found.append("no longer official Spectra")
    return found


def run_case(case: dict[str, str], keep: bool, verbose: bool) -> Row:
    name, usable = case["case"], case["usable"] == "yes"
    folder = CASES / "cases" / name
    original, trace = Specification.load(folder / "strong.spectra"), folder / "trace.txt"
    started = cpu_seconds()
    try:
        repair = repairrl.repair_specification(original, trace, keep_guarantees=keep)
    except RepairRLError as error:
        return Row(name, usable, f"{type(error).__name__}: {error}")
    cpu = cpu_seconds() - started
    if verbose:
        print(f"{name}: " + "; ".join(f"{c.name} := {(c.after or 'deleted')[:120]}" for c in repair.changes))
    if not repair.changes:
        return Row(name, usable, "unchanged")
    outcome = ", ".join(faults(original, Specification.parse(repair.specification.text), trace)) or "repaired"
    guarantees = sum(change.side == "guarantee" for change in repair.changes)
    if keep and guarantees and case["published_changes_a_guarantee"] == "no":
        published = folder / "published.spectra"
        if published.exists() and not faults(original, Specification.load(published), trace):
            outcome = "changes a guarantee that the published repair keeps"
    return Row(name, usable, outcome, repair.seconds, cpu, guarantees, repair.best)


def summarise(rows: list[Row]) -> None:
    groups = {
        "usable seams": [row for row in rows if row.usable and row.case.startswith("seams_")],
        "other usable": [row for row in rows if row.usable and not row.case.startswith("seams_")],
        "not usable": [row for row in rows if not row.usable],
    }
    print_heading(
        "Cases", "Count", "Repaired", "Unchanged", "Change a guarantee", "Cut short", "Median s", "Most s"
    )
    for title, group in groups.items():
        repaired = [row for row in group if row.outcome == "repaired"]
        seconds = [row.seconds for row in repaired] or [0.0]
        print_row(
            title,
            len(group),
            len(repaired),
            sum(row.outcome == "unchanged" for row in group),
            sum(row.guarantees > 0 for row in repaired),
            sum(not row.best for row in repaired),
            f"{statistics.median(seconds):.3f}",
            f"{max(seconds):.2f}",
        )
    for row in rows:
        if row.outcome not in ("repaired", "unchanged") or row.cpu > 1 or not row.best:
            note = "" if row.best else ", cut short"
            print(f"  {row.case}: {row.outcome}, {row.seconds:.2f} s ({row.cpu:.2f} s of CPU){note}")
    print(f"  median CPU time {statistics.median(row.cpu for row in rows):.3f} s")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--filter", default="", help="only the cases that match this regular expression")
    parser.add_argument("--order", choices=["default", "keep"], help="only this order")
    parser.add_argument("--verbose", action="store_true", help="print each repair")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with (CASES / "cases.tsv").open(newline="") as file:
        cases = [c for c in csv.DictReader(file, delimiter="\t") if re.search(arguments.filter, c["case"])]
    prepare()
    for order in [arguments.order] if arguments.order else ["default", "keep"]:
        print(f"\nOrder: {order}")
        summarise([run_case(case, order == "keep", arguments.verbose) for case in cases])
    end_idle()  # Only processes that have ended are counted.
    print(f"Peak memory of a repair: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB")
