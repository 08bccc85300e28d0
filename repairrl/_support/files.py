"""Reading users' text files, and writing files that are never seen half-written."""

from __future__ import annotations

import os
from pathlib import Path

from repairrl.errors import InputError

StrPath = str | os.PathLike[str]


def read_text(path: StrPath) -> str:
    """A UTF-8 file's text, without a byte-order mark and with its line ends as they are."""
    try:
        return Path(path).read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line, byte = len(error.object[: error.start + 1].splitlines()), error.object[error.start]
        raise InputError(
            f"{path}:{line}: the byte 0x{byte:02X} is not UTF-8. Save the file in the UTF-8 encoding."
        ) from error


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder: {error.strerror}") from error


def write_atomically(path: StrPath, content: str | bytes) -> None:
    """Replace `path` in one step: a crash leaves the old file or the new one."""
    target = Path(path)
    scratch = target.parent / f".{target.name}.{os.urandom(4).hex()}.tmp"
    try:
        with scratch.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
