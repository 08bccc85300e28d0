"""`repairrl explain`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import path_option, print_json
from repairrl.cli.outputs import check_output
from repairrl.cli.progress import run_with_progress


@click.command()
@common.spec
@path_option("--dot", "--graphviz", "dot", help="Write the environment's play for Graphviz.")
@common.actions
@common.oracle
@common.timeout()
@common.memory
@common.as_json
def explain(
    spec: Path,
    dot: Path | None,
    actions: Path | None,
    oracle: str,
    timeout: float | None,
    memory: int | None,
    as_json: bool,
) -> int:
    """Show why a specification is unrealizable (exit 1), or what its realizability rests on (exit 0)."""

    def work() -> tuple[bool, str | dict[str, Any], str | None]:
        from repairrl import api
        from repairrl.spec import Specification
        from repairrl.traces.reading import read_actions

        loaded = Specification.load(spec)
        check_output(dot, [loaded, actions])
        outputs = None if actions is None else read_actions(actions, loaded.variables)
        found = api.explain(loaded, actions=outputs, oracle=oracle)
        return found.realizable, found.to_json() if as_json else str(found), found.to_dot() if dot else None

    realizable, told, drawing = run_with_progress(
        f"Explaining {spec.name}", work, timeout=timeout, memory_mb=memory
    )
    if dot and drawing:
        write_atomically(dot, drawing)
    elif dot:
        logging.getLogger(__name__).warning("The environment has no winning play, so %s is not written.", dot)
    (print_json if as_json else print)(told)
    return 0 if realizable else 1
