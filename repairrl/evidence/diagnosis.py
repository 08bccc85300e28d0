"""Which faults explain the steps since the world last changed, and which have stopped."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from repairrl.evidence.experience import Experience
from repairrl.evidence.faults import Fault
from repairrl.evidence.kinds import KIND, Kinds
from repairrl.evidence.score import Description, shortest
from repairrl.evidence.trail import Outlook, Steps
from repairrl.models.transitions import Integers
from repairrl.variables import Window

_MOST_WINDOWS = 32

HasStopped = Callable[[int, int, int], bool]
"""Whether a fault is over, given the steps and the tests since it struck, and its longest pause before."""


@dataclass(frozen=True)
class Diagnosis:
    """The best explanation of the steps from the time `since` on. With no `faults`, it is the original.

    If it is `fresh`, earlier failures had another cause. The `lawless` steps break the original even with the
    command that acted in place of the one given, which is how they and the `experience` are written. Of
    those, the `strange` ones have no fault to explain them. The `extremes` lie furthest to each side, lawless
    or not.
    """

    faults: tuple[Fault, ...]
    since: int
    fresh: bool
    lawless: tuple[Window, ...]
    strange: tuple[Window, ...]
    extremes: tuple[Window, ...]
    experience: Experience


def diagnose(outlook: Outlook, seen: Steps, *, rewire: bool, stopped: HasStopped | None) -> Diagnosis | None:
    """None if no step breaks the original. Without `stopped`, every step since the first that did counts."""
    if not seen.failed.any():
        return None
    steps = seen[int(seen.failed.argmax()) :]
    kinds = Kinds(outlook, steps, seen, rewire=rewire)
    best = shortest(kinds, 0)
    best = best if stopped is None else _since_change(best)
    since = int(steps.time[best.part.argmax()])
    if stopped is not None and (start := _after_those_over(best, stopped)):
        best = shortest(kinds, start)
    start = int(best.part.argmax())
    likelihood = best.weights * best.chances
    acting = np.where(likelihood.any(axis=1), likelihood.argmax(axis=1), best.arriving)
    lawless = (kinds.certain(acting) * kinds.chances).sum(axis=1) == 0
    acted = np.where((acting >= 0) & (acting < len(outlook.codes)), acting, steps.commands[:, 0])
    windows, strange, extremes = (
        tuple(_window(outlook, steps, acted, row) for row in sorted(rows))
        for rows in (
            _distinct(steps, acted, np.flatnonzero(lawless & best.part)),
            _distinct(steps, acted, np.flatnonzero(best.failed)),
            _extremes(steps, acted, np.flatnonzero(best.part & (acted == acting))),
        )
    )
    experience = (
        _experience(outlook, steps[start:], acting[start:]) if windows else Experience(outlook.keys.decode)
    )
    return Diagnosis(tuple(best.faults()), since, start > 0, windows, strange, extremes, experience)


def described(outlook: Outlook, seen: Steps, first: int, *, rewire: bool) -> Description:
    """The shortest description of these steps from number `first` on, and of any failure before."""
    start = min(first, int(seen.failed.argmax())) if seen.failed.any() else first
    return shortest(Kinds(outlook, seen[start:], seen, rewire=rewire), 0)


def _since_change(whole: Description) -> Description:
    """The description from a step on, if it is so much shorter that it pays for itself and for the change."""
    kinds, count = whole.kinds, len(whole.part)
    before, starts = np.concatenate([[0], whole.costs.cumsum()]), set()
    for last in {count // 2} | {last for last in (8, 64) if 4 * last < count} if count > 3 else ():
        tail = shortest(kinds, count - last)
        both = before + np.concatenate([tail.costs[::-1].cumsum()[::-1], [0]])
        if 0 < (start := int(both.argmin())) < count and both[start] + KIND < before[-1]:
            starts.add(start)
    # A change costs twice its place, since the search for one description of all the steps may fall short.
    best, least = whole, whole.length - 2 * (KIND + math.log2(count))
    for start in sorted(starts):
        tail = shortest(kinds, start)
        if (length := shortest(kinds, 0, start).length + tail.length) < least:
            best, least = tail, length
    return best


def _after_those_over(description: Description, stopped: HasStopped) -> int:
    """The step after the last strike of the faults that have stopped, or 0."""
    time, part, start = description.kinds.steps.time, description.part, 0
    records = [(term.struck & part, term.spared) for term in description.terms]
    for struck, spared in (*records, (description.failed, part)):
        if len(strikes := np.flatnonzero(struck)):
            last, pause = int(strikes[-1]), np.diff(time[strikes]).max(initial=0)
            if stopped(int(time[-1] - time[last]), int(spared[last + 1 :].sum()), int(pause)):
                start = max(start, last + 1)
    return start


def _experience(outlook: Outlook, steps: Steps, acting: Integers) -> Experience:
    """A run ends wherever it is not known which action acted."""
    experience, keys, following = Experience(outlook.keys.decode), list[int](), (0, 0)
    for row in steps.order.argsort():
        (before, after), number = steps.packed[row], int(steps.number[row])
        if 0 <= acting[row] < len(outlook.codes):
            if (number - 1, before) != following:
                experience.add(following[0] - len(keys), [*keys, outlook.to_keys(following[1])] * bool(keys))
                keys = []
            keys.append(outlook.to_keys(before & ~outlook.outputs | outlook.codes[acting[row]]))
            following = number, after
    experience.add(following[0] - len(keys), [*keys, outlook.to_keys(following[1])] * bool(keys))
    return experience


def _distinct(steps: Steps, acted: Integers, rows: Integers) -> list[int]:
    """One row for each way in which an action missed its successors, the furthest ones if there are many."""
    rows = rows[::-1]
    target, low, high = steps.target[rows], steps.low[rows, acted[rows]], steps.high[rows, acted[rows]]
    missed, heading = target - np.clip(target, low, high), np.sign(low + high - 2 * steps.source[rows])
    ways = np.unique(np.column_stack([acted[rows], missed, heading]), axis=0, return_index=True)[1]
    return [int(rows[at]) for at in sorted(ways, key=lambda at: -abs(missed[at]).sum())[:_MOST_WINDOWS]]


def _extremes(steps: Steps, acted: Integers, rows: Integers) -> set[int]:
    found: set[int] = set()
    for action in np.unique(acted[rows]):
        own = rows[acted[rows] == action]
        found.update(own[(steps.target[own] - steps.low[own, action]).argmin(axis=0)].tolist())
        found.update(own[(steps.target[own] - steps.high[own, action]).argmax(axis=0)].tolist())
    return found


def _window(outlook: Outlook, steps: Steps, acted: Integers, row: int) -> Window:
    layout, (before, after) = outlook.layout, steps.packed[row]
    source = layout.unpack(before & ~outlook.outputs | outlook.codes[acted[row]])
    return Window(int(steps.number[row]), (source, layout.unpack(after, layout.inputs.names)))
