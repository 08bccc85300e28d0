"""A short way for sets whose states differ only in one noisy input, with no gap. It holds no episode.

Such an *interval* is its least and its greatest state. Neighbouring states mostly move alike and get the
same answer, so a step costs as much as there are *runs* of like states in it, however many states those have.
Where the short way does not lead on, it gives None, and the tracker decides on the whole set.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Generic, TypeVar

from repairrl.runtime.actions import ActionSet
from repairrl.runtime.decision import Decision, with_details
from repairrl.runtime.diagrams import NONE
from repairrl.runtime.estimator import StateSet
from repairrl.runtime.memo import LIMIT
from repairrl.runtime.readings import Axis, Reader
from repairrl.variables import Value

if TYPE_CHECKING:
    from repairrl.runtime.tracker import Tracker

V = TypeVar("V")

Interval = tuple[int, int]
Observed = tuple[ActionSet, Decision, int, int, tuple[ActionSet, ...]]
"""What is allowed, the decision with its bounds, the least and the greatest state, and their answers."""

_Joined = tuple[ActionSet | None, tuple[ActionSet, ...]]

_UNKNOWN = -1, None
_MOST_CACHED = 1 << 17


class Runs(Generic[V]):
    """A function's values, found as needed. `known` has each with a point up to which it stays the same."""

    def __init__(self, function: Callable[[int], V], unit: int) -> None:
        self._function, self._unit = function, unit
        self.known: dict[int, tuple[int, V]] = {}

    def across(self, low: int, high: int) -> Iterator[tuple[int, int, V]]:
        """The first point, the last and the value of each run between these points."""
        while low <= high:
            (end, value), passed = self._at(low), [low]
            while end < high and (following := self._at(end + self._unit))[1] == value:
                passed.append(end + self._unit)
                end = following[0]
            self.known.update(dict.fromkeys(passed, (end, value)))
            yield low, min(end, high), value
            low = end + self._unit

    def _at(self, point: int) -> tuple[int, V]:
        return self.known.get(point) or self.known.setdefault(point, (point, self._function(point)))


class Intervals:
    """For the only input that errs, if no decision reads its value on the step before."""

    def __init__(self, tracker: Tracker, axis: Axis) -> None:
        self._tracker, self._name = tracker, axis.variable.name
        self._width = tracker.reader.layout.width
        self._field, self._others = axis.field, ~axis.field
        self._unit, self._reach = 1 << axis.offset, axis.reach << axis.offset
        self._looks_ahead = tracker.looks_ahead
        self._cell = lru_cache(LIMIT)(partial(_cell, tracker.reader, axis))
        self._forget()

    def _forget(self) -> None:
        """The caches go together, since `_steps` must have a step into every state that they lead to."""
        self._steps: dict[int, int] = {}
        self._moves = Runs(self._move, self._unit << self._width)
        self._answers = Runs(self._answer, self._unit)
        self._following, self._join = lru_cache(LIMIT)(self._successors), lru_cache(LIMIT)(self._across)

    def of(self, states: Collection[int]) -> Interval | None:
        """These distinct states as an interval, if they are one."""
        low, high = min(states), max(states)
        is_whole = high - low == (len(states) - 1) * self._unit
        return (low, high) if is_whole and not any((each ^ low) & self._others for each in states) else None

    def states(self, interval: Interval) -> range:
        return range(interval[0], interval[1] + 1, self._unit)

    def observe(self, interval: Interval, reading: int) -> Observed | None:
        """The winning answer to a whole reading after these completed states."""
        (low, high), field, exact = interval, self._field, reading & self._others
        end, move = self._moves.known.get(low << self._width | exact, _UNKNOWN)
        if move and end >> self._width >= high:
            low, high = low + move[0], high + move[1]
        elif following := self._following(low, high, exact):
            low, high = following
        else:
            return None
        as_read = low & self._others | reading & field
        if low < (least := as_read - self._reach):
            low = least
        if high > (most := as_read + self._reach):
            high = most
        if low > high:
            return None
        end, joined = self._answers.known.get(low, _UNKNOWN)
        if joined is None or end < high or self._looks_ahead:
            joined = self._join(low, high)
        allowed, answers = joined
        if allowed is None:
            return None
        bounds = {self._name: (self._cell(low & field)[0], self._cell(high & field)[1])}
        return allowed, with_details(allowed.decision, {"bounds": bounds}), low, high, answers

    def _move(self, step: int) -> Interval | tuple[()] | None:
        """From a state to its least and its greatest successor. None if those are no interval, () if none."""
        if not (steps := self._tracker.estimator.successors(step)):
            return None if steps is None else ()
        self._steps |= steps
        state, found = step >> self._width, self.of(steps)
        return found and (found[0] - state, found[1] - state)

    def _successors(self, low: int, high: int, exact: int) -> Interval | None:
        """The successors that have these exact inputs."""
        if len(self._steps) + len(self._moves.known) > _MOST_CACHED:
            self._forget()
        width, found = self._width, None
        for first, last, move in self._moves.across(low << width | exact, high << width | exact):
            if move is None:
                return None
            if move:
                least, most = (first >> width) + move[0], (last >> width) + move[1]
                if found is not None:
                    if least > found[1] + self._unit or most < found[0] - self._unit:
                        return None
                    least, most = min(least, found[0]), max(most, found[1])
                found = least, most
        return found

    def _answer(self, key: int) -> _Joined:
        return self._together((self._tracker.answer(key, self._steps[key])[1],))

    def _together(self, answers: tuple[ActionSet, ...]) -> _Joined:
        choices, winning = self._tracker.common(answers)
        return self._tracker.shared(choices, True) if winning else None, answers

    def _across(self, low: int, high: int) -> _Joined:
        tracker = self._tracker
        allowed, answers = self._together(tuple({run[1][0] for *_, run in self._answers.across(low, high)}))
        if allowed is not None and self._looks_ahead:
            steps = {each: self._steps[each] for each in self.states((low, high))}
            ahead = tracker.corridors.allowed(StateSet(steps, tracker.reader), allowed.choices)
            allowed = None if ahead is NONE else tracker.shared(ahead, True)
        return allowed, answers


def _cell(reader: Reader, axis: Axis, bits: int) -> tuple[Value, Value]:
    return reader.bounds(reader.hull([bits]), axis.field)[axis.variable.name]
