"""Is a specification realizable?"""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from repairrl.errors import ToolError
from repairrl.game.oracle import EmbeddedOracle, Oracle
from repairrl.migrations import pickles
from repairrl.symbolic.memory import memory_as_limit

if TYPE_CHECKING:
    from repairrl.spec import Specification


@pickles.with_later_fields
@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer of `repairrl.check`. It is true if the specification is realizable.

    Attributes:
        realizable: Whether the guarantees can be kept in every world that keeps the assumptions.
        oracle: The name of the solver that decided.
        seconds: How long that took.
        confirmed_by: The name of a second solver that agreed, if one was asked.
        noise: What was found of the declared `@noise`, in words. None if it was not judged.
        bearable_noise: If the noise is what makes it unrealizable, a bound for each input that does not.
    """

    realizable: bool
    oracle: str
    seconds: float
    confirmed_by: str | None = None
    noise: str | None = None
    bearable_noise: dict[str, float] | None = field(default=None, hash=False)

    def __bool__(self) -> bool:
        return self.realizable

    def __str__(self) -> str:
        word = "realizable" if self.realizable else "unrealizable"
        return f"{word}. {self.noise}" if self.noise else word


@memory_as_limit()
def check(spec: Specification, *, oracle: Oracle | None = None, cross_check: Oracle | None = None) -> Verdict:
    """Decide realizability as Spectra reads the specification. Oracles that disagree are a `ToolError`."""
    oracle = oracle or EmbeddedOracle()
    start = time.perf_counter()
    realizable = oracle.realizable(spec)
    seconds = time.perf_counter() - start
    if cross_check is not None and cross_check.realizable(spec) != realizable:
        yes, no = (oracle, cross_check) if realizable else (cross_check, oracle)
        raise ToolError(
            f"The oracles disagree: '{yes.name}' says realizable and '{no.name}' says unrealizable. "
            "Unless the specification uses a known difference from Spectra, this is a bug: please report it."
        )
    return Verdict(realizable, oracle.name, seconds, cross_check.name if cross_check else None)
