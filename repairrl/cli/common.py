"""Options and output that the commands share."""

from __future__ import annotations

import json
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.spec import Specification

    Input = Path | Specification | None


class OracleName(StrEnum):
    embedded = "embedded"
    spectra = "spectra"


class LearnerName(StrEnum):
    clingo = "clingo"
    ilasp = "ilasp"


SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="A Spectra specification.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
TimeoutOption = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", min=0, help="Stop after this long, with exit 3."),
]
MemoryOption = Annotated[
    int | None,
    typer.Option("--memory", metavar="MB", min=1, help="Stop above this much memory, with exit 3."),
]
OracleOption = Annotated[OracleName, typer.Option("--oracle", help="Who decides realizability.")]
LearnerOption = Annotated[LearnerName, typer.Option("--learner", help="Who solves the learning tasks.")]
ActionsOption = Annotated[
    Path | None,
    typer.Option("--actions", metavar="FILE", help="The outputs of each action, one a row. Default: all."),
]


def print_json(result: object) -> None:
    print(json.dumps(result))


def check_output(path: Path | None, inputs: Iterable[Input]) -> None:
    """Fail before the work, which may be long, if `path` cannot be written or is one of the inputs."""
    if path is None:
        return
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: cannot write it: give a file's name in a folder that exists.")
    check_overwriting([path], inputs)


def check_overwriting(outputs: Iterable[Path], inputs: Iterable[Input]) -> None:
    """Fail if an output is one of the inputs, under any name. A specification stands for its imports too.

    For a folder of outputs, give the files that will be written in it. They need not exist.
    """
    read = {_identity(file): file for given in inputs for file in _files(given)}
    for path in outputs:
        if (identity := _identity(path)) is not None and identity in read:
            alias = "" if read[identity] == path else f", {read[identity]}"
            raise InputError(f"{path}: the output would overwrite an input{alias}. Give it another name.")


def imported_files(specification: Specification) -> list[Path]:
    """The files that a specification imports, directly or through another."""
    folder = specification.path.parent if specification.path else Path()
    return [folder / name for name in specification.imports]


def _files(given: Input) -> list[Path]:
    if given is None or isinstance(given, Path):
        return [given] if given else []
    return [*_files(given.path), *imported_files(given)]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
