"""Reads files that may be gzipped, as the verification competition ships them."""

from __future__ import annotations

import gzip
import zlib
from pathlib import Path

from repairrl._support.files import StrPath
from repairrl.errors import InputError


def is_gzipped(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".gz"


def read_unzipped(path: StrPath) -> bytes:
    """The file's content, unpacked if its name ends in `.gz`."""
    try:
        content = Path(path).read_bytes()
        return gzip.decompress(content) if is_gzipped(path) else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
