"""Whatever the solver accepts, repair accepts: each construct, in an assumption and in a guarantee."""

import re

import pytest

from repairrl import check
from repairrl.spec import Specification
from tests.repair.worlds import after, repaired

DECLARATIONS = {
    "x": "env Int(0..9) x;",
    "lane": "env Int(0..1) lane;",
    "queue": "env Int(0..3)[2] queue;",
    "ask": "env boolean[2] ask;",
    "grid": "env boolean[2][2] grid;",
    "mode": "env {IDLE, BUSY, DOWN} mode;",
    "gear": "env {1, 2, 4} gear;",
    "heat": "env Real(0..4, 0.5) heat;",
    "Lane": "type Lane = Int(0..1);",
    "limit": "define limit[2] := {3, 4};",
    "low": "define low := x < 3;",
    "twice": "define twice := x * 2;",
    "under": "predicate under(Int(0..7) top): x < top;",
    "never": "pattern never(p) { var boolean seen; seen <-> p; G(next(seen) <-> seen | next(p)); G(!seen); }",
    "was_high": "monitor boolean was_high { !was_high; G(next(was_high) <-> x > 5); }",
    "highs": "counter highs (0..3) { highs = 0; inc: x > 5; overflow: keep; }",
}
AT_REST = {
    "x": "x = 0",
    "lane": "lane = 0",
    "queue": "queue.sum = 0",
    "ask": "!ask.any",
    "mode": "mode = IDLE",
}
AT_REST |= {"gear": "gear = 1", "heat": "heat < 0.5", "grid": "!grid[0][0] & !grid[1][0]"}
CALM = {"x": 0, "lane": 0, "queue": [0, 0], "ask": [False] * 2, "grid": [[False] * 2] * 2}
CALM |= {"mode": "IDLE", "gear": "1", "heat": 0.2, "y": False}
WILD = {"x": 6, "lane": 1, "queue": [1, 2], "ask": [True] * 2, "grid": [[False] * 2, [True] * 2]}
WILD |= {"mode": "DOWN", "gear": "4", "heat": 3.1, "y": False}
FORMULAS = [
    *(
        f"G({term} <= 1)"
        for term in ("x / 2", "x mod 4", "twice", "x * lane", "-x + 8 * lane", "queue[lane]")
    ),
    *(f"G(queue.{fold} < 1)" for fold in ("sum", "prod", "min", "max")),
    *(f"G(!{truth})" for truth in ("ask.all", "ask.any", "ask[lane]", "grid[lane][0]", "was_high")),
    "G(x <= limit[lane])",
    "G(next(x) / 2 = x / 2)",
    "G(next(queue[lane]) = queue[lane])",
    "alw low & under(5)",
    "G(x in {0, 2-4})",
    "G(mode in {IDLE, BUSY})",
    "G(mode != DOWN)",
    "G(gear = 1)",
    "G(!ask[0] xor lane = 1 & low)",
    "G(ask[0] <-> low & lane = 1)",
    "G(forall i in Lane. queue[i] < 2)",
    "G(exists i in Lane. queue[i] = 0)",
    "G(x > 5 -> !PREV(low))",
    "G(x > 5 -> !ONCE(low))",
    "G(HISTORICALLY(low))",
    "G(low SINCE (lane = 0))",
    "G(ask[0] TRIGGERED low)",
    "G(highs = 0)",
    "G(heat < 2.2)",
    "G(next(heat) = heat + 0.5 * x)",
    "never(x > 5)",
    "trig [true]* [low] |=> [low]",
]


def module(formula):
    """The declarations that the formula needs, and their names."""
    words = set(re.findall(r"\w+", formula))
    words |= {word for name in words for word in re.findall(r"\w+", DECLARATIONS.get(name, ""))}
    names = [name for name in DECLARATIONS if name in words]
    return "module M sys boolean y; " + " ".join(map(DECLARATIONS.get, names)), names


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_broken_assumption_is_repaired(formula):
    repair = repaired(f"{module(formula)[0]} asm a: {formula}; gar g: GF(y);", [CALM, WILD, WILD])
    assert list(after(repair)) == ["a"]
    assert repaired(repair.specification.text, [CALM, WILD, WILD]).changes == ()


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_guarantee_that_can_no_longer_be_kept_gives_way(formula):
    text, names = module(formula)
    rest = " & ".join(AT_REST[name] for name in names if name in AT_REST)
    text += f" env boolean odd; asm a: alw !odd -> {rest}; asm b: alw !odd; gar g: {formula};"
    repair = repaired(text, [{**WILD, "odd": True}])
    assert "g" in after(repair)
    assert check(Specification.parse(repair.specification.text))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("G(x / 2 <= 2)", "G(x / 2 <= 3)"),
        ("G(x <= limit[lane])", "G(x <= limit[lane] + 2)"),
        ("G(queue.max <= 1)", "G(queue.max <= 2)"),
        ("G(next(heat) <= heat + 0.1)", "G(next(heat) <= heat + 2.6)"),
        ("G(next(heat) = heat)", "G(next(heat) >= heat & next(heat) <= heat + 3)"),
    ],
)
def test_a_limit_moves_in_the_users_units(formula, expected):
    assert after(repaired(f"{module(formula)[0]} asm a: {formula};", [CALM, WILD])) == {"a": expected}
