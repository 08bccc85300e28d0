import itertools
from fractions import Fraction

import numpy as np
import pytest

from repairrl.verify.engine.decide import decide
from repairrl.verify.engine.splitting import Cases, Splitter
from repairrl.verify.engine.workers import Workers
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import network, random_network, vnnlib

RELU = network(([[1]], [0]), ([[1]], [0]))
TRIPLE = network(([[3]], [0]))
CLIP = network(([[1]], [1]), ([[-1]], [2]), ([[-1]], [1]))
SPIKE = network(([[1e9], [1e9], [1e9]], [-299_999_999, -300_000_000, -300_000_001]), ([[1, -2, 1]], [0]))
HUGE = network(([[1e200], [1e200]], [0, 0]), ([[1e200, -1e200]], [1]))


def exact_maximum(net):
    """With one hidden layer, the maximum on [-1, 1]^2 is where two creases or sides cross."""
    hidden = net.layers[0]
    lines = [[*map(Fraction, w), Fraction(b)] for w, b in zip(hidden.weight, hidden.bias, strict=True)]
    lines += [[Fraction(x) for x in side] for side in ((1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1))]
    values = []
    for (a, b, c), (d, e, f) in itertools.combinations(lines, 2):
        if determinant := a * e - b * d:
            point = ((b * f - c * e) / determinant, (c * d - a * f) / determinant)
            if max(map(abs, point)) <= 1:
                values.append(net.exactly(point)[0])
    return max(values)


@pytest.mark.parametrize("solver_only", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_verdict_flips_exactly_at_the_maximum(seed, solver, solver_only):
    net = random_network(np.random.default_rng(seed), [2, 5, 1])
    top = exact_maximum(net)
    gaps = [Fraction(1, 10**power) for power in (2, 7, 20)]
    cases = [(">=", top + gap, "unsat") for gap in gaps] + [(">", top - gap, "sat") for gap in gaps]
    for relation, limit, expected in [*cases, (">=", top, "sat"), (">", top, "unsat")]:
        text = vnnlib([(-1, 1)] * 2, 1, f"({relation} Y_0 (/ {limit.numerator} {limit.denominator}))")
        answer = decide(parse_vnnlib(text, net), solver, solver_only=solver_only)
        assert answer.verdict == expected, (relation, float(limit - top))
        if expected == "sat":
            assert net.exactly(answer.witness)[0] >= limit and max(map(abs, answer.witness)) <= 1


@pytest.mark.parametrize(
    ("net", "box", "assertion", "expected"),
    [
        (RELU, (-1, 1), "(< Y_0 0)", "unsat"),
        (RELU, (-1, 1), "(<= Y_0 0)", "sat"),
        (RELU, (-1, 1), "(<= Y_0 -1e-30)", "unsat"),
        (RELU, (-1, 1), "(and (< X_0 1) (>= Y_0 1))", "unsat"),
        (RELU, (-1, 1), "(> X_0 Y_0)", "unsat"),
        (RELU, (-1, 1), "(= Y_0 0.1)", "sat"),
        (RELU, (-1, 1), "(or (> Y_0 2) (and (> Y_0 0.5) (< X_0 0.6)))", "sat"),
        (RELU, (0.1, 0.1), "(>= Y_0 0.1)", "sat"),
        (RELU, (1, -1), "true", "unsat"),
        (RELU, (-1, 1), "true", "sat"),
        (CLIP, (-5, 5), "(or (> Y_0 1) (< Y_0 -1))", "unsat"),
        (CLIP, (-5, 5), "(> Y_0 0.99999999999999999999)", "sat"),
        (CLIP, (-5, 5), "(< Y_0 -0.99999999999999999999)", "sat"),
        (network(([[-1]], [1]), ([[1]], [0])), (-5, 5), "(> Y_0 1)", "sat"),
        (TRIPLE, (0, 0.1), "(> Y_0 0.3)", "unsat"),  # though 3 * 0.1 > 0.3 in floating point
        (TRIPLE, (0, 0.7), "(>= Y_0 2.1)", "sat"),  # though 3 * 0.7 < 2.1
        (SPIKE, (0, 1), "(>= Y_0 0.5)", "sat"),
        (SPIKE, (0, 1), "(>= Y_0 1.5)", "unsat"),
        (HUGE, (0, 1), "(>= Y_0 1)", "sat"),
        (HUGE, (0, 1), "(> Y_0 1)", "unsat"),
    ],
)
def test_edges_of_floating_point(net, box, assertion, expected, solver):
    assert decide(parse_vnnlib(vnnlib([box], 1, assertion), net), solver).verdict == expected


@pytest.mark.parametrize("seed", range(20))
def test_cutting_never_loses_a_planted_witness(seed):
    random = np.random.default_rng(seed)
    net = random_network(random, [3, 16, 16, 3])
    outputs = net(random.uniform(-1, 1, 3))
    near = [f"(<= {y - 1e-3} Y_{i} {y + 1e-3})" for i, y in enumerate(outputs)]
    (query,) = parse_vnnlib(vnnlib([(-1, 1)] * 3, 3, *near), net)
    witness = Splitter(cases := Cases([query]), Workers(cases, 1)).run(60)
    assert np.abs(net(np.array(witness, dtype=float)) - outputs).max() <= 1.001e-3


@pytest.mark.parametrize("radius", [1e-6, 1e-3, 1, 100])
@pytest.mark.parametrize("scale", [1e-8, 1e-4, 1, 100])
def test_solver_finds_a_planted_witness_at_any_scale(scale, radius, solver):
    # Asked directly, Marabou answers "unsat" to many of these.
    random = np.random.default_rng(1)
    net = random_network(random, [2, 5, 4, 2])
    net.layers[1].weight[:] *= scale
    points = 0.5 + radius * random.uniform(-0.999, 0.999, (1000, 2))
    first, second = max(net(points), key=lambda outputs: outputs[0] - outputs[1])
    extreme = f"(>= Y_0 {first - 1e-11})", f"(<= Y_1 {second + 1e-11})"
    queries = parse_vnnlib(vnnlib([(0.5 - radius, 0.5 + radius)] * 2, 2, *extreme), net)
    assert decide(queries, solver, solver_only=True).verdict == "sat"
