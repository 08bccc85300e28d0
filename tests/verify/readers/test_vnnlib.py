import itertools
from fractions import Fraction

import pytest

from repairrl.errors import InputError
from repairrl.verify.readers.vnnlib import parse_vnnlib
from tests.verify.networks import network, vnnlib

NET = network(([[1, 0], [0, 1]], [0, 0]))
BOX = [(-2, 2), (-2, 2)]
GOOD = vnnlib(BOX, 2, "(<= Y_0 Y_1)")


def admits(queries, values):
    return any(
        all(low <= x <= high for low, x, high in zip(query.lower, values, query.upper, strict=False))
        and all(constraint.holds(values) for constraint in query.constraints)
        for query in queries
    )


@pytest.mark.parametrize(
    ("formula", "meaning"),
    [
        (
            "(or (and (<= a b)(> c 0)) (and (< a 0) (or (>= d 1) (= c d))))",
            "a <= b and c > 0 or a < 0 and (d >= 1 or c == d)",
        ),
        ("(and (or (<= a -1) (>= a 1)) (or (< c 0) (< d 0)))", "abs(a) >= 1 and (c < 0 or d < 0)"),
        ("(not (or (< a b) (and (>= c 0) (not (> d 0)))))", "not (a < b or c >= 0 and not d > 0)"),
        ("(not (= c d))", "c != d"),
        ("(not (< a b c))", "not a < b < c"),
        ("(=> (> a 0) (>= c d))", "a <= 0 or c >= d"),
        ("(not (=> (> a 0) (>= c d)))", "a > 0 and c < d"),
        ("(>= 1. (* -2 a))", "1 >= -2 * a"),
        ("(<= (- c d a) (- .5e1 (+ 4 (/ b 2))))", "c - d - a <= 1 - b / 2"),
        ("(> (* c (- 3)) (- 1))", "-3 * c > -1"),
        ("(or false (< a a) (and true (<= 1 1) (> b 0)))", "b > 0"),
    ],
)
def test_formula_means_what_python_says(formula, meaning):
    words = formula.replace(")", " )").split()
    text = " ".join({"a": "X_0", "b": "X_1", "c": "Y_0", "d": "Y_1"}.get(word, word) for word in words)
    queries = parse_vnnlib(vnnlib(BOX, 2, text), NET)
    for values in itertools.product((-1, 0, 1), repeat=4):
        assert admits(queries, values) == eval(meaning, dict(zip("abcd", values, strict=True))), values


def test_bounds_are_exact_and_the_tightest_wins():
    (query,) = parse_vnnlib(vnnlib(BOX, 2, "(<= X_0 0.1)", "(<= X_0 1)", "(<= -1e-1 X_1)"), NET)
    assert (query.lower, query.upper) == ((-2, Fraction(-1, 10)), (Fraction(1, 10), 2))
    assert query.box.lower[0, 1] <= query.lower[1] and query.box.upper[0, 0] >= query.upper[0]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_comments_end_with_the_line(end):
    text = f"(set-logic QF_LRA) ; (assert false{end}" + GOOD.replace("\n", f" ; ){end}") + "(check-sat)"
    assert parse_vnnlib(text.replace("const X_0", "fun X_0 ()"), NET) == parse_vnnlib(GOOD, NET)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "X_0 is not declared, but the network has 2 inputs"),
        (GOOD[:-2], r"p:7: this '\(' is never closed"),
        (GOOD + ")", "p:8: this .* closes nothing"),
        (GOOD + "words", "expected a command"),
        (GOOD + "(push)", "unsupported command 'push'"),
        (GOOD + "(declare-const Y_2 Real)", "Y_2 is declared, but the network has 2 inputs and 2 outputs"),
        (GOOD + "(declare-const Y_1 Real)", "declared twice"),
        (GOOD + "(declare-const speed Real)", "'speed' must be named"),
        (GOOD.replace("X_1 Real", "X_1 Int"), "a declaration must read"),
        (GOOD + "(declare-const)", "a declaration must read"),
        (GOOD + "(assert (<= Y_5 0))", "'Y_5' is neither"),
        (GOOD + "(assert (<= Y_0 0,5))", "'0,5' is neither"),
        (GOOD + "(assert (<= Y_0 nan))", "'nan' is neither"),
        (GOOD + "(assert (<= Y_0 1e999))", "between 1e-100 and 1e100"),
        (GOOD + "(assert (<= Y_0))", "'<=' with 1 arguments"),
        (GOOD + "(assert (or))", "'or' with 0 arguments"),
        (GOOD + "(assert true false)", "'assert' has 2 arguments"),
        (GOOD + "(assert ())", "expected a formula"),
        (GOOD + "(assert (<= (* X_0 Y_0) 1))", "not linear"),
        (GOOD + "(assert (<= (/ X_0 0) 1))", "division by zero"),
        (GOOD + "(assert (<= (abs X_0) 1))", "'abs' with"),
        (GOOD.replace("X_1 2", "X_1"), "X_1 has no upper bound"),
        (GOOD + "(assert (or (< Y_0 0) (< Y_1 0)))" * 40, "more than 10,000 cases"),
        (GOOD + "(assert " + "(not " * 5000 + "true" + ")" * 5001, "nested too deeply"),
    ],
    ids=lambda value: value[-30:],
)
def test_malformed_property_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_vnnlib(text, NET, "p")


def test_vacuous_properties_warn(caplog):
    assert parse_vnnlib(GOOD + "(assert (>= X_0 3))", NET) == []
    parse_vnnlib(vnnlib(BOX, 2), NET)
    assert "contradict" in caplog.text and "no assertion is about an output" in caplog.text
