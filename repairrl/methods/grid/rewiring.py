"""A model's transitions when the commands are lost, slip or come late, or the process has a new law."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from repairrl.errors import NoRepairError
from repairrl.evidence.faults import Fault, cell_width
from repairrl.models.transitions import Flags, Integers, StateSpace, Transitions
from repairrl.variables import Variable

MOST_BOXES = 6_000_000
"""With a queue of commands, a model has its boxes once for each queue."""

_Boxes = tuple[Integers, Integers, Integers, Flags]


def cells_where(space: StateSpace, fault: Fault) -> Flags:
    """The cells in which the fault can strike."""
    if fault.where is None:
        return np.ones(space.size, bool)
    name, first, last, inside = fault.where
    codes = np.indices(space.shape)[[variable.name for variable in space.variables].index(name)].ravel()
    return np.asarray(((first <= codes) & (codes <= last)) == inside)


def shifted(transitions: Transitions, faults: Sequence[Fault]) -> Transitions:
    """The successors move by these gains and offsets. A box that touches an end of a range stays on it."""
    space, low, high = transitions.space, transitions.low.copy(), transitions.high.copy()
    rows, cells = np.divmod(transitions.move, space.size)
    for fault in faults:
        for outputs, name, least, most in fault.offsets:
            axis = [variable.name for variable in space.variables].index(name)
            concerned = np.array([outputs.items() <= action.items() for action in transitions.actions])
            chosen = concerned[rows] & cells_where(space, fault)[cells] & ~transitions.ends
            last, width = space.shape[axis] - 1, cell_width(space.variables[axis])
            ends = min(int(transitions.low[axis].min()), 0), max(int(transitions.high[axis].max()), last)
            for side, amount, cut in ((low, least, low[axis] <= 0), (high, most, high[axis] >= last)):
                moved = np.clip(side[axis] + round(amount / width), *ends)
                side[axis] = np.where(chosen & ~(cut & ((amount > 0) == (side is low))), moved, side[axis])
    return replace(transitions, low=low, high=high)


def slipping(transitions: Transitions, faults: Sequence[Fault]) -> Transitions:
    """Each command may do what those do that it acts as. If it always does, it no longer does its own."""
    size, actions = transitions.space.size, list(transitions.actions)
    rows, cells = np.divmod(transitions.move, size)
    own, parts = np.ones(len(rows), bool), []
    for fault in faults:
        inside = cells_where(transitions.space, fault)[cells]
        for given, acting in fault.acts:
            row = actions.index(given)
            own &= ~(inside & (rows == row) & fault.always)
            chosen = inside & (rows == (row if acting is None else actions.index(acting)))
            _, low, high, ends = _selected(transitions, chosen)
            if acting is None:
                moved, source = _moved(transitions)[:, None], transitions.space.codes(cells[chosen])
                low, high = np.where(moved, source, low), np.where(moved, source, high)
                ends = ends & (transitions.low[:, chosen] == source).all(axis=0)
            parts.append((row * size + cells[chosen], low, high, ends))
    return (
        _joined(transitions.space, transitions, [_selected(transitions, own), *parts])
        if parts
        else transitions
    )


def queued(
    transitions: Transitions, queues: Sequence[tuple[int | None, ...]], *, late: bool, on_time: bool
) -> Transitions:
    """The model with the queue's number as its first axis. The oldest command acts, or the latest."""
    size, count, numbers = (
        transitions.space.size,
        len(transitions.actions),
        {q: n for n, q in enumerate(queues)},
    )
    if len(queues) * len(transitions.move) > MOST_BOXES:
        raise NoRepairError(
            f"With a queue of {len(queues[0])} commands, the model has over {MOST_BOXES:,} boxes."
        )
    space = StateSpace((Variable("the queue", "env", range(len(queues))), *transitions.space.variables))
    by_row, parts = [_selected(transitions, transitions.move // size == row) for row in range(count)], []
    for action in range(count):
        for number, (oldest, *others) in enumerate(queues):
            rows = [*(range(count) if oldest is None else [oldest])] * late + [action] * on_time
            for move, low, high, ends in (by_row[row] for row in dict.fromkeys(rows)):
                after = np.full((1, len(move)), numbers[(*others, action)], space.code_type)
                place = action * space.size + number * size + move % size
                parts.append((place, np.concatenate([after, low]), np.concatenate([after, high]), ends))
    return _joined(space, transitions, parts)


def _moved(transitions: Transitions) -> Flags:
    """The axes on which the actions differ."""
    hulls, size = transitions.hulls(), transitions.space.size
    _, first, same = np.unique(hulls.move % size, return_index=True, return_inverse=True)
    return np.asarray(
        ((hulls.low != hulls.low[:, first[same]]) | (hulls.high != hulls.high[:, first[same]])).any(axis=1)
    )


def _selected(transitions: Transitions, boxes: Flags) -> _Boxes:
    return (
        transitions.move[boxes],
        transitions.low[:, boxes],
        transitions.high[:, boxes],
        transitions.ends[boxes],
    )


def _joined(space: StateSpace, like: Transitions, parts: Sequence[_Boxes]) -> Transitions:
    move, low, high, ends = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    order = move.argsort(kind="stable")
    return Transitions(
        space, like.actions, move[order].astype(np.int32), low[:, order], high[:, order], ends[order]
    )
