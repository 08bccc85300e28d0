"""What a hypothesis costs: the bits that it takes to write down, plus the bits that the data take given it.

The cheapest hypothesis is the most probable one. `docs/repair.md` gives the price of each kind of edit.
"""

from __future__ import annotations

import math

SYMBOL = 2.0
"""The bits for one connective, offset or edited place."""

DOUBT = 4.0
"""The bits for odds of 16 to 1. It is the surcharge on a condition that tends to mislead, the most that one
failure counts for, and the distance within which two hypotheses are both plausible."""

_UNITS_PER_BIT = 64


def choice(count: float) -> float:
    """The bits to name one of so many things."""
    return math.log2(max(count, 1))


def surprise(failures: int, chances: int, share: float) -> float:
    """The bits to say in which steps a formula failed, given a hypothesis about where it can.

    Since the first failure there were `failures` in `chances` steps at which the hypothesis allows one. No
    rate is assumed. The first failure may mark the start of the drift, so it is weak evidence: it costs in
    proportion to `share`, the part of all steps seen at which the hypothesis allows a failure.
    """
    later, steps = max(failures - 1, 0), max(chances, failures, 1) - 1
    ways = math.lgamma(steps + 1) - math.lgamma(later + 1) - math.lgamma(steps - later + 1)
    return ways / math.log(2) + DOUBT * share


def in_units(bits: float) -> int:
    """The cost as the positive whole number that the learners minimise."""
    return max(1, round(bits * _UNITS_PER_BIT))
