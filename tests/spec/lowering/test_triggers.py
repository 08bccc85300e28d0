"""The automaton of a trigger, against a matcher that follows the definitions."""

import functools
import random

import pytest

from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.nodes import Const


def random_regex(rng, depth):
    if depth == 0:
        return rng.choice(["[p]", "[q]", "[!p]", "[p & q]", "[true]", "[true]"])
    one, two = (f"({random_regex(rng, rng.randrange(depth))})" for _ in range(2))
    return rng.choice(
        [one + two] * 4 + [f"{one}|{two}", f"{one}&{two}", f"~{one}"]
        + [one + count for count in ("*", "+", "?", "{2}", "{2,}", "{1,2}")]
    )  # fmt: skip


def matcher(spec, trace):
    @functools.cache
    def repeats(inner, low, high, i, j):
        if low <= 0 and i == j:
            return True
        fewer = None if high is None else high - 1
        starts = range(i + (low <= 0), j + 1)
        return high != 0 and any(
            matches(inner, i, k) and repeats(inner, low - 1, fewer, k, j) for k in starts
        )

    @functools.cache
    def matches(regex, i, j):
        parts = regex.operands
        match regex.kind:
            case "letter":
                return j == i + 1 and evaluate(spec.expand(parts[0]), trace, i)
            case "concatenation":
                return any(matches(parts[0], i, k) and matches(parts[1], k, j) for k in range(i, j + 1))
            case "union":
                return any(matches(part, i, j) for part in parts)
            case "intersection":
                return all(matches(part, i, j) for part in parts)
            case "complement":
                return not matches(parts[0], i, j)
        low, high = (*parts[1:], Const(None))[:2]
        return repeats(parts[0], low.value, high.value, i, j)

    return matches


def idle_times(trigger, matches, length):
    """The times at which no effect is owed."""
    if matches(trigger.effect, 0, 0):
        return set(range(length))
    idle, start = set(), 0
    while start < length:
        caused = next((j for j in range(start, length) if matches(trigger.cause, start, j)), length)
        idle |= {start, *range(start, caused)}
        start = next((j for j in range(caused, length) if matches(trigger.effect, caused, j)), length)
    return idle


@pytest.mark.parametrize("seed", range(60))
def test_the_goal_holds_just_when_no_effect_is_owed(seed):
    rng = random.Random(seed)
    cause, effect = random_regex(rng, 3), random_regex(rng, 2)
    spec = Specification.parse(f"module M env boolean p; env boolean q; gar t: trig {cause} |=> {effect};")
    assert Specification.parse(spec.formatted()).module == spec.module
    variable, step = spec.variables[-1], spec.kernel.auxiliaries[0].rules[1].expr
    for _ in range(4):
        trace = [{"p": rng.random() < 0.6, "q": rng.random() < 0.6} for _ in range(8)]
        idle, state = set(), 0
        for t, inputs in enumerate(trace):
            now = inputs | {variable.name: state}
            if evaluate(spec.kernel.guarantees[0].rules[0].expr, [now], 0):
                idle.add(t)
            (state,) = [n for n in variable.values if evaluate(step, [now, {variable.name: n}], 0)]
        assert idle == idle_times(spec.guarantees[0].body, matcher(spec, trace), len(trace))
