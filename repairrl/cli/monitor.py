"""`repairrl monitor`: which formulas do recorded traces break?"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from repairrl.cli.common import JsonOption, MemoryOption, SpecArgument, TimeoutOption, print_json

if TYPE_CHECKING:
    from repairrl.synthesis.monitors import Summary

TraceArgument = Annotated[Path, typer.Argument(metavar="TRACE", help="CSV, JSON Lines or holds_at facts.")]
HiddenOption = Annotated[
    Path | None,
    typer.Option("--actions", metavar="FILE", help="The trace may lack the outputs that no action sets."),
]
LimitOption = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="List N violations of each formula. Default: 10; 1000 in JSON."),
]


def monitor(
    spec: SpecArgument,
    trace: TraceArgument,
    actions: HiddenOption = None,
    limit: LimitOption = None,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the assumptions and guarantees that a trace breaks. Exit 1 if it breaks an assumption."""
    from repairrl.cli.progress import run_with_progress
    from repairrl.spec import Specification
    from repairrl.synthesis.monitors import summarize, unassumed_outputs
    from repairrl.traces.reading import Trace, read_actions

    most = limit or (1000 if as_json else 10)

    def work() -> tuple[Summary, int, list[str]]:
        specification = Specification.load(spec)
        variables, optional = specification.variables, unassumed_outputs(specification)
        if actions is not None:
            optional = {v.name for v in variables if v.owner == "sys"} - set(
                read_actions(actions, variables)[0]
            )
        read = Trace(trace, variables, optional)
        return summarize(specification, read.episodes(), most=most), read.gaps, read.warnings()

    summary, gaps, notes = run_with_progress("Monitoring", work, timeout=timeout, memory_mb=memory)
    if as_json:
        print_json({**summary.to_json(), "gaps": gaps, "notes": notes})
    else:
        for note in notes:
            print(note)
        _print(summary, most)
    if summary.total("assumption"):
        raise typer.Exit(1)


def _print(summary: Summary, most: int) -> None:
    for violation in sorted([*summary.violations, *summary.conflicts], key=lambda v: (v.episode, v.step)):
        line = violation.describe()
        if violation.jointly:
            names = ", ".join(violation.jointly)
            line = f"warning: after step {violation.step}, the assumptions {names} cannot all be met"
        print(f"episode {violation.episode}: {line}" if summary.episodes > 1 else line)
    for (side, name), count in summary.counts.items():
        if count > most:
            print(f"{side} {name} is violated {_many(count - most, 'more time')}")
    extent = _many(summary.steps, "step")
    if summary.episodes > 1:
        extent += f" in {summary.episodes:,} episodes"
    totals = " and ".join(
        _many(summary.total(side), f"{side} violation") for side in ("assumption", "guarantee")
    )
    print(f"{extent}: {totals if summary.counts else 'no violations'}.")


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
