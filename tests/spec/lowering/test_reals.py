"""Real variables: cells, rounding against exact rational arithmetic, and text."""

import itertools
import math
import operator
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.variables import Grid, Variable

RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
TINY = Fraction(1, 10**9)
HEATER = """module Heater
env Real(10..30, 0.5) heat;  // degrees
sys boolean on;
define gain := 0.75;
asm start: heat >= 18 & heat < 20;
asm warms: G(on -> next(heat) >= heat & next(heat) <= heat + gain);
asm cools: G(!on -> next(heat) <= heat & next(heat) >= heat - gain);
gar mild: alw heat >= 15 & heat < 25.2;
"""


def random_axis(rng):
    """The text of a type, and each cell as exact (lower edge, upper edge, holds its upper edge)."""
    low, width = Fraction(rng.randint(-6, 3), 10), Fraction(rng.choice([1, 2, 3, 5]), 10)
    count = rng.randint(1, 4)
    high = low + count * width - rng.choice([0, 0, width / 2])
    cells = [(low + k * width, min(high, low + (k + 1) * width), k == count - 1) for k in range(count)]
    return f"Real({float(low)}..{float(high)}, {float(width)})", cells


def corners(cell):
    lower, upper, closed = cell
    return lower, upper if closed else upper - TINY


def random_atom(rng):
    """The text of a comparison over x, next(x), y and n, its relation, and its two sides' difference."""
    factors = [Fraction(rng.choice([0, 0, 10, -10, 5, -20, 3]), 10) for _ in range(4)]
    constant, relation = Fraction(rng.randint(-12, 12), 20), rng.choice(list(RELATIONS))
    x, later, y, n = map(float, factors)
    text = f"{x} * x + next(x) * {later} - {-y} * y {relation} {float(constant)} - {n} * n".replace(
        "- -", "+ "
    )
    return text, relation, lambda point: sum(map(operator.mul, factors, point)) - constant


def worlds(rng):
    (x_type, xs), (y_type, ys) = random_axis(rng), random_axis(rng)
    head = f"module M env {x_type} x; env {y_type} y; env Int(0..1) n; sys boolean s;"
    return head, list(itertools.product(xs, xs, ys, [(0, 0, True), (1, 1, True)]))


def both_sides(head, text):
    spec = Specification.parse(f"{head} asm a: G {text}; gar g: G {text};")
    return [formula.rules[0].expr for formula in spec.kernel.formulas]


def holds(expr, cells):
    x, later, y, n = (cell[0] for cell in cells)
    return evaluate(expr, [{"x": float(x), "y": float(y), "n": n}, {"x": float(later)}], 0)


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_holds_for_a_guarantee_on_whole_cells_and_for_an_assumption_on_any_point(seed):
    rng = random.Random(seed)
    for _ in range(40):
        head, boxes = worlds(rng)
        text, relation, difference = random_atom(rng)
        assumed, guaranteed = both_sides(head, text)
        for box in rng.sample(boxes, min(len(boxes), 24)):
            values = [difference(point) for point in itertools.product(*map(corners, box))]
            values += [0] * (min(values) < 0 < max(values))
            truths = [RELATIONS[relation](value, 0) for value in values]
            assert (holds(assumed, box), holds(guaranteed, box)) == (any(truths), all(truths)), (
                head,
                text,
                box,
            )


def random_formula(rng, depth):
    if not depth:
        text, relation, difference = random_atom(rng)
        return f"({text})", lambda point: RELATIONS[relation](difference(point), 0)
    (left, first), (right, second) = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    word, function = rng.choice(
        [
            ("&", operator.and_),
            ("|", operator.or_),
            ("->", operator.le),
            ("<->", operator.eq),
            ("xor", operator.ne),
            ("!=", operator.ne),
            ("& !", operator.gt),
        ]
    )
    return f"({left} {word} {right})", lambda point: function(first(point), second(point))


@pytest.mark.parametrize("seed", range(3))
def test_any_formula_is_rounded_to_the_safe_side(seed):
    rng, undecided, decided = random.Random(seed), 0, 0
    for _ in range(25):
        head, boxes = worlds(rng)
        text, truth = random_formula(rng, rng.randint(1, 3))
        assumed, guaranteed = both_sides(head, text)
        for box in rng.choices(boxes, k=12):
            admitted, kept = holds(assumed, box), holds(guaranteed, box)
            for _ in range(4):
                point = [rng.choice([*corners(cell), sum(corners(cell)) / Fraction(2)]) for cell in box]
                assert kept <= truth(point) <= admitted, (head, text, point)
            undecided, decided = undecided + (admitted != kept), decided + (admitted == kept)
    assert decided > undecided > 0


def test_the_past_is_rounded_by_its_place_in_the_formula():
    head = "module M env Real(0..1, 0.5) x; sys boolean s;"
    shield = repairrl.synthesize(Specification.parse(f"{head} gar alw s <-> PREV(x >= 0.5);"))
    episode = shield.start()
    assert [episode.step({"x": x}, 0).outputs["s"] for x in (0.7, 0.2, 0.5)] == [False, True, False]
    assert repairrl.check(Specification.parse(f"{head} gar alw PREV(x > 0.7) -> s;"))
    assert not repairrl.check(Specification.parse(f"{head} gar alw PREV(x > 0.7) <-> s;"))


@pytest.mark.parametrize(
    "ends", [(-15, 15, 0.02), (-0.2095, 0.2095, 0.01), (1e6, 1e6 + 1, 1e-5), (0, 1, 0.3)]
)
def test_a_float_falls_in_the_cell_of_the_decimal_that_it_is_printed_as(ends):
    grid, rng = Grid(*ends), random.Random(0)
    low, high, width = (Fraction(str(end)) for end in ends)
    edges = [grid.high, *(grid[rng.randrange(len(grid))] for _ in range(500))]
    for edge in edges:
        for x in (edge, math.nextafter(edge, math.inf), math.nextafter(edge, -math.inf), edge + ends[2] / 2):
            assert (x in grid) == (low <= Fraction(str(x)) <= high)
            if x in grid:
                assert grid.index(x) == min((Fraction(str(x)) - low) // width, len(grid) - 1)


def test_a_shield_reads_floats_and_reports_in_the_users_units():
    episode = repairrl.synthesize(Specification.parse(HEATER), actions=[{"on": False}, {"on": True}]).start()
    heat, masks = np.float32(19.2), set()
    for _ in range(40):
        decision = episode.observe({"heat": heat})
        assert not decision.violations and heat < 25.2
        masks.add(decision.mask)
        episode.commit(int(decision.mask[1]))
        heat += 0.75 if decision.mask[1] else -0.3
    assert masks == {(True, True), (True, False)}
    assert episode.observe({"heat": 12.26}).violations[0].values["next(heat)"] == 12.0
    for wrong in (30.001, math.inf, "12", True, np.array([1.0, 2.0])):
        with pytest.raises(InputError, match="is not a number from 10 to 30"):
            episode.observe({"heat": wrong})


@pytest.mark.parametrize(("limit", "verdict"), [("25.2", True), ("20.4", True), ("19.9", False)])
def test_the_portable_text_has_integers_and_the_same_verdict(limit, verdict):
    spec = Specification.parse(HEATER.replace("25.2", limit))
    portable = Specification.parse(spec.portable_text())
    assert not spec.portable and portable.portable
    assert portable.variables[0] == Variable("heat", "env", range(40))
    assert "// degrees" in portable.text
    assert bool(repairrl.check(spec)) is bool(repairrl.check(portable)) is verdict


def test_text_and_pickles_keep_the_reals():
    text = "module M type V = Real(-1..1, 2.5e-1); env V[2] v; sys Real(-W..W, W / 2) u; define W := 0.5;"
    spec = Specification.parse(text + "gar G -v.sum / 4 - -0.1 <= u + 1e-05 | (v[0] in {0.25-0.5});")
    again = Specification.parse(spec.formatted())
    assert again.module == spec.module
    assert again.variables == pickle.loads(pickle.dumps(spec.variables))
    assert [Variable.from_json(v.to_json()) for v in spec.variables] == list(spec.variables)
    assert list(spec.variables[2].values) == [-0.5, -0.25, 0, 0.25]


def test_a_decimal_beside_integers_is_exact():
    spec = Specification.parse("module M env Int(0..9) n; gar G n * 0.1 + 0.2 = 0.3 | n / 2.0 > 4;")
    rule = spec.kernel.formulas[0].rules[0].expr
    assert [n for n in range(10) if evaluate(rule, [{"n": n}], 0)] == [1, 9]
    assert Specification.parse(spec.portable_text()).portable


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env Real(1..0) y;", "no range: it needs low < high"),
        ("env Float(0..1, 0.1) y;", "Unknown type 'Float'"),
        ("env Real(1..0, 0.1) y;", "low < high"),
        ("env Real(0..1, 0) y;", "width above 0"),
        ("env Real(0..1, 1.0 / 3) y;", "more than 15 digits"),
        ("env Real(0..1, 1e-9) y;", "cells, which is the limit"),
        ("env Real(0..x, 0.1) y;", "must be a constant"),
        ("env Int(0..1.5) y;", "is a real number, but an integer"),
        ("aux Real(0..1, 0.1) y;", "Only an env or a sys variable"),
        ("gar G 1 / x < 1;", "only by a constant"),
        ("gar G abs(x, x) < 1;", "'abs' takes 1 argument, not 2"),
        ("gar G max(x) < 1;", "'max' takes 2 or more arguments, not 1"),
        ("gar G abs(s) < 1;", "is a Boolean"),
        (f"gar G {' + '.join(f'abs(x - 0.{n})' for n in range(1, 10))} < 1;", "more than 256 cases"),
        ("gar G x / 0 < 1;", "divisor is 0"),
        ("gar G x mod 2 < 1;", "'mod' needs integers"),
        ("gar G x;", "is a real number, but a Boolean"),
        ("gar G x = s;", "Cannot compare"),
        ("gar G x < 1e999;", "limit"),
        ("gar G forall i in Real(0..1, 0.5). x < i;", "cannot be real"),
        ("monitor boolean m { alw m <-> x > 0.5; } gar G m -> s;", "true or false of each whole cell"),
        ("gar trig [true]* [x < 0.55] |=> [s];", "true or false of each whole cell"),
    ],
)
def test_a_mistake_with_reals_is_located(line, message):
    with pytest.raises(InputError, match=f"(?s):2:.*{message}"):
        Specification.parse(f"module M env Real(0..1, 0.1) x; sys boolean s;\n{line}")


def test_a_monitor_may_compare_with_an_edge():
    text = "module M env Real(0..1, 0.1) x; sys boolean s; monitor boolean m { alw m <-> x >= 0.3; }"
    episode = repairrl.synthesize(Specification.parse(text + "gar alw m <-> s;")).start()
    assert [episode.step({"x": x}, 0).outputs["s"] for x in (0.29999, 0.3, 1)] == [False, True, True]


def test_clipping_moves_only_numbers_beyond_the_range():
    real, whole = Variable("x", "env", Grid(0, 1, 0.3)), Variable("n", "env", range(2, 5))
    assert [real.clipped(x) for x in (-math.inf, 0.4, 7, "a", None)] == [0, 0.4, 1, "a", None]
    assert [whole.clipped(n) for n in (np.int64(0), 3, 9.5)] == [2, 3, 4]
    assert math.isnan(real.clipped(math.nan))
