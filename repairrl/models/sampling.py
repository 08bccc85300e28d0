"""From a simulator to boxes.

Each move is tried from every corner of its cell with every combination of extreme draws, and from points
spread over the inside. Its box is the least that holds the results, so what lies between them counts as
possible too. Results that lie far apart, as when a ball bounces from only a part of the cell, get a box for
each group. Such a jump hides extremes that are at no corner, so a cell that it crosses gets more samples.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from repairrl.errors import InputError
from repairrl.models.draws import PlannedGenerator
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import NO_GRID, Flags, Floats, Integers

MAX_SAMPLES = 20_000_000_000
MAX_SAMPLES_PER_MOVE = 100_000

# With a real variable, the gaps between samples are filled. Without, every successor has to be met.
_INSIDE = {True: 32, False: 64}
_MOST_COMBINATIONS = {True: 16, False: 256}
_MOST_INSIDE = 512
_MOST_PROBES = 4096
_PLANNED_DRAWS = 16
_CLOSER_SAMPLES = 256
_BATCH_CELLS = 1 << 14
_BATCH_SAMPLES = 1 << 21

# The widest range of a move's results is cut into bins. A run of empty ones is a jump, unless it is short.
_BINS, _EMPTY_BINS, LEAST_JUMP_CELLS = 8, 3, 4

# Results that are broad on two axes may lie along a slanting line, and leave two corners of their box empty.
_BROAD_CELLS, _PIECES, _SLACK = 1.5, 8, 1e-6

Boxes = tuple[Integers, Integers, Integers]
"""Each box's move or column, and its lowest and highest codes."""

Batch = tuple[int, range]
"""An action, and a run of cells."""


def _groups_of_bins(occupied: int) -> list[int]:
    """For each bin, the number of jumps below it."""
    full = [position for position in range(_BINS) if occupied >> position & 1]
    jumps = [upper for lower, upper in itertools.pairwise(full) if upper - lower > _EMPTY_BINS]
    return [sum(position >= jump for jump in jumps) for position in range(_BINS)]


_GROUPS = np.array([_groups_of_bins(occupied) for occupied in range(1 << _BINS)], dtype=np.uint8)


@dataclass(frozen=True, slots=True)
class Plan:
    """One row for each sample of an action's moves: its position on each axis, and that of each draw.

    The first rows are `combinations` of extreme draws, each from all the `corners` in turn. Each row
    takes a call of the simulator, so any `further` samples are scattered, and share one.
    """

    positions: Floats
    draws: Floats
    corners: int
    combinations: int
    further: int

    @property
    def samples(self) -> int:
        return len(self.positions) + self.further


def planned(simulator: Simulator, action: int, samples: int | None, seed: int) -> Plan:
    space, real = simulator.space, [axis.real for axis in simulator.axes]
    if samples is not None and samples < 1 << sum(real):
        raise InputError(f"samples must be at least {1 << sum(real)}, one for each corner of a cell.")
    batches_of(simulator, [samples or 1 << sum(real)] * len(simulator.actions))  # It checks the limit.
    rng = PlannedGenerator([seed, action])
    trial = space.codes(np.random.default_rng(seed).integers(space.size, size=min(space.size, 1 << 10)))
    rng.follow((), trial.shape[1])
    simulator.run(
        lambda: [axis.points(codes)(0.5) for axis, codes in zip(simulator.axes, trial, strict=True)],
        action,
        rng,
        np.empty(trial.shape),
    )
    corners = list(itertools.product(*([0, 1] if is_real else [0] for is_real in real)))
    room = (
        _MOST_COMBINATIONS[any(real)]
        if samples is None
        else max(1, min(samples // 2, _MOST_PROBES) // len(corners))
    )
    extremes: list[Floats] = []
    for levels in rng.levels[:_PLANNED_DRAWS]:
        count = next((n for n in (levels, 2) if 0 < n <= room), 0)
        extremes.append(np.linspace(0, 1, count) if count else np.array([math.nan]))
        room //= count or 1
    probes = np.array([(*c, *draws) for draws in itertools.product(*extremes) for c in corners], dtype=float)
    inside = _INSIDE[any(real)] if samples is None else min(samples - len(probes), _MOST_INSIDE)
    spread = [(rng.permutation(inside) + 0.5) / max(inside, 1) for _ in range(probes.shape[1])]
    rows = np.concatenate([probes, np.transpose(spread)])
    return Plan(
        rows[:, : len(real)],
        rows[:, len(real) :],
        len(corners),
        len(probes) // len(corners),
        (samples or len(rows)) - len(rows),
    )


def batches_of(simulator: Simulator, samples: Sequence[int]) -> list[Batch]:
    """Each action with a run of cells. So many samples of each action's moves must be within the limits."""
    space = simulator.space
    total = space.size * sum(samples)
    if total > MAX_SAMPLES:
        raise InputError(
            f"{space.size:,} cells with {len(samples)} actions need {total:,} samples, which is past the "
            f"limit of {MAX_SAMPLES:,}. The model would take about "
            f"{space.memory(space.size * len(samples)) / 1e9:,.1f} GB. Use wider cells or fewer samples. "
            f"{NO_GRID}"
        )
    length = max(1, min(_BATCH_CELLS, _BATCH_SAMPLES // max(samples)))
    cells = range(space.size)
    return [(action, cells[at : at + length]) for action in range(len(samples)) for at in cells[::length]]


def first_boxes(
    simulator: Simulator, action: int, cells: range, plan: Plan, seed: int
) -> tuple[Boxes, Floats]:
    """The boxes of these cells by column, and the results: by axis, row of the plan and column."""
    rng = PlannedGenerator([seed, action, cells.start + 1])
    axes = simulator.axes
    codes = simulator.space.codes(np.arange(cells.start, cells.stop))
    points = [axis.points(row) for axis, row in zip(axes, codes, strict=True)]
    results = np.empty((len(axes), len(plan.positions), len(cells)))
    for number, (positions, draws) in enumerate(
        zip(plan.positions.tolist(), plan.draws.tolist(), strict=True)
    ):
        rng.follow(draws, len(cells))
        simulator.run(
            lambda: [point(at) for point, at in zip(points, positions, strict=True)],  # noqa: B023
            action,
            rng,
            results[:, number],
        )
    if plan.further:
        results = np.concatenate([results, _scattered(simulator, action, codes, plan.further, rng)], axis=1)
    low, high = results.min(axis=1), results.max(axis=1)
    if any(a.min() < axis.least or b.max() > axis.most for axis, a, b in zip(axes, low, high, strict=True)):
        for readings in (low, high, results):
            simulator.confine(readings)
    split = _split(simulator, results, low, high)
    parts = list(_unbroken(simulator, results, low, high, ~split))
    if split.any():
        parts += _broken(simulator, action, codes, plan, rng, results, np.flatnonzero(split))
    column, lowest, highest = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    order = np.argsort(column, kind="stable")
    return (column[order], lowest.take(order, axis=1), highest.take(order, axis=1)), results


def _unbroken(
    simulator: Simulator, results: Floats, low: Floats, high: Floats, chosen: Flags
) -> Iterator[Boxes]:
    """The boxes of the chosen moves, whose results form one group. A long, slanting one gets several."""
    spans, plain = _spans(simulator, low, high), chosen.copy()
    broad = (spans > _BROAD_CELLS).sum(axis=0) > 1
    candidates = np.flatnonzero(chosen & broad & (spans.max(axis=0) > _PIECES * _BROAD_CELLS))
    widest = spans[:, candidates].argmax(axis=0)
    for axis in np.unique(widest):
        columns = candidates[widest == axis]
        least, most = low[:, columns], high[:, columns]
        offsets = results.take(columns, axis=2)
        offsets -= (least + most)[:, None] / 2
        along = offsets[axis].copy()
        slopes = np.einsum("asm,sm->am", offsets, along) / np.einsum("sm,sm->m", along, along)
        for rows, slope in zip(offsets, slopes, strict=True):
            rows -= slope * along
        below, above = (least + most) / 2 + offsets.min(axis=1), (least + most) / 2 + offsets.max(axis=1)
        slanting = (_spans(simulator, least, most) - _spans(simulator, below, above) > 1).sum(axis=0) > 1
        plain[columns[slanting]] = False
        cuts = [slopes * (most - least)[axis] * share for share in np.linspace(-0.5, 0.5, _PIECES + 1)]
        slack = np.array([each.width * _SLACK * each.real for each in simulator.axes])[:, None]
        for start, end in itertools.pairwise(cuts):
            ends = below + np.minimum(start, end) - slack, above + np.maximum(start, end) + slack
            lowest, highest = (
                simulator.codes(np.clip(e, least, most).compress(slanting, axis=1)) for e in ends
            )
            yield columns[slanting], lowest, highest
    lowest, highest = (simulator.codes(ends).compress(plain, axis=1) for ends in (low, high))
    yield np.flatnonzero(plain), lowest, highest


def _broken(
    simulator: Simulator,
    action: int,
    codes: Integers,
    plan: Plan,
    rng: PlannedGenerator,
    results: Floats,
    split: Integers,
) -> Iterator[Boxes]:
    """The boxes of the moves in these columns, whose results form several groups."""
    results = results.take(split, axis=2)
    groups = _groups(simulator, results)
    probes = groups[: plan.combinations * plan.corners].reshape(plan.combinations, plan.corners, -1)
    crossed = (probes != probes[:, :1]).any(axis=(0, 1))
    yield _hulls(simulator, split[~crossed], results[:, :, ~crossed], groups[:, ~crossed])
    columns, length = np.flatnonzero(crossed), _BATCH_CELLS // _CLOSER_SAMPLES * 2
    for some in (columns[at : at + length] for at in range(0, len(columns), length)):
        closer = _scattered(simulator, action, codes[:, split[some]], _CLOSER_SAMPLES, rng)
        joined = np.concatenate([results[:, :, some], closer], axis=1)
        yield _hulls(simulator, split[some], joined, _groups(simulator, joined))


def _scattered(
    simulator: Simulator, action: int, codes: Integers, samples: int, rng: PlannedGenerator
) -> Floats:
    """More results for these cells, most of them from their faces and edges."""
    repeated = np.tile(codes, samples)
    positions = rng.scattered(repeated.shape)
    rng.follow((), repeated.shape[1])
    return simulator.stepped(repeated, positions, action, rng).reshape(len(codes), samples, -1)


def _spans(simulator: Simulator, low: Floats, high: Floats) -> Floats:
    """The range of each move's results on each real axis, in cells."""
    scales = [axis.real / axis.width for axis in simulator.axes]
    return np.asarray((high - low) * np.array(scales)[:, None])


def _bins(results: Floats, low: Floats, span: Floats) -> tuple[Integers, Integers]:
    """Each result's bin on one axis, and each move's occupied bins as bits."""
    bins = ((results - low) * ((_BINS - 1e-6) / span)).astype(np.uint8)
    return bins, np.bitwise_or.reduce(np.uint8(1) << bins, axis=0)  # type: ignore[return-value]


def _binned_span(spans: Floats) -> Floats:
    return np.asarray(np.maximum(spans.max(axis=0), LEAST_JUMP_CELLS * _BINS / _EMPTY_BINS))


def _split(simulator: Simulator, results: Floats, low: Floats, high: Floats) -> Flags:
    """The moves whose results fall into more than one group."""
    spans = _binned_span(_spans(simulator, low, high))
    split = np.zeros(len(spans), dtype=bool)
    for axis, rows, least, most in zip(simulator.axes, results, low, high, strict=True):
        if axis.real:
            span = spans * axis.width
            wide = np.flatnonzero(most - least > span * (_EMPTY_BINS / _BINS))
            # A few results are enough to show that most moves have no jump.
            for some in (np.vstack([rows[-_BINS:], least, most]), rows) if len(wide) else ():
                wide = wide[_GROUPS[_bins(some.take(wide, axis=1), least[wide], span[wide])[1], -1] > 0]
            split[wide] = True
        else:
            split |= least != most
    return split


def _groups(simulator: Simulator, results: Floats) -> Integers:
    """A number for each result, shared by those of a move that no jump and no discrete value separates."""
    low = results.min(axis=1)
    spans = _binned_span(_spans(simulator, low, results.max(axis=1)))
    groups = np.zeros(results.shape[1:], dtype=np.int64)
    for axis, rows, least in zip(simulator.axes, results, low, strict=True):
        if axis.real:
            bins, occupied = _bins(rows, least, spans * axis.width)
            groups = groups * 2 + _GROUPS[occupied, bins]
        else:
            groups = groups * (len(axis.variable.values) + 2) + rows.astype(np.int64)
    return groups


def _hulls(simulator: Simulator, columns: Integers, results: Floats, groups: Integers) -> Boxes:
    """A box around each group of results."""
    samples, count = groups.shape
    order = np.argsort(groups.T, axis=1)
    places = (order * count + np.arange(count)[:, None]).ravel()
    ordered = groups.ravel()[places]
    first = np.ones(len(places), dtype=bool)
    first[1:] = ordered[1:] != ordered[:-1]
    first[::samples] = True
    starts, readings = np.flatnonzero(first), results.reshape(len(results), -1).take(places, axis=1)
    low, high = (simulator.codes(f.reduceat(readings, starts, axis=1)) for f in (np.minimum, np.maximum))
    return columns[starts // samples], low, high
