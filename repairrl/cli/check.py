"""`repairrl check`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from repairrl.cli.common import (
    JsonOption,
    MemoryOption,
    OracleName,
    OracleOption,
    SpecArgument,
    TimeoutOption,
    print_json,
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
    from repairrl.cli.progress import run_with_progress
    from repairrl.engines import get_oracle
    from repairrl.game import verdict
    from repairrl.spec import Specification

    def work() -> verdict.Verdict:
        other = next(name for name in OracleName if name != oracle)
        return verdict.check(
            Specification.load(spec),
            oracle=get_oracle(oracle),
            cross_check=get_oracle(other) if cross_check else None,
        )

    result = run_with_progress(f"Checking {spec.name}", work, timeout=timeout, memory_mb=memory)
    if as_json:
        print_json(asdict(result))
    else:
        print(f"{spec}: {result}" + (" (both oracles agree)" if result.confirmed_by else ""))
        if not result.realizable:
            print("`repairrl explain` shows why.")
    if not result.realizable:
        raise typer.Exit(1)
