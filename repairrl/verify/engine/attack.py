"""Looks for a witness by projected gradient descent. Finding none proves nothing."""

from __future__ import annotations

import numpy as np

from repairrl.verify.engine.query import Point, Query
from repairrl.verify.network import Floats

STARTS = 64
STEPS = 24


def attack(query: Query, random: np.random.Generator) -> Point | None:
    """Descend from random points of the box."""
    starts = random.uniform(query.box.lower, query.box.upper, (STARTS, query.network.inputs))
    best = _descend(query, starts, np.geomspace(0.3, 0.005, STEPS))
    return polish(query, best) if query.excess(best[None])[0] <= 0 else None


def polish(query: Query, point: Floats) -> Point | None:
    """A witness near `point`, moved away from the constraints' edge so that it survives float32."""
    start = np.clip(point, query.box.lower, query.box.upper)
    best = start[0]
    for longest in (1e-2, 1e-4, 1e-6):
        best = _descend(query, best[None], np.geomspace(longest, longest / 100, STEPS))
    return query.witness_near(best) or query.witness_near(point)


def _descend(query: Query, points: Floats, steps: Floats) -> Floats:
    lower, upper = query.box.lower, query.box.upper
    best: Floats = points[0]
    least = np.inf
    for step in steps:
        excess, gradient = _excess_and_gradient(query, points)
        if excess.min() < least:
            best, least = points[excess.argmin()], excess.min()
        points = np.clip(points - step * (upper - lower) * np.sign(gradient), lower, upper)
    return best


def _excess_and_gradient(query: Query, points: Floats) -> tuple[Floats, Floats]:
    network, rows = query.network, query.rows
    values, active = points, []
    for layer in network.hidden:
        values = np.maximum(values @ layer.weight.T + layer.bias, 0)
        active.append(values > 0)
    excess = rows.at(points, values @ network.layers[-1].weight.T + network.layers[-1].bias)
    worst = excess.argmax(axis=1)
    gradient = rows.of_outputs[worst] @ network.layers[-1].weight
    for layer, mask in zip(reversed(network.hidden), reversed(active), strict=True):
        gradient = (gradient * mask) @ layer.weight
    return excess.max(axis=1), gradient + rows.of_inputs[worst]
