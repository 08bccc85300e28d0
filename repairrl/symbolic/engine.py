"""What the solver asks of a BDD library.

Bits come in pairs, numbered from 0: an even bit is read now, and the odd one after it in the next step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Protocol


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

    def add_pair(self, variable: str) -> int:
        """Declare a bit and its next-step twin below all others, and return the first one's number."""

    def bit(self, number: int) -> Bdd: ...
    def bit_set(self, numbers: Iterable[int]) -> BitSet: ...
    def ite(self, condition: Bdd, then: Bdd, otherwise: Bdd) -> Bdd: ...
    def and_exists(self, left: Bdd, right: Bdd, bits: BitSet) -> Bdd: ...
    def prime(self, function: Bdd) -> Bdd: ...
    def unprime(self, function: Bdd) -> Bdd: ...
    def size(self, function: Bdd) -> int: ...

    def support(self, function: Bdd) -> frozenset[int]: ...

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
