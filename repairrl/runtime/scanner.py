"""A monitor of whole recorded episodes, which may have gaps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from repairrl.runtime.belief import Belief
from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.diagrams import ANY, Choices
from repairrl.runtime.labels import Labels, flattened
from repairrl.runtime.memo import remember
from repairrl.runtime.monitor import Gap, Monitor
from repairrl.runtime.uncertainty import with_echoes
from repairrl.runtime.violation import Violation
from repairrl.variables import Window


class Scanner(Monitor):
    """It builds a `Violation` only for the findings asked for. `missing` counts the readings that were.

    After a gap, and where the possible states are too many to list, a `Belief` holds them as a diagram.
    """

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._skipped = self._fitting_from = self._unseen = self.missing = 0
        self._doubting = False
        self._admitted: dict[int, tuple[int, Choices]] = {}

    def findings(self, episode: Iterable[Labels | Gap]) -> Iterator[Finding]:
        """Each finding of the episode. The state before a gap or the end may hold inputs alone."""
        self.reset()
        self._skipped, self._fitting_from, self._doubting = 0, 0, False
        take, last = self._take, None
        for state in episode:
            if isinstance(state, Gap):
                yield from self._take_last(last)
                self._skip(state)
                last = None
                continue
            if last is not None and (found := take(last)):
                yield from found
            last = state
        yield from self._take_last(last)

    @cached_property
    def _belief(self) -> Belief:
        return Belief(self._checker)

    def _skip(self, gap: Gap) -> None:
        self._skipped = gap.step - self.seen
        self.reset()
        self.steps, self._doubting = gap.step, True
        self._become_unsure()
        self._belief.forget()

    def _read(self, labels: Labels) -> int:
        """The reading of the next state, which is observed unless it is in doubt."""
        reading = self._sets.reader.read(labels)
        if missing := reading >> self._width:
            self.missing += len(self._sets.reader.names(missing))
        if not self._doubting and self._estimate(reading).is_lost:
            self._doubting, self._observed = True, None
            self._belief.start_from(self._become_unsure().befores)
        return reading

    def _take_unsure(self, labels: Labels) -> tuple[Finding, ...]:
        outputs, unseen = self._outputs(labels)
        reading = self._read(labels)
        if not self._doubting:
            return self._complete(outputs, unseen)
        self._unseen = unseen.free
        step, findings = self._follow(reading, outputs, unseen.free)
        self._advance(state := step & self._checker.layout.everything)
        self._missing = (*self._missing[1:], reading >> self._width)
        if not self._missing[-1] and self._belief.settled:
            reader = self._sets.reader
            stuck = sum(axis.field for axis in reader.axes if axis.sensor.sticks)
            self._possible = self._sets.estimator.around(state, reading | stuck << self._width)
            self._doubting, self._reported = self._possible.befores is None, [f.check.name for f in findings]
            if not self._doubting:
                self._settle()
        return findings

    def _follow(self, reading: int, outputs: int, unseen: int) -> tuple[int, tuple[Finding, ...]]:
        """Take a state while the memory is in doubt. The step that it gives has the inputs as read."""
        unsure, within = self._admitted.get(reading) or remember(
            self._admitted, reading, self._admit(reading)
        )
        known, is_unsure = reading & self._checker.layout.everything, unsure or self._missing[-1]
        step, findings = self._belief.follow(known & ~unsure | outputs, unseen | unsure, within)
        if is_unsure:
            findings = with_echoes(findings, self._reported)
        self._reported, self._witness = [finding.check.name for finding in findings], None
        # The last state gets the memory that this step was judged by. That of older ones may not fit it.
        if (last := self.states[-1]) is not None:
            free = self._checker.layout.inputs.free
            self.states = (*self.states[:-1], last & ~free | step >> self._width & free)
        self._fitting_from = self.steps - 1
        return step & ~unsure | known, findings

    def _admit(self, reading: int) -> tuple[int, Choices]:
        """The fields that a reading leaves in doubt, and what they may hold."""
        reader, diagrams, within = self._sets.reader, self._checker.diagrams, ANY
        unread = reading >> self._width
        unread |= sum(axis.field for axis in reader.axes if axis.sensor.outliers or axis.sensor.sticks)
        for field, low, high in reader.spans(reading, unread):
            within = diagrams.both(within, diagrams.between(max(low, 0), min(high, field), field))
        return unread | reader.noisy, within

    def _own_window(self) -> Window:
        window, layout = super()._own_window(), self._checker.layout
        states = (
            state
            if step >= self._fitting_from
            else {n: v for n, v in state.items() if not layout.mask([n]) & self._unseen}
            for step, state in enumerate(window.states, start=self.steps - len(window.states))
        )
        return Window(window.step, tuple(states))

    def _take_last(self, last: Labels | None) -> Sequence[Finding]:
        if last is None:
            return ()
        checker, layout = self._checker, self._checker.layout
        outputs = set(layout.owned_by("sys"))
        if not outputs or not outputs.isdisjoint(flattened(last, layout.variables)):
            return self._take(last)
        unset = layout.mask(outputs)
        if (step := self._exact_step(last)) is not None:
            self._observed = step
            return [*checker.on_inputs(step), *checker.on_final(step, unset)]
        self._reading = reading = self._read(last)
        if not self._doubting:
            found = self._sets.on_final(self._become_unsure(), self._estimate(reading), unset)
            return with_echoes(found, self._reported)
        step, findings = self._follow(reading, 0, layout.inputs.free)
        self._observed = step = step & ~layout.inputs.free
        unavoidable = [finding.check for finding in checker.on_final(step, unset)]
        return [f for f in findings if f.side == "assumption" or f.check in unavoidable]

    @property
    def seen(self) -> int:
        """The number of states so far, with one that has inputs alone."""
        return self.steps - self._skipped + (self._observed is not None)

    def violation(self, finding: Finding) -> Violation:
        """The violation for the finding that was yielded last."""
        if self._observed is None:
            return self._on_last_state([finding])[0]
        return self._on_inputs([finding], self._observed)[0]

    def witness(self, window: Window) -> Window:
        """That violation's window, with the true states behind its readings that come nearest to lawful."""
        if self._witness is None or not self._checker.tables.sensors:
            return window
        layout, (*earlier, last) = self._checker.layout, window.states
        if earlier:
            earlier[-1] = layout.unpack(self._witness >> self._width)
        return Window(window.step, (*earlier, {**last, **layout.unpack(self._witness, layout.inputs.names)}))
