"""`repairrl check`."""

from __future__ import annotations

from typing import Annotated, Any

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
from repairrl.cli.progress import run_with_progress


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
    first = oracle.value
    second = next(name.value for name in OracleName if name != oracle) if cross_check else None

    def work() -> dict[str, Any]:
        from dataclasses import asdict

        from repairrl.engines import get_oracle
        from repairrl.game import verdict
        from repairrl.spec import Specification

        loaded = Specification.load(spec)
        other = get_oracle(second) if second else None
        return asdict(verdict.check(loaded, oracle=get_oracle(first), cross_check=other))

    result = run_with_progress(f"Checking {spec.name}", work, timeout=timeout, memory_mb=memory)
    if as_json:
        print_json(result)
    else:
        word = "realizable" if result["realizable"] else "unrealizable"
        print(f"{spec}: {word}" + (" (both oracles agree)" if result["confirmed_by"] else ""))
        if not result["realizable"]:
            print("`repairrl explain` shows why.")
    if not result["realizable"]:
        raise typer.Exit(1)
