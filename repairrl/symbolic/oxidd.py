"""OxiDD. It neither reorders nor, before its table is full, collects garbage. So this module asks it to."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakSet

from oxidd.bcdd import BCDDFunction, BCDDManager
from oxidd.util import BooleanOperator, DDDMPFile

from repairrl.symbolic.engine import Bdd, BitSet
from repairrl.symbolic.memory import share_heap, spare_bytes
from repairrl.symbolic.sifting import Schedule, Sifted, sift

_MOST_NODES = 2**27
_FIRST_SWEEP_NODES = 1_000_000
_STACK_BYTES = 2**23
_HEADROOM = 8

_alive: WeakSet[OxiddEngine] = WeakSet()


def has_managers() -> bool:
    return len(_alive) > 0


def _new_manager(cache: int) -> tuple[Any, int]:
    """A manager, and the number of nodes that it can hold."""
    # Each manager would reserve 1 GB for the stack of a worker thread, which a solve does not use.
    os.environ.setdefault("OXIDD_STACK_SIZE", str(_STACK_BYTES))
    capacity = _MOST_NODES
    if (spare := spare_bytes()) is not None:
        share_heap()  # Each manager starts two threads.
        # It reserves 16 bytes a node at once. Its hash tables, and other managers, need room beside that.
        capacity = min(capacity, spare // 128)
    return BCDDManager(capacity, min(cache, capacity), 1), capacity


class OxiddEngine:
    def __init__(self, pairs: int) -> None:
        self._manager, self._capacity = _new_manager(2 ** min(18 if pairs < 50 else 19, 10 + pairs // 2))
        _alive.add(self)
        self._schedule = Schedule(_size)
        self._nodes = 0
        self._sweep_at = min(_FIRST_SWEEP_NODES, self._capacity // 4)
        self.true: Bdd = self._manager.true()
        self.false: Bdd = self._manager.false()
        self._bits: list[Bdd] = []
        self._variables: dict[int, str] = {}
        self._renamings: dict[int, Any] = {}
        self._supports: dict[Bdd, frozenset[int]] = {}

    def add_pair(self, variable: str) -> int:
        self._variables[len(self._bits)] = variable
        self._bits += map(self._manager.var, self._manager.add_vars(2))
        self._renamings.clear()
        return len(self._bits) - 2

    def bit(self, number: int) -> Bdd:
        return self._bits[number]

    def bit_set(self, numbers: Iterable[int]) -> BitSet:
        cube = self.true
        for number in sorted(numbers, reverse=True):
            cube &= self._bits[number]
        return cube

    def ite(self, condition: Any, then: Bdd, otherwise: Bdd) -> Bdd:
        return self._watched(condition.ite(then, otherwise), then, otherwise)

    def and_exists(self, left: Any, right: Bdd, bits: BitSet) -> Bdd:
        return self._watched(left.apply_exists(BooleanOperator.AND, right, bits), left, right, product=True)

    def conjoin(self, left: Bdd, right: Bdd) -> Bdd:
        return self._watched(left & right, left, right)

    def _watched(self, result: Bdd, left: Bdd, right: Bdd, *, product: bool = False) -> Bdd:
        nodes = self._manager.num_inner_nodes()
        made, self._nodes = nodes - self._nodes, nodes
        if made > 0 and self._schedule.is_due(made, result, left, right, product):
            self._reorder(self._schedule.take_sample())
        elif nodes > self._sweep_at:
            self._sweep()
        return result

    def _sweep(self) -> None:
        self._supports.clear()
        self._manager.gc()
        self._nodes = self._manager.num_inner_nodes()
        self._sweep_at = max(self._sweep_at, 2 * self._nodes)

    def _reorder(self, sample: Collection[Bdd]) -> None:
        """Search in a copy that has no cache, because every change of order clears the whole cache."""
        scratch, capacity = _new_manager(1)
        if _HEADROOM * self._nodes > min(capacity, self._capacity):
            self._sweep()
            if _HEADROOM * self._nodes > min(capacity, self._capacity):
                self._schedule.accepts(Sifted([], 1, 1, self._nodes))
                return  # OxiDD cannot recover if its table fills while it reorders.
        order = self.order()
        scratch.add_vars(len(order))
        scratch.set_var_order(order)
        copies, widths = _copied(sample, self._manager, scratch)

        def size(pairs: Iterable[int]) -> int:
            scratch.set_var_order(_bits_of(pairs))
            return int(scratch.num_inner_nodes())

        pairs = [pair for pair in order[::2] if pair in widths]
        key = self._variables.__getitem__ if self._schedule.whole_variables else None
        blocks = [tuple(block) for _, block in groupby(pairs, key)]
        found = sift(blocks, widths, size, self._schedule.allowance())
        del copies
        if self._schedule.accepts(found):
            self._sweep()
            self._manager.set_var_order(_bits_of(_with_others(found.order, order[::2])))
            self._nodes = self._manager.num_inner_nodes()

    def prime(self, function: Bdd) -> Bdd:
        return self._rename(function, 0)

    def unprime(self, function: Bdd) -> Bdd:
        return self._rename(function, 1)

    def _rename(self, function: Any, parity: int) -> Bdd:
        if parity not in self._renamings:
            pairs: list[Any] = [(n, self._bits[n ^ 1]) for n in range(parity, len(self._bits), 2)]
            self._renamings[parity] = BCDDFunction.make_substitution(pairs)
        result: Bdd = function.substitute(self._renamings[parity])
        return result

    def size(self, function: Any) -> int:
        return _size(function)

    def support(self, function: Bdd) -> frozenset[int]:
        if function not in self._supports:
            self._supports[function] = frozenset(self._support(function))
        return self._supports[function]

    def _support(self, function: Any) -> set[int]:
        if function.node_count() > 4 * len(self._bits):
            return {number for number, bit in enumerate(self._bits) if function.exists(bit) != function}
        found, seen, pending = set(), {function}, [function]
        while pending:
            node = pending.pop()
            if children := node.cofactors():
                found.add(node.node_var())
                for child in children:
                    if child not in seen:
                        seen.add(child)
                        pending.append(child)
        return found

    def simplify(self, function: Bdd, care: Bdd) -> Bdd:
        return function  # OxiDD has no such operator.

    def count(self, function: Any, bits: int) -> int:
        return int(function.sat_count(len(self._bits))) >> (len(self._bits) - bits)

    def split(self, function: Any) -> tuple[int, Bdd, Bdd]:
        high, low = function.cofactors()
        return function.node_var(), low, high

    def order(self) -> list[int]:
        return [self._manager.level_to_var(level) for level in range(len(self._bits))]


def _size(function: Any) -> int:
    return int(function.node_count())


def _copied(functions: Collection[Bdd], source: Any, target: Any) -> tuple[list[Bdd], Counter[int]]:
    """The functions in another manager with the same order, and how many nodes each pair of bits has.

    A file is the only way to do that without a step of Python for each node.
    """
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample")
        source.export_dddmp(path, functions, ascii=True)
        with DDDMPFile(path) as file:
            bits, copies = file.support_var_order, target.import_dddmp(file)
        levels = Counter(re.findall(rb"\n\d+ (\d+) ", path.read_bytes()))
    widths: Counter[int] = Counter()
    for level, count in levels.items():
        widths[bits[int(level)] & ~1] += count
    return copies, widths


def _bits_of(pairs: Iterable[int]) -> list[int]:
    return [number for pair in pairs for number in (pair, pair + 1)]


def _with_others(moved: list[int], old: list[int]) -> list[int]:
    """The pairs that were not moved each stay below the one that they were below."""
    followers: dict[int | None, list[int]] = {None: [], **{pair: [pair] for pair in moved}}
    leader = None
    for pair in old:
        if pair in followers:
            leader = pair
        else:
            followers[leader].append(pair)
    return [pair for group in followers.values() for pair in group]
