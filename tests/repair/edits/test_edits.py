import random

import pytest

from repairrl.repair.search import find_repair
from repairrl.spec import Specification
from repairrl.variables import Window
from tests.repair.worlds import TANK, after, repaired, trace


def world(declarations, assumption):
    return f"module M {declarations} sys boolean y; asm a: {assumption}; gar g: alwEv y;"


def numbers(*values):
    return [{"x": value, "y": False} for value in values]


@pytest.mark.parametrize(
    ("assumption", "values", "expected"),
    [
        ("G(x < 9 -> next(x) = x + 1)", (0, 3), "G(x < 9 -> next(x) = x + 1 | next(x) = x + 3)"),
        ("G(x < 9 -> next(x) = x + 1)", (0, 2, 5), "G(x < 9 -> next(x) >= x + 1 & next(x) <= x + 3)"),
        ("G(x = 20 | next(x) = x + 1)", (0, 3, 8, 16), "G(x = 20 | next(x) >= x + 1 & next(x) <= x + 8)"),
        ("G(x < 9 -> x + 1 = next(x))", (4, 4), "G(x < 9 -> x + 1 = next(x) | x = next(x))"),
        ("G(next(x) <= x + 1)", (0, 3, 5), "G(next(x) <= x + 3)"),
        ("G(next(x) > x - 2)", (9, 5), "G(next(x) > x - 5)"),
        ("G(next(x) <= x + 1 & next(x) >= x - 1)", (9, 6), "G(next(x) <= x + 1 & next(x) >= x - 3)"),
        ("G(next(x) = (x + 1) mod 4)", (3, 1), "G(next(x) = (x + 1) mod 4 | next(x) = (x + 2) mod 4)"),
        ("G(next(x) = 0 | next(x) = x)", (5, 6), "G(next(x) = 0 | next(x) = x | next(x) = x + 1)"),
        ("G(next(x) = x)", (5, 3, 1, 0), "G(next(x) = x | next(x) = x - 2 | x < 2 & next(x) = 0)"),
        ("alw x < 5", (0, 7, 6), "alw(x < 8)"),
        ("alw !(x > 5)", (7,), "alw(!(x > 7))"),
        ("G(next(x < 5))", (0, 6), "G(next(x < 7))"),
        ("alw x in {1, 3-5}", (1, 9), "alw(x in {1, 3-5, 9})"),
        ("x = 0", (4,), "x = 0 | x = 4"),
    ],
)
def test_integers_are_widened_in_the_formulas_own_arithmetic(assumption, values, expected):
    text = world("env Int(0..20) x;", assumption)
    assert after(repaired(text, numbers(*values))) == {"a": expected}


def test_an_enum_gains_a_value():
    text = world("env {IDLE, BUSY, DOWN} m;", "G(m = BUSY -> next(m) = IDLE)")
    steps = trace("m y", ("BUSY", False), ("DOWN", False))
    assert after(repaired(text, steps)) == {"a": "G(m = BUSY -> next(m) = IDLE | next(m) = DOWN)"}


def test_a_predicate_is_unfolded_only_where_it_changes():
    text = """module M env Int(0..9) x; sys boolean y;
    define open := x < 5;
    predicate rises(Int(0..9) by): next(x) = x + by;
    asm a: G(open -> rises(1)); gar g: alwEv y;"""
    assert after(repaired(text, numbers(0, 2))) == {"a": "G(open -> next(x) = x + 1 | next(x) = x + 2)"}


@pytest.mark.parametrize(
    "assumption",
    [
        "asm a: G(forall i in Int(0..1). next(v[i]) <= v[i] + 1);",
        "asm a{Int(0..1) i}: G(next(v[i]) <= v[i] + 1);",
    ],
)
def test_a_quantified_formula_stays_quantified(assumption):
    text = f"module M env Int(0..5)[2] v; sys boolean y; {assumption} gar g: alwEv y;"
    steps = trace("v[0] v[1] y", (0, 0, False), (1, 3, False))
    assert repaired(text, steps).specification.text == text.replace("+ 1", "+ 3")


def test_an_exception_can_name_the_quantified_cell():
    text = """module M env boolean[2] req; env boolean[2] cancel; sys boolean y;
    asm a: G(forall i in Int(0..1). req[i] -> next(req[i])); gar g: alwEv y;"""
    names = "req[0] req[1] cancel[0] cancel[1] y"
    first = trace(names, (True, False, True, False, False), (False, False, False, False, False))
    second = trace(names, (False, True, False, True, True), (False, False, True, True, True))
    assert "req[i] & !cancel[i] -> next(req[i])" in after(repaired(text, first, second))["a"]


def test_only_the_broken_conjunct_of_an_initial_condition_changes():
    text = world("env boolean p; env Int(0..3) x;", "!p & x = 0")
    assert after(repaired(text, trace("p x y", (False, 2, False)))) == {"a": "!p & (x = 0 | x = 2)"}


def test_several_assumptions_broken_in_one_step():
    text = """module M env Int(0..9) x; env Int(0..9) z; sys boolean y;
    asm a: G(next(x) <= x + 1); asm b: G(next(z) = z); gar g: alwEv y;"""
    assert after(repaired(text, trace("x z y", (0, 0, False), (2, 1, False)))) == {
        "a": "G(next(x) <= x + 2)",
        "b": "G(next(z) = z | next(z) = z + 1)",
    }


def test_repeated_violations_merge_into_one_exception():
    text = world("env boolean p; env boolean q; env boolean storm;", "G(p)")
    steps = [trace("p q storm y", (True, q, False, False), (False, q, True, False)) for q in (False, True)]
    assert after(repaired(text, *steps)) == {"a": "G(p | storm)"}


ARBITER = """module Arbiter env boolean up; env boolean ask; sys boolean grant;
asm a: G(ask -> next(up));
asm keeps_asking: alw ask;
gar only_when_up: alw !up -> !grant;
gar served: alwEv grant;"""


def test_an_invariant_with_no_exception_becomes_a_response_in_official_spectra():
    rng = random.Random(0)
    steps = [(rng.random() < 0.5, True, False) for _ in range(60)]
    steps = [(up, ask, up and rng.random() < 0.5) for up, ask, _ in steps]
    repair = repaired(ARBITER, trace("up ask grant", *steps))
    assert after(repair) == {"a": "GF(!(!up SINCE (ask & !up)))"}
    assert repair.specification.portable


def test_a_violation_that_is_only_certain_is_repaired_too():
    text = world("env Int(0..3) x;", "G(next(x) = x + 1)")
    assert after(repaired(text, numbers(2, 3))) == {"a": "G(next(x) = x + 1 | next(x) = x)"}


def test_assumptions_that_fail_only_together_are_repaired_live():
    text = """module M env boolean p; env boolean q; sys boolean y;
    asm a: G(p -> next(q)); asm b: G(p -> next(!q)); gar g: alwEv y;"""
    step = {"p": True, "q": False}
    assert repaired(text, [{**step, "y": False}]).changes == ()
    live = find_repair(Specification.parse(text), [Window(0, (step,))], timeout=None)
    assert len(live.changes) == 1
    assert live.shield.is_winning(step)


def test_an_output_that_no_action_sets_is_never_the_cause():
    text = world("env boolean p; sys boolean flag;", "G(next(p))")
    window = Window(1, ({"p": True, "flag": True, "y": False}, {"p": False}))
    repair = find_repair(
        Specification.parse(text), [window], actions=[{"y": False}, {"y": True}], timeout=None
    )
    assert "flag" not in repair.changes[0].after


def test_a_faster_inflow_relaxes_the_goal_at_the_brim():
    repair = repaired(TANK, trace("level drain", (2, False), (4, False)))
    assert after(repair) == {
        "fills": "alw(!drain & level < 12 -> next(level) = level + 1 | next(level) = level + 2)",
        "high": "GF(level >= 8)",
    }
    assert repair.changes[1].conflict == ("no_spill",)


def test_a_later_violation_is_learnt_from_the_original_and_diffed_with_the_current():
    original = Specification.parse(world("env Int(0..20) x;", "G(next(x) <= x + 1)"))
    windows = [Window(1, tuple(numbers(0, jump))) for jump in (2, 4)]
    first = find_repair(original, windows[:1], timeout=None)
    second = find_repair(original, windows, current=first.specification, timeout=None)
    assert [(c.before, c.after) for c in second.changes] == [("G(next(x) <= x + 2)", "G(next(x) <= x + 4)")]
    assert [violation.values for violation in second.violations] == [{"x": 0, "next(x)": 4}]
