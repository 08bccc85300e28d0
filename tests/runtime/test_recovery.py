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


CISTERN = """
env Int(0..20) level; sys {{OUT, SHUT, IN}} tap;
asm level = 10;
asm G(tap = IN & level < 20 -> {filling});
asm G(tap = SHUT -> next(level) = level);
asm G(tap = OUT & level > 0 -> next(level) = level - 1);
// @protected
gar low_enough: G level <= 16;
gar high_enough: G level >= 4;
"""
TAPS = [{"tap": tap} for tap in ("OUT", "SHUT", "IN")]


def mask_at(shield, name, value, **before):
    return shield.resume(Window(5, ({name: value, **before},))).observe({name: value}).mask


@pytest.mark.parametrize(
    "filling",
    [
        "next(level) = level + 1",
        "next(level) = level + 1 | next(level) = level",
        "next(level) <= level + 2 & next(level) >= level - 1",
    ],
)
def test_recovery_does_not_count_on_what_no_assumption_forbids(shield_of, filling):
    """Nothing says what emptying an empty cistern does, nor filling a full one."""
    text = CISTERN.format(filling=filling).replace("level >= 4;", "level >= 4 & level <= 16;")
    shield = shield_of(text, TAPS)
    assert mask_at(shield, "level", 0, tap="SHUT") == (False, False, True)
    assert mask_at(shield, "level", 20, tap="SHUT") == (True, False, False)


@pytest.mark.parametrize("level", [17, 18, 20])
def test_a_state_that_breaks_a_protected_guarantee_gets_the_way_out(shield_of, level):
    shield = shield_of(CISTERN.format(filling="next(level) = level + 1"), TAPS)
    assert mask_at(shield, "level", level, tap="SHUT") == (True, False, False)


def test_the_way_out_is_the_quickest_out_of_the_breach_and_not_the_quickest_home(shield_of):
    """Cells 1 to 4 burn. From 4, home is 4 steps through them, or 1 out of them and 5 around."""
    shield = shield_of(
        """env Int(0..9) x; sys boolean back; asm x = 0;
        asm G(back & x > 0 & x < 5 -> next(x) = x - 1);
        asm G(!back & x > 0 & x < 5 | x >= 5 & x < 9 -> next(x) = x + 1);
        asm G(x = 0 | x = 9 -> next(x) = 0);
        gar near: G x < 6;
        // @protected
        gar cool: G(x = 0 | x > 4);"""
    )
    assert mask_at(shield, "x", 4, back=False) == (True, False)


def test_a_longer_way_that_is_sure_beats_a_short_one_that_needs_luck(shield_of):
    shield = shield_of(
        """env Int(0..7) x; sys boolean leap; asm x = 0;
        asm G(!leap & x > 0 -> next(x) = x - 1); asm G(x = 0 -> next(x) = 0);
        asm G(leap & x > 0 & x < 6 -> next(x) = 1 | next(x) = x + 1); asm G(leap & x >= 6 -> next(x) = x);
        gar G x = 0;"""
    )
    assert mask_at(shield, "x", 5, leap=False) == (True, False)


def test_a_shield_that_can_only_wait_for_the_weather_is_not_stuck(shield_of):
    shield = shield_of(
        """env boolean flooded; sys boolean pump; asm !flooded; asm G(!flooded -> next(!flooded));
        gar dry: G !flooded;"""
    )
    decision = shield.resume(Window(5, ({"flooded": True, "pump": False},))).observe({"flooded": True})
    assert (decision.recovering, decision.mask) == (True, (True, True))
