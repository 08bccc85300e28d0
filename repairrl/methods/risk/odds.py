"""A model's odds: known exactly, or known to lie in intervals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Floats, Integers, Outcomes, StateSpace, Transitions
from repairrl.variables import State

LIKELIEST = -1
"""The group of each move's likeliest outcome in the original model. The other outcomes are its *slips*."""


@dataclass(frozen=True, eq=False)
class Odds(Outcomes):
    """Each *entry* is one outcome of one move, in the order of the moves and then of the cells.

    An entry's chance is its share of its move's `weight`. With `limits`, that is only the best guess, and
    the chance lies between the two. A `cell` of -1 is off the grid, or an outcome that was never seen.
    After a repair, `group` has a number above 0 for the entries that were estimated together, or `LIKELIEST`.

    The agent may have a choice that the shield cannot see. If the odds are `chosen`, it picks any chances
    within the limits. With `last`, an outcome is the box from `cell` to that cell, and it picks a cell of
    the box. A move's first entry then stands for anything at all, and its second is its box in `hulls`.
    """

    group: Integers | None = None
    chosen: bool = False

    @property
    def moves(self) -> int:
        return len(self.actions) * self.space.size

    @cached_property
    def starts(self) -> Integers:
        """Where each move's entries begin, and last the number of entries."""
        return np.bincount(self.move + 1, minlength=self.moves + 1).cumsum(dtype=np.int32)

    @property
    def known(self) -> Flags:
        """The moves that have entries, with a row for each action."""
        return np.asarray(np.diff(self.starts) > 0).reshape(len(self.actions), -1)

    def chances(self) -> Floats:
        return np.asarray(self.weight / totals(self.move, self.weight)[self.move])

    @cached_property
    def groups(self) -> Integers:
        if self.group is not None:
            return self.group
        firsts = self.starts[:-1][self.known.ravel()]
        weight = np.where(self.cell < 0, 0, self.weight)
        top = np.maximum.reduceat(weight, firsts).repeat(np.diff(firsts, append=len(weight)))
        tops = np.flatnonzero(weight == top)
        groups = np.zeros(len(weight), dtype=np.int8)
        groups[tops[np.diff(self.move[tops], prepend=-1) > 0]] = LIKELIEST
        return groups

    def keys(self) -> Integers:
        """Each entry's move and next cell as one number. They ascend."""
        return self.move.astype(np.int64) * (self.space.size + 1) + self.cell + 1

    def changes(self) -> Integers:
        """For each entry, a number that says only how it changes each variable. Off the grid is -1."""
        return np.where(self.cell < 0, -1, change_between(self.space, self.move % self.space.size, self.cell))

    def boxes(self) -> Integers:
        """The lowest and the highest codes of each entry. Those of an entry with no cell mean nothing."""
        ends = self.cell, self.cell if self.last is None else self.last
        return np.array([self.space.codes(np.maximum(cells, 0)) for cells in ends], dtype=np.int32)

    def lists(self, move: int, cell: int) -> bool:
        if self.hulls is None:
            return bool(((self.move == move) & (self.cell == cell)).any())
        codes = self.space.codes(np.array([cell]))[:, 0]
        return bool(((self.hulls.low[:, move] <= codes) & (codes <= self.hulls.high[:, move])).all())

    def taken(self, entries: Integers | Flags) -> Odds:
        return replace(
            self,
            move=self.move[entries],
            cell=self.cell[entries],
            ends=self.ends[entries],
            weight=self.weight[entries],
            limits=self.limits and (self.limits[0][entries], self.limits[1][entries]),
            group=None if self.group is None else self.group[entries],
            last=None if self.last is None else self.last[entries],
        )

    def joined(
        self,
        move: Integers,
        cell: Integers,
        *,
        ends: Any,
        weight: Any,
        limits: tuple[Any, Any],
        group: Any = 0,
    ) -> Odds:
        """With these entries too. Each of the other arguments may be one value for all of them."""

        def both(old: Any, new: Any) -> Any:
            return np.concatenate([old, np.broadcast_to(new, len(move)).astype(old.dtype)])

        odds = replace(
            self,
            move=both(self.move, move),
            cell=both(self.cell, cell),
            ends=both(self.ends, ends),
            weight=both(self.weight, weight),
            limits=self.limits and (both(self.limits[0], limits[0]), both(self.limits[1], limits[1])),
            group=None if self.group is None else both(self.group, group),
            last=None,
            hulls=None,
        )
        return odds.taken(np.argsort(odds.keys(), kind="stable"))

    def support(self) -> Transitions:
        """The outcomes that were listed or seen."""
        if self.hulls is not None:
            return replace(self.hulls, actions=self.actions)
        return Outcomes.support(self if self.limits is None else self.taken(self.weight > 0))

    def for_actions(self, rows: list[int], actions: tuple[State, ...]) -> Odds:
        """The same odds for only these of the actions, in this order. A row past the last is unknown."""
        if rows == list(range(len(self.actions))):
            return replace(self, actions=actions)
        size = self.space.size
        begins, ends = (np.searchsorted(self.move, (np.array(rows) + side) * size) for side in (0, 1))
        odds = self.taken(ranges(begins, ends))
        move = odds.move % size + np.arange(len(rows)).repeat(ends - begins) * size
        return replace(odds, actions=actions, move=move, hulls=self.hulls and self.hulls.for_actions(rows))


def change_between(space: StateSpace, before: Integers, after: Integers) -> Integers:
    sizes = np.array(space.shape)[:, None]
    steps = space.codes(np.maximum(after, 0)) - space.codes(before) + sizes - 1
    return np.asarray(np.ravel_multi_index(tuple(steps), tuple(2 * sizes[:, 0] - 1)))


def steps_of(space: StateSpace, changes: Integers) -> Integers:
    """How far these changes move each variable, with one row for each axis."""
    sizes = np.array(space.shape)
    return np.asarray(np.unravel_index(np.maximum(changes, 0), tuple(2 * sizes - 1)) - sizes[:, None] + 1)


def changed(space: StateSpace, cells: Integers, changes: Integers) -> Integers:
    """Where each change leads from its cell, or -1 if that is off the grid."""
    codes = space.codes(cells) + steps_of(space, changes)
    inside = ((codes >= 0) & (codes < np.array(space.shape)[:, None])).all(axis=0) & (changes >= 0)
    return np.where(inside, space.cells(codes * inside), -1)


def totals(index: Integers, amounts: Floats | Flags, size: int = 0) -> Floats:
    """The sum of the amounts at each index."""
    return np.bincount(index, amounts, size).astype(np.float64, copy=False)
