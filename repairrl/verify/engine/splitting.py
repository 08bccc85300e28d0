"""Cuts the boxes of some queries into parts until the bounds rule each part out, or a witness turns up."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repairrl.verify.engine.attack import descend, evolve, excess, polish
from repairrl.verify.engine.bounds import Boxes, Indices, Relaxation, Rows, batch_size
from repairrl.verify.engine.conjunctions import refute
from repairrl.verify.engine.query import Point, Query
from repairrl.verify.engine.workers import Workers
from repairrl.verify.network import Floats

# A part that is still open at this relative width is on the constraints' very edge.
SMALLEST = 1e-9
# Cutting stops when this many parts are too small to cut.
MOST_STUCK = 64
# Queries on one box share its parts, and so the bounds on the neurons, this many at a time.
SHARING = 32
# The likeliest parts go first until the open ones take this many bytes. Then the newest do, so they stay few.
OPEN_BYTES = 2**28
# Every other job is a search for a witness at first, and later one in this many. It costs about as much.
EARLY_JOBS = 32
SEARCH_EVERY = 4
SEARCH_PRODUCTS = 2**26
STARTS = 128


class Cases:
    """Queries on one network, as arrays. `rows[:, i]` are those of query `i`, repeated to a common number."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self.queries, self.network = queries, queries[0].network
        self.lower = np.vstack([query.box.lower for query in queries])
        self.upper = np.vstack([query.box.upper for query in queries])
        most = max(len(query.rows.constants) for query in queries)
        padded = [query.rows[np.arange(most) % len(query.rows.constants)] for query in queries]
        columns = zip(*((rows.of_inputs, rows.of_outputs, rows.constants) for rows in padded), strict=True)
        self.rows = Rows(*(np.stack(column, axis=1) for column in columns))
        self.batch = batch_size(self.network, most)

    def witness(self, cases: Indices, points: Floats, missed: Floats) -> Point | None:
        """A checked witness from the best of some points, if any seems to be one."""
        best = np.nan_to_num(missed, nan=np.inf).argmin()
        return polish(self.queries[cases[best]], points[best]) if missed[best] <= 0 else None


class _OpenBox(NamedTuple):
    """An open box, as one row of all the arrays of `Boxes`. It is cut across `axis`, unless that is -1."""

    priority: float
    order: int
    row: Floats
    axis: int
    cases: list[int]


@dataclass(frozen=True)
class _JobResult:
    """What a job found. A `stuck` part is too small to cut, or has a point within rounding of a witness."""

    witness: Point | None = None
    parts: Sequence[_OpenBox] = ()
    stuck: Sequence[_OpenBox] = ()


class Splitter:
    """The parts of the queries' boxes that may still hold a witness."""

    def __init__(self, cases: Cases, workers: Workers[Cases]) -> None:
        self._cases, self._workers = cases, workers
        self._order, self._jobs, self._bounded = itertools.count(0, -1), 0, 0
        self._random = np.random.default_rng(0)
        self._stuck: list[_OpenBox] = []
        self._parts: list[_OpenBox] = []
        by_box = defaultdict(list)
        for case, query in enumerate(cases.queries):
            by_box[query.lower, query.upper].append(case)
        for sharing in by_box.values():
            (row,) = _packed(cases.queries[sharing[0]].box)
            for start in range(0, len(sharing), SHARING):
                self._add(_OpenBox(-np.inf, 0, row, -1, sharing[start : start + SHARING]))

    @property
    def stalled(self) -> bool:
        """Whether cutting has no more to give. A complete solver is better at once, where there is one."""
        return not self._parts or len(self._stuck) >= (
            1 if self._cases.network.piecewise_affine else MOST_STUCK
        )

    def remainders(self) -> dict[int, Query]:
        """Each query that is still open, on the smallest box around its open parts."""
        inputs, corners = self._cases.network.inputs, defaultdict(list)
        for part in [*self._parts, *self._stuck]:
            for case in part.cases:
                corners[case].append(part.row[: 2 * inputs])
        return {
            case: self._cases.queries[case].within(
                np.min(rows, axis=0)[:inputs], np.max(rows, axis=0)[inputs:]
            )
            for case, rows in sorted(corners.items())
        }

    def drop(self, settled: set[int]) -> None:
        """Forget queries that were settled in another way."""
        for parts in (self._parts, self._stuck):
            parts[:] = [
                part._replace(cases=cases)
                for part in parts
                if (cases := [case for case in part.cases if case not in settled])
            ]
        heapq.heapify(self._parts)

    def run(self, seconds: float) -> Point | None:
        """Work for about `seconds`, or until a witness turns up. It searches at least once."""
        end, workers = time.monotonic() + seconds, self._workers
        while True:
            while workers.hungry and not self.stalled and (time.monotonic() < end or self._jobs < 2):
                self._submit()
            if not workers:
                return None
            outcome: _JobResult = workers.next_result()
            if outcome.witness:
                return outcome.witness
            self._stuck += outcome.stuck
            for part in outcome.parts:
                self._add(part)

    def _add(self, part: _OpenBox) -> None:
        crowded = len(self._parts) * part.row.nbytes > OPEN_BYTES
        heapq.heappush(
            self._parts, _OpenBox(-np.inf if crowded else part.priority, next(self._order), *part[2:])
        )

    def _submit(self) -> None:
        self._jobs += 1
        batch = self._cases.batch
        # The first levels of cuts cost less than a whole search, so only a short one goes before them.
        if self._jobs == 2:
            self._submit_search(1 / 16)
        elif self._jobs % (2 if self._jobs <= EARLY_JOBS else SEARCH_EVERY) == 0 and self._bounded >= batch:
            self._submit_search(1)
        else:
            self._submit_cuts(batch)

    def _submit_cuts(self, batch: int) -> None:
        taken: list[_OpenBox] = []
        pairs = 0
        while self._parts and 2 * len(taken) < batch and pairs < 2 * batch:
            taken.append(heapq.heappop(self._parts))
            pairs += len(taken[-1].cases)
        rows, axes = np.array([part.row for part in taken]), np.array([part.axis for part in taken])
        self._workers.submit(_bound, rows, axes, [part.cases for part in taken])
        self._bounded += 2 * len(taken)

    def _submit_search(self, effort: float) -> None:
        """Half of the starts are in open parts, and the others anywhere in the box of an open query."""
        network, count = self._cases.network, math.ceil(STARTS * math.sqrt(effort))
        # The front of a heap holds the likelier parts.
        parts = [self._parts[int(share**2 * len(self._parts))] for share in self._random.random(count)]
        cases = np.array([part.cases[self._random.integers(len(part.cases))] for part in parts])
        lower, upper = np.hsplit(np.array([part.row[: 2 * network.inputs] for part in parts]), 2)
        lower[::2], upper[::2] = self._cases.lower[cases[::2]], self._cases.upper[cases[::2]]
        # Drawing an input costs about as much as a thousand products.
        products = sum(layer.weight.size for layer in network.layers) + 1000 * network.inputs
        tries = min(math.ceil(effort * SEARCH_PRODUCTS / (count * products)), 32)
        self._workers.submit(_search, cases, lower, upper, tries, self._jobs)


def _bound(cases: Cases, rows: Floats, axes: Indices, open_cases: list[list[int]]) -> _JobResult:
    """Cut these parts, and bound the halves."""
    network = cases.network
    whole, cut = np.flatnonzero(axes < 0), np.flatnonzero(axes >= 0)
    boxes = _unpacked(rows, network.inputs)
    boxes = Boxes.joined([boxes[whole], boxes[cut].halved(axes[cut])])
    lists = [open_cases[parent] for parent in (*whole, *np.repeat(cut, 2))]
    owners = np.repeat(np.arange(len(boxes)), list(map(len, lists)))
    case: Indices = np.concatenate(lists)
    relaxation = Relaxation(network, boxes)
    left = refute(relaxation, owners, cases.rows[:, case])
    if not len(left.pairs):
        return _JobResult()
    owners, case = owners[left.pairs], case[left.pairs]

    points = np.vstack([left.corner, (left.lower + left.upper) / 2])
    missed = excess(network, cases.rows[:, np.tile(case, 2)], points)
    if witness := cases.witness(np.tile(case, 2), points, missed):
        return _JobResult(witness)
    nearest = missed.reshape(2, -1).min(axis=0)

    # Each box shrinks to what its open queries need, and is cut for the one with the lowest bound.
    survivors, starts = np.unique(owners, return_index=True)
    lower, upper = np.minimum.reduceat(left.lower, starts), np.maximum.reduceat(left.upper, starts)
    hardest = np.lexsort((left.least, owners))[starts]
    size = np.maximum(-cases.lower, cases.upper)[case[hardest]]
    wide = upper - lower > SMALLEST * size
    axes = np.where(wide, np.nan_to_num(left.blame[hardest]) + 1e-300 * (upper - lower), -1).argmax(axis=1)
    stuck = ~wide.any(axis=1) | np.logical_or.reduceat(~np.isfinite(left.least), starts)
    stuck |= np.logical_or.reduceat(nearest <= 0, starts) & network.piecewise_affine
    # A witness is likeliest where the best sample is near to one, compared with how much lower the bound is.
    priority = np.nan_to_num(np.minimum.reduceat(nearest / (nearest - left.least), starts))
    found = _packed(Boxes(lower, upper, relaxation.boxes.low[survivors], relaxation.boxes.high[survivors]))
    parts = [
        _OpenBox(float(priority[box]), 0, found[box].copy(), int(axes[box]), still.tolist())
        for box, still in enumerate(np.split(case, starts[1:]))
    ]
    return _JobResult(None, [*itertools.compress(parts, ~stuck)], [*itertools.compress(parts, stuck)])


def _search(cases: Cases, chosen: Indices, lower: Floats, upper: Floats, tries: int, seed: int) -> _JobResult:
    """Descend from a promising point of each box, for the query chosen for it."""
    rows, limits = cases.rows[:, chosen], (cases.lower[chosen], cases.upper[chosen])
    starts = evolve(cases.network, rows, lower, upper, tries, np.random.default_rng(seed))
    best, least = descend(cases.network, rows, starts, *limits, (upper - lower) / 50)
    return _JobResult(cases.witness(chosen, best, least))


def _packed(boxes: Boxes) -> Floats:
    return np.hstack([boxes.lower, boxes.upper, boxes.low, boxes.high])


def _unpacked(rows: Floats, inputs: int) -> Boxes:
    return Boxes(*np.hsplit(rows[:, : 2 * inputs], 2), *np.hsplit(rows[:, 2 * inputs :], 2))
