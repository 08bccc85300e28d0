"""Restates a query so that a floating-point solver's absolute tolerances are small beside every variable.

Marabou's preprocessor fixes a variable whose range is under 1e-5. On narrow boxes, small weights or tight
constraints it then answers "unsat" to questions that have a witness.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, lower_planes
from repairrl.verify.engine.query import Query
from repairrl.verify.network import Floats, Layer, Network

# Every input, neuron and constraint is scaled to vary by about this much.
SPAN = 100.0
# Bounds on a deep network can be far wider than its real variation, so samples set the scale, within reason.
SAMPLES = 64
LOOSEST = 1000.0


@dataclass(frozen=True, eq=False)
class Conditioned:
    """On inputs in [0, SPAN], `rows` of `network` are the query's constraints, each times a positive factor.

    Restating them rounded each by at most `errors`.
    """

    network: Network
    rows: Rows
    errors: Floats
    origin: Floats
    unit: Floats

    def original(self, point: Floats) -> Floats:
        return self.origin + self.unit * point


def condition(query: Query) -> Conditioned | None:
    """None if the bounds overflow."""
    network, box, rows = query.network, query.box, query.rows
    origin, unit = box.lower[0], (box.upper[0] - box.lower[0]) / SPAN
    # The true values of the previous layer are `shift + scale @ restated`.
    shift, scale, layers = origin, np.diag(unit), []
    for depth, layer in enumerate(network.hidden, start=1):
        neurons = Rows.on_outputs(network, np.eye(len(layer.bias)))
        low, high, width = _range(Network(network.layers[:depth]), box, neurons)
        # A neuron that is always active stays so when moved, and one that never is can be left out.
        alive = ~(high <= 0)
        moved = np.where(low > 0, low - width, 0)
        weight = layer.weight @ scale * (SPAN / width)[:, None]
        bias = (layer.weight @ shift + layer.bias - moved) * SPAN / width
        layers.append(Layer(weight[alive], bias[alive]))
        shift, scale = moved, np.diag(width / SPAN)[:, alive]
    last = network.layers[-1]
    factor = SPAN / _range(network, box, rows)[2]
    # The output layer is merged into the constraints, whose values become the outputs.
    layers.append(Layer(rows.of_outputs @ last.weight @ scale * factor[:, None], np.zeros(len(factor))))
    constants = rows.at(origin, last.weight @ shift + last.bias) * factor
    restated = Rows(rows.of_inputs * unit * factor[:, None], np.eye(len(factor)), constants)
    errors = _rounding(network, box, rows) * factor
    numbers = [errors, constants, restated.of_inputs, *(a for x in layers for a in (x.weight, x.bias))]
    if not all(np.isfinite(array).all() for array in numbers):
        return None
    return Conditioned(Network(tuple(layers)), restated, errors, origin, unit)


def _range(network: Network, box: Boxes, rows: Rows) -> tuple[Floats, Floats, Floats]:
    """Bounds on each row, and about how much it varies: never 0, since the bounds allow for rounding."""
    whole = Relaxation(network, Boxes.around(network, box.lower, box.upper))
    low, high = lower_planes(whole, rows).least[:, 0], -lower_planes(whole, -rows).least[:, 0]
    corners = np.where(np.random.default_rng(0).random((SAMPLES, network.inputs)) < 0.5, box.lower, box.upper)
    points = np.vstack([corners, (corners[1:] + corners[:-1]) / 2])
    return low, high, np.maximum(np.ptp(rows.at(points, network(points)), axis=0), (high - low) / LOOSEST)


def _rounding(network: Network, box: Boxes, rows: Rows) -> Floats:
    """The most by which a few roundings of each weight and of each sum of products can move the rows."""
    whole = Relaxation(network, box)
    size, error, start = whole.reach[0], np.zeros(network.inputs), 0
    for layer in network.layers:
        # A restated neuron is moved by up to twice its size.
        error = layer.sizes @ (error + 4 * whole.unit * size) + whole.unit * np.abs(layer.bias)
        size = np.maximum(whole.boxes.high[0, start : (start := start + len(layer.bias))], 0)
        if layer is not network.layers[-1]:
            error[size == 0] = 0
    own = np.abs(rows.of_inputs) @ whole.reach[0] + np.abs(rows.constants)
    total: Floats = np.abs(rows.of_outputs) @ error + whole.unit * own + 1e-300
    return total
