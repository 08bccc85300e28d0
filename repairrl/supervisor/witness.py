"""The original specification's monitor, run beside a repaired shield to gather evidence for later repairs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from repairrl.runtime import Episode, Monitor, Shield, Violation
from repairrl.variables import State, Window

# Steps. Their cycle has a prime length, so that it does not fall in with an environment's own.
VIGIL = 2000
GLANCE = 8
REST = 243


class Witness:
    """Watches every step while it keeps finding something new, and then only a few in each cycle.

    A repaired assumption may break in its original form on every step, and reporting that costs several times
    as much as the decision. Safety does not depend on the witness: the shield in force monitors every step.
    It never rests if it alone knows the past of some auxiliary variable.
    """

    def __init__(self, original: Shield, window: Window) -> None:
        self._original = original
        self._monitor: Monitor | None = original.monitor(window)
        self._left: float = VIGIL
        self._hidden: list[str] = [
            v.name for v in original.variables if v.owner == "sys" and v.name not in original.actions[0]
        ]

    def serve(self, shield: Shield, changed: Collection[str], window: Window) -> None:
        """Go on after `window` beside another shield, whose formulas `changed` differ from the original's."""
        self._monitor = self._monitor or self._original.monitor(window)
        # The variable of a pattern or a response carries its formula's name, and changes meaning with it.
        alone = any(
            v not in shield.variables or any(name in v.name for name in changed)
            for v in self._original.variables
            if v.owner == "aux"
        )
        self._left = math.inf if alone else VIGIL

    def restart(self) -> None:
        if self._monitor is not None:
            self._monitor.reset()

    def stay_awake(self) -> None:
        if self._monitor is not None:
            self._left = max(self._left, VIGIL)

    def observe(self, inputs: Mapping[str, Any]) -> tuple[Violation, ...]:
        return () if self._monitor is None else self._monitor.observe(inputs)

    def commit(self, episode: Episode, action: int | State) -> tuple[Violation, ...]:
        """Follow `episode` through the step that it has just completed."""
        found: tuple[Violation, ...] = ()
        if self._monitor is not None:
            outputs = self._original.actions[action] if isinstance(action, int) else action
            if self._hidden:
                state = episode.window().states[-1]
                outputs = {**outputs, **{name: state[name] for name in self._hidden}}
            found = self._monitor.commit(outputs)
        self._left -= 1
        if self._left == 0:
            resting = self._monitor is None
            self._monitor = self._original.monitor(episode.window()) if resting else None
            self._left = GLANCE if resting else REST
        return found

    def complete(self, window: Window, *, overrule: bool) -> Window:
        """The same steps with the original's auxiliary variables too. `overrule`: its values win."""
        if self._monitor is None:
            return window
        pairs = zip(self._monitor.window().states, window.states, strict=True)
        return Window(window.step, tuple({**b, **a} if overrule else {**a, **b} for a, b in pairs))
