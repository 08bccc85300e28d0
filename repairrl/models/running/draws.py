"""A random generator that holds each of a step's draws at one place in its range, step after step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.draws import BELOW_ONE, PlannedGenerator, QuantileGenerator
from repairrl.models.transitions import Floats, Integers

DEVIATIONS = 5
"""How far a normal draw goes on the first step. The sum of t such draws goes that many times their root."""
MOST_DRAWS = 64
"""The later draws of a step repeat the positions of the first so many."""
# These distributions end where so many draws do, or fewer if their parameters differ from state to state.
_MANY, _SOME = 200_000, 500
_OTHERS = {
    **dict.fromkeys(("laplace", "logistic", "gumbel"), "loc scale"),
    **dict.fromkeys(("exponential", "rayleigh"), "scale"),
    **dict.fromkeys(("weibull", "pareto", "power"), "a"),
    **dict.fromkeys(("standard_t", "chisquare"), "df"),
    **{"beta": "a b", "binomial": "n p", "gamma": "shape scale", "geometric": "p", "lognormal": "mean sigma"},
    **{"poisson": "lam", "triangular": "left mode right", "vonmises": "mu kappa", "standard_exponential": ""},
}


def fading(step: int) -> float:
    """The weights of a burst whose sum grows as that of independent draws does."""
    return math.sqrt(step + 1) - math.sqrt(step)


class HeldGenerator(QuantileGenerator):
    """Its draws are fair until it is told to `hold` them. `count` is how many the step has made so far."""

    def __init__(self) -> None:
        super().__init__([0])
        self._held: Floats | None = None
        self.step, self.count, self._fades = 0, 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldGenerator, ()

    def hold(self, positions: Floats, *, fades: bool) -> None:
        """`positions` has a row for each draw. In a batch, it has a column for each state.

        If it `fades`, bounded draws too stay at their ends only as long as independent ones might.
        """
        self._held, self._fades = positions * BELOW_ONE, fades

    @property
    def _weight(self) -> float:
        return min(1, DEVIATIONS / math.sqrt(3) * fading(self.step)) if self._fades else 1

    def release(self, seed: int) -> None:
        """Draw fairly, from a new stream."""
        self._held, self.bit_generator.state = None, np.random.PCG64(seed).state
        self.follow((), 1)

    def _positions(self, size: Any, levels: int, *parameters: Any) -> Any:
        if (held := self._held) is None:
            return super()._positions(size, levels, *parameters)
        held = 0.5 + (held - 0.5) * self._weight if self._fades else held
        if type(size) is int and held.ndim == 2 and size == held.shape[1]:
            self.count += 1
            return held[(self.count - 1) % len(held)].copy()
        shape = np.broadcast_shapes(*map(np.shape, parameters)) if size is None else np.broadcast_shapes(size)
        if held.ndim == 1:
            return self._take(held, math.prod(shape)).reshape(shape)[()]
        if held.shape[1] not in shape:
            raise InputError(
                "The simulator makes one draw for all the states that it is given, so they cannot meet "
                "different disturbances. Draw one value for each, as in rng.uniform(low, high, len(action))."
            )
        axis = shape.index(held.shape[1])
        others = shape[:axis] + shape[axis + 1 :]
        block = self._take(held, math.prod(others)).reshape(*others, -1)
        return block if axis == len(others) else block.T if len(shape) == 2 else np.moveaxis(block, -1, axis)

    def _take(self, held: Floats, count: int) -> Floats:
        self.count += count
        return held.take(np.arange(self.count - count, self.count), axis=0, mode="wrap")

    def _deviations(self, positions: Floats) -> Any:
        if self._held is None:
            return super()._deviations(positions)
        return (positions - 0.5) * (2 * DEVIATIONS * fading(self.step) / self._weight)

    def _chosen(self, chances: Floats, size: Any) -> Integers:
        """A rare option has as much room as any, but the middle is the likeliest."""
        if self._held is None:
            return super()._chosen(chances, size)
        positions = PlannedGenerator.random(self, size)
        is_middle = np.isclose(positions, 0.5)
        return np.where(is_middle, chances.argmax(), (positions * len(chances)) // 1).astype(np.int64)


def _by_quantiles(name: str, parameters: Sequence[str]) -> Callable[..., Any]:
    """A method that holds a draw at a place among many fair ones."""
    fair = getattr(np.random.Generator, name)

    @functools.lru_cache(maxsize=32)
    def sorted_draws(*numbers: float) -> Floats:
        return np.sort(fair(np.random.default_rng(0), *numbers, size=_MANY))

    def draw(self: HeldGenerator, *arguments: Any, **named: Any) -> Any:
        if self._held is None:
            return fair(self, *arguments, **named)
        given = dict(zip([*parameters, "size"], arguments, strict=False)) | named
        numbers = [given[each] for each in parameters if each in given]
        positions = self._positions(given.get("size"), 0, *numbers)
        if not any(map(np.ndim, numbers)) and [*parameters[: len(numbers)]] == [
            p for p in parameters if p in given
        ]:
            return sorted_draws(*numbers)[np.multiply(positions, _MANY).astype(np.intp)]
        given |= {"size": (_SOME, *np.shape(positions))}
        draws = np.sort(fair(np.random.default_rng(0), **given), axis=0)
        return np.take_along_axis(draws, np.multiply(positions, _SOME).astype(np.intp)[None], axis=0)[0]

    return draw


for _name, _parameters in _OTHERS.items():
    setattr(HeldGenerator, _name, _by_quantiles(_name, _parameters.split()))
