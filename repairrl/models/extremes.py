"""The search for the furthest results of each move, where those are at no corner.

The extremes of a smooth effect, such as a gust times the sine of its direction, lie inside the ranges, and
fair draws seldom come near them. A *row* is a place in a cell with a position for each draw, as in a plan. An
*end* is the low or the high side of an axis, and a result's *height* is how far towards it the result lies.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from repairrl.models.boxes import GrowingBoxes
from repairrl.models.draws import QuantileGenerator
from repairrl.models.independence import Noise
from repairrl.models.sampling import Batch, Boxes, Plan
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Floats, Integers

_MOST_DRAWS, _CLIMBERS, _MANY = 64, 512, 0.1
# A climb ends when each position has been tried so often for each end with no gain, in cells, of this size.
_PATIENCE, _OWN_PATIENCE, _GAIN = 3, 8, 1e-3
_MOST_TRIALS, _MOST_OWN_TRIALS = 4096, 128


class ExtremeSearch:
    """Adds what it finds to the `boxes` of one batch. A row has `width` positions."""

    def __init__(
        self,
        simulator: Simulator,
        batch: Batch,
        plan: Plan,
        first: tuple[Boxes, Floats],
        noise: Noise,
        seed: list[int],
    ) -> None:
        self.simulator, (self.action, cells) = simulator, batch
        self.codes = simulator.space.codes(np.arange(cells.start, cells.stop))
        self.boxes = GrowingBoxes(first[0], len(cells), simulator.real)
        self._everyone, axes = np.arange(len(cells)), len(self.codes)
        self._rng, self._choices = QuantileGenerator(seed), np.random.default_rng([*seed, 1])
        unused = self._rng.bit_generator.state
        self._follow(self._choices.random(axes + _MOST_DRAWS), self._everyone)
        self.plans_all = noise != "foreign" and self._rng.bit_generator.state == unused
        """Whether a row says all that is drawn. If not, there is nothing to climb on."""
        draws = len(self._rng.levels) if len(self._rng.levels) <= _MOST_DRAWS else 0
        self.width = axes + draws
        self._free = np.flatnonzero(np.append(simulator.real, np.ones(draws, dtype=bool)))
        outputs = len(simulator.cells[self.action])
        self._shared = np.arange(axes, axes + outputs if noise in ("none", "separate") else self.width)
        self._axes = np.flatnonzero(simulator.real) if simulator.real.any() else np.arange(axes)
        rows = np.hstack([plan.positions, plan.draws])
        whole = ~np.isnan(rows).any(axis=1) & (rows.shape[1] == self.width)
        self._rows, self._results = rows[whole], first[1][:, : len(rows)]
        self._results = self._results if whole.all() else self._results[:, whole]
        self._corners = int(whole[: plan.corners * plan.combinations].sum())
        self._reached: Floats | None = None

    def run(self, columns: Integers, starts: Floats) -> None:
        """Climb for these cells from the plan's rows and the `starts`, and let all cells try the finds."""
        searches = self.plans_all and len(self._free)
        rows = [*starts, *(self._climbed(columns, starts) if searches else ())]
        results = [self._follow(row, self._everyone) for row in rows]
        for readings in results:
            self.boxes.admit(self._everyone, self.simulator.codes(readings))
        if searches and self.simulator.real.any():
            self._polish([(r, each) for r, each in zip(rows, results, strict=True) if not np.isnan(r).any()])

    def _follow(self, row: Any, columns: Integers) -> Floats:
        axes = len(self.codes)
        self._rng.follow(row[axes:], len(columns), self._rng.scattered)
        return self.simulator.stepped(self.codes.take(columns, axis=1), row[:axes], self.action, self._rng)

    def _heights(self, readings: Floats, lowest: Floats | None = None) -> Floats:
        """A row for each end, in cells. The low ends are those of `lowest`, if that is given."""
        widths = self.simulator.widths[self._axes, None]
        return np.concatenate(
            [readings[self._axes] / widths, (readings if lowest is None else lowest)[self._axes] / -widths]
        )

    def _leaders(self, results: Floats) -> tuple[Integers, Floats]:
        """For each end and column, which of the results is the highest, and its height."""
        leader = np.concatenate([results[self._axes].argmax(axis=1), results[self._axes].argmin(axis=1)])
        return leader, self._heights(results.max(axis=1), results.min(axis=1))

    def _climbed(self, columns: Integers, starts: Floats) -> list[Floats]:
        """Rows that take some of these cells beyond their boxes.

        Each trial changes one position in the best row of one cell, and all the cells may gain from it.
        """
        simulator, rng, free = self.simulator, self._choices, self._free
        columns = rng.choice(columns, min(len(columns), _CLIMBERS), replace=False)
        rows = [rng.random(self.width), *starts[~np.isnan(starts).any(axis=1)]]
        results = {len(self._rows) + at: self._follow(row, columns) for at, row in enumerate(rows)}
        rows, known = [*self._rows, *rows], self._results.take(columns, axis=2)
        leader, best = self._leaders(
            np.concatenate([known, np.stack(list(results.values()), axis=1)], axis=1)
        )
        if (
            not len(starts)
            and not len(self._shared)
            and not self._improvable(columns, np.array(rows)[leader], best)
        ):
            return []
        gained, idle = np.zeros(best.shape, dtype=bool), 0
        for trial in range(_MOST_TRIALS):
            if (idle := idle + 1) > _PATIENCE * len(free) * len(best):
                break
            end, moved = divmod(trial % (len(free) * len(best)), len(free))
            # A cell that has gained nothing probably had its extreme at a corner, so the others come first.
            hopeful = np.flatnonzero(gained[end] | (not gained[end].any()))
            row = rows[leader[end, hopeful[rng.integers(len(hopeful))]]].copy()
            row[free[moved]] = _nudged(row[free[moved]], rng)
            heights = self._heights(readings := self._follow(row, columns))
            if (better := heights > best + _GAIN).any():
                best[better], leader[better], results[len(rows)] = heights[better], len(rows), readings
                rows.append(row)
                gained |= better
                if better.mean() > _MANY or len(self.boxes.missed(columns, simulator.codes(readings))):
                    idle = 0
        found = []
        for number in np.unique(leader[leader >= len(self._rows)])[::-1]:
            if len(self.boxes.missed(columns, codes := simulator.codes(results[number]))):
                self.boxes.admit(columns, codes)
                found.append(rows[number])
        return found

    def _improvable(self, columns: Integers, leaders: Floats, best: Floats) -> bool:
        """Whether some cells gain by a change to one position of their best rows. Each tries its own."""
        ends = np.arange(len(best)).repeat(len(columns))
        for moved in self._free:
            rows = leaders.reshape(-1, self.width).T.copy()
            rows[moved] = _nudged(rows[moved], self._choices)
            heights = self._heights(self._follow(rows, np.tile(columns, len(best))))
            if (heights[ends, np.arange(len(ends))] > best.ravel() + _GAIN).any():
                return True
        return False

    def _polish(self, tried: list[tuple[Floats, Floats]]) -> None:
        """Wherever a row beat the corners and all earlier ones, let that cell climb on alone.

        If that is so for many cells, all of them climb: an extreme may be too near a corner to show.
        """
        rows, results = [row for row, _ in tried], [each[:, None] for _, each in tried]
        corners, inside = np.split(self._results, [self._corners], axis=1)
        if first := self._reached is None:
            self._reached = self._tops([corners])
        curved = self._tops([*results, inside] if first else results) > self._reached + _GAIN
        curved |= first & (curved.mean(axis=1, keepdims=True) > _MANY)
        if not curved.any():
            return
        ends, columns = np.nonzero(curved)
        distinct, place = np.unique(columns, return_inverse=True)
        every = np.concatenate([each.take(distinct, axis=2) for each in (*results, self._results)], axis=1)
        leader, best = self._leaders(every)
        leader, best = leader[ends, place], best[ends, place]
        own = np.array([*rows, *self._rows])[leader].T.copy()
        readings = self._climb_alone(ends, columns, own, best, every[:, leader, place])
        self._reached[ends, columns] = best
        self.boxes.admit(columns, self.simulator.codes(readings))

    def _tops(self, results: list[Floats]) -> Floats:
        """The greatest height of any of these results, for each end and column."""
        tops = [self._heights(each.max(axis=1), each.min(axis=1)) for each in results if each.size]
        return (
            np.max(tops, axis=0) if tops else np.full((2 * len(self._axes), len(self._everyone)), -math.inf)
        )

    def _climb_alone(
        self, ends: Integers, columns: Integers, own: Floats, best: Floats, found: Floats
    ) -> Floats:
        """Each cell changes its `own` row, to raise its `best` height at its end. Gives their readings."""
        rng, free = self._choices, self._free[~np.isin(self._free, self._shared)]
        idle = np.zeros(len(columns), dtype=int)
        for trial in range(_MOST_OWN_TRIALS):
            if not len(active := np.flatnonzero(idle < _OWN_PATIENCE * len(free))):
                break
            rows, moved = own.take(active, axis=1), free[trial % len(free)]
            rows[moved] = _nudged(rows[moved], rng)
            rows[self._shared] = rows[self._shared, rng.integers(len(active))][:, None]
            plan = [row[0] if at in self._shared else row for at, row in enumerate(rows)]
            readings = self._follow(plan, columns[active])
            gains = self._heights(readings)[ends[active], np.arange(len(active))] - best[active]
            idle[active] = np.where(gains > _GAIN, 0, idle[active] + 1)
            better, active = np.flatnonzero(gains > 0), active[gains > 0]
            own[:, active], found[:, active] = rows[:, better], readings[:, better]
            best[active] += gains[better]
        return found


def _nudged(positions: Any, rng: np.random.Generator) -> Any:
    """Other positions, at a distance of any scale. From an end of the range they go inwards."""
    drawn = rng.uniform(-8, 8, np.shape(positions))
    steps = np.copysign(2 ** (1 - abs(drawn)), drawn + 16 * ((positions == 0) * 1.0 - (positions == 1)))
    return (positions + steps).clip(0, 1)
