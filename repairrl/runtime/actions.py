"""A shield's actions, and the set of them that it allows on a step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import Choices, contains, least
from repairrl.runtime.labels import Packer
from repairrl.variables import State, Value

MOST_LISTED_ACTIONS = 4096


class Outputs(Packer):
    """The variables that actions set. `hidden` has the bits of the others that the shield chooses itself."""

    def __init__(self, checker: Checker, actions: tuple[State, ...] | None) -> None:
        layout, self.diagrams = checker.layout, checker.diagrams
        super().__init__(layout, list(actions[0]) if actions else layout.owned_by("sys"))
        domains: list[Sequence[Value]] = [layout.variables[name].values for name in self.names]
        if actions is None and math.prod(map(len, domains)) <= MOST_LISTED_ACTIONS:
            actions = tuple(dict(zip(self.names, each, strict=True)) for each in itertools.product(*domains))
        self.actions = actions or ()
        self.codes = tuple(map(self.pack, self.actions))
        self.masks = [layout.mask([name]) for name in self.names]
        self.bits = sum(self.masks)
        self.hidden = layout.inputs.free & self.free

    def mask(self, choices: Choices) -> tuple[bool, ...]:
        return tuple(contains(choices, code, self.hidden) for code in self.codes)


@dataclass(frozen=True, slots=True, eq=False)
class ActionSet:
    """The answer to a step's inputs. Steps with the same answer share one.

    `choices` is over the outputs and the hidden variables, and `compliant` is its part that breaks nothing.
    `settled` maps the packed outputs that leave one compliant choice to that choice, outputs included.
    """

    outputs: Outputs
    decision: Decision
    choices: Choices
    compliant: Choices
    findings: tuple[Finding, ...]
    settled: dict[int, int] = field(default_factory=dict)

    def __contains__(self, code: int) -> bool:
        return contains(self.choices, code, self.outputs.hidden)

    def nearest(self, code: int) -> int:
        """The allowed outputs that change the fewest variables of these; without a list, none needlessly."""
        outputs = self.outputs
        if code in self:
            return code
        if outputs.codes:
            allowed = itertools.compress(outputs.codes, self.decision.mask)
            return min(allowed, key=lambda other: sum(1 for mask in outputs.masks if (other ^ code) & mask))
        free = outputs.bits | outputs.hidden
        for mask in outputs.masks:
            if contains(self.choices, code, free & ~mask):
                free &= ~mask
        return (code & ~free | least(outputs.diagrams.fix(self.choices, code, free))) & ~outputs.hidden
