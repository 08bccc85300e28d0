"""What is learnt or repaired from noisy readings speaks of the truth behind them."""

import math
import random

import gymnasium
import pytest

import repairrl
from repairrl import InputError, Model, Specification
from repairrl.synthesis.monitors import scan

TANK = """module Tank
// {}
env {} level;
env boolean alarm;
sys boolean fill;
gar within: G(level >= {} & level <= {});
"""


def tank(annotation="@noise 1", kind="Int(0..99)", margin=5, more=""):
    return Specification.parse(TANK.format(annotation, kind, margin, 99 - margin) + more)


def truth(chance, pace=8, steps=600):
    level, states = 50, []
    for _ in range(steps):
        states.append({"level": level, "alarm": level > 70, "fill": (fill := chance.random() < 0.5)})
        level = min(max(level + (2 * fill - 1) * chance.randint(pace, pace + 1), 0), 99)
    return [*states, {"level": level, "alarm": level > 70}]


def misread(states, error):
    return [state | {"level": state["level"] + error(at, state)} for at, state in enumerate(states)]


def broken(spec, states):
    return {violation.name for violation in scan(spec, [states]) if violation.side == "assumption"}


@pytest.mark.parametrize("kind", ["Int(0..99)", "Real(0..99, 1)"])
@pytest.mark.parametrize("seed", range(3))
def test_learnt_assumptions_hold_of_the_truth_under_hostile_noise(kind, seed):
    chance, spec = random.Random(seed), tank(kind=kind)
    errors = [
        lambda at, state: chance.uniform(-1, 1),
        lambda at, state: 1,
        # It hides the longer steps up, and moves the level at which the alarm seems to sound.
        lambda at, state: 1 - 2 * state["level"] / 99,
    ]
    states = truth(chance)
    learnt = repairrl.learn(spec, [misread(states, errors[seed])], extrapolate=True, timeout=None)
    assert learnt.specification.sensors == spec.sensors
    exact = learnt.specification.with_sensors([])
    assert not broken(exact, states)
    assert broken(exact, [states[0], {"level": 80, "alarm": True}])


def test_learning_says_whether_the_shield_bears_the_noise():
    chance = random.Random(0)
    log = misread(truth(chance, steps=2000), lambda *_: chance.randint(-1, 1))
    verdicts = [repairrl.learn(tank(margin=m), [log], extrapolate=True, timeout=None) for m in (5, 37)]
    assert [each.realizable for each in verdicts] == [True, False]
    assert "The noise is the cause" in verdicts[1].reason and "widened" in str(verdicts[0])


def test_what_only_the_readings_reached_was_never_shown():
    log = [{"level": 40 + step % 11, "alarm": False, "fill": step % 2 == 0} for step in range(400)]
    learnt = repairrl.learn(tank("@noise 2"), [[*log, {"level": 44, "alarm": False}]], timeout=None)
    assert "level <= 41 | level >= 49" in learnt.unseen


def test_a_played_environment_may_be_noisy_and_drop_readings():
    class Played(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.level, self.chance = 50, random.Random(0)
            return 50, {}

        def step(self, action):
            self.level = min(max(self.level + 16 * action - 8, 0), 99)
            error = math.nan if self.chance.random() < 0.05 else self.chance.uniform(-1, 1)
            return self.level + error, 0.0, False, False, {}

    labels = {"label_state": lambda x, _: {"level": x, "alarm": False}, "label_action": lambda a: {"fill": a}}
    learnt = repairrl.learn(tank(), Played(), steps=1000, timeout=None, **labels)
    assert 850 < learnt.transitions < 950


def test_what_no_log_can_bound_is_refused():
    log = [truth(random.Random(0), steps=5)]
    with pytest.raises(InputError, match="Any reading of level may be wrong"):
        repairrl.learn(tank("@outliers"), log)
    with pytest.raises(InputError, match="do not tell which state"):
        Model.from_traces(tank(), log)


MOVES = """
asm up: G(fill -> next(level) >= level & next(level) <= level + 3);
asm down: G(!fill -> next(level) <= level & next(level) >= level - 6);
"""


@pytest.mark.parametrize(("pace", "changed"), [(2, set()), (5, {"up"})])
def test_a_repair_answers_the_plant_and_not_its_noise_or_dropouts(pace, changed):
    chance, spec = random.Random(0), tank(margin=0, more=MOVES)
    states = truth(chance, pace, 200)
    log = misread(states, lambda at, _: math.nan if at % 17 == 5 else chance.uniform(-1, 1))
    repair = repairrl.repair_specification(spec, [log], timeout=None)
    assert {change.name for change in repair.changes} == changed
    assert repair.specification.sensors == spec.sensors
    assert not broken(repair.specification.with_sensors([]), states)
