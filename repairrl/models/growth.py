"""The test of sampled boxes on fresh draws, and their growth until a test finds nothing new.

A *row* is a place in a cell with a position for each draw, as in a plan. Cells of one batch tend to have
their extremes at the same rows. So a row that a climb or a miss finds for a few cells is tried from all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from repairrl.errors import InputError
from repairrl.models.draws import QuantileGenerator
from repairrl.models.independence import Noise
from repairrl.models.sampling import LEAST_JUMP_CELLS, Batch, Boxes, Plan
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Flags, Floats, Integers

# A test of the whole model has at least so many fair steps, and so many calls if their states share draws.
_TEST_STEPS, _TESTS_PER_MOVE = 1 << 19, 3
_TEST_CALLS, _CALLS_PER_BATCH = 1 << 11, 48
_CLOSER_STEPS, _CLOSER_PER_MOVE = 1 << 16, 1 << 10
_CLIMBERS, _PATIENCE, _MOST_TRIALS, _GAIN = 512, 4, 4096, 1e-3
_MOST_DRAWS, _MOST_ROWS = 64, 8
# Misses that outlast so many tests widen every box: sooner, if the rows do not say all that was drawn.
_STUBBORN, _STUBBORN_IF_BLIND, _MOST_TESTS = 12, 2, 64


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


class GrowingBoxes:
    """The boxes of some moves, in the order of their columns. A *step* is a column with the codes reached."""

    def __init__(self, boxes: Boxes, columns: int, real: Flags) -> None:
        self.column, self.low, self.high = boxes
        self._columns, self._real = columns, real[:, None]
        self._starts = np.searchsorted(self.column, np.arange(columns + 1))

    def missed(self, column: Integers, codes: Integers) -> Integers:
        """Which of these steps are in no box."""
        steps, box, found = np.arange(len(column)), self._starts.take(column), []
        while len(steps):
            outside = (codes < self.low.take(box, axis=1)) | (codes > self.high.take(box, axis=1))
            left = np.flatnonzero(outside.any(axis=0))
            steps, box, codes = steps[left], box[left] + 1, codes.take(left, axis=1)
            more = box < self._starts[column[steps] + 1]
            found.append(steps[~more])
            steps, box, codes = steps[more], box[more], codes[:, more]
        return np.sort(np.concatenate([steps, *found]))

    def gaps(self, column: Integers, codes: Integers) -> tuple[Integers, Integers, Flags]:
        """Each step's nearest box, how far beyond that it is on each axis, and whether that is no jump."""
        first, last = self._starts[column], self._starts[column + 1] - 1
        nearest, least = first, np.full(len(column), np.inf)
        for offset in range(int((last - first).max(initial=0)) + 1):
            box = np.minimum(first + offset, last)
            beyond = abs(codes - np.clip(codes, self.low[:, box], self.high[:, box]))
            distance = np.where(self._real, beyond, beyond * 1e9).sum(axis=0)
            nearest, least = np.where(distance < least, box, nearest), np.minimum(distance, least)
        low, high = self.low[:, nearest], self.high[:, nearest]
        gaps = codes - np.clip(codes, low, high)
        reach = np.maximum(LEAST_JUMP_CELLS, 2 * (high - low)) * self._real
        return nearest, gaps, np.asarray((abs(gaps) <= reach).all(axis=0))

    def admit(self, column: Integers, codes: Integers) -> None:
        """Stretch the nearest box to each step, or give it a box of its own if it lies across a jump."""
        while len(missed := self.missed(column, codes)):
            column, codes = column[missed], codes[:, missed]
            nearest, _, near = self.gaps(column, codes)
            for low, high, row in zip(self.low, self.high, codes[:, near], strict=True):
                np.minimum.at(low, nearest[near], row)
                np.maximum.at(high, nearest[near], row)
            alone = np.flatnonzero(~np.isin(column, column[near]))
            new = alone[np.unique(column[alone], return_index=True)[1]]
            places = self._starts[column[new] + 1]
            self.column = np.insert(self.column, places, column[new])
            self.low, self.high = (np.insert(e, places, codes[:, new], axis=1) for e in (self.low, self.high))
            self._starts = np.searchsorted(self.column, np.arange(self._columns + 1))

    def widen(self, gaps: Integers, shape: tuple[int, ...]) -> None:
        """Add the greatest of these gaps to every box. It stops at an edge that no box crosses."""
        below, above = (np.max(side * gaps, axis=1, initial=0)[:, None] for side in (-1, 1))
        least = np.minimum(self.low.min(axis=1), 0)[:, None]
        most = np.maximum(self.high.max(axis=1), np.array(shape) - 1)[:, None]
        self.low[:], self.high[:] = np.maximum(self.low - below, least), np.minimum(self.high + above, most)


class Growth:
    """One batch's boxes, with the `results` that the plan gave for them."""

    def __init__(
        self,
        simulator: Simulator,
        batch: Batch,
        plan: Plan,
        first: tuple[Boxes, Floats],
        noise: Noise,
        seed: int,
    ) -> None:
        self._simulator, (self._action, cells), self._noise = simulator, batch, noise
        self._codes = simulator.space.codes(np.arange(cells.start, cells.stop))
        self._everyone = np.arange(len(cells))
        self._share = len(cells) / simulator.space.size / len(simulator.actions)
        self._rng = QuantileGenerator([seed, self._action, cells.start, 1])
        self._choices = np.random.default_rng([seed, self._action, cells.start, 2])
        self.boxes = GrowingBoxes(first[0], len(cells), simulator.real)
        self._rng.follow((), len(cells))
        simulator.stepped(self._codes, self._rng.even(len(self._codes)), self._action, self._rng)
        # A simulator that draws state by state has more draws than a row can plan.
        self._draws = len(self._rng.levels) if len(self._rng.levels) <= _MOST_DRAWS else 0
        rows = np.hstack([plan.positions, plan.draws])
        self._whole = np.flatnonzero(~np.isnan(rows).any(axis=1) & (plan.draws.shape[1] == self._draws))
        self._rows, self._results = rows[self._whole], first[1]

    def run(self) -> Passed:
        """Grow the boxes until a test finds nothing new."""
        rows, missed, blind = np.empty((0, len(self._codes) + self._draws)), self._everyone, False
        per_move = max(_TESTS_PER_MOVE, math.ceil(_TEST_STEPS * self._share / len(missed)))
        for number in range(1, _MOST_TESTS + 1):
            for row in (*rows, *self._climbed(missed, rows)):
                self.boxes.admit(self._everyone, self._simulator.codes(self._follow(row, self._everyone)))
            fair, trials = self._misses(self._everyone, per_move, fair=True)
            extreme, _ = self._misses(self._everyone, math.ceil(per_move / 3), fair=False)
            column, codes = np.append(fair[0], extreme[0]), np.hstack([fair[1], extreme[1]])
            if not len(column):
                return Passed(number, trials / len(self._everyone))
            _, gaps, near = self.boxes.gaps(column, codes)
            worst = np.argsort(-abs(gaps).max(axis=0), kind="stable")[:_MOST_ROWS]
            rows = np.hstack([fair[2], extreme[2]]).T[worst]
            blind |= not self._repeatable(rows[0], column[worst[:1]].repeat(2))
            if number >= _STUBBORN or (blind and number >= _STUBBORN_IF_BLIND):
                self.boxes.widen(gaps[:, near | (number >= _STUBBORN)], self._simulator.space.shape)
            self.boxes.admit(column, codes)
            missed = self._around(np.unique(column))
            closer = min(_CLOSER_PER_MOVE, math.ceil(_CLOSER_STEPS / len(missed)))
            self.boxes.admit(*self._misses(missed, closer, fair=False)[0][:2])
        raise InputError(
            f"After {_MOST_TESTS} tests, fresh steps of the simulator still reach cells that no earlier one "
            "did. A model needs noise that has a limit, or at least thin tails."
        )

    def _around(self, columns: Integers) -> Integers:
        """These columns, and those beside them on a real axis: what crosses one cell goes on in the next."""
        shape = self._simulator.space.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in np.flatnonzero(self._simulator.real)]
        near = np.unique([columns + side * stride for stride in [0, *strides] for side in (-1, 1)])
        return np.asarray(near[(near >= 0) & (near < len(self._everyone))])

    def _follow(self, row: Floats, columns: Integers) -> Floats:
        axes = len(self._codes)
        self._rng.follow(row[axes:].tolist(), len(columns), self._rng.scattered)
        return self._simulator.stepped(self._codes.take(columns, axis=1), row[:axes], self._action, self._rng)

    def _repeatable(self, row: Floats, columns: Integers) -> bool:
        """Whether the row says all that is drawn."""
        state = self._rng.bit_generator.state
        self._follow(row, columns)
        return self._noise != "foreign" and self._rng.bit_generator.state == state

    def _misses(
        self, columns: Integers, each: int, *, fair: bool
    ) -> tuple[tuple[Integers, Integers, Floats], int]:
        """The columns, codes and rows of fresh steps that are in no box, and the independent trials made."""
        rng, simulator, steps = self._rng, self._simulator, len(columns) * each
        spread = rng.even if fair else rng.scattered
        if self._noise == "separate" and not simulator.cells[self._action]:
            calls, trials = [np.tile(columns, each)], steps
        else:  # What the states of a call share makes the whole call one trial.
            trials = max(_CALLS_PER_BATCH, math.ceil(_TEST_CALLS * self._share))
            trials = trials if fair else math.ceil(trials / 3)
            calls = list(self._choices.choice(columns, (trials, math.ceil(steps / trials))))
        readings, drawn = [], []
        for some in calls:
            positions = spread((len(self._codes), len(some)))
            rng.follow((), len(some), spread)
            readings.append(simulator.stepped(self._codes.take(some, axis=1), positions, self._action, rng))
            drawn.append([*positions, *rng.drawn[: self._draws]])
        column, codes = np.concatenate(calls), simulator.codes(np.hstack(readings))
        missed = self.boxes.missed(column, codes)
        rows = np.full((len(self._codes) + self._draws, len(missed)), math.nan)
        call, place = np.divmod(missed, len(calls[0]))
        for number in np.unique(call):
            for row, positions in zip(rows, drawn[number], strict=False):
                if len(positions) in (1, len(calls[0])):
                    row[call == number] = positions[place[call == number] % len(positions)]
        return (column[missed], codes[:, missed], rows), trials

    def _climbed(self, columns: Integers, starts: Floats) -> Floats:
        """Rows that take some of these cells beyond their boxes, found by climbing towards each extreme.

        The extremes of a smooth effect need not lie at a corner, and fair draws seldom come near them. Each
        trial changes one position in the best row of one cell, and all the cells may gain from it.
        """
        simulator, rng = self._simulator, self._choices
        free = np.flatnonzero(np.append(simulator.real, np.ones(self._draws, dtype=bool)))
        ordered = np.flatnonzero(simulator.real) if simulator.real.any() else np.arange(len(self._codes))
        columns = rng.choice(columns, min(len(columns), _CLIMBERS), replace=False)
        fresh = self._rng.even(starts.shape[1])
        if not len(free) or not self._repeatable(fresh, columns):
            return starts[:0]
        rows = [fresh, *starts[~np.isnan(starts).any(axis=1)]]
        results = {len(self._rows) + at: self._follow(row, columns) for at, row in enumerate(rows)}
        rows = [*self._rows, *rows]
        scale = 1 / simulator.widths[ordered, None]

        def heights(readings: Floats) -> Floats:
            scaled = readings[ordered] * scale
            return np.concatenate([scaled, -scaled])

        known = self._results.take(columns, axis=2)[:, self._whole]
        every = np.concatenate([known, np.stack(list(results.values()), axis=1)], axis=1)[ordered]
        leader = np.concatenate([every.argmax(axis=1), every.argmin(axis=1)])
        best = np.concatenate([every.max(axis=1) * scale, every.min(axis=1) * -scale])
        patience, idle = _PATIENCE * len(free) * len(best), 0
        gained = np.zeros(best.shape, dtype=bool)
        for trial in range(_MOST_TRIALS):
            if (idle := idle + 1) > patience:
                break
            # A cell that has gained nothing probably had its extreme at a corner, so the others come first.
            side, moved = divmod(trial % (len(free) * len(best)), len(free))
            hopeful = np.flatnonzero(gained[side] | (not gained[side].any()))
            row = rows[leader[side, hopeful[rng.integers(len(hopeful))]]].copy()
            row[free[moved]] = _nudged(row[free[moved]], rng)
            readings = self._follow(row, columns)
            if (better := heights(readings) > best + _GAIN).any():
                best[better], leader[better] = heights(readings)[better], len(rows)
                results[len(rows)] = readings
                rows.append(row)
                gained |= better
                if len(self.boxes.missed(columns, simulator.codes(readings))) or better.mean() > 0.1:
                    idle = 0
        found = []
        for number in np.unique(leader[leader >= len(self._rows)])[::-1]:
            if len(self.boxes.missed(columns, codes := simulator.codes(results[number]))):
                self.boxes.admit(columns, codes)
                found.append(rows[number])
        return np.array(found)


def _nudged(position: float, rng: np.random.Generator) -> float:
    """Another position, at a distance of any scale. Past the ends it is turned back, or else stays there."""
    step = math.copysign(2 ** rng.uniform(-7, 1), rng.random() - 0.5)
    moved = abs(step) if position == 0 else 1 - abs(step) if position == 1 else position + step
    return min(max(moved, 0.0), 1.0)
