"""Linear bounds on a network over many boxes at once, by back-substitution (CROWN, DeepPoly).

Every bound holds over the reals. A sum of n products in float64 is off by at most n roundings of the sum of
their sizes, in whatever order it is taken. So the lines around each neuron are moved apart by that much of
the sizes that meet in it, which pays for all the arithmetic that is later done with those lines. Bounds on a
float32 run of the user's model are had in the same way, by moving them further.

An overflow gives NaN or an infinity, which prove nothing. Callers silence NumPy's warnings about that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.verify.engine.activations import Lines, enclose
from repairrl.verify.network import FLOAT32_TANH_ERROR, Floats, Layer, Network

Indices = NDArray[np.intp]

# Rounding this large comes from sums that may overflow float32.
_FLOAT32_OVERFLOW = 1e30
# Rows are substituted in blocks of about this many numbers, which stay in the processor's cache.
_BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class Rows:
    """Linear functions of a network's inputs and outputs. The last axis of the factors runs over those."""

    of_inputs: Floats
    of_outputs: Floats
    constants: Floats

    @staticmethod
    def on_outputs(network: Network, factors: Floats) -> Rows:
        return Rows(np.zeros((*factors.shape[:-1], network.inputs)), factors, np.zeros(factors.shape[:-1]))

    def __getitem__(self, chosen: Any) -> Rows:
        return Rows(self.of_inputs[chosen], self.of_outputs[chosen], self.constants[chosen])

    def __neg__(self) -> Rows:
        return Rows(-self.of_inputs, -self.of_outputs, -self.constants)

    def at(self, inputs: Floats, outputs: Floats) -> Floats:
        """Every row of a flat list, at every point."""
        return inputs @ self.of_inputs.T + outputs @ self.of_outputs.T + self.constants


@dataclass(frozen=True, eq=False)
class Boxes:
    """Boxes of inputs, one a row.

    `low` and `high` have a column for each hidden neuron, and bound the argument of its activation on the
    box. Parts of a box inherit them, which saves most of the work on small boxes.
    """

    lower: Floats
    upper: Floats
    low: Floats
    high: Floats

    @staticmethod
    def around(network: Network, lower: Floats, upper: Floats) -> Boxes:
        shape = (len(lower), sum(len(layer.bias) for layer in network.hidden))
        return Boxes(lower, upper, np.full(shape, -np.inf), np.full(shape, np.inf))

    @staticmethod
    def joined(parts: Sequence[Boxes]) -> Boxes:
        return Boxes(*map(np.vstack, zip(*((b.lower, b.upper, b.low, b.high) for b in parts), strict=True)))

    @property
    def phases(self) -> NDArray[np.int8]:
        """For each ReLU, 1 if it is active on all of the box, -1 if it is inactive, and else 0."""
        return np.where(self.high <= 0, -1, self.low >= 0).astype(np.int8)

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, chosen: Any) -> Boxes:
        return Boxes(self.lower[chosen], self.upper[chosen], self.low[chosen], self.high[chosen])

    def halved(self, axes: Indices) -> Boxes:
        """Box `i` cut across `axes[i]`, as boxes `2i` (the lower half) and `2i + 1`."""
        rows = np.arange(len(self))
        halves = self[np.repeat(rows, 2)]
        middle = (self.lower[rows, axes] + self.upper[rows, axes]) / 2
        halves.upper[2 * rows, axes] = halves.lower[2 * rows + 1, axes] = middle
        return halves


@dataclass(frozen=True, eq=False)
class Planes:
    """On its box, each row is at least `slopes @ x + offsets`, which is at least `least`."""

    slopes: Floats
    offsets: Floats
    least: Floats


@dataclass(frozen=True, eq=False)
class RelaxedLayer:
    """The neurons of a hidden layer that are not 0 on every box, with `weight` from those before.

    With `s = weight @ x` and no bias, a neuron is at least `table[0] * s + table[1]`. Adding `table[2]` and
    `table[3]` to those gives the line above it. `gap` is about how far the lines stray from the neuron, and
    `shares[box, neuron, input]` is the share of its argument's interval that the input's width explains.
    For a ReLU, `slack` is how far each line was moved to pay for rounding.
    """

    weight: Floats
    bias: Floats
    table: Floats
    unstable: NDArray[np.bool_]
    gap: Floats
    slack: Floats
    shares: Floats


class Relaxation:
    """A network on a batch of boxes, with a line below and a line above each neuron.

    With `float32`, the bounds hold for the user's own model as it runs in float32, and for the real network.
    `boxes` are those given, with the bounds on neurons that were found.
    """

    def __init__(self, network: Network, boxes: Boxes, *, float32: bool = False) -> None:
        self.network, self._float32 = network, float32
        self.boxes = Boxes(boxes.lower, boxes.upper, boxes.low.copy(), boxes.high.copy())
        self.layers: list[RelaxedLayer] = []
        widest = max(max(layer.weight.shape) for layer in network.layers)
        self.unit: float = 4 * float(np.finfo(float).eps) * (widest + len(network.layers) + 16)
        self.centre, self.radius = _centre_and_radius(boxes.lower, boxes.upper)
        self.reach = np.abs(self.centre) + self.radius
        # The newest layer's neurons that are kept, and an interval around each.
        self._kept: Indices = np.arange(network.inputs)
        self._middle, self._spread = self.centre, self.radius
        self._affine = None if network.piecewise_affine else _AffineForm.of_boxes(self.centre, self.radius)
        start = 0
        for layer in network.hidden:
            self._relax(layer, slice(start, start := start + len(layer.bias)))
        last = network.layers[-1]
        self.last_weight = last.weight[:, self._kept]
        self._output_error = self._error(last, np.arange(network.outputs))

    def planes(self, owners: Indices, rows: Rows) -> Planes:
        """Bound row `[..., i]` from below on the box `owners[i]`."""
        slopes, offsets = self._substitute(owners, rows.of_outputs @ self.last_weight)
        offsets += self.constants(owners, rows)
        slopes += rows.of_inputs
        return Planes(slopes, offsets, self.least(owners, slopes) + offsets)

    def constants(self, owners: Indices, rows: Rows) -> Floats:
        """The part of each row that is not from the inputs or the last hidden layer, less its rounding."""
        error = _dot(np.abs(rows.of_outputs), self._output_error[owners])
        error += self.unit * (_dot(np.abs(rows.of_inputs), self.reach[owners]) + np.abs(rows.constants))
        constants: Floats = rows.of_outputs @ self.network.layers[-1].bias + rows.constants - error - 1e-300
        return constants

    def least(self, owners: Indices, slopes: Floats) -> Floats:
        return _dot(slopes, self.centre[owners]) - _dot(np.abs(slopes), self.radius[owners])

    def _error(self, layer: Layer, neurons: Indices) -> Floats:
        """For each box, how far rounding can move these sums of the newest layer's values."""
        size, block = np.abs(self._middle) + self._spread, np.ix_(neurons, self._kept)
        factors, constants = self.unit * layer.sizes[block], self.unit * np.abs(layer.bias[neurons]) + 1e-300
        error: Floats
        if not self._float32:
            error = size @ factors.T + constants
            return error
        assert layer.rounding is not None
        # The last term is for products too small for float32, which a runtime may flush to 0.
        error = size @ (factors + layer.rounding.weight[block]).T
        error += constants + layer.rounding.bias[neurons] + 1e-30
        error[error > _FLOAT32_OVERFLOW] = np.inf
        return error

    def _relax(self, layer: Layer, columns: slice) -> None:
        neurons = np.flatnonzero(
            self._may_fire(layer, np.arange(len(layer.bias)), self.boxes.high[:, columns])
        )
        low, high = self.boxes.low[:, columns][:, neurons], self.boxes.high[:, columns][:, neurons]
        weight, bias = layer.weight[np.ix_(neurons, self._kept)], layer.bias[neurons]
        error = self._error(layer, neurons)
        middle, spread = self._middle @ weight.T + bias, self._spread @ np.abs(weight).T + error
        _narrow(low, high, middle - spread, middle + spread)
        shares = np.zeros((*low.shape, self.network.inputs))
        if self._affine is not None:
            self._affine = self._affine.mapped(weight, bias, error)
            shares = 2 * np.abs(self._affine.slopes).transpose(0, 2, 1)
            spread = self._affine.spread * (1 + self.unit)
            _narrow(low, high, self._affine.middle - spread, self._affine.middle + spread)

        # An affine form loses nothing against back-substitution until it has passed two curved layers.
        loose = ~((low >= 0) | (high <= 0))
        loose[:, : layer.tanhs] = sum(bool(x.tanhs) for x in self.network.layers[: len(self.layers)]) >= 2
        at = box, neuron = np.nonzero(loose)
        slopes, least = self._substitute(box, np.stack([weight, -weight]).take(neuron, axis=1))
        least += self.least(box, slopes) - error[at]
        low[at], high[at] = (
            np.fmax(low[at], bias[neuron] + least[0]),
            np.fmin(high[at], bias[neuron] - least[1]),
        )
        shares[at] = np.abs(slopes[0] - slopes[1]) * self.radius[box]
        shares /= np.maximum(high - low, np.einsum("bnx->bn", shares) + 1e-300)[..., None]
        self.boxes.low[:, columns][:, neurons], self.boxes.high[:, columns][:, neurons] = low, high

        kept = np.flatnonzero(self._may_fire(layer, neurons, high))
        low, high, error = low[:, kept], high[:, kept], error[:, kept]
        lines = self._widened(enclose(low, high, layer.tanhs), low, high, error, layer.tanhs)
        self._record(lines, weight[kept], bias[kept], low, high, layer.tanhs, shares[:, kept])
        self._kept = neurons[kept]
        self._middle, self._spread = _centre_and_radius(layer.activate(low), layer.activate(high))
        self._spread[:, : layer.tanhs] += self._tanh_error
        if self._affine is not None:
            self._affine = self._affine.activated(kept, lines, layer.tanhs, self.unit)

    @staticmethod
    def _may_fire(layer: Layer, neurons: Indices, high: Floats) -> NDArray[np.bool_]:
        fires: NDArray[np.bool_] = (neurons < layer.tanhs) | ~(high <= 0).all(axis=0)
        return fires

    @property
    def _tanh_error(self) -> float:
        return self.unit + self._float32 * FLOAT32_TANH_ERROR

    def _widened(self, lines: Lines, low: Floats, high: Floats, error: Floats, tanhs: int) -> Lines:
        # `above` is 0 only for an inactive ReLU, whose value is exact. For tanh, it is also the slope below.
        slack = self.unit * np.maximum(-low, high)
        slack[:, :tanhs] += self._tanh_error + error[:, :tanhs] * lines.above[:, :tanhs]
        slack[:, tanhs:] = np.where(high[:, tanhs:] <= 0, 0, slack[:, tanhs:] + error[:, tanhs:])
        return Lines(lines.below, lines.floor - slack, lines.above, lines.ceiling + slack)

    def _record(
        self,
        lines: Lines,
        weight: Floats,
        bias: Floats,
        low: Floats,
        high: Floats,
        tanhs: int,
        shares: Floats,
    ) -> None:
        steeper, gap = lines.above - lines.below, lines.ceiling - lines.floor
        table = np.stack([lines.below, lines.below * bias + lines.floor, steeper, steeper * bias + gap])
        unstable = (low < 0) & (high > 0)
        unstable[:, :tanhs] = False
        self.layers.append(RelaxedLayer(weight, bias, table, unstable, gap, -lines.floor, shares))

    def _substitute(self, owners: Indices, slopes: Floats) -> tuple[Floats, Floats]:
        """From linear functions of the newest layer's values, lower bounds that are linear in the inputs."""
        offsets = np.zeros(slopes.shape[:-1])
        if not self.layers:
            return slopes, offsets
        found = np.empty((*offsets.shape, self.network.inputs))
        widest = max(len(layer.bias) for layer in self.layers) * (offsets.size // max(len(owners), 1))
        step = max(_BLOCK // max(widest, 1), 64)
        for start in range(0, len(owners), step):
            block = slice(start, start + step)
            part, offset = slopes[..., block, :], offsets[..., block]
            for layer in reversed(self.layers):
                below, floor, steeper, higher = layer.table.take(owners[block], axis=1)
                negative = np.minimum(part, 0)
                offset += _dot(part, floor)
                offset += _dot(negative, higher)
                negative *= steeper
                part *= below
                part += negative
                part = part @ layer.weight
            found[..., block, :] = part
        return found, offsets


@dataclass(frozen=True, eq=False)
class _AffineForm:
    """A layer's values as `middle + e @ slopes`, give or take `rest`, where `e` places the input in its box.

    Carrying this forward bounds every neuron for the price of a few rows, which suits tanh: it is never
    stable.
    """

    middle: Floats
    slopes: Floats
    rest: Floats

    @staticmethod
    def of_boxes(centre: Floats, radius: Floats) -> _AffineForm:
        return _AffineForm(centre, radius[:, None] * np.eye(radius.shape[1]), np.zeros(radius.shape))

    @property
    def spread(self) -> Floats:
        spread: Floats = np.abs(self.slopes).sum(axis=1) + self.rest
        return spread

    def mapped(self, weight: Floats, bias: Floats, error: Floats) -> _AffineForm:
        boxes, inputs, width = self.slopes.shape
        slopes = (self.slopes.reshape(boxes * inputs, width) @ weight.T).reshape(boxes, inputs, len(bias))
        return _AffineForm(self.middle @ weight.T + bias, slopes, self.rest @ np.abs(weight).T + error)

    def activated(self, kept: Indices, lines: Lines, tanhs: int, unit: float) -> _AffineForm:
        """The slope above is valid below too, with the same floor."""
        slope, middle = lines.above, self.middle[:, kept]
        shift, rest = (lines.ceiling + lines.floor) / 2, (lines.ceiling - lines.floor) / 2
        # This pays for the rounding here and in the next `mapped`, since the form may be wider than the
        # bounds.
        rest += unit * (slope * (np.abs(middle) + self.spread[:, kept]) + np.abs(shift) + rest)
        rest += slope * self.rest[:, kept]
        return _AffineForm(slope * middle + shift, self.slopes[:, :, kept] * slope[:, None], rest)


def batch_size(network: Network, rows: int = 1) -> int:
    """How many boxes to bound at once: enough to hide NumPy's overhead, and few enough to fit memory."""
    neurons = sum(len(layer.bias) for layer in network.layers)
    widest = max(max(layer.weight.shape) for layer in network.layers)
    largest = max(neurons * network.inputs, widest * max(widest, 4 * rows))
    return int(np.clip(2**22 // largest, 4, 256))


def lower_planes(relaxation: Relaxation, rows: Rows) -> Planes:
    """Bound each of a flat list of rows on each box. The results are indexed by row, then by box."""
    count = len(relaxation.boxes)
    every = np.repeat(np.arange(len(rows.constants))[:, None], count, axis=1)
    return relaxation.planes(np.arange(count), rows[every])


def _centre_and_radius(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Their rounding is relative to the size of the ends, so the slack of the next layer covers it."""
    return (lower + upper) / 2, (upper - lower) / 2


def _narrow(low: Floats, high: Floats, at_least: Floats, at_most: Floats) -> None:
    np.fmax(low, at_least, out=low)
    np.fmin(high, at_most, out=high)


def _dot(rows: Floats, others: Floats) -> Floats:
    products: Floats = np.einsum("...ij,ij->...i", rows, others)
    return products
