"""A monitor alone: it watches inputs and outputs, and decides nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from repairrl.errors import InputError
from repairrl.migrations import pickles
from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.completion import Completer
from repairrl.runtime.estimator import Estimate, Possible
from repairrl.runtime.labels import Labels
from repairrl.runtime.readings import MISSING
from repairrl.runtime.uncertainty import SetChecker, Verdict, with_echoes
from repairrl.runtime.violation import Violation
from repairrl.variables import State, Value, Window

if TYPE_CHECKING:
    from repairrl.runtime.shield import Shield


class RecentStates:
    """The last three completed states. `steps` counts all the completed ones."""

    def __init__(self, checker: Checker, window: Window | None = None) -> None:
        self._checker = checker
        self._width = checker.layout.width
        self._restart()
        if window is not None and window.states:
            self._replay(window)

    def _restart(self) -> None:
        self.steps = 0
        self.states: tuple[int | None, ...] = (None, None, None)
        self._before = self._checker.layout.first

    def _replay(self, window: Window) -> None:
        """Variables that the window lacks take the values they would have if the episode began with it."""
        if window.step + 1 < len(window.states):
            raise InputError(
                f"A window that ends at step {window.step} cannot hold {len(window.states)} states."
            )
        layout = self._checker.layout
        for labels in window.states:
            bits, free = layout.pack_known(labels)
            state = self._checker.complete(self._before | layout.inputs.pack(labels) | bits, free)
            self._advance(state & layout.everything)
        self.steps = window.step + 1

    def _advance(self, state: int) -> None:
        _, older, old = self.states
        self.states = (older, old, state)
        self._before = state << self._width
        self.steps += 1

    def window(self) -> Window:
        """The last completed states, at most three, with their auxiliary variables."""
        return self._own_window()

    def _own_window(self) -> Window:
        unpack = self._checker.layout.unpack
        return Window(self.steps - 1, tuple(unpack(state) for state in self.states if state is not None))

    def _on_inputs(self, findings: Iterable[Finding], step: int) -> tuple[Violation, ...]:
        layout = self._checker.layout
        states = (*self._own_window().states[-2:], layout.unpack(step, layout.inputs.names))
        return self._checker.violations(findings, Window(self.steps, states))

    def _on_last_state(
        self, findings: Iterable[Finding], reported: Iterable[Finding] = ()
    ) -> tuple[Violation, ...]:
        """The findings of the step just completed, less those that its inputs were already blamed for."""
        names = {finding.check.name for finding in reported}
        new = [finding for finding in findings if finding.check.name not in names]
        return self._checker.violations(new, self._own_window()) if new else ()


def packed_states(checker: Checker, window: Window) -> tuple[int | None, ...]:
    """The window's last three states. None stands for a step before the start of the episode."""
    return RecentStates(checker, window).states


class Monitor(RecentStates):
    """Follows one episode at a time, and reports each formula at the first step that rules it out.

    Get one from `Shield.monitor`. Call `step` with each whole state, or `observe` and then `commit`. The
    monitor works out auxiliary variables, and any system variables that it is not shown, so as to keep the
    guarantees. Where a sensor errs or a reading is missing, an assumption is broken when no true state is
    left, and a guarantee when it fails in every one.

    Attributes:
        shield: The shield that it came from.

    Examples:
        >>> import repairrl
        >>> shield = repairrl.synthesize("examples/lake.spectra")
        >>> [violation.name for violation in shield.monitor().step({"row": 0, "col": 2, "move": "UP"})]
        ['start']
    """

    def __init__(self, checker: Checker, window: Window | None = None) -> None:
        super().__init__(checker, window)
        self.shield: Shield | None = None
        self._observed: int | None = None
        self._state_reader: Completer | None = None
        self._spare_reader: Completer | None = None
        self._output_reader: Completer | None = None
        # While the true state is not known: what is possible, the fields that the last three states lacked,
        # the formulas reported on the last, the observed reading, and the step that a violation was found on.
        self._possible: Possible | None = None
        self._missing: tuple[int, ...] = (0, 0, 0)
        self._reported: Sequence[str] | None = None
        self._reading = 0
        self._witness: int | None = None
        last, state = window.states[-1] if window and window.states else {}, self.states[-1]
        if state is not None and (checker.tables.sensors or any(name.startswith(MISSING) for name in last)):
            reading = self._sets.reader.read_marked(last)
            self._possible = self._sets.estimator.around(state, reading)
            self._missing = (0, 0, reading >> self._width)
        elif checker.tables.sensors:
            self._become_unsure()

    @cached_property
    def _sets(self) -> SetChecker:
        return SetChecker(self._checker)

    def __reduce__(self) -> tuple[Any, ...]:
        made = (type(self), (self._checker,)) if self.shield is None else (self.shield.monitor, ())
        return *made, (pickles.VERSION, *(each._memory() for each in self._all()))

    def _memory(self) -> tuple[Any, ...]:
        unsure = self._possible and (tuple(self._possible), self._missing, self._reported, self._reading)
        return self.steps, self.states, self._observed, *(unsure or ())

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(vars(state["_judge"].monitor()))
        for each, memory in zip(self._all(), pickles.current(state, pickles.monitor), strict=True):
            each.steps, each.states, each._observed, *unsure = memory
            if unsure:
                each._possible = Possible(*unsure[0])
                each._missing, each._reported, each._reading = unsure[1:]
            if each.states[-1] is not None:
                each._before = each.states[-1] << each._width

    def _all(self) -> list[Monitor]:
        return [self]

    def reset(self) -> None:
        """Begin a new episode."""
        self._restart()
        self._observed = self._possible = None
        self._missing = (0, 0, 0)
        if self._checker.tables.sensors:
            self._become_unsure()

    def window(self) -> Window:
        """The last completed states as they were read, at most three, with their auxiliary variables."""
        return self._marked(self._own_window(), self._missing)

    def observe(self, inputs: Labels) -> tuple[Violation, ...]:
        """Check a step's inputs. The episode does not advance until `commit`.

        Args:
            inputs: The value of each `env` variable, or None or NaN if its reading is missing.

        Returns:
            The assumptions that these inputs break, whatever the outputs.
        """
        self._observed = None
        self._observed = step = self._exact_step(inputs)
        if step is None:
            estimate = self._estimate(self._sets.reader.read(inputs))
            step, findings = self._before | estimate.inputs, with_echoes(estimate.findings, self._reported)
        else:
            findings = self._checker.on_inputs(step)
        return self._on_inputs(findings, step) if findings else ()

    def _exact_step(self, inputs: Labels) -> int | None:
        try:
            return None if self._possible else self._before | self._checker.layout.inputs.pack(inputs)
        except InputError:
            return None

    def commit(self, outputs: Labels) -> tuple[Violation, ...]:
        """Complete the observed step.

        Args:
            outputs: The values of the `sys` variables.

        Returns:
            What the step broke, beyond what `observe` reported.

        Raises:
            InputError: No step has been observed, or a value is outside its range.
        """
        if (observed := self._observed) is None:
            raise InputError("Call observe() with the step's inputs first.")
        bits, reader = self._outputs(outputs)
        if self._possible is not None:
            reported = self._estimate(self._reading).findings
            return self._on_last_state(self._complete(bits, reader), reported)
        step = observed | bits
        state, findings = reader.outcomes.get(step) or reader.complete(step)
        self._observed = None
        self._advance(state)
        return self._on_last_state(findings, self._checker.on_inputs(observed)) if findings else ()

    def _outputs(self, labels: Labels) -> tuple[int, Completer]:
        reader = self._output_reader
        if reader is None or not reader.fits(labels):
            reader = self._output_reader = Completer(self._checker, labels, inputs=False)
        return reader.pack(labels), reader

    def step(self, state: Labels) -> tuple[Violation, ...]:
        """Take one whole state.

        Args:
            state: The values of the `env` and `sys` variables.

        Returns:
            The assumptions and guarantees that it broke.
        """
        findings = self._take(state)
        return self._on_last_state(findings) if findings else ()

    def _take(self, labels: Labels) -> tuple[Finding, ...]:
        reader = self._state_reader
        bits = None if reader is None else reader.recall(labels)
        if reader is None or bits is None:
            if self._possible is not None:
                return self._take_unsure(labels)
            if reader is None or not reader.fits(labels):
                reader = self._state_reader = Completer(self._checker, labels, inputs=True)
            try:
                bits = reader.pack(labels)
            except InputError:
                bits = None
            if bits is None:
                return self._take_unsure(labels)
        step = self._before | bits
        state, findings = reader.outcomes.get(step) or reader.complete(step)
        self._observed = None
        self._advance(state)
        return findings

    # While the true state is not known

    def _become_unsure(self) -> Possible:
        """With no reader of whole states, `_take` needs no other test. It is put aside with its caches."""
        if self._possible is None:
            self._possible, self._reported = Possible(frozenset([self._before])), None
            self._state_reader, self._spare_reader = None, self._state_reader or self._spare_reader
        return self._possible

    def _settle(self) -> None:
        """Go on exactly, if one state is left and the last three were read whole."""
        befores = self._possible and self._possible.befores
        if befores and len(befores) == 1 and not (self._checker.tables.sensors or any(self._missing)):
            self._possible, self._state_reader, (self._before,) = None, self._spare_reader, befores
            self.states = (*self.states[:2], self._before >> self._width)

    def _estimate(self, reading: int) -> Estimate:
        estimate = self._sets.estimator.observe(self._become_unsure(), reading)
        self._reading, self._observed, self._witness = reading, self._before | estimate.inputs, estimate.miss
        self._estimated = estimate
        return estimate

    def _take_unsure(self, labels: Labels) -> tuple[Finding, ...]:
        outputs = self._outputs(labels)
        self._estimate(self._sets.reader.read(labels))
        return self._complete(*outputs)

    def _complete(self, outputs: int, unseen: Completer) -> tuple[Finding, ...]:
        possible, estimate = self._become_unsure(), self._estimated
        verdict = self._sets.on_outputs(possible, estimate, outputs, unseen)
        findings = self._go_on(possible, estimate, verdict)
        self._settle()
        return findings

    def _go_on(self, possible: Possible, estimate: Estimate, verdict: Verdict) -> tuple[Finding, ...]:
        self._possible = self._sets.estimator.after(possible, estimate, verdict.befores)
        self._observed, self._missing = None, (*self._missing[1:], estimate.missing)
        self._advance(verdict.rest | estimate.inputs)
        findings = verdict.findings and with_echoes(verdict.findings, self._reported)
        self._reported = [finding.check.name for finding in findings] if findings else ()
        return findings

    def _marked(self, window: Window, missing: Sequence[int]) -> Window:
        if not any(missing):
            return window
        pairs = zip(window.states, missing[len(missing) - len(window.states) :], strict=True)
        names = self._sets.reader.names
        return Window(window.step, tuple({**s, **{MISSING + n: True for n in names(m)}} for s, m in pairs))

    def _on_inputs(self, findings: Iterable[Finding], step: int) -> tuple[Violation, ...]:
        missing = (*self._missing[1:], self._reading >> self._width) if self._possible else ()
        return self._unguessed(super()._on_inputs(findings, step), missing)

    def _on_last_state(
        self, findings: Iterable[Finding], reported: Iterable[Finding] = ()
    ) -> tuple[Violation, ...]:
        return self._unguessed(super()._on_last_state(findings, reported), self._missing)

    def _unguessed(self, violations: tuple[Violation, ...], missing: Sequence[int]) -> tuple[Violation, ...]:
        """With a mark on each missing reading in their windows, and without its guess among their values."""
        if not violations or not any(missing):
            return violations
        window, (before, now) = self._marked(violations[0].window, missing), missing[-2:]
        names = self._sets.reader.names

        def read(values: State) -> dict[str, Value]:
            spans_two = any(key.startswith("next(") for key in values)
            guessed = [*names(before if spans_two else now), *(f"next({name})" for name in names(now))]
            return {key: value for key, value in values.items() if key not in guessed}

        return tuple(replace(each, window=window, values=read(each.values)) for each in violations)


@dataclass(frozen=True, slots=True)
class Gap:
    """Stands among an episode's states where steps are missing. The next state is number `step`, from 1."""

    step: int
