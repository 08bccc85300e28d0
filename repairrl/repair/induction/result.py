"""What was learnt from the logs, and how far it can be trusted."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from repairrl._support.resources import render
from repairrl.spec import Specification


@dataclass(frozen=True)
class LearntAssumption:
    """An assumption that no logged step breaks.

    Attributes:
        name: Its name in the new specification.
        formula: Its text.
        support: How many logged steps put it to the test.
        evidence: That number in a sentence.
        tentative: Whether the logs alone would not justify it. It was added since no shield exists without.
    """

    name: str
    formula: str
    support: int
    evidence: str
    tentative: bool = False


@dataclass(frozen=True, kw_only=True)
class Learnt:
    """The result of `repairrl.learn`. Printing it tells all this in words.

    Attributes:
        specification: The given specification with the new assumptions. Save its `text`.
        assumptions: The new assumptions.
        transitions: How many steps were logged together with the step after them.
        unseen: Formulas for the situations that the logs never showed.
        extrapolated: Whether the assumptions claim to hold in those situations too.
        realizable: Whether a shield exists. None if the time ran out before that was known.
        reason: Why none exists, or what the one that does rests on.
        notes: What else to know about the logs.
    """

    specification: Specification = field(repr=False)
    assumptions: tuple[LearntAssumption, ...]
    transitions: int
    unseen: tuple[str, ...]
    extrapolated: bool
    realizable: bool | None
    reason: str
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return render("learn.txt.j2", learnt=self).rstrip()

    def to_json(self) -> dict[str, Any]:
        """Everything but the specification, as `repairrl learn --json` prints it."""
        plain = {name: value for name, value in vars(self).items() if name != "specification"}
        lists = {name: list(value) for name, value in plain.items() if isinstance(value, tuple)}
        return plain | lists | {"assumptions": [asdict(assumption) for assumption in self.assumptions]}
