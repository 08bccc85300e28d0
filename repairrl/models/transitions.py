"""The arrays that every model is turned into.

A *cell* is one value for each input. A *move* is a cell with an action, and its number is
`action * cells + cell`. A *box* is a range of codes on each axis. A move may lead to any cell of its boxes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError, LimitError
from repairrl.variables import State, Value, Variable

Integers = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

MAX_MOVES = 100_000_000
MAX_AXES = 16
NO_GRID = "To do without a grid, give from_simulator the action space, and the wrapper lookahead=."
_FEWER = f"Use wider cells or fewer variables. {NO_GRID}"


@dataclass(frozen=True)
class StateSpace:
    """Every cell of some inputs, with one axis for each. Cells are numbered with the last axis fastest."""

    variables: tuple[Variable, ...]

    @classmethod
    def of(cls, variables: Sequence[Variable], actions: int) -> StateSpace:
        """The space of a specification's inputs. It must be within the limits with so many actions."""
        space = cls(tuple(variable for variable in variables if variable.owner == "env"))
        if not 0 < len(space.shape) <= MAX_AXES:
            raise InputError(
                f"A model needs from 1 to {MAX_AXES} env variables, not {len(space.shape)}. {NO_GRID}"
            )
        if space.size * actions > MAX_MOVES:
            sizes = " x ".join(f"{len(v.values):,} ({v.name})" for v in space.variables)
            raise InputError(
                f"The grid has {sizes} = {space.size:,} cells. With {actions} actions that is past the limit "
                f"of {MAX_MOVES:,} cells times actions, and would take about "
                f"{space.memory(space.size * actions) / 1e9:,.0f} GB. {_FEWER}"
            )
        return space

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(variable.values) for variable in self.variables)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def code_type(self) -> type[np.int16 | np.int32]:
        """Wide enough for a code plus a margin."""
        return np.int16 if max(self.shape) < 1 << 14 else np.int32

    def memory(self, boxes: int) -> int:
        """Roughly how many bytes it takes to solve a model with so many boxes."""
        return boxes * (60 + 16 * len(self.shape))

    def check_memory(self, boxes: int, remedy: str = _FEWER) -> None:
        """Refuse work that this machine could not finish."""
        import psutil

        if (needed := self.memory(boxes)) > (present := psutil.virtual_memory().total):
            raise LimitError(
                f"This model of {self.size:,} cells would take about {needed / 1e9:,.1f} GB, which is past "
                f"the limit of this machine's {present / 1e9:,.1f} GB. {remedy}"
            )

    def codes(self, cells: Integers) -> Integers:
        """The codes of these cells, with one row for each axis."""
        return np.array(np.unravel_index(cells, self.shape), dtype=self.code_type)

    def cells(self, codes: Integers) -> Integers:
        return np.asarray(np.ravel_multi_index(tuple(codes), self.shape))

    def cells_or_outside(self, codes: Integers) -> Integers:
        """The cells of these codes, with -1 for those that are outside the grid."""
        cells, inside = np.zeros(codes.shape[1:], dtype=np.int64), True
        for row, size in zip(codes, self.shape, strict=True):
            cells, inside = cells * size + row, inside & (row >= 0) & (row < size)
        return np.where(inside, cells, -1)

    def cell(self, state: State) -> int:
        """The cell of a state whose values have been checked."""
        cell = 0
        for variable in self.variables:
            values: Sequence[Value] = variable.values
            cell = cell * len(values) + values.index(state[variable.name])
        return cell

    def state(self, cell: int) -> dict[str, Value]:
        codes = np.unravel_index(cell, self.shape)
        return {v.name: v.values[int(code)] for v, code in zip(self.variables, codes, strict=True)}


@dataclass(frozen=True, eq=False)
class Transitions:
    """What each move may lead to, as boxes in the order of their moves. A move with no box is unknown.

    `low` and `high` have a row for each axis and a column for each box, and both ends belong to the box. A
    code of -1, or one past the last, is outside the grid. A box that `ends` the episode is a single cell.
    """

    space: StateSpace
    actions: tuple[State, ...]
    move: Integers
    low: Integers
    high: Integers
    ends: Flags

    @property
    def moves(self) -> int:
        return len(self.actions) * self.space.size

    @cached_property
    def outside(self) -> Flags:
        """The boxes that are not wholly in the grid."""
        sizes = np.array(self.space.shape, dtype=self.high.dtype)[:, None]
        return np.asarray(((self.low < 0) | (self.high >= sizes)).any(axis=0))

    @cached_property
    def known(self) -> Flags:
        """The moves that have a box, with a row for each action."""
        return self.having(slice(None))

    def having(self, boxes: Flags | slice) -> Flags:
        """The moves that have one of these boxes, with a row for each action."""
        found = np.zeros(self.moves, dtype=bool)
        found[self.move[boxes]] = True
        return found.reshape(len(self.actions), -1)

    def boxes_of(self, move: int) -> range:
        return range(*np.searchsorted(self.move, np.array([move, move + 1], dtype=self.move.dtype)))

    def hulls(self) -> Transitions:
        """One box for each known move, around all of its own."""
        firsts = np.flatnonzero(np.diff(self.move, prepend=-1))
        low = np.minimum.reduceat(self.low, firsts, axis=1)
        high = np.maximum.reduceat(self.high, firsts, axis=1)
        return replace(self, move=self.move[firsts], low=low, high=high, ends=np.zeros(len(firsts), bool))

    def for_actions(self, rows: Sequence[int], actions: Sequence[State] | None = None) -> Transitions:
        """The same model with only these of its actions, in this order. A row past the last is unknown."""
        if list(rows) == list(range(len(self.actions))):
            return self
        size = self.space.size
        parts = [slice(*np.searchsorted(self.move, [row * size, (row + 1) * size])) for row in rows]
        return Transitions(
            self.space,
            tuple(actions or [self.actions[row] for row in rows]),
            np.concatenate([self.move[part] % size + new * size for new, part in enumerate(parts)]),
            np.concatenate([self.low[:, part] for part in parts], axis=1),
            np.concatenate([self.high[:, part] for part in parts], axis=1),
            np.concatenate([self.ends[part] for part in parts]),
        )


@dataclass(frozen=True, eq=False)
class Outcomes:
    """How likely each successor is, in the order of the moves: probabilities, or counts if `counted`.

    A `cell` of -1 is outside the grid. If a table's labels put rows that differ into one move, its weights
    add up to more than 1, and `limits` has each outcome's least and greatest chance in those rows.

    With `last`, an outcome is the box from `cell` to that cell, in which the agent chooses. The boxes are
    within the `hulls`, which were found before the counting.
    """

    space: StateSpace
    actions: tuple[State, ...]
    move: Integers
    cell: Integers
    ends: Flags
    weight: Floats
    limits: tuple[Floats, Floats] | None = None
    counted: bool = False
    last: Integers | None = None
    hulls: Transitions | None = None

    @classmethod
    def gathered(
        cls,
        space: StateSpace,
        actions: tuple[State, ...],
        steps: tuple[Integers, Integers, Flags],
        probabilities: Floats | None = None,
        rows: Integers | None = None,
    ) -> Outcomes:
        """From moves, next cells and ends in any order, with repeats. Without probabilities each counts 1.

        `rows` has the row of a table that each probability is in.
        """
        move, cell, ends = steps
        keys, place = np.unique(
            (move.astype(np.int64) * (space.size + 1) + cell + 1) * 2 + ends, return_inverse=True
        )
        weight = np.bincount(place, probabilities, len(keys)).astype(np.float64)
        move, cell = (part.astype(np.int32) for part in np.divmod(keys >> 1, space.size + 1))
        limits = None if rows is None or probabilities is None else _limits(move, place, rows, probabilities)
        return cls(space, actions, move, cell - 1, keys & 1 == 1, weight, limits, probabilities is None)

    def support(self) -> Transitions:
        """Every successor as a box of its own."""
        codes = self.space.codes(np.maximum(self.cell, 0))
        codes[:, self.cell < 0] = -1
        return Transitions(self.space, self.actions, self.move, codes, codes, self.ends)


def _limits(
    move: Integers, outcome: Integers, rows: Integers, chances: Floats
) -> tuple[Floats, Floats] | None:
    """Each outcome's least and greatest chance in the rows of its move, or None if those rows agree."""
    move_of_row = np.full(rows.max() + 1, -1)
    move_of_row[rows] = move[outcome]
    rows_of_move = np.bincount(move_of_row[move_of_row >= 0])
    if rows_of_move.max() == 1:
        return None
    pairs, place = np.unique(outcome.astype(np.int64) * len(move_of_row) + rows, return_inverse=True)
    within = np.bincount(place, chances / np.bincount(rows, chances)[rows])
    firsts = np.flatnonzero(np.diff(pairs // len(move_of_row), prepend=-1))
    in_all = np.diff(firsts, append=len(pairs)) == rows_of_move[move]
    low, high = np.minimum.reduceat(within, firsts) * in_all, np.maximum.reduceat(within, firsts)
    return None if np.array_equal(low, high) else (low, high)
