"""One decision diagram with numbers as its leaves, in which equal parts are stored once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import LimitError

MOST_NODES = 1_000_000

Node = int
"""A leaf is its own value, 0 or more. The inner node n is `~n`."""


def check_size(nodes: int) -> None:
    if nodes > MOST_NODES:
        raise LimitError(
            f"This shield cannot be exported: its decision diagram has over {MOST_NODES:,} nodes. Use wider "
            "cells, smaller ranges or fewer variables."
        )


class Diagram:
    """`nodes` has the bit that each tests, and its children for 0 and 1. Children come first."""

    def __init__(self) -> None:
        self.nodes: list[tuple[int, Node, Node]] = []
        self._unique: dict[tuple[int, Node, Node], Node] = {}
        self._depths: list[int] = []

    def node(self, bit: int, low: Node, high: Node) -> Node:
        if low == high:
            return low
        if (key := (bit, low, high)) not in self._unique:
            self._unique[key] = ~len(self.nodes)
            self.nodes.append(key)
            self._depths.append(1 + max(self.depth(low), self.depth(high)))
            check_size(len(self.nodes))
        return self._unique[key]

    def depth(self, *roots: Node) -> int:
        """The most nodes that one walk from each of the roots visits, in all."""
        return sum(self._depths[~root] for root in roots if root < 0)

    def of_array(self, leaves: NDArray[Any], bits: Sequence[Sequence[int]], axes: Sequence[int]) -> Node:
        """The array as a function of its indices, whose `bits` are listed from the least significant.

        `axes` names the axis of each level, from the bottom. An index past the end may give any leaf.
        """
        nodes, left = leaves.astype(np.int64), [iter(each) for each in bits]
        for axis in axes:
            bit, size = next(left[axis]), nodes.shape[axis]
            evens = np.arange(0, size, 2)
            low, high = nodes.take(evens, axis), nodes.take(np.minimum(evens + 1, size - 1), axis)
            _, first, inverse = np.unique((low << 32) + high, return_index=True, return_inverse=True)
            pairs = zip(low.ravel()[first].tolist(), high.ravel()[first].tolist(), strict=True)
            nodes = np.array([self.node(bit, *pair) for pair in pairs])[inverse].reshape(low.shape)
        return int(nodes.item())

    def of_smallest(self, leaves: NDArray[Any], bits: Sequence[Sequence[int]]) -> Node:
        """As `of_array`, in the best of a few orders: axis by axis, either way round, or bit by bit."""
        levels = [(axis, place) for axis, each in enumerate(bits) for place in range(len(each))]
        forwards = tuple(axis for axis, _ in levels)
        mixed = tuple(axis for axis, _ in sorted(levels, key=lambda level: level[1]))

        def size(axes: Sequence[int]) -> int:
            scratch = Diagram()
            scratch.of_array(leaves, bits, axes)
            return len(scratch.nodes)

        return self.of_array(leaves, bits, min(dict.fromkeys([forwards, forwards[::-1], mixed]), key=size))
