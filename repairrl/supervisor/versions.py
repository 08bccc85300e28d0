"""The version in force, and the only code that replaces it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from repairrl.evidence.steps import StepLog
from repairrl.methods.interfaces import Watcher
from repairrl.runtime.preferences import view_of
from repairrl.supervisor.evidence import StepEvidence
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.journal.history import FAILURES, Entry
from repairrl.supervisor.retries import Retries
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import START, Track
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.repair.result import Repair


class EpisodeHolder(Protocol):
    """Holds the episodes of some copies, and so many `logged` steps, while their tracks lie idle."""

    @property
    def logged(self) -> int: ...

    def drain(self) -> None:
        """Hand the logged steps to the evidence."""

    def gather(self) -> None:
        """Give each track its episode back."""


class Versions:
    """Keeps every track under the version that the journal names. A swap is a journal entry, and no more."""

    STATE = ("evidence", "retries", "tracks")

    def __init__(self, archive: Archive, settings: Settings, copies: int, watcher: Watcher | None) -> None:
        self.archive = archive
        self.version = archive.history.version
        self.shield = archive.shield(self.version)
        self.evidence = StepEvidence(archive, settings, copies, watcher)
        self.retries, self.is_refuted = Retries(), archive.history.refuted is not None
        self.lane: EpisodeHolder | None = None
        self.tracks = [
            Track(settings, self.version, self.shield, StepLog(self.evidence.keys)) for _ in range(copies)
        ]
        for track in self.tracks:
            self.lead(track, START)

    @property
    def unkept(self) -> list[str]:
        """The protected guarantees that are not promised: given up, or resting on a false assumption."""
        shield, unresolved = self.shield, self.retries.unresolved or self.is_refuted
        return [name for name in shield.protected if unresolved or name in shield.best_effort]

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Be up to date with the journal, and the only process that may change it."""
        with self.archive.locked():
            self.catch_up()
            yield

    def record(self, entry: Entry, repair: Repair | None = None) -> None:
        """Journal an event, inside `exclusive()`, and put the version that it names in force."""
        self.absorb_all()
        self.archive.record(entry, repair)
        self._follow()

    def note(self, kind: str, **details: Any) -> None:
        """Journal an event that leaves the version as it is."""
        with self.exclusive():
            self.record(Entry.model_validate({"kind": kind, "version": self.version, **details}))

    def save(self) -> None:
        if self.archive.unsaved:
            with self.exclusive():
                self.archive.save()

    def catch_up(self) -> None:
        """Take up what other users of the journal have done."""
        if not self.archive.outdated():
            return
        self.absorb_all()
        news = self.archive.catch_up()
        self._follow()
        for entry in news:
            if entry.kind in FAILURES and entry.version == self.version:
                self.retries.failed(entry.violations)

    def lead(self, track: Track, window: Window | None = None) -> None:
        """Put a track, whose log is drained, under the version in force."""
        if window is None:
            window, late = track.past(), max((f.steps for f in self.archive.history.report.faults), default=0)
            if len(window.states) <= min(
                late, window.step
            ):  # It is not known what commands are on their way.
                track.distrust(late + 1 - len(window.states))
        track.follow(self.version, self.shield, window)
        track.log.follow(self.version, self.shield, self.evidence.watched, window)
        track.log.limit = self.evidence.batch(len(self.tracks))

    def absorb(self, track: Track) -> None:
        """Drain a track's log into the evidence."""
        if track.log.states:
            self.evidence.absorb(track.log)
            track.log.limit = self.evidence.batch(len(self.tracks))
            track.eventful |= self.evidence.watcher is not None and self.evidence.watcher.due

    def absorb_all(self) -> None:
        if self.lane is not None:
            self.lane.drain()
        for track in self.tracks:
            self.absorb(track)

    def now(self) -> int:
        """The number of steps so far, of all copies together."""
        batched = 0 if self.lane is None else self.lane.logged
        return self.evidence.steps + batched + sum(len(track.log.states) for track in self.tracks)

    def as_evidence(self, window: Window) -> Window:
        """Each repair is learnt from the original, so it needs the original's memory of the past."""
        return view_of(window, self.archive.shield(0).tables)

    def _follow(self) -> None:
        history = self.archive.history
        self.is_refuted = history.refuted is not None
        if history.version == self.version:
            return
        if self.lane is not None:
            self.lane.gather()
        self.shield = self.archive.shield(history.version)
        self.version = history.version
        self.retries = Retries()
        self.evidence.follow()
        for track in self.tracks:
            self.lead(track)
            if history.swaps[-1].kind == "rollback":
                # To repair the latest step at once would undo what the user asked for.
                track.incidents = []
