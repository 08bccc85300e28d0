"""Every version's shield and the history between them: in memory, and in a journal if there is one."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.runtime import Shield
from repairrl.runtime.tables import Preferences
from repairrl.supervisor.journal.folder import Journal
from repairrl.supervisor.journal.history import Entry, History
from repairrl.supervisor.journal.sightings import Sightings
from repairrl.supervisor.source import (
    Loaded,
    same_model,
    shield_for,
    solved_by_earlier_release,
    solved_on,
    specification_of,
    texts_of,
    with_actions,
)
from repairrl.variables import State, Window

if TYPE_CHECKING:
    from repairrl.models.model import Model
    from repairrl.models.risk.shields import Promise
    from repairrl.repair.result import Repair
    from repairrl.spec import Specification


class Archive:
    # The basis of odds that an earlier release miscounted. The original stands in for versions with it.
    _unsound: str | None = None

    def __init__(self, actions: Sequence[State], folder: StrPath | None, *, ranks: bool) -> None:
        self.history = History()
        self.sightings = Sightings()
        self._actions = actions
        self._ranks = ranks
        self._shields: dict[int, Shield] = {}
        self._specifications: dict[int, Specification] = {}
        self._journal = None if folder is None else Journal(folder)

    def open(self, original: Loaded, model: Model | None = None, promise: Promise | None = None) -> Archive:
        """Resume the journal, or start with the original's shield, solved on the model if there is one."""
        if not isinstance(original, Shield):
            self._specifications[0] = original
        if model is not None:
            original = solved_on(model, original, self._actions, promise)
        # Workers that start together wait here for the first, and read its shield instead of solving.
        with self.locked():
            if self._journal is not None and self._journal.exists():
                self._resume(self._journal, original, model)
            else:
                self._add(
                    Entry(kind="start", version=0), shield_for(original, self._actions, ranks=self._ranks)
                )
        return self

    def shield(self, version: int) -> Shield:
        if version not in self._shields:
            assert self._journal is not None
            stored = self._journal.read_shield(self.history.versions[version])
            if self._unsound is not None and _basis_of_odds(stored) == self._unsound:
                tables = self._shields[0]._tables
                stored = Shield(tables, Preferences(tables, (), {}))
            self._shields[version] = shield_for(stored, self._actions, ranks=self._ranks)
        if version > 0 and self._shields[version]._preferences is None:  # Format 1 had no preferences.
            from repairrl.synthesis.preferences import with_preferences

            shield = self._shields[version]
            original = self.shield(0), self.specification(0)
            self._shields[version] = with_preferences(shield, specification_of(shield), *original)
        return self._shields[version]

    def specification(self, version: int) -> Specification:
        if version not in self._specifications:
            self._specifications[version] = specification_of(self.shield(version))
        return self._specifications[version]

    def excerpt(self) -> Archive:
        """A copy for a search in another process, with only the original and the version in force."""
        excerpt, versions = copy.copy(self), {0, self.history.version}
        excerpt.history = History(self.history.entries)
        excerpt._shields = {version: self.shield(version) for version in versions}
        excerpt._specifications = {v: each for v, each in self._specifications.items() if v in versions}
        return excerpt

    def windows(self, new: Sequence[Window] = ()) -> list[Window]:
        """All that the next repair has to admit: the causes of repairs, the `new` steps, and the rest."""
        causes = [window for entry in self.history.lineage() for window in entry.windows]
        return [*causes, *new, *(sighting.window for sighting in self.sightings.kept)]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from changing the journal."""
        with contextlib.nullcontext() if self._journal is None else self._journal.locked():
            yield

    def record(self, entry: Entry, repair: Repair | None = None) -> None:
        """Add an event, inside `locked()`. If the journal cannot be written, nothing changes."""
        self._add(entry, None if repair is None else repair.shield)
        if repair is not None:
            self._specifications[entry.version] = repair.specification
            self.history.reports[entry.version] = repair.report

    def _add(self, entry: Entry, shield: Shield | None) -> None:
        if self._journal is not None:
            if shield is not None:
                entry = self._journal.write_version(entry, shield)
            self._journal.write([*self.history.entries, entry], self.sightings.kept)
        self.history.entries.append(entry)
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
        in_force = {entry.version for entry in self.history.lineage()}
        self.sightings.merge(s for s in index.sightings if s.version in in_force)
        return index.entries[known:]

    def _drop_undone_sightings(self) -> None:
        self.sightings.keep({entry.version for entry in self.history.lineage()})

    def _resume(self, journal: Journal, original: Loaded, model: Model | None) -> None:
        first = journal.read_shield(Journal(journal.folder).read().entries[0])
        if texts_of(first) != texts_of(original):
            raise InputError(
                f"{journal.folder}: this journal was started from another specification, kept in "
                f"{journal.version_folder(0)}. Pass that one to resume, or choose a new folder."
            )
        if with_actions(first, self._actions) is None:
            raise InputError(
                f"{journal.folder}: this journal was started with other actions. Choose a new folder."
            )
        if same_model(first, original):
            # The tables are the same, and only the newer shield can say what its test of the model found.
            first = original if model is not None and isinstance(original, Shield) else first
        elif (
            model is not None
            and isinstance(original, Shield)
            and solved_by_earlier_release(first, model, original)
        ):
            self._unsound, first = _basis_of_odds(first), original
        else:
            how = "without a model" if first.model_basis is None else "with another model"
            if first.risk is not None:
                how = f"with risk={first.risk} and horizon={first.horizon}, or with other odds or confidence"
            raise InputError(
                f"{journal.folder}: this journal was started {how}. To resume it, pass the shield file in "
                f"{journal.version_folder(0)} as the specification, with no model. Or choose a new folder."
            )
        self._shields[0] = shield_for(first, self._actions, ranks=self._ranks)
        self.catch_up()


def _basis_of_odds(shield: Shield) -> str | None:
    model = shield._tables.monitor.model
    return None if model is None or model.risk is None else model.basis
