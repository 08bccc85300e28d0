"""Linear bounds on a network over many boxes at once, by back-substitution (CROWN, DeepPoly).

Every bound is widened by the most that float64 rounding can have moved it, so it holds over the reals.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.verify.network import Floats, Network

Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Rows:
    """Linear functions of a network's inputs and outputs, one a row."""

    of_inputs: Floats
    of_outputs: Floats
    constants: Floats

    def at(self, inputs: Floats, outputs: Floats) -> Floats:
        return inputs @ self.of_inputs.T + outputs @ self.of_outputs.T + self.constants


@dataclass(frozen=True, eq=False)
class Boxes:
    """Boxes of inputs, one a row.

    `phases` has a column for each ReLU: 1 if it is active on all of the box, -1 if it is inactive, and 0
    if that is not known. Parts of a box inherit them, which saves most of the work on small boxes.
    """

    lower: Floats
    upper: Floats
    phases: NDArray[np.int8]

    @staticmethod
    def around(network: Network, lower: Floats, upper: Floats) -> Boxes:
        relus = sum(len(layer.bias) for layer in network.hidden)
        return Boxes(lower, upper, np.zeros((len(lower), relus), np.int8))

    def __len__(self) -> int:
        return len(self.lower)

    def __getitem__(self, chosen: Any) -> Boxes:
        return Boxes(self.lower[chosen], self.upper[chosen], self.phases[chosen])

    def halved(self, axes: Indices) -> Boxes:
        """Box `i` cut across `axes[i]`, as boxes `2i` (the lower half) and `2i + 1`."""
        rows = np.arange(len(self))
        halves = self[np.repeat(rows, 2)]
        middle = (self.lower[rows, axes] + self.upper[rows, axes]) / 2
        halves.upper[2 * rows, axes] = halves.lower[2 * rows + 1, axes] = middle
        return halves


@dataclass(frozen=True, eq=False)
class Planes:
    """On box `b`, row `r` is at least `slopes[b, r] @ x + offsets[b, r]`, which is at least `least[b, r]`.

    `boxes` are the boxes given, with the phases that were found.
    """

    slopes: Floats
    offsets: Floats
    least: Floats
    boxes: Boxes


@dataclass(frozen=True, eq=False)
class _Relaxation:
    """`below * x <= relu(x) <= above * x + lift`, for each box and each neuron of a layer."""

    below: Floats
    above: Floats
    lift: Floats


def rounding_error(network: Network, reach: Floats, rows: Rows) -> list[Floats]:
    """Limits on the rounding in each hidden layer, and last in `rows`, for inputs within `reach` of 0.

    A sum of n products is off by at most n * eps times the sum of their sizes, in whatever order it is
    taken. Sizes double at each ReLU, since the lift of a relaxation is no larger than the neuron's range.
    """
    unit = 4 * np.finfo(float).eps * sum(layer.weight.shape[1] + 4 for layer in network.layers)
    unit += 4 * np.finfo(float).eps * network.outputs
    sizes, size = [], reach
    for layer in network.layers:
        sizes.append(size @ np.abs(layer.weight).T + np.abs(layer.bias))
        size = 2 * sizes[-1]
    magnitudes = Rows(np.abs(rows.of_inputs), np.abs(rows.of_outputs), np.abs(rows.constants))
    return [unit * size + 1e-300 for size in [*sizes[:-1], magnitudes.at(reach, sizes[-1])]]


def lower_planes(network: Network, boxes: Boxes, rows: Rows) -> Planes:
    """Bound each of `rows` from below on each box. An overflow gives NaN or -inf, which prove nothing."""
    errors = rounding_error(network, np.maximum(np.abs(boxes.lower), np.abs(boxes.upper)), rows)
    relaxations, phases = _relax(network, boxes, errors)
    count, last = len(rows.constants), network.layers[-1]
    owners, row = np.divmod(np.arange(len(boxes) * count), count)
    slopes, offsets = _substitute(network, relaxations, owners, (rows.of_outputs @ last.weight)[row])
    slopes += rows.of_inputs[row]
    offsets += (rows.of_outputs @ last.bias + rows.constants)[row] - errors[-1].ravel()
    least = _least(slopes, boxes, owners) + offsets
    shape = (len(boxes), count)
    found = Boxes(boxes.lower, boxes.upper, phases)
    return Planes(slopes.reshape(*shape, network.inputs), offsets.reshape(shape), least.reshape(shape), found)


def _relax(
    network: Network, boxes: Boxes, errors: list[Floats]
) -> tuple[list[_Relaxation], NDArray[np.int8]]:
    relaxations: list[_Relaxation] = []
    phases, start = boxes.phases.copy(), 0
    for layer, error in zip(network.hidden, errors, strict=False):
        phase = phases[:, start : start + len(layer.bias)]
        start += len(layer.bias)
        box, neuron = np.nonzero(phase == 0)
        owners, weight = np.tile(box, 2), layer.weight[neuron]
        slopes, offsets = _substitute(network, relaxations, owners, np.vstack([weight, -weight]))
        least, least_negated = np.split(_least(slopes, boxes, owners) + offsets, 2)
        low = layer.bias[neuron] + least - error[box, neuron]
        high = layer.bias[neuron] - least_negated + error[box, neuron]
        phase[box, neuron] = np.where(low >= 0, 1, np.where(high <= 0, -1, 0))

        unstable = phase[box, neuron] == 0
        where, low, high = (box[unstable], neuron[unstable]), low[unstable], high[unstable]
        below, above, lift = (phase > 0).astype(float), (phase > 0).astype(float), np.zeros(phase.shape)
        below[where] = high > -low
        above[where] = high / (high - low)
        lift[where] = -low * above[where]
        relaxations.append(_Relaxation(below, above, lift))
    return relaxations, phases


def _substitute(
    network: Network, relaxations: list[_Relaxation], owners: Indices, slopes: Floats
) -> tuple[Floats, Floats]:
    """From linear functions of the last relaxed layer's outputs, lower bounds linear in the inputs."""
    offsets = np.zeros(len(slopes))
    for layer, relaxation in reversed(list(zip(network.layers, relaxations, strict=False))):
        negative = np.minimum(slopes, 0)
        offsets += np.einsum("ij,ij->i", negative, relaxation.lift[owners])
        slopes = slopes - negative
        slopes *= relaxation.below[owners]
        negative *= relaxation.above[owners]
        slopes += negative
        offsets += slopes @ layer.bias
        slopes = slopes @ layer.weight
    return slopes, offsets


def _least(slopes: Floats, boxes: Boxes, owners: Indices) -> Floats:
    least: Floats = np.minimum(slopes * boxes.lower[owners], slopes * boxes.upper[owners]).sum(axis=1)
    return least
