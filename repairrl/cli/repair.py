"""`repairrl repair`: weaken a specification until it admits recorded traces."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import path_option, print_json
from repairrl.cli.outputs import check_output
from repairrl.cli.progress import status_line

if TYPE_CHECKING:
    from repairrl.spec import Specification


@click.command()
@common.spec
@common.traces
@common.new_spec
@click.option(
    "--protect", multiple=True, metavar="NAME", help="Never weaken this guarantee. May be repeated."
)
@click.option("--keep-guarantees", is_flag=True, help="Try every exception before touching a guarantee.")
@click.option(
    "--alternatives", type=click.IntRange(min=0), default=0, metavar="N", help="List N runners-up too."
)
@common.actions
@click.option(
    "--learner",
    type=click.Choice(["clingo", "ilasp"]),
    default="clingo",
    help="Who solves the learning tasks.",
)
@common.oracle
@path_option(
    "--emit-tasks", metavar="DIR", help="Only write the learning tasks for ILASP. No external tool is run."
)
@common.timeout(60.0, "Then take the best repair so far, or exit 3.")
@common.memory
@common.as_json
def repair(
    spec: Path,
    traces: tuple[Path, ...],
    output: Path | None,
    protect: tuple[str, ...],
    keep_guarantees: bool,
    alternatives: int,
    actions: Path | None,
    learner: str,
    oracle: str,
    emit_tasks: Path | None,
    timeout: float | None,
    memory: int | None,
    as_json: bool,
) -> None:
    """Weaken a specification until it admits the traces. Exit 1 if protected guarantees forbid it.

    A TRACE is CSV, JSON Lines or holds_at facts.
    """
    from repairrl.api import repair_specification
    from repairrl.spec import Specification
    from repairrl.traces.reading import read_actions

    original = Specification.load(spec)
    check_output(output, [original, *traces, actions])
    engines = {} if emit_tasks else {"learner": learner, "oracle": oracle}
    # The library keeps the limits, in a worker of its own, and takes the best repair so far at either.
    with status_line("Repairing"):
        found = repair_specification(
            original,
            traces,
            protect=protect,
            actions=None if actions is None else read_actions(actions, original.variables),
            keep_guarantees=keep_guarantees,
            alternatives=alternatives,
            timeout=timeout,
            memory_mb=memory,
            tasks_folder=emit_tasks,
            **engines,
        )
    if emit_tasks is None:
        result = {**found.to_json(), "notes": found.notes}
        deliver(found.specification.text, result if as_json else found.explain(), original, output)
        return
    tasks = sorted(map(str, emit_tasks.glob("task_*.las")))
    if as_json:
        print_json({"tasks": tasks, "changes": [], "seconds": found.seconds})
    else:
        print(
            f"Wrote {len(tasks)} learning tasks to {emit_tasks}."
            if tasks
            else found.report.explain().rstrip()
        )


def deliver(text: str, report: str | dict[str, object], original: Specification, output: Path | None) -> None:
    """Save the new specification's text, and print the report: words as they are, and data as JSON."""
    if output is not None:
        write_atomically(output, text)
        if original.imports and original.path and output.resolve().parent != original.path.resolve().parent:
            imports = ", ".join(original.imports)
            logging.getLogger(__name__).warning("%s imports %s: copy that beside it.", output, imports)
    if isinstance(report, str):
        print(report + (f"Wrote the specification to {output}." if output else "Give -o NEW to save it."))
    else:
        print_json({**report, "path": output and str(output)})
