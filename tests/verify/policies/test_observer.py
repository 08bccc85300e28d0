import numpy as np
import pytest

from repairrl import Specification
from repairrl.errors import InputError
from repairrl.verify.policies.observer import Observer

VARIABLES = Specification.parse(
    "module M env Real(-4..4.05, 0.1) x; env Int(2..5) n; env {SLOW, FAST} mode; env boolean[2] lit;"
).variables
FORMULAS = {
    "(x - 0.3) / 1.7": lambda x, n, mode, lit, one: (x - 0.3 * one) / (1.7 * one),
    "x * x - 4 * n": lambda x, n, mode, lit, one: x * x - 4 * n,
    "-abs(x) + min(x, n) * max(x, -1)": lambda x, n, mode, lit, one: -abs(x) + min(x, n) * max(x, -one),
    "clip(x, -1, 0.1)": lambda x, n, mode, lit, one: np.clip(x, -one, 0.1 * one),
    "sin(3 * x)": lambda x, n, mode, lit, one: np.sin(3 * x),
    "cos(x + pi)": lambda x, n, mode, lit, one: np.cos(x + np.pi * one),
    "1 / (x + 9)": lambda x, n, mode, lit, one: 1 / (x + 9),
    "mode == FAST": lambda x, n, mode, lit, one: mode == 1,
    "lit[1] != (n >= 4)": lambda x, n, mode, lit, one: lit != (n >= 4),
    "x < 0.25": lambda x, n, mode, lit, one: x < 0.25,
}


def test_boxes_hold_what_float32_and_float64_make():
    random, observer = np.random.default_rng(0), Observer(", ".join(FORMULAS), VARIABLES)
    sizes = np.array([len(variable.values) for variable in VARIABLES])[:, None]
    first = random.integers(sizes, size=(len(sizes), 400))
    last = np.minimum(first + random.integers(0, 20, first.shape) * (np.arange(400) % 2), sizes - 1)
    lower, upper = observer.around(*observer.box(first, last))
    codes = random.integers(first, last + 1)
    ends = observer.box(codes, codes)
    states = observer.inside(ends[0] + (ends[1] - ends[0]) * random.uniform(-1, 2, ends[0].shape), codes)
    assert [VARIABLES[0].values.index(observer.labels(state)["x"]) for state in states] == codes[0].tolist()
    for kind in (np.float32, np.float64):
        rows = states[:, [0, 1, 2, 4]].astype(kind)
        seen = np.array([[f(*row, kind(1)) for f in FORMULAS.values()] for row in rows], dtype="f")
        assert (lower <= seen).all() and (seen <= upper).all()
        np.testing.assert_allclose(observer.at(states), seen, atol=1e-5)
    assert (upper - lower)[::2, :-1].max() < 0.95  # on single cells they are tight


@pytest.mark.parametrize(
    ("observe", "message"),
    [
        ("mod", "Did you mean mode"),
        ("mode = FAST", "Compare with =="),
        ("mode == QUICK", "one of SLOW, FAST"),
        ("x ** 2", "cannot take 'x \\*\\* 2'"),
        ("print(x)", "cannot take"),
        ("any(1, -1)", "the lower one first"),
        ([(0, "x")], "two finite numbers"),
        ({"x": 2}, "cannot be a dict"),
    ],
)
def test_bad_formula_names_the_cause(observe, message):
    with pytest.raises(InputError, match=message):
        Observer(observe, VARIABLES)
