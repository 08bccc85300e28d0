"""What a hypothesis costs: the bits that it takes to write down, plus the bits that the data take given it.

The cheapest hypothesis is the most probable one. The modules that list the edits charge these bits:

    an edited conjunct                         2
    an offset or a bound                       2, or 4 if not relative to the state, plus log2 of its size
    a lost command, delay or slip              6, plus log2 of the ways to choose its actions
    a condition                                about 3, plus log2 of the number of variables; less for a
                                               variable that shares other formulas with the conjunct, 1 more
                                               in the next step, and 2 more in the step before
    a constant from the data in a condition    4, plus log2 of the variable's range
    a condition on an offset, bound or shape   4 more
    a condition in a guarantee's own words     8 more, as in "the ice slips, but never into a hole"
    an exception that leaves a formula
      restricting the system that broke it     8 more
    a deletion                                 as much as three conditions

The data cost their `surprise`, plus, for each failure, log2 of the number of outcomes that the edit adds.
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
