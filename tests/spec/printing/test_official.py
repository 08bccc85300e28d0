"""The names in the text that Spectra is given."""

import pytest

from repairrl import check
from repairrl.spec import Specification
from repairrl.spec.printing.official import flatten, has_refused_names

REFUSED = ["Zn", "util_Jn", "^in", "^out", "^G", "ite", "HIGH"]


@pytest.mark.parametrize("reader", ["person", "jar"])
@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize(("goal", "realizable"), [("", True), ("gar GF x_in;", False)])
def test_refused_names_are_replaced_and_the_game_stays(reader, name, goal, realizable):
    spec = Specification.parse(
        f"module ^spec env {{HIGH, ^sys, x_sys}} e; sys boolean[2] {name}; env boolean x_in;"
        f"gar alw {name}[1] <-> e = ^sys; gar alw {name}[1] -> e != x_sys; {goal}"
    )
    assert has_refused_names("M", spec.variables)
    flat = flatten(spec.name, spec.kernel, reader=reader)
    again = Specification.parse(flat.text)
    assert "^" not in flat.text and f"stands for {name.lstrip('^')}," in flat.text
    assert not has_refused_names(again.name, again.variables)
    assert list(again.variables) == list(flat.variables.values())
    assert flat.variables["x_in"].name == "x_in"
    assert bool(check(again)) == bool(check(spec)) == realizable


def test_other_names_stay():
    spec = Specification.parse("module M env {LOW, HIGH} reset; sys boolean low; gar G low;")
    flat = flatten(spec.name, spec.kernel, reader="jar")
    assert not has_refused_names(spec.name, spec.variables)
    assert list(flat.variables.values()) == list(spec.variables)
