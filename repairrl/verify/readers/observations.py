"""Observations as the verifier numbers them: every number in row-major order, part after part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.verify.network import Floats

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def mapped(function: Callable[..., Any], space: spaces.Space[Any], *values: Any) -> Any:
    """A value of the space, whose arrays are `function` of each array's space and its part of the values."""
    if isinstance(space, spaces.Dict):
        return {key: mapped(function, part, *(v[key] for v in values)) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(mapped(function, *parts) for parts in zip(space.spaces, *values, strict=True))
    if not isinstance(space, _ARRAYS):
        raise InputError(f"Unsupported observation space {space}.")
    return function(space, *values)


def arrays_of(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from arrays_of(part)
    else:
        yield value


def parts_of(space: spaces.Space[Any]) -> list[Any]:
    """The spaces of its arrays, in order."""
    return list(arrays_of(mapped(lambda part: part, space)))


def size_of(space: spaces.Space[Any]) -> int:
    return sum(math.prod(part.shape) for part in parts_of(space))


def flat(space: spaces.Space[Any], value: Any) -> Floats:
    return np.concatenate([*arrays_of(mapped(lambda _, array: np.ravel(array), space, value))], dtype=float)


def split(space: spaces.Space[Any], numbers: NDArray[Any]) -> Any:
    """The value with these numbers along its last axis. Any axes before that stay."""
    start = 0

    def cut(part: Any) -> NDArray[Any]:
        nonlocal start
        piece = numbers[..., start : (start := start + math.prod(part.shape))]
        return piece.reshape((*numbers.shape[:-1], *part.shape))

    return mapped(cut, space)


def observation(space: spaces.Space[Any], point: Floats) -> Any:
    """What the environment would give for these numbers. An array of integers must not cut off a fraction."""

    def typed(part: Any, array: Floats) -> Any:
        cast = array.astype(part.dtype)
        return cast[()] if part.dtype.kind == "f" or (cast == array).all() else array.astype("f")

    return mapped(typed, space, split(space, point))


def bounds(space: spaces.Space[Any]) -> tuple[Floats, Floats]:
    """The least and the greatest value of each number."""

    def ends(part: Any) -> tuple[Any, Any]:
        if isinstance(part, spaces.Box):
            return part.low, part.high
        if isinstance(part, spaces.MultiBinary):
            return np.zeros(part.shape), np.ones(part.shape)
        return part.start, part.start + (part.n if isinstance(part, spaces.Discrete) else part.nvec) - 1

    lows, highs = zip(*map(ends, parts_of(space)), strict=True)
    return np.concatenate(lows, None, dtype=float), np.concatenate(highs, None, dtype=float)


def whole_numbers(space: spaces.Space[Any], *, boxes: bool = False) -> dict[int, tuple[int, int]]:
    """The range of each number of a discrete space, by its place. With `boxes`, of a Box of integers too."""
    counted = [
        np.full(part.shape, part.dtype.kind != "f" and (boxes or not isinstance(part, spaces.Box)))
        for part in parts_of(space)
    ]
    low, high = bounds(space)
    return {int(i): (int(low[i]), int(high[i])) for i in np.flatnonzero(np.concatenate(counted, None))}


def is_image(space: Any) -> bool:
    """Whether stable-baselines3 takes the space for one of images."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or space.dtype != np.uint8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())
