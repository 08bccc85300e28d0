import numpy as np
import pytest
from scipy.stats import binom

from repairrl.errors import InputError
from repairrl.methods.risk.counts import odds_of
from repairrl.methods.risk.intervals import expected_counts, unseen_chance
from repairrl.models.transitions import Outcomes, StateSpace
from repairrl.variables import Variable

ONE_POOL = np.zeros(10, dtype=int)


@pytest.mark.parametrize("chance", [0.002, 0.05, 0.5, 0.97])
def test_an_interval_holds_at_every_moment(chance):
    """The exact chance that some one of 2,000 intervals in a row misses."""
    steps, error = 2000, 0.05
    low, high = expected_counts(np.arange(steps + 1.0), error)
    covered = np.zeros(steps + 1)
    covered[0] = 1
    for trials in range(1, steps + 1):
        covered = covered * (1 - chance) + np.roll(covered, 1) * chance
        covered[(low > trials * chance) | (high < trials * chance)] = 0
    assert 1 - covered.sum() <= error


def test_an_interval_is_not_much_wider_than_one_for_a_fixed_time():
    low, high = expected_counts(np.array([1000.0]), 1e-4)
    exact = binom.interval(1 - 1e-4, 100_000, 0.01)
    assert high[0] - low[0] < 1.4 * (exact[1] - exact[0])


def test_the_bound_on_unseen_outcomes_holds():
    rng, odds = np.random.default_rng(0), np.append(0.9, np.full(200, 0.1 / 200))
    seen = rng.multinomial(300, odds, 2000) > 0
    bound = unseen_chance(np.full(2000, 300.0), seen.sum(axis=1), 0.05)
    assert ((~seen @ odds) > bound).mean() <= 0.05
    assert unseen_chance(np.array([1.0, 1e4]), np.array([1, 3]), 0.05) == pytest.approx([1, 8e-4], rel=0.02)


def walk(rng, samples, rightward):
    """Counts of a walk on ten cells. Its last cell is never tried."""
    space = StateSpace((Variable("x", "env", range(10)),))
    cell = np.arange(1, 9).repeat(samples)
    after = cell + np.where(rng.random(len(cell)) < rightward[cell], 1, -1)
    return Outcomes.gathered(space, ({"go": True},), (cell, after, after == 0))


def test_intervals_hold_the_true_odds_and_leave_room_for_the_unseen():
    odds = odds_of(walk(np.random.default_rng(0), 1000, np.full(10, 0.7)), 0.99)
    truth = np.select([odds.cell < 0, odds.cell > odds.move], [0, 0.7], 0.3)
    assert ((odds.limits[0] <= truth) & (truth < odds.limits[1])).all()
    assert odds.cell[odds.move == 1].tolist() == [-1, 0, 2]
    assert odds.ends[odds.move == 1].tolist() == [False, True, False]
    assert not odds.support().outside.any()


def test_pooling_narrows_the_intervals_and_covers_untried_states():
    counts = walk(np.random.default_rng(0), 1000, np.full(10, 0.7))
    alone, pooled = odds_of(counts, 0.99), odds_of(counts, 0.99, ONE_POOL)
    assert np.diff(pooled.limits, axis=0).max() < np.diff(alone.limits, axis=0).max() / 2.5
    assert not alone.known[0, 9]
    assert pooled.cell[pooled.move == 9].tolist() == [-1, -1, 8]
    assert pooled.chances()[pooled.move == 9] == pytest.approx([0, 0.7, 0.3], abs=0.02)


def test_a_pool_that_the_counts_refute_is_refused():
    counts = walk(np.random.default_rng(0), 1000, np.where(np.arange(10) == 4, 0.2, 0.7))
    with pytest.raises(InputError, match="x = 4 does not behave like the rest of its pool"):
        odds_of(counts, 0.99, ONE_POOL)
    assert odds_of(counts, 0.99, np.where(np.arange(10) == 4, 4, 0)).known[0, 4]
