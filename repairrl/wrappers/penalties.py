"""The price of an override, which teaches an agent not to lean on its shield."""

from __future__ import annotations

import math
from typing import Literal

Penalty = float | Literal["auto"]

_MEMORY = 5_000
"""The steps over which rewards and overrides are averaged, and in which the price can double."""
_FIRST, _TOLERATED = 1.0, 0.02
"""The first price, as such a multiple, and the share of episodes with an override at which it rests."""


class Price:
    """A fixed number, or one that is found: a multiple of the rewards' root mean square.

    An overridden action does what its replacement does, so any price above 0 makes it the worse choice. The
    size decides only whether a learner notices that. So the multiple rises while episodes have overrides.
    It stops where the penalties would be louder than the rewards, by the same measure, and drown the task.
    """

    STATE = ("_sums", "_multiple")

    def __init__(self, penalty: Penalty) -> None:
        self._fixed = None if isinstance(penalty, str) else float(penalty)
        self._sums, self._multiple = [0.0] * 4, _FIRST

    def after(self, steps: int, squares: float, overrides: int, episodes: int) -> float:
        """The price on a step of so many copies. `squares` is the sum of their squared rewards."""
        if self._fixed is not None:
            return self._fixed
        kept, news = (
            0.5 ** (steps / _MEMORY),
            (steps, squares if math.isfinite(squares) else 0, overrides, episodes),
        )
        self._sums = [kept * old + new for old, new in zip(self._sums, news, strict=True)]
        seen, squared, overridden, played = self._sums
        leaning = min(overridden / max(played, 1), 1)
        self._multiple *= 2 ** (math.tanh(leaning / _TOLERATED - 1) * steps / _MEMORY)
        self._multiple = max(_FIRST, min(self._multiple, math.sqrt(seen / max(overridden, played, 1))))
        return self._multiple * math.sqrt(squared / seen)
