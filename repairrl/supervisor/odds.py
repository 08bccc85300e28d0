"""Counts the steps under a bound on risk, and says when the odds have drifted or are worth a new estimate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from repairrl.models.risk.drift import Alarm, Counts, DriftTest
from repairrl.models.risk.shields import odds_in
from repairrl.models.risk.shifts import ShiftTest
from repairrl.repair.odds import OddsEvidence
from repairrl.runtime import Shield, Violation
from repairrl.runtime.memo import remember
from repairrl.runtime.model import ModelLookup
from repairrl.runtime.tables import MODEL
from repairrl.supervisor.steps import BATCH, Keys, Run
from repairrl.supervisor.track import Incident, Track
from repairrl.variables import Window

RENEWAL = 4
"""Odds that a repair has estimated are estimated again from so many times as many steps."""

# A step by an action that is not the model's, as a fallback may be.
_UNJUDGED = -1


class OddsMonitor:
    """One for all copies. It is `due` when it has something to report."""

    def __init__(self, shield: Shield, keys: Keys) -> None:
        model = shield._tables.monitor.model
        assert model is not None and model.risk is not None
        self._model = ModelLookup(model, keys)
        self._test = (DriftTest if model.risk.last is None else ShiftTest)(
            odds_in(shield), 1 - model.risk.confidence
        )
        self._batch: list[tuple[int, int]] = []
        self._keys: dict[tuple[int, int], int] = {}
        self._alarm: Alarm | None = None
        self._renewal = 0

    def follow(self, shield: Shield) -> None:
        assert shield._risk is not None
        self._test.follow(odds_in(shield))
        self._alarm, self._renewal = None, RENEWAL * shield._risk.steps

    @property
    def due(self) -> bool:
        return self._alarm is not None or 0 < self._renewal <= self._test.steps

    def add(self, run: Run) -> None:
        self._batch += pairwise(run.context[-1:] + run.keys)
        if len(self._batch) >= BATCH and self._alarm is None:
            self._alarm, self._batch = self._test.add(self._counts()), []

    def recent(self) -> Counts:
        """The steps since the odds last drifted."""
        return self._test.since_alarm() + self._counts()

    def evidence(self, incidents: Sequence[Incident]) -> OddsEvidence:
        """What a repair of these incidents estimates from."""
        counted = [incident for incident in incidents if incident.counts is not None]
        alarms = [incident for incident in counted if incident.violations][-1:]
        if alarms and alarms[0].counts is not None:
            return OddsEvidence(alarms[0].counts, alarms[0].violations, renews=False)
        return OddsEvidence(self.recent(), (), renews=bool(counted))

    def report(self, track: Track, *, repairs: bool) -> Incident | None:
        """What is due, once. It concerns no one step, and a new estimate is no violation."""
        window, alarm, self._alarm = Window(track.steps, ()), self._alarm, None
        if alarm is not None:
            violation = Violation("assumption", MODEL, track.steps, {"odds": alarm.description}, window)
            return Incident((violation,), window, track.version, True, track, alarm.counts)
        if not self.due:
            return None
        self._renewal *= RENEWAL  # In case this estimate is refused.
        return Incident((), window, track.version, True, track, self.recent()) if repairs else None

    def _counts(self) -> Counts:
        known = self._keys
        times = Counter([known.get(step) or self._key(step) for step in self._batch])
        times.pop(_UNJUDGED, None)
        return Counts.of(times)

    def _key(self, step: tuple[int, int]) -> int:
        """The step's number among `Odds.keys`."""
        (before, after), model, key = step, self._model, _UNJUDGED
        if (row := model._rows.get(before & model.outputs)) is not None:
            move = row * model._cells + model._cell(before)
            key = move * (model._cells + 1) + model._cell(after) + 1
        return remember(self._keys, step, key)
