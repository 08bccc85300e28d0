import copy
import pickle
from dataclasses import replace

import pytest

from repairrl.errors import InputError
from repairrl.game.game import shield_game, spectra_game
from repairrl.game.solver import solve
from repairrl.spec import Specification
from repairrl.spec.printing.official import flatten
from repairrl.spec.syntax.nodes import Temporal
from repairrl.spec.syntax.printer import format_expr
from repairrl.symbolic.arena import Arena
from tests.generators import random_spec

HEAD = "module M\nenv boolean e; env Int(1..3) x;\nsys boolean s;\n"
TEXT = (
    HEAD
    + """
// About calm.
assumption -- calm sea:
\talways (e ->   next(e));

// @priority 2
gar follow: G(e->s); // keep up

gar G (PREV(e) -> // old
       s);
gar last:GF s;
"""
)


def changed(spec, name, formula):
    """The constraint `name` with another formula."""
    new = Specification.parse(f"{HEAD} gar {formula};").guarantees[0]
    return {name: replace(spec.constraint(name), temporal=new.temporal, body=new.body)}


def game(spec):
    formulas = sorted(
        (f.side, [(r.kind, format_expr(r.expr)) for r in f.rules]) for f in spec.kernel.formulas
    )
    return formulas, set(spec.variables)


def test_names_and_annotations_come_from_comments(caplog):
    spec = Specification.parse(
        HEAD
        + """asm e; // @priority 9
        guarantee -- twin
          s;
        // @Protected
        // Anything may stand between. @priority -2
        guarantee // twin
          s;
        gar trailing: s; // @protected
        gar after: s;
        gar a: s; /* @protected */ gar b: s;
        // @protect
        guarantee -- tagged @priority 4
          s;
        gar s;"""
    )
    assert [(c.name, c.protected, c.priority) for c in spec.constraints] == [
        ("assumption_1", False, 9),
        ("twin", False, 0),
        ("twin_2", True, -2),
        ("trailing", True, 0),
        ("after", False, 0),
        ("a", False, 0),
        ("b", True, 0),
        ("tagged", False, 4),
        ("guarantee_8", False, 0),
    ]
    assert "'@protect' has no effect. Did you mean 'protected'?" in caplog.text
    with pytest.raises(InputError, match="Did you mean 'trailing'"):
        spec.constraint("trailling")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "formula", "old", "new"),
    [
        ("calm sea", "alw e & !PREV(e) -> next(e)", "(e ->   next(e))", "(e & !(PREV(e)) -> next(e))"),
        ("follow", "GF s", "G(e->s)", "GF(s)"),
        ("last", "GF s | e", ":GF s", ":GF (s | e)"),
        ("follow", "G x <= 0 | x = 5", "G(e->s)", "G(x + 0 <= 0 | x + 0 = 5)"),
        ("guarantee_2", "G s", "gar G (PREV(e) -> // old\n       s)", "// old\ngar G (s)"),
        ("follow", None, "// @priority 2\ngar follow: G(e->s); // keep up\n\n", ""),
        ("calm sea", None, "assumption -- calm sea:\n\talways (e ->   next(e));\n", ""),
        ("last", None, "gar last:GF s;\n", ""),
    ],
)
def test_only_the_changed_formula_is_rewritten(newline, name, formula, old, new):
    spec = Specification.parse(TEXT.replace("\n", newline))
    edited = spec.edited(changed(spec, name, formula) if formula else {name: None})
    assert edited.text == TEXT.replace(old, new).replace("\n", newline)
    assert edited.portable
    assert spec.text == TEXT.replace("\n", newline)


@pytest.mark.parametrize("formula", ["G e -> F s", "GF e & next(e)", "G e -> next(F s)"])
@pytest.mark.parametrize("name", ["calm sea", "follow", "guarantee_2"])
def test_an_official_file_stays_official_and_gives_the_same_game(name, formula):
    spec = Specification.parse(TEXT)
    edited = spec.edited(changed(spec, name, formula))
    again = Specification.parse(edited.text)
    assert again.portable
    assert game(again) == game(edited)
    assert [(c.name, c.priority) for c in again.constraints] == [
        (c.name, c.priority) for c in spec.constraints
    ]


def test_a_file_that_already_uses_f_keeps_that_spelling():
    spec = Specification.parse(TEXT + "gar G(s -> F(e));\n")
    assert "gar follow: G(e -> F(s)); // keep up" in spec.edited(changed(spec, "follow", "G e -> F s")).text


def test_a_keyword_is_never_glued_to_a_new_formula():
    spec = Specification.parse(HEAD + "gar(s);")
    new = replace(spec.guarantees[0], temporal=Temporal.G)
    assert spec.edited({new.name: new}).text.endswith("gar G(s);")


def test_edits_share_what_they_do_not_change_and_survive_pickling():
    spec = Specification.parse(TEXT)
    edited = (
        spec.edited(changed(spec, "follow", "G PREV(e) | s")).edited({"last": None}).protecting(["follow"])
    )
    before = {formula.name: formula for formula in spec.kernel.formulas}
    assert [f.name for f in edited.kernel.formulas if f is not before[f.name]] == ["follow"]
    assert edited.kernel.guarantees[0].protected
    assert Specification.parse(edited.text).constraint("follow").protected
    for twin in (pickle.loads(pickle.dumps(edited)), copy.deepcopy(edited)):
        assert (twin.text, twin.constraints, game(twin)) == (edited.text, edited.constraints, game(edited))


def test_an_edit_may_rename_a_constraint():
    spec = Specification.parse(TEXT)
    renamed = spec.edited({"follow": replace(changed(spec, "follow", "G e -> F s")["follow"], name="other")})
    assert "other_pending" in [variable.name for variable in renamed.variables]
    assert len(Specification.parse(renamed.text).guarantees) == 3


def test_protection_goes_to_the_right_guarantee_on_a_shared_line():
    spec = Specification.parse(HEAD + "gar a: s; gar b: s; gar c: s; asm d: e;")
    assert [c.name for c in Specification.parse(spec.protecting(["b"]).text).constraints if c.protected] == [
        "b"
    ]
    with pytest.raises(InputError, match="Only a guarantee"):
        spec.protecting(["d"])


def test_portable_text_copies_in_just_the_imports_that_it_needs():
    library = "module L define N := 2; predicate low(Int(1..3) n): n < N; predicate unused(): true;"
    spec = Specification.parse(
        f'import "l.spectra"\n{HEAD}gar G low(x) -> s; // why\n', imports={"l.spectra": library}
    )
    assert spec.portable_text() == (
        f"{HEAD}gar G low(x) -> s; // why\n\ndefine N := 2;\n\npredicate low(Int(1..3) n): n < N;\n"
    )


@pytest.mark.parametrize(
    "lines",
    [
        "// @protected\ngar g{Int(1..2) i}: G x = i -> F s;",
        "// @protected\ngar reset: G !PREV(e) -> exists i in Int(1..1 + 1). x = i;",
        "counter c (0..2) { inc: x / 2 = 1; overflow: keep; }\n// @protected\ngar G c < 2 | s;",
        "pattern p(a) { var {ON, OFF} v; G v = ON <-> a; GF v = ON; }\n// @protected\ngar p(x != 9);",
        "define answered := e -> F(s);\n// @protected\ngar G answered;",
        "sys boolean[2] a; predicate p(boolean[2] b): b.any;\n// @protected\ngar p(a);",
        "monitor Int(0..1) m { G next(m) = 1 - m; }\n// @protected\ngar GF m = 1;",
        "// @protected\ngar trig [true]* [x = 0] |=> [s];",
    ],
)
def test_portable_text_keeps_protection(lines):
    spec = Specification.parse(HEAD + lines)
    again = Specification.parse(spec.portable_text())
    assert not spec.portable
    assert again.portable
    assert again.guarantees
    assert all(guarantee.protected for guarantee in again.guarantees)


@pytest.mark.parametrize("seed", range(25))
def test_portable_and_flat_texts_have_the_same_winning_regions(seed):
    def size(spec, reading):
        played = reading(Arena(spec.kernel), spec.kernel)
        solution = solve(played, complete=True)
        return solution.realizable, played.arena.count(solution.region, played.names)

    spec = random_spec(seed)
    for text in (spec.portable_text(), flatten(spec.name, spec.kernel, reader="person").text):
        for reading in (spectra_game, shield_game):
            assert size(Specification.parse(text), reading) == size(spec, reading)
    for_the_jar = Specification.parse(flatten(spec.name, spec.kernel, reader="jar").text)
    assert size(for_the_jar, spectra_game) == size(spec, spectra_game)


def test_names_that_spectra_refuses_are_renamed_in_the_portable_text():
    spec = Specification.parse("module M env {A, B} ^in; sys boolean A; gar G ^in = B -> A;")
    assert not spec.portable
    assert Specification.parse(spec.portable_text()).portable
