"""The first order of an arena's bits, read from the shape of its formulas."""

from __future__ import annotations

from collections.abc import Sequence

from repairrl.spec.kernel import Kernel
from repairrl.variables import Variable


def interleave(group: Sequence[Variable]) -> list[tuple[str, int]]:
    """The bits of these variables, most significant first, with bits of equal weight side by side."""
    width = max(variable.bits for variable in group)
    return [(v.name, index) for index in reversed(range(width)) for v in group if index < v.bits]


def first_order(kernel: Kernel) -> list[tuple[str, int]]:
    return [bit for variable in kernel.variables for bit in interleave([variable])]
