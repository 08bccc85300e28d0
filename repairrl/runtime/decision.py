"""What the shield answers."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest

from repairrl.runtime.violation import Violation
from repairrl.variables import State


@dataclass(frozen=True, slots=True)
class Decision:
    """The shield's answer to one step's inputs.

    Attributes:
        mask: Which of `Shield.actions` are allowed.
        in_winning_region: Whether the guarantees can be kept from here, as long as the assumptions hold.
        recovering: Whether they cannot, and the mask has the best ways back.
        stuck: Whether no action is allowed, not even to recover. Act on a fallback or stop, and never sample
            from the mask.
        violations: The assumptions that the inputs broke.
        warnings: One for each liveness assumption that has just become overdue.
        pursuing: The goal that is being enforced, if any.
        least_risk: Under a bound on risk, the least chance of a breach from here on that any agent has.
        risk_left: Under a bound on risk, the chance of a breach that the agent may still run from here on.
    """

    mask: tuple[bool, ...]
    in_winning_region: bool
    recovering: bool
    stuck: bool
    violations: tuple[Violation, ...] = ()
    warnings: tuple[str, ...] = ()
    pursuing: str | None = None
    least_risk: float | None = None
    risk_left: float | None = None

    def __setstate__(self, state: list[object]) -> None:
        for name, value in zip_longest(self.__slots__, state):  # The first release had no risks.
            object.__setattr__(self, name, value)


@dataclass(frozen=True, slots=True)
class Step:
    """A whole step.

    Attributes:
        outputs: The outputs to apply.
        overridden: Whether they differ from the proposed ones.
        decision: What the shield allowed.
        violations: Every assumption and guarantee that the step broke.
    """

    outputs: State
    overridden: bool
    decision: Decision
    violations: tuple[Violation, ...]
