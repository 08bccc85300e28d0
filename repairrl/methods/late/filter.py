"""Looks a verdict up by the cell and the commands that are on their way."""

from __future__ import annotations

from array import array
from typing import Any

from repairrl.methods.grid.filter import LEAST_BAD, GridFilter
from repairrl.methods.grid.queues import LateCells, LateData
from repairrl.runtime.labels import Layout
from repairrl.runtime.tables import ShieldData, check_array


class LateFilter(GridFilter):
    grid: LateCells

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> LateData:
        parts = {"grid": GridFilter.read(record["grid"], tables), "sent": tuple(record["sent"])}
        late = LateData(**{**record, **parts, "distances": tuple(record["distances"])})
        rows, steps = len(late.grid.actions), len(late.sent)
        count = sum(rows**length for length in range(0 if late.start is None else steps, steps + 1))
        check_array(late.verdicts, count * len(late.grid.verdicts))
        for distances, plain in zip(late.distances, late.grid.distances, strict=True):
            check_array(distances, count * len(plain))
        return late

    @staticmethod
    def dynamics(tables: ShieldData, layout: Layout) -> LateCells:
        return LateCells(tables.solution, layout)

    def _column(self, table: array[int], step: int) -> tuple[int, ...]:
        grid = self.grid
        if (queue := grid.queue(step)) is None:
            return (LEAST_BAD,) * len(grid.codes)
        return tuple(table[queue * grid.cells + grid.cell(step) :: len(grid.numbers) * grid.cells])

    def verdict(self, step: int) -> tuple[int, ...]:
        return self._column(self.grid.late.verdicts, step)

    def distances(self, step: int, goal: int) -> tuple[int, ...]:
        return self._column(self.grid.late.distances[goal], step)


FILTER = LateFilter
