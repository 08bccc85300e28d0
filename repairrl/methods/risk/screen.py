"""A quick proof that the drift test would find nothing, which is nearly always so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from repairrl.methods.risk.odds import Odds
from repairrl.models.transitions import Floats, Integers

MOST_ENTRIES = 1 << 14
"""With more, a pass over all the patterns takes longer than the test, which visits only the moves tried."""

# The first keeps logarithms finite. The second is far above what that and rounding take off the evidence.
_FLOOR, _MARGIN = 1e-6, 0.01


class Screen:
    """Keeps running totals of the slips seen and due in every pattern, so that a window is one difference.

    `slips` are all the odds' slips, with limits. Each has its `share` of the steps with its key, and a column
    in `places` with its patterns. `levels` has the level of each pattern.
    """

    def __init__(self, slips: Odds, share: Floats, places: Integers, levels: Floats) -> None:
        self._slips, self._keys, self._share = slips, slips.keys(), share
        self._levels, self._kinds = levels - _MARGIN, len(places)
        self._places = (places.T.ravel() + len(levels) * np.arange(3)[:, None]).ravel()
        self._batches, self._totals = 0, {0: np.zeros(3 * len(levels))}

    def add(self, keys: Integers, times: Floats, lengths: Sequence[int]) -> None:
        """Take a batch's counts. Later windows begin where those of these `lengths` in batches do now."""
        slips, total = self._slips, self._totals[self._batches]
        assert slips.limits is not None
        if len(keys):
            at = keys.searchsorted(self._keys)
            seen = (keys.take(at, mode="clip") == self._keys) * times.take(at, mode="clip") * self._share
            trials = np.bincount(keys // (slips.space.size + 1), times, slips.moves).take(slips.move)
            amounts = np.concatenate([seen, trials * slips.limits[0], trials * slips.limits[1]])
            total = total + np.bincount(self._places, amounts.repeat(self._kinds), len(total))
        self._batches += 1
        kept = {self._batches - length for length in lengths} & self._totals.keys()
        self._totals = {batch: self._totals[batch] for batch in kept} | {self._batches: total}

    def clears(self, length: int, surcharge: float) -> bool:
        """Whether no pattern passes its level by the `surcharge` in the latest so many batches.

        The evidence here is that of the best of all ratios, and so at least that of the test's own.
        """
        if (before := self._totals.get(self._batches - length)) is None:
            return False
        seen, least, most = np.maximum(self._totals[self._batches] - before, _FLOOR).reshape(3, -1)
        due = np.minimum(np.maximum(seen, least), most)
        excess: Any = seen * np.log(seen / due) - seen + due - self._levels
        return not np.count_nonzero(~(excess < surcharge))
