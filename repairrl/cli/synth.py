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
    print_json,
)
from repairrl.errors import InputError, UnrealizableError

OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Default: SPEC's name with .shield, in this folder."),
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
    timeout: TimeoutOption = None,
    memory: MemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a shield file. Exit 1 if the specification has no shield."""
    from repairrl.cli.progress import run_with_progress
    from repairrl.game.synthesis import synthesize
    from repairrl.runtime import Shield
    from repairrl.spec import Specification
    from repairrl.spec.traces import read_actions

    def work() -> Shield:
        specification = Specification.load(spec)
        listed = None if actions is None else read_actions(actions, specification.variables)
        return synthesize(specification, listed, ranks=ranks)

    path = output or Path(f"{spec.stem}.shield")
    _check_target(path, [spec, actions])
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


def _check_target(path: Path, inputs: list[Path | None]) -> None:
    """Fail before the solving, which may be long, and never write over an input."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path}: cannot write it: give a file's name in a folder that exists.")
    if any(
        given is not None and given.exists() and path.exists() and path.samefile(given) for given in inputs
    ):
        raise InputError(f"{path}: the shield would overwrite its own input. Give another name with -o.")
