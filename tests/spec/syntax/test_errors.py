"""Mistakes get their file, line, column and text. Input past a limit is refused."""

import random
import re

import pytest

from repairrl.errors import InputError
from repairrl.spec import Specification
from tests.spec.syntax.test_printer import EVERYTHING

HEAD = "module M\nenv boolean e; env Int(0..3) x; env {A, B} m; sys boolean s; sys boolean[2] a;\n"


def refusal(text, **options):
    with pytest.raises(InputError) as caught:
        Specification.parse(text, path="m.spectra", **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "marked", "message"),
    [
        ("gar G e -> ss;", "ss", "Unknown name 'ss'. Did you mean 's'?"),
        ("gar G e & x;", "x", "'x' is an integer, but a Boolean is needed"),
        ("gar G m = x;", "m = x", "Cannot compare 'm', an enum value, with 'x', an integer"),
        ("env {C} n; gar G m = C;", "C", "'C' is not a value of 'm'"),
        ("gar G e s;", "s", "An operator or a ';' is missing after 'e'"),
        ("gar G e gar s;", "gar", "Expected ';' before 'gar'"),
        ("gar G (e & s;", ";", "Expected ')'"),
        ("gar G e & ;", ";", "Expected a formula"),
        ("gar G e && s;", "&&", "Spectra writes '&&' as '&'"),
        ("gar G x == 1;", "==", "Spectra writes '==' as '='"),
        ("gar G 0 < x < 2;", "<", "without parentheses"),
        ("gar G e \u2192 s;", "\u2192", "Unexpected character"),
        ("# a comment", "#", "A comment starts with"),
        ("/* open", "/", "never closed"),
        ("env boolean T;", "T", "reserved word"),
        ("env bool b;", "bool", "Unknown type 'bool'"),
        ("sys boolean e;", "sys boolean e;", "already used on line 2"),
        ("gar G a[2];", "a[2]", "Index 2 is outside 'a'"),
        ("gar G a[x];", "a[x]", "Index 2 is outside 'a'"),
        ("gar G a;", "a", "takes 1 index"),
        ("gar G next(next(s));", "next(s)", "cannot be nested"),
        ("gar next(s);", "next(s)", "initial constraint cannot use 'next'"),
        ("asm G next(s);", "s", "An assumption cannot use next(s)"),
        ("asm s;", "s", "An initial assumption cannot use 's'"),
        ("gar G 5 mod x = 1;", "x", "can be 0"),
        ("gar G e -> x in {1};", "e -> x in {1}", "'in' binds less tightly"),
        ("gar G F(e) -> s;", "gar G F(e) -> s;", "only as a response"),
        ("gar GF e -> F s;", "gar GF e -> F s;", "only as a response"),
        ("gar G ONCE(next(s));", "gar G ONCE(next(s));", "only under PREV"),
        ("predicate p(boolean b): b; gar p(e, s);", "p(e, s)", "takes 1 argument, not 2"),
        ("predicate p(boolean b): p(b); gar p(e);", "p(b)", "in terms of itself"),
        ("define d := f; f := d; gar d;", "d", "in terms of itself"),
        ("type U = V; type V = U; env U u;", "U", "in terms of itself"),
        ("env boolean[n.sum] n;", "env boolean[n.sum] n;", "in terms of itself"),
        ("define unused := typo;", "typo", "Unknown name 'typo'"),
        ("env Int(0..x) y;", "x", "must be a constant"),
        ("env Int(3..1) y;", "3..1", "0 <= a <= b"),
        ("env {C, C} y;", "{C, C}", "twice"),
        ("counter c (0..1) { incr: e; }", "incr", "A counter has no 'incr'"),
        ("gar trig [next(e)] |=> [s];", "next(e)", "cannot hold 'next'"),
        ("weight -1 s;", "weight", "not supported"),
        ("gar g: GEF [s]*;", "GEF", "not supported"),
        ("gar GE (s);", "GE (s)", "not supported"),
        ("env Int(0..9) weight; gar weight - 1 s;", "s", "Expected ';'"),
        ("gar GE s, e;", "GE", "not supported"),
        ("gar x < 99999999999;", "99999999999", "limit"),
        ("env Int(0..2000000) y;", "0..2000000", "limit"),
        ("env boolean[1000][1000] y;", "boolean[1000][1000", "limit"),
    ],
)
def test_a_mistake_is_located(line, marked, message):
    first, shown, marks = refusal(HEAD + line).split("\n")
    column = marks.index("^") - 4
    assert first.startswith(f"m.spectra:3:{column + 1}: ")
    assert message in first
    assert shown == "    " + line
    assert line[column : column + marks.count("^")] == marked


@pytest.mark.parametrize(
    "line",
    [
        "asm G(e | s -> next(e | <s>));",
        "asm G s & next(PREV(s)) & PREV(next(s)) -> next(m = A & <s>);",
        "asm G a[0] -> next(e & <a[1]>);",
        "asm G a.any -> next(<a.all>);",
        "asm G s -> next(e | ONCE(<s>));",
        "asm G forall i in Int(0..1). a[i] -> next(e | <a[i]>);",
        "asm both{Int(0..1) i}: G a[i] -> next(<a[i]>);",
        "define d := e | s; asm G s & d -> next(<d>);",
        "define d := next(e | s); asm G s -> <d>;",
        "predicate p(boolean b): next(b); asm G s & p(e) -> <p(s)>;",
        "monitor boolean seen { !seen; G next(seen) <-> e; } asm G seen -> next(e | <seen>);",
        "asm G s -> F(e) & next(<s>);",
    ],
)
def test_next_of_an_output_in_an_assumption_is_blamed_where_it_is_read(line):
    before, marked, after = re.fullmatch(r"(.*)<([\w.\[\]()]+)>(.*)", line).groups()
    first, _, marks = refusal(HEAD + before + marked + after).split("\n")
    assert first.startswith(f"m.spectra:3:{len(before) + 1}: An assumption cannot use next(")
    assert marks.count("^") == len(marked)


@pytest.mark.parametrize("text", ["", "// only a comment\n", "env boolean e;"])
def test_a_file_needs_its_header(text):
    assert refusal(text).startswith("m.spectra:1:1: A specification starts with 'module NAME'")


def doubling(kind):
    if kind == "define":
        return "define d0 := e;" + "".join(f"d{i + 1} := d{i} & d{i};" for i in range(60)) + "gar d60;"
    return "define n0 := 9;" + "".join(f"n{i + 1} := n{i} * n{i};" for i in range(60)) + "gar x < n60;"


@pytest.mark.parametrize(
    "body",
    [
        "gar G " + "!" * 5000 + "e;",
        "gar G e -> F(" + "!" * 5000 + "e);",
        "gar G " + "e -> " * 3000 + "e;",
        "gar G " + "PREV(" * 200 + "e" + ")" * 200 + ";",
        "define unused := " + "!" * 5000 + "e;",
        "define d0 := e;" + "".join(f"d{i + 1} := !d{i} & e;" for i in range(500)) + "gar d500;",
        "define d0 := 1;" + "".join(f"d{i + 1} := d{i};" for i in range(500)) + "env boolean[d500] z;",
        "type t0 = boolean;" + "".join(f"type t{i + 1} = t{i};" for i in range(500)) + "env t500 z;",
        doubling("define"),
        doubling("number"),
        "gar forall i in Int(0..999). forall j in Int(0..999). forall k in Int(0..999). x < i + j + k;",
        "gar g{Int(0..9999) i, Int(0..9999) j}: x < i + j;",
        "gar trig [true]* [e] [true]{40} |=> [s]{99999};",
        "".join(f"env boolean[9000] many{i};" for i in range(2)),
        "//" + "x" * 4_000_000,
    ],
    ids=range(15),
)
def test_input_past_a_limit_is_refused(body):
    assert "limit" in refusal(HEAD + body)


def test_redundant_parentheses_and_long_chains_are_not_nesting():
    deep = "(" * 3000 + "e" + ")" * 3000
    nested_chain = "(" * 500 + "e" + " & s)" * 500
    spec = Specification.parse(f"{HEAD} gar {deep}; gar {nested_chain}; gar {' | '.join(['e'] * 3000)};")
    assert [len(getattr(c.body, "operands", "1")) for c in spec.constraints] == [1, 501, 3000]


def test_nesting_just_inside_the_limit_works_everywhere():
    spec = Specification.parse(HEAD + "gar G " + "(e -> " * 140 + "s" + ")" * 140 + "; gar G e -> F s;")
    assert Specification.parse(spec.formatted()).module == spec.module
    assert Specification.parse(spec.portable_text()).portable


def test_an_import_cycle_is_named(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "a.spectra").write_text('import "lib/b.spectra" module A')
    (tmp_path / "lib" / "b.spectra").write_text('import "../a.spectra" module B')
    with pytest.raises(InputError, match=r"b.spectra:1:1: .* a.spectra -> lib/b.spectra -> a.spectra"):
        Specification.load(tmp_path / "a.spectra")


def test_a_missing_import_is_mentioned_when_a_name_is_unknown():
    assert "'lost.spectra' was not found" in refusal('import "lost.spectra"' + HEAD + "gar p(e);", imports={})


def test_a_mistake_in_an_import_is_located_there():
    library = {"lib.spectra": "module L\npredicate p(boolean b): b + 1 = 2;"}
    assert refusal('import "lib.spectra"' + HEAD + "gar p(e);", imports=library).startswith(
        "lib.spectra:2:25:"
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_is_refused_with_a_place_or_prints_back(seed):
    tokens, rng = re.findall(r"\w+|->|<->|\.\.|:=|\|=>|//.*\n|--.*\n|\s+|.", EVERYTHING), random.Random(seed)
    words = [token for token in tokens if token.strip()]
    for _ in range(40):
        damaged = list(tokens)
        for at in rng.sample(range(len(tokens)), rng.choice([1, 1, 2])):
            damaged[at] = rng.choice(["", rng.choice(words), f"{damaged[at]} {rng.choice(words)} "])
        try:
            spec = Specification.parse("".join(damaged))
        except InputError as error:
            assert re.match(r"<specification>:\d+:\d+: ", str(error))
            continue
        assert Specification.parse(spec.formatted()).module == spec.module
        assert Specification.parse(spec.portable_text()).portable
