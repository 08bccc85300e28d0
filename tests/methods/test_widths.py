"""An unrealizable model says which cells are too wide."""

import numpy as np
import pytest

import repairrl
from repairrl.errors import UnrealizableError


def solved(cell, push):
    text = f"module M env Real(-2..2, {cell}) x; sys Real(-1..1, {push}) u;"
    spec = repairrl.Specification.parse(f"{text} asm abs(x) < 0.1; gar G abs(x) < 0.7;")

    def step(state, action, rng):
        return {"x": 1.5 * state["x"] + action["u"]}

    actions = [{"u": u} for u in np.arange(-1, 1, push)]
    return repairrl.synthesize(spec, model=repairrl.Model.from_simulator(spec, step, actions))


@pytest.mark.parametrize(
    ("widths", "blamed", "spared", "mended"),
    [
        ((1, 0.125), "x may be anywhere in its cell", "The action", (0.25, 0.125)),
        ((0.05, 2), "The action u", "x may", (0.05, 0.5)),
    ],
)
def test_the_width_that_is_named_is_the_one_that_helps(widths, blamed, spared, mended):
    with pytest.raises(
        UnrealizableError, match=f"{blamed}.*try narrower cells, of {min(set(mended) - set(widths))}"
    ) as error:
        solved(*widths)
    assert spared not in str(error.value)
    assert solved(*mended).is_winning({"x": 0})
