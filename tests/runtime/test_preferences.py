"""A repaired shield follows the original wherever it may, in the bare runtime."""

import pickle
import random

import pytest

from repairrl.errors import UnrealizableError
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.preferences import with_preferences
from repairrl.synthesis.shields import synthesize
from repairrl.variables import Window
from tests.runtime.naive_shield import INPUTS, MOVES, random_formulas, spectra_text


def shields(original, repaired, actions=None):
    """The original's shield, the repaired one without preferences, and with them after a trip to a file."""
    before, after = Specification.parse(original), Specification.parse(repaired)
    old, plain = synthesize(before, actions), synthesize(after, actions)
    return old, plain, Shield.from_bytes(with_preferences(plain, after, old, before).to_bytes())


def test_it_agrees_with_two_shields_run_side_by_side():
    narrowed = disjoint = 0
    for seed in range(120):
        rng = random.Random(seed)
        formulas = random_formulas(rng)
        # What is kept does not read the hidden flag, whose value could otherwise depend on the narrowing.
        kept = [f for f in formulas if "flag" not in f.text and rng.random() < 0.6]
        try:
            old, plain, both = shields(
                spectra_text(formulas), spectra_text(kept), [{"move": m} for m in MOVES]
            )
        except UnrealizableError:
            continue
        episodes = [old.start(), plain.start(), both.start()]
        for step in range(40):
            if step % 13 == 12:
                episodes[2] = both.resume(episodes[2].window())
            if step % 17 == 16:
                episodes[2] = pickle.loads(pickle.dumps(episodes[2]))
            inputs = rng.choice(INPUTS)
            wished, allowed, got = (episode.observe(inputs) for episode in episodes)
            common = tuple(map(min, wished.mask, allowed.mask))
            assert (got.in_winning_region, got.violations) == (allowed.in_winning_region, allowed.violations)
            if allowed.in_winning_region and not both.best_effort:
                assert got.mask == allowed.mask
            elif any(common) and (old.forced_win or not wished.in_winning_region):
                assert any(got.mask) and got.mask == tuple(map(min, got.mask, allowed.mask))
            elif any(common):
                assert got.mask == common
                narrowed += common != allowed.mask
            elif not allowed.stuck:
                assert any(got.mask) and all(map(bool.__le__, got.mask, allowed.mask))
                disjoint += 1
            action = rng.randrange(3)
            for episode in episodes:
                episode.commit(action)
    assert narrowed > 100 and disjoint > 20


DIAL = """module Dial
env Int(0..9) left; env Int(0..9) right; env boolean alarm;
sys {{LEFT, RIGHT, BOTH, NONE}} feed;
asm left = 5 & right = 5;
asm G(feed = LEFT | feed = BOTH -> next(left) = 9);
asm G(feed = RIGHT | feed = BOTH -> next(right) = 9);
asm G(feed = RIGHT | feed = NONE -> next(left) = left - 1 | left = 0 & next(left) = 0);
asm G(feed = LEFT | feed = NONE -> next(right) = right - 1 | right = 0 & next(right) = 0);
{rest}
gar sparing: G(alarm -> feed != BOTH);
"""


@pytest.mark.parametrize(("first", "fed"), [("left", "LEFT"), ("right", "RIGHT")])
def test_where_the_original_cannot_be_followed_given_up_guarantees_are_kept_by_priority(first, fed):
    """Both are about to starve, the original would feed both, and the promise in force forbids that."""
    wishes = "".join(
        f"// @priority {5 if side == first else 1}\ngar {side}_fed: G({side} > 2);\n"
        for side in ("left", "right")
    )
    original = DIAL.format(rest=wishes).replace("alarm -> feed != BOTH", "true")
    shield = shields(original, DIAL.format(rest=""))[2]
    assert shield.best_effort[0] == f"{first}_fed"
    episode = shield.resume(Window(4, ({"left": 4, "right": 4, "alarm": False, "feed": "NONE"},)))
    assert episode.step({"left": 3, "right": 3, "alarm": True}, {"feed": "NONE"}).outputs == {"feed": fed}


def test_it_needs_no_list_of_actions():
    text = "module Wide env boolean hot; sys Int(0..99) a; sys Int(0..99) b; gar G(a < 50);"
    shield = shields(text + "gar cool: G(hot -> a + b < 10);", text)[2]
    episode = shield.start()
    episode.observe({"hot": True})
    assert shield.actions == ()
    assert [episode.allows({"a": 4, "b": b}) for b in (5, 6)] == [True, False]


def test_a_given_up_goal_is_still_pursued_where_goals_are_enforced():
    text = """module Line env Int(0..4) x; sys boolean on; asm x = 0;
    asm G(on & x < 4 -> next(x) = x + 1); asm G(on & x = 4 -> next(x) = 4); asm G(!on -> next(x) = 0);"""
    shield = shields(text + "gar far: GF(x = 4);", text)[2]
    episode, x, seen = shield.start(liveness="enforce", patience=3), 0, []
    for _ in range(16):
        step = episode.step({"x": x}, {"on": False})
        seen.append(x)
        x = min(x + 1, 4) if step.outputs["on"] else 0
    assert seen == [0, 0, 0, 0, 1, 2, 3, 4] * 2


def test_with_no_way_back_of_its_own_it_acts_as_the_original_would():
    text = """module Hill env Int(0..5) x; sys boolean up; asm x = 0; gar low: G(x < 3);
    asm G(up & x < 5 -> next(x) = x + 1); asm G(up & x = 5 -> next(x) = 5);
    asm G(!up -> next(x) = {});"""
    _, plain, both = shields(text.format("0"), text.format("x"))
    window = Window(7, ({"x": 3, "up": True},))
    assert plain.resume(window).observe({"x": 4}).stuck
    decision = both.resume(window).observe({"x": 4})
    assert (decision.mask, decision.recovering, decision.stuck) == ((True, False), True, False)
