"""Refutes a query on a ReLU network by cases on whether each neuron is active (as in beta-CROWN).

Cutting the box is hopeless with many inputs. Here a branch fixes the phases of some neurons, which makes them
exact. That a neuron's argument has the fixed sign enters the bound through a Lagrange multiplier. The
multipliers, the slopes below the other ReLUs and the mixture of the constraints are all free choices. They
are improved by Adam, from those of the parent branch, and every choice gives a sound bound.
"""

from __future__ import annotations

import itertools
import time

import numpy as np

from repairrl.verify.engine.attack import polish
from repairrl.verify.engine.bounds import Relaxation
from repairrl.verify.engine.conjunctions import MOST_MIXED
from repairrl.verify.engine.query import Point, Query
from repairrl.verify.network import Floats

STEPS = 12
RATE = 0.1
DECAY = 0.9
BATCH_NUMBERS = 2**16
# A branch with no neuron left to fix is optimised this many times more before it is left to the solver.
RETRIES = 20


class Brancher:
    """The open branches of one query, depth first.

    A branch is one row: its retries, and then for each unstable neuron its phase (1, -1, or 0 if it is not
    fixed), for each its free choice (a multiplier if it is fixed, and else a slope), and the mixture.
    """

    def __init__(self, query: Query) -> None:
        self._query, self._rows = query, query.rows[:MOST_MIXED]
        self._relaxation = relaxation = Relaxation(query.network, query.box)
        self._layers = relaxation.layers
        self._unstable = [np.flatnonzero(layer.unstable[0]) for layer in self._layers]
        edges = np.cumsum([0, *map(len, self._unstable)])
        self._columns, self._count = [slice(*ends) for ends in itertools.pairwise(edges)], int(edges[-1])
        self._constants = relaxation.constants(np.zeros(len(self._rows.constants), int), self._rows)
        self._of_last = self._rows.of_outputs @ relaxation.last_weight
        slopes = [layer.table[0, 0, at] for layer, at in zip(self._layers, self._unstable, strict=True)]
        mixture = np.full(len(self._constants), 1 / len(self._constants))
        self._stack = [np.hstack([0, np.zeros(self._count), *slopes, mixture])[None]]
        self._batch = max(BATCH_NUMBERS // (1 + sum(len(layer.bias) for layer in self._layers)), 16)
        self.stalled = not self._count

    @property
    def refuted(self) -> bool:
        return not self._stack

    def run(self, seconds: float) -> Point | None:
        """Work for about `seconds`, or until a witness turns up."""
        end = time.monotonic() + seconds
        while self._stack and not self.stalled and time.monotonic() < end:
            taken = [self._stack.pop()]
            while self._stack and sum(map(len, taken)) < self._batch:
                taken.append(self._stack.pop())
            branches = np.vstack(taken)
            if len(branches) > self._batch:
                self._stack.append(branches[self._batch :])
            if witness := self._step(branches[: self._batch]):
                return witness
        return None

    def _step(self, branches: Floats) -> Point | None:
        query, count = self._query, self._count
        branches, cost, points = self._optimised(branches)
        if not len(branches):
            return None
        missed = np.nan_to_num(query.rows.at(points, query.network(points)).max(axis=1), nan=np.inf)
        free = branches[:, 1 : 1 + count] == 0
        done, neurons = ~free.any(axis=1), np.where(free, np.nan_to_num(cost), -1).argmax(axis=1)
        branches[done, 0] += 1
        self.stalled = bool(branches[:, 0].max() > RETRIES or missed.min() <= 0 or np.isinf(missed).any())
        children, neurons = branches[~done].repeat(2, axis=0), neurons[~done].repeat(2)
        each = np.arange(len(children))
        children[each, 1 + neurons], children[each, 1 + count + neurons] = each % 2 * 2 - 1, 0
        self._stack.append(np.vstack([branches[done], children]))
        return polish(query, points[missed.argmin()]) if missed.min() <= 0 else None

    def _optimised(self, branches: Floats) -> tuple[Floats, Floats, Floats]:
        """The branches that stay open, what each neuron's lines cost their bounds, and a likely point."""
        count = self._count
        momentum, power = np.zeros((2, len(branches), branches.shape[1] - 1 - count))
        costs = np.zeros((len(branches), count))
        points = np.zeros((len(branches), self._query.network.inputs))
        for step in range(STEPS):
            phases, choices = branches[:, 1 : 1 + count], branches[:, 1 + count :]
            least, gradient, scale, cost, corners = self._bound(
                phases, choices[:, :count], choices[:, count:]
            )
            momentum, power, costs = (
                0.6 * momentum + 0.4 * gradient,
                0.9 * power + 0.1 * gradient**2,
                costs + cost,
            )
            # The corners jump about the point where the best bound is reached, so their mean comes near it.
            points += (corners - points) * 2 / (step + 2)
            size = RATE * DECAY**step * np.sqrt(1 - 0.9 ** (step + 1)) / (1 - 0.6 ** (step + 1))
            choices += np.nan_to_num(size * scale * momentum / (np.sqrt(power) + 1e-30))
            np.maximum(choices, 0, out=choices)
            np.minimum(choices[:, :count], 1, out=choices[:, :count], where=phases == 0)
            choices[:, count:] += 1e-9
            choices[:, count:] /= choices[:, count:].sum(axis=1, keepdims=True)
            left = ~((least > 0) & (least < np.inf))
            branches, momentum, power, costs, points = (
                x[left] for x in (branches, momentum, power, costs, points)
            )
        return branches, costs, points

    def _bound(self, phases: Floats, choices: Floats, mixture: Floats) -> tuple[Floats, ...]:
        """Each branch's bound, a gradient and a scale for each choice, each neuron's cost, and a corner."""
        relaxation, layers = (
            self._relaxation,
            list(zip(self._layers, self._unstable, self._columns, strict=True)),
        )
        factors, offsets, passes = mixture @ self._of_last, mixture @ self._constants, []
        for layer, at, columns in reversed(layers):
            phase, choice, own = phases[:, columns], choices[:, columns], factors[:, at]
            below, _, steeper, _ = layer.table[:, 0]
            upper = (own < 0) & (phase == 0)
            slope = np.where(upper, (below + steeper)[at], np.where(phase == 0, choice, phase > 0))
            lift = upper * layer.gap[0, at]
            multiplier = choice * phase
            offsets += np.einsum("bn,bn->b", own, lift) - np.abs(factors) @ layer.slack[0]
            offsets -= np.abs(multiplier) @ layer.slack[0, at]
            factors = factors * below
            factors[:, at] = own * slope - multiplier
            offsets += factors @ layer.bias
            factors = factors @ layer.weight
            passes.append((own, slope, lift))
        factors += mixture @ self._rows.of_inputs
        least = offsets + factors @ relaxation.centre[0] - np.abs(factors) @ relaxation.radius[0]

        values = points = relaxation.centre - np.sign(factors) * relaxation.radius
        gradients, scales, costs = [], [], []
        for layer, at, columns in layers:
            (own, slope, lift), phase = passes.pop(), phases[:, columns]
            sums = values @ layer.weight.T + layer.bias
            argument, values = sums[:, at], sums * layer.table[0, 0]
            values[:, at] = argument * slope + lift
            gradients.append(argument * np.where(phase == 0, np.maximum(own, 0), -phase))
            # A multiplier competes with the neuron's own factor, so that is its natural size.
            sizes = np.abs(own)
            typical = sizes.sum(axis=1, keepdims=True) / max(len(at), 1)
            scales.append(np.where(phase == 0, 2, sizes + typical + choices[:, columns]))
            costs.append(sizes * (np.abs(values[:, at] - np.maximum(argument, 0)) + 0.1 * layer.gap[0, at]))
        rows = values @ self._of_last.T + points @ self._rows.of_inputs.T + self._constants
        gradient = np.hstack([*gradients, rows - np.einsum("br,br->b", rows, mixture)[:, None]])
        return least, gradient, np.hstack([*scales, mixture + 0.1]), np.hstack(costs), points
