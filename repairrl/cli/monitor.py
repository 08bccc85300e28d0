"""`repairrl monitor`: which formulas do recorded traces break?"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from repairrl.cli.common import JsonOption, MemoryOption, SpecArgument, TimeoutOption, print_json
from repairrl.cli.progress import run_with_progress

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
    most = limit or (1000 if as_json else 10)

    def work() -> tuple[dict[str, Any], list[tuple[int, str]]]:
        from repairrl.spec import Specification
        from repairrl.synthesis.monitors import summarize, unassumed_outputs
        from repairrl.traces.reading import Trace, read_actions

        specification = Specification.load(spec)
        variables, optional = specification.variables, unassumed_outputs(specification)
        if actions is not None:
            listed = read_actions(actions, variables)
            optional = {v.name for v in variables if v.owner == "sys"} - set(listed[0])
        read = Trace(trace, variables, optional)
        summary = summarize(specification, read.episodes(), most=most)
        lines = []
        for found in sorted([*summary.violations, *summary.conflicts], key=lambda v: (v.episode, v.step)):
            names = ", ".join(found.jointly)
            warning = f"warning: after step {found.step}, the assumptions {names} cannot all be met"
            lines.append((found.episode, warning if names else found.describe()))
        return {**summary.to_json(), "gaps": read.gaps, "notes": read.warnings()}, lines

    result, lines = run_with_progress("Monitoring", work, timeout=timeout, memory_mb=memory)
    if as_json:
        print_json(result)
    else:
        _print(result, lines, most)
    if _total(result, "assumption"):
        raise typer.Exit(1)


def _print(result: dict[str, Any], lines: list[tuple[int, str]], most: int) -> None:
    for note in result["notes"]:
        print(note)
    for episode, line in lines:
        print(f"episode {episode}: {line}" if result["episodes"] > 1 else line)
    for entry in result["counts"]:
        if entry["count"] > most:
            print(f"{entry['side']} {entry['name']} is violated {_many(entry['count'] - most, 'more time')}")
    extent = _many(result["steps"], "step")
    if result["episodes"] > 1:
        extent += f" in {result['episodes']:,} episodes"
    totals = " and ".join(
        _many(_total(result, side), f"{side} violation") for side in ("assumption", "guarantee")
    )
    print(f"{extent}: {totals if result['counts'] else 'no violations'}.")


def _total(result: dict[str, Any], side: str) -> int:
    return sum(entry["count"] for entry in result["counts"] if entry["side"] == side)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
