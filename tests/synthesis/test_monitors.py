import csv

import pytest

from repairrl.spec import Specification
from repairrl.synthesis.monitors import build_monitor, scan, summarize, unassumed_outputs
from repairrl.traces.reading import Trace

NEVER_AGAIN = """
pattern never(p) { var boolean seen; seen = p; G(next(seen) = (seen | next(p))); GF !seen; }
"""


def parse(text):
    return Specification.parse(f"module M\nenv Int(0..3) n; sys boolean y;\n{text}")


def states(*numbers):
    return [{"n": n, "y": False} for n in numbers]


def found(spec, *episodes):
    return [(v.name, v.step) for v in scan(spec, episodes) if not v.echo]


@pytest.mark.parametrize(
    ("text", "numbers", "expected"),
    [
        ("asm a: G n < 2;", [0, 2, 3, 0], [("a", 1), ("a", 2)]),
        ("asm a: G next(n) <= n;", [1, 1, 2, 2], [("a", 2)]),
        ("asm a: G(n > 0 -> next(n) = n + 1);", [0, 0, 1], [("a", 2)]),
        ("asm a: G(n = 3 -> next(n) = n + 1);", [0, 3, 0, 0], [("a", 1)]),
        ("asm a: GF n = 3; gar g: G(n = 1 -> F y);", [1] * 50, []),
        ("asm a: GF HISTORICALLY(n < 2);", [0, 2, 0, 3], [("a", 1)]),
        (NEVER_AGAIN + "asm a: never(n = 2);", [0, 2, 0, 2], [("a", 1)]),
        (NEVER_AGAIN + "gar g: never(n = 2);", [0, 2, 0, 2], [("g", 1)]),
        ("gar g: G y; gar h: G !y; asm a: n = 0;", [1], [("g", 0), ("a", 0)]),
        ("counter c(0..1) { c = 0; inc: n = 1; } gar g: G c < 2;", [1, 1, 0], [("g", 1), ("c", 2)]),
        ("counter c(0..1) { c = 0; inc: n = 1; } asm a: G c < 2;", [1, 1, 0], [("a", 1)]),
    ],
)
def test_each_formula_is_reported_at_the_first_step_that_rules_it_out(text, numbers, expected):
    assert found(parse(text), states(*numbers)) == expected


def test_a_reset_is_not_a_step():
    spec = parse("asm a: G next(n) >= n;")
    assert [(v.episode, v.step) for v in scan(spec, [states(1, 2), [], states(0, 1, 0)])] == [(2, 2)]


def test_a_final_observation_breaks_only_what_no_output_could_keep():
    spec = parse("asm a: G n < 2; gar g: G n < 2; gar h: G(n = 2 -> y); gar i: G !y;")
    assert found(spec, [*states(0), {"n": 2}]) == [("a", 1), ("g", 1)]
    assert summarize(spec, [[*states(0), {"n": 2}]], most=1).steps == 2


def test_assumptions_that_fail_only_together_are_named_minimally():
    spec = parse("asm a: G(n = 1 -> next(n) = 2); asm b: G next(n) < 3; asm c: G(n = 1 -> next(n) = 0);")
    monitor = build_monitor(spec)
    assert [(v.name, v.jointly) for v in monitor.observe({"n": 1})] == [("a", ("a", "c")), ("c", ("a", "c"))]
    assert monitor.commit({"y": False}) == ()
    summary = summarize(spec, [states(1, 2)], most=5).to_json()
    assert summary["conflicts"] == [{"names": ("a", "c"), "step": 0, "episode": 0}]
    assert [(v["name"], v["step"]) for v in summary["violations"]] == [("c", 1)]


def test_a_summary_counts_what_it_does_not_keep():
    summary = summarize(parse("asm a: G n < 2; asm b: G n < 3;"), [states(*[2] * 20, 3)], most=3)
    assert [(v.name, v.step) for v in summary.violations] == [("a", 0), ("a", 1), ("a", 2), ("b", 20)]
    assert summary.counts == {("assumption", "a"): 21, ("assumption", "b"): 1}


def test_an_unseen_variable_follows_its_guarantee_and_excuses_no_assumption():
    spec = parse("aux boolean high; gar G(high <-> n > 1); asm a: G(high -> next(n) = 0);")
    assert found(spec, states(2, 1)) == [("a", 1)]
    assert unassumed_outputs(spec) == {"y"}
    assert unassumed_outputs(parse("asm G(PREV(y) -> n = 0);")) == set()


def test_the_public_repair_cases_break_the_listed_formulas(shared):
    """The list has the step at which a formula is read: one before the step that its `next` is about."""
    with (shared / "repair/cases.tsv").open() as file:
        cases = list(csv.DictReader(file, delimiter="\t"))
    for case in cases:
        folder = shared / "repair/cases" / case["case"]
        spec = Specification.load(folder / "strong.spectra")
        episodes = Trace(folder / "trace.txt", spec.variables, unassumed_outputs(spec)).episodes()
        violations = summarize(spec, episodes, most=1).violations
        for side in ("assumption", "guarantee"):
            ours = [
                f"{v.name}@{v.step - any(key.startswith('next(') for key in v.values)}"
                for v in violations
                if v.side == side
            ]
            listed = case[f"violated_{side}s"].replace("NONE", "-")
            assert sorted((",".join(ours) or "-").split(",")) == sorted(listed.split(",")), case["case"]
    assert len(cases) > 100
