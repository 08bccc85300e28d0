"""Transition relations kept in parts, so that their product is never built."""

from __future__ import annotations

from collections.abc import Iterable

from repairrl.game.arena import Arena
from repairrl.game.bdd import Bdd, BitSet

CLUSTER_NODES = 2500


class Relation:
    """`exists bits. parts & function`, with each bit quantified as soon as no later part reads it."""

    def __init__(self, arena: Arena, parts: Iterable[Bdd], bits: Iterable[int]) -> None:
        self._engine = engine = arena.engine
        clusters = [arena.true]
        for part in parts:
            merged = clusters[-1] & part
            if clusters[-1] == arena.true or engine.size(merged) <= CLUSTER_NODES:
                clusters[-1] = merged
            else:
                clusters.append(part)
        self._schedule: list[tuple[Bdd, BitSet]] = []
        remaining = set(bits)
        for cluster in reversed(clusters[1:]):
            last_read = remaining & engine.support(cluster)
            self._schedule.append((cluster, engine.bit_set(last_read)))
            remaining -= last_read
        self._schedule.append((clusters[0], engine.bit_set(remaining)))
        self._schedule.reverse()

    def product(self, function: Bdd) -> Bdd:
        for cluster, bits in self._schedule:
            function = self._engine.and_exists(function, cluster, bits)
        return function
