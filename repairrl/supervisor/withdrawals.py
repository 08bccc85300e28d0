"""Keeps wrong readings from becoming repairs, and withdraws the repairs that they did become."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

from repairrl.supervisor import messages
from repairrl.supervisor.backlog import Backlog
from repairrl.supervisor.journal.history import Entry
from repairrl.supervisor.readings import (
    Correction,
    Sensors,
    Suspicion,
    hidden_noise,
    inputs_read,
    latest_runs,
)
from repairrl.supervisor.track import Incident, Track
from repairrl.supervisor.versions import Versions
from repairrl.variables import Value, Window

logger = logging.getLogger(__name__)

# Wrong readings that withdraw nothing are journalled until there are so many, and are then only logged.
MOST_JOURNALLED = 100
# Noise on a quarter of the steps strikes so many uses of one action in a row once in 65,000 times.
LONGEST_STREAK = 8


class Withdrawals:
    STATE = ("_sensors", "_tally", "_streaks")

    def __init__(self, versions: Versions, backlog: Backlog) -> None:
        self._versions, self._backlog = versions, backlog
        self._history = versions.archive.history
        self._sensors = Sensors(self._history.doubted)
        self._tally = messages.Tally()
        self._streaks: Counter[tuple[Value, ...]] = Counter()

    def holds_back(self, track: Track, incident: Incident) -> bool:
        """Watch whether a violation was a wrong reading. True if its repair is to wait for the answer."""
        if incident.complete:
            return False
        if track.suspicion is not None:
            return track.suspicion.holds_back(incident.window)
        horizon = self._sensors.horizon(self._versions.now())
        if horizon == 0 or self._follows_the_action(track):
            self._sensors.forget()
            self._streaks.clear()
            return False
        names = inputs_read(track.shield, incident.violations)
        track.suspicion = Suspicion(track.shield, incident.window, names, horizon)
        track.suspicion.postponed = self._sensors.doubts(names)
        return track.suspicion.postponed

    def _follows_the_action(self, track: Track) -> bool:
        """Whether the last action has broken an assumption time after time, which noise does not do."""
        log, strategy = track.log, track.shield.strategy
        if not log.states:
            return False
        mask = strategy.checker.layout.mask(strategy.outputs.names)
        action, first = (
            tuple(track.window().states[-1][n] for n in strategy.outputs.names),
            track.steps - len(log.states),
        )
        following = enumerate(log.states[:-1], start=first + 1)
        if any(not (state ^ log.states[-1]) & mask and step not in log.refused for step, state in following):
            self._streaks[action] = 0
        elif first > 0:  # Otherwise the action may have gone well at the end of the episode before.
            self._streaks[action] += 1
        return self._streaks[action] >= LONGEST_STREAK

    def end_episode(self, track: Track) -> None:
        if track.suspicion is not None and track.suspicion.postponed:
            self._sensors.unresolved()

    def weigh(self, tracks: Sequence[Track]) -> None:
        """See what the latest observations say of the violations before them."""
        versions = self._versions
        wrong: list[tuple[Track, Suspicion, Correction]] = []
        for track in tracks:
            suspicion = track.suspicion
            if suspicion is None or track.decision is None or track.steps == suspicion.window.step:
                continue
            if correction := suspicion.advance(track.window().states[-1], track.inputs):
                track.log.untrusted.update(range(correction.steps.start, track.steps + 1))
                wrong.append((track, suspicion, correction))
            elif not suspicion.expired:
                continue
            elif suspicion.inconclusive and suspicion.postponed:
                self._sensors.unresolved()
            else:
                self._sensors.confirmed(suspicion, versions.now())
                if suspicion.postponed:
                    self._backlog.waiting.append(Incident((), suspicion.window, None, False, track))
            track.suspicion = None
        for track, _, correction in wrong:
            versions.absorb(track)
            versions.lead(track, correction.window)
        forgotten = [versions.as_evidence(suspicion.window) for _, suspicion, _ in wrong]
        for track, suspicion, correction in wrong:
            self._forget(track, suspicion, correction, forgotten)

    def withdraws_noise(self, track: Track) -> bool:
        """Before yet another repair: withdraw those in force if they only admit a noisy sensor."""
        versions, lineage = self._versions, self._history.lineage()
        if len(lineage) < 2:
            return False
        corrections, span = hidden_noise(
            versions.archive.shield(0), latest_runs(versions.evidence.experience)
        )
        misread = {name for correction in corrections for name in correction.read}
        if not (names := misread - self._history.drifted_sensors):
            return False
        self._sensors.misread_all(corrections, span, versions.now())
        self._blame_sensor(track, sorted(names), [window for entry in lineage for window in entry.windows])
        return True

    def _forget(
        self, track: Track, suspicion: Suspicion, correction: Correction, forgotten: Sequence[Window]
    ) -> None:
        """Undo whatever a wrong reading caused. Real violations that were repaired with it wait again."""
        versions, backlog, sensors = self._versions, self._backlog, self._sensors
        window, now = versions.as_evidence(suspicion.window), versions.now()
        had_drifted = sensors.drifted(now)
        sensors.misread(correction, now)
        track.happened().wrong_reading = True
        versions.retries.forgive(window)
        if backlog.pending is not None and window in backlog.pending.windows:
            backlog.abandon()
        backlog.waiting = [
            each for each in backlog.waiting if versions.as_evidence(each.window) not in forgotten
        ]
        names, explanation = tuple(correction.read), messages.wrong_reading(correction)
        if undone := [] if suspicion.postponed else self._withdraw(track, window, names, explanation):
            backlog.waiting += [Incident((), each, None, False) for each in undone if each not in forgotten]
        else:
            if count := self._tally.add("wrong reading"):
                logger.warning("%s (%d so far)", explanation, count)
            journalled = sum(entry.kind == "wrong_reading" for entry in self._history.entries)
            if not had_drifted and journalled < MOST_JOURNALLED:
                versions.note("wrong_reading", explanation=explanation, windows=(window,), names=names)
        if sensors.drifted(now) and (unknown := set(names) - self._history.drifted_sensors):
            suspects = [versions.as_evidence(each) for each in sensors.believed_lately(unknown)]
            self._blame_sensor(track, sorted(unknown), suspects)

    def _blame_sensor(self, track: Track, names: Sequence[str], suspects: Sequence[Window]) -> None:
        """Say that a sensor has drifted. What it showed lately may have been noise: real drift will recur."""
        warning = messages.drifted_sensor(names)
        logger.warning("%s", warning)
        track.happened().warnings.append(warning)
        self._versions.note("sensor_drift", explanation=warning, names=tuple(names))
        if any(self._withdraw(track, window, tuple(names), messages.NOISE) for window in suspects):
            self._backlog.clear()
            for each in self._versions.tracks:
                # Its latest readings were only ever checked against the repairs for the noise.
                each.incidents = []
                each.distrust(3)

    def _withdraw(
        self, track: Track, window: Window, names: tuple[str, ...], explanation: str
    ) -> list[Window]:
        """Withdraw the latest swap that this window caused, and all since. Gives the windows behind them."""
        versions = self._versions
        with versions.exclusive():
            undone = self._history.swaps_since(window)
            if not undone:
                return []
            back = {"kind": "withdrawal", "version": undone[0].parent, "parent": versions.version}
            why = {"windows": (window,), "names": names, "explanation": explanation}
            versions.record(Entry.model_validate({**back, **why}))
        track.happened().withdrawn = True
        logger.warning("%s The repair is withdrawn: version %d is in force.", explanation, versions.version)
        return [each for entry in undone for each in entry.windows]
