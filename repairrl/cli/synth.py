"""`repairrl synth`: write a shield file."""

from __future__ import annotations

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
    from repairrl.cli.progress import run_with_progress
    from repairrl.runtime import Shield
    from repairrl.spec import Specification
    from repairrl.synthesis.shields import synthesize
    from repairrl.traces.reading import read_actions

    path = output or Path(f"{spec.stem}.shield")

    def work() -> Shield:
        specification = Specification.load(spec)
        check_output(path, [specification, actions, *_exported_files(export)])
        listed = None if actions is None else read_actions(actions, specification.variables)
        if export is not None:
            from repairrl.toolchain.spectra.importer import import_shield

            return import_shield(specification, export, listed, ranks=ranks)
        if oracle is OracleName.spectra:
            from repairrl.toolchain.spectra.oracle import SpectraOracle

            return SpectraOracle().synthesize(specification, listed, ranks=ranks)
        return synthesize(specification, listed, ranks=ranks)

    try:
        shield = run_with_progress("Synthesising", work, timeout=timeout, memory_mb=memory)
    except UnrealizableError as error:
        if as_json:
            print_json({"realizable": False, "path": None, "reason": str(error)})
        else:
            print(error)
        raise typer.Exit(1) from error
    shield.save(path)
    if as_json:
        print_json({"realizable": True, "path": str(path), "forced_win": shield.forced_win})
    else:
        print(f"Realizable. Wrote the shield to {path}.")


def _exported_files(export: Path | None) -> list[Path]:
    places = [export, export / "jit"] if export else []
    return [
        file for place in places for end in (".bdd", "vars.doms", "sizes") for file in place.glob(f"*{end}")
    ]
