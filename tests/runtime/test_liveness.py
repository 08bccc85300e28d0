import pytest

from repairrl._support.resources import spec_path
from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.synthesis.shields import synthesize

CORRIDOR = """
env Int(0..5) x; sys boolean right;
asm x = 0;
asm G(right & x < 5 -> next(x) = x + 1); asm G(!right & x > 0 -> next(x) = x - 1);
asm G((right & x = 5 | !right & x = 0) -> next(x) = x);
gar far: GF x = 5;
"""


def walk(episode, steps):
    """Where an agent that always pushes left stands."""
    x, places = 0, []
    for _ in range(steps):
        places.append(x)
        right = episode.step({"x": x}, {"right": False}).outputs["right"]
        x = min(max(x + (1 if right else -1), 0), 5)
    return places


def test_by_default_goals_stay_achievable_and_nothing_is_forced(shield_of):
    assert walk(shield_of(CORRIDOR).start(), 30) == [0] * 30


def test_a_goal_is_enforced_once_patience_runs_out_and_until_it_is_met(shield_of):
    episode = shield_of(CORRIDOR).start(liveness="enforce", patience=3)
    assert walk(episode, 15) == [0, 0, 0, 0, 1, 2, 3, 4, 5, 4, 3, 2, 1, 2, 3]
    assert episode.waits == {"far": 6}
    assert episode.observe({"x": 4}).pursuing == "far"


def test_goals_take_turns(shield_of):
    shield = shield_of(CORRIDOR + "gar near: GF x = 1 & right;")
    places = walk(shield.start(liveness="enforce", patience=0), 40)
    assert places.count(5) >= 4 and places.count(1) >= 4


def test_blocking_the_environment_does_not_count_as_progress(shield_of):
    shield = shield_of("""
        env boolean open; sys boolean knock; sys boolean inside;
        asm !open; asm G(next(open) -> knock); asm GF open;
        gar !inside; gar G(next(inside) -> open); gar GF inside;
    """)
    episode, door, entered = shield.start(liveness="enforce", patience=0), False, []
    for _ in range(4):
        outputs = episode.step({"open": door}, {"knock": False, "inside": False}).outputs
        door = outputs["knock"]
        entered.append(outputs["inside"])
    assert entered[:3] == [False, False, True]


def test_a_hidden_flag_is_lowered_as_soon_as_it_may_be():
    shield = synthesize(Specification.load(spec_path("minepump_liveness")), [{"pump": False}, {"pump": True}])
    episode, flags = shield.start(), []
    for water in (False, True, True, False):
        episode.step({"highwater": water, "methane": False}, 0)
        flags.append(episode.window().states[-1]["highwater_flag"])
    assert flags == [False, True, True, False]


def test_hidden_variables_serve_every_goal_in_turn(shield_of):
    shield = shield_of(
        "env boolean x; sys boolean y; sys Int(0..3) n; gar n = 1; gar G(next(n) <= n + 1);"
        "gar GF x; gar GF n = 3; gar GF n = 0; asm GF x;",
        [{"y": False}],
    )
    episode, values = shield.start(), []
    for _ in range(20):
        episode.step({"x": False}, 0)
        values.append(episode.window().states[-1]["n"])
    assert values.count(3) >= 3 and values.count(0) >= 3


def test_a_long_unseen_assumption_warns_once_for_each_wait(shield_of):
    episode = shield_of("env boolean x; sys boolean y; asm often: GF x;").start(warn_after=3)
    decisions = [episode.step({"x": x == "x"}, 0).decision for x in "......x..x....."]
    assert [step for step, decision in enumerate(decisions) if decision.warnings] == [3, 13]
    assert decisions[3].warnings == ("The liveness assumption often has not held for 3 steps.",)
    assert not any(decision.violations for decision in decisions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"liveness": "enforce"}, "needs a patience"),
        ({"liveness": "enforce", "patience": -1}, "needs a patience"),
        ({"liveness": "enforce", "patience": 5}, "without ranks"),
        ({"liveness": "always"}, "'achievable' or 'enforce'"),
        ({"patience": 5}, "only with liveness='enforce'"),
        ({"warn_after": 0}, "1 or more"),
    ],
)
def test_bad_options(shield_of, options, message):
    with pytest.raises(InputError, match=message):
        shield_of(CORRIDOR, ranks=False).start(**options)
