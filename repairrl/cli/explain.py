"""`repairrl explain`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import load
from repairrl.cli.progress import run_with_progress


@click.command()
@common.spec
@path_option("--dot", "--graphviz", "dot", help="Write the environment's play for Graphviz.")
@common.actions
@common.oracle
@common.limits()
@common.as_json
def explain(
    spec: Path, dot: Path | None, actions: Path | None, oracle: str, as_json: bool, **limits: Any
) -> int:
    """Show why a specification is unrealizable (exit 1), or what its realizability rests on (exit 0)."""

    def work() -> tuple[dict[str, Any], str]:
        from repairrl import api

        specification, listed = load(spec, actions, dot)
        found = api.explain(specification, actions=listed, oracle=oracle)
        return found.to_json(), str(found)

    result, told = run_with_progress(f"Explaining {spec.name}", work, **limits)
    if dot and result["dot"]:
        write_atomically(dot, result["dot"])
    elif dot:
        logging.getLogger(__name__).warning("The environment has no winning play, so %s is not written.", dot)
    answer(as_json, result, [told])
    return 0 if result["realizable"] else 1
