"""When the learner runs again without a violation, so that a guess that admits too much does not last."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from repairrl.spec import Specification

_LEAST_STEPS = 64


def keeps_guarantees(original: Specification, version: Specification) -> bool:
    """The learner moves only between such versions, for a tighter guess may rest on a mere correlation.

    Where guarantees are weakened to fit the guess, a wrong one would cost breaches and not only a repair.
    """
    before, after = ({(g.temporal, g.body) for g in spec.guarantees} for spec in (original, version))
    return before <= after


class Relearning:
    """It is due once the steps since the original first failed have doubled, if that has failed again.

    A run of n steps thus pays for about log n searches. All the steps are counted over all the copies.
    """

    STATE = ("due", "has_failed", "_onset")

    def __init__(self) -> None:
        self.due = self._onset = 0
        self.has_failed = False

    def begin(self, steps: int) -> None:
        """The original was in force until this violation."""
        self._onset = steps

    def postpone(self, steps: int) -> None:
        """The learner has seen every failure so far."""
        self.due, self.has_failed = steps + max(steps - self._onset, _LEAST_STEPS), False

    def take_turn(self, steps: int) -> bool:
        """Whether to learn again now. A turn passes if there is no new failure to learn from."""
        if steps < self.due:
            return False
        has_failed = self.has_failed
        self.postpone(steps)
        return has_failed
