"""A monitor alone: it watches inputs and outputs, and decides nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from repairrl.errors import InputError
from repairrl.migrations import pickles
from repairrl.runtime.belief import Belief
from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.diagrams import NONE, Choices, least
from repairrl.runtime.labels import Labels, Packer, flattened
from repairrl.runtime.memo import remember
from repairrl.runtime.violation import Violation
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.runtime.shield import Shield

_Outcome = tuple[int, tuple[Finding, ...]]
"""A completed state, and what the step to it broke."""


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


class _LabelReader:
    """Reads labels that have the same keys as these, and works out the variables that they lack."""

    def __init__(self, checker: Checker, labels: Labels, *, inputs: bool) -> None:
        layout = checker.layout
        given = flattened(labels, layout.variables)
        names = [n for n, v in layout.variables.items() if (inputs if v.owner == "env" else n in given)]
        packer = Packer(layout, names)
        self.keys = dict.fromkeys(labels).keys()
        self.pack, self.recall = packer.pack, packer.recall
        self.outcomes: dict[int, _Outcome] = {}
        self._checker = checker
        self.free = packer.free & layout.inputs.free
        self._compliant = checker.compliant(self.free)
        self._least: dict[Choices, int] = {}

    def fits(self, labels: Labels) -> bool:
        try:
            return labels.keys() == self.keys
        except AttributeError:
            return False

    def complete(self, step: int) -> _Outcome:
        """Work out an outcome that `outcomes` lacks."""
        choices = self._compliant.at(step)
        if choices is NONE:
            whole = self._checker.complete(step, self.free)
            findings = tuple(self._checker.on_state(whole))
        else:
            chosen = self._least.get(choices)
            whole = step | (remember(self._least, choices, least(choices)) if chosen is None else chosen)
            findings = self._checker.of_dynamics(step)
        return remember(self.outcomes, step, (whole & self._checker.layout.everything, findings))


class Monitor(RecentStates):
    """Follows one episode at a time, and reports each formula at the first step that rules it out.

    Get one from `Shield.monitor`. Call `step` with each whole state, or `observe` and then `commit`. The
    monitor works out auxiliary variables, and any system variables that it is not shown, so as to keep the
    guarantees.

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
        self._state_reader: _LabelReader | None = None
        self._output_reader: _LabelReader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        made = (type(self), (self._checker,)) if self.shield is None else (self.shield.monitor, ())
        return *made, (pickles.VERSION, *((each.steps, each.states, each._observed) for each in self._all()))

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(vars(state["_judge"].monitor()))
        for each, memory in zip(self._all(), pickles.current(state, pickles.monitor), strict=True):
            each.steps, each.states, each._observed = memory
            if each.states[-1] is not None:
                each._before = each.states[-1] << each._width

    def _all(self) -> list[Monitor]:
        return [self]

    def reset(self) -> None:
        """Begin a new episode."""
        self._restart()
        self._observed = None

    def observe(self, inputs: Labels) -> tuple[Violation, ...]:
        """Check a step's inputs. The episode does not advance until `commit`.

        Args:
            inputs: The value of each `env` variable.

        Returns:
            The assumptions that these inputs break, whatever the outputs.
        """
        self._observed = None
        self._observed = step = self._before | self._checker.layout.inputs.pack(inputs)
        findings = self._checker.on_inputs(step)
        return self._on_inputs(findings, step) if findings else ()

    def commit(self, outputs: Labels) -> tuple[Violation, ...]:
        """Complete the observed step.

        Args:
            outputs: The values of the `sys` variables.

        Returns:
            What the step broke, beyond what `observe` reported.

        Raises:
            InputError: No step has been observed, or a value is outside its range.
        """
        observed, reader = self._observed, self._output_reader
        if observed is None:
            raise InputError("Call observe() with the step's inputs first.")
        if reader is None or not reader.fits(outputs):
            reader = self._output_reader = _LabelReader(self._checker, outputs, inputs=False)
        step = observed | reader.pack(outputs)
        state, findings = reader.outcomes.get(step) or reader.complete(step)
        self._observed = None
        self._advance(state)
        return self._on_last_state(findings, self._checker.on_inputs(observed)) if findings else ()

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
            if reader is None or not reader.fits(labels):
                reader = self._state_reader = _LabelReader(self._checker, labels, inputs=True)
            bits = reader.pack(labels)
        step = self._before | bits
        state, findings = reader.outcomes.get(step) or reader.complete(step)
        self._observed = None
        self._advance(state)
        return findings


@dataclass(frozen=True, slots=True)
class Gap:
    """Stands among an episode's states where steps are missing. The next state is number `step`, from 1."""

    step: int


class RepairedMonitor(Monitor):
    """A repaired shield's monitor, which leaves the guarantees to the `original` shield's."""

    def __init__(self, checker: Checker, window: Window, original: Monitor) -> None:
        super().__init__(checker, window)
        self._original = original

    def _all(self) -> list[Monitor]:
        return [self, self._original]

    def reset(self) -> None:
        super().reset()
        self._original.reset()

    def observe(self, inputs: Labels) -> tuple[Violation, ...]:
        return _by_side(super().observe(inputs), self._original.observe(inputs))

    def commit(self, outputs: Labels) -> tuple[Violation, ...]:
        return _by_side(super().commit(outputs), self._original.commit(outputs))

    def step(self, state: Labels) -> tuple[Violation, ...]:
        return _by_side(super().step(state), self._original.step(state))


def _by_side(own: Iterable[Violation], original: Iterable[Violation]) -> tuple[Violation, ...]:
    return (*(v for v in own if v.side == "assumption"), *(v for v in original if v.side == "guarantee"))


class Scanner(Monitor):
    """A monitor for whole recorded episodes. It builds a `Violation` only for the findings asked for."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._skipped = self._fitting_from = 0
        self._doubting = False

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
            if last is not None and (found := self._doubt(last) if self._doubting else take(last)):
                yield from found
            last = state
        yield from self._take_last(last)

    @cached_property
    def _belief(self) -> Belief:
        return Belief(self._checker)

    def _skip(self, gap: Gap) -> None:
        self._skipped = gap.step - self.seen
        self.steps, self.states, self._observed, self._doubting = gap.step, (None, None, None), None, True
        self._belief.forget()

    def _doubt(self, labels: Labels) -> tuple[Finding, ...]:
        """Take a state while the memory is in doubt."""
        layout, reader = self._checker.layout, self._state_reader
        if reader is None or not reader.fits(labels):
            reader = self._state_reader = _LabelReader(self._checker, labels, inputs=True)
        step, findings = self._belief.follow(reader.pack(labels), reader.free)
        self._revise(step)
        self._advance(step & layout.everything)
        self._doubting = not self._belief.settled
        return findings

    def _revise(self, step: int) -> None:
        """Give the last state the memory that this step was judged by. That of older ones may not fit it."""
        if self.states[-1] is not None:
            self.states = (*self.states[:-1], step >> self._width)
        self._fitting_from = self.steps - 1

    def _own_window(self) -> Window:
        window, layout = super()._own_window(), self._checker.layout
        free = self._state_reader.free if self._state_reader else 0
        states = (
            state
            if step >= self._fitting_from
            else {n: v for n, v in state.items() if not layout.mask([n]) & free}
            for step, state in enumerate(window.states, start=self.steps - len(window.states))
        )
        return Window(window.step, tuple(states))

    def _take_last(self, last: Labels | None) -> Sequence[Finding]:
        if last is None:
            return ()
        layout = self._checker.layout
        outputs = set(layout.owned_by("sys"))
        if not outputs or not outputs.isdisjoint(flattened(last, layout.variables)):
            return self._doubt(last) if self._doubting else self._take(last)
        checker, inputs, unset = self._checker, layout.inputs.pack(last), layout.mask(outputs)
        if not self._doubting:
            self._observed = step = self._before | inputs
            return [*checker.on_inputs(step), *checker.on_final(step, unset)]
        step, findings = self._belief.follow(inputs, layout.inputs.free)
        self._revise(step)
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
