"""What happens to an agent when its world drifts: with no shield, a static one, repair, or foreknowledge.

Each finished run is kept in the output folder, so an interrupted benchmark resumes.
"""

import importlib
import json
import logging
import multiprocessing
import pkgutil
import re
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import drift
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.drift.play import ARMS, Case, play

COLOURS = {"none": "#9a9a9a", "static": "#d95f02", "repair": "#1f6fd0", "informed": "#1b9e77"}
LEGEND = {
    "none": "no shield",
    "static": "static shield",
    "repair": "RepairRL",
    "informed": "shield written for the drift",
}

Results = dict[str, list[dict[str, Any]]]
"""For each arm, one record for each seed."""


def all_cases() -> list[Case]:
    modules = (
        importlib.import_module(f"benchmarks.drift.{m.name}") for m in pkgutil.iter_modules(drift.__path__)
    )
    return [case for module in modules for case in getattr(module, "CASES", ())]


def run(number: int, seeds: int, folder: Path) -> Results:
    logging.disable(logging.CRITICAL)
    case, results = all_cases()[number], {}
    for arm in ARMS:
        for seed in range(seeds):
            path = folder / (re.sub(r"\W+", "-", f"{case.world} {case.drift} {arm} {seed}").lower() + ".json")
            if not path.exists():
                path.with_suffix(".tmp").write_text(json.dumps(play(case, arm, seed)))
                path.with_suffix(".tmp").replace(path)
            results.setdefault(arm, []).append(json.loads(path.read_text()))
    return results


def total(records: list[dict[str, Any]], key: str) -> float:
    return sum(record.get(key, 0) for record in records)


def by_guarantee(records: list[dict[str, Any]], key: str = "breaches") -> Counter[str]:
    return sum((Counter(record[key]) for record in records), Counter())


def share(records: list[dict[str, Any]], part: str, whole: str) -> str:
    return f"{total(records, part) / total(records, whole):.0%}" if total(records, whole) else "-"


def row(case: Case, results: Results) -> list[str]:
    repair = results["repair"]
    cells = [case.world, case.drift]
    cells += [" + ".join(f"{by_guarantee(results[arm])[name]:,}" for name in case.guarantees) for arm in ARMS]
    cells.append(" / ".join(share(results[arm], "goals_met", "goals_set") for arm in ARMS[1:]))
    cells.append(" / ".join(share(results[arm], "shared", "informed") for arm in ARMS[1:3]))
    cells.append(
        " / ".join(f"{total(repair, k) / len(repair):.1f}" for k in ("repairs", "withdrawals", "failures"))
    )
    return [*cells, f"{total(repair, 'waited') / len(repair):.1f}"]


def worse(case: Case, results: Results) -> list[str]:
    """The guarantees that repair broke more often than the static shield, beyond the repaired steps."""
    static, repair = by_guarantee(results["static"]), by_guarantee(results["repair"])
    excused = by_guarantee(results["repair"], "first_shown")
    return [
        f"{case.world}, {case.drift}: {name} broke {repair[name]} times with repair ({excused[name]} on a "
        f"step that showed new drift), and {static[name]} times under the static shield."
        for name in case.guarantees
        if repair[name] - excused[name] > static[name]
    ]


def draw(cases: list[Case], results: list[Results], path: Path) -> None:
    from matplotlib.figure import Figure

    worlds = list(dict.fromkeys(case.world for case in cases))
    drifts = Counter(case.drift for case in cases)
    shown = [world for world in worlds if sum(case.world == world for case in cases) > 2] or worlds
    rows = [name for name in drifts if any(case.drift == name and case.world in shown for case in cases)]
    figure = Figure(figsize=(2.1 * len(shown) + 1.4, 0.42 * len(rows) + 1.5), layout="constrained")
    panels = figure.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)[0]
    for world, panel in zip(shown, panels, strict=True):
        for case, result in zip(cases, results, strict=True):
            for place, arm in enumerate(ARMS if case.world == world else ()):
                mean = by_guarantee(result[arm]).total() / len(result[arm])
                height = rows.index(case.drift) + (place - 1.5) * 0.2
                panel.barh(height, mean, 0.18, color=COLOURS[arm], label=LEGEND[arm])
                panel.plot([0], [height], "|", color=COLOURS[arm], markersize=4, clip_on=False)
        panel.set(title=world, yticks=range(len(rows)), yticklabels=rows, ylim=(len(rows) - 0.5, -0.5))
        panel.set_xscale("symlog", linthresh=1, linscale=0.5)
        panel.set_xticks([0, 10, 100, 1000, 10_000], ["0", "10", "100", "1k", "10k"])
        panel.spines[["top", "right"]].set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(
        handles[: len(ARMS)], labels[: len(ARMS)], loc="outside upper center", ncols=4, frameon=False
    )
    figure.supxlabel(
        "Steps that break a guarantee, mean of a run (logarithmic; shorter is better)", fontsize=10
    )
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default="", help="a regular expression for 'world drift'")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("runs/drift"))
    parser.add_argument("--fresh", action="store_true", help="forget the runs that are kept")
    arguments = parser.parse_args()
    folder = arguments.out / "runs"
    if arguments.fresh:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    cases = all_cases()
    chosen = [
        n for n, c in enumerate(cases) if re.search(arguments.only, f"{c.world} {c.drift}", re.IGNORECASE)
    ]
    if not chosen:
        parser.error(f"no case matches {arguments.only!r}")
    print_heading(
        "World",
        "Drift",
        "Breaches: no shield",
        "Static",
        "Repair",
        "Informed",
        "Goals met: static / repair / informed",
        "Informed actions allowed: static / repair",
        "Repairs / withdrawn / failed",
        "Waited (s)",
    )
    results = []
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for number, future in [(n, pool.submit(run, n, arguments.seeds, folder)) for n in chosen]:
            results.append(future.result())
            print_row(*row(cases[number], results[-1]))
    cases = [cases[number] for number in chosen]
    misses = [line for case, result in zip(cases, results, strict=True) for line in worse(case, result)]
    print("", *misses or ["Repair broke no guarantee more often than the static shield."], sep="\n")
    draw(cases, results, arguments.out / "drift.png")
