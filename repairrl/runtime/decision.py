"""What the shield answers."""

from __future__ import annotations

from dataclasses import dataclass

from repairrl.runtime.violation import Violation
from repairrl.variables import State


@dataclass(frozen=True, slots=True)
class Decision:
    """The shield's answer to one step's inputs.

    `mask` says which of `Shield.actions` are allowed. When `stuck`, none is, not even to recover: act on a
    fallback or stop, and never sample from the mask. `violations` are the assumptions that the inputs broke.
    `warnings` name liveness assumptions that have just become overdue, and `pursuing` the goal being
    enforced.
    """

    mask: tuple[bool, ...]
    in_winning_region: bool
    recovering: bool
    stuck: bool
    violations: tuple[Violation, ...] = ()
    warnings: tuple[str, ...] = ()
    pursuing: str | None = None


@dataclass(frozen=True, slots=True)
class Step:
    """A whole step: the outputs to apply, and every assumption and guarantee that the step broke."""

    outputs: State
    overridden: bool
    decision: Decision
    violations: tuple[Violation, ...]
