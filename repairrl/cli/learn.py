"""`repairrl learn`: add the assumptions that recorded traces bear out."""

from __future__ import annotations

from typing import Annotated

import typer

from repairrl.cli.common import ActionsOption, JsonOption, MemoryOption, SpecArgument
from repairrl.cli.outputs import check_output
from repairrl.cli.progress import run_with_progress, status_line
from repairrl.cli.repair import OutputOption, TracesArgument, deliver
from repairrl.errors import LimitError

ExtrapolateOption = Annotated[
    bool, typer.Option("--extrapolate", help="Trust the assumptions in situations that were never logged.")
]
SolvingOption = Annotated[
    float, typer.Option(metavar="SECONDS", min=0, help="Then leave realizability open, and exit 3.")
]


def learn(
    spec: SpecArgument,
    traces: TracesArgument,
    output: OutputOption = None,
    actions: ActionsOption = None,
    extrapolate: ExtrapolateOption = False,
    timeout: SolvingOption = 60.0,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn assumptions about the world from logs. Exit 1 if no shield exists under them."""
    from repairrl.spec import Specification
    from repairrl.traces.reading import read_actions

    original = Specification.load(spec)
    check_output(output, [original, *traces, actions])
    listed = None if actions is None else read_actions(actions, original.variables)

    def work() -> tuple[str, str, dict[str, object]]:
        from repairrl import api

        learnt = api.learn(original, traces, actions=listed, extrapolate=extrapolate, timeout=timeout)
        return learnt.specification.text, str(learnt), learnt.to_json()

    # The library solves in a worker of its own. Only a limit on memory needs another around all of it.
    if memory is None:
        with status_line("Learning"):
            text, report, result = work()
    else:
        text, report, result = run_with_progress("Learning", work, memory_mb=memory)
    deliver(text, result if as_json else f"{report}\n", original, output)
    if not result["realizable"]:
        raise typer.Exit(LimitError.exit_code if result["realizable"] is None else 1)
