"""Least risks: for each cell, a proved upper bound on the least chance of ever breaking a safety guarantee.

The proof is the same whichever method found the bounds: in each cell, the mean of the bounds after its safest
move is at most its own bound. Then the bounds are a supermartingale under those moves, and 1 at each breach.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from repairrl.errors import LimitError
from repairrl.methods.risk.filter import ROUNDING, TINY
from repairrl.methods.risk.iteration import least_fixpoint
from repairrl.methods.risk.means import Means
from repairrl.methods.risk.odds import Odds
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Floats, Integers

MAX_RISKS = 120_000_000

_SCALE = 2.0**990


@dataclass(frozen=True, eq=False)
class LeastRisks:
    """A column for each cell, and a row for each number of steps left from 1 on, or one row for ever.

    `safest` is an action that attains `least`. A `breached` cell has no action that keeps the guarantees, so
    to arrive there counts as 1. Its `least` is the risk of one more breach after this one. `usable` has the
    known moves that break nothing needlessly, and `after` each move's least risk on an episode's first step.
    """

    least: Floats
    safest: Integers
    breached: Flags
    usable: Flags
    after: Floats


def check_horizon(horizon: int | None, size: int) -> None:
    if (horizon or 1) * size > MAX_RISKS:
        raise LimitError(
            f"A horizon of {horizon:,} steps on {size:,} cells is past the limit of {MAX_RISKS:,} steps "
            f"times cells, and would take {(horizon or 1) * size * 9 / 1e9:,.1f} GB. Use a shorter horizon "
            "or wider cells."
        )


def least_risks(odds: Odds, safe: Flags, horizon: int | None) -> LeastRisks:
    """`safe` has the moves that keep the guarantees on their own step, with a row for each action."""
    size, actions = odds.space.size, len(odds.actions)
    check_horizon(horizon, size)
    breached = ~np.asarray(safe.any(axis=0))
    usable = odds.known & (safe | breached)
    boxes = _Boxes(odds, breached)
    means = _means(odds, usable, boxes)
    least = np.empty((horizon or 1, size))
    safest = np.empty(least.shape, dtype=np.int8 if actions <= 127 else np.int32)
    values = boxes.valued(np.zeros(size))
    if horizon is None and odds.last is not None:  # Boxes are counted, so each step has some risk.
        values = boxes.valued(np.ones(size))
        least[0], safest[0] = _best(means, values, usable)
    elif horizon is None:
        values[:size], safest[0] = least_fixpoint(means, usable, np.flatnonzero(~breached))
        cells = np.flatnonzero(breached)
        rows = means.rows((np.arange(actions)[:, None] * size + cells).ravel())
        least[0] = values[:size]
        least[0, cells], safest[0, cells] = _best(rows, values, usable[:, cells])
    for left in range(horizon or 0):
        if left:
            values = boxes.valued(least[left - 1])
        least[left], safest[left] = _best(means, values, usable)
    return LeastRisks(least, safest, breached, usable, means.above(values).reshape(usable.shape))


def move_risks(odds: Odds, usable: Flags, breached: Flags) -> Callable[[Floats], Floats]:
    """From each cell's least risk to that after each move, with a row for each action."""
    boxes = _Boxes(odds, breached)
    means = _means(odds, usable, boxes)
    return lambda least: _unscaled(means.above(boxes.valued(least) * _SCALE)).reshape(usable.shape)


class _Boxes:
    """The columns that entries lead to: the cells, a breach, a safe end, and then each distinct box."""

    def __init__(self, odds: Odds, breached: Flags) -> None:
        self._space, self._breached = odds.space, breached
        size = odds.space.size
        self.columns = np.where(odds.ends, np.int32(size + 1), odds.cell.astype(np.int32, copy=False))
        self.columns[(odds.cell < 0) | breached[odds.cell]] = size
        self._extents: list[tuple[Integers, Integers]] = []
        self.count = size + 2
        if odds.last is not None:
            wide = odds.last > odds.cell
            extents = (odds.last - odds.cell)[wide].astype(np.int64)
            boxes, place = np.unique(extents * size + odds.cell[wide], return_inverse=True)
            self.columns[wide], self.count = size + 2 + place, size + 2 + len(boxes)
            extents, begins = np.unique(boxes // size, return_index=True)
            self._extents = list(
                zip(odds.space.codes(extents).T, np.split(boxes % size, begins)[1:], strict=True)
            )

    def valued(self, risks: Floats) -> Floats:
        """What each column is worth, if the cells have these risks. A box is worth its worst cell."""
        parts = [risks, np.array([1.0, 0.0])]
        if self._extents:
            from scipy.ndimage import maximum_filter

            grid = np.where(self._breached, 1, risks).reshape(self._space.shape)
            for extent, firsts in self._extents:
                lengths = extent.astype(int) + 1
                parts.append(maximum_filter(grid, lengths, origin=-(lengths // 2)).ravel()[firsts])
        return np.concatenate(parts)


def _best(means: Means, values: Floats, usable: Flags) -> tuple[Floats, Integers]:
    """Each cell's least mean, and its action. The values are scaled up, so that no product underflows."""
    rows = means.above(values * _SCALE).reshape(usable.shape)
    rows[~usable] = np.inf
    least, safest = rows[0], np.zeros(usable.shape[1], dtype=np.int32)
    for action in range(1, len(rows)):  # This is several times as fast as argmin along the short axis.
        safest += (action - safest) * (rows[action] < least)
        np.minimum(least, rows[action], out=least)
    return _unscaled(least), safest


def _unscaled(risks: Floats) -> Floats:
    return np.where(risks > 0, np.clip(risks, TINY * _SCALE, _SCALE) / _SCALE, 0)


def _means(odds: Odds, usable: Flags, boxes: _Boxes) -> Means:
    """A move that cannot be used leads to a breach."""
    size, used, target = odds.space.size, usable.ravel(), boxes.columns
    columns = [odds.chances()] if odds.limits is None else list(odds.limits)
    starts = odds.starts
    if not used.all():
        lengths = np.where(used, np.diff(starts), 1)
        entries = ranges(np.where(used, starts[:-1], 0), np.where(used, starts[1:], 1))
        starts = np.append(0, lengths.cumsum()).astype(np.int32)
        target, columns = target[entries], [column[entries] for column in columns]
        target[starts[:-1][~used]] = size
        for column in columns:
            column[starts[:-1][~used]] = 1
    *low, high = (csr_array((column, target, starts), shape=(odds.moves, boxes.count)) for column in columns)
    # Twice the runtime's margin, so that moves which tie with the safest cost nothing there.
    return Means(high, low[0] if low else None, 2 * (int(np.diff(starts).max()) + 4) * ROUNDING)
