"""A solved model, looked up for many copies at once. Its cells seldom repeat, so no cache would do."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.filter import BatchFilter, Floats, Observed
from repairrl.batch.table import Flags, HashTable, Integers, constant, least
from repairrl.methods.grid.filter import ListedCells
from repairrl.runtime.strategy import Strategy


class GridBatch(BatchFilter):
    def __init__(self, strategy: Strategy) -> None:
        super().__init__(strategy)
        assert isinstance(strategy.checker.dynamics, ListedCells)
        self.grid = grid = strategy.checker.dynamics
        lowest = (grid.outputs & -grid.outputs).bit_length() - 1
        self._lowest, self._rows = constant(lowest), HashTable(grid.outputs.bit_length() - lowest)
        self._starts = np.asarray(grid.tables.starts)
        ends = sum(mask + 1 << offset for offset, mask, _ in grid.axes)
        self._ends = np.array(ends, np.int32 if ends < 1 << 31 else np.int64)
        self._axes = [(at > 0, constant(at), constant(mask), constant(n)) for at, mask, n in grid.axes]
        self._outputs, self._cells = constant(grid.outputs), constant(grid.cells)
        self._has_one_box = not self._starts.any()
        self.widths = (min(grid.cells.bit_length(), 2 * len(grid.codes)),)

    @cached_property
    def _verdicts(self) -> Integers:
        """For each cell, a number that it shares with those whose actions have the same verdicts."""
        numbers = np.zeros(self.grid.cells, np.int64)
        for row in np.reshape(self.grid.tables.verdicts, (-1, self.grid.cells)):
            numbers = numbers * 3 + row
            if numbers.max() >> self.widths[0]:
                numbers = np.unique(numbers, return_inverse=True)[1]
        return numbers.astype(np.min_scalar_type(-1 << self.widths[0]))

    def observe(self, inputs: Integers, steps: Integers, memory: Floats) -> Observed:
        return Observed([self._verdicts.take(self.cells(inputs))], np.empty((0, len(inputs))))

    def cells(self, states: Integers) -> Integers:
        cells: Any = None
        for is_shifted, offset, mask, size in self._axes:
            codes = (states >> offset if is_shifted else states) & mask
            cells = codes if cells is None else cells * size + codes
        return cells  # type: ignore[no-any-return]

    def rows(self, states: Integers) -> Integers:
        """The model's action in each state, or -1 if it has none with those outputs."""
        outputs = states & self._outputs
        return self._rows.get([outputs >> self._lowest], lambda at: self.grid.rows.get(outputs.item(at), -1))

    def fits(self, before: Integers, inputs: Integers) -> Flags:
        rows = self.rows(before)
        moves = rows * self._cells + self.cells(before)
        if self._has_one_box and least(rows) >= 0:
            return self._within(moves, inputs)
        moves[fits := rows < 0] = 0
        first, beyond = moves + self._starts.take(moves), moves + 1 + self._starts.take(moves + 1)
        copies = np.arange(len(moves)).repeat(beyond - first)
        boxes = np.arange(len(copies)) + (beyond - (beyond - first).cumsum()).take(copies)
        fits[copies[self._within(boxes, inputs.take(copies))]] = True
        return fits

    def _within(self, boxes: Integers, inputs: Integers) -> Flags:
        """Subtracting packed states borrows across the end of some variable just if one's code is less."""
        corners = self._corners.take(boxes, axis=0)
        low, high, now = corners[:, 0].copy(), corners[:, 1].copy(), inputs.astype(corners.dtype)
        within: Flags = np.logical_not(((low ^ now ^ now - low) | (now ^ high ^ high - now)) & self._ends)
        return within

    @cached_property
    def _corners(self) -> NDArray[Any]:
        """Each box's least and greatest inputs, packed. What leaves the grid counts as on its edge."""
        grid, kind = self.grid, self._ends.dtype
        offsets, _, sizes = np.array(grid.axes, kind).T[:, :, None]
        codes = np.tile(np.indices(sizes.ravel().tolist(), kind).reshape(len(sizes), -1), len(grid.codes))
        codes = codes if self._has_one_box else codes.repeat(np.diff(self._starts) + 1, axis=1)
        sides = (np.reshape(changes, (-1, len(sizes))).T for changes in (grid.tables.low, grid.tables.high))
        ends = [((codes + side).clip(0, sizes - 1) << offsets).sum(axis=0, dtype=kind) for side in sides]
        return np.stack(ends, axis=1)


BATCH = GridBatch
