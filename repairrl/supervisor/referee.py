"""Judges a repaired version by its outcomes, beside the original's in the same world."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property

from repairrl.supervisor import messages
from repairrl.supervisor.backlog import Backlog
from repairrl.supervisor.evidence import LEAST_STEPS
from repairrl.supervisor.journal.history import Entry
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Track
from repairrl.supervisor.versions import Versions

logger = logging.getLogger(__name__)

_MOST_EXCESS = 20
"""A version is refuted once each copy has had so many more breaches than the original would have."""
_LEAST_RATE = 1 / 100
"""The original is taken to break a guarantee on at least this share of the steps."""


class Referee:
    """Refutes a version under which guarantees keep breaking, or whose recovery never ends.

    The original is then *on trial*, which measures its rate of breaches. The trial ends after a number of
    breaches that doubles each time, so refuted versions cost an ever smaller share of them. After a recovery
    that stalled, it also ends as soon as the original has led back to where the version wins.
    """

    STATE = (
        "breaches",
        "is_waiting",
        "_excess",
        "_last",
        "_rate",
        "_trials",
        "_began",
        "_count",
        "_stalls",
        "_stalled",
    )

    def __init__(self, versions: Versions, backlog: Backlog, settings: Settings) -> None:
        self._versions, self._backlog, self._settings = versions, backlog, settings
        self._most = _MOST_EXCESS * len(versions.tracks)
        self.breaches: list[Sequence[str]] = []
        """What was broken, by each step that it has not yet looked at."""
        self.is_waiting = False
        """Whether it wants to see every step, for the way back to the refuted version's region."""
        self._excess, self._rate = 0.0, _LEAST_RATE
        self._last = self._trials = self._began = self._count = self._stalled = 0
        self._stalls: dict[int, tuple[int, int]] = {}

    def judge(self, tracks: Sequence[Track]) -> None:
        breaches, self.breaches, versions = self.breaches, [], self._versions
        for track in tracks:
            breaches, track.breaches = [*breaches, *track.breaches], []
        if not versions.evidence.refereed or self._settings.monitor_only:
            return
        if versions.is_refuted:
            self._try_original(self._foreseeable(breaches), tracks)
        elif versions.version:
            self._try_version(self._foreseeable(breaches), tracks)

    def _foreseeable(self, breaches: Sequence[Sequence[str]]) -> int:
        """A guarantee about the outputs alone breaks only where it must, under any version."""
        return sum(not self._about_inputs.isdisjoint(names) for names in breaches)

    @cached_property
    def _about_inputs(self) -> set[str]:
        from repairrl.synthesis.preferences import needs_foresight

        tables = self._versions.archive.shield(0).tables
        return {check.name for check in tables.monitor.checks if needs_foresight(check, tables)}

    def _try_version(self, count: int, tracks: Sequence[Track]) -> None:
        versions = self._versions
        if count:
            now = versions.now()
            self._excess, self._last = max(0, self._excess - self._rate * (now - self._last)) + count, now
            versions.evidence.hasten()
        stalled = [track for track in tracks if self._has_stalled(track)]
        if self._excess <= self._most and not stalled:
            return
        with versions.exclusive():
            if versions.version:
                self.is_waiting = self._excess <= self._most
                self._excess, self._count, self._stalls = 0, 0, {}
                self._began = self._last = versions.now()
                self._trials += not self.is_waiting
                self._stalled += self.is_waiting
                self._backlog.clear()
                why = messages.refuted(versions.version, stalled=self.is_waiting)
                self._record(Entry(kind="refutation", version=0, parent=versions.version, explanation=why))
                (stalled or tracks)[0].happened().warnings.append(why)
                (stalled or tracks)[0].happened().restored = True

    def _has_stalled(self, track: Track) -> bool:
        """A version that promises no safety may have no region to come back to."""
        if track.decision is None or not track.decision.recovering:
            return False
        first, last = self._stalls.get(copy := self._versions.tracks.index(track), (0, -2))
        first = first if 0 <= track.steps - last <= 1 else track.steps
        self._stalls[copy] = first, track.steps
        goals = {goal.name.partition("#")[0] for goal in self._versions.archive.shield(0).tables.goals}
        return track.steps - first > LEAST_STEPS << self._stalled and goals.issuperset(track.best_effort)

    def _try_original(self, count: int, tracks: Sequence[Track]) -> None:
        versions, now = self._versions, self._versions.now()
        refuted, decided = versions.archive.history.refuted, [t for t in tracks if t.decision is not None]
        self._count += count
        if count or any(track.incidents for track in tracks):
            self._last = now
        if not self.is_waiting:
            self._rate = max(_LEAST_RATE, self._count / max(now - self._began, 1))
        # With no safe action and no fallback, the original would end the run.
        stuck = self._settings.fallback is None and any(t.decision and t.decision.stuck for t in decided)
        is_back = self.is_waiting and any(self._wins(refuted or 0, track) for track in decided)
        if stuck or is_back or self._count >= self._most << self._trials:
            entry = Entry(kind="relapse", version=refuted or 0, parent=0, explanation=messages.RETRIED)
        elif now - self._last > len(versions.tracks) * LEAST_STEPS << self._trials:
            entry = Entry(kind="return", version=0, parent=0, explanation=messages.STOPPED)
        else:
            return
        with versions.exclusive():
            self.is_waiting = False
            if versions.is_refuted:
                self._record(entry)
                versions.evidence.hasten(always=True)
                tracks[0].happened().repaired |= bool(versions.version) and not versions.unkept

    def _wins(self, version: int, track: Track) -> bool:
        """Of a shield that cannot decide by itself, only the version in force is known."""
        shield = self._versions.archive.shield(version)
        if shield.strategy.filter.needs is None:
            return shield.is_winning(track.inputs)
        return track.decision is not None and track.decision.in_winning_region

    def _record(self, entry: Entry) -> None:
        self._versions.record(entry)
        logger.warning("%s", entry.explanation)
