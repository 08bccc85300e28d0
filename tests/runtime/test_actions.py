"""The nearest allowed action."""

import random

import pytest

import repairrl


@pytest.mark.parametrize("top", [100, 5000])
def test_the_nearest_value_is_taken_with_a_list_of_actions_and_without(top):
    rng = random.Random(top)
    ends = sorted(rng.sample(range(top), 8))
    spans = [*zip(ends[::2], ends[1::2], strict=True)]
    rule = " | ".join(f"u >= {low} & u <= {high}" for low, high in spans)
    text = f"module Dial env boolean x; sys boolean lamp; sys Int(0..{top}) u; gar G({rule});"
    shield = repairrl.synthesize(repairrl.Specification.parse(text))
    assert bool(shield.actions) == (top == 100)
    allowed = [value for low, high in spans for value in range(low, high + 1)]
    for proposed in [0, top, *rng.sample(range(top), 40)]:
        found = shield.start().step({"x": True}, {"lamp": True, "u": proposed}).outputs
        assert found["lamp"] and found["u"] in allowed
        assert abs(found["u"] - proposed) == min(abs(value - proposed) for value in allowed)
