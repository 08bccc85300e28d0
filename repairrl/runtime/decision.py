"""What the shield answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from repairrl.runtime.violation import Violation
from repairrl.variables import State, Value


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
    def bounds(self) -> Mapping[str, tuple[Value, Value]]:
        """The least and the greatest possible value of each input whose reading may be off, or is missing."""
        return cast("Mapping[str, tuple[Value, Value]]", (self.details or {}).get("bounds", {}))

    @property
    def missing(self) -> tuple[str, ...]:
        """The inputs whose labels were None or NaN."""
        return tuple((self.details or {}).get("missing", ()))

    @property
    def least_risk(self) -> float | None:
        """Under a bound on risk, the least chance of a breach from here on that any agent has."""
        return (self.details or {}).get("least_risk")

    @property
    def risk_left(self) -> float | None:
        """Under a bound on risk, the chance of a breach that the agent may still run from here on."""
        return (self.details or {}).get("risk_left")


class _Draft:
    """A decision that is not frozen yet. A frozen one takes five times as long to fill."""

    __slots__ = Decision.__slots__


def with_details(decision: Decision, details: Mapping[str, Any]) -> Decision:
    """As `dataclasses.replace`, but quick enough for every step."""
    new: Any = _Draft()
    new.mask, new.violations, new.warnings = decision.mask, decision.violations, decision.warnings
    new.in_winning_region, new.recovering = decision.in_winning_region, decision.recovering
    new.stuck, new.pursuing, new.details = decision.stuck, decision.pursuing, details
    new.__class__ = Decision
    return new  # type: ignore[no-any-return]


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
