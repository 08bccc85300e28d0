"""The one module that knows the BDD libraries: CUDD where `dd` ships it, OxiDD everywhere else.

Bits come in pairs, numbered from 0: an even bit is read now, and the odd one after it in the next step.
"""

from __future__ import annotations

import importlib
import logging
import os
import sys
import weakref
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any, Protocol

from repairrl.errors import InputError, ToolError
from repairrl.symbolic.memory import share_heap, spare_bytes
from repairrl.symbolic.sifting import MAX_GROWTH, sift

ENGINE_VARIABLE = "REPAIRRL_BDD"

_MANY_PAIRS = 64
_NODES_PER_PAIR = 60
_FIRST_SIFT_NODES = 20_000
_FIRST_SWEEP_NODES = 2_000_000
_MOST_NODES = 2**27
_LEAST_BYTES = 2**25
_STACK_BYTES = 2**23


class Bdd(Protocol):
    """A Boolean function. Equal functions of one arena compare and hash equal."""

    def __and__(self, other: Bdd, /) -> Bdd: ...
    def __or__(self, other: Bdd, /) -> Bdd: ...
    def __invert__(self) -> Bdd: ...
    def __hash__(self) -> int: ...
    def equiv(self, other: Bdd, /) -> Bdd: ...


class BitSet(Protocol):
    """Bits to quantify, in the form that the engine likes."""


class Engine(Protocol):
    true: Bdd
    false: Bdd

    def add_pair(self) -> int:
        """Declare a bit and its next-step twin below all others, and return the first one's number."""

    def bit(self, number: int) -> Bdd: ...
    def bit_set(self, numbers: Iterable[int]) -> BitSet: ...
    def ite(self, condition: Bdd, then: Bdd, otherwise: Bdd) -> Bdd: ...
    def and_exists(self, left: Bdd, right: Bdd, bits: BitSet) -> Bdd: ...
    def prime(self, function: Bdd) -> Bdd: ...
    def unprime(self, function: Bdd) -> Bdd: ...
    def size(self, function: Bdd) -> int: ...

    def support(self, function: Bdd) -> set[int]: ...

    def conjoin(self, left: Bdd, right: Bdd) -> Bdd:
        """`left & right` where it may grow large, which gives the engine a chance to reorder its bits."""

    def simplify(self, function: Bdd, care: Bdd) -> Bdd:
        """A function that agrees with this one on `care`, reads no more bits, and is often smaller."""

    def count(self, function: Bdd, bits: int) -> int:
        """The exact number of models over `bits` bits, which include all that `function` reads."""

    def split(self, function: Bdd) -> tuple[int, Bdd, Bdd]:
        """The top bit of a function that is not constant, and the function when that bit is 0 and 1."""

    def order(self) -> list[int]:
        """The bits, from the top level down."""


def available_engines() -> tuple[str, ...]:
    """The names of the installed engines, best first."""
    dd = find_spec("dd")
    cudd = dd is not None and PathFinder.find_spec("cudd", dd.submodule_search_locations) is not None
    return tuple(name for name, found in (("cudd", cudd), ("oxidd", find_spec("oxidd"))) if found)


def engine_name() -> str:
    """The engine in use: the one that `REPAIRRL_BDD` names, or the best that is installed."""
    return _choose(os.environ.get(ENGINE_VARIABLE, ""))


@cache
def _choose(wanted: str) -> str:
    if wanted not in ("", "cudd", "oxidd"):
        raise InputError(f"{ENGINE_VARIABLE} is {wanted!r}: use 'cudd' or 'oxidd'.")
    for name in available_engines():
        if wanted in ("", name):
            return name
    if wanted == "cudd":
        raise ToolError(f"{ENGINE_VARIABLE} asks for CUDD, but no `dd` with CUDD is installed. Unset it.")
    raise ToolError("The BDD library OxiDD is missing. Run: pip install oxidd")


def preload() -> None:
    """Import the engine now, so that children forked later need not."""
    _library(engine_name())


def new_engine(pairs: int) -> Engine:
    """A manager whose tables suit about this many pairs of bits."""
    _retired.clear()
    preload()
    spare = spare_bytes()
    if spare is not None and spare < _LEAST_BYTES:
        raise MemoryError("no room for a BDD manager")
    return _Cudd(pairs, spare) if engine_name() == "cudd" else _Oxidd(pairs, spare)


@cache
def _library(name: str) -> Any:
    if name == "oxidd":
        # Each manager would reserve 1 GB for the stack of a worker thread, which a solve does not use.
        os.environ.setdefault("OXIDD_STACK_SIZE", str(_STACK_BYTES))
        return importlib.import_module("oxidd")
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


class _Cudd:
    def __init__(self, pairs: int, spare: int | None) -> None:
        self._cudd = _library("cudd")
        self._manager = self._cudd.BDD(2**28, 2 ** min(18, 10 + pairs // 4))
        if spare is not None:  # The rest is for the tables of single operations, which CUDD does not count.
            self._manager.configure(max_memory=spare // 2, max_cache_hard=min(spare // 256, 2**30))
        # CUDD first sifts at a few thousand nodes. With many bits that is slow, and too early to be needed.
        self._sift_at = _NODES_PER_PAIR * pairs if pairs > _MANY_PAIRS else 0
        self._manager.configure(max_growth=MAX_GROWTH, reordering=not self._sift_at)
        weakref.finalize(self, _retired.append, self._manager)
        self.true: Bdd = self._manager.true
        self.false: Bdd = self._manager.false
        self._bits: list[Bdd] = []
        self._to_next: dict[str, Bdd] = {}
        self._to_now: dict[str, Bdd] = {}

    def add_pair(self) -> int:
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

    def support(self, function: Bdd) -> set[int]:
        return set(map(int, self._manager.support(function)))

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


def _node_capacity(spare: int | None) -> int:
    """OxiDD reserves 16 bytes a node at once. Its hash tables, and other managers, need room beside that."""
    return _MOST_NODES if spare is None else min(_MOST_NODES, spare // 128)


class _Oxidd:
    """OxiDD neither reorders nor, before its table is full, collects garbage. So this class asks it to."""

    def __init__(self, pairs: int, spare: int | None) -> None:
        oxidd = _library("oxidd")
        self._and = oxidd.util.BooleanOperator.AND
        self._substitution = oxidd.bcdd.BCDDFunction.make_substitution
        self._new_manager = oxidd.bcdd.BCDDManager
        if spare is not None:
            share_heap()  # Each manager starts two threads.
        self._capacity = _node_capacity(spare)
        self._manager = self._new_manager(
            self._capacity, min(2 ** min(20, 10 + pairs // 3), self._capacity), 1
        )
        self._recent: deque[Bdd] = deque(maxlen=32)
        self._sift_at, self._sweep_at = _FIRST_SIFT_NODES, min(_FIRST_SWEEP_NODES, self._capacity // 4)
        self.true: Bdd = self._manager.true()
        self.false: Bdd = self._manager.false()
        self._bits: list[Bdd] = []
        self._renamings: dict[int, object] = {}

    def add_pair(self) -> int:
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
        result: Bdd = condition.ite(then, otherwise)
        return result

    def and_exists(self, left: Any, right: Bdd, bits: BitSet) -> Bdd:
        return self._watched(left.apply_exists(self._and, right, bits), right)

    def conjoin(self, left: Bdd, right: Bdd) -> Bdd:
        return self._watched(left & right, right)

    def _watched(self, result: Bdd, operand: Bdd) -> Bdd:
        self._recent.append(operand)
        if self._manager.approx_num_inner_nodes() > self._sweep_at:
            self._manager.gc()
            self._sweep_at = max(self._sweep_at, 2 * self._manager.num_inner_nodes())
        if self.size(result) > self._sift_at:
            self._sift([result, *self._recent])
            self._sift_at = max(self._sift_at * 5 // 4, 2 * self.size(result))
        return result

    def _sift(self, roots: Collection[Bdd]) -> None:
        """Search in a copy that has no cache, because every change of order clears the whole cache."""
        self._manager.gc()
        capacity = _node_capacity(spare_bytes())
        if 16 * self._manager.num_inner_nodes() > min(capacity, self._capacity):
            return  # OxiDD cannot recover if its table fills while it reorders.
        scratch = self._new_manager(capacity, 1, 1)
        bits = [scratch.var(number) for number in scratch.add_vars(len(self._bits))]
        scratch.set_var_order(self.order())
        copies = {self.true: scratch.true(), self.false: scratch.false()}
        widths: Counter[int] = Counter()
        for node, number, low, high in nodes(self, roots):
            copies[node] = bits[number].ite(copies[high], copies[low])
            widths[number & ~1] += 1

        def size(pairs: Sequence[int]) -> int:
            scratch.set_var_order([number for pair in pairs for number in (pair, pair + 1)])
            return int(scratch.num_inner_nodes())

        copies = {root: copies[root] for root in roots}
        scratch.gc()
        pairs = sift(self.order()[::2], (pair for pair, _ in widths.most_common()), size)
        self._manager.set_var_order([number for pair in pairs for number in (pair, pair + 1)])

    def prime(self, function: Bdd) -> Bdd:
        return self._rename(function, 0)

    def unprime(self, function: Bdd) -> Bdd:
        return self._rename(function, 1)

    def _rename(self, function: Any, parity: int) -> Bdd:
        if parity not in self._renamings:
            pairs = [(n, self._bits[n ^ 1]) for n in range(parity, len(self._bits), 2)]
            self._renamings[parity] = self._substitution(pairs)
        result: Bdd = function.substitute(self._renamings[parity])
        return result

    def size(self, function: Any) -> int:
        return int(function.node_count())

    def support(self, function: Any) -> set[int]:
        if function.node_count() < len(self._bits):
            return {number for _, number, _, _ in nodes(self, [function])}
        return {number for number, bit in enumerate(self._bits) if function.exists(bit) != function}

    def simplify(self, function: Bdd, care: Bdd) -> Bdd:
        return function  # OxiDD has no such operator.

    def count(self, function: Any, bits: int) -> int:
        return int(function.sat_count(len(self._bits))) >> (len(self._bits) - bits)

    def split(self, function: Any) -> tuple[int, Bdd, Bdd]:
        high, low = function.cofactors()
        return function.node_var(), low, high

    def order(self) -> list[int]:
        return [self._manager.level_to_var(level) for level in range(len(self._bits))]


def nodes(engine: Engine, roots: Collection[Bdd]) -> Iterable[tuple[Bdd, int, Bdd, Bdd]]:
    """Each function below `roots` that is not constant, with its `split`, children first."""
    seen = {engine.false, engine.true}
    stack: list[tuple[Bdd, tuple[int, Bdd, Bdd] | None]] = [(root, None) for root in roots]
    while stack:
        node, parts = stack.pop()
        if parts is not None:
            yield node, *parts
        elif node not in seen:
            seen.add(node)
            parts = engine.split(node)
            stack += (node, parts), (parts[2], None), (parts[1], None)
