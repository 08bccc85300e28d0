"""Turns a graph of affine operations and ReLUs into a chain of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from repairrl.errors import InputError
from repairrl.verify.network import Floats, Layer, Network

MAX_WIDTH = 4096


@dataclass(frozen=True, eq=False)
class Affine:
    """A tensor that is affine in the sources: the input (source 0) and the output of each ReLU.

    `terms[s][i]` is the tensor of coefficients of element `i` of source `s`.
    """

    constant: Floats
    terms: Mapping[int, Floats]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.constant.shape

    def mapped(self, linear: Callable[[Floats], Floats]) -> Affine:
        """Apply a linear function of one tensor."""
        terms = {source: np.stack([linear(row) for row in rows]) for source, rows in self.terms.items()}
        return Affine(np.asarray(linear(self.constant)), terms)

    def scaled(self, factor: Floats | float) -> Affine:
        return self.mapped(lambda tensor: tensor * factor)

    def __add__(self, other: Affine) -> Affine:
        constant = np.asarray(self.constant + other.constant)
        terms: dict[int, Floats] = {}
        for part in (self, other):
            for source, rows in part.terms.items():
                padding = (1,) * (constant.ndim - part.constant.ndim)
                aligned = rows.reshape(len(rows), *padding, *part.shape)
                terms[source] = terms.get(source, 0) + np.broadcast_to(aligned, (len(rows), *constant.shape))
        return Affine(constant, terms)

    def __sub__(self, other: Affine) -> Affine:
        return self + other.scaled(-1.0)

    def __matmul__(self, other: Affine) -> Affine:
        if self.terms and other.terms:
            raise ValueError("a product of two tensors that depend on the input is not piecewise affine")
        if other.terms:
            return other.mapped(lambda tensor: self.constant @ tensor)
        if self.constant.ndim >= 1 and other.constant.ndim == 2:  # the usual layer, in one product
            terms = {source: rows @ other.constant for source, rows in self.terms.items()}
            return Affine(self.constant @ other.constant, terms)
        return self.mapped(lambda tensor: tensor @ other.constant)


def constant(values: object) -> Affine:
    return Affine(np.asarray(values, dtype=np.float64), {})


class AffineGraph:
    """Records ReLUs as they are applied, starting from `input`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._arguments: list[Affine] = []
        self._sizes: list[int] = []
        self.input = self._source(shape)

    def relu(self, tensor: Affine) -> Affine:
        if not tensor.terms:
            return constant(np.maximum(tensor.constant, 0))
        self._arguments.append(tensor)
        return self._source(tensor.shape)

    def clip(self, tensor: Affine, low: Floats, high: Floats) -> Affine:
        # Nested, not a difference of two ReLUs, so that a saturated value is exactly the limit.
        above_low = self.relu(tensor - constant(low))
        return constant(high) - self.relu(constant(high - low) - above_low)

    def network(self, output: Affine) -> Network:
        """The chain that computes `output`. A source that skips layers is carried through them."""
        steps = [*self._arguments, output]
        # How to read each live source from the previous layer's values.
        readers = {0: np.eye(self._sizes[0])}
        layers = []
        for index, step in enumerate(steps):
            size, width = step.constant.size, next(iter(readers.values())).shape[1]
            weight = np.zeros((size, width))
            for source, rows in step.terms.items():
                weight += rows.reshape(len(rows), size).T @ readers[source]
            carried = [source for source in readers if any(source in s.terms for s in steps[index + 1 :])]
            # ReLU outputs pass through another ReLU unchanged; the input passes as relu(x) - relu(-x).
            signs = [(source, sign) for source in carried for sign in ((1, -1) if source == 0 else (1,))]
            weight = np.vstack([weight, *(sign * readers[source] for source, sign in signs)])
            layers.append(Layer(weight, np.pad(step.constant.ravel(), (0, len(weight) - size))))
            readers = self._readers(index + 1, size, signs, _checked_width(len(weight)))
        if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in layers):
            raise InputError("The network has a weight that is NaN or infinite.")
        return Network(tuple(layers))

    def _readers(self, newest: int, size: int, signs: list[tuple[int, int]], width: int) -> dict[int, Floats]:
        readers = {newest: np.eye(size, width)}
        for source, sign in signs:
            readers[source] = readers.get(source, 0) + sign * np.eye(self._sizes[source], width, size)
            size += self._sizes[source]
        return readers

    def _source(self, shape: tuple[int, ...]) -> Affine:
        size = _checked_width(math.prod(shape))
        self._sizes.append(size)
        return Affine(np.zeros(shape), {len(self._sizes) - 1: np.eye(size).reshape(size, *shape)})


def _checked_width(width: int) -> int:
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"The network has a layer of {width} values. The verifier takes 1 to {MAX_WIDTH}.")
    return width
