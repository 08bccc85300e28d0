"""`repairrl monitor`: which formulas do recorded traces break?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from repairrl.cli.common import JsonOption, MemoryOption, SpecArgument, TimeoutOption, print_json
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.runtime import Violation

TraceArgument = Annotated[Path, typer.Argument(metavar="TRACE", help="CSV, JSON Lines or holds_at facts.")]
HiddenOption = Annotated[
    Path | None,
    typer.Option("--actions", metavar="FILE", help="The trace may lack the outputs that no action sets."),
]
LimitOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", min=1, help="List N violations of each formula. Default: 10, or 1000 with --json."
    ),
]


@dataclass
class _Summary:
    """What a scan found, in bounded memory: all violations are counted, and the first few are kept."""

    steps: int = 0
    episodes: int = 0
    listed: list[Violation] = field(default_factory=list)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def counting(self, episodes: Iterable[Iterable[State]]) -> Iterator[Iterator[State]]:
        for episode in episodes:
            self.episodes += 1
            yield self._counting_steps(episode)

    def _counting_steps(self, episode: Iterable[State]) -> Iterator[State]:
        for state in episode:
            self.steps += 1
            yield state

    def total(self, side: str) -> int:
        return sum(count for key, count in self.counts.items() if key[0] == side)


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

    most = limit or (1000 if as_json else 10)
    summary = run_with_progress(
        "Monitoring", lambda: _scan(spec, trace, actions, most), timeout=timeout, memory_mb=memory
    )
    if as_json:
        print_json(
            {
                "violations": [violation.to_json() for violation in summary.listed],
                "counts": [{"side": s, "name": name, "count": n} for (s, name), n in summary.counts.items()],
                "steps": summary.steps,
                "episodes": summary.episodes,
            }
        )
    else:
        _print(summary, most)
    if summary.total("assumption"):
        raise typer.Exit(1)


def _scan(spec: Path, trace: Path, actions: Path | None, most: int) -> _Summary:
    from repairrl.game.monitoring import scan
    from repairrl.spec import Specification
    from repairrl.spec.traces import read_actions, read_traces

    specification = Specification.load(spec)
    variables = specification.variables
    hidden = set() if actions is None else {v.name for v in variables if v.owner == "sys"}
    if actions is not None:
        hidden -= read_actions(actions, variables)[0].keys()
    summary = _Summary()
    for violation in scan(specification, summary.counting(read_traces(trace, variables, optional=hidden))):
        if not violation.echo:
            summary.counts[violation.side, violation.name] += 1
            if summary.counts[violation.side, violation.name] <= most:
                summary.listed.append(violation)
    return summary


def _print(summary: _Summary, most: int) -> None:
    for violation in summary.listed:
        print((f"episode {violation.episode}: " if summary.episodes > 1 else "") + violation.describe())
    for (side, name), count in summary.counts.items():
        if count > most:
            print(f"{side} {name} is violated {_many(count - most, 'more time')}")
    extent = _many(summary.steps, "step") + (
        f" in {summary.episodes} episodes" if summary.episodes > 1 else ""
    )
    assumptions, guarantees = (
        _many(summary.total(side), f"{side} violation") for side in ("assumption", "guarantee")
    )
    print(f"{extent}: {assumptions} and {guarantees}." if summary.counts else f"{extent}: no violations.")


def _many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
