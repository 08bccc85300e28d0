"""`repairrl synth`: write a shield file."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import answer, path_option
from repairrl.cli.files import load
from repairrl.cli.progress import run_with_progress
from repairrl.errors import UnrealizableError


@click.command()
@common.spec
@path_option("--output", "-o", help="Default: SPEC's name with .shield, in this folder.")
@common.actions
@click.option("--ranks/--no-ranks", default=True, help="Include what liveness='enforce' needs.")
@common.oracle
@path_option(
    "--from-export", "export", metavar="DIR", help="Take the winning region from a JIT export of Spectra."
)
@common.limits()
@common.as_json
def synth(
    spec: Path,
    output: Path | None,
    actions: Path | None,
    ranks: bool,
    oracle: str,
    export: Path | None,
    as_json: bool,
    **limits: Any,
) -> int:
    """Write a shield file. Exit 1 if the specification has no shield."""
    path = output or Path(f"{spec.stem}.shield")
    places = [export, export / "jit"] if export else []
    exported = [
        f for place in places for end in (".bdd", "vars.doms", "sizes") for f in place.glob(f"*{end}")
    ]

    def work() -> tuple[bytes, str | None]:
        from repairrl.engines import get_oracle
        from repairrl.methods.noise import under_noise
        from repairrl.synthesis.shields import synthesize

        specification, listed = load(spec, actions, path, exported)
        if export is not None:
            from repairrl.toolchain.spectra.importer import import_shield

            solve = partial(import_shield, specification, export)
        else:
            solve = partial(getattr(get_oracle(oracle), "synthesize", synthesize), specification)
        shield = under_noise(specification, lambda: solve(listed, ranks=ranks))
        return shield.to_bytes(), shield.forced_win

    try:
        data, forced_win = run_with_progress("Synthesising", work, **limits)
    except UnrealizableError as error:
        answer(as_json, {"realizable": False, "path": None, "reason": str(error)}, [str(error)])
        return 1
    write_atomically(path, data)
    result = {"realizable": True, "path": str(path), "forced_win": forced_win}
    answer(as_json, result, [f"Realizable. Wrote the shield to {path}."])
    return 0
