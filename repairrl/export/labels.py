"""The numbers by which C turns a reading into the code that the runtime gives it."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from repairrl.errors import InputError
from repairrl.variables import Grid, Sensor, Variable, plain

LEAST_INT, MOST_INT = -(2**31), 2**31 - 1
_MOST_SCALE = 10**22
"""The greatest power of ten that is a double."""


class Scale(NamedTuple):
    """A variable's `low` and `high` value. Cell k begins at `(first + k * step) / scale`."""

    first: int
    step: int
    scale: int
    low: float
    high: float


def scale_of(variable: Variable) -> Scale:
    values = variable.values
    if not isinstance(values, Grid):
        base = values[0] if isinstance(values, range) else 0
        if base < 0 or base + len(values) - 1 > MOST_INT:
            raise InputError(
                f"This shield cannot be exported: {variable.name} must lie from 0 to {MOST_INT:,}."
            )
        return Scale(base, 1, 1, base, base + len(values) - 1)
    if values.whole_numbers[2] > _MOST_SCALE:
        raise InputError(
            f"This shield cannot be exported: the cells of {variable.name} have edges of over 22 decimals, "
            "which C cannot compute exactly. Use a smaller unit."
        )
    return Scale(*values.whole_numbers, values.low, values.high)


def taken(variable: Variable, sensor: Sensor, kind: type[Any]) -> tuple[Any, Any]:
    """The least and the greatest reading that is not refused, as `int`, `np.float32` or `np.float64`."""
    *_, low, high = scale_of(variable)
    noise = 0 if isinstance(variable.values, tuple) else math.inf if sensor.outliers else sensor.noise

    def is_taken(reading: Any, sign: int) -> bool:
        number, end = plain(reading), high if sign > 0 else low
        is_end = kind is np.float32 and variable.kind == "real" and number == float(np.float32(end))
        return is_end or bool(sign * (number - end) <= noise)

    if kind is int:
        reach = math.floor(min(noise, 2**32))
        return max(int(low) - reach, LEAST_INT), min(int(high) + reach, MOST_INT)
    return -_last(kind, lambda x: is_taken(-x, -1)), _last(kind, lambda x: is_taken(x, 1))


def _last(kind: type[Any], holds: Callable[[Any], bool]) -> Any:
    """The greatest float for which a test holds, which holds for all lesser ones too."""
    whole = np.dtype(f"i{np.dtype(kind).itemsize}").type
    infinity = int(kind(math.inf).view(whole))
    sign = 1 if holds(kind(0)) else -1
    # Floats of one sign are in the order of their bits.
    turn = bisect_left(
        range(infinity + 1), True, key=lambda n: holds(sign * whole(n).view(kind)) != (sign > 0)
    )
    return sign * whole(turn - (sign > 0)).view(kind)


def slips(variable: Variable) -> list[bool]:
    """For each edge, whether its nearest float32 counts as below it. That takes over six digits."""
    if not isinstance(variable.values, Grid):
        return []
    return [plain(np.float32(edge)) < edge for edge in variable.values]
