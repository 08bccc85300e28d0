"""What the shield answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
        details: What the shield's method adds, under the names that `info["shield"]` gives it.
    """

    mask: tuple[bool, ...]
    in_winning_region: bool
    recovering: bool
    stuck: bool
    violations: tuple[Violation, ...] = ()
    warnings: tuple[str, ...] = ()
    pursuing: str | None = None
    details: Mapping[str, Any] | None = field(default=None, hash=False)

    @property
    def least_risk(self) -> float | None:
        """Under a bound on risk, the least chance of a breach from here on that any agent has."""
        return (self.details or {}).get("least_risk")

    @property
    def risk_left(self) -> float | None:
        """Under a bound on risk, the chance of a breach that the agent may still run from here on."""
        return (self.details or {}).get("risk_left")

    def with_details(self, details: Mapping[str, Any], warnings: tuple[str, ...]) -> Decision:
        """Add what a method has to say.

        Args:
            details: The new `details`.
            warnings: The new `warnings`.

        Returns:
            A copy with those.
        """
        flags = self.in_winning_region, self.recovering, self.stuck
        return Decision(self.mask, *flags, self.violations, warnings, self.pursuing, details)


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
