"""What the monitor reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from repairrl.variables import Side, Value, Window, format_value


@dataclass(frozen=True, slots=True)
class Violation:
    """A formula that no continuation of the episode can meet after `step`, counted from 0.

    `values` has the formula's variables, with keys such as `next(x)` for the later of two steps. `jointly`
    names a minimal set of assumptions that fail only together; each of them gets a violation. An `echo` only
    confirms what the step before had made certain, and was reported then. `episode` counts a file's traces.
    """

    side: Side
    name: str
    step: int
    values: dict[str, Value]
    window: Window
    jointly: tuple[str, ...] = ()
    echo: bool = False
    episode: int = 0

    def describe(self) -> str:
        """One line, such as `assumption calm is violated at step 3: wind = true`."""
        others = ", ".join(name for name in self.jointly if name != self.name)
        verdict = f"cannot be met together with {others}" if others else "is violated"
        values = ", ".join(f"{name} = {format_value(value)}" for name, value in self.values.items())
        return f"{self.side} {self.name} {verdict} at step {self.step}" + (f": {values}" if values else "")

    def to_json(self) -> dict[str, Any]:
        return {
            "side": self.side,
            "name": self.name,
            "step": self.step,
            "values": dict(self.values),
            "jointly": list(self.jointly),
            "episode": self.episode,
        }
