"""A feed-forward network, in the one form that the rest of the verifier works on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError

Floats = NDArray[np.float64]

# The most that a float32 tanh is taken to be off. A test holds torch and ONNX Runtime to a quarter of it.
FLOAT32_TANH_ERROR = 2e-6


@dataclass(frozen=True, eq=False)
class Layer:
    """The map `x -> weight @ x + bias`. In a hidden layer, tanh follows on the first `tanhs` values and ReLU
    on the others. A sigmoid is a scaled tanh.

    When the user's model computes this map in float32, it is off by at most `rounding` applied to `abs(x)`.
    """

    weight: Floats
    bias: Floats
    tanhs: int = 0
    rounding: Layer | None = None

    @cached_property
    def sizes(self) -> Floats:
        """The weights without their signs."""
        return np.abs(self.weight)

    def __call__(self, values: Floats) -> Floats:
        sums: Floats = values @ self.weight.T
        sums += self.bias
        return sums

    def activate(self, sums: Floats) -> Floats:
        values: Floats = np.maximum(sums, 0)
        if self.tanhs:
            values[..., : self.tanhs] = np.tanh(sums[..., : self.tanhs])
        return values


@dataclass(frozen=True, eq=False)
class Network:
    """Affine layers with an activation after each but the last."""

    layers: tuple[Layer, ...]

    @property
    def inputs(self) -> int:
        return int(self.layers[0].weight.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].bias)

    @property
    def hidden(self) -> tuple[Layer, ...]:
        return self.layers[:-1]

    @property
    def piecewise_affine(self) -> bool:
        """Only then can a complete solver take it, or `exactly` run it."""
        return not any(layer.tanhs for layer in self.layers)

    def __call__(self, points: Floats) -> Floats:
        """The outputs for each row of `points`."""
        for layer in self.hidden:
            points = layer.activate(layer(points))
        return self.layers[-1](points)

    def exactly(self, point: Sequence[Fraction]) -> list[Fraction]:
        """The outputs of a piecewise affine network for one point, with no rounding at all."""
        values = list(point)
        for layer in self.layers:
            values = [
                sum((Fraction(w) * x for w, x in zip(row, values, strict=True) if w and x), Fraction(bias))
                for row, bias in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
            ]
            if layer is not self.layers[-1]:
                values = [max(value, Fraction(0)) for value in values]
        return values


@dataclass(frozen=True)
class Head:
    """How a network's outputs give an action.

    With "largest", the outputs come in `groups`, and each part of the action is the place of the largest
    output in its group. With "positive", each part is 1 where its output is positive, and else 0. With
    "value", the outputs are the action. `act` gives the original model's actions on rows of observations.
    """

    rule: Literal["largest", "positive", "value"]
    groups: tuple[int, ...]
    act: Callable[[Floats], NDArray[Any]]


@dataclass(frozen=True)
class LoadedModel:
    """A network as we read it, and a way to run the user's original on one point.

    `head` is None if the model does not say what its outputs mean. With `highest`, each input is a whole
    number from 0 to that. `lacks_statistics` says that it was trained under VecNormalize, which it does not
    include.
    """

    network: Network
    run: Callable[[Floats], Floats] | None
    head: Head | None = None
    highest: tuple[float, ...] | None = None
    lacks_statistics: bool = False

    def cross_check(self, point: Floats) -> None:
        """Refuse a model that does not compute what we read: a proof would be about something else."""
        if self.run is None:
            return
        ours, theirs = self.network(point), self.run(point)
        # The original rounds to float32: its input, and then in proportion to the terms that it adds up.
        values, error = point, np.abs(point) * 2.0**-23
        for layer in self.network.layers:
            error = layer.sizes @ error + (layer.rounding(np.abs(values) + error) if layer.rounding else 0)
            error[: layer.tanhs] += FLOAT32_TANH_ERROR
            values = layer.activate(layer(values))
        allowed = 1e-4 * (1 + np.abs(ours)) + error
        if ours.shape != theirs.shape or not np.all(np.abs(ours - theirs) <= allowed):
            raise InputError(
                f"The model gives {theirs.tolist()} where its layers and weights give {ours.tolist()}. "
                "It does something that the verifier cannot see, such as a hook or low-precision arithmetic."
            )
