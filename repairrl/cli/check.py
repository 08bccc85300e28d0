"""`repairrl check`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from repairrl.cli import common
from repairrl.cli.common import answer
from repairrl.cli.progress import run_with_progress


@click.command()
@common.spec
@common.oracle
@click.option("--cross-check", is_flag=True, help="Ask the other oracle too. A disagreement is exit 2.")
@common.limits()
@common.as_json
def check(spec: Path, oracle: str, cross_check: bool, as_json: bool, **limits: Any) -> int:
    """Decide whether a specification is realizable, as Spectra reads it. Exit 0 if it is, 1 if not."""
    second = next(name for name in common.ORACLES if name != oracle) if cross_check else None

    def work() -> dict[str, Any]:
        from dataclasses import asdict

        from repairrl.engines import get_oracle
        from repairrl.methods import verdicts
        from repairrl.spec import Specification

        loaded = Specification.load(spec)
        other = get_oracle(second) if second else None
        return asdict(verdicts.check(loaded, oracle=get_oracle(oracle), cross_check=other))

    result = run_with_progress(f"Checking {spec.name}", work, **limits)
    word = "realizable" if result["realizable"] else "unrealizable"
    told = f"{spec}: {word}" + (" (both oracles agree)" if result["confirmed_by"] else "")
    more = result["noise"] or (not result["realizable"] and "`repairrl explain` shows why.")
    answer(as_json, result, [told, more] if more else [told])
    return 0 if result["realizable"] else 1
