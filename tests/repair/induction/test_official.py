"""What is added to an official Spectra file is official Spectra."""

import random
import re

import pytest

import repairrl
from benchmarks.learn.systems import systems
from repairrl import Specification, learn
from repairrl.spec.lowering.scope import nodes
from repairrl.spec.syntax import nodes as s

SYSTEMS = [system for system in systems() if system.bare.portable]


def assert_official(spec):
    """Beside the product's own verdict, Spectra's static checks are made here on the text."""
    assert spec.portable
    assert not re.search(r"!\s*PREV|\d\.\d|\bF\(", re.sub(r"//.*", "", spec.text))
    outputs = {variable.name for variable in spec.variables if variable.owner != "env"}
    for constraint in spec.constraints:
        ahead = [n for n, _ in nodes(constraint.body) if isinstance(n, s.Unary) and n.op is s.Op.NEXT]
        assert not ahead or constraint.temporal in (s.Temporal.G, s.Temporal.ALWAYS)
        under = [inner for node in ahead for inner, _ in nodes(node.operand)]
        assert not any(node in ahead for node in under)
        if constraint.side == "assumption":
            assert outputs.isdisjoint(node.name for node in under if isinstance(node, s.Name))


@pytest.mark.parametrize("system", SYSTEMS, ids=lambda system: system.name)
def test_the_benchmarks_rules_are_official(system):
    assert_official(learn(system.bare, system.log(600, seed=1), timeout=None).specification)


def played(text, start, move, actions, steps=1500):
    spec, chance, states = Specification.parse(text), random.Random(0), [start]
    for _ in range(steps):
        states[-1] = states[-1] | chance.choice(actions)
        states.append(move(states[-1], chance))
    return spec, learn(spec, [states], timeout=None)


def test_a_command_that_often_works_is_assumed_without_next_in_a_goal():
    def lift(state, chance):
        step = (1 if state["up"] else -1) * (chance.random() < 0.8)
        return {"floor": min(5, max(2, state["floor"] + step))}

    text = "spec Lift\nenv Int(2..5) floor; sys boolean up; // Mine.\ngar GF(floor = 5); gar GF(floor = 2);\n"
    spec, learnt = played(text, {"floor": 3}, lift, [{"up": False}, {"up": True}])
    assert any(re.match(r"GF.*next", assumption.formula) for assumption in learnt.assumptions)
    assert_official(learnt.specification)
    assert learnt.specification.text.startswith(spec.text)
    assert learnt.realizable and repairrl.check(learnt.specification)
    goals = {assumption.name: None for assumption in learnt.assumptions if assumption.tentative}
    assert not repairrl.check(learnt.specification.edited(goals))

    fall = [{"floor": floor, "up": up} for floor, up in ((3, True), (4, True), (2, True))]
    repair = repairrl.repair_specification(learnt.specification, [fall], timeout=None)
    assert repair.changes
    assert_official(Specification.parse(repair.specification.text))


@pytest.mark.parametrize(
    "law",
    [
        lambda x, u, chance: x + 3 - 2 * u,
        lambda x, u, chance: x + chance.choice([-9, 9]),
        lambda x, u, chance: 14 - x + u,
        lambda x, u, chance: x + u * chance.randint(-2, 3),
    ],
)
def test_sums_that_pass_the_ends_of_a_range_are_official(law):
    def move(state, chance):
        return {"x": min(10, max(4, law(state["x"], state["u"], chance)))}

    text = "spec Sums env Int(4..10) x; sys Int(0..9) u;"
    _, learnt = played(text, {"x": 5}, move, [{"u": u} for u in range(10)])
    assert len(learnt.assumptions) > 1
    assert_official(learnt.specification)
