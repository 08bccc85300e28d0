"""A model's odds: known exactly, or known to lie in intervals."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.fixpoint import ranges
from repairrl.models.risk.intervals import expected_counts, unseen_chance
from repairrl.models.transitions import Flags, Floats, Integers, Outcomes, StateSpace, Transitions
from repairrl.variables import State, format_value

Pool = Callable[[State], Hashable]

LIKELIEST = -1
"""The group of each move's likeliest outcome in the original model. The other outcomes are its *slips*."""


@dataclass(frozen=True, eq=False)
class Odds:
    """Each *entry* is one outcome of one move, in the order of the moves and then of the cells.

    An entry's chance is its share of its move's `weight`. With `limits`, that is only the best guess, and
    the chance lies between the two. A `cell` of -1 is off the grid, or an outcome that was never seen.
    After a repair, `group` has a number above 0 for the entries that were estimated together, or `LIKELIEST`.
    """

    space: StateSpace
    actions: tuple[State, ...]
    move: Integers
    cell: Integers
    ends: Flags
    weight: Floats
    limits: tuple[Floats, Floats] | None = None
    group: Integers | None = None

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

    def taken(self, entries: Integers | Flags) -> Odds:
        limits = self.limits and (self.limits[0][entries], self.limits[1][entries])
        columns = (self.move[entries], self.cell[entries], self.ends[entries], self.weight[entries])
        return Odds(
            self.space, self.actions, *columns, limits, None if self.group is None else self.group[entries]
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

        odds = Odds(
            self.space,
            self.actions,
            both(self.move, move),
            both(self.cell, cell),
            both(self.ends, ends),
            both(self.weight, weight),
            self.limits and (both(self.limits[0], limits[0]), both(self.limits[1], limits[1])),
            None if self.group is None else both(self.group, group),
        )
        return odds.taken(np.argsort(odds.keys(), kind="stable"))

    def support(self) -> Transitions:
        """The outcomes that were listed or seen."""
        listed = self if self.limits is None else self.taken(self.weight > 0)
        columns = (listed.move, listed.cell, listed.ends, listed.weight)
        return Outcomes(self.space, self.actions, *columns, counted=False).support()

    def for_actions(self, rows: list[int], actions: tuple[State, ...]) -> Odds:
        """The same odds for only these of the actions, in this order. A row past the last is unknown."""
        if rows == list(range(len(self.actions))):
            return replace(self, actions=actions)
        size = self.space.size
        begins, ends = (np.searchsorted(self.move, (np.array(rows) + side) * size) for side in (0, 1))
        odds = self.taken(ranges(begins, ends))
        return replace(
            odds, actions=actions, move=odds.move % size + np.arange(len(rows)).repeat(ends - begins) * size
        )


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


def described(values: State) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())


def odds_of(outcomes: Outcomes, confidence: float, pool: Pool | None = None) -> Odds:
    """A table's own odds, or intervals around counts that all hold together with this confidence."""
    if outcomes.merged:
        raise InputError(
            "A bound on risk needs one set of odds for each state and action, but the labels give two states "
            "or two actions of the table the same values. Add a variable that tells them apart."
        )
    odds = Odds(
        outcomes.space, outcomes.actions, outcomes.move, outcomes.cell, outcomes.ends, outcomes.weight
    )
    if not outcomes.counted:
        return odds
    pools = np.arange(odds.space.size) if pool is None else _pools(odds.space, pool)
    return _estimated(odds, pools, 1 - confidence)


def _pools(space: StateSpace, pool: Pool) -> Integers:
    """For each cell, the first cell of its pool."""
    first: dict[Hashable, int] = {}
    found = []
    for cell in range(space.size):
        key = pool(space.state(cell))
        if not isinstance(key, Hashable):
            raise InputError(f"A pool's key must be hashable, such as a number or a tuple, not {key!r}.")
        found.append(cell if key is None else first.setdefault(key, cell))
    return np.array(found)


def _estimated(counted: Odds, pools: Integers, error: float) -> Odds:
    """Count each change within each pool, and give the pool's intervals to all of its moves."""
    space, size = counted.space, counted.space.size
    pool_of = (np.arange(len(counted.actions))[:, None] * size + pools).ravel()
    # Every tried move gets an entry off the grid, which also stands for what was never seen.
    tried = np.unique(pool_of[counted.move])
    pairs = [np.append(pool_of[counted.move], tried), np.append(counted.changes(), np.full(len(tried), -1))]
    order = np.lexsort(pairs[::-1])
    fresh = np.diff(np.array(pairs)[:, order], prepend=-2).any(axis=0)
    place = np.empty_like(order)
    place[order] = fresh.cumsum() - 1
    pool, change = (each[order][fresh] for each in pairs)
    place = place[: len(counted.move)]
    counts = totals(place, counted.weight, len(pool))
    trials, kinds = totals(pool, counts)[pool], totals(pool, counts > 0)[pool]

    # The error is shared among every pool and outcome that could have come up, not only those that did.
    share = error / 2 / (len(counted.actions) * len(np.unique(pools)))
    low, high = (due / trials for due in expected_counts(counts, share / (size + 1)))
    high = np.where(counts > 0, high, 0) + (change < 0) * unseen_chance(trials, kinds, share)
    high = np.minimum(high, 1)
    _check_alike(counted, low[place], high[place], error)

    begins, stops = (np.searchsorted(pool, pool_of, side) for side in ("left", "right"))
    move, source = np.arange(counted.moves).repeat(stops - begins), ranges(begins, stops)
    cell = changed(space, move % size, change[source])
    ends = np.isin(cell, counted.cell[counted.ends])
    limits = low[source], high[source]
    odds = Odds(space, counted.actions, move, cell, ends, (counts / trials)[source], limits)
    return odds.taken(np.lexsort((cell, move)))


def _check_alike(counted: Odds, low: Floats, high: Floats, error: float) -> None:
    """Refuse pools that the counts themselves refute."""
    trials = totals(counted.move, counted.weight)[counted.move]
    least, most = expected_counts(counted.weight, error / len(trials))
    for entry in np.flatnonzero((least > high * trials) | (most < low * trials)):
        action, cell = divmod(int(counted.move[entry]), counted.space.size)
        after = described(counted.space.state(counted.cell[entry])) if counted.cell[entry] >= 0 else "no cell"
        raise InputError(
            f"The state {described(counted.space.state(cell))} does not behave like the rest of its pool: "
            f"{described(counted.actions[action])} led from it to {after} in {counted.weight[entry]:,.0f} of "
            f"{trials[entry]:,.0f} steps, where the pool has a chance of {low[entry]:.1%} to "
            f"{high[entry]:.1%} of that change. Give it a key of its own."
        )
