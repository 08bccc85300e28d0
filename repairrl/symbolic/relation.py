"""Transition relations kept in parts, so that their product is never built."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from repairrl.symbolic.arena import Arena
from repairrl.symbolic.engine import Bdd, BitSet

WHOLE_NODES = 200
"""A relation that is no larger is kept whole, because planning would cost more than it saves."""

CLUSTER_NODES = 1000


@dataclass(frozen=True, slots=True, eq=False)
class Conjunct:
    """A conjunct, and the bits that it reads or may read."""

    function: Bdd
    reads: frozenset[int]


def is_small(arena: Arena, function: Bdd) -> bool:
    return arena.engine.size(function) <= WHOLE_NODES


def whole(arena: Arena, functions: Iterable[Bdd]) -> Bdd | None:
    """The conjunction, if it stays small."""
    result = arena.true
    for function in functions:
        if not is_small(arena, function) or not is_small(arena, result := result & function):
            return None
    return result


def grouped(arena: Arena, functions: Iterable[Bdd], bits: frozenset[int]) -> list[Conjunct]:
    """The functions as parts. Those that read the same ones of `bits` are joined while they stay small."""
    groups: dict[frozenset[int], list[Conjunct]] = defaultdict(list)
    for function in dict.fromkeys(functions):
        reads = frozenset(arena.engine.support(function))
        groups[reads & bits].append(Conjunct(function, reads))
    return [part for group in groups.values() for part in _clustered(arena, group)]


def readers_of(parts: Iterable[Conjunct]) -> dict[int, list[Conjunct]]:
    readers = defaultdict(list)
    for part in parts:
        for bit in part.reads:
            readers[bit].append(part)
    return readers


class Relation:
    """`exists bits. parts & function`, with each bit quantified as soon as no later part reads it."""

    def __init__(self, arena: Arena, parts: Iterable[Bdd], bits: Iterable[int]) -> None:
        self._engine = engine = arena.engine
        functions, quantified = tuple(parts), frozenset(bits)
        single = whole(arena, functions)
        if single is None:
            clusters = _clustered(arena, _ordered(grouped(arena, functions, quantified), quantified))
        else:
            clusters = [Conjunct(single, quantified)]
        self._schedule: list[tuple[Bdd, BitSet]] = []
        for cluster in reversed(clusters):
            last_read = quantified if cluster is clusters[0] else quantified & cluster.reads
            self._schedule.insert(0, (cluster.function, engine.bit_set(last_read)))
            quantified -= last_read

    def product(self, function: Bdd) -> Bdd:
        for cluster, bits in self._schedule:
            function = self._engine.and_exists(function, cluster, bits)
        return function

    def stages(self, function: Bdd) -> Iterator[Bdd]:
        """The diagrams on the way to `product`, which is the last."""
        for cluster, bits in self._schedule:
            function = self._engine.and_exists(function, cluster, bits)
            yield function


def _ordered(parts: Sequence[Conjunct], bits: frozenset[int]) -> list[Conjunct]:
    """Greedily, the parts that come closest to freeing a bit and bring in the fewest new ones."""
    readers = readers_of(parts)
    present = set(bits)

    def merit(part: Conjunct) -> float:
        return sum(1 / len(readers[bit]) for bit in part.reads & bits) - len(part.reads - present)

    merits = {part: merit(part) for part in parts}
    order = []
    while merits:
        part = max(merits, key=merits.__getitem__)
        order.append(part)
        del merits[part]
        changed = (part.reads & bits) | (part.reads - present)
        present |= part.reads
        for bit in part.reads:
            readers[bit].remove(part)
        merits.update({other: merit(other) for other in {p for bit in changed for p in readers[bit]}})
    return order


def _clustered(arena: Arena, parts: Sequence[Conjunct]) -> list[Conjunct]:
    clusters, size = list(parts[:1]), arena.engine.size
    for part in parts[1:]:
        last = clusters[-1].function
        # Trying to join two large parts may cost the product of their sizes.
        hopeful = size(last) * size(part.function) <= CLUSTER_NODES**2 // 4
        if hopeful and size(joined := last & part.function) <= CLUSTER_NODES:
            clusters[-1] = Conjunct(joined, clusters[-1].reads | part.reads)
        else:
            clusters.append(part)
    return clusters
