"""Every version's shield and the history between them: in memory, and in a journal if there is one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.methods.interfaces import Options, method_named, method_of
from repairrl.methods.shields import (
    Loaded,
    shield_for,
    specification_of,
    texts_of,
    with_actions,
)
from repairrl.runtime import Shield, registry
from repairrl.supervisor.journal.folder import Journal
from repairrl.supervisor.journal.history import Entry, History
from repairrl.supervisor.journal.sightings import Sightings
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.repair.result import Repair, Report
    from repairrl.spec import Specification


class Archive:
    STATE = ("history", "sightings", "_actions", "_shields", "texts")

    def __init__(self, actions: Sequence[State], folder: StrPath | None, *, ranks: bool) -> None:
        self.history = History()
        self.sightings = Sightings()
        self._actions = actions
        self._ranks = ranks
        self._shields: dict[int, Shield] = {}
        self._specifications: dict[int, Specification] = {}
        self._texts: dict[int, Any] = {}
        self._journal = None if folder is None else Journal(folder)
        self.folder = self._journal and self._journal.folder

    def open(self, original: Loaded, options: Options, **more: Any) -> Archive:
        """Resume the journal, or start with the original's shield, by the method that the options select.

        That gets `more` among them.
        """
        if not isinstance(original, Shield):
            self._specifications[0] = original
        if options:
            method, options = method_named(registry.selected(options)), {**options, **more}
            if method.solves_first or self._journal is None or not self._journal.exists():
                original = method.solve(specification_of(original), self._actions, options, ranks=self._ranks)
        # Workers that start together wait here for the first, and read its shield instead of solving.
        with self.locked():
            if self._journal is not None and self._journal.exists():
                self._resume(self._journal, original, options)
            else:
                self._add(
                    Entry(kind="start", version=0), shield_for(original, self._actions, ranks=self._ranks)
                )
        return self

    def detached(self) -> Archive:
        """A copy in memory, whose changes reach neither this one nor its journal."""
        copy = Archive(self._actions, None, ranks=self._ranks)
        copy.history, copy.sightings = History(self.history.entries), deepcopy(self.sightings)
        copy._shields = {version: self.shield(version) for version in self.history.versions}
        copy._specifications, copy._texts = {**self._specifications}, {**self._texts}
        return copy

    def shield(self, version: int) -> Shield:
        if version not in self._shields:
            assert self._journal is not None
            stored = self._journal.read_shield(self.history.versions[version])
            stored = shield_for(stored, self._actions, ranks=self._ranks)
            self._shields[version] = method_of(stored).resumed(stored, self.shield(0))
        return self._shields[version]

    def specification(self, version: int) -> Specification:
        if version not in self._specifications:
            self._specifications[version] = specification_of(self.shield(version), self._texts.get(version))
        return self._specifications[version]

    @property
    def texts(self) -> dict[int, Any]:
        """The specifications as plain data. A copy parses each when it needs it."""
        return {version: each.as_text() for version, each in self._specifications.items()} | self._texts

    @texts.setter
    def texts(self, texts: dict[int, Any]) -> None:
        self._texts = texts

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from changing the journal."""
        with contextlib.nullcontext() if self._journal is None else self._journal.locked():
            yield

    def record(self, entry: Entry, repair: Repair | None = None) -> None:
        """Add an event, inside `locked()`. If the journal cannot be written, nothing changes."""
        self._add(entry, *(() if repair is None else (repair.shield, repair.report)))
        if repair is not None:
            self._specifications[entry.version] = repair.specification

    def _add(self, entry: Entry, shield: Shield | None = None, report: Report | None = None) -> None:
        if self._journal is not None:
            if shield is not None:
                entry = self._journal.write_version(entry, shield)
            self._journal.write([*self.history.entries, entry], self.sightings.kept)
        self.history.add(entry, report)
        if shield is not None:
            self._shields[entry.version] = shield
        self.sightings.unsaved = False
        self._drop_undone_sightings()

    @property
    def unsaved(self) -> bool:
        return self.sightings.unsaved and self._journal is not None

    def save(self) -> None:
        """Write new evidence, inside `locked()`."""
        if self._journal is not None:
            self._journal.write(self.history.entries, self.sightings.kept)
        self.sightings.unsaved = False

    def outdated(self) -> bool:
        return self._journal is not None and self._journal.changed()

    def catch_up(self) -> Sequence[Entry]:
        """Read what other processes have added to the journal, and return it."""
        if self._journal is None or not self._journal.changed():
            return ()
        index, known = self._journal.read(), len(self.history.entries)
        if list(index.entries[:known]) != self.history.entries:
            raise InputError(f"{self._journal.folder}: the journal was replaced while it was in use.")
        self.history.entries = list(index.entries)
        self._drop_undone_sightings()
        in_force = {entry.version for entry in self.history.grounds()}
        self.sightings.merge(s for s in index.sightings if s.version in in_force)
        return index.entries[known:]

    def _drop_undone_sightings(self) -> None:
        self.sightings.keep({entry.version for entry in self.history.grounds()})

    def _resume(self, journal: Journal, original: Loaded, options: Options) -> None:
        first = journal.read_shield(Journal(journal.folder).read().entries[0])
        if texts_of(first) != texts_of(original):
            raise InputError(
                f"{journal.folder}: this journal was started from another specification, kept in "
                f"{journal.version_folder(0)}. Pass that one to resume, or choose a new folder."
            )
        if first.strategy.filter.needs is None and with_actions(first, self._actions) is None:
            raise InputError(
                f"{journal.folder}: this journal was started with other actions. Choose a new folder."
            )
        method, given = method_of(first), original if isinstance(original, Shield) else None
        if not method.started_alike(first, given, options):
            raise InputError(
                f"{journal.folder}: this journal was started {method.origin(first)}. To resume it, pass the "
                f"shield file in {journal.version_folder(0)} as the specification, with no model. Or choose "
                "a new folder."
            )
        if options and given is not None:  # Only the newer shield can say what the test of its model found.
            first = given
        self._shields[0] = shield_for(first, self._actions, ranks=self._ranks)
        self.catch_up()
