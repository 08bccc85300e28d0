"""CUDD, from the `dd` wheel."""

from __future__ import annotations

import importlib
import logging
import sys
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Any

from repairrl.symbolic.engine import Bdd, BitSet, nodes
from repairrl.symbolic.memory import spare_bytes

_MANY_PAIRS = 64
_NODES_PER_PAIR = 60
_MAX_GROWTH = 1.05


@cache
def library() -> Any:
    logging.getLogger("dd.cudd").setLevel(logging.WARNING)  # It announces every new manager.
    # dd imports networkx if it can, only to draw graphs, and that takes longer than most solves.
    hidden = "networkx" not in sys.modules
    if hidden:
        sys.modules["networkx"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("dd.cudd")
    finally:
        if hidden:
            del sys.modules["networkx"]


# Python's cycle collector can free a manager before its functions, which dd reports as a leak. So a manager
# waits here from its engine's end until the next engine starts.
_retired: list[object] = []


class CuddEngine:
    def __init__(self, pairs: int) -> None:
        _retired.clear()
        self._cudd = library()
        spare = spare_bytes()
        self._manager = self._cudd.BDD(2**28, 2 ** min(18, 10 + pairs // 4))
        if spare is not None:  # The rest is for the tables of single operations, which CUDD does not count.
            self._manager.configure(max_memory=spare // 2, max_cache_hard=min(spare // 256, 2**30))
        # CUDD first sifts at a few thousand nodes. With many bits that is slow, and too early to be needed.
        self._sift_at = _NODES_PER_PAIR * pairs if pairs > _MANY_PAIRS else 0
        self._manager.configure(max_growth=_MAX_GROWTH, reordering=not self._sift_at)
        weakref.finalize(self, _retired.append, self._manager)
        self.true: Bdd = self._manager.true
        self.false: Bdd = self._manager.false
        self._bits: list[Bdd] = []
        self._to_next: dict[str, Bdd] = {}
        self._to_now: dict[str, Bdd] = {}

    def add_pair(self, variable: str) -> int:
        number = len(self._bits)
        now, later = str(number), str(number + 1)
        self._manager.declare(now, later)
        self._manager.group({now: 2})
        self._bits += self._manager.var(now), self._manager.var(later)
        self._to_now[later], self._to_next[now] = self._bits[-2:]
        return number

    def bit(self, number: int) -> Bdd:
        return self._bits[number]

    def bit_set(self, numbers: Iterable[int]) -> BitSet:
        return frozenset(map(str, numbers))

    def ite(self, condition: Bdd, then: Bdd, otherwise: Bdd) -> Bdd:
        return self._watched(self._manager.ite(condition, then, otherwise))

    def _watched(self, result: Bdd) -> Bdd:
        if self._sift_at and self.size(result) > self._sift_at:
            self._sift_at = 0
            self._manager.configure(reordering=True)
        return result

    def and_exists(self, left: Bdd, right: Bdd, bits: BitSet) -> Bdd:
        return self._watched(self._cudd.and_exists(left, right, bits) if bits else left & right)

    def prime(self, function: Bdd) -> Bdd:
        return self._manager.let(self._to_next, function) if self._bits else function

    def unprime(self, function: Bdd) -> Bdd:
        return self._manager.let(self._to_now, function) if self._bits else function

    def size(self, function: Any) -> int:
        return len(function)

    def support(self, function: Bdd) -> frozenset[int]:
        return frozenset(map(int, self._manager.support(function)))

    def conjoin(self, left: Bdd, right: Bdd) -> Bdd:
        return self._watched(left & right)

    def simplify(self, function: Bdd, care: Bdd) -> Bdd:
        result: Bdd = self._cudd.restrict(function, care)
        return result

    def count(self, function: Bdd, bits: int) -> int:
        if bits <= sys.float_info.mant_dig:
            return int(self._manager.count(function, bits))
        models = {self.false: 0, self.true: 1 << bits}
        for node, _, low, high in nodes(self, [function]):
            models[node] = (models[low] + models[high]) >> 1
        return models[function]

    def split(self, function: Any) -> tuple[int, Bdd, Bdd]:
        if function.negated:
            return int(function.var), ~function.low, ~function.high
        return int(function.var), function.low, function.high

    def order(self) -> list[int]:
        return [int(self._manager.var_at_level(level)) for level in range(len(self._bits))]
