"""Sums of round numbers drift to just below a cell's edge, and round up from there."""

import gymnasium
import numpy as np
import pytest

import repairrl
from repairrl.models.model import ModelView

MOVES = (-3, -1, 1, 4)
ACTIONS = [{"u": each} for each in range(4)]


def line(width):
    return repairrl.Specification.parse(
        f"module M env Real({-10 * width:g}..{30 * width:g}, {width}) x; sys Int(0..3) u;"
        f"gar within: G(x >= 0 & x < {12 * width:g});"
    )


def walk(unit, stalls=0.0):
    def step(state, action, rng):
        move = round(MOVES[action["u"]] * unit, 9)
        return {"x": state["x"] + move * (rng.random(len(state["x"])) >= stalls if stalls else 1)}

    return step


class Walker(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Box(-9, 9, (1,), float)

    def __init__(self, step, start):
        self.move, self.start = step, start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.array([self.start])
        return self.x, {}

    def step(self, action):
        self.x = self.move({"x": self.x}, ACTIONS[action], self.np_random)["x"]
        return self.x, 0.0, False, False, {}


@pytest.mark.parametrize("bound", [{}, {"risk": 0.5, "horizon": 80}])
@pytest.mark.parametrize(("width", "stalls"), [(0.1, 0), (0.1, 0.3), (0.05, 0)])
def test_a_world_that_is_its_simulator_never_leaves_the_model(width, stalls, bound):
    step = walk(width, stalls)
    env = repairrl.ShieldWrapper(
        Walker(step, round(5 * width, 9)),
        line(width),
        model=repairrl.Model.from_simulator(line(width), step, ACTIONS, samples=2000, workers=1),
        label_state=lambda observation, _: {"x": observation[0]},
        label_action=ACTIONS.__getitem__,
        on_violation="raise",
        **bound,
    )
    agent, brims = np.random.default_rng(0), 0
    for seed in range(15):
        env.reset(seed=seed)
        for action in agent.integers(4, size=80):
            (x,), *_, info = env.step(action)
            assert 0 <= x < round(12 * width, 9) and not info["shield"]["cost"]
            brims += round(x, 9) - x > 0
    assert brims > 20


def gusty(state, action, rng):
    return {"x": state["x"] + rng.uniform(0, 0.5, len(state["x"]))}


def test_a_noisy_action_does_not_hide_what_the_others_reach():
    def step(state, action, rng):
        return (gusty if action["u"] == 1 else walk(0.1))(state, action, rng)

    model = repairrl.Model.from_simulator(line(0.1), step, ACTIONS, workers=1)
    hulls = ModelView(model, line(0.1).variables).transitions(None).hulls()
    assert 0.7999999999999999 + 0.4 == 1.2 and hulls.high.reshape(4, 40)[3, 10 + 7] == 10 + 12


@pytest.mark.parametrize(("step", "cells"), [(walk(0.25), 1), (gusty, 3)])
def test_exact_sums_and_round_bounds_on_noise_cost_no_cell(step, cells):
    model = repairrl.Model.from_simulator(line(0.25), step, ACTIONS, workers=1)
    hulls = ModelView(model, line(0.25).variables).transitions(None).hulls()
    assert set((hulls.high - hulls.low + 1).reshape(4, 40)[:, 5:30].ravel()) == {cells}
