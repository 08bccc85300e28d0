"""Boxes that grow to hold the steps that they miss."""

from __future__ import annotations

import numpy as np

from repairrl.models.sampling import LEAST_JUMP_CELLS, Boxes
from repairrl.models.transitions import Flags, Integers


class GrowingBoxes:
    """The boxes of some moves, in the order of their columns. A *step* is a column with the codes reached."""

    def __init__(self, boxes: Boxes, columns: int, real: Flags) -> None:
        self.column, self.low, self.high = boxes
        self._columns, self._real = columns, real[:, None]
        self._starts = np.searchsorted(self.column, np.arange(columns + 1))

    def missed(self, column: Integers, codes: Integers) -> Integers:
        """Which of these steps are in no box."""
        steps, box, found = np.arange(len(column)), self._starts.take(column), []
        while len(steps):
            outside = (codes < self.low.take(box, axis=1)) | (codes > self.high.take(box, axis=1))
            left = np.flatnonzero(outside.any(axis=0))
            steps, box, codes = steps[left], box[left] + 1, codes.take(left, axis=1)
            more = box < self._starts[column[steps] + 1]
            found.append(steps[~more])
            steps, box, codes = steps[more], box[more], codes[:, more]
        return np.sort(np.concatenate([steps, *found]))

    def gaps(self, column: Integers, codes: Integers) -> tuple[Integers, Integers, Flags]:
        """Each step's nearest box, how far beyond that it is on each axis, and whether that is no jump."""
        first, last = self._starts[column], self._starts[column + 1] - 1
        nearest, least = first, np.full(len(column), np.inf)
        for offset in range(int((last - first).max(initial=0)) + 1):
            box = np.minimum(first + offset, last)
            beyond = abs(codes - np.clip(codes, self.low[:, box], self.high[:, box]))
            distance = np.where(self._real, beyond, beyond * 1e9).sum(axis=0)
            nearest, least = np.where(distance < least, box, nearest), np.minimum(distance, least)
        low, high = self.low[:, nearest], self.high[:, nearest]
        gaps = codes - np.clip(codes, low, high)
        reach = np.maximum(LEAST_JUMP_CELLS, 2 * (high - low)) * self._real
        return nearest, gaps, np.asarray((abs(gaps) <= reach).all(axis=0))

    def admit(self, column: Integers, codes: Integers) -> None:
        """Stretch the nearest box to each step, or give it a box of its own if it lies across a jump."""
        while len(missed := self.missed(column, codes)):
            column, codes = column[missed], codes[:, missed]
            nearest, _, near = self.gaps(column, codes)
            for low, high, row in zip(self.low, self.high, codes[:, near], strict=True):
                np.minimum.at(low, nearest[near], row)
                np.maximum.at(high, nearest[near], row)
            alone = np.flatnonzero(~np.isin(column, column[near]))
            new = alone[np.unique(column[alone], return_index=True)[1]]
            places = self._starts[column[new] + 1]
            self.column = np.insert(self.column, places, column[new])
            self.low, self.high = (np.insert(e, places, codes[:, new], axis=1) for e in (self.low, self.high))
            self._starts = np.searchsorted(self.column, np.arange(self._columns + 1))

    def widen(self, gaps: Integers, shape: tuple[int, ...], where: Flags) -> None:
        """Add the greatest of these gaps to the boxes, on the axes and in the columns that `where` marks.

        It stops at an edge that no box crosses.
        """
        below, above = (
            np.max(side * gaps, axis=1, initial=0)[:, None] * where[:, self.column] for side in (-1, 1)
        )
        least = np.minimum(self.low.min(axis=1), 0)[:, None]
        most = np.maximum(self.high.max(axis=1), np.array(shape) - 1)[:, None]
        self.low[:], self.high[:] = np.maximum(self.low - below, least), np.minimum(self.high + above, most)
