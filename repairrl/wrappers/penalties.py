"""The price of an override, which teaches an agent not to lean on its shield."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.labels import as_array

Penalty = float | Literal["auto"]

_STEP = 0.01
"""For each such share of overridden steps, the price rises by the rewards' root mean square."""
_RECENCY = 3
"""A step weighs as this power of its number. No count of steps would suit both one copy and many."""


class Price:
    """A fixed number, or one that is found from the recent rewards and overrides.

    An overridden action does what its replacement does, so any price above 0 makes it the worse choice. The
    size decides only whether a learner notices that, so it follows the rewards' size, and rises with the
    share of overrides. It does not pile up over time: an agent that explores is overridden now and then for
    ever, and would learn to keep far from all that is forbidden. Nor does it rise once the penalties
    take all that the rewards give, or a safe corner would pay better than a sparse reward.
    """

    STATE = ("_steps", "_sums")

    def __init__(self, penalty: Penalty) -> None:
        self._fixed = None if isinstance(penalty, str) else float(penalty)
        self._steps, self._sums = 0, [0.0] * 4

    def of_one(self, reward: Any, is_overridden: bool) -> float:
        """The penalty for a step."""
        if self._fixed is not None:
            return self._fixed * is_overridden
        size = abs(float(reward))
        return self._after(1, size, size * size, is_overridden) * is_overridden

    def of_many(self, rewards: Any, overridden: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The penalties for a step of each copy."""
        if self._fixed is not None:
            return np.where(overridden, self._fixed, 0.0)
        sizes = np.abs(as_array(rewards), dtype=float).ravel()
        sums = float(sizes.sum()), float(sizes @ sizes), int(overridden.sum())
        return np.where(overridden, self._after(len(sizes), *sums), 0.0)

    def _after(self, steps: int, sizes: float, squares: float, overrides: int) -> float:
        news = (steps, sizes, squares, overrides) if math.isfinite(squares) else (steps, 0, 0, overrides)
        kept, self._steps = (self._steps / (self._steps + steps)) ** _RECENCY, self._steps + steps
        self._sums = [kept * old + new for old, new in zip(self._sums, news, strict=True)]
        seen, earned, squared, overridden = self._sums
        least = math.sqrt(squared / seen)
        return max(least, min(least * (1 + overridden / seen / _STEP), earned / max(overridden, 1)))
