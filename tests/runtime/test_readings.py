"""Readings that are missing, stuck or wild, in the bare runtime."""

import functools
import math
import pickle
import random

import pytest

import repairrl
from repairrl.errors import InputError, NoSafeActionError
from repairrl.spec import Specification

FILL, HOLD, DRAIN = range(3)
TANK = """module Tank
env Int(0..60) x;  // {}
sys {{FILL, HOLD, DRAIN}} valve;
asm start: x >= 28 & x <= 32;
asm fills: G(valve = FILL & x < 59 -> next(x) = x + 1 | next(x) = x + 2);
asm holds: G(valve = HOLD -> next(x) = x);
asm drains: G(valve = DRAIN & x > 1 -> next(x) = x - 1 | next(x) = x - 2);
gar between: G(x >= 20 & x <= 40);
"""


@functools.cache
def tank(annotation=""):
    return repairrl.synthesize(Specification.parse(TANK.format(annotation)))


@pytest.mark.parametrize(("annotation", "noise"), [("", 0), ("@sticks", 0), ("@noise 1 @sticks", 1)])
def test_the_truth_stays_within_the_bounds_and_the_guarantee(annotation, noise):
    """The sensor sticks for spells that outlast episodes, and a fifth of its readings are missing."""
    rng, held, is_stuck, uncertain = random.Random(0), 45, False, 0
    for _ in range(30):
        episode, x = tank(annotation).start(), rng.randint(28, 32)
        for step in range(60):
            is_stuck ^= "sticks" in annotation and rng.random() < 0.03
            is_missing = rng.random() < 0.2
            held = held if is_stuck or is_missing else x + rng.randint(-noise, noise)
            decision = episode.observe({"x": None if is_missing else held})
            low, high = decision.bounds.get("x", (held, held))
            assert low <= x <= high and 20 <= x <= 40 and not decision.violations
            assert decision.in_winning_region and decision.missing == ("x",) * is_missing
            uncertain += low < high
            if step % 20 == 7:
                episode = pickle.loads(pickle.dumps(episode))
            action = next(each for each in (step // 15 % 2 * 2, HOLD) if decision.mask[each])
            episode.commit(action)
            x += (1 - action) * rng.randint(1, 2)
    assert uncertain > 200


def test_a_resumed_episode_does_not_take_a_guess_for_a_reading():
    episode = tank().start()
    for reading in (30, None, math.nan, None):
        episode.step({"x": reading}, FILL)
    assert episode.observe({"x": None}).bounds == {"x": (34, 38)}
    assert tank().resume(episode.window(long=True)).observe({"x": None}).bounds == {"x": (34, 38)}
    low, high = tank().resume(episode.window()).observe({"x": None}).bounds["x"]
    assert low <= 34 and high >= 38


def test_with_no_action_for_the_whole_set_there_is_no_safe_action():
    text = TANK.format("").replace("next(x) = x);", "next(x) <= x + 1 & next(x) >= x - 1);")
    episode = repairrl.synthesize(Specification.parse(text)).start()
    with pytest.raises(NoSafeActionError, match="reading of x is missing"):
        for _ in range(30):
            episode.step({"x": None}, HOLD)
    assert episode.step({"x": None}, FILL, fallback=HOLD).outputs == {"valve": "HOLD"}
    assert episode.observe({"x": 30}).in_winning_region


def test_a_label_that_is_absent_or_far_outside_its_range_is_an_error():
    for labels in ({}, {"x": 64}):
        with pytest.raises(InputError):
            tank("@noise 3").start().observe(labels)


def test_a_whole_array_can_be_missing():
    text = "module A env Int(0..3)[2] q; sys boolean b; asm q[0] = 1 & q[1] < 2; gar G(b);"
    decision = repairrl.synthesize(Specification.parse(text)).start().observe({"q": None})
    assert (decision.missing, decision.bounds) == (("q[0]", "q[1]"), {"q[0]": (1, 1), "q[1]": (0, 1)})


def test_the_third_outlier_in_a_row_is_a_violation():
    episode = tank("@outliers").start()
    steps = [episode.step({"x": reading}, HOLD) for reading in (30, 5, 30, 25, 25, 25, 25)]
    assert [step.decision.bounds["x"][0] for step in steps] == [30, 30, 30, 30, 30, 25, 25]
    assert [len(step.violations) for step in steps] == [0, 0, 0, 0, 0, 1, 0]


def test_goals_are_not_enforced_under_declared_noise():
    with pytest.raises(InputError, match="cannot be promised under @noise"):
        tank("@noise 3").start(liveness="enforce", patience=5)


@pytest.mark.parametrize(
    ("guarantee", "allowed"),
    [
        ("x = 7 -> !y", [True, True, True, True]),
        ("x = 7 -> !next(y)", [False, True, True, True]),
        ("PREV(PREV(x = 7)) -> !y", [False, False, True, True]),
        ("ONCE(x = 7) -> !y", [False, False, False, False]),
    ],
)
def test_what_it_could_not_list_is_not_remembered_as_a_guess(guarantee, allowed):
    text = f"module M env Int(0..20000) x; sys boolean y; gar G({guarantee});"
    episode, found = (
        repairrl.synthesize(Specification.parse(text), actions=[{"y": False}, {"y": True}]).start(),
        [],
    )
    for reading in (0, None, 0, 0, 0, 0):
        found.append(episode.observe({"x": reading}).mask[1])
        episode.commit(0)
    assert found == [True, False, *allowed]
