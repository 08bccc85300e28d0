"""Lines that enclose an activation on an interval of its argument."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from repairrl.verify.network import Floats


class Lines(NamedTuple):
    """`below * z + floor <= activation(z) <= above * z + ceiling`, up to rounding, with slopes in [0, 1]."""

    below: Floats
    floor: Floats
    above: Floats
    ceiling: Floats


def enclose(low: Floats, high: Floats, tanhs: int) -> Lines:
    """For each `z` from `low` to `high`. The first `tanhs` columns are tanh, and the others ReLU."""
    if not tanhs:
        return _relu(low, high)
    if tanhs == low.shape[1]:
        return _tanh(low, high)
    parts = zip(_tanh(low[:, :tanhs], high[:, :tanhs]), _relu(low[:, tanhs:], high[:, tanhs:]), strict=True)
    return Lines(*map(np.hstack, parts))


def _relu(low: Floats, high: Floats) -> Lines:
    """The chord above. Below, any slope from 0 to 1 is valid.

    Slope 1 leaves the smaller area once most of the interval is positive. But it also passes on the looseness
    of earlier layers, which slope 0 does not, so it is taken only when it is clearly better.
    """
    under, over = np.maximum(-low, 0), np.maximum(high, 0)
    above = over / np.maximum(over + under, np.finfo(float).smallest_subnormal)
    return Lines((over > 2 * under).astype(float), np.zeros(low.shape), above, above * under)


def _tanh(low: Floats, high: Floats) -> Lines:
    """Two lines parallel to the chord.

    Whatever the slope s, `tanh(z) - s * z` is extreme at an end, or where tanh has that slope: it has a
    maximum at some `turn >= 0` and a minimum at `-turn`. So an inexact slope costs tightness and no more.
    """
    first, last = np.tanh(low), np.tanh(high)
    slope = np.fmin(np.fmax((last - first) / (high - low), 1e-300), 1)
    height = np.sqrt(1 - slope)
    turn = np.log((1 + height) / np.sqrt(slope))
    peak = height - slope * turn
    first -= slope * low
    last -= slope * high
    floor, ceiling = np.minimum(first, last), np.maximum(first, last)
    np.maximum(ceiling, peak, out=ceiling, where=(low <= turn) & (turn <= high))
    np.minimum(floor, -peak, out=floor, where=(low <= -turn) & (-turn <= high))
    return Lines(slope, floor, slope, ceiling)
