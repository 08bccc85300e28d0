"""The partition of the state space into cells, as a binary tree held in flat arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.verify.engine.bounds import Indices
from repairrl.verify.network import Floats


class Status(IntEnum):
    """What is known of a cell. Each claim is about the policy's acceleration when held."""

    UNKNOWN = 0  # the solver gave up, or time ran out
    OUTSIDE = 1  # holds no critical state; nothing is claimed
    PROVED = 2  # clears the intruder from every state
    CONFIRMED = 3  # flagged, and the simulator collides from the witness, which is avoidable
    FLAGGED = 4  # enters the cell's forbidden band, but no collision was confirmed
    SPLIT = 5  # not a cell: see its two children


@dataclass(frozen=True, eq=False)
class Cells:
    """Node 0 is the root. A split node's halves along `axis` are the nodes `child` and `child + 1`.

    Corners come from halving the domain, so float32 holds them exactly. `witness` is NaN unless the cell is
    flagged. `collides_in_loop` says that it is avoidable, yet collides with the policy acting at every step.
    """

    lower: NDArray[np.float32]
    upper: NDArray[np.float32]
    status: NDArray[np.uint8]
    axis: NDArray[np.uint8]
    child: NDArray[np.int32]
    witness: NDArray[np.float32]
    collides_in_loop: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.status)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def having(self, *statuses: Status) -> Indices:
        return np.flatnonzero(np.isin(self.status, statuses))

    def status_at(self, states: Floats) -> NDArray[np.uint8]:
        """The status of the cell around each state. A state beyond the domain is OUTSIDE."""
        nodes, moving = np.zeros(len(states), np.intp), np.arange(len(states))
        while len(moving := moving[self.status[nodes[moving]] == Status.SPLIT]):
            child, axis = self.child[nodes[moving]], self.axis[nodes[moving]]
            nodes[moving] = child + (states[moving, axis] > self.upper[child, axis])
        inside = ((self.lower[nodes] <= states) & (states <= self.upper[nodes])).all(axis=1)
        return np.where(inside, self.status[nodes], Status.OUTSIDE).astype(np.uint8)

    def proves(self, state: Sequence[float]) -> bool:
        """Whether one state is in a proved cell. Far quicker than `status_at` on one row."""
        node, children, axes, upper = 0, self.child.data, self.axis.data, self.upper.data
        while child := children[node]:
            axis = axes[node]
            node = child + (state[axis] > upper[child, axis])
        corners = zip(self.lower[node].tolist(), state, self.upper[node].tolist(), strict=True)
        return self.status.item(node) == Status.PROVED and all(low <= x <= high for low, x, high in corners)

    @staticmethod
    def joined(parts: Iterable[Cells]) -> Cells:
        """The nodes of `parts` one after another, with their links as they are."""
        columns = zip(*(part.arrays().values() for part in parts), strict=True)
        return Cells(*(np.concatenate(column) for column in columns))

    def grafted(self, subtrees: dict[int, Cells]) -> Cells:
        """This tree with each given leaf replaced by its subtree."""
        below = (Cells(*(array[1:] for array in tree.arrays().values())) for tree in subtrees.values())
        whole, start = Cells.joined([self, *below]), len(self)
        for leaf, tree in subtrees.items():
            links = np.where(tree.child > 0, tree.child + start - 1, 0)
            for target, source in zip(whole.arrays().values(), tree.arrays().values(), strict=True):
                target[leaf] = source[0]
            whole.child[leaf], whole.child[start : start + len(tree) - 1] = links[0], links[1:]
            start += len(tree) - 1
        return whole
