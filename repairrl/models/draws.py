"""A random generator that looks for a simulator's worst cases.

A sure shield needs everything that can happen, not how often it does. Fair draws seldom come near the ends of
a range, and never near the ends of two at once. So while a model is sampled, the common methods of the
generator follow a plan: first every combination of their ends, then values spread evenly between them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from repairrl.models.transitions import Floats

NORMAL_DEVIATIONS = 4
"""Where a normal distribution is taken to end."""

_QUANTILES = np.linspace(0, 1, 257)
_DEVIATIONS = [-NORMAL_DEVIATIONS, *map(NormalDist().inv_cdf, _QUANTILES[1:-1]), NORMAL_DEVIATIONS]
_BELOW_ONE = math.nextafter(1, 0)


class PlannedGenerator(np.random.Generator):
    """Each draw has a position from 0 to 1 in its range, which is the same for all the states of one call.

    A draw that the plan lacks, or gives as NaN, is at an end for half of the states, and fair for the rest.
    `levels` notes how many values each draw of the last call could take, with 0 for a continuum.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__(np.random.PCG64(list(seed)))
        self.follow((), 0)

    def follow(self, plan: Sequence[float], states: int) -> None:
        """Begin a call of the simulator on so many states."""
        self._plan, self._states = plan, states
        self.levels: list[int] = []

    def scattered(self, size: Any) -> Floats:
        """Positions of which a quarter are at each end."""
        return np.asarray(np.clip(2 * super().random(size) - 0.5, 0, 1))

    def _positions(self, size: Any, levels: int, *parameters: Any) -> Any:
        """An array whose axes other than that of the states are separate draws."""
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else np.broadcast_shapes(size)
        positions = np.empty(shape)
        if not positions.size:
            self.levels.append(levels)
            return positions
        along = shape.index(self._states if self._states in shape else max(shape)) if shape else 0
        rows = np.moveaxis(positions, along, -1) if shape else positions[None]
        for draw in np.ndindex(rows.shape[:-1]):
            planned = self._plan[len(self.levels)] if len(self.levels) < len(self._plan) else math.nan
            rows[draw] = self.scattered(rows.shape[-1]) if math.isnan(planned) else planned
            self.levels.append(levels)
        positions *= _BELOW_ONE
        return positions[()]

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if out is not None or np.dtype(dtype) != np.float64:
            return super().random(size, dtype, out)
        return self._positions(size, 0)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + np.subtract(high, low) * self._positions(size, 0, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * np.interp(self._positions(size, 0, loc, scale), _QUANTILES, _DEVIATIONS)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        return (
            self.normal(size=size).astype(dtype) if out is None else super().standard_normal(size, dtype, out)
        )

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        count = np.subtract(high, low, dtype=np.float64) + endpoint
        if not np.all((count > 0) & (count < 1 << 52)):
            return super().integers(low, high, size, dtype, endpoint)
        positions = self._positions(size, int(count.max(initial=1)), count)
        return (low + np.floor(positions * count).astype(np.int64)).astype(dtype)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        if not replace or np.ndim(a) > 1:
            return np.random.Generator(self.bit_generator).choice(a, size, replace, p, axis, shuffle)
        options = np.asarray(a) if np.ndim(a) else np.arange(a)
        options = options if p is None else options[np.asarray(p) > 0]
        return options[self.integers(len(options), size=size)]
