"""A solved model, looked up for many copies at once. Its cells seldom repeat, so no cache would do."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.filter import BatchFilter, Floats, Observed
from repairrl.batch.table import Flags, HashTable, Integers, least
from repairrl.methods.grid.filter import ListedCells
from repairrl.runtime.strategy import Strategy


class GridBatch(BatchFilter):
    def __init__(self, strategy: Strategy) -> None:
        super().__init__(strategy)
        assert isinstance(strategy.checker.dynamics, ListedCells)
        self.grid = grid = strategy.checker.dynamics
        self._lowest = (grid.outputs & -grid.outputs).bit_length() - 1
        self._rows = HashTable(grid.outputs.bit_length() - self._lowest)
        self._starts = np.asarray(grid.tables.starts)
        self._ends = sum(mask + 1 << offset for offset, mask, _ in grid.axes)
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
        for offset, mask, size in self.grid.axes:
            codes = (states >> offset if offset else states) & mask
            cells = codes if cells is None else cells * size + codes
        return cells  # type: ignore[no-any-return]

    def rows(self, states: Integers) -> Integers:
        """The model's action in each state, or -1 if it has none with those outputs."""
        outputs = states & self.grid.outputs
        return self._rows.get([outputs >> self._lowest], lambda at: self.grid.rows.get(outputs.item(at), -1))

    def fits(self, before: Integers, inputs: Integers) -> Flags:
        rows = self.rows(before)
        moves = rows * self.grid.cells + self.cells(before)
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
        within: Flags = ((low ^ now ^ now - low) | (now ^ high ^ high - now)) & self._ends == 0
        return within

    @cached_property
    def _corners(self) -> NDArray[Any]:
        """Each box's least and greatest inputs, packed. What leaves the grid counts as on its edge."""
        grid, sizes = self.grid, [size for _, _, size in self.grid.axes]
        cells = (np.arange(len(self._starts) - 1) % grid.cells).repeat(np.diff(self._starts) + 1)
        corners = np.zeros((len(cells), 2), np.min_scalar_type(-1 - self._ends))
        for axis, codes in enumerate(np.unravel_index(cells, sizes)):
            for side, changes in enumerate((grid.tables.low, grid.tables.high)):
                ends = (codes + np.asarray(changes)[axis :: len(sizes)]).clip(0, sizes[axis] - 1)
                corners[:, side] |= ends << grid.axes[axis][0]
        return corners


BATCH = GridBatch
