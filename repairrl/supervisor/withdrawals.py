"""Undoes the repairs that wrong readings have caused, and reports the readings that are set aside."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from repairrl.evidence.sensors import Blame
from repairrl.supervisor import messages
from repairrl.supervisor.backlog import Backlog
from repairrl.supervisor.journal.history import Entry
from repairrl.supervisor.track import Incident, Track
from repairrl.supervisor.versions import Versions
from repairrl.variables import State, Window

logger = logging.getLogger(__name__)

# Wrong readings that withdraw nothing are journalled until there are so many, and are then only logged.
MOST_JOURNALLED = 100


class Withdrawals:
    STATE = ("_tally",)

    def __init__(self, versions: Versions, backlog: Backlog) -> None:
        self._versions, self._backlog, self._tally = versions, backlog, messages.Tally()
        self._history = versions.archive.history
        self._layout = versions.archive.shield(0).strategy.checker.layout

    def report(self, track: Track) -> None:
        """Say what the version in force has set aside of a track's latest readings."""
        details = track.decision and track.decision.details
        for name in details.get("stuck", ()) if details else ():
            track.happened().warnings.append(warning := messages.stuck(name))
            if count := self._tally.add(warning):
                logger.warning("%s (step %d, %d so far)", warning, track.steps, count)
        if details and (names := tuple(details.get("outliers", ()))):
            track.happened().wrong_reading = True
            self._note(
                messages.outlier(track.steps, {name: track.flat(track.inputs)[name] for name in names}), names
            )

    def _note(self, explanation: str, names: tuple[str, ...]) -> None:
        if count := self._tally.add("wrong reading"):
            logger.warning("%s (%d so far)", explanation, count)
        if sum(entry.kind == "wrong_reading" for entry in self._history.entries) < MOST_JOURNALLED:
            self._versions.note("wrong_reading", explanation=explanation, names=names)

    def act_on(self, blame: Blame, reporter: Track) -> None:
        """Withdraw the repairs for steps that a sensor explains. One-off errors are then forgotten."""
        versions, corrections = self._versions, blame.cleaned.corrections
        versions.retries.forgive(lambda window: self._is_misread(window, blame))
        if (pending := self._backlog.pending) and any(
            self.explains(each, blame) for each in pending.incidents
        ):
            self._backlog.abandon()
        undone = (
            [] if versions.shield.sensors else self._history.swaps_since(lambda w: self._is_misread(w, blame))
        )
        is_once = not blame.faults and not versions.shield.sensors
        if not (undone or is_once):
            return
        steps = {w.step - back for entry in undone for w in entry.windows for back in (0, 1)}
        (step, read), truth = max(corrections.items(), key=lambda item: item[0][0] in steps)
        as_read, likely = (self._layout.unpack(each, self._layout.inputs.names) for each in (read, truth))
        names = tuple(name for name in as_read if as_read[name] != likely[name])
        why = messages.wrong_reading(
            step, *({name: each[name] for name in names} for each in (as_read, likely))
        )
        reporter = next(
            (track for track in versions.tracks if self._is_misread(track.window(), blame)), reporter
        )
        reporter.happened().wrong_reading = True
        if is_once:
            self._forget(blame)
        if not undone:
            self._note(why, names)
            return
        windows = [window for entry in undone for window in entry.windows]
        wrong = tuple(window for window in windows if self._is_misread(window, blame))
        back: dict[str, Any] = {"version": undone[0].parent, "parent": versions.version}
        versions.record(Entry(kind="withdrawal", windows=wrong, names=names, explanation=why, **back))
        reporter.happened().withdrawn = True
        logger.warning("%s The repair is withdrawn: version %d is in force.", why, versions.version)
        # Real violations that were repaired with it wait again.
        self._backlog.waiting += [Incident((), w, None, False) for w in windows if w not in wrong and is_once]

    def _forget(self, blame: Blame) -> None:
        """Put the truth in the place of the wrong readings, in the evidence and in each episode's past."""
        versions = self._versions
        versions.evidence.trail.correct(blame.cleaned.stretches)
        self._backlog.waiting = [
            each for each in self._backlog.waiting if not self._is_misread(each.window, blame)
        ]
        for track in versions.tracks:
            if (corrected := self._corrected(past := track.window(), blame)) != past:
                track.log.untrusted.add(track.steps)
                versions.lead(track, corrected)

    def explains(self, incident: Incident, blame: Blame) -> bool:
        return self._is_misread(incident.window, blame)

    def _truths(self, window: Window, blame: Blame) -> Sequence[int | None]:
        numbered = enumerate(window.states, window.step + 1 - len(window.states))
        return [
            blame.cleaned.corrections.get((step, self._layout.inputs.pack(state))) for step, state in numbered
        ]

    def _is_misread(self, window: Window, blame: Blame) -> bool:
        return any(truth is not None for truth in self._truths(window, blame)[-2:])

    def _corrected(self, window: Window, blame: Blame) -> Window:
        """From the first wrong reading on, the memory of the past is worked out anew."""
        declared, states, is_changed = self._versions.evidence.keys.variables, list[State](), False
        for state, truth in zip(window.states, self._truths(window, blame), strict=True):
            is_changed |= truth is not None
            kept = {name: value for name, value in state.items() if name in declared or not is_changed}
            states.append(
                kept if truth is None else kept | self._layout.unpack(truth, self._layout.inputs.names)
            )
        return Window(window.step, tuple(states))
