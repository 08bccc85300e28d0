"""A model's boxes in a diagram. Each input's changes are kept apart, as they repeat more than boxes do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.export.circuit import Moves
from repairrl.export.diagram import Diagram, Node


class Boxes(NamedTuple):
    """`lists` has a root for each action and input, and one more if boxes `may_end` an episode.

    They lead to places in `spans`, where a number of boxes is followed by the two ends of each.
    """

    lists: list[Node]
    spans: list[int]
    may_end: bool


def boxes_of(moves: Moves, diagram: Diagram, sizes: Sequence[int], bits: Sequence[Sequence[int]]) -> Boxes:
    sides = [
        *zip(moves.low.T, moves.high.T, strict=True),
        *[(moves.ends, moves.ends)] * bool(moves.ends.any()),
    ]
    spans: list[int] = []
    places: dict[tuple[int, ...], int] = {}
    leaves = []
    for low, high in sides:
        ends = np.stack([low, high], axis=1).astype(np.int64)
        examples, kinds = _distinct(moves.starts, (ends[:, 0] << 32) + ends[:, 1])
        found = []
        for move in examples:
            own = ends[moves.starts[move] : moves.starts[move + 1]]
            if (entry := (len(own), *own.ravel().tolist())) not in places:
                places[entry] = len(spans)
                spans += entry
            found.append(places[entry])
        leaves.append(np.array(found)[kinds].reshape(len(moves.acting), *sizes))
    lists = [diagram.of_smallest(each[row], bits) for row in range(len(moves.acting)) for each in leaves]
    return Boxes(lists, spans, len(sides) > len(sizes))


def _distinct(starts: NDArray[Any], items: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For the lists between the `starts`: one example of each distinct list, and which each list equals."""
    items, lengths = np.unique(items, return_inverse=True)[1], np.diff(starts)
    kinds, longer = np.zeros(len(lengths), np.int64), np.arange(len(lengths))
    for place in range(lengths.max()):
        longer = longer[lengths[longer] > place]
        pairs = kinds[longer] * len(items) + items[starts[longer] + place]
        kinds[longer] = np.unique(pairs, return_inverse=True)[1] + kinds.max() + 1
    _, examples, kinds = np.unique(kinds, return_index=True, return_inverse=True)
    return examples, kinds
