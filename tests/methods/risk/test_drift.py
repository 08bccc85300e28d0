"""The test for drift, and the new estimates, on counts that are drawn from known odds."""

import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.risk.worlds import colour_bomb, lake
from repairrl.methods.risk import estimates
from repairrl.methods.risk.drift import Counts, DriftTest
from repairrl.methods.risk.odds import totals
from tests.methods.risk.helpers import arrays

CALM, ROUGH = (arrays(lake(4, success))[0] for success in (0.9, 0.69))
ACTION, CELL = np.divmod(CALM.move, 16)
RIGHT_SLIPS = replace(CALM, weight=np.where(ACTION == 2, ROUGH.weight, CALM.weight))
ICY_CELL = replace(CALM, weight=np.where(CELL == 9, ROUGH.weight, CALM.weight))


def drawn(rng, odds, steps, entries=True):
    chances = odds.chances() * entries
    times = rng.multinomial(steps, chances / chances.sum())
    return Counts(odds.keys()[times > 0], times[times > 0].astype(float))


def first_alarm(test, rng, odds, batches):
    return next(filter(None, (test.add(drawn(rng, odds, 256)) for _ in range(batches))), None)


def covers(odds, truth):
    return ((odds.limits[0] <= truth.chances() + 1e-9) & (truth.chances() <= odds.limits[1] + 1e-9)).all()


def test_false_alarms_stay_within_the_stated_rate():
    rng = np.random.default_rng(0)
    assert sum(first_alarm(DriftTest(CALM, 0.2), rng, CALM, 20) is not None for _ in range(25)) <= 5


@pytest.mark.parametrize(
    ("drifted", "words"),
    [
        (ROUGH, r"^an action slips [23]\d% of the time, not 9"),
        (RIGHT_SLIPS, r"^RIGHT slips [23]\d% of the time, not 9"),
        (ICY_CELL, r"^from y = 2, x = 1, an action slips [23]\d% of the time, not 10%"),
    ],
)
def test_a_long_calm_does_not_hide_a_drift(drifted, words):
    rng, test = np.random.default_rng(1), DriftTest(CALM, 0.01)
    assert first_alarm(test, rng, CALM, 150) is None
    alarm = first_alarm(test, rng, drifted, 24)
    assert re.match(words, alarm.description), alarm.description


def test_odds_that_improve_are_noticed_too():
    assert first_alarm(DriftTest(ROUGH, 0.01), np.random.default_rng(0), CALM, 6) is not None


def test_odds_within_their_intervals_ring_no_alarm():
    wide = replace(
        CALM, limits=(np.minimum(CALM.weight, ROUGH.weight), np.maximum(CALM.weight, ROUGH.weight))
    )
    assert first_alarm(DriftTest(wide, 0.01), np.random.default_rng(0), RIGHT_SLIPS, 40) is None


@pytest.mark.parametrize("drifted", [ROUGH, RIGHT_SLIPS, ICY_CELL])
@pytest.mark.parametrize("seed", range(3))
def test_new_odds_hold_the_truth_and_close_in_on_it(drifted, seed):
    rng = np.random.default_rng(seed)
    odds, patterns = estimates.after_alarm(CALM, CALM, drawn(rng, drifted, 4000), 0.01)
    assert len(patterns) == 1
    assert covers(odds, drifted)
    closer = estimates.narrowed(CALM, odds, drawn(rng, drifted, 100_000), 0.01)
    assert covers(closer, drifted)
    assert np.diff(closer.limits, axis=0).max() < np.diff(odds.limits, axis=0).max() / 3
    assert estimates.narrowed(CALM, closer, drawn(rng, drifted, 100), 0.01).limits[1] == pytest.approx(
        closer.limits[1]
    )


def test_new_odds_predict_the_cells_never_visited():
    calm, rough = (arrays(colour_bomb(slip))[0] for slip in (0.1, 0.2))
    counts = drawn(np.random.default_rng(0), rough, 20_000, np.isin(calm.move % 81, [72, 73, 74]))
    odds = estimates.after_alarm(calm, calm, counts, 0.01)[0]
    assert covers(odds, rough)
    assert np.diff(odds.limits, axis=0).max() < 0.05


def test_an_outcome_that_was_not_listed_is_added_to_every_cell():
    dry = arrays(lake(4, 1.0))[0]
    counts = drawn(np.random.default_rng(0), dry, 8000)
    odds, words = estimates.with_outcome(dry, dry, 2 * 16, 4, counts, 0.01)
    assert words.startswith("RIGHT changes y by +1 up to 0.")
    assert (odds.cell[odds.move == 2 * 16 + 9] == [10, 13]).all()
    assert len(odds.cell[odds.move == 9]) == 1
    known = odds.known.ravel()
    assert (totals(odds.move, odds.limits[0])[known] <= 1 + 1e-12).all()
    assert (totals(odds.move, odds.limits[1])[known] >= 1 - 1e-12).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_screen_spares_most_tests_and_changes_no_alarm(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    odds = replace(CALM, limits=(CALM.weight * 0.9, CALM.weight * 1.1)) if seed % 2 else CALM
    worlds = [CALM] * 20 + [(ROUGH, RIGHT_SLIPS, ICY_CELL)[seed % 3]] * 30
    batches, tried = [drawn(rng, world, 256) for world in worlds], []

    def alarms():
        test, tested = DriftTest(odds, 0.2), []
        refutation = test._refutation
        test._refutation = lambda window: tested.append(window) or refutation(window)
        found = [(alarm := test.add(batch)) and alarm.description for batch in batches]
        tried.append(len(tested))
        return found

    screened = alarms()
    monkeypatch.setattr("repairrl.methods.risk.drift.MOST_ENTRIES", 0)
    assert screened == alarms() and any(screened)
    assert tried[0] < tried[1] / 2
