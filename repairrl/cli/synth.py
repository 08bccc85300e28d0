"""`repairrl synth`: write a shield file."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from repairrl._support.files import write_atomically
from repairrl.cli.common import (
    ActionsOption,
    JsonOption,
    MemoryOption,
    OracleName,
    OracleOption,
    SpecArgument,
    TimeoutOption,
    print_json,
)
from repairrl.cli.outputs import check_output
from repairrl.cli.progress import run_with_progress
from repairrl.errors import UnrealizableError

OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Default: SPEC's name with .shield, in this folder."),
]
ExportOption = Annotated[
    Path | None,
    typer.Option(
        "--from-export", metavar="DIR", help="Take the winning region from a JIT export of Spectra."
    ),
]
RanksOption = Annotated[
    bool, typer.Option("--ranks/--no-ranks", help="Include what liveness='enforce' needs.")
]


def synth(
    spec: SpecArgument,
    output: OutputOption = None,
    actions: ActionsOption = None,
    ranks: RanksOption = True,
    oracle: OracleOption = OracleName.embedded,
    export: ExportOption = None,
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a shield file. Exit 1 if the specification has no shield."""
    path, by_spectra = output or Path(f"{spec.stem}.shield"), oracle is OracleName.spectra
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
        elif by_spectra:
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
        raise typer.Exit(1) from error
    write_atomically(path, data)
    if as_json:
        print_json({"realizable": True, "path": str(path), "forced_win": forced_win})
    else:
        print(f"Realizable. Wrote the shield to {path}.")
