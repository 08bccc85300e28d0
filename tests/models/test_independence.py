"""Simulators whose samples are not independent give a right bound, or a refusal with the cause."""

import itertools
import random

import numpy as np
import pytest

import repairrl
from repairrl import Model, Specification
from repairrl.errors import InputError

ROPE = Specification.parse("module Rope env Int(0..3) x; sys boolean go; asm x = 0; gar whole: G(x < 3);")
OWN, TICKS = np.random.default_rng(0), itertools.count()


def rope(draw, **options):
    """The rope snaps where `draw(rng, n)` is below 0.1."""

    def step(state, action, rng):
        return {"x": np.where(draw(rng, len(state["x"])) < 0.1, 3, state["x"])}

    return Model.from_simulator(ROPE, step, [{"go": True}], workers=1, **options)


def least_risk(model):
    return repairrl.synthesize(ROPE, model=model, risk=1, horizon=1).start().observe({"x": 0}).least_risk


@pytest.mark.parametrize(
    ("draw", "noise"),
    [
        (lambda rng, n: rng.random(n), "separate"),
        (lambda rng, n: rng.beta(1, 1, (n, 2))[:, 1], "separate"),
        (lambda rng, n: rng.random(), "shared"),
        (lambda rng, n: rng.random(n)[0], "shared"),
        (lambda rng, n: rng.random(n).sum() % 1, "shared"),
        (lambda rng, n: (rng.random(n) / 1000 + rng.random()) % 1, "shared"),
        (lambda rng, n: rng.random(n // 50 + 1).repeat(50)[:n], "shared"),
        (lambda rng, n: np.random.default_rng(rng.integers(1 << 30)).random(n), "shared"),
        (lambda rng, n: rng.spawn(1)[0].random(), "shared"),
    ],
)
def test_draws_from_rng_give_the_true_odds_however_they_are_shared(draw, noise):
    model = rope(draw, samples=2000)
    assert model._source.noise == (noise,)
    assert 0.1 < least_risk(model) < 0.2


def test_states_that_share_a_draw_do_not_count_it_twice_in_a_pool():
    model = rope(lambda rng, n: rng.random(), samples=500)
    assert least_risk(model.pooled(lambda state: "all")) == least_risk(model)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: np.random.random(n),
        lambda rng, n: random.random(),
        lambda rng, n: OWN.random(n),
        lambda rng, n: rng.random(n) - (np.random.random(n) < 1e-9),
        lambda rng, n: (rng.random(n) + next(TICKS) / 7) % 1,
        lambda rng, n: random.seed(1) or random.random(),
    ],
)
def test_other_randomness_and_kept_state_support_no_bound(draw):
    model = rope(draw)
    assert "no bound on misses" in model.basis
    with pytest.raises(InputError, match=r"does not draw from rng alone.*keeps state"):
        least_risk(model)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: np.random.default_rng(0).random(n),
        lambda rng, n: np.random.seed(0) or np.random.random(n),
        lambda rng, n: (rng.random(n) + np.random.default_rng(0).random(n)) / 2,
        lambda rng, n: rng.random() * np.random.default_rng(0).random(n),
    ],
)
def test_a_simulator_that_seeds_itself_is_refused(draw):
    with pytest.raises(InputError, match="seeds a generator anew"):
        rope(draw)


def test_a_shared_draw_on_real_cells_counts_at_the_worst_place():
    spec = Specification.parse("module M env Real(0..2, 0.5) x; sys boolean go; asm x < 0.5; gar G(x < 1);")

    def step(state, action, rng):
        return {"x": np.minimum(state["x"] + rng.uniform(0, 0.625), 2)}

    model = Model.from_simulator(spec, step, [{"go": True}], samples=1500)
    decision = repairrl.synthesize(spec, model=model, risk=0.4, horizon=1).start().observe({"x": 0.1})
    assert 0.2 < decision.least_risk < 0.35
