"""A shield's actions, and the set of them that it allows on a step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import Choices, contains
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

    def distance(self, one: int, other: int) -> tuple[int, int]:
        """How many variables differ, and by how many values in all."""
        gaps = [abs((one & mask) - (other & mask)) // (mask & -mask) for mask in self.masks if mask]
        return sum(map(bool, gaps)), sum(gaps)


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
        """The allowed outputs that change the fewest variables of these, and then by the fewest values.

        With no list of actions, the variables are settled one by one.
        """
        outputs = self.outputs
        if code in self:
            return code
        if outputs.codes:
            allowed = itertools.compress(outputs.codes, self.decision.mask)
            return min(allowed, key=lambda other: outputs.distance(other, code))
        free = outputs.bits | outputs.hidden
        for mask in outputs.masks:
            if contains(self.choices, code, free & ~mask):
                free &= ~mask
        for mask in outputs.masks:
            if free & mask:
                free &= ~mask
                code = min(self._neighbours(code, mask, free), key=partial(outputs.distance, code))
        return code

    def _neighbours(self, code: int, field: int, free: int) -> Iterator[int]:
        """For each bit of the field, the nearest allowed value that first differs from the code's in it."""
        bits = [1 << place for place in reversed(range(field.bit_length())) if field >> place & 1]
        for turn in bits:
            other, rest = code ^ turn, field & turn - 1
            if contains(self.choices, other, free | rest):
                for bit in (bit for bit in bits if bit < turn):
                    other, rest = other & ~bit if other & turn else other | bit, rest & ~bit
                    other ^= 0 if contains(self.choices, other, free | rest) else bit
                yield other
