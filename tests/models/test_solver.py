"""The array solver against a naive one, and against the BDD solver."""

import itertools

import numpy as np
import pytest

from repairrl.errors import InputError
from repairrl.game.game import shield_game
from repairrl.game.solver import solve as solve_symbolically
from repairrl.methods.grid.solver import solve, ways_back
from repairrl.models import fixpoint
from repairrl.models.fixpoint import NEVER
from repairrl.models.model import Model, ModelView
from repairrl.models.objectives import Objectives, objectives
from repairrl.models.transitions import StateSpace
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.symbolic.arena import Arena
from tests.models.helpers import naive_winning, random_transitions, successors

SHAPES = [(30,), (9, 8), (4, 5, 4), (3, 2, 3, 3)]


@pytest.fixture(autouse=True)
def deep_trees(monkeypatch):
    monkeypatch.setattr(fixpoint, "_ROOTS", 2)
    monkeypatch.setattr(fixpoint, "_NODES_AT_ONCE", 3)


def random_game(seed, goals, **options):
    rng = np.random.default_rng(seed)
    transitions = random_transitions(rng, SHAPES[seed % 4], 3, wide=2 + seed % 3 // 2, **options)
    legal = rng.random((3, transitions.space.size)) < rng.choice([0.75, 0.9])
    legal &= rng.random(transitions.space.size) < 0.95
    met = [rng.random(legal.shape) < 0.3 for _ in range(goals)]
    return transitions, legal, met, Objectives((((), legal),), tuple(("g", m) for m in met), None, legal)


@pytest.mark.parametrize("goals", [0, 1, 2])
def test_the_winning_moves_are_those_of_a_naive_solver(goals):
    partial = 0
    for seed in range(24):
        transitions, legal, met, wanted = random_game(seed, goals)
        solved = solve(transitions, wanted)
        assert set(map(tuple, np.argwhere(solved.winning))) == naive_winning(transitions, legal, met), seed
        partial += 0 < solved.region.mean() < 1
    assert partial >= 8


def test_survival_is_the_number_of_steps_that_can_be_forced():
    for seed in range(12):
        transitions, legal, _, wanted = random_game(seed, 0, ends=0)
        survival, after = solve(transitions, wanted).survival[0], successors(transitions)
        best = np.maximum(survival.max(axis=0), 0).tolist()
        for move in itertools.product(*map(range, legal.shape)):
            worst = min((0 if cell is None else best[cell] for cell, _ in after.get(move, ())), default=None)
            assert survival[move] == (-1 if worst is None else min(worst + 1, NEVER) if legal[move] else 0)


def test_the_nearest_moves_come_closer_to_each_goal_and_to_the_region():
    checked = 0
    for seed in range(12):
        transitions, legal, met, wanted = random_game(seed, 2, ends=0)
        solved, after = solve(transitions, wanted), successors(transitions)
        ways = [*solved.distances, *ways_back(transitions, solved.winning)]
        targets = [*(goal & legal for goal in met), solved.winning, solved.winning]
        for distance, target, pick in zip(ways, targets, (max, max, max, min), strict=True):
            assert target[distance == 0].all()
            for move in map(tuple, np.argwhere((distance > 0) & (distance < NEVER))):
                assert distance[move] == 1 + pick(distance[:, cell].min() for cell, _ in after[move])
                checked += 1
    assert checked > 500


@pytest.mark.parametrize("seed", range(8))
def test_the_region_is_that_of_the_bdd_solver_when_the_table_is_written_as_assumptions(seed):
    rng = np.random.default_rng(seed)
    near = {
        (s, a): set(np.clip(s + rng.integers(-2, 3, rng.integers(1, 3)), 0, 13).tolist())
        for s, a in itertools.product(range(14), range(3))
    }
    table = {
        s: {a: [(1 / len(near[s, a]), t, 0, False) for t in near[s, a]] for a in range(3)} for s in range(14)
    }
    bad, costly, *goals = rng.permutation(14)[: 2 + seed % 3]
    text = f"module M env Int(0..13) x; sys Int(0..2) a; gar G x != {bad} & (x = {costly} -> a = 1);"
    text += "".join(f"gar GF x >= {goal} - 1 & x <= {goal} + 1 & a > 0;" for goal in goals)
    dynamics = "".join(
        f"asm G x = {s} & a = {a} -> (next(x) in {{{', '.join(map(str, ts))}}});"
        for (s, a), ts in near.items()
    )
    kernel = Specification.parse(text + dynamics).kernel
    arena = Arena(kernel)
    region = solve_symbolically(shield_game(arena, kernel), complete=True).region
    spec = Specification.parse(text)
    model = Model.from_table(table, label_state=lambda s, _: {"x": s}, label_action=lambda a: {"a": a})
    transitions = ModelView(model, spec.variables).transitions(None)
    winning = solve(transitions, objectives(spec.kernel, transitions.space, transitions.actions)).winning
    assert winning.tolist() == [
        [region & arena.cube({"x": s, "a": a}) != arena.false for s in range(14)] for a in range(3)
    ]


@pytest.mark.parametrize(
    "formula",
    [
        "(m = A -> x * 0.3 + n < 2.5) & (b xor on)",
        "-n + n * n mod 3 > 0 - 2 <-> m != k",
        "n / 2 = 1 | !b & u - x >= 0.1",
        "n * 2000000000 * 2000000000 * n > 2000000000 * 2000000000 | k = B",
        "true",
    ],
)
def test_a_guarantee_holds_on_the_moves_where_it_evaluates_to_true(formula):
    spec = Specification.parse(
        "module M env Real(-1..1, 0.4) x; env Int(1..4) n; env {A, B} m; env boolean b;"
        f"sys boolean on; sys {{A, B}} k; sys Real(0..1, 0.5) u; gar G {formula};"
    )
    actions = [{"on": True, "k": "A", "u": 0.5}, {"on": False, "k": "B", "u": 0.0}]
    space, rule = StateSpace.of(spec.variables, 2), spec.kernel.formulas[0].rules[0].expr
    assert objectives(spec.kernel, space, actions).safe.tolist() == [
        [evaluate(rule, [space.state(cell) | action], 0) for cell in range(space.size)] for action in actions
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("gar g: G b -> next(on);", "guarantee g .*uses 'next'"),
        ("gar g: G PREV(b) -> on;", "guarantee g .*memory"),
        ("gar g: G b -> F on;", "guarantee g .*memory"),
        ("gar g: G b -> other;", "reads other, which no action sets"),
        ("asm model: b;", "stands for the model itself"),
    ],
)
def test_a_guarantee_that_a_model_cannot_take_is_refused_with_the_reason(line, reason):
    spec = Specification.parse(f"module M env boolean b; sys boolean on; sys boolean other; {line}")
    with pytest.raises(InputError, match=reason):
        Model.from_simulator(spec, lambda state, action, rng: state, [{"on": True}])
