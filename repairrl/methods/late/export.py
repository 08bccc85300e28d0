"""The verdicts for each queue of commands, which the monitors of the state before tell apart."""

from __future__ import annotations

import numpy as np

from repairrl.export.circuit import Steps
from repairrl.methods.grid.export import GridExporter, cells_of, commands, of_verdicts
from repairrl.methods.grid.queues import LateCells
from repairrl.symbolic.bdd import Bdd


class LateExporter(GridExporter):
    def verdicts(self, steps: Steps) -> tuple[Bdd, Bdd]:
        circuit, ite, grid = steps.circuit, steps.circuit.engine.ite, _cells(steps)
        sent, length = _sent(steps)[-2::-1], len(grid.late.sent)
        verdicts = np.reshape(grid.late.verdicts, (len(grid.codes), len(grid.numbers), grid.cells))
        best, wins = circuit.any(commands(steps, now=True)), circuit.engine.false
        for queue, number in grid.numbers.items():
            later = circuit.all(rows[row] for rows, row in zip(sent, queue, strict=True))
            here = circuit.first | later if queue == (grid.late.start,) * length else ~circuit.first & later
            own = of_verdicts(steps, verdicts[:, number])
            best, wins = ite(here, own[0], best), ite(here, own[1], wins)
        return best, wins

    def acting(self, steps: Steps) -> list[Bdd]:
        grid, (latest, *_, oldest) = _cells(steps), _sent(steps)
        at_once = latest if grid.late.on_time else oldest
        return [oldest[None] | oldest[row] | at_once[row] for row in range(len(grid.codes))]


def _cells(steps: Steps) -> LateCells:
    grid = cells_of(steps)
    assert isinstance(grid, LateCells)
    return grid


def _sent(steps: Steps) -> list[dict[int | None, Bdd]]:
    """Where the command of the state before, and each earlier one, is each row. None is as in a `Queue`."""
    circuit, grid, layout = steps.circuit, _cells(steps), steps.checker.layout

    def holds(monitor: str, code: int) -> Bdd:
        field = steps.fields[monitor]
        return circuit.equal(field, code << field[0], now=False)

    found = []
    for ago, monitors in enumerate([{name: name for name in steps.strategy.outputs.names}, *grid.late.sent]):
        known = circuit.engine.true
        if (age := grid.late.age) is not None:
            known = ~circuit.any(holds(age, younger) for younger in range(ago))
        rows: dict[int | None, Bdd] = {}
        for row, code in enumerate(grid.codes):
            codes = {
                monitors[name]: (code & layout.mask([name])) >> layout.offsets[name] for name in monitors
            }
            rows[row] = circuit.all([known, *map(holds, codes, codes.values())])
        found.append(rows | {None: ~circuit.any(rows.values())})
    return found


EXPORT = LateExporter()
