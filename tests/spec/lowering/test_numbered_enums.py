"""Enums that list numbers, which Spectra declares but cannot refer to."""

import re

import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.spec import Specification

HEAD = "module M type Gear = {0, 05, OFF}; env Gear x; env boolean b; sys boolean y;\n"


@pytest.mark.parametrize(
    ("formula", "realizable"),
    [
        ("x = 0 | 5 = x | x = OFF", True),
        ("x = 0 | x = OFF", False),
        ("x in {0, 5, OFF}", True),
        ("x != 5", False),
        ("exists v in Gear. x = v & (v = 0 | v = 5 | v = OFF)", True),
        ("exists v in Gear. x = v & v != 5", False),
    ],
)
def test_a_number_is_the_value_that_it_spells(formula, realizable):
    assert bool(repairrl.check(Specification.parse(f"{HEAD}gar alw {formula};"))) is realizable


@pytest.mark.parametrize(
    ("formula", "message"), [("x = 3", "'3' is not a value of 'x'"), ("x < 5", "needs integers")]
)
def test_it_is_still_no_integer(formula, message):
    with pytest.raises(InputError, match=message):
        Specification.parse(f"{HEAD}gar alw {formula};")


@pytest.mark.parametrize(
    "assumption",
    ["alw x = OFF", "alw !b", "alw forall v in Gear. x = v -> !b", "alw x = OFF | !PREV(x = OFF) | !b"],
)
def test_a_repair_that_names_one_loads_again(assumption):
    spec = Specification.parse(f"{HEAD}asm a: {assumption}; gar g: alw b -> y;")
    trace = [{"x": "OFF", "b": False, "y": True}, {"x": "5", "b": True, "y": True}]
    text = repairrl.repair_specification(spec, [trace]).specification.text
    assert re.search("[xv] !?= 5", text)
    assert not repairrl.repair_specification(Specification.parse(text), [trace]).changes


def test_there_is_no_portable_form():
    with pytest.raises(InputError, match="cannot refer to the enum value 5"):
        Specification.parse(f"{HEAD}gar alw x != 5;").portable_text()
