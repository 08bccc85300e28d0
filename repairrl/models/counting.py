"""From a simulator to counts of what follows each move, for a bound on risk.

An agent that sees the exact state chooses its place within a cell, and its action within a cell of actions.
So one sample is one draw of the noise, tried from many *places* at once, and its outcome is the box around
all the results. Whatever the place, the next cell is in that box. The places are the corners, and any others
that a test on fresh draws shows to reach further.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from repairrl.models.brims import brimming
from repairrl.models.independence import Noise
from repairrl.models.sampled import Sampled
from repairrl.models.sampling import Batch, batches_of
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Floats, Integers, Outcomes, Transitions
from repairrl.variables import State

# Unless its model says how often, a simulator gets about so many draws, steps and calls in all.
_DRAWS, _STEPS, _CALLS = 20_000_000, 80_000_000, 160_000
_DRAWS_PER_MOVE = (64, 1_000_000)
_STEPS_AT_ONCE = 1 << 16
# A test tries so many places with each draw. It takes twice the steps that one place takes in the count.
_TRIALS, _TEST_EFFORT, _LEAST_GROUPS = 32, 2, 4
# In the first tests a place is added if it reaches this share of a cell further, and later only for a jump.
_WORTH_A_PLACE, _FIRST_TESTS, _ADDING_TESTS = 0.05, 3, 16
_ROUNDING, _HEADROOM = 1e-7, 1.5
_SIDES = np.array([-1, 1])[:, None, None]


def _default_draws(source: Sampled) -> int:
    simulator, moves = source.simulator, source.transitions.moves
    cost = _steps_per_draw(simulator)
    draws = min(_DRAWS, _STEPS // cost) // moves
    if "shared" in source.noise:
        draws = min(draws, _CALLS // (cost * len(simulator.actions)))
    return int(np.clip(draws, *_DRAWS_PER_MOVE))


def _steps_per_draw(simulator: Simulator) -> int:
    corners = 1 << int(simulator.real.sum()) + len(simulator.cells[0])
    return corners + _TEST_EFFORT * simulator.hides_choice


def counted(source: Sampled) -> Outcomes:
    """How often each outcome follows each move, in independent draws. It is worked out once for a model."""
    if not source.counts:
        source.counts.append(_counted(source, source.samples or _default_draws(source)))
    return source.counts[0]


def _counted(source: Sampled, draws: int) -> Outcomes:
    simulator, actions = source.simulator, source.transitions.actions
    space, shared = simulator.space, "shared" in source.noise
    batches_of(simulator, [draws * _steps_per_draw(simulator)] * len(actions))  # It checks the limit.
    hulls = source.transitions.hulls()
    volumes = (hulls.high - hulls.low + 1).prod(axis=0, dtype=np.float64)
    outcomes = volumes if simulator.hides_choice else np.bincount(source.transitions.move)
    space.check_memory(2 * int(np.minimum(outcomes, draws).sum()), "Use wider cells or fewer samples.")
    if not shared and not simulator.hides_choice:
        return averaged(source)
    # With shared draws each call is one sample of each move, so it should hold as many moves as it can.
    batches = batches_of(simulator, [1 if shared else draws] * len(actions))
    parts = source.again(partial(_box_counts, hulls, source.noise, draws, source.seed), batches)
    found = _joined([part for part, _ in parts], boxes=simulator.hides_choice)
    if not simulator.hides_choice:
        return found
    low, high = np.concatenate([part for _, part in parts], axis=-1)
    return replace(found, hulls=replace(hulls, low=low, high=high))


def averaged(source: Sampled) -> Outcomes:
    """How often each cell follows a place that is drawn evenly from the cell, with many draws in one call."""
    simulator, actions = source.simulator, source.transitions.actions
    draws = source.samples or int(np.clip(_DRAWS // source.transitions.moves, *_DRAWS_PER_MOVE))
    batches = batches_of(simulator, [draws] * len(actions))
    return _joined(source.again(partial(_cell_counts, actions, draws, source.seed), batches), boxes=False)


def _joined(parts: Sequence[Outcomes], *, boxes: bool) -> Outcomes:
    names = ["move", "cell", "ends", "weight", *["last"] * boxes]
    columns: dict[str, Any] = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
    return Outcomes(parts[0].space, parts[0].actions, counted=True, **columns)


def _cell_counts(
    actions: tuple[State, ...], draws: int, seed: int, simulator: Simulator, batch: Batch
) -> Outcomes:
    space, (action, cells) = simulator.space, batch
    rng = np.random.default_rng([seed, action, cells.start, draws])
    cell = np.repeat(np.arange(cells.start, cells.stop), draws)
    codes, positions = space.codes(cell), rng.random((len(space.shape), len(cell)))
    following = space.cells_or_outside(simulator.codes(simulator.stepped(codes, positions, action, rng)))
    return Outcomes.gathered(
        space, actions, (action * space.size + cell, following, np.zeros(len(cell), bool))
    )


def _box_counts(
    hulls: Transitions, noise: Sequence[Noise], draws: int, seed: int, simulator: Simulator, batch: Batch
) -> tuple[Outcomes, Integers]:
    """The counts of one batch, and the lowest and highest codes that each of its moves is known to reach."""
    space, (action, cells) = simulator.space, batch
    first = action * space.size + cells.start
    known = np.array([hulls.low[:, first : first + len(cells)], hulls.high[:, first : first + len(cells)]])
    places = _Places(simulator, batch, known, [seed, action, cells.start, draws], "shared" in noise)
    if simulator.hides_choice and noise[action] == "none":
        places.take_hull()
    elif simulator.hides_choice:
        places.grow(draws)
    column, key, times = (np.concatenate(parts) for parts in zip(*places.count(draws), strict=True))
    order = np.lexsort((key, column))
    column, key = column[order], key[order]
    starts = np.flatnonzero(np.diff([column, key], prepend=-2).any(axis=0))
    cell, last = (
        np.where(key[starts] < 0, -1, part).astype(np.int32) for part in np.divmod(key[starts], space.size)
    )
    move = (first + column[starts]).astype(np.int32)
    weight, ends = np.add.reduceat(times[order], starts).astype(float), np.zeros(len(move), bool)
    return Outcomes(space, hulls.actions, move, cell, ends, weight, last=last), places.hull


@dataclass(frozen=True, eq=False)
class _Place:
    """A position on each axis for each move, or one for all, and that of each real output in its cell."""

    positions: Floats
    within: Sequence[float]


class _Places:
    """The places of one batch's moves. A pair of arrays has the low ends on each axis, then the high ends.

    `_padding` is how far other places were seen to reach beyond these, if that was too little to add them.
    """

    def __init__(
        self, simulator: Simulator, batch: Batch, hull: Integers, seed: list[int], shared: bool
    ) -> None:
        self._simulator, (self._action, cells), self._shared = brimming(simulator), batch, shared
        self._codes = simulator.space.codes(np.arange(cells.start, cells.stop))
        self._rng, self._outputs = np.random.default_rng(seed), len(simulator.cells[self._action])
        self._corners = [
            _Place(np.array(corner, dtype=np.float64)[:, None], within)
            for corner in itertools.product(*([0, 1] if real else [0] for real in simulator.real))
            for within in itertools.product((0, 1), repeat=self._outputs)
        ]
        self._added: list[_Place] = []
        self._grown = np.zeros(len(cells), dtype=bool)
        self._padding = np.zeros((2, *self._codes.shape))
        self.hull = hull

    def _groups(self, columns: Integers, draws: int, least: int = 1) -> Iterator[tuple[int, int]]:
        """The draws in groups that fit in memory: each group's seed and size."""
        size = max(1, min(_STEPS_AT_ONCE // len(columns), math.ceil(draws / least)))
        for done in range(0, draws, size):
            yield int(self._rng.integers(1 << 62)), min(size, draws - done)

    def _results(
        self, columns: Integers, positions: Floats, within: Sequence[float], group: tuple[int, int]
    ) -> Floats:
        """The readings by axis, column and draw. A group gives the same noise to whatever places it is given.

        If the simulator hands out its draws by the place, that fails, and the boxes are only wider for it.
        """
        (seed, size), codes = group, self._codes.take(columns, axis=1)
        simulator, action, shape = self._simulator, self._action, (*codes.shape, size)
        if self._shared:
            rng, every = np.random.default_rng(seed), np.broadcast_to(positions, shape)
            calls = (
                simulator.stepped(codes, every[..., at], action, child, within)
                for at, child in enumerate(rng.spawn(size) if simulator.hides_choice else [rng] * size)
            )
            return np.stack(list(calls), axis=-1)
        flat = (
            positions.ravel()
            if positions.size == len(codes)
            else np.broadcast_to(positions, shape).reshape(len(codes), -1)
        )
        return simulator.stepped(
            codes.repeat(size, axis=1), flat, action, np.random.default_rng(seed), within
        ).reshape(shape)

    def _ends(self, columns: Integers, group: tuple[int, int]) -> Floats:
        """The least and the greatest reading from all the places."""
        added = [
            replace(p, positions=p.positions[:, columns]) for p in self._added if self._grown[columns].any()
        ]
        first, *others = (
            partial(self._results, columns, place.positions[..., None], place.within, group)
            for place in (*self._corners, *added)
        )
        ends = np.array([first()] * 2)
        for results in (other() for other in others):
            np.minimum(ends[0], results, out=ends[0])
            np.maximum(ends[1], results, out=ends[1])
        return ends

    def take_hull(self) -> None:
        """With no noise, the agent can bring about whatever the move was ever seen to do."""
        self._padding[:] = (self._simulator.widths * (np.array(self._simulator.space.shape) + 2))[:, None]

    def grow(self, draws: int) -> None:
        """Add places and padding, until a test of each move finds no place that reaches further."""
        real, widths = self._simulator.real[:, None], self._simulator.widths[:, None]
        columns = np.arange(len(self._grown))
        for number in itertools.count(1):
            excess, where = self._tested(columns, max(_TRIALS, draws * _TEST_EFFORT // _TRIALS))
            adds = (excess >= widths * (_WORTH_A_PLACE if number <= _FIRST_TESTS else 1)) & (
                number <= _ADDING_TESTS
            )
            pads = (excess > _ROUNDING * widths) & ~adds
            self._padding[..., columns] += pads * excess * np.where(real, _HEADROOM, 1)
            for side, axis in np.argwhere(adds.any(axis=-1)):
                positions = np.zeros(self._codes.shape)
                positions[:, columns] = where[side, axis, :, : len(real)].T
                furthest = where[side, axis, excess[side, axis].argmax()]
                self._added.append(_Place(positions, furthest[len(real) :].tolist()))
            self._grown[columns] |= adds.any(axis=(0, 1))
            if not len(columns := columns[(adds | pads).any(axis=(0, 1))]):
                return

    def _tested(self, columns: Integers, draws: int) -> tuple[Floats, Floats]:
        """How far beyond the padded ends fresh places reach, and for each end and column the furthest one.

        Of those that jump by a cell or more it is a random one, which tends to be one that often does.
        """
        simulator, rng, axes = self._simulator, self._rng, len(self._codes)
        excess = np.zeros((2, axes, len(columns)))
        where = np.zeros((*excess.shape, axes + self._outputs))
        for group in self._groups(columns, draws, _LEAST_GROUPS if self._outputs else 1):
            ends = self._ends(columns, group)
            reached = np.array([ends[0].min(axis=-1), ends[1].max(axis=-1)])
            ends += (_SIDES * self._padding[..., columns])[..., None]
            for trial, within in enumerate(
                rng.permuted(np.tile(np.arange(_TRIALS), (self._outputs, 1)), axis=1).T
            ):
                # Every second trial keeps to the faces of the cell for half of the time.
                stretch = 1 + trial % 2
                positions = (stretch * (rng.random(ends.shape[1:]) - 0.5) + 0.5).clip(0, 1)
                outputs = (stretch * ((within + rng.random(self._outputs)) / _TRIALS - 0.5) + 0.5).clip(0, 1)
                results = self._results(columns, positions, outputs.tolist(), group)
                beyond = np.array([ends[0] - results, results - ends[1]])
                if (furthest := beyond.max(axis=-1)).max() > 0:
                    at = np.nonzero((furthest > excess) & (excess < simulator.widths[:, None]))
                    draw = np.minimum(beyond[at], simulator.widths[at[1], None]).argmax(axis=-1)
                    where[at] = np.hstack([positions[:, at[2], draw].T, np.tile(outputs, (len(draw), 1))])
                    np.maximum(excess, furthest, out=excess)
                    np.minimum(reached[0], results.min(axis=-1), out=reached[0])
                    np.maximum(reached[1], results.max(axis=-1), out=reached[1])
            self.hull[0][:, columns] = np.minimum(self.hull[0][:, columns], simulator.codes(reached[0]))
            self.hull[1][:, columns] = np.maximum(self.hull[1][:, columns], simulator.codes(reached[1]))
        return excess, where

    def count(self, draws: int) -> Iterator[tuple[Integers, Integers, Integers]]:
        """Columns, boxes and how often they came. A box is its first cell times all cells, plus its last.

        It is -1 if it leaves the grid or, where the agent has a choice, the move's hull.
        """
        simulator, space = self._simulator, self._simulator.space
        for columns in filter(len, (np.flatnonzero(self._grown), np.flatnonzero(~self._grown))):
            least, most = self.hull[..., columns, None]
            padding = self._padding[..., columns, None]
            for group in self._groups(columns, draws):
                ends = self._ends(columns, group)
                low, high = map(simulator.codes, ends)
                if padding.any():  # It stops at what the move has ever reached, such as a wall.
                    low = np.minimum(low, np.maximum(simulator.codes(ends[0] - padding[0]), least))
                    high = np.maximum(high, np.minimum(simulator.codes(ends[1] + padding[1]), most))
                first, last = space.cells_or_outside(low), space.cells_or_outside(high)
                lost = (first < 0) | (last < 0)
                if simulator.hides_choice:
                    lost |= ((low < least) | (high > most)).any(axis=0)
                keys = np.sort(np.where(lost, -1, first * space.size + last), axis=1)
                starts = np.flatnonzero(np.diff(keys, prepend=-2))
                yield (
                    columns[starts // keys.shape[1]],
                    keys.ravel()[starts],
                    np.diff(starts, append=keys.size),
                )
