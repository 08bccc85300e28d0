"""Ordinary steps tell a cause from a bystander."""

import itertools
import random

import pytest

from repairrl.evidence.experience import Experience
from repairrl.repair.search import find_repair
from repairrl.spec import Specification
from repairrl.variables import Window
from tests.repair.worlds import after, repaired, trace


def belt(order=("power", "storm"), names=None):
    declarations = " ".join(f"env boolean {(names or {}).get(name, name)};" for name in order)
    return f"""module Belt {declarations} env Int(0..3) place; sys boolean run;
    asm moves: G(run -> next(place) = (place + 1) mod 4); gar works: GF(run);"""


def weather(steps, slips, seed=0):
    """The power is nearly always on, and the belt stands still in some of the steps for which `slips`."""
    rng, place, states = random.Random(seed), 0, []
    for step in range(steps):
        state = {"power": rng.random() < 0.95, "storm": rng.random() < 0.1, "place": place, "run": True}
        states.append(state)
        place = place if slips(step, state) and rng.random() < 0.2 else (place + 1) % 4
    return states


def in_storms(_, state):
    return state["storm"] and state["power"]


IN_STORMS = "G(run -> next(place) = (place + 1) mod 4 | storm & next(place) = place mod 4)"


@pytest.mark.parametrize("order", [("power", "storm"), ("storm", "power")])
def test_the_cause_does_not_depend_on_the_order_of_declarations(order):
    states = weather(2001, in_storms)
    repair = repaired(belt(order), states)
    assert after(repair) == {"moves": IN_STORMS}
    slips = sum(now["place"] == later["place"] for now, later in itertools.pairwise(states))
    storms = sum(state["storm"] for state in states[:-1])
    evidence = (
        f"failed in {slips} of {storms} steps where `storm` held, and in none of {2000 - storms:,} others"
    )
    assert evidence in repair.changes[0].reason


def test_the_cause_does_not_depend_on_names():
    names = {"power": "a", "storm": "z"}
    states = [{names.get(name, name): value for name, value in s.items()} for s in weather(2000, in_storms)]
    assert after(repaired(belt(names=names), states)) == {"moves": IN_STORMS.replace("storm", "z")}


@pytest.mark.parametrize("seed", range(5))
def test_a_fault_with_no_cause_is_given_none(seed):
    repair = repaired(belt(), weather(300, lambda *_: True, seed))
    assert after(repair) == {"moves": "G(run -> next(place) = (place + 1) mod 4 | next(place) = place mod 4)"}


def test_one_failure_blames_the_rarer_of_two_conditions():
    text = "module M env boolean power; env boolean storm; env boolean ok; sys boolean y; asm a: G(ok);"
    calm = [{"power": True, "storm": False, "ok": True, "y": False}] * 9
    assert after(repaired(text, [*calm, {**calm[0], "storm": True, "ok": False}])) == {"a": "G(ok | storm)"}


def experience_of(states, onset):
    keys = [tuple(state.items()) for state in states]
    experience = Experience(dict)
    experience.add(0, keys[:onset])
    experience.mark()
    experience.add(onset - 2, keys[onset - 2 :], known=2)
    return experience


def slips_in(states):
    pairs = enumerate(itertools.pairwise(states), 1)
    return [Window(t, tuple(states[t - 2 : t + 1])) for t, (a, b) in pairs if a["place"] == b["place"]]


def test_steps_from_before_the_drift_are_no_evidence_of_a_cause():
    # The power was off for as long as the belt ran true, and both changed at once.
    states = [{**s, "power": t >= 3000} for t, s in enumerate(weather(3100, lambda step, _: step >= 3000))]
    windows = slips_in(states)
    experience = experience_of(states, windows[0].step)
    repair = find_repair(Specification.parse(belt()), windows, experience=experience, timeout=None)
    assert "power" not in repair.changes[0].after


def test_a_step_that_the_specification_in_force_refuses_is_forgotten():
    spec, states = Specification.parse(belt()), weather(50, lambda *_: False)
    states[20] = {**states[20], "place": (states[20]["place"] + 2) % 4}
    window = Window(51, (*states[-2:], states[-1]))
    repair = find_repair(spec, [window], experience=experience_of(states, 20), current=spec, timeout=None)
    assert after(repair) == {"moves": "G(run -> next(place) = (place + 1) mod 4 | next(place) = place mod 4)"}


def test_an_assumption_that_the_system_broke_gains_what_follows():
    rng, states = random.Random(0), [{"ask": False, "noise": False, "grant": False}]
    for _ in range(80):
        ask = not states[-1]["grant"] and rng.random() < 0.6
        states.append({"ask": ask, "noise": rng.random() < 0.5, "grant": rng.random() < 0.4})
    text = "module M env boolean noise; env boolean ask; sys boolean grant; asm a: G(!grant);"
    assert after(repaired(text, states)) == {"a": "G(!grant | next(!ask))"}


def test_a_condition_that_the_guarantees_entail_is_no_exception():
    text = """module M env boolean gas; env boolean wet; sys boolean pump;
    asm a: G(pump -> next(!wet)); gar off: G(gas -> next(!pump));"""
    rows = [(False, False, False), (False, False, True), (False, True, False)]
    repair = repaired(
        text, [dict(zip(("gas", "wet", "pump"), row, strict=True)) for row in rows], alternatives=9
    )
    assert not any("PREV(gas)" in (c.after or "") for changes in repair.alternatives for c in changes)


def test_a_guarantee_that_the_steps_break_entails_nothing():
    rng, states = random.Random(0), [{"gas": False, "wet": False, "pump": False}]
    for _ in range(200):
        worked = states[-1]["pump"] and len(states) > 1 and states[-2]["gas"]
        gas, wet, pump = (rng.random() < 0.5 for _ in range(3))
        states.append({"gas": gas, "wet": wet and not worked, "pump": pump})
    text = """module M env boolean gas; env boolean wet; sys boolean pump;
    asm a: G(pump -> next(!wet)); gar off: G(gas -> next(!pump));"""
    assert after(repaired(text, states)) == {"a": "G(pump & PREV(gas) -> next(!wet))"}


def test_a_breach_at_a_violation_does_not_make_an_entailed_condition_a_cause():
    """The oven is cold only while it warms up, and so only after steps on which it must not bake."""
    text = """module Oven env boolean hot; sys boolean bake;
    asm always_hot: G(hot); asm stays_hot: G(hot -> next(hot)); gar waits: G(!hot -> !bake);"""
    warming = [trace("hot bake", *[(False, False)] * n, *[(True, True)] * 12) for n in range(1, 9)]
    repair = repaired(text, trace("hot bake", (False, True)), *warming)
    assert "bake" not in (after(repair)["always_hot"] or "")
