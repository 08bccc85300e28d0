"""`repairrl explain`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated

import typer

from repairrl.cli.common import (
    ActionsOption,
    JsonOption,
    MemoryOption,
    OracleName,
    OracleOption,
    SpecArgument,
    TimeoutOption,
    check_output,
    print_json,
)

DotOption = Annotated[
    Path | None,
    typer.Option("--dot", "--graphviz", metavar="FILE", help="Write the environment's play for Graphviz."),
]


def explain(
    spec: SpecArgument,
    dot: DotOption = None,
    actions: ActionsOption = None,
    oracle: OracleOption = OracleName.embedded,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show why a specification is unrealizable (exit 1), or what its realizability rests on (exit 0)."""
    from repairrl._support.files import write_atomically
    from repairrl.cli.progress import run_with_progress
    from repairrl.engines import get_oracle
    from repairrl.game import explainer as analysis
    from repairrl.game.explain.explanation import Explanation
    from repairrl.spec import Specification
    from repairrl.traces.reading import read_actions

    def work() -> Explanation:
        loaded = Specification.load(spec)
        check_output(dot, [loaded, actions])
        outputs = None if actions is None else read_actions(actions, loaded.variables)
        return analysis.explain(loaded, actions=outputs, oracle=get_oracle(oracle))

    result = run_with_progress(f"Explaining {spec.name}", work, timeout=timeout, memory_mb=memory)
    if dot is not None:
        drawing = result.to_dot()
        if drawing is None:
            logging.getLogger(__name__).warning(
                "The environment has no winning play, so %s is not written.", dot
            )
        else:
            write_atomically(dot, drawing)
    if as_json:
        print_json(result.to_json())
    else:
        print(result)
    if not result.realizable:
        raise typer.Exit(1)
