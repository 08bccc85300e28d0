"""The repair of a model: the least margin around its boxes that admits the steps that it missed.

A margin applies to every move of the kind that missed, in cells never visited too. The kind is the direction
in which the model expected one variable to go: a ball that bounces too low says something about all the steps
in which its speed jumps up, and nothing about its fall.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from repairrl.evidence.faults import Fault, cell_width
from repairrl.models.transitions import Flags, Integers, StateSpace, Transitions
from repairrl.variables import Variable, format_value

HEADROOMS = (1.5, 1.2, 1.0)
"""A margin that has proved too small once is set to so many times the need, or it would creep up for long.

One step shows a real variable's need only roughly, so those margins take it at any second miss.
The later factors are for games that the earlier ones lose.
"""

ObservedStep = tuple[int, int]
"""A move, and the cell that it led to."""


class MoveKind(NamedTuple):
    """The boxes in one direction (-1, 0 or 1) on an axis, or in any. They may be of one `action` alone."""

    axis: int
    direction: int | None
    action: int | None


@dataclass
class Widening:
    """`margins` has, for each kind, how many cells to add below and above on each axis.

    `added` are steps that are admitted as they are, and predict nothing else. `headroom` is the factor by
    which some margins exceed the need. With a `condition`, the margins apply only in its `cells`.
    """

    margins: dict[MoveKind, Integers] = field(default_factory=dict)
    added: list[ObservedStep] = field(default_factory=list)
    headroom: float = 1.0
    condition: str | None = None
    cells: Flags | None = None


def least_widening(
    transitions: Transitions,
    steps: Iterable[ObservedStep],
    *,
    headroom: float,
    by_action: bool = False,
    faults: Sequence[Fault] = (),
) -> Widening:
    """Begin with the gains and offsets of the `faults`, and admit the steps in turn.

    One of an unknown move is added, since no box can be widened for it.

    An enum's values have no order, so its margin is all of them.
    """
    space, widening = transitions.space, Widening(_of_faults(transitions, faults))
    real, unordered = (np.array([v.kind == kind for v in space.variables]) for kind in ("real", "enum"))
    least: dict[MoveKind, Integers] = {}
    again: dict[MoveKind, bool] = {}
    for move, cell in steps:
        boxes = np.array(transitions.boxes_of(move), dtype=np.intp)
        final = _is_final(transitions, boxes)
        boxes = boxes[~final]
        if (move, cell) in widening.added or (final.any() and cell == move % space.size):
            continue
        if not len(boxes):
            widening.added.append((move, cell))
            continue
        seen, directions = space.codes(np.array([cell])), _directions(transitions, boxes)
        low, high = (_in_grid(space, ends[:, boxes]) for ends in (transitions.low, transitions.high))
        gaps = np.maximum(0, [low - seen, seen - high])
        if (gaps <= _margins(widening, directions, move // space.size)).all(axis=(0, 1)).any():
            continue
        nearest = gaps.sum(axis=(0, 1)).argmin()
        need, expected = gaps[:, :, nearest], directions[:, nearest]
        missed = need.sum(axis=0)
        axis = max(np.flatnonzero(missed), key=lambda axis: (expected[axis] != 0, missed[axis]))
        kind = MoveKind(int(axis), int(expected[axis]), move // space.size if by_action else None)
        need = np.where(unordered & (missed > 0), space.shape, need)
        again[kind], least[kind] = kind in least, np.maximum(need, least.get(kind, 0))
        for each, margin in least.items():
            roomy = again[each] | (real & (len(least) > 1))
            widening.margins[each] = np.minimum(
                np.where(roomy, margin * headroom, margin), space.shape
            ).astype(int)
    if any((widening.margins[kind] > margin).any() for kind, margin in least.items()):
        widening.headroom = headroom
    return widening


def _of_faults(transitions: Transitions, faults: Sequence[Fault]) -> dict[MoveKind, Integers]:
    variables, margins = transitions.space.variables, dict[MoveKind, Integers]()
    for fault in faults:
        for outputs, name, low, high in fault.offsets:
            axis = [variable.name for variable in variables].index(name)
            rows = [
                row for row, action in enumerate(transitions.actions) if outputs.items() <= action.items()
            ]
            for row in rows if outputs else [None]:
                margin = margins.setdefault(MoveKind(0, None, row), np.zeros((2, len(variables)), int))
                cells = [round(amount / cell_width(variables[axis])) for amount in (-low, high)]
                margin[:, axis] = np.maximum(margin[:, axis], cells)
    return margins


def _is_final(transitions: Transitions, boxes: Integers) -> Flags:
    """Which boxes only say that an episode that is over stays so. They take no margin."""
    return np.asarray(transitions.ends[boxes] & ~_directions(transitions, boxes).any(axis=0))


def _in_grid(space: StateSpace, codes: Integers) -> Integers:
    return np.clip(codes, 0, np.array(space.shape)[:, None] - 1).astype(np.int64)


def _directions(transitions: Transitions, boxes: Integers | slice) -> Integers:
    """Whether the middle of each box is below, at or above the cell that it comes from, on each axis."""
    space = transitions.space
    source = space.codes(transitions.move[boxes] % space.size)
    signs = np.sign((transitions.low[:, boxes] - source) + (transitions.high[:, boxes] - source))
    unordered = np.array([variable.kind == "enum" for variable in space.variables])[:, None]
    return np.where(unordered, abs(signs), signs)


def _margins(widening: Widening, directions: Integers, actions: Integers | int) -> Integers:
    """The margin below and above, on each axis, of each box."""
    total = np.zeros((2, *directions.shape), dtype=directions.dtype)
    for (axis, direction, action), margin in widening.margins.items():
        chosen = np.full(directions.shape[1], True) if direction is None else directions[axis] == direction
        chosen &= action is None or actions == action
        np.maximum(total, margin.astype(total.dtype)[:, :, None] * chosen, out=total)
    return total


def widened(transitions: Transitions, widening: Widening) -> Transitions:
    """A margin stops at an edge of the grid that no move crosses, such as a floor or a wall."""
    space, low, high = transitions.space, transitions.low, transitions.high
    below, above = _margins(widening, _directions(transitions, slice(None)), transitions.move // space.size)
    if widening.cells is not None:
        below, above = (side * widening.cells[transitions.move % space.size] for side in (below, above))
    ends = transitions.ends.copy()
    final = np.flatnonzero(ends)[_is_final(transitions, np.flatnonzero(ends))]
    below[:, final] = above[:, final] = 0
    ends &= ~(below | above).any(axis=0)
    last = np.array(space.shape, dtype=high.dtype)[:, None] - 1
    low = np.maximum(low - below, np.minimum(low.min(axis=1, keepdims=True), 0))
    high = np.minimum(high + above, np.maximum(high.max(axis=1, keepdims=True), last))
    moves, cells = np.array(sorted(widening.added), dtype=np.int32).reshape(-1, 2).T
    places = np.searchsorted(transitions.move, moves)
    return Transitions(
        space,
        transitions.actions,
        np.insert(transitions.move, places, moves),
        np.insert(low, places, space.codes(cells), axis=1),
        np.insert(high, places, space.codes(cells), axis=1),
        np.insert(ends, places, False),
    )


def describe(transitions: Transitions, widening: Widening) -> list[str]:
    """One clause for each margin, in the user's units, and one for the added steps."""
    space, clauses = transitions.space, []
    for (axis, direction, action), margin in widening.margins.items():
        variable = space.variables[axis]
        verbs = ("changes", "stays", "changes") if variable.kind == "enum" else ("falls", "stays", "rises")
        amounts = " and ".join(_amounts(space.variables, margin))
        outputs = {} if action is None else transitions.actions[action]
        taken = "".join(f"{name} = {format_value(value)} and " for name, value in outputs.items())
        taken += f"{widening.condition} and " if widening.condition else ""
        if direction is None:
            clauses.append(f"where {taken.removesuffix(' and ')}, {amounts}" if taken else amounts)
        else:
            clauses.append(f"where {taken}it says that {variable.name} {verbs[direction + 1]}, {amounts}")
    if count := len(widening.added):
        clauses.append(f"{count} more {'step is' if count == 1 else 'steps are'} possible, exactly as seen")
    return clauses


def _amounts(variables: Iterable[Variable], margin: Integers) -> Iterator[str]:
    for variable, sides in zip(variables, margin.T.tolist(), strict=True):
        if not any(sides):
            continue
        if variable.kind in ("enum", "boolean"):
            yield f"next({variable.name}) may differ"
            continue
        unit = cell_width(variable)
        parts = [
            f"{float(n * unit):.15g} {word}" for n, word in zip(sides, ("lower", "higher"), strict=True) if n
        ]
        yield f"next({variable.name}) may be up to {' or '.join(parts)}"
