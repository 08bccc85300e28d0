"""What the monitor reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from repairrl.runtime.labels import described
from repairrl.variables import Side, Value, Window


@dataclass(frozen=True, slots=True)
class Violation:
    """A formula that no continuation of the episode can meet.

    Attributes:
        side: "assumption" or "guarantee".
        name: The formula's name.
        step: The step that ruled it out, counted from 0.
        values: The formula's variables, with keys such as `next(x)` for the later of two steps.
        window: The last states of the episode, up to that step.
        jointly: A minimal set of assumptions that fail only together. Each of them gets a violation.
        echo: Whether it only confirms what the step before had made certain, and was reported then.
        episode: The number of the trace in its file, from 0.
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
        values = described(self.values)
        return f"{self.side} {self.name} {verdict} at step {self.step}" + (f": {values}" if values else "")

    def to_json(self) -> dict[str, Any]:
        """The violation as the commands print it with `--json`, which leaves out its window."""
        return {
            "side": self.side,
            "name": self.name,
            "step": self.step,
            "values": dict(self.values),
            "jointly": list(self.jointly),
            "episode": self.episode,
        }
