"""Counts the steps under a bound on risk, and says when the odds have drifted or are worth a new estimate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl.evidence.steps import BATCH
from repairrl.methods.grid.filter import ListedCells
from repairrl.methods.interfaces import Alarm, Watcher
from repairrl.methods.risk.drift import Counts, DriftTest
from repairrl.methods.risk.filter import RiskData
from repairrl.methods.risk.shields import odds_in
from repairrl.methods.risk.shifts import ShiftTest
from repairrl.models.transitions import Integers
from repairrl.runtime import Shield, Violation
from repairrl.runtime.labels import Layout

RENEWAL = 4
"""Odds that a repair has estimated are estimated again from so many times as many steps."""


@dataclass(frozen=True)
class OddsEvidence:
    """`counts` are the steps to estimate from: those behind the `alarms`, or else all since the last."""

    counts: Counts
    alarms: tuple[Violation, ...]
    renews: bool


class OddsWatcher(Watcher):
    def __init__(self, shield: Shield, layout: Layout) -> None:
        risk: RiskData = shield.tables.solution
        self._grid = ListedCells(risk.grid, layout)
        self._test = (DriftTest if risk.last is None else ShiftTest)(odds_in(shield), 1 - risk.confidence)
        self._type = np.int64 if layout.width < 64 else object
        self._batch: list[tuple[Sequence[int], Sequence[int]]] = []
        self._size = self._renewal = 0
        self._alarm: Alarm | None = None

    def follow(self, shield: Shield) -> None:
        self._test.follow(odds_in(shield))
        self._alarm, self._renewal = None, RENEWAL * shield.tables.solution.steps

    @property
    def memory(self) -> Any:
        return self._test.memory, self._batch, self._alarm and tuple(self._alarm), self._renewal

    @memory.setter
    def memory(self, memory: Any) -> None:
        self._test.memory, self._batch, alarm, self._renewal = memory
        self._alarm, self._size = alarm and Alarm(*alarm), sum(len(after) for _, after in self._batch)

    @property
    def due(self) -> bool:
        return self._alarm is not None or 0 < self._renewal <= self._test.steps

    def add(self, before: Sequence[int], after: Sequence[int]) -> None:
        self._batch.append((before, after))
        self._size += len(after)
        if self._size >= BATCH and self._alarm is None:
            if (found := self._test.add(self._counts())) is not None:
                self._alarm = Alarm({"odds": found.description}, vars(found.counts))
            self._batch, self._size = [], 0

    def report(self) -> Alarm | None:
        alarm, self._alarm = self._alarm, None
        if alarm is not None or not self.due:
            return alarm
        self._renewal *= RENEWAL  # In case this estimate is refused.
        return Alarm({}, vars(self._recent()))

    def statistics(self, alarms: Sequence[tuple[tuple[Violation, ...], object]]) -> OddsEvidence:
        for violations, counts in reversed(alarms):
            if violations and isinstance(counts, dict):
                return OddsEvidence(Counts(**counts), violations, renews=False)
        return OddsEvidence(self._recent(), (), renews=bool(alarms))

    def _recent(self) -> Counts:
        """The steps since the odds last drifted."""
        return self._test.since_alarm() + self._counts()

    def _counts(self) -> Counts:
        """A step by an action that is not the model's, as a fallback may be, is left out."""
        if not self._size:
            return Counts.of({})
        grid = self._grid
        before, after = (
            np.concatenate([np.asarray(part, self._type) for part in side])
            for side in zip(*self._batch, strict=True)
        )
        codes, place = np.unique(before & grid.outputs, return_inverse=True)
        rows = np.array([grid.rows.get(code, -1) for code in codes.tolist()])[place]
        keys: Integers = (rows * grid.cells + grid.cell(before)) * (grid.cells + 1) + grid.cell(after) + 1  # type: ignore[arg-type]
        keys, times = np.unique(keys[rows >= 0].astype(np.int64), return_counts=True)
        return Counts(keys, times.astype(float))
