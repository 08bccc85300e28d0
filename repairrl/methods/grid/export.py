"""A solved model's verdicts and boxes, for all steps at once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.export.circuit import Exporter, Moves, Steps
from repairrl.methods.grid.filter import LEAST_BAD, WINNING, ListedCells
from repairrl.symbolic.bdd import Bdd


class GridExporter(Exporter):
    def allowed(self, steps: Steps) -> tuple[Bdd, Bdd]:
        best, wins = self.verdicts(steps)
        winning = wins & steps.some(steps.keeping & best)
        return steps.circuit.engine.ite(winning, steps.keeping, steps.obeying) & best, winning

    def verdicts(self, steps: Steps) -> tuple[Bdd, Bdd]:
        """The best actions of each step's cell, and the steps on which one of those is winning."""
        return of_verdicts(steps, np.asarray(cells_of(steps).tables.verdicts))

    def acting(self, steps: Steps) -> list[Bdd]:
        return commands(steps, now=False)

    def moves(self, steps: Steps) -> Moves:
        grid = cells_of(steps).tables
        starts = np.asarray(grid.starts) + np.arange(len(grid.starts))
        low, high = (np.reshape(side, (starts[-1], -1)) for side in (grid.low, grid.high))
        return Moves(self.acting(steps), starts, low, high, np.isin(np.arange(starts[-1]), grid.ends))


def cells_of(steps: Steps) -> ListedCells:
    assert isinstance(steps.checker.dynamics, ListedCells)
    return steps.checker.dynamics


def commands(steps: Steps, *, now: bool) -> list[Bdd]:
    """For each of the model's actions, where a state has its outputs."""
    return [steps.circuit.equal(steps.outputs, steps.placed(code), now=now) for code in cells_of(steps).codes]


def of_verdicts(steps: Steps, verdicts: NDArray[Any]) -> tuple[Bdd, Bdd]:
    circuit, grid = steps.circuit, cells_of(steps)
    fields = [steps.fields[name] for name in steps.checker.layout.inputs.names]
    verdicts = verdicts.reshape(len(grid.codes), *(size for _, _, size in grid.axes))
    rows = zip(commands(steps, now=True), verdicts >= LEAST_BAD, strict=True)
    best = circuit.any(command & circuit.of_cells(flags, fields) for command, flags in rows)
    return best, circuit.of_cells((verdicts == WINNING).any(axis=0), fields)


EXPORT = GridExporter()
