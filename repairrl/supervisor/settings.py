"""What the supervisor is told to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from repairrl._support.files import StrPath
from repairrl.errors import InputError

if TYPE_CHECKING:
    from repairrl.repair.result import Repair

OnViolation = Literal["repair", "raise", "warn"]
RestoreAfter = int | Literal["auto"] | None
Liveness = Literal["achievable", "enforce"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    method: Mapping[str, Any] = field(default_factory=dict)
    """The options that select a method and are for it, such as `model`."""
    on_violation: OnViolation = "repair"
    journal: StrPath | None = None
    on_repair: Callable[[Repair], bool | None] | None = None
    liveness: Liveness = "achievable"
    patience: int | None = None
    warn_after: int | None = 1000
    repair_timeout: float | None = 60.0
    restore_after: RestoreAfter = "auto"
    monitor_only: bool = False
    fallback: Any = None
    background: bool = False
    keep_guarantees: bool = False
    oracle: str = "embedded"
    learner: str = "clingo"

    def __post_init__(self) -> None:
        check_choice("on_violation", self.on_violation, ("repair", "raise", "warn"))
        check_choice("liveness", self.liveness, ("achievable", "enforce"))
        check_choice("oracle", self.oracle, ("embedded", "spectra"))
        check_choice("learner", self.learner, ("clingo", "ilasp"))
        if self.liveness == "enforce" and self.patience is None:
            raise InputError('liveness="enforce" needs patience: how many steps a goal may wait.')
        if self.liveness != "enforce" and self.patience is not None:
            raise InputError('patience has no effect without liveness="enforce".')
        if self.repair_timeout is not None and not self.repair_timeout > 0:
            raise InputError(f"repair_timeout must be above 0 seconds, or None, not {self.repair_timeout}.")
        if self.restore_after not in (None, "auto"):
            if not isinstance(self.restore_after, Integral) or self.restore_after < 1:
                raise InputError(
                    f"restore_after must be 1 or more steps, 'auto' or None, not {self.restore_after!r}."
                )
            object.__setattr__(self, "restore_after", int(self.restore_after))
        if self.on_repair is not None and not callable(self.on_repair):
            raise InputError(f"on_repair must be a function, not {self.on_repair!r}.")


def check_choice(name: str, value: object, choices: Sequence[str], *others: str) -> None:
    if value not in choices:
        *first, last = (*map(repr, choices), *others)
        raise InputError(f"{name} must be {', '.join(first)} or {last}, not {value!r}.")
