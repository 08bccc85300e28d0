"""The bounds against dense samples, exact arithmetic and Z3, on seeded random networks."""

from fractions import Fraction

import numpy as np
import pytest

from repairrl.verify.engine.activations import enclose
from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, lower_planes
from repairrl.verify.engine.conjunctions import refute
from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.query import Inequality, Query
from repairrl.verify.engine.solvers import solve
from repairrl.verify.network import FLOAT32_TANH_ERROR, Layer, Network
from repairrl.verify.readers.onnx_reader import read_onnx
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import network, random_network, vnnlib, write_onnx

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def with_tanhs(net, counts):
    hidden = (Layer(x.weight, x.bias, count) for x, count in zip(net.hidden, counts, strict=True))
    return Network((*hidden, net.layers[-1]))


def samples(random, boxes, count):
    """Half of the coordinates are on a face."""
    shares = random.uniform(-0.5, 1.5, (count, *boxes.lower.shape)).clip(0, 1)
    return (boxes.lower + shares * (boxes.upper - boxes.lower)).clip(boxes.lower, boxes.upper)


def test_lines_enclose_tanh_at_every_scale():
    random = np.random.default_rng(0)
    low = random.normal(size=(4000, 1)) * 10.0 ** random.integers(-9, 4, (4000, 1))
    high = low + random.random(low.shape) * 10.0 ** random.integers(-18, 4, low.shape)
    below, floor, above, ceiling = enclose(low, high, 1)
    z = np.hstack([np.linspace(low, high, 100, axis=1)[..., 0], np.linspace(-4, 4, 200).clip(low, high)])
    rounding = 1e-15 * (1 + np.abs(z))
    assert (below * z + floor <= np.tanh(z) + rounding).all()
    assert (np.tanh(z) <= above * z + ceiling + rounding).all()
    # No curve with a second derivative under 0.77 strays further from its chord.
    assert (ceiling - floor <= np.minimum(0.77 / 8 * (high - low) ** 2, 2) + 1e-12).all()


@pytest.mark.parametrize("tanhs", [(0, 0, 0, 0), (9, 9, 9, 9), (9, 0, 4, 9), (0, 0, 9, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_planes_and_neuron_bounds_hold_on_dense_samples(seed, tanhs):
    random = np.random.default_rng(seed)
    net = with_tanhs(random_network(random, [3, 9, 9, 9, 9, 2]), tanhs)
    rows = Rows(random.normal(size=(4, 3)), random.normal(size=(4, 2)), random.normal(size=4))
    boxes = Boxes.around(net, -np.ones((1, 3)), np.ones((1, 3)))
    for _ in range(40):
        planes = lower_planes(relaxation := Relaxation(net, boxes), rows)
        points = values = samples(random, boxes := relaxation.boxes, 200)
        exact = rows.at(points, net(points))
        assert (np.einsum("rbx,pbx->pbr", planes.slopes, points) + planes.offsets.T <= exact).all()
        assert (exact >= planes.least.T).all()
        sums = []
        for layer in net.hidden:
            sums.append(layer(values))
            values = layer.activate(sums[-1])
        assert (boxes.low <= np.dstack(sums)).all() and (np.dstack(sums) <= boxes.high).all()
        boxes = boxes.halved((boxes.upper - boxes.lower).argmax(axis=1))
        boxes = boxes[random.permutation(len(boxes))[:8]]
    assert (exact.min(axis=0) - planes.least.T < 0.02).all()


@pytest.mark.parametrize("tanhs", [(0, 0), (12, 12)])
@pytest.mark.parametrize("seed", range(4))
def test_refuting_keeps_every_sample_that_meets_the_rows(seed, tanhs):
    random = np.random.default_rng(seed)
    net = with_tanhs(random_network(random, [2, 12, 12, 3]), tanhs)
    lower = random.uniform(-1, 1, (100, 2))
    boxes = Boxes.around(net, lower, lower + random.random((100, 2)) ** 3)
    points = samples(random, boxes, 400)
    of_inputs, of_outputs = random.normal(size=(3, 100, 2)), random.normal(size=(3, 100, 3))
    values = np.einsum("rbx,pbx->rpb", of_inputs, points) + np.einsum("rby,pby->rpb", of_outputs, net(points))
    constants = -np.quantile(values, 0.4, axis=1)
    meets = (values + constants[:, None] <= 0).all(axis=0)
    left = refute(Relaxation(net, boxes), np.arange(100), Rows(of_inputs, of_outputs, constants))
    kept = np.zeros(meets.shape, bool)
    kept[:, left.pairs] = ((left.lower <= points[:, left.pairs]) & (points[:, left.pairs] <= left.upper)).all(
        2
    )
    assert kept[meets].all()
    # Each row alone holds somewhere in its box, so only a mixture can have refuted these.
    assert meets.any() and len(left.pairs) < 100


@pytest.mark.parametrize("seed", range(8))
def test_z3_finds_nothing_below_a_bound(seed):
    pytest.importorskip("z3")
    random = np.random.default_rng(seed)
    net = random_network(random, [2, 4, 4, 2])
    lower = random.uniform(-1, 1, (1, 2))
    upper = lower + 2.0 ** (1 - 2 * seed)  # on the small boxes a bound is exact, but for rounding
    rows = Rows.on_outputs(net, np.array([[[1.0, -1.0]]]))
    hopeless = Rows(rows.of_inputs, rows.of_outputs, rows.constants - 1024)
    (least,) = refute(Relaxation(net, Boxes.around(net, lower, upper)), np.arange(1), hopeless).least
    below = Inequality({2: Fraction(1), 3: Fraction(-1)}, -Fraction(least) - 1024, strict=True)
    query = Query(net, tuple(map(Fraction, lower[0])), tuple(map(Fraction, upper[0])), (below,))
    assert solve(query, "z3", plain=True).verdict == "unsat"


@pytest.mark.parametrize("seed", range(5))
def test_rounding_is_covered_where_large_terms_cancel(seed):
    random = np.random.default_rng(seed)
    net = random_network(random, [2, 6, 6, 1])
    net.layers[0].bias[:] -= net.layers[0].weight @ [1e9, 1e9]
    points, rows = 1e9 + random.normal(size=(20, 2)), Rows.on_outputs(net, np.array([[1.0], [-1.0]]))
    low, negated = lower_planes(Relaxation(net, Boxes.around(net, points, points)), rows).least
    exact = [net.exactly([*map(Fraction, point)])[0] for point in points]
    assert (low <= exact).all() and (-negated >= exact).all() and (-negated - low < 0.1).all()


@pytest.mark.parametrize(
    ("operator", "exact"), [("Tanh", np.tanh), ("Sigmoid", lambda z: np.tanh(z / 2) / 2 + 0.5)]
)
def test_float32_activations_are_as_accurate_as_assumed(operator, exact, tmp_path):
    import torch

    z = np.hstack([np.linspace(-20, 20, 400_000), np.geomspace(1e-9, 1e9, 112_000)]).astype("f").astype(float)
    run = read_onnx(write_onnx(tmp_path / "net.onnx", [(operator, "x", "y")], {}, [512])).run
    by_torch = getattr(torch.nn, operator)()(torch.tensor(z).float()).numpy()
    for found in (np.hstack([*map(run, z.reshape(-1, 512))]), by_torch):
        assert np.abs(found - exact(z)).max() < FLOAT32_TANH_ERROR / 4


@pytest.mark.parametrize("seed", range(4))
def test_tanh_verdict_flips_at_the_sampled_maximum(seed):
    net = with_tanhs(random_network(np.random.default_rng(seed), [2, 8, 8, 1]), (8, 8))
    axis = np.linspace(-1, 1, 401)
    top = net(np.dstack(np.meshgrid(axis, axis))).max()
    for limit, verdict in ((top - 1e-9, "sat"), (top + 2e-3, "unsat")):
        answer = decide(parse_vnnlib(vnnlib([(-1, 1)] * 2, 1, f"(>= Y_0 {limit})"), net), "z3")
        assert answer.verdict == verdict
        assert verdict == "unsat" or net(np.array(answer.witness, dtype=float)) >= limit


def test_tanh_on_the_very_edge_is_unknown():
    net = with_tanhs(network(([[1]], [0]), ([[1]], [0])), (1,))
    assert decide(parse_vnnlib(vnnlib([(-1, 0)], 1, "(> Y_0 0)"), net), "z3").verdict == "unknown"
