import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repairrl.spec import Specification
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import Op
from repairrl.spec.syntax.parser import parse_module
from repairrl.spec.syntax.printer import format_constraint, format_expr
from repairrl.spec.syntax.source import Source
from repairrl.spec.syntax.tree import children, walk, with_children


def parsed(text):
    return parse_module(Source(f"module M gar {text};", "test")).constraints[0]


def grown(inner):
    def junction(op, parts):
        flat = [o for p in parts for o in (p.operands if isinstance(p, s.Junction) and p.op is op else [p])]
        return s.Junction(op, tuple(flat))

    binary = [op for op in s.PRECEDENCE if op not in (Op.AND, Op.OR)]
    return st.one_of(
        st.builds(s.Binary, st.sampled_from(binary), inner, inner),
        st.builds(s.Unary, st.sampled_from([Op.NOT, Op.NEXT, Op.PREV, Op.ONCE, Op.HISTORICALLY]), inner),
        st.builds(s.Unary, st.just(Op.NEGATE), inner.filter(lambda e: not isinstance(e, s.Const))),
        st.builds(junction, st.sampled_from([Op.AND, Op.OR]), st.lists(inner, min_size=2, max_size=3)),
        st.builds(s.Name, st.just("a"), st.tuples(inner)),
        st.builds(s.Call, st.just("p"), st.tuples(inner, inner)),
        st.builds(s.Membership, inner, st.just((s.Const(1), (s.Const(3), s.Const(5)))), st.booleans()),
        st.builds(s.Quantified, st.just("forall"), st.just(s.Binder("i", s.BooleanType())), inner),
    )


LEAVES = [s.Name("x"), s.Name("in"), s.Const(True), s.Const(2), s.Const(-3), s.Fold(s.Name("a"), "sum")]


@settings(max_examples=300)
@given(st.recursive(st.sampled_from(LEAVES), grown, max_leaves=10))
def test_printing_gives_official_text_of_the_same_tree(expr):
    body = parsed(format_expr(expr)).body
    assert body == expr
    assert not any(isinstance(node.span, s.LooseSpan) for node in walk(body))
    assert with_children(expr, children(expr)) == expr


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("G ((a) & (!b)) -> (next(c))", "G(a & !b -> next(c))"),
        ("always a implies b iff c", "alw(a -> b <-> c)"),
        ("(a -> b) -> c", "(a -> b) -> c"),
        ("a -> (b -> c)", "a -> b -> c"),
        ("a or b xor c and d", "a | b xor c & d"),
        ("a | (b xor c)", "a | (b xor c)"),
        ("x = (y + 1) % 4", "x = (y + 1) mod 4"),
        ("x - (y - 1) = -(-z)", "x - (y - 1) = -(-z)"),
        ("alwEv !Y a", "GF(!(PREV(a)))"),
        ("G a -> F b", "G(a -> F(b))"),
        ("initially (a S b) & H c", "ini a SINCE b & HISTORICALLY(c)"),
        ("trig true* ([a] | [b]){2} |=> ~([a]+) ()", "trig [true]* ([a] | [b]){2,2} |=> ~([a]+) ()"),
    ],
)
def test_parentheses_stay_only_where_they_matter(written, printed):
    assert format_constraint(parsed(written)) == printed


EVERYTHING = """\
// En-t\u00eate: accents in comments are fine.
spec Everything
type Lane = {LEFT, RIGHT}; define N := 2; table[2] := {1, N};
input Lane lane;   input Int(0..N + 1)[N] load; // trailing
output boolean go;
auxvar boolean mood;


/* a block */ predicate heavy(Int(0..3) n) { n >= table[1] }
pattern holds(p) { var boolean seen; !seen; G next(seen) <-> p; GF seen; }
monitor boolean busy { alw busy <-> heavy(load[0]); }
counter waited (0..3) { waited = 0; inc: busy; reset: !busy; overflow: keep; }
regexp twice := [go]{2};
assumption -- lanes change:
\tGF lane in {LEFT};
// @priority 3
guarantee each{Int(0..1) i}: G heavy(load[i]) -> next(go);
gar G waited = 3 // why
  -> go;
gar holds(go);
gar trig twice |=> [mood];
"""


def test_formatting_keeps_tree_and_comments_and_is_stable():
    spec = Specification.parse(EVERYTHING)
    again = Specification.parse(spec.formatted())
    assert again.module == spec.module
    assert again.formatted() == spec.formatted()
    assert "env Int(0..(N + 1))[N] load; // trailing\nsys boolean go;" in spec.formatted()
    for comment in ("En-t\u00eate", "/* a block */", "-- lanes change:", "// @priority 3", "// why"):
        assert comment in spec.formatted()


def test_a_long_formula_is_broken_into_lines():
    cases = " | ".join(f"(x = {i} & next(x) = {i + 1})" for i in range(20))
    spec = Specification.parse(f"module M sys Int(0..20) x; gar G x < 20 -> ({cases}) & x != 20;")
    assert max(map(len, spec.formatted().splitlines())) <= 100
    assert Specification.parse(spec.formatted()).module == spec.module


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("; ", ";\t").replace(" -> ", "\t->\t"),
        lambda text: text.replace(" <-> ", "\u00a0<->\u00a0"),
        str.rstrip,
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(tmp_path, saved):
    path = tmp_path / "saved.spectra"
    path.write_bytes(saved(EVERYTHING).encode())
    spec, clean = Specification.load(path), Specification.parse(EVERYTHING)
    assert spec.module == clean.module
    assert spec.variables == clean.variables
    assert [f.line for f in spec.kernel.formulas] == [f.line for f in clean.kernel.formulas]
