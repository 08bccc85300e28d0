"""`repairrl learn`: add the assumptions that recorded traces bear out."""

from __future__ import annotations

from pathlib import Path

import click

from repairrl._support.limits import run_bounded
from repairrl.cli import common
from repairrl.cli.files import load
from repairrl.cli.progress import status_line
from repairrl.cli.repair import deliver
from repairrl.errors import LimitError


@click.command()
@common.spec
@common.traces
@common.new_spec
@common.actions
@click.option(
    "--extrapolate", is_flag=True, help="Trust the assumptions in situations that were never logged."
)
@common.limits(60.0, "Then leave realizability open, and exit 3.")
@common.as_json
def learn(
    spec: Path,
    traces: tuple[Path, ...],
    output: Path | None,
    actions: Path | None,
    extrapolate: bool,
    timeout: float | None,
    memory_mb: int | None,
    as_json: bool,
) -> int:
    """Learn assumptions about the world from logs. Exit 1 if no shield exists under them.

    A TRACE is CSV, JSON Lines or holds_at facts.
    """
    original, listed = load(spec, actions, output, traces)

    def work(_: object) -> tuple[str, str, dict[str, object]]:
        from repairrl import api

        learnt = api.learn(original, traces, actions=listed, extrapolate=extrapolate, timeout=timeout)
        return learnt.specification.text, str(learnt), learnt.to_json()

    # The library solves in a worker of its own. Only a limit on memory needs another around all of it.
    with status_line("Learning"):
        text, report, result = run_bounded(work, memory_mb=memory_mb)
    deliver(text, original, output, as_json, result, f"{report}\n")
    return 0 if result["realizable"] else LimitError.exit_code if result["realizable"] is None else 1
