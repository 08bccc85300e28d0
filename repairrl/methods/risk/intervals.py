"""Confidence intervals for counts. They hold at every moment, so it does not matter why counting stopped.

That matters for logs, in which the outcomes so far decide how often a move is tried again.
"""

from __future__ import annotations

import math

import numpy as np

from repairrl.models.transitions import Floats

_BISECTIONS = 60


def expected_counts(counts: Floats, error: float) -> tuple[Floats, Floats]:
    """Bounds on how often each event was due, given how often it came. Each pair fails with chance `error`.

    If an event was due m times and came c times, r^c exp(-(r - 1) m) is a supermartingale for every r > 0.
    So is its mean under an exponential law on r, which is exp(m) c! / (1 + m)^(c + 1). By Ville's inequality
    that mean passes 1 / error with at most that chance, ever. The bounds are where it would.
    """
    distinct, place = np.unique(counts, return_inverse=True)
    level = -math.log(error) - np.array([math.lgamma(count + 1) for count in distinct])

    def border(refuted: Floats) -> Floats:
        plausible = distinct
        for _ in range(_BISECTIONS):
            middle = (plausible + refuted) / 2
            beyond = middle - (distinct + 1) * np.log1p(middle) >= level
            plausible, refuted = np.where(beyond, plausible, middle), np.where(beyond, middle, refuted)
        return refuted[place]

    return border(np.zeros(len(distinct))), border(4 * (distinct + 2 - math.log(error)))


def unseen_chance(trials: Floats, kinds: Floats, error: float) -> Floats:
    """A bound on the chance of all outcomes that were never seen, after trials that showed so many kinds.

    Each trial after the first had at least that chance of showing a new kind, and only `kinds - 1` did. The
    bound is the supermartingale above at one value of r, and fails with chance `error`.
    """
    log_ratio = -2.0
    due = (-log_ratio * (kinds - 1) - math.log(error)) / -math.expm1(log_ratio)
    return np.asarray(due / np.maximum(trials - 1, due))
