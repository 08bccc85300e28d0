import itertools
import random

import pytest

from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.spec.printing.official import official
from repairrl.spec.syntax.nodes import Name, Var
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import walk

HEAD = """module M
type Colour = {RED, GREEN, BLUE};
env boolean p; env boolean q; env Int(0..5) x; env Int(1..2) y; env Int(0..2)[3] a;
env Colour c; env Colour d; sys boolean s;
define big := x > 3; steps[3] := {4, 0, 2}; GREEN := 7;
predicate later(boolean b): next(b);
predicate first(Int(0..2)[3] cells, Int(0..2) n): cells[0] = n;
predicate above(Int(0..5) n): exists i in Int(0..2). n > i + 3;
"""
COLOURS = ["RED", "GREEN", "BLUE"]


def specification(*lines):
    return Specification.parse(HEAD + "\n".join(lines))


def expanded(text):
    spec = specification(f"gar G {text};")
    return spec, spec.expand(spec.guarantees[0].body)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("(x - 4) / y = a[0] - 2", lambda v: int((v["x"] - 4) / v["y"]) == v["a[0]"] - 2),
        ("x / -2 = -y", lambda v: -(v["x"] // 2) == -v["y"]),
        ("x - 4 mod y + 1 = 1", lambda v: (v["x"] - 4) % (v["y"] + 1) == 1),
        ("x mod -4 = y", lambda v: v["x"] % 4 == v["y"]),
        ("a[y] + a[x mod 3] = 2", lambda v: v[f"a[{v['y']}]"] + v[f"a[{v['x'] % 3}]"] == 2),
        ("a[a[0]] = steps[y]", lambda v: v[f"a[{v['a[0]']}]"] == [4, 0, 2][v["y"]]),
        ("a.max - a.min = y", lambda v: max(cells(v)) - min(cells(v)) == v["y"]),
        ("a.sum = a.prod + 1", lambda v: sum(cells(v)) == v["a[0]"] * v["a[1]"] * v["a[2]"] + 1),
        ("x not in {0, 3-9}", lambda v: v["x"] in (1, 2)),
        ("y <= 0 | y = 7 | 0 >= y | big", lambda v: v["x"] > 3),
        ("c < d", lambda v: COLOURS.index(v["c"]) < COLOURS.index(v["d"])),
        ("c = GREEN & x < GREEN - 3", lambda v: v["c"] == "GREEN" and v["x"] < 4),
        ("exists k in Colour. c = k & d != k", lambda v: v["c"] != v["d"]),
        ("forall i in Int(0..1). a[i] <= a[i + 1]", lambda v: cells(v) == sorted(cells(v))),
        ("first(a, y) != (p = FALSE)", lambda v: (v["a[0]"] == v["y"]) == v["p"]),
    ],
)
def test_an_expanded_formula_and_its_official_form_mean_what_is_written(text, meaning):
    spec, expr = expanded(text)
    safe = official(expr, {v.name: v for v in spec.variables})
    assert specification(f"gar G {format_expr(safe)};").portable
    used = [v for v in spec.variables if Var(v.name) in set(walk(expr))]
    seen = set()
    for values in itertools.product(*(v.values for v in used)):
        state = dict(zip((v.name for v in used), values, strict=True))
        assert evaluate(expr, [state], 0) == evaluate(safe, [state], 0) == meaning(state), state
        seen.add(meaning(state))
    assert seen == {False, True}


def cells(state):
    return [state[f"a[{i}]"] for i in range(3)]


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("next(big & !p)", "next(x) > 3 & !next(p)"),
        ("later(a[y] = 0)", "next(y) = 1 & next(a[1]) = 0 | next(y) = 2 & next(a[2]) = 0"),
        ("PREV(a[y] = 0)", "y = 1 & PREV(a[1] = 0) | y = 2 & PREV(a[2] = 0)"),
        ("next(ONCE(p = true))", "next(ONCE(p))"),
        ("p = false -> next(F q)", "!p -> F(next(q))"),
    ],
)
def test_next_is_pushed_inwards_and_the_past_is_kept(text, result):
    assert format_expr(expanded(text)[1]) == result


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("gar s;", ["initial"]),
        ("gar G s;", ["state"]),
        ("gar alw s;", ["invariant"]),
        ("gar alw later(s);", ["step"]),
        ("gar alw PREV(next(s));", ["invariant"]),
        ("asm alw p;", ["invariant"]),
        ("asm alw p | s;", ["state"]),
        ("asm alw PREV(p);", ["state"]),
        ("asm G next(ONCE(p));", ["step"]),
        ("gar g{Int(0..1) i}: GF a[i] = 0;", ["justice", "justice"]),
        ("gar G F s;", ["justice"]),
        ("gar G p -> next(q) & F(s);", ["step", "justice"]),
        ("gar G forall i in Int(0..2). a[i] = 0 -> F s;", ["justice"] * 3),
    ],
)
def test_kinds_of_rule(line, kinds):
    assert [rule.kind for rule in specification(line).kernel.formulas[0].rules] == kinds


def completed(spec, trace):
    """The trace with the only values of the generated Booleans that their definitions allow."""
    names = [name for formula in spec.kernel.auxiliaries for name in formula.defines]
    rules = [rule for formula in spec.kernel.auxiliaries for rule in formula.rules]
    states = []
    for t, state in enumerate(trace):
        options = [
            state | dict(zip(names, values, strict=True))
            for values in itertools.product((False, True), repeat=len(names))
        ]
        due = [rule.expr for rule in rules if (rule.kind == "step") == (t > 0)]
        (only,) = [o for o in options if all(evaluate(e, [*states[-1:], o], 0) for e in due)]
        states.append(only)
    return states


def since(ps, qs):
    return any(q and all(ps[i + 1 :]) for i, q in enumerate(qs))


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("GF Y Y p", lambda ps, qs: len(ps) > 2 and ps[-3]),
        ("GF O(p & PREV(q))", lambda ps, qs: any(p and q for p, q in zip(ps[1:], qs, strict=False))),
        ("GF H(p | q)", lambda ps, qs: all(p or q for p, q in zip(ps, qs, strict=True))),
        ("GF p S q", since),
        ("GF p T q", lambda ps, qs: not since([not p for p in ps], [not q for q in qs])),
        ("GF p & next(q)", lambda ps, qs: len(ps) > 1 and ps[-2] and qs[-1]),
        ("G p -> F q", lambda ps, qs: all(any(qs[i:-1]) for i, p in enumerate(ps[:-1]) if p)),
        ("G !p | F(q)", lambda ps, qs: all(any(qs[i:-1]) for i, p in enumerate(ps[:-1]) if p)),
        ("G p -> next(F q)", lambda ps, qs: all(any(qs[i + 1 :]) for i, p in enumerate(ps[:-1]) if p)),
    ],
)
def test_the_goal_of_a_temporal_formula_follows_its_definition(line, meaning):
    spec, rng = specification(f"gar {line};"), random.Random(0)
    goal = spec.kernel.guarantees[0].rules[0].expr
    for _ in range(15):
        ps, qs = ([rng.random() < 0.5 for _ in range(6)] for _ in range(2))
        trace = [{"p": p, "q": q} for p, q in zip(ps, qs, strict=True)]
        expected = [meaning(ps[: t + 1], qs[: t + 1]) for t in range(6)]
        states = completed(spec, trace)
        assert [evaluate(goal, states, t) for t in range(6)] == expected
        if "F " not in line[2:] and "F(" not in line and "next" not in line:
            assert [evaluate(spec.expand(spec.guarantees[0].body), trace, t) for t in range(6)] == expected


def test_a_past_operator_is_read_from_its_variable_when_the_state_has_it():
    expr = expanded("ONCE(p)")[1]
    assert evaluate(expr, [{"p": False, "ONCE(p)": True}, {"p": False}], 1) is True
    with pytest.raises(IndexError):
        evaluate(Var("p", True), [{"p": True}], 0)


def test_auxiliary_formulas_are_shared_and_leave_with_their_last_user():
    spec = specification(
        "monitor boolean m { alw m <-> PREV(p) | n = 1; }",
        "counter n (0..1) { inc: m; overflow: keep; }",
        "monitor boolean unused { false; }",
        "gar one: G m; gar two: G PREV(p);",
    )
    assert {f.name: set(f.needs) for f in spec.kernel.formulas} == {
        "one": {"m", "n", "PREV(p)"},
        "two": {"PREV(p)"},
        "m": {"n", "PREV(p)"},
        "n": {"m", "PREV(p)"},
        "PREV(p)": set(),
    }
    assert [v.name for v in spec.edited({"one": None}).variables if v.owner == "aux"] == ["PREV(p)"]


def test_an_initial_constraint_that_hides_a_next_is_read_as_spectra_does_with_a_warning(caplog):
    spec = specification("asm p -> later(q); gar s | later(q);")
    assert caplog.text.count("Is a G or an alw missing?") == 2
    assumption, guarantee = (formula.rules[0].expr for formula in spec.kernel.formulas)
    assert evaluate(assumption, [{"p": True}], 0)
    assert [evaluate(guarantee, [{"s": s}], 0) for s in (False, True)] == [False, True]


def test_unfolding_substitutes_without_capture():
    spec = specification("gar g{Int(0..5) i}: above(i);")
    constraint = spec.guarantees[0]
    assert format_expr(spec.unfold(constraint.body)) == "exists i_ in Int(0..2). i > i_ + 3"
    assert format_expr(spec.unfold(Name("big"))) == "x > 3"
    assert spec.unfold(Name("p")) is None
    assert spec.values(constraint.parameters[0].type) == range(6)
    assert [evaluate(spec.expand(constraint.body, {"i": i}), [], 0) for i in (3, 4)] == [False, True]


def test_an_import_keeps_its_own_names_and_lends_no_variables():
    library = {"lib.spectra": "module L env boolean z; define N := 1; predicate low(Int(0..5) n): n <= N;"}
    head = 'import "lib.spectra" module M env Int(0..5) x; define N := 4;'
    spec = Specification.parse(head + "gar low(x) | x = N;", imports=library)
    assert format_expr(spec.kernel.guarantees[0].rules[0].expr) == "x <= 1 | x = 4"
    assert "x <= 1 | x = 4" in spec.portable_text()
    with pytest.raises(InputError, match="cannot be imported"):
        Specification.parse(head + "gar z;", imports=library)


def test_what_spectra_lets_through_is_read_the_same_way():
    spec = specification(
        "type Colour = {BLACK}; sys Colour paint; sys {BLUE, PINK} other;",
        "counter n (0..1) { inc: p; overflow: keep; }",
        "pattern often(b) { GF b; }",
        "gar n: G n = 1 -> next(other) = paint; gar ini often(s);",
    )
    assert {v.name: v.values for v in spec.variables}["paint"] == tuple(COLOURS)
    first, second = (formula.rules[0] for formula in spec.kernel.guarantees)
    assert format_expr(first.expr) == "n = 1 -> next(other) = BLUE & paint = BLUE"
    assert second.kind == "justice"
