"""Turns a graph of affine operations and activations into a chain of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repairrl.errors import InputError
from repairrl.verify.network import Floats, Layer, Network

MAX_WIDTH = 4096
# Exporters write the largest float32 for a side on which nothing is clipped.
_NO_LIMIT = 3e38
# A limit larger than this would swamp the values that it is added to.
_NEAR_LIMIT = 1e4
# The source that is always 1.
_ONE = -1

_Terms = Mapping[int, Floats]


@dataclass(frozen=True, eq=False)
class Affine:
    """A tensor that is affine in the sources: the number 1, the input (source 0) and each activation.

    `terms[s][i]` is the tensor of coefficients of element `i` of source `s`. `sizes` is what `terms` would be
    if nothing had cancelled. No value on the way to this tensor was rounded more than `roundings` times, so
    the two together limit the error of a floating-point run, in whatever order it adds.
    """

    terms: _Terms
    sizes: _Terms
    roundings: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.terms[_ONE].shape[1:])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varies(self) -> bool:
        return len(self.terms) > 1

    @property
    def fixed(self) -> Floats:
        """The value of a tensor that does not depend on the input."""
        if self.varies:
            raise ValueError("an operand that depends on the input makes this not piecewise affine")
        return np.asarray(self.terms[_ONE][0])

    def moved(self, move: Callable[[NDArray[Any]], ArrayLike]) -> Affine:
        """Apply a function that only selects, repeats or rearranges elements."""
        return self.taken(np.asarray(move(np.arange(self.size).reshape(self.shape))))

    def taken(self, places: NDArray[np.intp]) -> Affine:
        """The tensor of the elements at these places in row-major order."""
        return self._mapped(lambda rows, _: rows.reshape(len(rows), -1)[:, places], 0)

    def reshaped(self, *shape: int) -> Affine:
        return self.moved(lambda places: places.reshape(shape))

    def rounded(self, times: int) -> Affine:
        return Affine(self.terms, self.sizes, self.roundings + times)

    def scaled(self, factor: ArrayLike) -> Affine:
        """Counts as two roundings, since a runtime may divide by multiplying with a rounded reciprocal."""
        spread = self._spread(np.broadcast_shapes(self.shape, np.shape(factor)))
        return spread._mapped(lambda rows, sign: rows * sign(np.asarray(factor)), 2)

    def __neg__(self) -> Affine:
        return Affine({source: -rows for source, rows in self.terms.items()}, self.sizes, self.roundings)

    def __add__(self, other: Affine) -> Affine:
        shape = np.broadcast_shapes(self.shape, other.shape)
        left, right = self._spread(shape), other._spread(shape)

        def added(a: _Terms, b: _Terms) -> _Terms:
            return {**a, **b, **{source: a[source] + b[source] for source in a.keys() & b.keys()}}

        roundings = max(self.roundings, other.roundings) + 1
        return Affine(added(left.terms, right.terms), added(left.sizes, right.sizes), roundings)

    def __sub__(self, other: Affine) -> Affine:
        return self + -other

    def __mul__(self, other: Affine) -> Affine:
        return self.scaled(other.fixed) if self.varies else other.scaled(self.fixed)

    def __matmul__(self, other: Affine) -> Affine:
        if other.varies:
            left, summed = self.fixed, self.shape[-1]
            return other._mapped(lambda rows, sign: np.stack([*map(sign(left).__matmul__, rows)]), summed)
        right = other.fixed
        if self.shape and right.ndim == 2:  # the usual layer, in one product
            summed = int(np.count_nonzero(right, axis=0).max(initial=0))
            return self._mapped(lambda rows, sign: rows @ sign(right), summed)
        summed = self.shape[-1]
        return self._mapped(lambda rows, sign: np.stack([*map(sign(right).__rmatmul__, rows)]), summed)

    def _spread(self, shape: tuple[int, ...]) -> Affine:
        return self if shape == self.shape else self.moved(lambda places: np.broadcast_to(places, shape))

    def _mapped(self, linear: Callable[[Floats, Callable[[Floats], Floats]], Floats], more: int) -> Affine:
        """`linear` passes its own factors through its second argument, which for sizes drops their signs."""
        terms = {source: linear(rows, np.asarray) for source, rows in self.terms.items()}
        sizes = {source: linear(rows, np.abs) for source, rows in self.sizes.items()}
        return Affine(terms, sizes, self.roundings + more)


def constant(values: object) -> Affine:
    rows = np.asarray(values, dtype=np.float64)[None]
    return Affine({_ONE: rows}, {_ONE: np.abs(rows)})


def standardized(tensor: Affine, mean: ArrayLike, variance: ArrayLike) -> Affine:
    """Less the mean and over the deviation, which a runtime may itself work out in float32."""
    return (tensor - constant(mean)).scaled(1 / np.sqrt(np.asarray(variance, dtype=float))).rounded(4)


def joined(parts: Sequence[Affine]) -> Affine:
    """The elements of all the parts, in one flat tensor."""
    lengths = {source: len(rows) for part in parts for source, rows in part.terms.items()}

    def join(pieces: list[_Terms]) -> _Terms:
        return {
            source: np.hstack(
                [
                    piece[source].reshape(length, -1) if source in piece else np.zeros((length, part.size))
                    for part, piece in zip(parts, pieces, strict=True)
                ]
            )
            for source, length in lengths.items()
        }

    roundings = max(part.roundings for part in parts)
    return Affine(join([part.terms for part in parts]), join([part.sizes for part in parts]), roundings)


class AffineGraph:
    """Records activations as they are applied, starting from `input`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._arguments: list[Affine] = []
        self._lengths: list[int] = []
        self._tanhs: set[int] = set()
        self.input = self._source(shape)

    def relu(self, tensor: Affine) -> Affine:
        if not tensor.varies:
            return constant(np.maximum(tensor.fixed, 0))
        self._arguments.append(tensor)
        return self._source(tensor.shape)

    def tanh(self, tensor: Affine) -> Affine:
        self._arguments.append(tensor)
        self._tanhs.add(len(self._lengths))
        return self._source(tensor.shape)

    def sigmoid(self, tensor: Affine) -> Affine:
        return self.tanh(tensor.scaled(0.5)).scaled(0.5) + constant(0.5)

    def leaky_relu(self, tensor: Affine, slope: ArrayLike) -> Affine:
        above, below = self._relus(tensor, -tensor)
        return above - below.scaled(slope)

    def maximum(self, a: Affine, b: Affine) -> Affine:
        a, b = (a, b) if a.varies else (b, a)
        return b + self.relu(a - b) if b.varies else self.clip(a, b.fixed, math.inf)

    def clip(self, tensor: Affine, low: ArrayLike, high: ArrayLike) -> Affine:
        """Either limit may be infinite."""
        ceiling = np.asarray(high, dtype=float)
        floor = np.minimum(low, ceiling, dtype=float)
        has_floor, has_ceiling = ~(floor <= -_NO_LIMIT), ~(ceiling >= _NO_LIMIT)
        near_floor, near_ceiling = (bool((np.abs(limit) <= _NEAR_LIMIT).all()) for limit in (floor, ceiling))
        # Nested, not a difference of two ReLUs, so that a saturated value is exactly the limit.
        if near_floor and near_ceiling:
            return constant(ceiling) - self.relu(
                constant(ceiling - floor) - self.relu(tensor - constant(floor))
            )
        if near_floor and not has_ceiling.any():
            return constant(floor) + self.relu(tensor - constant(floor))
        if near_ceiling and not has_floor.any():
            return constant(ceiling) - self.relu(constant(ceiling) - tensor)
        under = (constant(np.where(has_floor, floor, 0)) - tensor).scaled(has_floor)
        over = (tensor - constant(np.where(has_ceiling, ceiling, 0))).scaled(has_ceiling)
        under, over = self._relus(under, over)
        return tensor + under - over

    def one_hot(self, tensor: Affine, count: int) -> Affine:
        """For whole numbers from 0, a new last axis that is 1 at the number and 0 elsewhere."""
        _checked_width(2 * tensor.size * count)
        above, below = self._relus(gap := tensor.reshaped(*tensor.shape, 1) - constant(range(count)), -gap)
        return self.relu(constant(1) - above - below)

    def one_hots(self, tensor: Affine, counts: Sequence[int]) -> Affine:
        """Each of some whole numbers as one 1 among its count of zeros, end to end."""
        hot = self.one_hot(tensor.reshaped(-1), most := max(counts))
        return hot.taken(np.concatenate([np.arange(count) + row * most for row, count in enumerate(counts)]))

    def action(self, tensor: Affine, low: ArrayLike, high: ArrayLike, *, squashed: bool) -> Affine:
        """As stable-baselines3's `predict` brings an output into a Box: rescaled from -1 to 1, or clipped."""
        floor, ceiling = np.ravel(low).astype(float), np.ravel(high).astype(float)
        if not squashed:
            return self.clip(tensor, floor, ceiling)
        return (tensor + constant(1)).scaled((ceiling - floor) / 2).rounded(1) + constant(floor)

    def network(self, output: Affine) -> Network:
        """The chain that computes `output`. A source that skips layers is carried through them."""
        steps = [*self._arguments, output]
        # How to read each live source from the previous layer's values.
        readers = {0: np.eye(width := self._lengths[0])}
        layers = []
        for index, step in enumerate(steps):
            carried = [source for source in readers if any(source in s.terms for s in steps[index + 1 :])]
            # ReLU outputs pass through another ReLU unchanged; other values pass as relu(x) - relu(-x).
            signs = [
                (source, sign)
                for source in carried
                for sign in ((1, -1) if source == 0 or source in self._tanhs else (1,))
            ]
            copies = np.vstack([np.zeros((0, width)), *(sign * readers[source] for source, sign in signs)])
            weight, bias = _matrix(step.terms, readers, copies)
            sizes = _matrix(step.sizes, {source: np.abs(r) for source, r in readers.items()}, 0 * copies)
            # n roundings move a value by at most n u / (1 - n u) of its size, where u is 2**-24.
            unit = step.roundings * 2.0**-24 / (1 - min(step.roundings * 2.0**-23, 0.5))
            tanhs = step.size if index + 1 in self._tanhs else 0
            layers.append(Layer(weight, bias, tanhs, Layer(unit * sizes[0], unit * sizes[1])))
            readers = self._readers(index + 1, step.size, signs, width := _checked_width(len(weight)))
        if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in layers):
            raise InputError("The network has a weight that is NaN or infinite.")
        return Network(tuple(layers))

    def _relus(self, first: Affine, second: Affine) -> tuple[Affine, Affine]:
        """The ReLUs of two tensors, in one layer."""
        both = self.relu(joined([first, second]))
        return (
            both.moved(lambda places: places[: first.size].reshape(first.shape)),
            both.moved(lambda places: places[first.size :].reshape(second.shape)),
        )

    def _readers(self, newest: int, size: int, signs: list[tuple[int, int]], width: int) -> dict[int, Floats]:
        readers = {newest: np.eye(size, width)}
        for source, sign in signs:
            readers[source] = readers.get(source, 0) + sign * np.eye(self._lengths[source], width, size)
            size += self._lengths[source]
        return readers

    def _source(self, shape: tuple[int, ...]) -> Affine:
        size = _checked_width(math.prod(shape))
        self._lengths.append(size)
        terms = {_ONE: np.zeros((1, *shape)), len(self._lengths) - 1: np.eye(size).reshape(size, *shape)}
        return Affine(terms, terms)


def _matrix(terms: _Terms, readers: Mapping[int, Floats], copies: Floats) -> tuple[Floats, Floats]:
    """The weight and bias that give a tensor from the previous layer's values, with `copies` below."""
    bias = terms[_ONE].ravel()
    weight = np.zeros((len(bias), copies.shape[1]))
    for source, rows in terms.items():
        if source != _ONE:
            weight += rows.reshape(len(rows), -1).T @ readers[source]
    return np.vstack([weight, copies]), np.pad(bias, (0, len(copies)))


def _checked_width(width: int) -> int:
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"The network has a layer of {width} values. The verifier takes 1 to {MAX_WIDTH}.")
    return width
