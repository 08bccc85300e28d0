from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog

from benchmarks.risk.solver import large, solved
from benchmarks.risk.worlds import colour_bomb, lake, media_streaming, random_world, slow_chain
from repairrl.errors import LimitError
from repairrl.methods.risk import iteration
from repairrl.methods.risk.solver import least_risks
from tests.methods.risk.helpers import arrays, exact_ever, exact_row, exact_within, mean

WORLDS = [lake(4), lake(8), media_streaming(), *(random_world(seed, 14) for seed in range(12))]


def assert_tight(found, exact, tolerance=1e-9):
    for state, risk in exact.items():
        assert risk <= Fraction(found[state]) <= risk * Fraction(1 + tolerance), state


@pytest.fixture(params=["decimals", "factors", "iteration"])
def method(request, monkeypatch):
    """Each of the methods that larger and larger models are left with."""
    if request.param != "decimals":
        monkeypatch.setattr(iteration, "precise_risks", lambda *_: False)
    if request.param == "iteration":
        monkeypatch.setattr(iteration, "_factors_fit", lambda _: False)
        monkeypatch.setattr(iteration, "_CALL", 10)
    return request.param


@pytest.mark.parametrize("world", WORLDS, ids=lambda world: world.name)
def test_least_risks_are_never_too_low_and_barely_too_high(world, method):
    risks = least_risks(*arrays(world), None)
    assert_tight(risks.least[0], exact_ever(world), 1e-9 if method == "decimals" else 1e-6)
    if method != "decimals":
        bounds = dict(enumerate(map(Fraction, risks.least[0])))
        for state in set(world.table) - world.unsafe:
            assert mean(exact_row(world, state, risks.safest[0, state]), bounds) <= bounds[state]


def test_sweeps_over_the_safest_moves_alone_end_at_the_plain_limit(monkeypatch):
    sweep, calls = iteration._Solver._sweep_chosen, []
    monkeypatch.setattr(iteration._Solver, "_sweep_chosen", lambda *given: calls.append(1) or sweep(*given))
    odds, bad = problem = large("random", 80)
    plain = np.zeros(odds.space.size)
    for _ in range(1000):  # From below, so this is never too high.
        after = np.where(bad[odds.cell], 1, np.where(odds.ends, 0, plain[odds.cell]))
        plain = np.bincount(odds.move, odds.weight * after).reshape(len(odds.actions), -1).min(axis=0)
    found = solved(problem, None)
    assert calls and (found >= plain).all() and np.allclose(found, plain, rtol=1e-7, atol=1e-300)


@pytest.mark.parametrize("world", WORLDS, ids=lambda world: world.name)
def test_least_risks_within_a_horizon(world):
    risks = least_risks(*arrays(world), 7)
    assert_tight(risks.least[6], exact_within(world, 7))
    assert_tight(risks.least[0], exact_within(world, 1))


@pytest.mark.parametrize(
    ("world", "ever", "within"),
    [(colour_bomb(), 7.936467e-4, 1.7619e-6), (media_streaming(), 1.371957e-6, 4.8929e-7)],
)
def test_the_published_worlds(world, ever, within, method):
    assert least_risks(*arrays(world), None).least[0, world.start] == pytest.approx(ever, rel=1e-6)
    assert least_risks(*arrays(world), world.steps).least[-1, world.start] == pytest.approx(within, rel=1e-4)


@pytest.mark.parametrize("length", [10, 25, 60, 300])
def test_a_chain_on_which_value_iteration_stops_early(length):
    world = slow_chain(length)
    exact = Fraction(0.7) / (Fraction(0.7) + Fraction(1 - 0.7))
    assert_tight(least_risks(*arrays(world), None).least[0], {world.start: exact})


@pytest.mark.parametrize("length", [10, 40, 60])
def test_floats_alone_stay_sound_on_such_a_chain(length, method):
    assert 0.7 <= least_risks(*arrays(slow_chain(length)), None).least[0, length] <= 0.9 + 1e-9


def test_a_long_wait_in_one_cell_costs_no_precision(method):
    world = random_world(0, 3, 2)
    wait = [(1 - 4e-15, 2, 0, False), (1e-15, 0, 0, False), (3e-15, 1, 0, False)]
    world.table[2] = {0: [(0.5, 0, 0, False), (0.5, 1, 0, False)], 1: wait}
    assert_tight(least_risks(*arrays(world), None).least[0], exact_ever(world))


def test_a_tiny_risk_is_not_rounded_to_nothing(method):
    world = random_world(0, 8, 2)
    for state in range(2, 8):
        onward = [(1e-200, state - 1 if state > 2 else 0, 0, False), (1.0, 1, 0, False)]
        world.table[state] = dict.fromkeys(range(2), onward)
    assert 0 < least_risks(*arrays(world), None).least[0, 7] < 1e-280
    assert 0 < least_risks(*arrays(world), 6).least[-1, 7] < 1e-280
    assert least_risks(*arrays(world), 5).least[-1, 7] == 0


@pytest.mark.parametrize("horizon", [4, None])
@pytest.mark.parametrize("seed", range(4))
def test_with_intervals_the_bounds_meet_the_worst_odds(seed, horizon):
    odds, safe = arrays(random_world(seed, 8, 2))
    odds = replace(odds, limits=(odds.weight * 0.8, np.minimum(odds.weight * 1.3 + 0.01, 1)))
    risks = least_risks(odds, safe, horizon)
    after = np.where(odds.cell == 0, 1, np.where(odds.ends, 0, risks.least[-2 if horizon else 0][odds.cell]))

    def worst(move):
        entries = odds.move == move
        bounds = np.array(odds.limits)[:, entries].T
        return -linprog(-after[entries], A_eq=np.ones((1, len(bounds))), b_eq=[1], bounds=bounds).fun

    for cell in range(1, 8):
        means = [worst(action * 8 + cell) for action in range(2)]
        assert risks.least[-1, cell] == pytest.approx(min(means), rel=1e-6)
        assert means[risks.safest[-1, cell]] <= risks.least[-1, cell] + 1e-12


def test_an_unknown_move_is_never_the_safest():
    world = lake(4)
    del world.table[0][3], world.table[0][0], world.table[1][3]
    risks = least_risks(*arrays(world), None)
    assert risks.least[0, 0] > 0.1
    assert risks.safest[0, 0] in (1, 2)


def test_a_horizon_past_the_limit_is_refused():
    with pytest.raises(LimitError, match=r"100,000,000 steps on 16 cells.*14\.4 GB"):
        least_risks(*arrays(lake(4)), 10**8)
