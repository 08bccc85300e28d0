"""The little that a monitor or an episode remembers of the steps so far."""

from __future__ import annotations

from collections.abc import Iterable

from repairrl.errors import InputError
from repairrl.runtime.judge import Finding, Judge
from repairrl.runtime.violation import Violation
from repairrl.variables import Window


class RecentStates:
    """The last three completed states. `steps` counts all the completed ones."""

    def __init__(self, judge: Judge, window: Window | None = None) -> None:
        self._judge = judge
        self._width = judge.layout.width
        self._restart()
        if window is not None and window.states:
            self._replay(window)

    def _restart(self) -> None:
        self.steps = 0
        self._states: tuple[int | None, int | None, int | None] = (None, None, None)
        self._before = self._judge.layout.first

    def _replay(self, window: Window) -> None:
        """Variables that the window lacks take the values they would have if the episode began with it."""
        if window.step + 1 < len(window.states):
            raise InputError(
                f"A window that ends at step {window.step} cannot hold {len(window.states)} states."
            )
        layout = self._judge.layout
        for labels in window.states:
            bits, free = layout.pack_known(labels)
            state = self._judge.complete(self._before | layout.inputs.pack(labels) | bits, free)
            self._advance(state & layout.everything)
        self.steps = window.step + 1

    def _advance(self, state: int) -> None:
        _, older, old = self._states
        self._states = (older, old, state)
        self._before = state << self._width
        self.steps += 1

    def window(self) -> Window:
        """The last completed states, at most three, with their auxiliary variables."""
        unpack = self._judge.layout.unpack
        return Window(self.steps - 1, tuple(unpack(state) for state in self._states if state is not None))

    def _on_inputs(self, findings: Iterable[Finding], step: int) -> tuple[Violation, ...]:
        layout = self._judge.layout
        states = (*self.window().states[-2:], layout.unpack(step, layout.inputs.names))
        return self._judge.violations(findings, Window(self.steps, states))

    def _on_last_state(
        self, findings: Iterable[Finding], reported: Iterable[Finding] = ()
    ) -> tuple[Violation, ...]:
        """The findings of the step just completed, less those that its inputs were already blamed for."""
        names = {finding.check.name for finding in reported}
        new = [finding for finding in findings if finding.check.name not in names]
        return self._judge.violations(new, self.window()) if new else ()
