"""A first guess that admits too much is never violated. Only scoring it again can narrow it."""

import random

import gymnasium
import pytest

import repairrl
from benchmarks.repair.closed_loop import generated
from repairrl.repair.properties import same_assumptions
from repairrl.spec import Specification
from repairrl.supervisor.search import Searcher

ACTS, WEATHERS = ("BACK", "STAY", "ON"), ("CALM", "WINDY", "STORMY")
BELL = """module Bell
env boolean busy; env boolean dark; env boolean rings; sys boolean press;
asm works: G(press {} -> next(rings));
"""


class World(gymnasium.Env):
    """Its state is its own label, and `move` gives the next."""

    observation_space = gymnasium.spaces.Space()

    def __init__(self, actions, start, move):
        self.action_space, self.start, self.move = gymnasium.spaces.Discrete(actions), start, move

    def reset(self, *, seed=None, options=None):
        self.state = self.start
        return self.state, {}

    def step(self, action):
        self.state = self.move(self.state, action)
        return self.state, 0.0, False, False, {}


def wander(spec, actions, start, move, steps):
    env = repairrl.ShieldWrapper(
        World(len(actions), start, move),
        repairrl.synthesize(spec, actions=actions),
        label_state=lambda state, _: state,
        label_action=actions.__getitem__,
        repair_timeout=None,
        seed=0,
    )
    env.reset()
    rng = random.Random(0)
    for _ in range(steps):
        env.step(rng.randrange(len(actions)))
    return env


@pytest.mark.parametrize("case", range(4))
def test_slips_in_one_weather_end_as_such(case):
    spec, truth = generated("one weather")["slips in one weather"][case]
    bad, rng = next(each for each in WEATHERS if f"weather = {each}" in truth.text), random.Random(case)
    top = next(variable.values[-1] for variable in spec.variables if variable.name == "x")

    def move(state, action):
        slips = ACTS[action] == "ON" and state["weather"] == bad and rng.random() < 0.5
        x = state["x"] + (0 if slips else action - 1)
        return {
            "x": x,
            "weather": rng.choice(WEATHERS),
            "power": rng.random() < 0.5,
            "load": rng.randrange(6),
        }

    start = {"x": top // 2, "weather": "CALM", "power": True, "load": 0}
    env = wander(spec, [{"act": act} for act in ACTS], start, move, 1200)
    assert f"weather = {bad}" in env.repairs[-1].explain().splitlines()[0]
    assert same_assumptions(env.specification, truth)


def bell(steps, failures):
    """It may fail when it is busy and dark, so many times."""
    rng, left = random.Random(1), [failures]

    def move(state, press):
        fails = press and state["busy"] and state["dark"] and left[0] > 0 and rng.random() < 0.7
        left[0] -= fails
        return {"busy": rng.random() < 0.5, "dark": rng.random() < 0.5, "rings": bool(press and not fails)}

    start = {"busy": True, "dark": True, "rings": False}
    spec = Specification.parse(BELL.format(""))
    return wander(spec, [{"press": False}, {"press": True}], start, move, steps)


@pytest.fixture
def searches(monkeypatch):
    """For each search, whether a violation caused it."""
    caused, start = [], Searcher.start

    def counted(self, incidents, *rest):
        caused.append(bool(incidents))
        return start(self, incidents, *rest)

    monkeypatch.setattr(Searcher, "start", counted)
    return caused


def test_a_boolean_exception_is_narrowed_without_a_violation(searches):
    env = bell(4000, failures=4000)
    assert same_assumptions(env.specification, Specification.parse(BELL.format("& !(busy & dark)")))
    assert not env.repairs[-1].violations
    assert searches.count(False) <= 7


def test_the_learner_rests_while_nothing_fails(searches):
    bell(1000, failures=1)
    assert searches == [True]
