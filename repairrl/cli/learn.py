"""`repairrl learn`: add the assumptions that recorded traces bear out."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

from repairrl._support.files import write_atomically
from repairrl.cli.common import (
    ActionsOption,
    JsonOption,
    MemoryOption,
    SpecArgument,
    check_output,
    print_json,
)
from repairrl.cli.repair import OutputOption, TracesArgument
from repairrl.errors import LimitError

logger = logging.getLogger(__name__)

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
    from repairrl import api
    from repairrl.cli.progress import run_with_progress
    from repairrl.spec import Specification
    from repairrl.traces.reading import read_actions

    original = Specification.load(spec)
    check_output(output, [original, *traces, actions])
    listed = None if actions is None else read_actions(actions, original.variables)

    def work() -> tuple[str, str, dict[str, object]]:
        learnt = api.learn(original, traces, actions=listed, extrapolate=extrapolate, timeout=timeout)
        return learnt.specification.text, str(learnt), learnt.to_json()

    text, report, result = run_with_progress("Learning", work, memory_mb=memory)
    if output is not None:
        write_atomically(output, text)
        if original.imports and output.resolve().parent != spec.resolve().parent:
            logger.warning("%s imports %s: copy that beside it.", output, ", ".join(original.imports))
    if as_json:
        print_json({**result, "path": output and str(output)})
    else:
        print(
            report, f"Wrote the specification to {output}." if output else "Give -o NEW to save it.", sep="\n"
        )
    if not result["realizable"]:
        raise typer.Exit(LimitError.exit_code if result["realizable"] is None else 1)
