"""The classes of a `Box`'s actions, found by labelling a lattice, and the nearest point of some of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError

_USUAL_POINTS, MOST_POINTS = 5_000, 70_000
_HALVINGS = 12


class Lattice:
    """`classify` gives an action's class, of which the outputs may have so many `cells` along one entry.

    `centres` has an action from the middle of each class. A class's place there is its choice.
    """

    def __init__(self, space: spaces.Box, classify: Callable[[Any], Hashable], cells: int) -> None:
        self._space, self._classify, size = space, classify, space.low.size
        if not space.is_bounded() or 3**size > MOST_POINTS:
            raise InputError(
                f"{space} is unbounded or has too many entries to be searched for its classes. Give "
                "fallback_actions, with one action for each label."
            )
        # An odd number of points has the middle among them.
        count = min(
            max(int(_USUAL_POINTS ** (1 / size)), 2 * cells, 3) | 1, int(MOST_POINTS ** (1 / size)) - 1 | 1
        )
        low, high = (ends.ravel().astype(np.float64) for ends in (space.low, space.high))
        self._points = np.array([*itertools.product(*np.linspace(low, high, count).T)])
        self._points, self._spacing = (
            self._points.astype(space.dtype).astype(np.float64),
            (high - low) / (count - 1),
        )
        self._choices: dict[Hashable, int] = {}
        self._owners = np.array(
            [
                self._choices.setdefault(classify(self._action(each)), len(self._choices))
                for each in self._points
            ]
        )
        groups = np.split(
            self._points[self._owners.argsort(kind="stable")], np.bincount(self._owners).cumsum()[:-1]
        )
        self.centres = [self._action(_closest(group, group.mean(axis=0))) for group in groups]

    def _action(self, point: NDArray[np.float64]) -> NDArray[Any]:
        return point.astype(self._space.dtype).reshape(self._space.shape or ())

    def nearest(self, proposed: NDArray[Any], allowed: Collection[int]) -> tuple[NDArray[Any], int]:
        """The nearest allowed point of the lattice, moved on towards the proposal. And its choice."""
        is_allowed = np.zeros(len(self.centres) + 1, dtype=bool)
        is_allowed[list(allowed)] = True
        wanted = proposed.clip(self._space.low, self._space.high).ravel().astype(np.float64)
        point = _closest(self._points[is_allowed[self._owners]], wanted).copy()
        for entry, spacing in enumerate(self._spacing):
            inside = point[entry]
            point[entry] = beyond = inside + np.clip(wanted[entry] - inside, -spacing, spacing)
            for _ in range(0 if is_allowed[self._choice(point)] else _HALVINGS):
                point[entry] = (inside + beyond) / 2
                inside, beyond = (
                    (point[entry], beyond) if is_allowed[self._choice(point)] else (inside, point[entry])
                )
                point[entry] = inside
        return self._action(point), self._choice(point)

    def _choice(self, point: NDArray[np.float64]) -> int:
        return self._choices.get(self._classify(self._action(point)), -1)


def _closest(points: NDArray[np.float64], wanted: NDArray[np.float64]) -> NDArray[np.float64]:
    return points[np.square(points - wanted).sum(axis=1).argmin()]  # type: ignore[no-any-return]
