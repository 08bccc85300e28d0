import numpy as np
import pytest

from repairrl.verify.engine import branching
from repairrl.verify.engine.attack import descend, scattered
from repairrl.verify.engine.bounds import Rows
from repairrl.verify.engine.branching import Brancher
from repairrl.verify.engine.decide import decide
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import random_network, vnnlib


@pytest.mark.parametrize("seed", range(10))
def test_no_branch_that_holds_a_point_is_bounded_above_it(seed):
    """Whatever the free choices are, and however well they are optimised."""
    random = np.random.default_rng(seed)
    net = random_network(random, [4, 8, 8, 2])
    (query,) = parse_vnnlib(vnnlib([(-1, 1)] * 4, 2, "(<= (+ Y_0 X_1) 0)", "(<= Y_1 0)"), net)
    brancher, points = Brancher(query), scattered(-np.ones((300, 4)), np.ones((300, 4)), random)
    values, signs = points, []
    for layer, at in zip(brancher._layers, brancher._unstable, strict=True):
        signs.append(np.sign(sums := values @ layer.weight.T + layer.bias)[:, at])
        values = np.maximum(sums, 0)
    phases = np.hstack(signs) * (random.random((300, brancher._count)) < random.random((300, 1)))
    choices, mixture = random.random(phases.shape) ** 4, random.dirichlet([1, 1], 300)
    rows = query.rows.at(points, net(points))
    assert (brancher._bound(phases, choices, mixture)[0] <= (rows * mixture).sum(axis=1)).all()
    witnesses = np.column_stack([np.zeros(300), phases, choices, mixture])[(rows <= 0).all(axis=1)]
    assert len(brancher._optimised(witnesses)[0]) == len(witnesses)


def lowest_found(net, radius):
    lower, upper = np.full((64, net.inputs), -radius), np.full((64, net.inputs), radius)
    starts = scattered(lower, upper, np.random.default_rng(0))
    return descend(net, Rows.on_outputs(net, np.ones((1, 64, 1))), starts, lower, upper, upper / 5)[1].min()


@pytest.mark.parametrize("seed", (0, 1, 3))
def test_branching_agrees_with_the_solver(seed, solver):
    net = random_network(np.random.default_rng(seed), [6, 5, 4, 1])
    for gap in (-0.01, 0.05):
        (query,) = parse_vnnlib(vnnlib([(-1, 1)] * 6, 1, f"(<= Y_0 {lowest_found(net, 1.0) - gap})"), net)
        witness = (brancher := Brancher(query)).run(60)
        expected = decide([query], solver, solver_only=True).verdict
        assert brancher.refuted == (expected == "unsat")
        assert witness is None or net.exactly(witness)[0] <= -query.constraints[0].constant


def test_many_inputs_are_decided_by_branching(monkeypatch):
    net = random_network(np.random.default_rng(0), [40, 20, 20, 1])
    limit = lowest_found(net, 0.1) - 2
    queries = parse_vnnlib(vnnlib([(-0.1, 0.1)] * 40, 1, f"(<= Y_0 {limit})"), net)
    batches = []
    step = Brancher._step
    monkeypatch.setattr(branching.Brancher, "_step", lambda *given: batches.append(1) or step(*given))
    answer = decide(queries, "z3")
    assert (answer.verdict, answer.by) == ("unsat", "bounds") and len(batches) > 1
