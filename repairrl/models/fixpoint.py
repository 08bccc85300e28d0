"""The one fixpoint that all of a model's games are made of: a set of cells that grows backwards."""

from __future__ import annotations

from functools import reduce
from typing import Literal

import numpy as np

from repairrl.models.transitions import Flags, Integers, StateSpace, Transitions

NEVER = np.iinfo(np.int32).max

Quantifier = Literal["some", "every"]

_FAN = 8
_ROOTS = 1 << 7
_NODES_AT_ONCE = 1 << 12


def rounds(
    transitions: Transitions,
    moves: Flags,
    given: Flags,
    *,
    successor: Quantifier,
    action: Quantifier,
    most: int = NEVER,
    soon: Flags | None = None,
) -> Integers:
    """The round in which each move joins the set, or `NEVER`. All three have a row for each action.

    The `given` moves join in round 0, and those of `soon` in round 1. A cell joins with some, or the last,
    of its moves. One of the other `moves` joins in the round after some, or the last, of its successors. They
    must not leave the grid. A box that ends the episode has no part in this. Round `most` is not played.

    Each round looks only at the boxes near the cells that have just joined.
    """
    space, waiting = transitions.space, (moves & ~given).ravel()
    due = np.flatnonzero(waiting & (soon is not None and soon.ravel()))
    waiting[due] = False
    boxes = waiting[transitions.move] & ~transitions.ends
    single = (transitions.low == transitions.high).all(axis=0)
    indexes = [
        index(transitions, chosen, successor)
        for index, chosen in ((_PointIndex, boxes & single), (_BoxIndex, boxes & ~single))
        if chosen.any()
    ]
    joined = np.where(given.ravel(), np.int32(0), np.int32(NEVER))
    boxes_left = np.bincount(transitions.move[boxes], minlength=len(joined)) if successor == "every" else None
    actions_left = np.full(space.size, len(moves) if action == "every" else 1) - given.sum(axis=0)
    frontier = np.flatnonzero(actions_left <= 0)
    marks = np.empty(len(joined), dtype=np.int32)
    for number in range(1, most):
        if not len(frontier) and not len(due):
            break
        found = [index.reached(frontier) for index in indexes if len(frontier)]
        reached = np.concatenate([due[:0], *found])
        if boxes_left is not None:
            np.subtract.at(boxes_left, reached, 1)
            reached = reached[boxes_left[reached] == 0]
        reached, due = _distinct(np.concatenate([reached[joined[reached] == NEVER], due]), marks), due[:0]
        joined[reached] = number
        cells = reached % space.size
        cells = cells[actions_left[cells] > 0]
        np.subtract.at(actions_left, cells, 1)
        frontier = _distinct(cells[actions_left[cells] <= 0], marks)
    return joined.reshape(moves.shape)


def _distinct(numbers: Integers, marks: Integers) -> Integers:
    """Each number once, without sorting. `marks` is scratch space with a place for every number."""
    places = np.arange(len(numbers), dtype=np.int32)
    marks[numbers] = places
    return np.asarray(numbers[marks[numbers] == places])


def ranges(starts: Integers, stops: Integers) -> Integers:
    """The numbers of all these ranges, one after another."""
    lengths = stops - starts
    shifts = np.repeat(stops - lengths.cumsum(), lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


class _PointIndex:
    """The boxes that are single cells, by cell."""

    def __init__(self, transitions: Transitions, boxes: Flags, successor: Quantifier) -> None:
        cells = transitions.space.cells(transitions.low.compress(boxes, axis=1))
        self._moves = np.sort(cells.astype(np.int64) << 32 | transitions.move[boxes]).astype(np.int32)
        self._starts = np.bincount(cells + 1, minlength=transitions.space.size + 1).cumsum()

    def reached(self, frontier: Integers) -> Integers:
        """The move of each box that these new cells reach."""
        return self._moves[ranges(self._starts[frontier], self._starts[frontier + 1])]


class _BoxIndex:
    """Larger boxes, as the leaves of a tree of hulls.

    Neighbouring moves lead to neighbouring boxes, so the boxes in their own order give small hulls.
    """

    def __init__(self, transitions: Transitions, boxes: Flags, successor: Quantifier) -> None:
        self._space, self._moves = transitions.space, transitions.move[boxes]
        low, past = transitions.low.compress(boxes, axis=1), transitions.high.compress(boxes, axis=1) + 1
        self._needed = (past - low).prod(axis=0, dtype=np.int32) if successor == "every" else None
        begins = np.diff(self._moves, prepend=-1, append=-1) != 0
        self._run, self._run_starts = begins.cumsum(dtype=np.int32) - 1, np.flatnonzero(begins)
        self._levels: list[tuple[Integers, Flags]] = []
        while not self._levels or low.shape[1] > _ROOTS:
            count = low.shape[1]
            low, past = (np.pad(ends, [(0, 0), (0, -count % _FAN)], mode="edge") for ends in (low, past))
            corners = np.stack([*low, *past], axis=1)
            self._levels.insert(0, (corners, np.arange(len(corners)) < count))
            low = reduce(np.minimum, (low[:, child::_FAN] for child in range(_FAN)))
            past = reduce(np.maximum, (past[:, child::_FAN] for child in range(_FAN)))

    def reached(self, frontier: Integers) -> Integers:
        """The move of each box that these new cells reach, or complete. It is not looked at again."""
        counter = _CellCounter(self._space, frontier)
        return self._search(counter, 0, np.flatnonzero(self._levels[0][1]))

    def _search(self, counter: _CellCounter, depth: int, nodes: Integers) -> Integers:
        corners, is_open = self._levels[depth]
        counts = counter.inside(corners.take(nodes, axis=0))
        if depth == len(self._levels) - 1:
            if self._needed is None:  # One box settles its move, so the move's other boxes close with it.
                runs = self._run[nodes[counts > 0]]
                runs = runs[np.diff(runs, prepend=-1) > 0]
                nodes = self._run_starts[runs]
                is_open[ranges(nodes, self._run_starts[runs + 1])] = False
            else:
                self._needed[nodes] -= counts
                nodes = nodes[self._needed[nodes] == 0]
                is_open[nodes] = False
            return np.asarray(self._moves[nodes])
        nodes, found = nodes[counts > 0], [self._moves[:0]]
        open_children = self._levels[depth + 1][1].view(np.uint64)  # Eight flags in each word.
        for some in (nodes[at : at + _NODES_AT_ONCE] for at in range(0, len(nodes), _NODES_AT_ONCE)):
            places = np.flatnonzero(open_children[some].view(bool))
            shifts = (some - np.arange(len(some))) * _FAN
            found.append(self._search(counter, depth + 1, places + shifts.take(places >> 3)))
            is_open[some] = open_children[some] != 0
        return np.concatenate(found)


class _CellCounter:
    """Counts the cells of a set in any box from the box's corners alone: a summed-area table.

    The table has only the codes that occur in the set, so a small set has a small one.
    """

    def __init__(self, space: StateSpace, cells: Integers) -> None:
        codes = np.unravel_index(cells, space.shape)
        below = []
        for row, size in zip(codes, space.shape, strict=True):
            occurs = np.zeros(size + 1, dtype=np.intp)
            occurs[row + 1] = 1
            below.append(occurs.cumsum())
        table = np.zeros([ranks[-1] + 1 for ranks in below], dtype=np.int32)
        table[tuple(ranks[row + 1] for ranks, row in zip(below, codes, strict=True))] = 1
        for axis in range(table.ndim):
            np.cumsum(table, axis=axis, out=table)
        self._offsets = [
            ranks * (step // table.itemsize) for ranks, step in zip(below, table.strides, strict=True)
        ]
        self._table = table.ravel()

    def inside(self, corners: Integers) -> Integers:
        """For rows of a box's lowest codes, followed by those just past its highest."""
        axes = len(self._offsets)
        ends = [(o.take(corners[:, at]), o.take(corners[:, at + axes])) for at, o in enumerate(self._offsets)]

        def total(axis: int, place: Integers) -> Integers:
            if axis == len(ends):
                return self._table.take(place)
            return total(axis + 1, place + ends[axis][1]) - total(axis + 1, place + ends[axis][0])

        return total(1, ends[0][1]) - total(1, ends[0][0])
