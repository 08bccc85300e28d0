"""A folder that keeps every version of a specification, and survives a crash at any moment.

A version's files are written first. Replacing `journal.json` then makes them count, in one step.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import ValidationError, model_validator

from repairrl._support.files import StrPath, read_text, write_atomically
from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.supervisor.journal.history import Entry, Record, Sighting, read_report

FORMAT_VERSION = 3
INDEX = "journal.json"
SHIELD = "shield.shield"
SPECIFICATION = "specification.spectra"
EXPLANATION = "explanation.txt"


class Index(Record):
    format: Literal["repairrl-journal"] = "repairrl-journal"
    format_version: int = FORMAT_VERSION
    entries: tuple[Entry, ...]
    sightings: tuple[Sighting, ...] = ()

    @model_validator(mode="after")
    def _versions_follow(self) -> Self:
        if not self.entries or (self.entries[0].kind, self.entries[0].version) != ("start", 0):
            raise ValueError("it does not start with version 0")
        if self.entries[0].parent is not None:
            raise ValueError("version 0 has a parent")
        count, current = 1, 0
        for number, entry in enumerate(self.entries[1:], start=2):
            if entry.kind == "repair":
                follows = (entry.version, entry.parent) == (count, current) and bool(entry.report)
                count += 1
            elif entry.kind == "rollback":
                follows = 0 <= entry.version < count
            elif entry.kind in ("withdrawal", "return", "relapse", "refutation"):
                follows = 0 <= entry.version < count and entry.parent == current
            else:
                follows = entry.kind != "start" and entry.version == current
            if not follows:
                raise ValueError(f"entry {number} does not follow from those before it")
            current = entry.version
        return self


class Journal:
    """Several processes may share one. They change it only inside `locked()`."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder).absolute()
        self._stamp: tuple[int, int, int] | None = None
        self._locked = False

    def exists(self) -> bool:
        # Without its index, a folder that holds repairs is damaged. Starting afresh would overwrite them.
        return (self.folder / INDEX).exists() or self.version_folder(1).exists()

    def changed(self) -> bool:
        """Whether another process has written since this one last read or wrote."""
        return self._current_stamp() != self._stamp

    def version_folder(self, version: int) -> Path:
        return self.folder / f"v{version:03}"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the lock, unless this journal holds it already."""
        if self._locked:
            yield
            return
        lock = FileLock(self.folder / ".lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except OSError as error:
            raise InputError(f"{self.folder}: cannot keep a journal there: {error.strerror}") from error
        try:
            self._locked = True
            yield
        finally:
            self._locked = False
            lock.release()

    def read(self) -> Index:
        path = self.folder / INDEX
        if not path.is_file():
            raise InputError(f"{self.folder}: not a journal: there is no {INDEX} in it.")
        stamp = self._current_stamp()
        index = _parse(path, read_text(path))
        self._stamp = stamp
        return index

    def write(self, entries: Sequence[Entry], sightings: Sequence[Sighting]) -> None:
        index = Index(entries=tuple(entries), sightings=tuple(sightings))
        _write(self.folder / INDEX, index.model_dump_json(indent=1) + "\n")
        self._stamp = self._current_stamp()

    def read_shield(self, entry: Entry) -> Shield:
        path = self.version_folder(entry.version) / SHIELD
        shield = Shield.load(path)
        if hashlib.sha256(path.read_bytes()).hexdigest() != entry.shield_sha256:
            raise InputError(f"{path}: this is not the shield that was recorded as version {entry.version}.")
        return shield

    def write_version(self, entry: Entry, shield: Shield) -> Entry:
        """Write a version's files, over any that a crash left behind. The result names its shield."""
        folder = self.version_folder(entry.version)
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot write it: {error.strerror}") from error
        data = shield.to_bytes()
        _write(folder / SHIELD, data)
        _write(folder / SPECIFICATION, shield.specification_text)
        if entry.explanation:
            _write(folder / EXPLANATION, entry.explanation.rstrip() + "\n")
        return entry.model_copy(update={"shield_sha256": hashlib.sha256(data).hexdigest()})

    def _current_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = (self.folder / INDEX).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size


def _write(path: Path, content: str | bytes) -> None:
    # The caller holds the lock, so any scratch file of this name is what a killed process left.
    for scratch in path.parent.glob(f".{path.name}.*.tmp"):
        scratch.unlink(missing_ok=True)
    write_atomically(path, content)


def _parse(path: Path, text: str) -> Index:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: the journal is damaged: {error}") from error
    if not isinstance(content, dict) or content.get("format") != "repairrl-journal":
        raise InputError(f"{path}: this is not a RepairRL journal.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path}: the journal has format {version}, and this RepairRL reads up to {FORMAT_VERSION}. "
            "Upgrade RepairRL."
        )
    try:
        # Strictly, or one kind of value would pass for another. Each format only adds to the one before.
        index = Index.model_validate_json(text, strict=True)
        for entry in index.entries:
            if entry.report is not None:
                read_report(entry)
        return index
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "entries"
        raise InputError(f"{path}: the journal is damaged: {place}: {first['msg']}") from error
