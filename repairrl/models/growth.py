"""The test of sampled boxes on fresh draws, and their growth until a test finds nothing new.

Cells of one batch tend to have their extremes at the same places and draws. So what led to a miss from one
cell is tried from all, and the search for extremes goes on from there.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repairrl.errors import InputError
from repairrl.models.draws import QuantileGenerator
from repairrl.models.extremes import ExtremeSearch
from repairrl.models.independence import Noise
from repairrl.models.transitions import Flags, Floats, Integers

# A test of the whole model has at least so many fair steps: fewer if the states have no draws of their own.
_TEST_STEPS, _FEWER_STEPS, _TESTS_PER_MOVE = 1 << 19, 1 << 16, 3
_TEST_CALLS, _CALLS_PER_BATCH = 1 << 11, 48
# The moves that missed, and their neighbours, get more steps, but only one for so many of a test.
_CLOSER_SHARE, _CLOSER_PER_MOVE, _MOST_ROWS = 8, 1 << 10, 8
# Misses that outlast so many tests widen every box. If no plan can repeat them, noisy moves widen sooner.
_STUBBORN, _MOST_TESTS, _NOISE_TRIALS = 12, 64, 4


@dataclass(frozen=True)
class Passed:
    """A batch passed its test of this `number`, which had so many independent `trials` for each move."""

    number: int
    trials: float


def miss_bound(passed: list[Passed], moves: int, error: float) -> float:
    """A bound on the chance that a fair step of a random move is not listed. It is wrong with chance `error`.

    A test that was due to find m misses passes with a chance of at most exp(-m). So exp(m) for a test that
    passes has a mean of at most 1. So has a mean over a batch's tests with fixed weights, of which the first
    gets most, and so has the product over all batches.
    """
    weights = (0.9 if each.number == 1 else 0.1 / (each.number * (each.number - 1)) for each in passed)
    due = -math.log(error) - sum(map(math.log, weights))
    return min(1.0, due / (moves * min(each.trials for each in passed)))


class Growth:
    """One batch's boxes, as the plan gave them."""

    def __init__(self, search: ExtremeSearch, noise: Noise, seed: list[int]) -> None:
        self._search, self._noise = search, noise
        self._simulator, self._boxes = search.simulator, search.boxes
        self._everyone = np.arange(search.codes.shape[1])
        self._share = len(self._everyone) / self._simulator.space.size / len(self._simulator.actions)
        self._rng = QuantileGenerator(seed)

    def run(self) -> Passed:
        """Grow the boxes until a test finds nothing new."""
        search, boxes, everyone = self._search, self._boxes, self._everyone
        rows, missed, blind = np.empty((0, search.width)), everyone, False
        steps = _TEST_STEPS if self._noise in ("separate", "foreign") else _FEWER_STEPS
        per_move = max(_TESTS_PER_MOVE, math.ceil(steps * self._share / len(everyone)))
        for number in range(1, _MOST_TESTS + 1):
            search.run(missed, rows)
            fair, trials = self._misses(everyone, per_move, fair=True)
            extreme, _ = self._misses(everyone, math.ceil(per_move / 3), fair=False)
            column, codes = np.append(fair[0], extreme[0]), np.hstack([fair[1], extreme[1]])
            if not len(column):
                return Passed(number, trials / len(everyone))
            _, gaps, near = boxes.gaps(column, codes)
            rows = np.hstack([fair[2], extreme[2]]).T[
                np.argsort(-abs(gaps).max(axis=0), kind="stable")[:_MOST_ROWS]
            ]
            blind |= not search.plans_all or bool(np.isnan(rows).any())
            if number >= _STUBBORN:
                boxes.widen(gaps, self._simulator.space.shape, np.ones(search.codes.shape, dtype=bool))
            elif blind and number > 1:
                boxes.widen(gaps[:, near], self._simulator.space.shape, self._noisy)
            boxes.admit(column, codes)
            missed = self._around(np.unique(column))
            closer = min(_CLOSER_PER_MOVE, math.ceil(steps / _CLOSER_SHARE / len(missed)))
            boxes.admit(*self._misses(missed, closer, fair=False)[0][:2])
        raise InputError(
            f"After {_MOST_TESTS} tests, fresh steps of the simulator still reach cells that no earlier one "
            "did. A model needs noise that has a limit, or at least thin tails."
        )

    @cached_property
    def _noisy(self) -> Flags:
        """The axes and columns in which two steps from the same place were seen to differ."""
        search, noisy = self._search, np.zeros(self._search.codes.shape, dtype=bool)
        for _ in range(_NOISE_TRIALS):
            positions, pair = self._rng.scattered(noisy.shape), []
            for _ in range(2):
                self._rng.follow((), len(self._everyone))
                pair.append(self._simulator.stepped(search.codes, positions, search.action, self._rng))
            noisy |= pair[0] != pair[1]
        return noisy

    def _around(self, columns: Integers) -> Integers:
        """These columns, and those beside them on a real axis: what crosses one cell goes on in the next."""
        shape = self._simulator.space.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in np.flatnonzero(self._simulator.real)]
        near = np.unique([columns + side * stride for stride in [0, *strides] for side in (-1, 1)])
        return np.asarray(near[(near >= 0) & (near < len(self._everyone))])

    def _misses(
        self, columns: Integers, each: int, *, fair: bool
    ) -> tuple[tuple[Integers, Integers, Floats], int]:
        """The columns, codes and rows of fresh steps that are in no box, and the independent trials made."""
        rng, simulator, search, steps = self._rng, self._simulator, self._search, len(columns) * each
        spread, axes = rng.even if fair else rng.scattered, len(search.codes)
        if self._noise in ("none", "separate") and not simulator.cells[search.action]:
            calls, trials = [np.tile(columns, each)], steps
        else:  # What the states of a call share makes the whole call one trial.
            trials = max(_CALLS_PER_BATCH, math.ceil(_TEST_CALLS * self._share))
            trials = trials if fair else math.ceil(trials / 3)
            calls = list(columns[(rng.even((trials, math.ceil(steps / trials))) * len(columns)).astype(int)])
        readings, drawn = [], []
        for some in calls:
            positions = spread((axes, len(some)))
            rng.follow((), len(some), spread)
            readings.append(simulator.stepped(search.codes.take(some, axis=1), positions, search.action, rng))
            drawn.append([*positions, *rng.drawn[: search.width - axes]])
        column, codes = np.concatenate(calls), simulator.codes(np.hstack(readings))
        missed = self._boxes.missed(column, codes)
        rows = np.full((search.width, len(missed)), math.nan)
        call, place = np.divmod(missed, len(calls[0]))
        for number in np.unique(call):
            for row, positions in zip(rows, drawn[number], strict=False):
                if len(positions) in (1, len(calls[0])):
                    row[call == number] = positions[place[call == number] % len(positions)]
        return (column[missed], codes[:, missed], rows), trials
