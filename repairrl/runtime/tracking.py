"""One episode's part in which the true state is not known: its sensors err, or a reading was missing."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from repairrl.runtime.actions import ActionSet
from repairrl.runtime.estimator import Estimate, Possible
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.intervals import Interval, Observed
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.readings import MISSING
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tracker import Answers
from repairrl.variables import State, Window

LONGEST_PAST = 64
"""Another version works out what is possible from so many of the latest readings."""


class Tracking:
    """`history` has the latest completed states as they were read, each with the fields that were missing.

    While the possible states are an interval, `possible` and `estimate` are worked out only if asked for.
    """

    _possible: Possible | None
    _interval: Interval | None
    _observed: Observed | None

    def __init__(
        self, strategy: Strategy, possible: Possible, history: Iterable[tuple[int, int]] = ()
    ) -> None:
        self._strategy, self._tracker = strategy, strategy.tracker
        self._estimator, self._layout = strategy.tracker.estimator, strategy.checker.layout
        self._filter = strategy.filter if isinstance(strategy.filter, FilterWithMemory) else None
        self.history = deque(history, LONGEST_PAST)
        self.reading: int | None = None
        self._answers: Answers = ()
        self._verdicts: list[Any] = []
        self._estimate: Estimate | None = None
        self._intervals = strategy.tracker.intervals
        self.possible = possible

    @property
    def possible(self) -> Possible:
        if self._possible is None:
            assert self._intervals is not None and self._interval is not None
            befores = self._tracker.befores(self._intervals.states(self._interval))
            inputs = self._layout.everything ^ self._layout.inputs.free
            self._possible = Possible(befores, self.history[-1][0] & inputs)
        return self._possible

    @possible.setter
    def possible(self, possible: Possible) -> None:
        self._possible, self._interval, self._observed = possible, self._as_interval(possible.befores), None

    def _as_interval(self, befores: frozenset[int] | None) -> Interval | None:
        if self._intervals is None or not befores:
            return None
        return self._intervals.of([before >> self._layout.width for before in befores])

    @property
    def estimate(self) -> Estimate:
        """Of the observed step."""
        if self._estimate is None:
            assert self.reading is not None
            self._estimate = self._estimator.observe(self.possible, self.reading)
        return self._estimate

    @classmethod
    def after(cls, strategy: Strategy, states: Sequence[int | None]) -> Tracking:
        """From these states, which are known exactly. None stands for a step before the start."""
        tracker, last = strategy.tracker, states[-1]
        possible = tracker.estimator.start if last is None else Possible(tracker.befores([last]))
        return cls(strategy, possible, ((state, 0) for state in states if state is not None))

    @classmethod
    def replaying(cls, strategy: Strategy, window: Window, last: int | None, memory: Any) -> Tracking:
        """From the readings of a window. The advisers' memory is that of its `last` packed state."""
        tracking, layout, states = cls.after(strategy, [None]), strategy.checker.layout, window.states
        if states and window.step >= len(states):
            first = packed_states(strategy.checker, Window(0, states[:1]))[-1] or 0
            reading = strategy.tracker.reader.read_marked(states[0])
            # A repair finds that a sensor sticks within a few steps of the last fresh reading.
            is_fresh = bool(strategy.judges) and len(states) < LONGEST_PAST
            tracking.possible = strategy.tracker.estimator.around(first, reading, is_fresh=is_fresh)
            tracking.history.append((first, reading >> layout.width))
            states = states[1:]
        for step, state in enumerate(states, window.step + 1 - len(states)):
            tracking.observe(strategy.tracker.reader.read_marked(state), step, memory)
            tracking.commit(strategy.outputs.pack(state), ())
        if last is not None and (befores := tracking.possible.befores):
            own, advice = layout.everything << layout.width, (last & ~layout.everything) << layout.width
            tracking.possible = tracking.possible._replace(
                befores=frozenset(b & own | advice for b in befores)
            )
        return tracking

    @property
    def memory(self) -> tuple[Any, ...]:
        return tuple(self.possible), tuple(self.history), self.reading

    @classmethod
    def restored(cls, strategy: Strategy, memory: tuple[Any, ...]) -> Tracking:
        tracking = cls(strategy, Possible(*memory[0]), memory[1])
        tracking.reading = memory[2]
        return tracking

    @property
    def known(self) -> int | None:
        """The state before, if only one is possible and the last three readings were whole."""
        if len(befores := self.possible.befores or ()) != 1 or any(gap for _, gap in [*self.history][-3:]):
            return None
        return min(befores)

    @property
    def steps(self) -> list[int]:
        """The possible steps into the observed state. There are none to judge if nothing is known."""
        return [] if self.estimate.is_lost else [*self.estimate.states.steps.values()]

    def observe_interval(self, reading: int) -> Observed | None:
        """The short way, for a whole reading. If it gives None, the step is still to `observe`."""
        if self._interval is None or self._intervals is None:
            return None
        self.reading, self._estimate = reading, None
        observed = self._observed = self._intervals.observe(self._interval, reading)
        return observed

    def observe(self, reading: int, steps: int, memory: Any) -> ActionSet:
        """`memory` is the filter's own. The answer's findings are the estimate's."""
        estimate = self._estimate = self._estimator.observe(self.possible, reading)
        self.reading, self._observed = reading, None
        if self._filter is None:
            allowed = self._tracker.decide(estimate)
        else:
            self._answers, self._verdicts, details = self._tracker.observe_each(estimate, steps, memory)
            allowed = self._tracker.joined(estimate, self._answers)
            details = {**details, **(allowed.decision.details or {})}
            allowed = replace(allowed, decision=replace(allowed.decision, details=details))
        return replace(allowed, findings=estimate.findings) if estimate.findings else allowed

    @property
    def answers(self) -> Answers:
        return self._tracker.answers(self.estimate.states) if self._filter is None else self._answers

    @property
    def likely(self) -> tuple[int, ActionSet]:
        """The likeliest step, and its answer."""
        return self._tracker.ranked(self.estimate, self.answers)[0]

    def commit(self, code: int, urgent: tuple[int, ...]) -> tuple[int, Sequence[tuple[int, int]], Any]:
        """Complete every state with these outputs.

        Gives the state as it was read, the whole steps if each of them breaks something, and the filter's
        memory.
        """
        if self._observed is not None and (reading := self.reading) is not None:
            _, _, low, high, alike = self._observed
            chosen = alike[0].settled.get(code)
            if chosen is not None and (len(alike) == 1 or _agree(alike, code, chosen)):
                least = low & self._layout.everything | chosen
                self._interval = least, least + high - low
                self._possible = self._observed = self.reading = None
                self.history.append((state := reading | chosen, 0))
                return state, (), None
        estimate, layout, memory = self.estimate, self._layout, None
        notes, key = estimate.states.notes, (code, urgent) if urgent else code
        if self._filter is not None or (known := notes.get(key)) is None:
            answers = self.answers
            states, is_clean = self._tracker.complete(answers, code, urgent)
            pairs = [] if is_clean else zip(answers, states, strict=True)
            steps = [(step | state & layout.everything, state) for (step, _), state in pairs]
            rest = sorted(states)[len(states) // 2] & ~(layout.everything ^ layout.inputs.free)
            befores = self._tracker.befores(states)
            known = notes[key] = befores, self._as_interval(befores), rest, steps
            if self._filter is not None:
                pending = (each[1] for each in self._verdicts)
                memory = self._filter.weakest([*map(self._filter.commit, pending, states)])
        befores, interval, rest, steps = known
        self._possible = self._estimator.after(self.possible, estimate, befores)
        self._interval, self._observed, self.reading = None if estimate.is_lost else interval, None, None
        self.history.append((state := rest | estimate.inputs, estimate.missing))
        return state, () if estimate.is_lost else steps, memory

    def carried(self, memory: Any) -> Any:
        """What the filter of another version needs. On an observed step, nothing is known to be left."""
        return (
            None if self._filter is None or self.reading is not None else self._filter.carried(memory, None)
        )

    def mask_among(self, available: Sequence[bool]) -> tuple[bool, ...]:
        strategy, own, steps = self._strategy, self._filter, [step for step, _ in self.answers]
        verdicts = (
            [own.widest(*each) for each in self._verdicts] if own else map(strategy.filter.verdict, steps)
        )
        masks = [
            strategy.among(step, verdict, available) for step, verdict in zip(steps, verdicts, strict=True)
        ]
        if self.estimate.is_lost or self._tracker.looks_ahead:
            masks.append(self._tracker.joined(self.estimate, self.answers).decision.mask)
        return tuple(map(all, zip(*masks, strict=True)))

    def past(self, window: Window, *, long: bool) -> Window:
        """The window with a mark on each missing reading and, if `long`, with the states before it."""
        history, count, reader = [*self.history], len(window.states), self._tracker.reader
        earlier = [self._layout.unpack(state) for state, _ in history[: -count or None]] if long else []
        states: list[State] = [*earlier, *window.states]
        for at, (_, missing) in enumerate(reversed(history[-len(states) :]) if states else (), 1):
            if missing:
                states[-at] = {**states[-at], **{MISSING + name: True for name in reader.names(missing)}}
        return Window(window.step, tuple(states))


def _agree(answers: Iterable[ActionSet], code: int, chosen: int) -> bool:
    return all(each.settled.get(code) == chosen for each in answers)


def has_missing(window: Window) -> bool:
    return any(name.startswith(MISSING) for state in window.states for name in state)


def as_read(state: State) -> dict[str, Any]:
    """A window's state as labels, with None for what was missing."""
    return {name: None if MISSING + name in state else value for name, value in state.items()}
