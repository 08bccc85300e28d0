"""A ReLU network, in the one form that the rest of the verifier works on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Layer:
    """The map `x -> weight @ x + bias`."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Network:
    """Affine layers with a ReLU after each but the last."""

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

    def __call__(self, points: Floats) -> Floats:
        """The outputs for each row of `points`."""
        for layer in self.hidden:
            points = np.maximum(points @ layer.weight.T + layer.bias, 0)
        return points @ self.layers[-1].weight.T + self.layers[-1].bias

    def exactly(self, point: Sequence[Fraction]) -> list[Fraction]:
        """The outputs for one point, with no rounding at all."""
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
class Model:
    """A network as we read it, and a way to run the user's original on one point."""

    network: Network
    run: Callable[[Floats], Floats] | None

    def cross_check(self, point: Floats) -> None:
        """Refuse a model that does not compute what we read: a proof would be about something else."""
        if self.run is None:
            return
        ours, theirs = self.network(point), self.run(point)
        size = np.abs(point)
        for layer in self.network.layers:
            size = np.abs(layer.weight) @ size + np.abs(layer.bias)
        # The original rounds to float32, in proportion to the size of the terms that it adds up.
        allowed = 1e-4 * (1 + np.abs(ours)) + 1e-6 * size
        if ours.shape != theirs.shape or not np.all(np.abs(ours - theirs) <= allowed):
            raise InputError(
                f"The model gives {theirs.tolist()} where its layers and weights give {ours.tolist()}. "
                "It does something that the verifier cannot see, such as a hook or low-precision arithmetic."
            )
