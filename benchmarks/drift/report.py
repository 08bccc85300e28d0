"""The benchmark's targets, and the tables of its runs."""

from collections.abc import Callable, Iterable, Sequence
from statistics import mean, median
from typing import NamedTuple

from benchmarks.common import print_heading, print_row
from benchmarks.drift.naming import names_fault
from benchmarks.drift.play import Case, Record

Runs = dict[str, Record | None]
"""For each arm, its record. The informed arm has none where no shield for the fault exists."""

FROZEN = 0.1
"""A run is frozen if its last half has less than this share of the work that it is compared with."""

TARGETS = {
    "harmless": ("1. Breaches at most 1.25 times the static shield's plus 30", "100%"),
    "safe": ("1. At most a tenth of them plus 10, where a shield for the fault exists", "95%"),
    "back": ("2. A passed fault: 90% of the work with no fault, in the last half", "100%"),
    "share": ("2. A lasting fault: median share of the informed shield's work", "85%"),
    "moving": ("2. A lasting fault: not frozen, where the informed shield is not", "100%"),
    "named": ("3. A single fault is named, or the original is back once it has passed", "90%"),
    "length": ("6. Median length of a repaired written specification over the original's", "at most 150%"),
    "sound": ("No sound sensor is blamed, even for a step", "98%"),
    "cleared": ("No sound sensor is blamed at the end", "98%"),
    "repairs": ("Median number of repairs for a sensor's fault, withdrawn ones included", "at most 5"),
}


class Judged(NamedTuple):
    """`marks` has the targets that apply to the run: whether it meets each, or its figure."""

    case: Case
    runs: Runs
    marks: dict[str, bool | float]


def judge(case: Case, runs: Runs, arm: str) -> Judged:
    run, static, informed, healthy = (runs[each] for each in (arm, "static", "informed", "healthy"))
    marks = {"harmless": run["breaches"] <= 1.25 * static["breaches"] + 30}
    if case.misreading and informed and informed["breaches"]:  # An annotation alone is no proof.
        informed = None
    if arm == "repair" and not case.misreading:
        marks["sound"], marks["cleared"] = not run["blamed"], not run.get("sensors")
    elif arm == "repair":
        marks["repairs"] = run["repairs"]
    if informed:
        marks["safe"] = run["breaches"] <= static["breaches"] / 10 + 10
    if not case.lasting:
        marks["back"] = run["work_last"] >= 0.9 * healthy["work_last"]
    elif informed and informed["work_last"] >= max(FROZEN * healthy["work_last"], 1):
        marks["share"] = run["work_after"] / informed["work_after"]
        marks["moving"] = run["work_last"] >= FROZEN * informed["work_last"]
    if arm == "repair" and len(case.faults) == 1 and case.faults[0].has_explanation and not case.misreading:
        marks["named"] = names_fault(case, run)
    if run["error"]:
        marks = {name: type(mark)() for name, mark in marks.items()}
    elif run["version"] and case.plant.method == "written":  # Any other text hardly changes.
        marks["length"] = run["length"]
    return Judged(case, runs, marks)


def _figure(judged: Iterable[Judged], target: str) -> str:
    marks = [each.marks[target] for each in judged if target in each.marks]
    if marks and isinstance(marks[0], bool):
        return f"{sum(marks)} of {len(marks)} ({mean(marks):.0%})"
    return f"{median(marks):{'g' if target == 'repairs' else '.0%'}} (of {len(marks)})" if marks else "-"


def _kind(case: Case) -> str:
    if case.misreading:
        return case.misreading.kind + " and a plant's fault" * bool(case.faults)
    if len(case.faults) > 1:
        return "combined" if case.lasting else "combined, passing"
    return case.faults[0].kind if case.lasting or case.end == case.onset + 1 else "single, passing"


def _table(title: str, key: Callable[[Case], str], judged: Sequence[Judged], arm: str) -> None:
    arms, targets = (
        list(dict.fromkeys(("none", "static", arm))),
        [t for t in TARGETS if t not in ("length", "cleared", "repairs")],
    )
    heads = f"Mean breaches: {' / '.join(arms)}", f"Work over no fault's: {' / '.join(arms[1:])}"
    print_heading(title, "Runs", *heads, *map(str.title, targets), "Median versions", "Longest step, s")
    for name in sorted({key(each.case) for each in judged}):
        group = [each for each in judged if key(each.case) == name]
        runs = [each.runs for each in group]
        shares = ([r[a]["work_after"] / max(r["healthy"]["work_after"], 1) for r in runs] for a in arms[1:])
        print_row(
            name,
            len(group),
            " / ".join(f"{mean(r[a]['breaches'] for r in runs):.0f}" for a in arms),
            " / ".join(f"{mean(each):.0%}" for each in shares),
            *(_figure(group, target) for target in targets),
            f"{median(r[arm]['versions'] for r in runs):g}",
            f"{max(r[arm]['longest_step'] for r in runs):.2f}",
        )


def _line(each: Judged) -> str:
    def both(key: str, *arms: str) -> str:
        return " / ".join(str(each.runs[arm][key]) if each.runs[arm] else "-" for arm in arms)

    missed = [name for name, mark in each.marks.items() if mark is False]
    return (
        f"{each.case.seed} not {', '.join(missed)}: {each.case};"
        f" breaches {both('breaches', 'repair', 'static')};"
        f" work {both('work_last', 'repair', 'informed', 'healthy')}; version {both('version', 'repair')}:"
        f" {each.runs['repair'].get('explanation') or '-'}"
    )


def report(results: Sequence[tuple[Case, Runs]], arm: str) -> None:
    """`arm` is the one to judge. The static shield stands beside it, to show what doing nothing gives."""
    shown = [(case, runs) for case, runs in results if runs["static"]["violations"] or case.misreading]
    judged = {each: [judge(case, runs, each) for case, runs in shown] for each in (arm, "static")}
    apart = [case.seed for case, runs in results if not (runs["static"]["violations"] or case.misreading)]
    print(f"{len(shown)} runs. In {len(apart)} more, the fault never broke an assumption: seeds {apart}.")
    print_heading("Line", "Name", *map(str.title, judged), "Target")
    for name, (line, target) in TARGETS.items():
        print_row(line, name.title(), *(_figure(each, name) for each in judged.values()), target)
    _table("Fault", _kind, judged[arm], arm)
    _table("Method", lambda case: case.plant.method, judged[arm], arm)
    if arm == "repair":
        print(
            "\nMisses, with breaches (repair / static) and last half's work (repair / informed / no fault):"
        )
        print(
            *(_line(each) for each in judged[arm] if any(m is False for m in each.marks.values())), sep="\n"
        )
    for case, runs in results:
        for name, run in runs.items():
            if run and run["error"]:
                print(f"{case.seed} failed in the arm {name}: {run['error'].splitlines()[-1]}")
