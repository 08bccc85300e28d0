"""A solved model: what each step may lead to, and which actions it allows. It is looked up, never solved."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from repairrl.runtime.labels import Layout
from repairrl.runtime.tables import LEAST_BAD, WINNING, ModelTables, ShieldTables

AVERAGED = (
    "This shield is from an earlier release, which averaged the odds over each cell. An agent that chooses "
    "its place within a cell can exceed its bound on risk, so that is not promised. Solve it again."
)


def is_averaged(tables: ShieldTables) -> bool:
    """Whether it has a bound on risk that was counted cell by cell, although some variable is real."""
    model = tables.monitor.model
    if model is None or model.risk is None or not model.basis.startswith("The odds are estimated"):
        return False
    reals = (variable for variable in tables.monitor.variables if variable.kind == "real")
    return any(variable.owner == "env" or variable.name in model.actions[0] for variable in reals)


def basis_of(tables: ShieldTables, best_effort: Sequence[str]) -> str | None:
    """What a shield rests on now. The stored `basis` is about the model as it was before any repair."""
    model = tables.monitor.model
    if model is None:
        return None
    if is_averaged(tables):
        return AVERAGED
    if not model.widening and not best_effort:
        return model.basis
    lost = f" It no longer promises {', '.join(best_effort)}." if best_effort else ""
    return f"The model was repaired to fit the steps seen, so the shield is evidence, not proof.{lost}"


class ModelLookup:
    """Reads a model's tables by packed states. An action is a *row*, and a set of them has a bit each."""

    def __init__(self, tables: ModelTables, layout: Layout) -> None:
        self.tables, self._layout = tables, layout
        inputs = [layout.variables[name] for name in layout.inputs.names]
        self._axes = [(layout.offsets[v.name], (1 << v.bits) - 1, len(v.values)) for v in inputs]
        self._cells = math.prod(size for _, _, size in self._axes)
        self.codes = [sum(layout.code(*item) for item in action.items()) for action in tables.actions]
        self.outputs = layout.mask(tables.actions[0])
        self._rows = {code: row for row, code in enumerate(self.codes)}

    def _cell(self, state: int) -> int:
        cell = 0
        for offset, mask, size in self._axes:
            cell = cell * size + (state >> offset & mask)
        return cell

    def runs(self, first: int, last: int) -> list[tuple[int, int]]:
        """The box from one cell to another, as runs of cells: the first of each, and the one past it."""
        *others, (_, _, size) = self._axes
        extent, length = divmod(last - first, size)
        begins, stride = [first], size
        for _, _, size in reversed(others):
            extent, steps = divmod(extent, size)
            begins = [begin + step * stride for begin in begins for step in range(steps + 1)]
            stride *= size
        return [(begin, begin + length + 1) for begin in begins]

    def allowed(self, step: int) -> tuple[int, bool]:
        """The actions that win on these inputs and True or, if none does, the least bad ones and False."""
        verdicts = self.tables.verdicts[self._cell(step) :: self._cells]
        rows = 0
        for row, verdict in enumerate(verdicts):
            rows |= (verdict >= LEAST_BAD) << row
        return rows, WINNING in verdicts

    def nearest(self, step: int, rows: int, goal: int) -> int:
        """Those of the actions that meet a goal soonest."""
        distances = self.tables.distances[goal][self._cell(step) :: self._cells]
        least = min(distance for row, distance in enumerate(distances) if rows >> row & 1)
        return rows & sum(1 << row for row, distance in enumerate(distances) if distance == least)

    def wins(self, state: int, free: int) -> bool:
        """Whether the state is winning for some values of the variables whose bits are free."""
        rows = [row for row, code in enumerate(self.codes) if not (code ^ state) & self.outputs & ~free]
        ranges = [
            range(size) if free >> offset & 1 else [state >> offset & mask]
            for offset, mask, size in self._axes
        ]
        cells = map(self._cell, self._packed(ranges))
        return any(
            self.tables.verdicts[row * self._cells + cell] == WINNING for cell in cells for row in rows
        )

    def _packed(self, ranges: Sequence[Sequence[int]]) -> Iterator[int]:
        shifted = (
            [code << axis[0] for code in codes] for codes, axis in zip(ranges, self._axes, strict=True)
        )
        return map(sum, itertools.product(*shifted))

    def _boxes(self, before: int) -> range:
        """Where the boxes of a state with its outputs begin in `low` and `high`."""
        row, axes = self._rows.get(before & self.outputs), len(self._axes)
        if row is None:
            return range(0)
        move, starts = row * self._cells + self._cell(before), self.tables.starts
        return range((move + starts[move]) * axes, (move + 1 + starts[move + 1]) * axes, axes)

    def misses(self, step: int) -> bool:
        """Whether the model does not list the step's inputs after the state before.

        An action that is not the shield's own, as a fallback may be, says nothing about the model. What
        leaves the grid counts as on its edge, where clipped labels show it.
        """
        before = step >> self._layout.width
        if step & self._layout.first or before & self.outputs not in self._rows:
            return False
        low, high = self.tables.low, self.tables.high
        for start in self._boxes(before):
            for at, (offset, mask, size) in enumerate(self._axes, start):
                code = step >> offset & mask
                change = code - (before >> offset & mask)
                if (change < low[at] and code < size - 1) or (change > high[at] and code > 0):
                    break
            else:
                return False
        return True

    def _ranges(self, before: int) -> Iterator[list[range]]:
        """The codes of each box on each axis."""
        for start in self._boxes(before):
            ranges = []
            for at, (offset, mask, size) in enumerate(self._axes, start):
                ends = (self.tables.low[at], self.tables.high[at])
                low, high = (min(max((before >> offset & mask) + change, 0), size - 1) for change in ends)
                ranges.append(range(low, high + 1))
            yield ranges

    def successors(self, step: int) -> Iterator[int]:
        """The packed inputs that the model lists after the step's state before. Some may come twice."""
        return itertools.chain.from_iterable(map(self._packed, self._ranges(step >> self._layout.width)))

    def volume(self, step: int) -> int:
        """How many `successors` there are."""
        return sum(math.prod(map(len, ranges)) for ranges in self._ranges(step >> self._layout.width))
