"""Comparisons of one variable are said once, and mean the same."""

import itertools
import random

import pytest

import repairrl
from repairrl.repair.edits.tidying import tidied
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.printer import format_expr

HEAD = "module M env Int(0..6) vel; env {LOW, MID, HIGH} gear; env boolean wet; sys boolean go;"


def parsed(formula, head=HEAD):
    spec = Specification.parse(f"{head} asm a: G({formula});")
    return spec, spec.constraint("a").body


@pytest.mark.parametrize(
    ("clumsy", "plain"),
    [
        ("vel != 0 & vel != 6 & vel < 6 & vel = 3 & vel > 0", "vel = 3"),
        ("vel != 0 & vel <= 2", "vel >= 1 & vel <= 2"),
        ("vel < 6 & wet & vel != 5 -> next(wet)", "vel <= 4 & wet -> next(wet)"),
        ("wet & !(vel >= 3 & 3 >= vel)", "wet & vel != 3"),
        ("next(vel) = 6 | next(vel >= 4) | vel = 5", "next(vel) >= 4 | vel = 5"),
        ("gear != LOW & gear != HIGH", "gear = MID"),
        ("vel > 0 & vel < 6", "vel > 0 & vel < 6"),
    ],
)
def test_what_is_said(clumsy, plain):
    spec, body = parsed(clumsy)
    assert format_expr(tidied(body, spec.variables)) == plain


def test_a_real_loses_only_idle_bounds():
    spec, body = parsed("x < 3 & x >= 1 & x < 2.5", "module M env Real(0..4, 0.5) x; sys boolean go;")
    assert format_expr(tidied(body, spec.variables)) == "x >= 1 & x < 2.5"


def test_the_meaning_stays():
    rng = random.Random(0)

    def formula(depth):
        if not depth:
            op = rng.choice(["=", "!=", "<", "<=", ">", ">="])
            gear = f"gear {rng.choice(['=', '!='])} {rng.choice(['LOW', 'MID', 'HIGH'])}"
            return rng.choice([f"vel {op} {rng.randint(0, 6)}", f"{rng.randint(0, 6)} {op} vel", gear])
        parts = (formula(rng.randrange(depth)) for _ in range(rng.randint(2, 4)))
        return f"{rng.choice(['', '!'])}({rng.choice([' & ', ' | ']).join(parts)})"

    changed = 0
    for _ in range(150):
        spec, body = parsed(formula(2))
        after = tidied(body, spec.variables)
        changed += after != body
        old, new = (spec.expand(each, {}, "assumption") for each in (body, after))
        for vel, gear in itertools.product(range(7), ["LOW", "MID", "HIGH"]):
            states = [{"vel": vel, "gear": gear}]
            assert evaluate(old, states, 0) == evaluate(new, states, 0), format_expr(body)
    assert changed > 50


def test_an_exception_merges_with_the_antecedent_and_leaves_the_rest_as_written():
    spec, _ = parsed("vel >= 1 & gear != LOW & gear != HIGH -> next(wet)")
    speeds = [0, 1, 2, 3, 4, 5, 6] * 12
    trace = [
        {"vel": vel, "gear": "MID", "wet": before not in (1, 2), "go": False}
        for before, vel in itertools.pairwise(speeds)
    ]
    (change,) = repairrl.repair_specification(spec, [trace]).changes
    assert change.after == "G(vel >= 3 & gear != LOW & gear != HIGH -> next(wet))"
