"""From a table's probabilities, or from counts, to odds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.methods.risk.intervals import expected_counts, unseen_chance
from repairrl.methods.risk.odds import Odds, changed, totals
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Floats, Integers, Outcomes, Transitions
from repairrl.runtime.labels import described


def odds_of(outcomes: Outcomes, confidence: float, pools: Integers | None = None) -> Odds:
    """A table's own odds, or intervals around counts that all hold together with this confidence.

    `pools` has, for each cell, the first cell of its pool.
    """
    columns = outcomes.move, outcomes.cell, outcomes.ends, outcomes.weight
    odds = Odds(outcomes.space, outcomes.actions, *columns, last=outcomes.last)
    if not outcomes.counted:
        return replace(odds, limits=outcomes.limits, chosen=outcomes.limits is not None)
    size = odds.space.size
    pool_of = np.arange(len(odds.actions))[:, None] * size + (np.arange(size) if pools is None else pools)
    if outcomes.hulls is None:
        return _cell_odds(odds, pool_of.ravel(), 1 - confidence)
    return _box_odds(odds, outcomes.hulls, pool_of.ravel(), 1 - confidence)


@dataclass(frozen=True, eq=False)
class _Estimates:
    """The odds of each move's `change`s, from its pool. Each tried move's first is -1: off the grid.

    `unseen` is the most that the chance of all changes that its pool never made can be.
    """

    move: Integers
    change: Integers
    guess: Floats
    low: Floats
    high: Floats
    unseen: Floats


def _estimates(
    counted: Odds, changes: Integers, pool_of: Integers, possible: float, error: float, *, apart: bool
) -> _Estimates:
    """Count each of so many `possible` changes within each pool, and give its intervals to all its moves.

    What was never seen counts as off the grid, unless it is kept `apart`.
    """
    tried = np.unique(pool_of[counted.move])
    pairs = [np.append(pool_of[counted.move], tried), np.append(changes, np.full(len(tried), -1))]
    order = np.lexsort(pairs[::-1])
    fresh = np.diff(np.array(pairs)[:, order], prepend=-2).any(axis=0)
    place = np.empty_like(order)
    place[order] = fresh.cumsum() - 1
    pool, change = (each[order][fresh] for each in pairs)
    place = place[: len(counted.move)]
    counts = totals(place, counted.weight, len(pool))
    trials, kinds = totals(pool, counts)[pool], totals(pool, counts > 0)[pool]

    # The error is shared among every pool and outcome that could have come up, not only those that did.
    share = error / 2 / len(np.unique(pool_of))
    low, high = (due / trials for due in expected_counts(counts, share / possible))
    unseen = unseen_chance(trials, kinds, share / (1 + apart))
    if apart:
        off = change < 0
        low[off], high[off] = (due / trials[off] for due in expected_counts(counts[off], share / 2))
    else:
        high = np.where(counts > 0, high, 0) + (change < 0) * unseen
    high = np.minimum(high, 1)
    _check_alike(counted, low[place], high[place], error)

    begins, stops = (np.searchsorted(pool, pool_of, side) for side in ("left", "right"))
    move, source = np.arange(counted.moves).repeat(stops - begins), ranges(begins, stops)
    return _Estimates(move, change[source], *(each[source] for each in (counts / trials, low, high, unseen)))


def _cell_odds(counted: Odds, pool_of: Integers, error: float) -> Odds:
    space = counted.space
    found = _estimates(counted, counted.changes(), pool_of, space.size + 1, error, apart=False)
    cell = changed(space, found.move % space.size, found.change)
    ends = np.isin(cell, counted.cell[counted.ends])
    odds = Odds(space, counted.actions, found.move, cell, ends, found.guess, (found.low, found.high))
    return odds.taken(np.lexsort((cell, found.move)))


def _box_odds(counted: Odds, hulls: Transitions, pool_of: Integers, error: float) -> Odds:
    """A box that was never seen is within the hull, or else it was counted as off the grid."""
    space, size = counted.space, counted.space.size
    assert counted.last is not None
    sources = space.codes(hulls.move % size)
    low, high = hulls.low - sources, hulls.high - sources
    np.minimum.at(low.T, pool_of, low.T.copy())
    np.maximum.at(high.T, pool_of, high.T.copy())
    low, high = (
        np.clip(ends[:, pool_of] + sources, -1, np.array(space.shape, dtype=ends.dtype)[:, None])
        for ends in (low, high)
    )
    boxes = ((high - low + 1.0) * (high - low + 2) / 2).prod(axis=0).max()

    # A box's change is that of its first cell, with its extent, which is a number of cells.
    corners, corner = np.unique(counted.changes(), return_inverse=True)
    changes = np.where(counted.cell < 0, -1, corner.astype(np.int64) * size + counted.last - counted.cell)
    found = _estimates(counted, changes, pool_of, boxes, error, apart=True)
    corner, extent = np.divmod(np.maximum(found.change, 0), size)
    cell = changed(space, found.move % size, np.where(found.change < 0, -1, corners[corner]))
    last = space.cells_or_outside(space.codes(np.maximum(cell, 0)) + space.codes(extent))

    firsts = np.flatnonzero(found.change < 0)

    def with_hulls(column: Any, hull: Any) -> Any:
        return np.insert(column, firsts + 1, hull)

    move = with_hulls(found.move, found.move[firsts])
    cell, last = with_hulls(cell, space.cells_or_outside(low)), with_hulls(last, space.cells_or_outside(high))
    cell, last = (np.where((cell < 0) | (last < 0), -1, each).astype(np.int32) for each in (cell, last))
    limits = with_hulls(found.low, 0), with_hulls(found.high, found.unseen[firsts])
    odds = Odds(
        space, counted.actions, move, cell, np.zeros(len(move), bool), with_hulls(found.guess, 0), limits
    )
    return replace(odds, last=last, hulls=replace(hulls, low=low, high=high))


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
