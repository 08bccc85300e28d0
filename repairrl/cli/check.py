"""`repairrl check`."""

from __future__ import annotations

from typing import Annotated

import typer

from repairrl.cli.common import (
    JsonOption,
    MemoryOption,
    OracleName,
    OracleOption,
    SpecArgument,
    TimeoutOption,
)


def check(
    spec: SpecArgument,
    oracle: OracleOption = OracleName.embedded,
    cross_check: Annotated[
        bool, typer.Option("--cross-check", help="Ask the other oracle too. A disagreement is exit 2.")
    ] = False,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide whether a specification is realizable, as Spectra reads it. Exit 0 if it is, 1 if not."""
    from repairrl.cli.checking import run_check

    second = next(name for name in OracleName if name != oracle) if cross_check else None
    code = run_check(
        spec, oracle=oracle, second_oracle=second, timeout=timeout, memory=memory, as_json=as_json
    )
    raise typer.Exit(code)
