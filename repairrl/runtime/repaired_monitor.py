"""A repaired shield's monitor: the assumptions in force, and the original guarantees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.estimator import Estimate, Possible
from repairrl.runtime.labels import Labels, Transcoder
from repairrl.runtime.monitor import Monitor
from repairrl.runtime.uncertainty import SetChecker, Verdict, of_side
from repairrl.runtime.violation import Violation
from repairrl.variables import Window


class RepairedMonitor(Monitor):
    """It leaves the guarantees to the `original` shield's monitor."""

    def __init__(self, checker: Checker, window: Window, original: Monitor) -> None:
        self._original = original
        super().__init__(checker, window)
        self._steps: tuple[Possible, Estimate, Sequence[int]] | None = None
        theirs, layout = original._checker, checker.layout
        self._inward = Transcoder(layout, theirs.layout, layout.inputs.names)
        before = {
            name
            for check in (*theirs.guarantees, *theirs.definitions)
            if check.reads_next
            for name in check.reads
        }
        self._remembered = theirs.layout.mask(before.intersection(layout.inputs.names))
        if self._possible is not None and (state := original.states[-1]) is not None:
            rest, befores = state & theirs.layout.inputs.free, self._possible.befores
            original._possible = Possible(
                frozenset(
                    (rest | self._inward(each >> self._width)) << original._width
                    for each in befores or [self._before]
                )
            )

    @cached_property
    def _sets(self) -> SetChecker:
        return SetChecker(self._checker, self._original._checker.tables.checks)

    def _all(self) -> list[Monitor]:
        return [self, self._original]

    def reset(self) -> None:
        super().reset()
        self._original.reset()

    def observe(self, inputs: Labels) -> tuple[Violation, ...]:
        own = super().observe(inputs)
        return own if self._possible else _by_side(own, self._original.observe(inputs))

    def commit(self, outputs: Labels) -> tuple[Violation, ...]:
        self._steps = None
        return _by_side(super().commit(outputs), self._breaches(outputs, self._original.commit))

    def step(self, state: Labels) -> tuple[Violation, ...]:
        self._steps = None
        return _by_side(super().step(state), self._breaches(state, self._original.step))

    def _go_on(self, possible: Possible, estimate: Estimate, verdict: Verdict) -> tuple[Finding, ...]:
        self._steps = possible, estimate, verdict.steps
        return super()._go_on(possible, estimate, verdict)

    def _settle(self) -> None:
        """That has to wait for the original."""

    def _breaches(
        self, labels: Labels, exactly: Callable[[Labels], Sequence[Violation]]
    ) -> Sequence[Violation]:
        """The original's own assumptions are out of date, so it takes the steps that are possible here."""
        if self._steps is None:
            return exactly(labels)
        (own, estimate, steps), original, inward = self._steps, self._original, self._inward
        possible, befores = original._become_unsure(), defaultdict(list)
        every = possible.befores or [original._before]
        for before in every:
            befores[before >> original._width & self._remembered].append(before)
        pairs = {(inward(step >> self._width) & self._remembered, inward(step)) for step in steps}
        theirs = sorted({before | now for memory, now in pairs for before in befores.get(memory, every)})
        verdict = original._sets.on_steps(theirs, *original._outputs(labels))
        breaches = self._sets.sure(of_side(verdict.findings, "guarantee"), own, estimate)
        read = Estimate(estimate.states, inward(estimate.inputs), missing=inward(estimate.missing))
        violations = original._on_last_state(
            original._go_on(possible, read, verdict._replace(findings=breaches))
        )
        if len(verdict.befores) == 1:
            super()._settle()
        if self._possible is None:
            original._settle()
        return violations


def _by_side(own: Iterable[Violation], original: Iterable[Violation]) -> tuple[Violation, ...]:
    return (*(v for v in own if v.side == "assumption"), *(v for v in original if v.side == "guarantee"))
