"""The files that a command reads, and checks on those that it will write. For workers, it needs no Click."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.spec import Specification
    from repairrl.variables import State

    Input = Path | Specification | None


def load(
    spec: Path, actions: Path | None, output: Path | None = None, inputs: Iterable[Path] = ()
) -> tuple[Specification, list[State] | None]:
    """The specification and any actions. The `output` may replace neither them nor the other `inputs`."""
    from repairrl.spec import Specification
    from repairrl.traces.reading import read_actions

    specification = Specification.load(spec)
    check_output(output, [specification, actions, *inputs])
    return specification, None if actions is None else read_actions(actions, specification.variables)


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
