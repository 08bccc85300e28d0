"""Decision diagrams without a library.

On a step most bits are known: the state before, the inputs, perhaps the outputs. Fixing them in a stored
diagram leaves a small `Choices` over the rest, and those few are cheap to intersect and to cache.
"""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import TypeVar

from repairrl.runtime.labels import Layout
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import MonitorData, Root

T = TypeVar("T")

_CALLER_DEPTH = 600
_CLUSTER_BITS = 12
CLUSTER_LIMIT = 1 << 13


class Choices:
    """A set of values for the free bits. Only `NONE` is empty; a set may have more than one object."""

    __slots__ = ("bit", "high", "level", "low")

    def __init__(self, level: int, bit: int, low: Choices | None = None, high: Choices | None = None) -> None:
        self.level = level
        self.bit = bit
        self.low: Choices = low or self
        self.high: Choices = high or self


NONE = Choices(sys.maxsize, 0)
ANY = Choices(sys.maxsize, 0)


def contains(choices: Choices, bits: int, free: int) -> bool:
    """Is there a choice that agrees with `bits` outside `free`?"""
    pending = [choices]
    seen = set()
    while pending:
        node = pending.pop()
        while node.bit and not node.bit & free:
            node = node.high if bits & node.bit else node.low
        if node is ANY:
            return True
        if node is not NONE and node not in seen:
            seen.add(node)
            pending += (node.low, node.high)
    return False


def only(choices: Choices, free: int) -> int | None:
    """The one choice for the `free` bits, if there is exactly one."""
    bits = 0
    while choices.bit:
        free &= ~choices.bit
        if choices.low is NONE:
            bits |= choices.bit
            choices = choices.high
        elif choices.high is NONE:
            choices = choices.low
        else:
            return None
    return bits if choices is ANY and not free else None


def least(choices: Choices) -> int:
    """The smallest choice as a number, which does not depend on the order of the levels."""
    best: dict[Choices, int] = {ANY: 0}

    def visit(node: Choices) -> int:
        if node not in best:
            options = [] if node.low is NONE else [visit(node.low)]
            if node.high is not NONE:
                options.append(visit(node.high) | node.bit)
            best[node] = min(options)
        return best[node]

    return visit(choices)


def assignments(choices: Choices, mask: int, free: int, bits: int = 0) -> Iterator[int]:
    """Each value of the bits in `mask` that some choice has. The other `free` bits may be anything."""
    if contains(choices, bits, free | mask):
        if not mask:
            yield bits
            return
        top = 1 << mask.bit_length() - 1
        yield from assignments(choices, mask ^ top, free, bits)
        yield from assignments(choices, mask ^ top, free, bits | top)


def share(choices: Choices) -> Fraction:
    """The share of all the values of the free bits that are choices."""
    shares = {NONE: Fraction(0), ANY: Fraction(1)}

    def visit(node: Choices) -> Fraction:
        if node not in shares:
            shares[node] = (visit(node.low) + visit(node.high)) / 2
        return shares[node]

    return visit(choices)


class Diagrams:
    """The stored diagrams of one shield or monitor, and the operations on what a step leaves of them."""

    def __init__(self, tables: MonitorData, layout: Layout) -> None:
        positions = [
            1 << layout.offsets[name] + index + (0 if now else layout.width)
            for name, index, now in tables.levels
        ]
        # The operations recurse once for each free bit, in Python alone.
        depth = 2 * layout.width + _CALLER_DEPTH
        if depth > sys.getrecursionlimit():
            sys.setrecursionlimit(depth)
        self._first = layout.first
        self._level_of = {bit: level for level, bit in enumerate(positions)}
        self._levels = [-1, -1, *tables.nodes[0::3]]
        self._bits = [0, 0, *(positions[level] for level in self._levels[2:])]
        self._lows = [0, 1, *tables.nodes[1::3]]
        self._highs = [0, 1, *tables.nodes[2::3]]
        self._unique: dict[tuple[int, Choices, Choices], Choices] = {}
        self._both: dict[tuple[Choices, Choices], Choices] = {}
        self._either: dict[tuple[Choices, Choices], Choices] = {}

    def by_step(self, first: Root, later: Root) -> Root:
        """A root that is `first` on an episode's first step and `later` on the others."""
        self._levels.append(-1)
        self._bits.append(self._first)
        self._lows.append(later)
        self._highs.append(first)
        return len(self._bits) - 1

    def support(self, *roots: Root) -> int:
        """The mask of the bits that the roots read."""
        mask = 0
        pending = list(roots)
        seen = {0, 1}
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                mask |= self._bits[node]
                pending += (self._lows[node], self._highs[node])
        return mask

    def holds(self, root: Root, step: int) -> bool:
        bits, lows, highs = self._bits, self._lows, self._highs
        while root > 1:
            root = highs[root] if step & bits[root] else lows[root]
        return root == 1

    def at(self, root: Root, step: int, free: int) -> Choices:
        """The values of the `free` bits that make the root hold on this step."""
        return self._at(root, step, free, {0: NONE, 1: ANY})

    def _at(self, node: Root, step: int, free: int, done: dict[Root, Choices]) -> Choices:
        bits, lows, highs = self._bits, self._lows, self._highs
        while node > 1 and not bits[node] & free:
            node = highs[node] if step & bits[node] else lows[node]
        if node not in done:
            low, high = self._at(lows[node], step, free, done), self._at(highs[node], step, free, done)
            done[node] = self._node(self._levels[node], bits[node], low, high)
        return done[node]

    def _node(self, level: int, bit: int, low: Choices, high: Choices) -> Choices:
        if low is high:
            return low
        key = (level, low, high)
        return self._unique.get(key) or remember(self._unique, key, Choices(level, bit, low, high))

    def both(self, left: Choices, right: Choices) -> Choices:
        if left is ANY or right is NONE or left is right:
            return right
        if right is ANY or left is NONE:
            return left
        known = self._both.get((left, right))
        return known or remember(self._both, (left, right), self._split(self.both, left, right))

    def either(self, left: Choices, right: Choices) -> Choices:
        if left is NONE or right is ANY or left is right:
            return right
        if right is NONE or left is ANY:
            return left
        known = self._either.get((left, right))
        return known or remember(self._either, (left, right), self._split(self.either, left, right))

    def _split(self, join: Callable[[Choices, Choices], Choices], left: Choices, right: Choices) -> Choices:
        top = left if left.level <= right.level else right
        left_low, left_high = (left.low, left.high) if left.level == top.level else (left, left)
        right_low, right_high = (right.low, right.high) if right.level == top.level else (right, right)
        return self._node(top.level, top.bit, join(left_low, right_low), join(left_high, right_high))

    def any_of(self, values: Iterable[int], mask: int) -> Choices:
        """The choices in which the bits of `mask` are as in one of these values."""
        bits = [1 << place for place in range(mask.bit_length()) if mask >> place & 1]
        union = NONE
        for value in values:
            literals = (self._literal(bit, bool(value & bit)) for bit in bits)
            union = self.either(union, reduce(self.both, literals, ANY))
        return union

    def between(self, low: int, high: int, field: int) -> Choices:
        """The choices in which the bits of `field`, read in place as a number, are from `low` to `high`."""
        union, end = NONE, high + (field & -field)
        while low < end:
            size = min(low & -low or end, 1 << (end - low).bit_length() - 1)
            union, low = self.either(union, self.any_of([low], field & -size)), low + size
        return union

    def _literal(self, bit: int, value: bool) -> Choices:
        level = self._level_of.setdefault(bit, len(self._level_of))
        return self._node(level, bit, NONE, ANY) if value else self._node(level, bit, ANY, NONE)

    def project(self, choices: Choices, rename: Callable[[int], int]) -> Choices:
        """The choices over the bits that `rename` gives, dropping those for which it gives 0.

        They may come from other diagrams, whose levels are in another order.
        """
        done = {NONE: NONE, ANY: ANY}

        def visit(node: Choices) -> Choices:
            if node not in done:
                low, high = visit(node.low), visit(node.high)
                if bit := rename(node.bit):
                    low = self.both(low, self._literal(bit, False))
                    high = self.both(high, self._literal(bit, True))
                done[node] = self.either(low, high)
            return done[node]

        return visit(choices)

    def fix(self, choices: Choices, bits: int, free: int) -> Choices:
        """What is left for the `free` bits once the others are as in `bits`."""
        done = {NONE: NONE, ANY: ANY}

        def visit(node: Choices) -> Choices:
            while node.bit and not node.bit & free:
                node = node.high if bits & node.bit else node.low
            if node not in done:
                done[node] = self._node(node.level, node.bit, visit(node.low), visit(node.high))
            return done[node]

        return visit(choices)

    def prefer(self, choices: Choices, soft_rules: Iterable[Root], step: int, free: int) -> Choices:
        """Narrow the choices by each rule in turn, passing over any that would leave none."""
        for rule in soft_rules:
            narrowed = self.both(choices, self.at(rule, step, free))
            if narrowed is not NONE:
                choices = narrowed
        return choices

    def nearest(self, choices: Choices, layers: Sequence[Root], step: int, free: int) -> Choices:
        """The choices in the first of these growing sets that has any."""

        def within(layer: Root) -> Choices:
            return self.both(choices, self.at(layer, step, free))

        index = bisect_left(layers, True, key=lambda layer: within(layer) is not NONE)
        return within(layers[index]) if index < len(layers) else NONE


class Conjunction:
    """Many roots at once, for one set of free bits.

    Roots that read few bits share a cache keyed by those bits alone. A step never seen before is then still a
    handful of look-ups, as long as each of its parts has been seen.
    """

    def __init__(self, diagrams: Diagrams, roots: Iterable[Root], free: int) -> None:
        self._diagrams = diagrams
        self._free = free
        reads = {root: diagrams.support(root) & ~free for root in roots if root != 1}
        self._clusters: list[tuple[int, dict[int, Choices], list[Root]]] = [
            (mask, {}, members) for mask, members in clustered(reads)
        ]

    def at(self, step: int) -> Choices:
        result = ANY
        for mask, memo, roots in self._clusters:
            part = memo.get(step & mask)
            if part is None:
                part = remember(memo, step & mask, self._evaluate(roots, step), CLUSTER_LIMIT)
            if part is not ANY:
                result = part if result is ANY else self._diagrams.both(result, part)
        return result

    def _evaluate(self, roots: list[Root], step: int) -> Choices:
        return reduce(self._diagrams.both, (self._diagrams.at(root, step, self._free) for root in roots), ANY)


def clustered(reads: Mapping[T, int]) -> list[tuple[int, list[T]]]:
    """The items in groups that together read few bits, each group with the mask of those bits."""
    clusters: list[tuple[int, list[T]]] = []
    for item, bits in sorted(reads.items(), key=lambda pair: -pair[1].bit_count()):
        fitting = [
            ((bits & ~mask).bit_count(), mask.bit_count(), index)
            for index, (mask, _) in enumerate(clusters)
            if (mask | bits).bit_count() <= max(_CLUSTER_BITS, mask.bit_count())
        ]
        if fitting:
            index = min(fitting)[-1]
            clusters[index] = (clusters[index][0] | bits, [*clusters[index][1], item])
        else:
            clusters.append((bits, [item]))
    return clusters
