"""A solved model: what each step may lead to, and which actions it allows. It is looked up, never solved."""

from __future__ import annotations

import itertools
import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from repairrl.runtime.diagrams import NONE, Choices, contains
from repairrl.runtime.filter import Dynamics, Filter
from repairrl.runtime.labels import Layout
from repairrl.runtime.memo import remember
from repairrl.runtime.strategy import RARE_LIMIT, Strategy
from repairrl.runtime.tables import ShieldData, check_array
from repairrl.variables import State

LEAST_BAD, WINNING = 1, 2


@dataclass(frozen=True, slots=True)
class GridData:
    """A solved model.

    A *cell* is numbered by the codes of the inputs, the last one fastest. A *move* is `action * cells +
    cell`. Its boxes of next cells begin with box `move + starts[move]`. `low` and `high` have, box by box and
    input by input, the least and the greatest change of the code. Such differences repeat, and so compress
    well. `ends` lists the boxes that end an episode, in order.

    For each move, `verdicts` has `WINNING`, or `LEAST_BAD` if it is among the best of a losing cell, or 0.
    `distances` has each move's steps to each of the shield's `goals`, and is empty for an assumption.
    `basis` says what the model rests on, and `widening` what repairs have added to it.
    """

    basis: str
    widening: str
    actions: tuple[State, ...]
    starts: array[int]
    low: array[int]
    high: array[int]
    ends: array[int]
    verdicts: array[int]
    distances: tuple[array[int], ...]


class ListedCells(Dynamics):
    """Reads a model's tables by packed states. An action is a *row*, and a set of them has a bit each."""

    def __init__(self, tables: GridData, layout: Layout) -> None:
        self.tables, self._width = tables, layout.width
        inputs = [layout.variables[name] for name in layout.inputs.names]
        self.axes = [(layout.offsets[v.name], (1 << v.bits) - 1, len(v.values)) for v in inputs]
        self.cells = math.prod(size for _, _, size in self.axes)
        self.codes = [sum(layout.code(*item) for item in action.items()) for action in tables.actions]
        self.outputs = layout.mask(tables.actions[0])
        self.rows = {code: row for row, code in enumerate(self.codes)}
        self.may_end = bool(tables.ends)

    def cell(self, state: int) -> int:
        cell = 0
        for offset, mask, size in self.axes:
            cell = cell * size + (state >> offset & mask)
        return cell

    def runs(self, first: int, last: int) -> list[tuple[int, int]]:
        """The box from one cell to another, as runs of cells: the first of each, and the one past it."""
        *others, (_, _, size) = self.axes
        extent, length = divmod(last - first, size)
        begins, stride = [first], size
        for _, _, size in reversed(others):
            extent, steps = divmod(extent, size)
            begins = [begin + step * stride for begin in begins for step in range(steps + 1)]
            stride *= size
        return [(begin, begin + length + 1) for begin in begins]

    def wins(self, state: int, free: int) -> bool:
        """Whether the state is winning for some values of the variables whose bits are free."""
        rows = [row for row, code in enumerate(self.codes) if not (code ^ state) & self.outputs & ~free]
        ranges = [
            range(size) if free >> offset & 1 else [state >> offset & mask]
            for offset, mask, size in self.axes
        ]
        cells = map(self.cell, self._packed(ranges))
        return any(self.tables.verdicts[row * self.cells + cell] == WINNING for cell in cells for row in rows)

    def _packed(self, ranges: Sequence[Sequence[int]]) -> Iterator[int]:
        shifted = ([code << axis[0] for code in codes] for codes, axis in zip(ranges, self.axes, strict=True))
        return map(sum, itertools.product(*shifted))

    def fits(self, step: int) -> bool:
        """What leaves the grid counts as on its edge, where clipped labels show it.

        An action that is not the shield's own, as a fallback may be, says nothing about the model.
        """
        before, tables, axes = step >> self._width, self.tables, self.axes
        if (move := self.rows.get(before & self.outputs)) is None:
            return True
        for offset, mask, size in axes:  # `cell` is written out, since most steps come here.
            move = move * size + (before >> offset & mask)
        count, low, high = len(axes), tables.low, tables.high
        at, end = (move + tables.starts[move]) * count, (move + 1 + tables.starts[move + 1]) * count
        while at < end:
            following = at + count
            for offset, mask, size in axes:
                code = step >> offset & mask
                change = code - (before >> offset & mask)
                if (change < low[at] and code < size - 1) or (change > high[at] and code > 0):
                    break
                at += 1
            else:
                return True
            at = following
        return False

    def ends(self, step: int) -> bool:
        codes, ends = [step >> offset & mask for offset, mask, _ in self.axes], self.tables.ends
        boxes = [n for n, box in self._boxes(step >> self._width) if all(map(range.__contains__, box, codes))]
        return bool(boxes) and all(bisect_left(ends, box) < bisect_left(ends, box + 1) for box in boxes)

    def _ranges(self, before: int) -> Iterator[list[range]]:
        return (ranges for _, ranges in self._boxes(before))

    def _boxes(self, before: int) -> Iterator[tuple[int, list[range]]]:
        """The number of each box, and its codes on each axis."""
        if (row := self.rows.get(before & self.outputs)) is None:
            return
        move, starts = row * self.cells + self.cell(before), self.tables.starts
        for box in range(move + starts[move], move + 1 + starts[move + 1]):
            ranges = []
            for at, (offset, mask, size) in enumerate(self.axes, box * len(self.axes)):
                ends = (self.tables.low[at], self.tables.high[at])
                low, high = (min(max((before >> offset & mask) + change, 0), size - 1) for change in ends)
                ranges.append(range(low, high + 1))
            yield box, ranges

    def successors(self, step: int) -> Iterator[int]:
        """The packed inputs that the model lists after the step's state before. Some may come twice."""
        return itertools.chain.from_iterable(map(self._packed, self._ranges(step >> self._width)))

    def volume(self, step: int) -> int:
        """How many `successors` there are."""
        return sum(math.prod(map(len, ranges)) for ranges in self._ranges(step >> self._width))

    def bounds(self, step: int) -> list[int]:
        boxes = list(self._ranges(step >> self._width)) or [[range(0)] * len(self.axes)]
        sides = zip(*boxes, strict=True)
        return [end for side in sides for end in (min(r.start for r in side), max(r.stop for r in side) - 1)]


class GridFilter(Filter):
    """Its verdict on a step has each action's verdict in the step's cell."""

    no_liveness: str | None = None

    def __init__(self, strategy: Strategy, original: ShieldData | None, best_effort: Sequence[str]) -> None:
        super().__init__(strategy, original, best_effort)
        assert isinstance(strategy.checker.dynamics, ListedCells)
        self.grid = strategy.checker.dynamics
        self._choices: dict[int, Choices] = {}
        self.basis = self.grid.tables.basis  # It is about the model as it was before any repair.
        if self.grid.tables.widening or best_effort:
            self.basis = "The model was repaired to fit the steps seen, so the shield is evidence, not proof."
            self.basis += f" It no longer promises {', '.join(best_effort)}." if best_effort else ""

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> Any:
        variables = tables.monitor.variables
        actions = tuple(
            {v.name: each[v.name] for v in variables if v.name in each} for each in record["actions"]
        )
        grid = GridData(**{**record, "actions": actions, "distances": tuple(record["distances"])})
        sizes = [len(variable.values) for variable in variables if variable.owner == "env"]
        moves = math.prod(sizes) * len(actions)
        check_array(grid.starts, moves + 1)
        bounds = (moves + grid.starts[-1]) * len(sizes)
        for numbers, length in (
            (grid.low, bounds),
            (grid.high, bounds),
            (grid.ends, None),
            (grid.verdicts, moves),
        ):
            check_array(numbers, length)
        for distances, goal in zip(grid.distances, tables.goals, strict=True):
            check_array(distances, moves * (goal.side == "guarantee"))
        return grid

    @staticmethod
    def dynamics(tables: ShieldData, layout: Layout) -> ListedCells:
        return ListedCells(tables.solution, layout)

    def verdict(self, step: int) -> tuple[int, ...]:
        grid = self.grid
        return tuple(grid.tables.verdicts[grid.cell(step) :: grid.cells])

    def allowed(self, step: int, verdict: Any) -> tuple[Choices, bool]:
        strategy = self.strategy
        best = self.of_rows(sum((each >= LEAST_BAD) << row for row, each in enumerate(verdict)))
        if (
            WINNING in verdict
            and (allowed := strategy.diagrams.both(strategy.keeping(step), best)) is not NONE
        ):
            return allowed, True
        return strategy.diagrams.both(strategy.obeying(step), best), False

    def of_rows(self, rows: int) -> Choices:
        """The choices with the outputs of these of the model's actions."""
        known = self._choices.get(rows)
        if known is None:
            codes = (code for row, code in enumerate(self.grid.codes) if rows >> row & 1)
            known = remember(
                self._choices, rows, self.strategy.diagrams.any_of(codes, self.grid.outputs), RARE_LIMIT
            )
        return known

    def is_winning(self, state: int, free: int) -> bool:
        return self.grid.wins(state, free)

    def distances(self, step: int, goal: int) -> Sequence[int]:
        return self.grid.tables.distances[goal][self.grid.cell(step) :: self.grid.cells]

    def towards(self, choices: Choices, step: int, goal: int) -> Choices:
        grid, distances = self.grid, self.distances(step, goal)
        rows = [row for row, code in enumerate(grid.codes) if contains(choices, code, self.strategy.hidden)]
        least = min(distances[row] for row in rows)
        nearest = self.of_rows(sum(1 << row for row in rows if distances[row] == least))
        return self.strategy.diagrams.both(choices, nearest)


FILTER = GridFilter
