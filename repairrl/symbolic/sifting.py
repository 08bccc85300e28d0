"""Rudell's sifting, for an engine that can set an order but not search for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

MAX_GROWTH = 1.05
"""A search gives up on a direction at this growth: a thorough one costs more than it finds."""


def sift(order: Sequence[int], movers: Iterable[int], size: Callable[[Sequence[int]], int]) -> list[int]:
    """Move each of `movers` in turn to the place in `order` where `size` is least."""
    best, least = list(order), size(order)
    for mover in movers:
        start = best.index(mover)
        others = best[:start] + best[start + 1 :]
        for places in (range(start - 1, -1, -1), range(start + 1, len(best))):
            for place in places:
                trial = [*others[:place], mover, *others[place:]]
                found = size(trial)
                if found < least:
                    best, least = trial, found
                elif found > least * MAX_GROWTH:
                    break
    return best
