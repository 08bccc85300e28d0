"""`repairrl monitor`: which formulas do recorded traces break?"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import load
from repairrl.cli.progress import run_with_progress


@click.command()
@common.spec
@click.argument("trace", type=Path)
@path_option("--actions", help="The trace may lack the outputs that no action sets.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="List N violations of each formula. Default: 10; 1000 in JSON.",
)
@common.limits()
@common.as_json
def monitor(
    spec: Path, trace: Path, actions: Path | None, limit: int | None, as_json: bool, **limits: Any
) -> int:
    """List the assumptions and guarantees that a trace breaks. Exit 1 if it breaks an assumption.

    A TRACE is CSV, JSON Lines or holds_at facts.
    """
    most = limit or (1000 if as_json else 10)

    def work() -> tuple[dict[str, Any], list[tuple[int, str]]]:
        from repairrl.synthesis.monitors import summarize, unassumed_outputs
        from repairrl.traces.reading import Trace

        specification, listed = load(spec, actions)
        variables, optional = specification.variables, unassumed_outputs(specification)
        if listed is not None:
            optional = {v.name for v in variables if v.owner == "sys"} - set(listed[0])
        read = Trace(trace, variables, optional, sensors=specification.sensors, keep_missing=True)
        summary = summarize(specification, read.episodes(), most=most)
        lines = []
        for found in sorted([*summary.violations, *summary.conflicts], key=lambda v: (v.episode, v.step)):
            names = ", ".join(found.jointly)
            warning = f"warning: after step {found.step}, the assumptions {names} cannot all be met"
            lines.append((found.episode, warning if names else found.describe()))
        return {**summary.to_json(), "gaps": read.gaps, "notes": read.warnings()}, lines

    result, lines = run_with_progress("Monitoring", work, **limits)
    answer(as_json, result, _told(result, lines, most))
    return 1 if _total(result, "assumption") else 0


def _told(result: dict[str, Any], lines: list[tuple[int, str]], most: int) -> Iterator[str]:
    yield from result["notes"]
    for episode, line in lines:
        yield f"episode {episode}: {line}" if result["episodes"] > 1 else line
    for entry in result["counts"]:
        if entry["count"] > most:
            yield f"{entry['side']} {entry['name']} is violated {_many(entry['count'] - most, 'more time')}"
    extent = _many(result["steps"], "step")
    if result["episodes"] > 1:
        extent += f" in {result['episodes']:,} episodes"
    if result["missing"]:
        extent += f", with {_many(result['missing'], 'missing reading')}"
    totals = " and ".join(
        _many(_total(result, side), f"{side} violation") for side in ("assumption", "guarantee")
    )
    yield f"{extent}: {totals if result['counts'] else 'no violations'}."


def _total(result: dict[str, Any], side: str) -> int:
    return sum(entry["count"] for entry in result["counts"] if entry["side"] == side)


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
