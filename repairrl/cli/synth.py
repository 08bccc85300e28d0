"""`repairrl synth`: write a shield file."""

from __future__ import annotations

from pathlib import Path

import click

from repairrl._support.files import write_atomically
from repairrl.cli import common
from repairrl.cli.common import path_option, print_json
from repairrl.cli.outputs import check_output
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
@common.timeout()
@common.memory
@common.as_json
def synth(
    spec: Path,
    output: Path | None,
    actions: Path | None,
    ranks: bool,
    oracle: str,
    export: Path | None,
    timeout: float | None,
    memory: int | None,
    as_json: bool,
) -> int:
    """Write a shield file. Exit 1 if the specification has no shield."""
    path = output or Path(f"{spec.stem}.shield")
    places = [export, export / "jit"] if export else []
    exported = [
        f for place in places for end in (".bdd", "vars.doms", "sizes") for f in place.glob(f"*{end}")
    ]

    def work() -> tuple[bytes, str | None]:
        from repairrl.spec import Specification
        from repairrl.synthesis.shields import synthesize
        from repairrl.traces.reading import read_actions

        specification = Specification.load(spec)
        check_output(path, [specification, actions, *exported])
        listed = None if actions is None else read_actions(actions, specification.variables)
        if export is not None:
            from repairrl.toolchain.spectra.importer import import_shield

            shield = import_shield(specification, export, listed, ranks=ranks)
        elif oracle == "spectra":
            from repairrl.toolchain.spectra.oracle import SpectraOracle

            shield = SpectraOracle().synthesize(specification, listed, ranks=ranks)
        else:
            shield = synthesize(specification, listed, ranks=ranks)
        return shield.to_bytes(), shield.forced_win

    try:
        data, forced_win = run_with_progress("Synthesising", work, timeout=timeout, memory_mb=memory)
    except UnrealizableError as error:
        if as_json:
            print_json({"realizable": False, "path": None, "reason": str(error)})
        else:
            print(error)
        return 1
    write_atomically(path, data)
    if as_json:
        print_json({"realizable": True, "path": str(path), "forced_win": forced_win})
    else:
        print(f"Realizable. Wrote the shield to {path}.")
    return 0
