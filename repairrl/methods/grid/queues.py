"""A solved model with a queue of commands, which the specification's monitors hold."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from repairrl.methods.grid.filter import GridData, ListedCells
from repairrl.runtime.labels import Layout

Queue = tuple[int | None, ...]
"""The rows of the commands on their way, the oldest first. None stands for any, before an episode's first."""


@dataclass(frozen=True, slots=True)
class LateData:
    """`grid` has what each action does once it acts. `verdicts` and `distances` are as there, with a *place*,
    `queue * cells + cell`, for each cell.

    `sent[n]` names the monitors with the outputs of n + 1 steps ago. A queue begins full of the row `start`
    or, if that is None, the monitor `age` counts the first steps. If `on_time`, a command may act at once
    too.
    """

    grid: GridData
    sent: tuple[dict[str, str], ...]
    age: str | None
    start: int | None
    on_time: bool
    verdicts: array[int]
    distances: tuple[array[int], ...]


def queues(rows: int, steps: int, start: int | None) -> list[Queue]:
    """Every queue that can occur, in the order of the tables."""
    lengths = range(0 if start is None else steps, steps + 1)
    return [
        (None,) * (steps - n) + known for n in lengths for known in itertools.product(range(rows), repeat=n)
    ]


class LateCells(ListedCells):
    def __init__(self, tables: LateData, layout: Layout) -> None:
        super().__init__(tables.grid, layout)
        self.late, self._layout, self._on_time = tables, layout, ListedCells(tables.grid, layout)
        self.numbers = {q: n for n, q in enumerate(queues(len(self.codes), len(tables.sent), tables.start))}
        self._moves = [
            [
                (layout.offsets[monitor], layout.mask([name]), layout.offsets[name])
                for name, monitor in each.items()
            ]
            for each in tables.sent
        ]

    def _sent(self, state: int) -> list[int | None]:
        """The rows of a state's command and of those before it, the latest first."""
        codes = [
            sum(state >> source << target & mask for source, mask, target in each) for each in self._moves
        ]
        rows = [self.rows.get(code) for code in (state & self.outputs, *codes)]
        age = (
            len(codes)
            if self.late.age is None
            else int(self._layout.unpack(state, [self.late.age])[self.late.age])
        )
        return rows[: age + 1] + [None] * (len(codes) - age)

    def queue(self, step: int) -> int | None:
        """The number of the queue on this step. None if it holds a fallback that the model lacks."""
        if step & self._layout.first:
            return self.numbers[(self.late.start,) * len(self._moves)]
        return self.numbers.get(tuple(self._sent(step >> self._width)[-2::-1]))

    def acting(self, step: int) -> list[int]:
        """The step with each command that may have acted, in place of the one given."""
        latest, *_, oldest = self._sent(step >> self._width)
        rows = range(len(self.codes)) if oldest is None else {oldest, latest if self.late.on_time else None}
        rest = step & ~(self.outputs << self._width)
        return [rest | self.codes[row] << self._width for row in rows if row is not None]

    def fits(self, step: int) -> bool:
        return any(map(self._on_time.fits, self.acting(step)))

    def _boxes(self, before: int) -> Iterator[tuple[int, list[range]]]:
        for step in self.acting(before << self._width):
            yield from super()._boxes(step >> self._width)
