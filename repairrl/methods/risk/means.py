"""The mean risk after each of many moves, at the worst odds in their intervals, and rounded up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from repairrl.methods.risk.filter import TINY
from repairrl.models.transitions import Floats, Integers


@dataclass(frozen=True, eq=False)
class Means:
    """A row for each move and a column for each value. `low` has the same entries as `high`, if it is set."""

    high: csr_array
    low: csr_array | None
    margin: float

    def rows(self, rows: Integers) -> Means:
        return Means(self.high[rows], None if self.low is None else self.low[rows], self.margin)

    def above(self, values: Floats) -> Floats:
        """An upper bound on each row's mean of these values, but for underflow."""
        if self.low is None:
            means: Floats = self.high @ values
            means *= 1 + self.margin
            return means
        # For any level, odds within the intervals can gain no more above it, and lose no less below it.
        row, level = self._levels(values)
        excess = values[self.high.indices] - level[row]
        gain = np.bincount(row, self.high.data * np.maximum(excess, 0), len(level))
        loss = np.bincount(row, self.low.data * np.maximum(-excess, 0), len(level))
        return np.asarray((level + gain) * (1 + self.margin) - loss)

    def worst(self, values: Floats) -> csr_array:
        """The odds that give these values the highest means."""
        if self.low is None:
            return self.high
        row, level = self._levels(values)
        excess = values[self.high.indices] - level[row]
        odds = np.where(excess > 0, self.high.data, self.low.data)
        room = np.where(excess == 0, self.high.data - self.low.data, 0)
        rest, total = 1 - np.bincount(row, odds, len(level)), np.bincount(row, room, len(level))
        odds += room * (np.maximum(rest, 0) / np.maximum(total, TINY))[row]
        return csr_array((odds, self.high.indices, self.high.indptr), shape=self.high.shape, copy=True)

    def _levels(self, values: Floats) -> tuple[Integers, Floats]:
        """Each entry's row, and the value at which each row's odds run out if the highest come first."""
        assert self.low is not None
        starts, successors = self.high.indptr, self.high.indices
        row = np.arange(len(starts) - 1).repeat(np.diff(starts))
        ranks = np.unique(-values, return_inverse=True)[1]
        order = np.argsort(row * len(values) + ranks[successors], kind="stable")
        room = (self.high.data - self.low.data)[order]
        served = room.cumsum()
        wanted = (served - room)[starts[:-1]] + 1 - np.add.reduceat(self.low.data, starts[:-1])
        last = np.clip(np.searchsorted(served, wanted), starts[:-1], starts[1:] - 1)
        return row, values[successors[order[last]]]
