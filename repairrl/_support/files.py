"""Reading users' text files, and writing files that are never seen half-written."""

from __future__ import annotations

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repairrl.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def trying_to(action: str, path: StrPath) -> Iterator[None]:
    """Turn a failure of the system, or of gzip, into a message such as "x.csv: cannot read it: ..."."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file, but damaged or cut short: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: cannot {action}: {error.strerror}") from error


def is_gzipped(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".gz"


def read_bytes(path: StrPath) -> bytes:
    """A file's content, unpacked if its name ends in `.gz`."""
    with trying_to("read it", path):
        content = Path(path).read_bytes()
        return gzip.decompress(content) if is_gzipped(path) else content


def read_text(path: StrPath) -> str:
    """A UTF-8 file's text, without a byte-order mark and with its line ends as they are."""
    try:
        with trying_to("read it", path):
            return Path(path).read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line, byte = len(error.object[: error.start + 1].splitlines()), error.object[error.start]
        raise InputError(
            f"{path}:{line}: the byte 0x{byte:02X} is not UTF-8. Save the file in the UTF-8 encoding."
        ) from error


def make_folder(folder: Path) -> None:
    with trying_to("make this folder", folder):
        folder.mkdir(parents=True, exist_ok=True)


def write_atomically(path: StrPath, content: str | bytes) -> None:
    """Replace `path` in one step: a crash leaves the old file or the new one."""
    target = Path(path)
    scratch = target.parent / f".{target.name}.{os.urandom(4).hex()}.tmp"
    try:
        with trying_to("write it", path):
            with scratch.open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()
