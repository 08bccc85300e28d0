import itertools
import random

import pytest

from repairrl.repair.learning.steps import StepInContext, StepTable
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate

DECLARATIONS = """module M env boolean p; env Int(0..6) x; env Int(0..1) i; env Int(0..2)[2] a;
env {RED, GREEN, BLUE} c; env Real(0..2, 0.5) r;"""
FORMULAS = [
    "p <-> next(x) > x - 1",
    "p xor PREV((x - 3) mod 2 = 0)",
    "(x > 0) = next(p)",
    "c != next(c) -> -x * x < a[i]",
    "next(PREV(p) | c = BLUE)",
    "a.max + x / 2 in {0, 2-3}",
    "next(r) <= r + 0.3 * x",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_table_agrees_with_the_evaluator_of_single_steps(formula):
    spec, rng = Specification.parse(f"{DECLARATIONS} gar G({formula});"), random.Random(0)
    expr = spec.expand(spec.guarantees[0].body)
    states = [{v.name: rng.choice(v.values) for v in spec.variables if v.owner != "aux"} for _ in range(200)]
    rows = [StepInContext(states[t - 1] if t else None, states[t], states[t + 1], t == 0) for t in range(199)]
    true, false = StepTable(rows).truth(expr)
    assert [(true >> t & 1, false >> t & 1) for t in range(199)] == [
        (value := evaluate(expr, states, t), not value) for t in range(199)
    ]


def test_what_a_row_does_not_show_is_unknown():
    spec = Specification.parse(f"{DECLARATIONS} gar G(p -> next(p) & PREV(p));")
    sides = [None, {"p": False}, {"p": True}]
    rows = [StepInContext(before, {"p": True}, after) for before, after in itertools.product(sides, repeat=2)]
    assert StepTable(rows).truth(spec.expand(spec.guarantees[0].body)) == (0b100_000_000, 0b010_111_010)
