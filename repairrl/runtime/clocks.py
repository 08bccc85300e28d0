"""How long each liveness formula has waited in one episode."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from repairrl.runtime.tables import Goal


class Clocks:
    """Works only when the set of formulas that hold changes, and from step `alarm` on.

    `met` has a bit for each formula that held in the last completed state. `steps` always means the number of
    completed states.
    """

    def __init__(self, goals: Sequence[Goal], patience: int | None, warn_after: int | None) -> None:
        self.met = 0
        self.alarm: float = 0
        self._names = [goal.name for goal in goals]
        self._began = [0] * len(goals)
        self._guarantees = [index for index, goal in enumerate(goals) if goal.side == "guarantee"]
        self._assumptions = [index for index, goal in enumerate(goals) if goal.side == "assumption"]
        self._urgent: tuple[int, ...] | None = None
        self._patience = math.inf if patience is None else patience
        self._warn_after = math.inf if warn_after is None else warn_after

    def carry_on(self, steps: int, waits: Mapping[str, int]) -> None:
        self._began = [steps - waits.get(name, 0) for name in self._names]

    def record(self, met: int, steps: int) -> None:
        """The state after `steps` others meets exactly these formulas."""
        dropped = self.met & ~met
        self.met, self._urgent = met, None
        while dropped:
            index = dropped.bit_length() - 1
            self._began[index] = steps
            dropped ^= 1 << index

    def _wait(self, index: int, steps: int) -> int:
        return 0 if self.met >> index & 1 else steps - self._began[index]

    def waits(self, steps: int) -> dict[str, int]:
        return {name: self._wait(index, steps) for index, name in enumerate(self._names)}

    def by_urgency(self, steps: int) -> tuple[int, ...]:
        """The guarantees, longest wait first."""
        if self._urgent is None:
            self._urgent = tuple(sorted(self._guarantees, key=lambda index: -self._wait(index, steps)))
        return self._urgent

    def due(self, steps: int) -> tuple[int | None, tuple[str, ...]]:
        """The guarantee to enforce now, if any, and the warnings that fall due. Sets the next alarm."""
        urgent = self.by_urgency(steps)[:1]
        spare = [self._patience - self._wait(index, steps) for index in urgent]
        overdue = urgent[0] if spare and spare[0] <= 0 else None
        warnings = []
        for index in self._assumptions:
            left = self._warn_after - self._wait(index, steps)
            spare.append(left if left >= 0 else self._warn_after)
            if left == 0:
                name = self._names[index]
                warnings.append(f"The liveness assumption {name} has not held for {self._warn_after} steps.")
        self.alarm = steps + min(spare, default=math.inf)
        return overdue, tuple(warnings)
