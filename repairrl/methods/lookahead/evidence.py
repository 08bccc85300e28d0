"""The steps behind an explanation, when that is scored again, and what they say of the original."""

from __future__ import annotations

from typing import Any

import numpy as np

from repairrl.methods.lookahead.disturbances import Physics
from repairrl.methods.lookahead.explanations import Explainer, Explanation, Steps
from repairrl.methods.lookahead.solutions import Solution
from repairrl.models.running.simulation import Simulation
from repairrl.models.transitions import Flags, Floats

_KEPT = {True: 2048, False: 96}
_FIRST_INTERVAL, _LAST_INTERVAL = 4, 1 << 16
# The bits of each entry of a step that the version in force did not admit.
_VIOLATION = 64
# A version stays while its numbers are within this share of the best, and its margin at most twice as wide.
_CLOSE = 0.02


class Evidence:
    """The latest steps. They are numbered as `_seen` counts them, and the world changed at `_change`."""

    def __init__(self, simulation: Simulation, copies: int) -> None:
        self._simulation, self._copies = simulation, copies
        self._most = max(_KEPT[simulation.is_batched], 2 * copies)
        self._chunks: list[Steps] = []
        self._untested: list[Steps] = []
        self._seen = self._change = self._violated = 0
        self._due: int | None = None

    @property
    def memory(self) -> Any:
        parts = [[*map(tuple, each)] for each in (self._chunks, self._untested)]
        return *parts, self._seen, self._change, self._violated, self._due

    @memory.setter
    def memory(self, memory: Any) -> None:
        chunks, untested, self._seen, self._change, self._violated, self._due = memory
        self._chunks, self._untested = ([Steps(*each) for each in part] for part in (chunks, untested))

    def follow(self, solution: Solution, *, is_repaired: bool) -> None:
        self.is_repaired, self._physics = is_repaired, Physics(**solution["physics"])
        self._explainer = Explainer(
            self._simulation, np.array(solution["draws"]), np.array(solution["scale"])
        )
        self._spare = np.array(solution["spare"])

    def envelope(self, expected: Floats, outcomes: Floats) -> tuple[Floats, Floats]:
        """What the version in force admits, where its scenarios had these outcomes."""
        spare = self._explainer.tolerance(outcomes) + self._spare
        return np.minimum.reduce(expected, axis=1) - spare, np.maximum.reduce(expected, axis=1) + spare

    def bits(self, outcomes: Floats, widths: Floats, fits: Flags) -> Floats:
        bits = np.log2(widths / 2 / self._explainer.tolerance(outcomes)).sum(axis=1)
        return np.asarray(np.where(fits.all(axis=1), bits, _VIOLATION * outcomes.shape[1]))

    def add(self, steps: Steps) -> None:
        if len(steps.ages):
            self._chunks.append(steps)
            self._untested += [steps] * self.is_repaired
            self._seen += len(steps.ages)
            self._violated = self._seen if len(_violations(steps)) else self._violated
        if len(self._chunks) > self._most:
            self._steps()

    def _steps(self) -> Steps:
        self._chunks = [_joined(self._chunks).some(slice(-self._most, None))]
        return self._chunks[0]

    def tests(self) -> list[bool | None]:
        """As `Watcher.tests`. On a test, the version in force admitted more than the original."""
        if not self._untested:
            return []
        steps, self._untested = _joined(self._untested), []
        low, high = self._explainer.envelope(steps, Physics())
        our_low, our_high = self._explainer.envelope(steps, self._physics)
        has_margin = self._physics.low is not None or bool(self._spare.any())
        admitted = np.all((low <= steps.outcomes) & (steps.outcomes <= high), axis=1)
        is_test = np.any((our_low < low) | (our_high > high), axis=1) | has_margin
        return np.where(admitted, is_test, np.array(None)).tolist()  # type: ignore[no-any-return]

    def explained(self) -> Explanation:
        """The world may have changed where the steps begin, where it did before, or at the last violation."""
        steps = self._steps()
        first, violations = self._seen - len(steps.ages), _violations(steps)
        latest = [at for at in violations if at > violations[-1] - self._copies][:1]
        explanation, at = self._explainer.best(steps, sorted({0, max(self._change - first, 0), *latest}))
        interval = max(self._seen - self._violated, _FIRST_INTERVAL * self._copies)
        self._change, self._due = first + at, self._seen + min(interval, _LAST_INTERVAL * self._copies)
        return explanation

    @property
    def is_due(self) -> bool:
        return self.is_repaired and self._due is not None and self._seen >= self._due

    def rescored(self) -> Explanation | None:
        """The best explanation, if it calls for another version. The original returns only by its trial."""
        found = self.explained()
        ours, theirs = found.physics, self._physics
        outlines = [([*each.parameters], each.delay, each.gains is None) for each in (ours, theirs)]
        numbers = [[*each.parameters.values(), *(each.gains or ())] for each in (ours, theirs)]
        is_alike = outlines[0] == outlines[1] and np.allclose(numbers[0], numbers[1], rtol=_CLOSE, atol=0)
        is_tighter = np.any(2 * _width(ours) < _width(theirs) + 2 * self._spare)
        return found if found.faults and (is_tighter or not is_alike) else None


def _width(physics: Physics) -> Any:
    return 0 if physics.low is None or physics.high is None else np.subtract(physics.high, physics.low)


def _violations(steps: Steps) -> list[int]:
    return [*np.flatnonzero(steps.bits >= _VIOLATION * steps.outcomes.shape[1]).tolist()]


def _joined(chunks: list[Steps]) -> Steps:
    return Steps(*map(np.concatenate, zip(*chunks, strict=True)))
