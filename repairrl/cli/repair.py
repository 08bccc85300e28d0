"""`repairrl repair`: weaken a specification until it admits recorded traces."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import load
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
@common.limits(60.0, "Then take the best repair so far, or exit 3.")
@common.as_json
def repair(
    spec: Path,
    traces: tuple[Path, ...],
    output: Path | None,
    actions: Path | None,
    emit_tasks: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Weaken a specification until it admits the traces. Exit 1 if protected guarantees forbid it.

    A TRACE is CSV, JSON Lines or holds_at facts.
    """
    from repairrl.api import repair_specification

    original, listed = load(spec, actions, output, traces)
    if emit_tasks:
        del options["learner"], options["oracle"]
    # The library keeps the limits, in a worker of its own, and takes the best repair so far at either.
    with status_line("Repairing"):
        found = repair_specification(original, traces, actions=listed, tasks_folder=emit_tasks, **options)
    if emit_tasks is None:
        result = {**found.to_json(), "notes": found.notes}
        deliver(found.specification.text, original, output, as_json, result, found.explain())
        return
    tasks = sorted(map(str, emit_tasks.glob("task_*.las")))
    told = f"Wrote {len(tasks)} learning tasks to {emit_tasks}." if tasks else found.report.explain().rstrip()
    answer(as_json, {"tasks": tasks, "changes": [], "seconds": found.seconds}, [told])


def deliver(
    text: str, original: Specification, output: Path | None, as_json: bool, result: dict[str, Any], told: str
) -> None:
    """Save the new specification's text, and answer with where it is."""
    if output is not None:
        write_atomically(output, text)
        if original.imports and original.path and output.resolve().parent != original.path.resolve().parent:
            imports = ", ".join(original.imports)
            logging.getLogger(__name__).warning("%s imports %s: copy that beside it.", output, imports)
    told += f"Wrote the specification to {output}." if output else "Give -o NEW to save it."
    answer(as_json, {**result, "path": output and str(output)}, [told])
