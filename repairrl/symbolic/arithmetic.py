"""Exact integer arithmetic on vectors of BDDs. Nothing wraps: results are as wide as they need to be."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from repairrl.symbolic.engine import Bdd, Engine


@dataclass(frozen=True, slots=True)
class Number:
    """`offset` plus the unsigned value of `bits`, least significant first."""

    bits: tuple[Bdd, ...] = ()
    offset: int = 0


class Arithmetic:
    def __init__(self, engine: Engine) -> None:
        self._ite, self._true, self._false = engine.ite, engine.true, engine.false

    def add(self, left: Number, right: Number) -> Number:
        return Number(self._sum(left.bits, right.bits), left.offset + right.offset)

    def negate(self, number: Number) -> Number:
        return Number(tuple(~bit for bit in number.bits), 1 - (1 << len(number.bits)) - number.offset)

    def subtract(self, left: Number, right: Number) -> Number:
        return self.add(left, self.negate(right))

    def multiply(self, left: Number, right: Number) -> Number:
        product = self.add(self._scale(left, right.offset), self._scale(Number(right.bits), left.offset))
        for shift, factor in enumerate(left.bits):
            row = (self._false,) * shift + tuple(factor & bit for bit in right.bits)
            product = self.add(product, Number(row))
        return product

    def modulo(self, left: Number, right: Number) -> Number:
        """The remainder that is never negative."""
        divisor = self._magnitude(right)
        remainder = self._remainder(self._magnitude(left), divisor)
        mirrored = self.less(left, Number()) & ~self.equal(remainder, Number())
        return self._choose(mirrored, self.subtract(divisor, remainder), remainder)

    def equal(self, left: Number, right: Number) -> Bdd:
        result = self._true
        for a, b in self._aligned(left, right):
            result &= a.equiv(b)
        return result

    def less(self, left: Number, right: Number) -> Bdd:
        result = self._false
        for a, b in self._aligned(left, right):
            result = self._ite(a.equiv(b), result, b)
        return result

    def _aligned(self, left: Number, right: Number) -> Iterable[tuple[Bdd, Bdd]]:
        """The bits of both numbers, side by side, over the lower of their offsets."""
        base = min(left.offset, right.offset)
        return zip_longest(self._over(left, base), self._over(right, base), fillvalue=self._false)

    def _over(self, number: Number, base: int) -> tuple[Bdd, ...]:
        gap = number.offset - base
        constant = tuple(self._true if gap >> i & 1 else self._false for i in range(gap.bit_length()))
        return self._sum(number.bits, constant)

    def _sum(self, left: Sequence[Bdd], right: Sequence[Bdd]) -> tuple[Bdd, ...]:
        if not left or not right:
            return (*left, *right)
        bits, carry = [], self._false
        for a, b in zip_longest(left, right, fillvalue=self._false):
            same = a.equiv(b)
            bits.append(same.equiv(carry))
            carry = self._ite(same, a, carry)
        return self._trimmed([*bits, carry])

    def _trimmed(self, bits: list[Bdd]) -> tuple[Bdd, ...]:
        while bits and bits[-1] == self._false:
            bits.pop()
        return tuple(bits)

    def _scale(self, number: Number, factor: int) -> Number:
        if factor < 0:
            return self._scale(self.negate(number), -factor)
        bits: tuple[Bdd, ...] = ()
        for shift in range(factor.bit_length() if number.bits else 0):
            if factor >> shift & 1:
                bits = self._sum(bits, (self._false,) * shift + number.bits)
        return Number(bits, number.offset * factor)

    def _choose(self, condition: Bdd, then: Number, otherwise: Number) -> Number:
        if condition in (self._true, self._false):
            return then if condition == self._true else otherwise
        bits = [self._ite(condition, a, b) for a, b in self._aligned(then, otherwise)]
        return Number(self._trimmed(bits), min(then.offset, otherwise.offset))

    def _magnitude(self, number: Number) -> Number:
        return self._unsigned(self._choose(self.less(number, Number()), self.negate(number), number))

    def _unsigned(self, number: Number) -> Number:
        """A number that is never negative, with no offset."""
        if number.offset >= 0:
            return Number(self._over(number, 0))
        width = len(number.bits)
        return Number(self._trimmed(list(self._over(number, -1 << width)[:width])))

    def _remainder(self, dividend: Number, divisor: Number) -> Number:
        remainder = Number()
        for bit in reversed(dividend.bits):
            remainder = Number((bit, *remainder.bits))
            fits = ~self.less(remainder, divisor)
            remainder = self._unsigned(self._choose(fits, self.subtract(remainder, divisor), remainder))
        return remainder
