"""The three properties of a repair, judged from its text by the explicit-state solver."""

import math
import random
from functools import cache
from itertools import count, product

import pytest

from repairrl import repair_specification
from repairrl.errors import ToolError
from repairrl.repair.properties import implies
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.nodes import Op, Temporal, Unary
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.arena import Arena
from tests.generators import random_spec
from tests.naive import NaiveGame


def declared(spec):
    return [variable for variable in spec.variables if variable.owner != "aux"]


def random_trace(rng, spec, length):
    return [{v.name: rng.choice(v.values) for v in declared(spec)} for _ in range(length)]


def holds_so_far(spec, constraint, states):
    """False only if a safety formula is false on these states."""
    expr = spec.expand(constraint.body)
    if constraint.temporal is Temporal.JUSTICE or any(
        getattr(n, "op", None) is Op.EVENTUALLY for n in walk(expr)
    ):
        return True
    ahead = any(getattr(node, "primed", False) for node in walk(expr))
    times = [0] if constraint.temporal is Temporal.NONE else range(len(states) - ahead)
    return all(evaluate(expr, states, t) for t in times)


def holds_on_lasso(spec, constraint, stem, loop):
    """The constraint's truth on `stem` followed by `loop` for ever. Past operators settle within two laps."""
    states = stem + loop * 8
    expr = spec.expand(constraint.body)
    lap = range(len(stem) + 3 * len(loop), len(stem) + 4 * len(loop))
    if constraint.temporal is Temporal.JUSTICE:
        return any(evaluate(expr, states, t) for t in lap)
    if not any(isinstance(node, Unary) and node.op is Op.EVENTUALLY for node in walk(expr)):
        return holds_so_far(spec, constraint, states)
    trigger, goal = expr.left, expr.right.operand
    return all(
        any(evaluate(goal, states, later) for later in range(t, len(states) - 1))
        for t in range(lap.stop)
        if evaluate(trigger, states, t)
    )


@cache
def cases():
    """Specifications that have a shield, each with a random trace that breaks one of its assumptions.

    Half of them cannot be won without the assumptions that are broken.
    """
    found = {True: [], False: []}
    for seed in count():
        spec, rng = random_spec(f"repair {seed}", max_states=32), random.Random(seed)
        states = random_trace(rng, spec, rng.randint(1, 4))
        broken = [a.name for a in spec.assumptions if not holds_so_far(spec, a, states)]
        if (
            broken
            and len(kind := found[NaiveGame(spec.kernel.without(broken), shield=True).realizable()]) < 20
        ):
            game = NaiveGame(spec.kernel, shield=True, forced=True)
            if game.satisfiable() and game.realizable():
                kind.append((spec, states))
        if len(found[True]) == len(found[False]) == 20:
            break
    return found[True] + found[False]


@pytest.mark.parametrize("keep", [False, True])
def test_random_repairs_have_the_three_properties(keep):
    weakened_guarantees = solved = 0
    rng = random.Random(0)
    for spec, states in cases():
        repair = repair_specification(spec, [states], keep_guarantees=keep, timeout=None)
        new = Specification.parse(repair.specification.text)
        story = f"{spec.text}\n{states}\n{new.text}"
        assert repair.changes, story
        assert all(holds_so_far(new, assumption, states) for assumption in new.assumptions), story

        for _ in range(40):
            stem, loop = (
                random_trace(rng, spec, rng.randint(0, 2)),
                random_trace(rng, spec, rng.randint(1, 2)),
            )
            for weaker in new.constraints:
                premises = [c for c in spec.constraints if c.name == weaker.name] or spec.assumptions
                if all(holds_on_lasso(spec, premise, stem, loop) for premise in premises):
                    assert holds_on_lasso(new, weaker, stem, loop), story

        weakened_guarantees += any(change.side == "guarantee" for change in repair.changes)
        if math.prod(len(variable.values) for variable in new.variables) <= 128:
            solved += 1
            forced = not NaiveGame(spec.kernel, shield=True).realizable()
            game = NaiveGame(new.kernel, shield=True, forced=forced)
            assert NaiveGame(new.kernel).realizable() and game.satisfiable() and game.realizable(), story
    assert weakened_guarantees >= 3
    assert solved >= 30


FORMULAS = [
    "G(p & q)",
    "G(p)",
    "G(q -> next(p))",
    "G(q -> F(p))",
    "G(q -> F(p | !q))",
    "GF(p)",
    "GF(p | q)",
    "p",
]


def test_implication_agrees_with_all_short_lassos():
    def spec(formula):
        return Specification.parse(f"module M env boolean p; env boolean q; asm a: {formula};")

    states = [{"p": p, "q": q} for p, q in product([False, True], repeat=2)]
    words = [list(word) for length in (1, 2) for word in product(states, repeat=length)]
    lassos = list(product([[], *words[:4]], words))
    specs = list(map(spec, FORMULAS))
    truth = [[holds_on_lasso(s, s.constraint("a"), *lasso) for lasso in lassos] for s in specs]
    for (old, old_truth), (new, new_truth) in product(zip(specs, truth, strict=True), repeat=2):
        expected = all(after for before, after in zip(old_truth, new_truth, strict=True) if before)
        assert implies(Arena(old.kernel), old, old.constraint("a"), new.constraint("a")) == expected


def test_a_wrong_answer_from_the_learner_is_never_used(monkeypatch):
    monkeypatch.setattr(
        "repairrl.repair.learning.learner.ClingoLearner.learn", lambda self, task: frozenset()
    )
    spec = Specification.parse("module M env boolean p; sys boolean y; asm a: G(p); gar g: GF(y);")
    with pytest.raises(ToolError, match="does not cover"):
        repair_specification(spec, [[{"p": False, "y": False}]], timeout=None)
