import itertools

import pytest

from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize
from repairrl.variables import Window

HOVER, UP, DOWN = ({"up": up, "down": down} for up, down in [(False, False), (True, False), (False, True)])
NO_DIVERS = {f"diver{lane}": False for lane in (1, 2, 3, 4)}


@pytest.fixture(scope="module")
def seaquest(shared):
    spec = Specification.load(shared / "spectra/seaquest/seaquest_faster_two_lanes.spectra")
    return synthesize(spec, [HOVER, UP, DOWN], ranks=False)


def dive(shield, oxygen, rates, steps):
    """An agent that always dives finds itself at level 23. Its depth, oxygen and decision on each step."""
    episode = shield.resume(Window(99, ({"oxygen": oxygen + 2, "depth": 23, **NO_DIVERS, **DOWN},)))
    depth = 23
    for rate in itertools.islice(itertools.cycle(rates), steps):
        step = episode.step({"oxygen": oxygen, "depth": depth, **NO_DIVERS}, DOWN)
        yield depth, oxygen, step
        oxygen = max(oxygen - rate, 0) if depth else min(oxygen + 1, 64)
        depth = min(max(depth + step.outputs["down"] - step.outputs["up"], 0), 23)


@pytest.mark.parametrize("rates", [(2, 1), (1, 2)])
def test_a_submarine_that_is_too_deep_rises_at_once_and_survives(seaquest, rates):
    steps = list(dive(seaquest, 38, rates, 400))
    recovering = [step for _, _, step in itertools.takewhile(lambda s: s[2].decision.recovering, steps)]
    assert 0 < len(recovering) < 23
    assert all(step.decision.mask == (False, True, False) for step in recovering)
    assert all(step.decision.in_winning_region for _, _, step in steps[len(recovering) :])
    assert all(oxygen > 0 or depth == 0 for depth, oxygen, _ in steps)
    assert not any(step.violations for _, _, step in steps)


def test_a_hopeless_submarine_still_rises(seaquest):
    assert [step.outputs for _, _, step in dive(seaquest, 12, (2,), 5)] == [UP] * 5


ISLAND = """
env Int(0..4) x; sys boolean left;
asm x = 0;
asm G(left & x > 0 -> next(x) = x - 1); asm G(!left | x = 0 -> next(x) = x);
gar home: GF x = 0;
{mark}
gar no_lava: G x != 2;
"""


def test_only_an_unprotected_guarantee_is_given_up_for_a_way_back(shield_of):
    window = Window(5, ({"x": 4, "left": True},))
    assert shield_of(ISLAND.format(mark="")).resume(window).observe({"x": 3}).mask == (False, True)
    assert shield_of(ISLAND.format(mark="// @protected")).resume(window).observe({"x": 3}).stuck
