"""A sampled model is tested on fresh draws, and grows until those find nothing new."""

import math
import re

import numpy as np
import pytest

from repairrl import Model, Specification
from repairrl.models.boxes import GrowingBoxes
from repairrl.models.growth import Passed, miss_bound
from repairrl.models.model import ModelView

LINE = Specification.parse("module M env Real(0..6, 0.02) x; sys Real(0..1, 1) u;")
EDGES = np.arange(300) * 0.02


def reach(step):
    """The least and the greatest change that the model lists, from each cell's lower edge, in cells."""
    hulls = (
        ModelView(Model.from_simulator(LINE, step, [{"u": 0}], workers=1), LINE.variables)
        .transitions(None)
        .hulls()
    )
    return (np.array([hulls.low[0], hulls.high[0]]) - np.arange(300))[:, 40:260]


def current(state, action, rng):
    x = state["x"]
    return {"x": x + rng.uniform(0, 0.41, len(x)) * np.cos(rng.uniform(1, 8, len(x)) + 2 * x)}


def swirl(state, action, rng):
    first, second, third = rng.uniform(-2, 5, (3, len(state["x"])))
    return {"x": state["x"] + 0.41 * np.sin(first) * np.cos(second) * np.sin(third)}


def one_swell_for_all(state, action, rng):
    return {"x": state["x"] + rng.uniform(0, 0.41) * math.sin(rng.uniform(0.5, 6))}


def many_jolts(state, action, rng):
    return {"x": state["x"] + rng.uniform(-0.041, 0.041, (len(state["x"]), 10)) @ np.resize([1, -1], 10)}


def cam(state, action, rng):
    return {"x": state["x"] + 0.41 * np.sin(7 * action["u"] + 1) * rng.random(len(state["x"]))}


@pytest.mark.parametrize("step", [current, swirl, one_swell_for_all, many_jolts, cam])
def test_the_extremes_of_smooth_draws_and_actions_are_listed_and_nothing_beyond(step):
    low, high = reach(step)
    assert (low == -21).all() and (high == 21).all()


def test_the_extremes_inside_each_cell_are_listed():
    def washboard(x):
        return x + 0.3 * np.sin(217 * x)

    results = washboard(EDGES[:, None] + np.linspace(0, 0.02 - 2e-8, 4001)) / 0.02 - np.arange(300)[:, None]
    truth = np.floor([results.min(axis=1), results.max(axis=1)])[:, 40:260]
    assert np.array_equal(reach(lambda state, action, rng: {"x": washboard(state["x"])}), truth)


@pytest.mark.parametrize("method", ["normal", "laplace", "gumbel"])
def test_the_stated_bound_on_misses_holds_for_noise_with_no_limit(method):
    spec = Specification.parse("module M env Real(0..6, 0.02) x; sys boolean go;")

    def step(state, action, rng):
        return {"x": state["x"] + getattr(rng, method)(0, 0.05, len(state["x"]))}

    model, rng = (
        Model.from_simulator(spec, step, [{"go": True}], out_of_range="clip"),
        np.random.default_rng(9),
    )
    steps = int(re.search(r"at most 1 in ([\d,]+) steps", model.basis)[1].replace(",", ""))
    found, x = ModelView(model, spec.variables).transitions(None), rng.uniform(0, 6, 2_000_000)
    after = np.clip(step({"x": x}, None, rng)["x"] // 0.02, 0, 299).astype(int)
    boxes = GrowingBoxes((found.move, found.low, found.high), 300, np.array([True]))
    assert steps > 20_000 and len(boxes.missed((x // 0.02).astype(int), after[None])) < len(x) / steps


def test_a_rare_jump_that_a_test_finds_gets_a_box_of_its_own_in_every_cell():
    spec = Specification.parse("module M env Real(0..6, 0.02) x; sys boolean go;")

    def step(state, action, rng):
        return {"x": np.where(abs(rng.random(len(state["x"])) - 0.3) < 5e-5, 0.01, state["x"])}

    found = ModelView(Model.from_simulator(spec, step, [{"go": True}]), spec.variables).transitions(None)
    far = found.move > 10
    assert np.array_equal(found.low[:, far], found.high[:, far])
    assert found.low[0, far].tolist() == [code for cell in range(11, 300) for code in (cell, 0)]


def test_later_tests_and_fewer_trials_support_less():
    first = miss_bound([Passed(1, 100)], 1000, 0.01)
    assert first == pytest.approx(-math.log(0.009) / 100_000)
    assert (
        first
        < miss_bound([Passed(3, 100)], 1000, 0.01)
        < miss_bound([Passed(3, 100), Passed(1, 10)], 1000, 0.01)
    )


def test_noise_that_no_plan_steers_widens_only_the_moves_that_it_affects():
    def step(state, action, rng):
        x = state["x"]
        return {"x": x + (x >= 3) * rng.triangular(-0.41, 0, 0.41, len(x))}

    low, high = reach(step)
    assert not low[:110].any() and not high[:110].any()
    assert (low[110:] <= -20).all() and (high[110:] >= 20).all() and high.max() < 30
