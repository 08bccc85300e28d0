"""A random generator that looks for a simulator's worst cases.

A sure shield needs everything that can happen, not how often it does. Fair draws seldom come near the ends of
a range, and never near the ends of two at once. So while a model is sampled, the common methods of the
generator follow a plan: first every combination of their ends, then values spread evenly between them.
The test of the model draws fairly instead, and notes what it drew, so that a miss can become a plan.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from repairrl.models.transitions import Floats, Integers

NORMAL_DEVIATIONS = 4
"""How far a plan goes into a normal distribution, until a fair draw has been seen to go further."""

_QUANTILES = np.linspace(0, 1, 257)
_DEVIATIONS = [-NORMAL_DEVIATIONS, *map(NormalDist().inv_cdf, _QUANTILES[1:-1]), NORMAL_DEVIATIONS]
BELOW_ONE = math.nextafter(1, 0)


class PlannedGenerator(np.random.Generator):
    """Each draw has a position from 0 to 1 in its range: one for all states of a call, or an array.

    A draw that the plan lacks, or gives as NaN, is at an end for half of the states, and fair for the rest.
    `levels` notes how many values each draw of the last call could take, with 0 for a continuum.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__(np.random.PCG64(list(seed)))
        self.follow((), 0)

    def follow(self, plan: Sequence[Any], states: int) -> None:
        """Begin a call of the simulator on so many states."""
        self._plan, self._states = plan, states
        self.levels: list[int] = []

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return np.random.default_rng(super().integers(1 << 62)).spawn(n_children)

    def scattered(self, size: Any) -> Floats:
        """Positions of which a quarter are at each end."""
        return np.asarray(2 * super().random(size) - 0.5).clip(0, 1)

    def _positions(self, size: Any, levels: int, *parameters: Any) -> Any:
        """An array whose axes other than that of the states are separate draws."""
        if size is None and not any(map(np.ndim, parameters)):
            return self._next(1, levels)[0]
        if isinstance(size, int) and size:
            return self._next(size, levels)
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else np.broadcast_shapes(size)
        positions = np.empty(shape)
        if not positions.size:
            self.levels.append(levels)
            return positions
        along = shape.index(self._states if self._states in shape else max(shape)) if shape else 0
        rows = np.moveaxis(positions, along, -1) if shape else positions[None]
        for draw in np.ndindex(rows.shape[:-1]):
            rows[draw] = self._next(rows.shape[-1], levels)
        return positions[()]

    def _next(self, size: int, levels: int) -> Floats:
        """The positions of one draw."""
        planned = self._plan[len(self.levels)] if len(self.levels) < len(self._plan) else math.nan
        self.levels.append(levels)
        if isinstance(planned, np.ndarray):
            return (planned if len(planned) == size else self._unplanned(size)) * BELOW_ONE
        return (
            self._unplanned(size) * BELOW_ONE if math.isnan(planned) else np.full(size, planned * BELOW_ONE)
        )

    def _unplanned(self, size: int) -> Floats:
        return self.scattered(size)

    def _deviations(self, positions: Floats) -> Any:
        return np.interp(positions, _QUANTILES, _DEVIATIONS)

    def _chosen(self, chances: Floats, size: Any) -> Integers:
        """Which of the options that have these chances. A plan gives a rare one as much room as any."""
        return self.integers(len(chances), size=size)  # type: ignore[no-any-return]

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if out is not None or np.dtype(dtype) != np.float64:
            return super().random(size, dtype, out)
        return self._positions(size, 0)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        width = high - low if type(low) is type(high) is float else np.subtract(high, low)
        return low + width * self._positions(size, 0, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * self._deviations(self._positions(size, 0, loc, scale))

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
        chances = np.ones(len(options)) if p is None else np.asarray(p, dtype=np.float64)
        return options[chances > 0][self._chosen(chances[chances > 0], size)]


class QuantileGenerator(PlannedGenerator):
    """A position is a quantile of the draw's own distribution, so positions that are even give fair draws.

    `spread` makes the positions that the plan lacks, and `drawn` keeps those of the last call.
    """

    def follow(self, plan: Sequence[Any], states: int, spread: Callable[[Any], Floats] | None = None) -> None:
        super().follow(plan, states)
        self._spread = spread or self.even
        self.drawn: list[Floats] = []

    def even(self, size: Any) -> Floats:
        return np.asarray(np.random.Generator.random(self, size))

    def magnified(self, size: Any) -> Floats:
        """Half are even. The others come near the ends at every scale, so that tiny chances show too."""
        positions = self.even(size)
        near = 2.0 ** (-30 * self.even(size))
        return np.where(positions < 0.25, near, np.where(positions < 0.5, 1 - near, 2 * positions - 1))

    def _unplanned(self, size: int) -> Floats:
        self.drawn.append(self._spread(size))
        return self.drawn[-1]

    def _deviations(self, positions: Floats) -> Any:
        from scipy.special import ndtri

        inside = (positions > 0) & (positions < BELOW_ONE) & (self._spread != self.magnified)
        deviations = ndtri(positions)
        return np.where(inside, deviations, np.clip(deviations, -NORMAL_DEVIATIONS, NORMAL_DEVIATIONS))[()]

    def _chosen(self, chances: Floats, size: Any) -> Integers:
        edges = chances.cumsum()
        return np.asarray(np.searchsorted(edges[:-1] / edges[-1], self._positions(size, len(edges)), "right"))
