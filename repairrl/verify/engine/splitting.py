"""Cuts a query's box into parts until the cheap bounds rule each one out."""

from __future__ import annotations

import math
import time
from fractions import Fraction

import numpy as np

from repairrl.verify.engine.attack import polish
from repairrl.verify.engine.bounds import Boxes, Planes, lower_planes
from repairrl.verify.engine.query import Inequality, Point, Query
from repairrl.verify.network import Floats

# A part that is still open at this relative width is on the constraints' very edge.
SMALLEST = 1e-9
# The size, in numbers, of the largest array that bounding one batch may need.
BATCH_NUMBERS = 2**19


class Splitter:
    """The parts of a query's box that may still hold a witness. Depth first, so that they stay few."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._stack = [] if any(_past_saturation(query, c) for c in query.constraints) else [query.box]
        widest = max(max(layer.weight.shape) for layer in query.network.layers)
        self._batch = int(np.clip(BATCH_NUMBERS // (widest * max(widest, len(query.constraints))), 16, 256))
        self.stalled = False

    @property
    def refuted(self) -> bool:
        return not self._stack

    def remainder(self) -> Query:
        """The query on the smallest box around the open parts."""
        lower = np.min([boxes.lower.min(axis=0) for boxes in self._stack], axis=0)
        upper = np.max([boxes.upper.max(axis=0) for boxes in self._stack], axis=0)
        return self._query.within(lower, upper)

    def run(self, seconds: float) -> Point | None:
        """Work for about `seconds` of CPU time, and at least one batch, or until a witness turns up."""
        end = time.process_time() + seconds
        while self._stack and not self.stalled:
            if witness := self._step():
                return witness
            if time.process_time() >= end:
                break
        return None

    def _step(self) -> Point | None:
        query = self._query
        planes = lower_planes(query.network, self._take(), query.rows)
        shrunk = _shrunk(planes)
        is_open = ~((planes.least > 0).any(axis=1) | (shrunk.lower > shrunk.upper).any(axis=1))
        if not is_open.any():
            return None
        boxes, slopes = shrunk[is_open], planes.slopes[is_open]
        nearest = slopes[np.arange(len(boxes)), planes.least[is_open].argmax(axis=1)]
        axes = self._influence(boxes).argmax(axis=1)
        self._stack.append(boxes.halved(axes))
        narrow = boxes.upper - boxes.lower <= SMALLEST * np.maximum(-query.box.lower, query.box.upper)
        self.stalled = bool(narrow[np.arange(len(boxes)), axes].any() or not np.isfinite(planes.least).all())
        points = np.vstack([np.where(nearest > 0, boxes.lower, boxes.upper), (boxes.lower + boxes.upper) / 2])
        excess = query.excess(points)
        if excess.min() > 0:
            return None
        # If the point is not a witness, it is within rounding of being one, which no cut will settle.
        self.stalled = True
        return polish(query, points[excess.argmin()])

    def _take(self) -> Boxes:
        taken = [self._stack.pop()]
        while self._stack and sum(map(len, taken)) < self._batch:
            taken.append(self._stack.pop())
        lower, upper = np.vstack([b.lower for b in taken]), np.vstack([b.upper for b in taken])
        boxes = Boxes(lower, upper, np.vstack([b.phases for b in taken]))
        if len(boxes) > self._batch:
            self._stack.append(boxes[self._batch :])
        return boxes[: self._batch]

    def _influence(self, boxes: Boxes) -> Floats:
        """For each box, the most that each input can move the constraints through the live ReLUs."""
        network, rows = self._query.network, self._query.rows
        reach = np.abs(rows.of_outputs @ network.layers[-1].weight).sum(axis=0)
        end = boxes.phases.shape[1]
        for layer in reversed(network.hidden):
            start = end - len(layer.bias)
            reach, end = (reach * (boxes.phases[:, start:end] >= 0)) @ np.abs(layer.weight), start
        influence: Floats = (reach + np.abs(rows.of_inputs).sum(axis=0)) * (boxes.upper - boxes.lower)
        return influence


def _past_saturation(query: Query, constraint: Inequality) -> bool:
    """Whether a strict constraint asks for more than a final ReLU or clip can give, as in `relu(x) < 0`.

    The output sits exactly on such a limit, where no floating-point bound can tell. So this is exact.
    """
    network = query.network
    if not constraint.strict or not network.hidden or min(constraint.terms) < network.inputs:
        return False
    hidden, last = network.layers[-2:]
    terms = [(index - network.inputs, factor) for index, factor in constraint.terms.items()]
    # A neuron that only subtracts other ReLUs' outputs from its bias is capped by it.
    capped = (hidden.weight <= 0).all(axis=1) & (len(network.hidden) > 1)
    least = constraint.constant + sum(factor * Fraction(last.bias[row]) for row, factor in terms)
    for neuron, cap in enumerate(np.where(capped, np.maximum(hidden.bias, 0), math.inf)):
        slope = sum(factor * Fraction(last.weight[row, neuron]) for row, factor in terms)
        if slope < 0:
            if cap == math.inf:
                return False
            least += slope * Fraction(cap)
    return least >= 0


def _shrunk(planes: Planes) -> Boxes:
    """Each box without the slices on which a lower plane is already positive."""
    boxes, slopes = planes.boxes, planes.slopes
    with np.errstate(all="ignore"):
        # How far from its best corner one input can move before the plane reaches 0. Rounded outwards.
        room = np.maximum(-planes.least, 0)[:, :, None] / np.abs(slopes) * (1 + 1e-9)
    rising = np.where(slopes > 0, room, np.inf).min(axis=1)
    falling = np.where(slopes < 0, room, np.inf).min(axis=1)
    lower = np.fmax(boxes.lower, np.nextafter(boxes.upper - falling, -np.inf))
    upper = np.fmin(boxes.upper, np.nextafter(boxes.lower + rising, np.inf))
    return Boxes(lower, upper, boxes.phases)
