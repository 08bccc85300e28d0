"""What the runtime has of a shield that looks ahead. It only monitors: the wrapper's planner decides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from repairrl.errors import InputError
from repairrl.runtime.diagrams import Choices
from repairrl.runtime.filter import Dynamics, Filter
from repairrl.runtime.labels import Layout
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tables import ShieldData

NAME = "lookahead"
_KEYS = {
    "steps",
    "reach",
    "backup",
    "home",
    "needs_home",
    "draws",
    "fades",
    "physics",
    "spare",
    "scale",
    "print",
    "basis",
}


class Simulated(Dynamics):
    """The planner tests each step, since that takes the simulator."""

    def fits(self, step: int) -> bool:
        return True


class Monitoring(Filter):
    no_liveness = "A shield that looks ahead takes no goals, so it cannot enforce liveness."
    needs = "A shield that looks ahead needs its simulator. Give a wrapper model= and lookahead=."

    def __init__(self, strategy: Strategy, original: ShieldData | None, best_effort: Sequence[str]) -> None:
        super().__init__(strategy, original, best_effort)
        self.basis = strategy.tables.solution["basis"]

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> Any:
        if record.keys() != _KEYS:
            raise ValueError("a look ahead lacks one of its parts")
        return record

    @staticmethod
    def dynamics(tables: ShieldData, layout: Layout) -> Dynamics:
        return Simulated()

    def allowed(self, step: int, verdict: Any) -> tuple[Choices, bool]:
        return self.strategy.obeying(step), True

    def is_winning(self, state: int, free: int) -> bool:
        raise InputError(self.needs)


FILTER = Monitoring
