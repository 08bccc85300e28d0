"""Writing an export's files together, over nothing but an earlier export."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from repairrl._support.files import make_folder, trying_to, write_atomically
from repairrl.errors import InputError

_MARK = b"`repairrl export` wrote this file"


def check_folder(folder: Path, names: Iterable[str]) -> None:
    with trying_to("write to it", folder):
        if not (existing := _existing(folder)).is_dir():
            raise InputError(f"{existing} is not a folder, so the export cannot be written there.")
        for path in (folder / name for name in names):
            if os.path.lexists(path) and not (path.is_file() and _MARK in path.read_bytes()):
                raise InputError(
                    f"{path} is not from an export, and would be overwritten. Give another folder."
                )


def write_together(folder: Path, texts: Mapping[str, str]) -> list[Path]:
    """No file moves into the folder, and no folder is made, until all the files are on the disk."""
    with (
        trying_to("write to it", folder),
        tempfile.TemporaryDirectory(prefix=".export", dir=_existing(folder)) as scratch,
    ):
        for name, text in texts.items():
            write_atomically(Path(scratch, name), text)
        make_folder(folder)
        return [Path(scratch, name).replace(folder / name) for name in texts]


def _existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))
