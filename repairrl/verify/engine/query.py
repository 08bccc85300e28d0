"""The question put to the engine: is there an input in this box that meets these constraints?"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, lower_planes
from repairrl.verify.network import Floats, Network

Point = tuple[Fraction, ...]


@dataclass(frozen=True)
class Inequality:
    """`sum(terms[i] * value[i]) + constant <= 0`, or `< 0`. The values are the inputs, then the outputs."""

    terms: Mapping[int, Fraction]
    constant: Fraction
    strict: bool = False

    def holds(self, values: Sequence[Fraction]) -> bool:
        total = sum(factor * values[index] for index, factor in self.terms.items()) + self.constant
        return total < 0 if self.strict else total <= 0


@dataclass(frozen=True)
class Query:
    """A closed box of inputs and a conjunction of constraints, all exact."""

    network: Network
    lower: Point
    upper: Point
    constraints: tuple[Inequality, ...]

    @cached_property
    def box(self) -> Boxes:
        """The smallest box of floats around the exact one."""
        lower, upper = [_rounded_down(x) for x in self.lower], [-_rounded_down(-x) for x in self.upper]
        # Adding 0 turns -0.0 into 0.0, which NumPy would take to be below a lower end of 0.
        return Boxes.around(self.network, np.array([lower]), np.array([upper]) + 0.0)

    @cached_property
    def rows(self) -> Rows:
        """The constraints in floating point, each scaled so that its largest factor is 1."""
        inputs = self.network.inputs
        # With no constraints, one row that always holds.
        factors = np.zeros((max(len(self.constraints), 1), inputs + self.network.outputs))
        constants = np.full(len(factors), -1.0)
        for row, constraint in enumerate(self.constraints):
            scale = max(map(abs, constraint.terms.values()))
            constants[row] = constraint.constant / scale
            for index, factor in constraint.terms.items():
                factors[row, index] = factor / scale
        return Rows(factors[:, :inputs], factors[:, inputs:], constants)

    def witness_near(self, point: Floats | Point) -> Point | None:
        """A point that certainly answers the query: `point` as float32 if possible, or else as it is."""
        exact = self._inside(point)
        single = np.array(exact, dtype=float).astype(np.float32)
        # Rounding can leave the box by one step.
        outside = [(x < low) - (x > high) for x, low, high in self._with_limits(single.tolist())]
        single = np.nextafter(single, np.choose(np.add(outside, 1), [-np.inf, single, np.inf]).astype("f"))
        candidates = [self._inside(single.astype(float))] if np.isfinite(single).all() else []
        return next((candidate for candidate in [*candidates, exact] if self._holds(candidate)), None)

    def within(self, lower: Floats, upper: Floats) -> Query:
        """The same question on the part of the box between `lower` and `upper`."""
        return Query(self.network, self._inside(lower), self._inside(upper), self.constraints)

    def _with_limits(
        self, values: Sequence[float | Fraction]
    ) -> zip[tuple[float | Fraction, Fraction, Fraction]]:
        return zip(values, self.lower, self.upper, strict=True)

    def _inside(self, point: Floats | Point) -> Point:
        return tuple(min(max(Fraction(x), low), high) for x, low, high in self._with_limits(list(point)))

    def _holds(self, point: Point) -> bool:
        """By bounds on the point, and where those leave it open, by exact arithmetic if there is any."""
        network = self.network
        at_point = Relaxation(network, Query(network, point, point, ()).box)
        if (lower_planes(at_point, self.rows).least > 0).any():
            return False
        certain = lower_planes(at_point, -self.rows).least[:, 0] > 0
        doubtful = [
            constraint for constraint, sure in zip(self.constraints, certain, strict=False) if not sure
        ]
        if all(max(constraint.terms) < network.inputs for constraint in doubtful):
            return all(constraint.holds(point) for constraint in doubtful)
        if not network.piecewise_affine:
            return False
        values = [*point, *network.exactly(point)]
        return all(constraint.holds(values) for constraint in doubtful)


def _rounded_down(value: Fraction) -> float:
    nearest = float(value)
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)
