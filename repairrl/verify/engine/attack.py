"""Looks for a witness by sampling and gradient descent. Finding none proves nothing."""

from __future__ import annotations

import numpy as np

from repairrl.verify.engine.bounds import Rows
from repairrl.verify.engine.query import Point, Query
from repairrl.verify.network import Floats, Layer, Network

STEPS = 24
# The share of the inputs that each round of `evolve` draws afresh.
REDRAWN = (1, 1, 1, 0.35, 0.35, 0.35, 0.35, 0.2)


def scattered(lower: Floats, upper: Floats, random: np.random.Generator) -> Floats:
    """A point in each box. Many lie on or near its faces, where a network's extremes tend to be."""
    share, kind = random.random((2, *lower.shape))
    distance = np.where(kind < 0.2, 0, np.minimum(share, 1 - share) ** 3 * 4)
    share = np.where(kind < 0.45, np.where(share < 0.5, distance, 1 - distance), share)
    return np.clip(lower + share * (upper - lower), lower, upper)


def excess(network: Network, rows: Rows, points: Floats) -> Floats:
    """By how much each point `i` misses the one of `rows[:, i]` that it misses most."""
    worst: Floats = _values(rows, points, network(points)).max(axis=0)
    return worst


def evolve(
    network: Network, rows: Rows, lower: Floats, upper: Floats, tries: int, random: np.random.Generator
) -> Floats:
    """A promising point in each box `i`, for `rows[:, i]`.

    Each round draws some of the best point's inputs afresh, `tries` times. Unlike a descent, that crosses the
    plateaus on which most ReLUs are off. It runs in float32, which is twice as fast.
    """
    quick = Network(tuple(Layer(x.weight.astype("f"), x.bias.astype("f"), x.tanhs) for x in network.layers))
    best, least, each = lower.copy(), np.full(len(lower), np.inf), np.arange(len(lower))
    lower, upper = (
        np.broadcast_to(corner[:, None], (len(lower), tries, network.inputs)) for corner in (lower, upper)
    )
    for redrawn in REDRAWN:
        points = np.where(
            random.random(lower.shape) < redrawn, scattered(lower, upper, random), best[:, None]
        )
        outputs = quick(points.reshape(-1, network.inputs).astype("f")).reshape(len(best), tries, -1)
        values = points @ rows.of_inputs.transpose(1, 2, 0) + outputs @ rows.of_outputs.transpose(1, 2, 0)
        missed = (values + rows.constants.T[:, None]).max(axis=2)
        winners = each, missed.argmin(axis=1)
        better = missed[winners] < least
        best[better], least[better] = points[winners][better], missed[winners][better]
    return best


def descend(
    network: Network, rows: Rows, points: Floats, lower: Floats, upper: Floats, steps: Floats
) -> tuple[Floats, Floats]:
    """The best point on a way down from each point, within its box, and its excess.

    Each input has a step of its own, which grows until the gradient changes sign and then shrinks (Rprop).
    That follows a narrow valley, which steps of one size would cross and cross again.
    """
    best, least, before = points.copy(), np.full(len(points), np.inf), np.zeros(points.shape)
    for _ in range(STEPS):
        missed, gradient = _excess_and_gradient(network, rows, points)
        better = missed < least
        best[better], least[better] = points[better], missed[better]
        direction = np.sign(np.nan_to_num(gradient))
        steps = steps * np.where(direction * before < 0, 0.5, 1.2)
        points, before = np.clip(points - steps * direction, lower, upper), direction
    return best, least


def polish(query: Query, point: Floats) -> Point | None:
    """A witness near `point`, moved away from the constraints' edge so that it survives float32."""
    lower, upper = query.box.lower, query.box.upper
    steps = np.geomspace(1e-2, 1e-8, 7)[:, None] * (upper - lower)
    starts = np.clip(np.tile(point, (len(steps), 1)), lower, upper)
    rows = query.rows[np.repeat(np.arange(len(query.rows.constants))[:, None], len(steps), axis=1)]
    best, least = descend(query.network, rows, starts, lower, upper, steps)
    return query.witness_near(best[least.argmin()]) or query.witness_near(point)


def _values(rows: Rows, points: Floats, outputs: Floats) -> Floats:
    values: Floats = np.einsum("rpx,px->rp", rows.of_inputs, points) + rows.constants
    values += np.einsum("rpy,py->rp", rows.of_outputs, outputs)
    return values


def _excess_and_gradient(network: Network, rows: Rows, points: Floats) -> tuple[Floats, Floats]:
    values, hidden = points, []
    for layer in network.hidden:
        hidden.append(values := layer.activate(layer(values)))
    missed = _values(rows, points, network.layers[-1](values))
    worst = rows[missed.argmax(axis=0), np.arange(len(points))]
    gradient = worst.of_outputs @ network.layers[-1].weight
    for layer, values in zip(reversed(network.hidden), reversed(hidden), strict=True):
        gradient[:, : layer.tanhs] *= 1 - values[:, : layer.tanhs] ** 2
        gradient[:, layer.tanhs :] *= values[:, layer.tanhs :] > 0
        gradient = gradient @ layer.weight
    return missed.max(axis=0), gradient + worst.of_inputs
