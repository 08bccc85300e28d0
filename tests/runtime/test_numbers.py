"""A float counts as the decimal that it prints as, and an allowed real action passes unchanged."""

from fractions import Fraction

import numpy as np
import pytest

import repairrl
from repairrl.errors import InputError
from repairrl.runtime.labels import Layout, checked
from repairrl.spec import Specification
from repairrl.variables import Grid, Variable, plain

SLOPE = Variable("slope", "env", Grid(-1.2, 0.6, 0.1))


def tensor(value):
    return pytest.importorskip("torch").tensor(value)


FORMS = [np.float32, np.float16, lambda v: np.array(v, "f"), lambda v: np.array([v], "f"), tensor]


@pytest.mark.parametrize("form", FORMS)
def test_every_edge_is_in_its_own_cell_in_every_form(form):
    for edge in [*SLOPE.values, 0.6]:
        assert checked(SLOPE, form(edge)) == min(edge, 0.5)
        label = form(edge)
        assert SLOPE.clipped(label) is label
    with pytest.raises(InputError, match="not a number from"):
        checked(SLOPE, form(0.61))


def test_the_float32_just_below_an_edge_is_in_the_cell_below():
    for position, edge in enumerate(SLOPE.values[1:]):
        assert SLOPE.values.index(np.nextafter(np.float32(edge), np.float32(-2))) == position


def test_the_digits_are_numpys_own():
    rng = np.random.default_rng(0)
    for value in (rng.normal(size=2000) * 10.0 ** rng.integers(-9, 9, 2000)).astype("f"):
        assert Fraction(repr(plain(np.array(value)))) == Fraction(np.format_float_positional(value))


def test_a_float32_end_of_the_range_that_was_widened_is_still_that_end():
    assert [checked(SLOPE, float(np.float32(end))) for end in (-1.2, 0.6)] == [-1.2, 0.5]
    with pytest.raises(InputError):
        checked(SLOPE, -1.2000001)


def test_what_is_allowed_of_a_real_action_passes_unchanged():
    text = "module Arm env boolean near; sys Real(-1..1, 0.5) pull; sys boolean grip; gar G(near -> !grip);"
    episode = repairrl.synthesize(Specification.parse(text)).start()
    step = episode.step({"near": False}, {"pull": 0.49, "grip": True})
    assert (step.outputs, step.overridden) == ({"pull": 0.49, "grip": True}, False)
    step = episode.step({"near": True}, {"pull": -0.2, "grip": True})
    assert (step.outputs, step.overridden) == ({"pull": -0.2, "grip": False}, True)


def test_a_real_fallback_passes_unchanged_too():
    text = "module Arm env boolean jam; sys Real(-1..1, 0.5) pull; asm G(!jam); // @protected\n"
    text = text.replace("//", "\n//") + "gar G(jam -> pull > 0.5);\n// @protected\ngar G(jam -> pull < 0);"
    episode = repairrl.synthesize(Specification.parse(text)).start()
    assert episode.step({"jam": True}, {"pull": 0.9}, fallback={"pull": 0.1}).outputs == {"pull": 0.1}


def test_the_quick_way_to_a_cell_agrees_with_the_exact_one():
    rng = np.random.default_rng(0)
    for low, high, width in [(-1.2, 0.6, 0.1), (1000, 1000.05, 0.003), (0, 1e-6, 1e-9), (-4, 4, 0.02)]:
        variable = Variable("x", "env", Grid(low, high, width))
        edges = rng.choice([*variable.values, high], 300)
        near = edges * (1 + rng.integers(-3, 4, 300) * rng.choice([2e-16, 6e-8], 300))
        pack = Layout([variable]).inputs.pack
        for value in [*near, *near.astype("f"), *near.tolist(), *rng.uniform(low, high, 300).astype("f")]:
            if value in variable.values:
                assert pack({"x": value}) == variable.values.index(value)
            else:
                with pytest.raises(InputError):
                    pack({"x": value})
