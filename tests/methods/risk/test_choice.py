"""Bounds on risk where the agent has a choice that the shield cannot see."""

import itertools
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import repairrl
from benchmarks.risk.real import Ledge, exceeds, played
from repairrl import Model, Shield, Specification
from repairrl.errors import InputError, UnrealizableError
from repairrl.methods.risk import estimates
from repairrl.methods.risk.drift import Counts
from repairrl.methods.risk.shields import odds_in

PIER = Specification.parse(
    "module Pier env Real(0..1.2, 0.04) x; sys boolean ahead; asm x >= 0.4 & x < 0.6; gar dry: G(x < 1);"
)
WAYS = [{"ahead": False}, {"ahead": True}]


def test_the_bound_holds_against_an_agent_that_sees_the_exact_state():
    shares = []
    for world in map(Ledge.drawn, range(6)):
        breaches, furthest, unlisted = played(world, world.shield(8000), 400)
        assert not exceeds(breaches, 400, world.bound) and unlisted <= 1 and furthest > 0.55, world
        shares.append(breaches / 400 / world.bound)
    assert np.count_nonzero(shares) >= 5 and np.median(shares) > 0.15 and max(shares) > 0.5


def last_step_risk(step, x, spec=PIER, actions=WAYS, samples=20_000):
    """What the shield charges for the last action at x, where the first costs nothing."""
    model = Model.from_simulator(spec, step, actions, samples=samples, out_of_range="clip", workers=1)
    strategy = repairrl.synthesize(spec, model=model, risk=0.999, horizon=1).strategy
    costs = strategy.filter.price(strategy.checker.layout.inputs.pack({"x": x}), 1)
    return costs.least + costs.ascending[-1]


def slipping(chance):
    def step(state, action, rng):
        x = state["x"]
        return {"x": x + 0.5 * action["ahead"] * (rng.random(len(x)) < chance(x))}

    return step


@pytest.mark.parametrize(
    ("chance", "worst"),
    [
        (lambda x: 0.1, 0.1),
        (lambda x: 5 * (x % 0.04), 0.2),
        (lambda x: 0.3 * np.exp(-(((x % 0.04 - 0.013) / 0.004) ** 2)), 0.3),
        (lambda x: 0.2 * (abs(x % 0.04 - 0.02) < 0.001), 0.2),
    ],
)
def test_the_odds_are_those_of_the_worst_place_in_the_cell(chance, worst):
    assert worst <= last_step_risk(slipping(chance), 0.57) < worst + 0.04


def test_the_odds_are_those_of_the_worst_action_in_its_cell():
    spec = Specification.parse("module M env Int(0..1) x; sys Real(0..2, 1) u; asm x = 0; gar G(x = 0);")

    def step(state, action, rng):
        chance = 0.25 * np.sin(np.pi * action["u"]) ** 2 * (action["u"] >= 1)
        return {"x": state["x"] | (rng.random(len(state["x"])) < chance)}

    assert 0.25 <= last_step_risk(step, 0, spec, [{"u": 0}, {"u": 1}]) < 0.29


def test_with_no_noise_a_narrow_peak_inside_a_cell_is_a_sure_breach():
    def step(state, action, rng):
        return {"x": state["x"] + action["ahead"] * 0.431 * np.exp(-(((state["x"] - 0.57) / 0.01) ** 2))}

    assert last_step_risk(step, 0.59) == pytest.approx(1)
    assert last_step_risk(step, 0.55) < 0.01


def test_a_box_on_two_axes_costs_what_its_worst_cell_does():
    world = replace(Ledge.drawn(3), plane=True, width=0.1, gust="uniform")
    shield = Shield.from_bytes(world.shield(600).to_bytes())
    risk, odds, policy = shield.tables.solution, odds_in(shield), shield.strategy
    (size, low, high), least = (odds.space.size, *odds.boxes()), np.array(risk.least).reshape(8, -1)
    for cell, left in itertools.product(np.flatnonzero(~np.array(risk.breached, bool))[::4], (1, 5)):
        worth = np.where(risk.breached, 1, least[left - 2] * (left > 1)).reshape(odds.space.shape)
        costs, means = (
            policy.filter.price(policy.checker.layout.inputs.pack(odds.space.state(cell)), left),
            [],
        )
        for action in range(4):
            entries = np.flatnonzero(odds.move == action * size + cell)
            values = [worth[low[0, e] : high[0, e] + 1, low[1, e] : high[1, e] + 1].max() for e in entries]
            values = np.where(odds.cell[entries] < 0, 1, values)
            chances, room = odds.limits[0][entries], np.diff(odds.limits, axis=0)[0, entries]
            for entry in np.argsort(-values):
                chances[entry] += min(room[entry], 1 - chances.sum())
            means.append(chances @ values)
        assert costs.least + np.array(costs.ascending) == pytest.approx(sorted(means))


def gusty(state, action, rng, bias=0.0, spread=0.06):
    x = state["x"]
    return {"x": np.clip(x + (0.1 if action["ahead"] else -0.25) + rng.normal(bias, spread, len(x)), 0, 1.2)}


@pytest.fixture(scope="module")
def pier():
    model = Model.from_simulator(PIER, gusty, WAYS, samples=40_000, workers=1)
    return repairrl.synthesize(PIER, model=model, risk=0.2, horizon=12)


class Pier(gymnasium.Env):
    """Before each step the agent moves to the `place` in its cell that it likes."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1.2, (1,), float), gymnasium.spaces.Discrete(2)

    def __init__(self, place, **drift):
        self.place, self.drift, self.rng, self.episodes, self.falls = (
            place,
            drift,
            np.random.default_rng(0),
            0,
            0,
        )

    def reset(self, *, seed=None, options=None):
        self.x, self.age, self.episodes = np.array([0.5]), 0, self.episodes + 1
        return self.x, {}

    def step(self, action):
        x = np.minimum((np.floor(self.x / 0.04) + self.place) * 0.04, 1.2)
        self.x, self.age = gusty({"x": x}, WAYS[action], self.rng, **self.drift)["x"], self.age + 1
        self.falls += bool(self.x[0] >= 1)
        return self.x, 0.0, bool(self.x[0] >= 1), self.age == 12, {}


def outwards(shield, world, steps, **options):
    """The share of episodes with a fall for an agent that goes out whenever it may, and the wrapper."""
    labels = {"label_state": lambda x, _: {"x": x[0]}, "label_action": WAYS.__getitem__}
    env, done = repairrl.ShieldWrapper(world, shield, **labels, **options), True
    for _ in range(steps):
        if done:
            env.reset()
        done = any(env.step(1)[2:4])
    return world.falls / world.episodes, env


@pytest.mark.parametrize("place", [0.001, 0.999])
def test_an_agent_that_chooses_its_place_rings_no_alarm(pier, place):
    falls, env = outwards(pier, Pier(place), 6000, on_violation="raise")
    assert env.version == 0 and (0.05 < falls < 0.2 if place > 0.5 else falls < 0.1)


@pytest.mark.parametrize("drift", [{"bias": 0.07}, {"spread": 0.1}])
def test_a_repair_from_the_kindest_place_holds_at_the_worst(pier, drift):
    assert outwards(pier, Pier(0.999, **drift), 3000, on_violation="warn")[0] > 0.3
    repaired = outwards(pier, Pier(0.001, **drift), 4000)[1].shield
    assert "repaired" in repaired.model_basis and "confidence" not in repaired.model_basis
    assert outwards(repaired, Pier(0.999, **drift), 3000, on_violation="warn")[0] < 0.2
    assert not repaired.best_effort and any(repaired.start().observe({"x": 0.5}).mask[1:])


def test_the_states_of_a_pool_share_their_boxes():
    model = Model.from_simulator(PIER, gusty, WAYS, samples=500, workers=1)
    pooled = model.pooled(lambda state: 0.55 < state["x"] < 0.8 or None)
    alone, together = (
        repairrl.synthesize(PIER, model=each, risk=1, horizon=1).start().observe({"x": 0.7}).least_risk
        for each in (model, pooled)
    )
    assert 0 < together < alone / 3


def test_a_simulator_needs_a_horizon():
    with pytest.raises(UnrealizableError, match="pass it as horizon="):
        repairrl.synthesize(PIER, model=Model.from_simulator(PIER, gusty, WAYS), risk=0.5)


@pytest.mark.parametrize(
    "text", ["env Real(0..2, 1) x; sys Int(0..1) u;", "env Int(0..1) x; sys Real(0..2, 1) u;"]
)
def test_traces_on_real_cells_give_no_bound(text):
    spec = Specification.parse(f"module M {text} gar G(x < 1);")
    model = Model.from_traces(spec, [[{"x": 0, "u": 0}] * 5000])
    with pytest.raises(InputError, match="where the recorded agent was"):
        repairrl.synthesize(spec, model=model, risk=0.5, horizon=2)


BRIDGE = Specification.parse("module Bridge env Int(0..2) x; sys boolean run; asm x = 0; gar up: G(x != 2);")


def bridge(merged, risky, **options):
    """Two lanes, or two ways to run, have one label. One fails 1 time in 50, and the other is `risky`."""
    stay = [(1.0, 0, 0, False)]
    kind, harsh = ([(1 - p, 1, 0, True), (p, 2, 0, True)] for p in (0.02, risky))
    table = {0: [stay, kind], 1: [], 2: [], 3: [stay, harsh]}
    table = table if merged == "states" else {0: [stay, kind, harsh], 1: [], 2: []}
    labels = {"label_state": lambda s, _: {"x": s % 3}, "label_action": lambda a: {"run": a > 0}}
    return repairrl.synthesize(BRIDGE, model=Model.from_table(table, **labels), **options)


@pytest.mark.parametrize("merged", ["states", "actions"])
@pytest.mark.parametrize("horizon", [None, 5])
@pytest.mark.parametrize("risky", [0.02, 0.2])
def test_merged_rows_of_a_table_count_at_their_worst(merged, horizon, risky):
    masks = [
        bridge(merged, risky, risk=risky + more, horizon=horizon).start().observe({"x": 0}).mask
        for more in (-1e-6, 1e-6)
    ]
    assert masks == [(True, False), (True, True)]


def test_new_odds_leave_the_agent_its_choice_of_rows():
    odds = odds_in(bridge("states", 0.2, risk=0.5))
    falls = (odds.move == 3) & (odds.cell == 2)
    for seen, worst in ((20, 0.2), (3000, 0.45)):
        counts = Counts(odds.keys()[odds.move == 3], np.array([10_000.0 - seen, seen]))
        after = estimates.after_alarm(odds, odds, counts, 0.01)[0]
        for each in (after, estimates.narrowed(odds, after, counts + counts, 0.01)):
            assert worst <= each.limits[1][falls] < worst + 0.2 and each.limits[0][falls] <= 0.02


def test_an_action_that_one_of_the_merged_states_lacks_is_unknown():
    stay, onward = [(1.0, 0, 0, False)], [(1.0, 3, 0, False)]
    labels = {"label_state": lambda s, _: {"x": s % 3}, "label_action": lambda a: {"run": a > 0}}
    model = Model.from_table({0: {0: onward, 1: stay}, 3: {0: stay}}, **labels)
    for options in ({}, {"risk": 0.5}):
        assert repairrl.synthesize(BRIDGE, model=model, **options).start().observe({"x": 0}).mask == (
            True,
            False,
        )
