"""Turns the evidence into a diagnosis: first the sensors' part in the latest steps, and then the plant's."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import ParamSpec, TypeVar

from repairrl.evidence.diagnosis import Diagnosis, diagnose
from repairrl.evidence.experience import Experience
from repairrl.evidence.faults import Fault
from repairrl.evidence.sensors import Blame, Examiner, Suspects
from repairrl.evidence.trail import Outlook, Stretch
from repairrl.methods.interfaces import repairer_of
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.preferences import view_of
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Track
from repairrl.supervisor.versions import Versions
from repairrl.variables import Window

logger = logging.getLogger(__name__)

_MOST_KEPT = 128
# So many of the latest steps are searched for a sensor's errors, and twice as many while one is blamed.
_CLEANED = 128

P = ParamSpec("P")
T = TypeVar("T")


def _never_raising(find: Callable[P, T | None]) -> Callable[P, T | None]:
    """Whatever goes wrong in a diagnosis, it must not end the user's run."""

    @wraps(find)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T | None:
        try:
            return find(*arguments, **options)
        except Exception:
            logger.exception("The diagnosis met an internal error, and the repair goes on without it.")
            return None

    return guarded


class Diagnoser:
    """It holds nothing but caches. The logs must be drained before it is asked."""

    def __init__(self, versions: Versions, settings: Settings) -> None:
        self._versions, self._settings = versions, settings
        self._archive, self._evidence = versions.archive, versions.evidence

    @cached_property
    def _outlook(self) -> Outlook:
        return Outlook(self._archive.shield(0), self._evidence.keys)

    @cached_property
    def _rewires(self) -> bool:
        original = self._archive.shield(0)
        return repairer_of(original).rewires(self._archive.specification(0), original)

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(self._outlook, rewire=self.applies and self._rewires)

    @property
    def applies(self) -> bool:
        return self._evidence.rescores and self._outlook.applies

    @_never_raising
    def blame(self) -> Blame | None:
        """The sensors' part in the latest steps, if they have one."""
        trail, history, in_force = self._evidence.trail, self._archive.history, self._versions.shield.sensors
        span = _CLEANED * (2 if in_force else 1) * min(len(self._versions.tracks), 4)
        since, latest = (
            max(trail.since, self._evidence.steps - span),
            self._latest(self._versions.retries.latest),
        )
        stretches, found = [*trail, *latest], None
        if self.applies:
            declared, faults = self._archive.shield(0).sensors, history.report.faults
            suspects = Suspects(declared, in_force, history.doubted, faults, trail.since < since)
            found = self._examiner.blame(stretches, since, suspects)
            if found is None and in_force:  # Older steps may have the errors of a sensor that is mended.
                trail.since = since
        if found is None and not in_force and (latest or not self.applies):
            return self._examiner.lone_errors(stretches, since, numbers=not self.applies)
        return found

    @_never_raising
    def second_look(self, track: Track) -> Blame | None:
        """A lone error on the step before, even if the version in force admits the way back from it."""
        if self._versions.shield.sensors or (latest := self._stretch(track, None)) is None:
            return None
        trail, since = self._evidence.trail, self._evidence.steps - 4 * len(self._versions.tracks)
        return self._examiner.lone_errors([*trail, latest], max(trail.since, since), numbers=not self.applies)

    @_never_raising
    def diagnose(self, blame: Blame | None) -> Diagnosis | None:
        """Explain the trail or, if a sensor is to blame, what is left once its errors are taken out."""
        if not self.applies or (blame is None and self._archive.shield(0).sensors):
            return None
        if blame is None:
            return self._explained([*self._evidence.trail, *self._latest(None)], self._evidence.trail.since)
        found = self._explained(blame.cleaned.stretches, blame.since)
        found = found or Diagnosis((), blame.since, True, (), (), (), Experience(self._evidence.keys.decode))
        return replace(found, faults=(*blame.faults, *found.faults), since=blame.since, fresh=True)

    def start_afresh(self, diagnosis: Diagnosis) -> None:
        """The steps before this diagnosis no longer count."""
        trail, rewired = self._evidence.trail, any(fault.in_commands for fault in diagnosis.faults)
        trail.since = diagnosis.since if diagnosis.fresh else trail.since
        self._evidence.experience.periods = [Counter()] if rewired else diagnosis.experience.periods

    def _explained(self, stretches: Sequence[Stretch], since: int) -> Diagnosis | None:
        if (steps := self._outlook.steps(stretches, since)) is None:
            return None
        history = self._archive.history
        forgets = (
            any(fault.always for fault in history.report.faults) or self._settings.restore_after == "auto"
        )
        stopped = self._evidence.has_stopped if forgets else None
        found = diagnose(self._outlook, steps, rewire=self._rewires, stopped=stopped)
        if found is None or found.fresh or not history.version:
            return found
        if _outline(found.faults) != _outline(history.report.faults):
            return found
        # The rarest steps of the same faults may have left the trail.
        kept = (window for window in history.grounds()[0].kept if window.step and window not in found.lawless)
        return replace(found, lawless=(*kept, *found.lawless)[-_MOST_KEPT:])

    def _latest(self, refused: Window | None) -> list[Stretch]:
        """The latest observations that are violations, with the step before if its repair was `refused`."""
        tracks = (track for track in self._versions.tracks if track.decision and track.decision.violations)
        return [*filter(None, (self._stretch(track, refused) for track in tracks))]

    def _stretch(self, track: Track, refused: Window | None) -> Stretch | None:
        past, original, untrusted = track.past(), self._archive.shield(0), track.log.untrusted
        if not past.states or track.steps in untrusted:
            return None
        checker, evidence, count = original.strategy.checker, self._evidence, 1
        if refused is not None and refused.step == past.step and past.step in untrusted:
            count = min(len(past.states), 2)
        before = packed_states(checker, view_of(Window(past.step, past.states[-3:]), original.tables))
        earlier = [evidence.keys.pack_known(state)[0] for state in past.states[: 1 - count or None]]
        states = [*before[-count:], checker.layout.inputs.pack(track.read)]
        return Stretch(
            evidence.steps + 1, len(self._versions.tracks), track.steps + 1 - count, earlier, states
        )


def _outline(faults: Sequence[Fault]) -> list[object]:
    return [(fault.in_commands, fault.steps, fault.acts) for fault in faults]
