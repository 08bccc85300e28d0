"""Rudell's sifting, for an engine that can set an order but not search for one: how, when, and on what.

Work is counted in nodes made, and a search's effort in units that take about as long.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from repairrl.symbolic.engine import Bdd

_MAX_GROWTH = 1.1
_STALE_MOVES, _STALE_RATIO, _STALE_SHARE = 6, 0.97, 0.25
_LEAST_WORK = 20_000
_IDLE_WORK = 200_000
_LEAST_ALLOWANCE = 150_000
_LIGHT_NODES, _HEAVY_NODES = 1000, 30_000
_LARGE_CONJUNCTION = 10_000
_LARGE_PRODUCT = 300_000
_EFFORT_PER_NODE = 6
_GOOD_RATIO, _USEFUL_RATIO = 0.8, 0.9


@dataclass(frozen=True, slots=True)
class Sifted:
    """The best order found, the sizes before and after, and what the search cost."""

    order: list[int]
    before: int
    after: int
    effort: int


def sift(
    blocks: Sequence[tuple[int, ...]],
    widths: Mapping[int, int],
    size: Callable[[Sequence[int]], int],
    allowance: int,
) -> Sifted:
    """Move each block in turn, the widest first, to the place where the diagrams are smallest.

    `size` puts the given items in the given order, leaves the others where they are, and counts the nodes.
    The search ends when it has spent its allowance, which grows as it finds, or a share of that if it has
    stopped finding much.
    """
    best, items = list(blocks), sum(map(len, blocks))
    sizes = [least := size(list(chain(*best)))]
    effort = 0
    for mover in sorted(blocks, key=lambda block: -sum(widths[item] for item in block) / len(block)):
        start = best.index(mover)
        others = best[:start] + best[start + 1 :]
        for step, end in ((-1, -1), (1, len(best))):
            size(list(chain(*others[:start], mover, *others[start:])))
            for place in range(start + step, end, step):
                passed = others[place if step < 0 else place - 1]
                found = size(mover + passed if step < 0 else passed + mover)
                effort += 20 + found * len(mover) * len(passed) // items
                if found < least:
                    best, least = [*others[:place], mover, *others[place:]], found
                elif found > least * _MAX_GROWTH:
                    break
        sizes.append(least)
        stale = len(sizes) > _STALE_MOVES and least > _STALE_RATIO * sizes[-_STALE_MOVES - 1]
        if (stale and effort > _STALE_SHARE * allowance) or effort * least > allowance * sizes[0]:
            break
    return Sifted(list(chain(*best)), sizes[0], least, effort)


class Schedule:
    """Watches an engine's operations, and spends on sifting in proportion to what they have cost.

    It sifts the diagrams of the costliest operations, since most of the others are never used again. The
    heaviest are left out: they take longer to sift than to use, and the lighter ones have the same shape.
    Whole variables are moved for as long as that helps, and then single bits.
    """

    def __init__(self, size: Callable[[Bdd], int]) -> None:
        self.whole_variables = True
        self._size = size
        self._work = 0
        self._due = _LEAST_WORK
        self._wait = 2
        self._large = {False: _LARGE_CONJUNCTION, True: _LARGE_PRODUCT}
        self._costliest: list[tuple[int, int, Bdd, Bdd]] = []
        self._operands: deque[Bdd] = deque(maxlen=24)

    def is_due(self, made: int, result: Bdd, left: Bdd, right: Bdd, product: bool) -> bool:
        """Note an operation, and say whether to sift now. `made` counts the nodes since the last one."""
        self._work += made
        self._operands.append(right)
        if made < _LIGHT_NODES and self._work < self._due + _IDLE_WORK:
            return False
        nodes = self._size(result)
        if nodes <= _HEAVY_NODES:
            keep = heapq.heappush if len(self._costliest) < 2 else heapq.heappushpop
            keep(self._costliest, (nodes, self._work, result, left))
        if nodes > self._large[product]:
            self._large[product] = 2 * nodes
            return True
        largest = max(self._costliest, default=(0,))[0]
        if largest < _LIGHT_NODES:  # Small diagrams say little about the order that large ones will need.
            return self._work >= self._due + _IDLE_WORK and 4 * largest >= _LIGHT_NODES
        return self._work >= max(self._due, _EFFORT_PER_NODE * largest)

    def allowance(self) -> int:
        return max(_LEAST_ALLOWANCE, self._work)

    def take_sample(self) -> list[Bdd]:
        sample = [
            *self._operands,
            *(function for _, _, *functions in self._costliest for function in functions),
        ]
        self._costliest.clear()
        return [function for function in sample if self._size(function) <= _HEAVY_NODES]

    def accepts(self, found: Sifted) -> bool:
        """Note a search, and say whether its order is worth the loss of the engine's cache."""
        ratio = (found.after + 1) / (found.before + 1)
        if ratio < _GOOD_RATIO:
            self._wait = 2
            self._large[False] = max(_LARGE_CONJUNCTION, int(self._large[False] * ratio))
        else:
            self._wait *= 3
            self._large[True] *= 2
            self.whole_variables = not self.whole_variables
        self._due = self._work + max(_LEAST_WORK, self._wait * found.effort)
        return ratio < _USEFUL_RATIO
