"""A feed-forward network, in the one form that the rest of the verifier works on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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

    def then(self, back: Network) -> Network:
        """`back` on these outputs. The two layers that meet become one, with both their roundings."""
        first, second = self.layers[-1], back.layers[0]
        assert first.rounding and second.rounding
        passed = second.sizes + second.rounding.weight
        rounding = Layer(
            passed @ first.rounding.weight + second.rounding.weight @ first.sizes,
            passed @ first.rounding.bias + second.rounding(np.abs(first.bias)),
        )
        merged = Layer(second.weight @ first.weight, second(first.bias), second.tanhs, rounding)
        return Network((*self.hidden, merged, *back.layers[1:]))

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
class Origin:
    """What a model says about the environment that it runs in.

    A policy of stable-baselines3 takes observations of its `space`, and an ONNX file a tensor of `shape`. A
    whole model may have its `env`, and keeps the `last` observations of its training, with the `original`
    ones that VecNormalize or an `off_policy` algorithm set aside. An export's action may be `unfinished`:
    a mean that `predict` would clip, or a squashed one that it would rescale. Unless it is known to be
    `continuous`, such a mean could also be logits.
    """

    space: Any = None
    action_space: Any = None
    shape: tuple[int, ...] = ()
    env: Any = None
    is_whole_model: bool = False
    last: Any = None
    original: Any = None
    off_policy: bool = False
    takes_masks: bool = False
    is_export: bool = False
    unfinished: Literal["mean", "squashed"] | None = None
    continuous: bool = False


@dataclass(frozen=True)
class LoadedModel:
    """A network as we read it, and a way to run the user's original on one point.

    `head` is None if the model does not say what its outputs mean. `whole` has the least and the greatest
    value of each input that is a whole number.
    """

    network: Network
    run: Callable[[Floats], Floats] | None
    head: Head | None = None
    whole: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    origin: Origin = Origin()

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
