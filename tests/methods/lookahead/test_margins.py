"""A margin is above 0 exactly where Python says that the formula holds."""

import random

import numpy as np
import pytest

from repairrl import Specification
from repairrl.methods.lookahead.margins import Margins

HEAD = "module M env Real(-2..2) x; env Real(-2..2, 0.5) y; env Int(0..4) n; env boolean b; env {A, B, C} e;"


def term(rng, depth):
    if not depth:
        return rng.choice(["x", "y", "n", "0.5", "1"])
    forms = ["abs({})", "min({}, {})", "max({}, {})", "({} * {})", "({} - {})", "({} + {})"]
    return rng.choice(forms).format(term(rng, depth - 1), term(rng, rng.randrange(depth)))


def formula(rng, depth):
    """In Spectra and in Python."""
    if not depth:
        relation = rng.choice(["<", "<=", ">", ">=", "=", "!="])
        text = f"{term(rng, rng.randrange(3))} {relation} {term(rng, rng.randrange(2))}"
        others = [("b", "b"), ("e = B", "e == 1"), ("n mod 2 = 0", "n % 2 == 0")]
        return rng.choice([(text, text.replace(" = ", " == "))] * 6 + others)
    forms = [("({}) & ({})", "({}) and ({})"), ("({}) | ({})", "({}) or ({})"), ("!({})", "not ({})")]
    forms += [("({}) -> ({})", "not ({}) or ({})"), ("({}) <-> ({})", "bool({}) == bool({})")]
    forms += [("({}) xor ({})", "bool({}) != bool({})")]
    parts = zip(rng.choice(forms), formula(rng, depth - 1), formula(rng, rng.randrange(depth)), strict=True)
    return tuple(form.format(*operands) for form, *operands in parts)


@pytest.mark.parametrize("seed", range(150))
def test_a_margin_agrees_with_its_formula_on_the_limits_too(seed):
    spectra, python = formula(random.Random(seed), seed % 4)
    kernel = Specification.parse(f"{HEAD} gar G({spectra});").exact_kernel
    values = np.random.default_rng(seed).integers((-4, -4, 0, 0, 0), (5, 5, 5, 2, 3), (200, 5)) * (
        0.5,
        0.5,
        1,
        1,
        1,
    )
    margins, code = (
        Margins([kernel.formulas[0].rules[0].expr], kernel.variables)(values.T),
        compile(python, "", "eval"),
    )
    assert (margins > 0).tolist() == [
        bool(eval(code, dict(zip("xynbe", row, strict=True)))) for row in values
    ]


@pytest.mark.parametrize("seed", range(100))
def test_a_box_with_a_margin_has_no_point_without_one(seed):
    kernel = Specification.parse(f"{HEAD} gar G({formula(random.Random(seed), seed % 3)[0]});").exact_kernel
    margins, rng = Margins([kernel.formulas[0].rules[0].expr], kernel.variables), np.random.default_rng(seed)
    low = rng.integers((-4, -4, 0, 0, 0), (3, 3, 3, 1, 1), (40, 5))
    high = low + rng.integers(2, size=low.shape) * rng.integers((3, 3, 3, 2, 3), size=low.shape)
    points, units = rng.integers(low, high + 1, (60, 40, 5)), np.array([0.5, 0.5, 1, 1, 1])
    corners = np.where(np.array([*np.ndindex((2,) * 5)])[:, None], low, high)
    holds = (margins.between((low * units).T, (high * units).T) > 0) & (margins((corners * units).T) > 0).all(
        axis=1
    )
    assert (margins((points * units).T)[holds] > 0).all()
