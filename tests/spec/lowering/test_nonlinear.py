"""abs, min, max and products: rounded on cells, and as written without them."""

import itertools
import operator
import pickle
import random
from fractions import Fraction

import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate

HEAD = "module M env Real(-0.7..0.8, 0.3) x; env Real(-1..0.9, 0.5) y; env Int(0..2) n; sys boolean s;"
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def random_term(rng, depth):
    """Text that Spectra and Python read alike."""
    if not depth:
        return rng.choice(["x", "y", "x", "y", "n", f"(x - 0.{rng.randint(1, 6)})"])
    first, second = random_term(rng, depth - 1), random_term(rng, rng.randrange(depth))
    forms = ["abs({})", "min({}, {})", "max({}, {})", "({} * {})", "({} - {})", "({} + 0.5 * {})"]
    return rng.choice(forms).format(first, second)


def points(grid, cell):
    low, high = grid.span(cell)
    return [float(low + (high - low) * Fraction(share)) for share in (1e-6, 0.3, 0.7, 1 - 1e-6)]


@pytest.mark.parametrize("seed", range(60))
def test_rounding_is_on_the_safe_side_of_every_point(seed):
    rng = random.Random(seed)
    term, relation, limit = random_term(rng, 2), rng.choice(list(RELATIONS)), rng.randint(-4, 8) / 10 + 0.013
    spec = Specification.parse(f"{HEAD} asm G {term} {relation} {limit}; gar G {term} {relation} {limit};")
    (somewhere, everywhere), value = (
        (f.rules[0].expr for f in spec.kernel.formulas),
        compile(term, "", "eval"),
    )
    xs, ys = (variable.values for variable in spec.variables[:2])
    for i, j, n in itertools.product(range(len(xs)), range(len(ys)), range(3)):
        inside = itertools.product(points(xs, i), points(ys, j))
        truth = {RELATIONS[relation](eval(value, {"x": x, "y": y, "n": n}), limit) for x, y in inside}
        state = [{"x": xs[i], "y": ys[j], "n": n}]
        assert False not in truth or not evaluate(everywhere, state, 0)
        assert True not in truth or evaluate(somewhere, state, 0)


@pytest.mark.parametrize(
    ("formula", "holds"),
    [
        ("abs(x) < 0.75", lambda x, y: abs(x) < 0.75),
        ("x * x + y * y > 0.3", lambda x, y: x * x + y * y > 0.3),
        ("max(abs(x), abs(y)) < 0.55", lambda x, y: max(abs(x), abs(y)) < 0.55),
        ("x * y < 0.21", lambda x, y: x * y < 0.21),
    ],
)
def test_a_shield_keeps_exactly_the_cells_that_lie_inside(formula, holds):
    head = "module M env Real(-1..1, 0.2) x; env Real(-1..1, 0.2) y; sys boolean s;"
    spec = Specification.parse(f"{head} gar G s -> {formula};")
    shield, grid = repairrl.synthesize(spec), spec.variables[0].values
    for i, j in itertools.product(range(10), repeat=2):
        inside = all(itertools.starmap(holds, itertools.product(points(grid, i), points(grid, j))))
        assert shield.start().observe({"x": grid[i], "y": grid[j]}).mask == (True, inside)


def test_the_functions_take_integers_and_give_way_to_a_predicate_of_their_name():
    head = "module M env Int(0..9) a; sys Int(0..9) b;"
    shield = repairrl.synthesize(Specification.parse(f"{head} gar G abs(a - b) <= 1 & b >= min(a, 4);"))
    assert [b for b, allowed in enumerate(shield.start().observe({"a": 4}).mask) if allowed] == [4, 5]
    own = Specification.parse(f"{head} predicate max(Int(0..9) v): v = 9; gar G max(b);")
    assert repairrl.synthesize(own).start().observe({"a": 0}).mask == (False,) * 9 + (True,)


def test_a_real_without_cells_is_read_and_printed_but_not_solved():
    spec = Specification.parse("module M\nenv Real(-3.141592653589793..3) x;\ngar G abs(x) <= 2;")
    assert repr(spec.variables[0].values) == "Real(-3.141592653589793..3)"
    assert pickle.loads(pickle.dumps(spec)).variables == spec.variables
    assert Specification.parse(spec.formatted()).variables == spec.variables
    with pytest.raises(InputError, match=r"(?s):2:.*'x' needs the width of its cells.*lookahead="):
        repairrl.synthesize(spec)
