"""What a rule may say of one input's next value, and the cheapest such outcome for some transitions."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from repairrl.repair.edits.cost import DOUBT, SYMBOL, choice
from repairrl.repair.edits.formulas import constant, join, plus, reference
from repairrl.repair.induction.log import (
    Cube,
    Flags,
    Floats,
    Integers,
    Log,
    among,
    between,
    is_choice,
    is_number,
)
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Op, Unary
from repairrl.spec.syntax.tree import TRUE
from repairrl.variables import Grid, Variable, exact

_MOST_SEPARATE_OFFSETS = 4
_MOST_TERMS = 4
_TAIL = 8
"""So many steps settle a value. A band that is thinner than this at its edge is carried on as far again."""


@dataclass(frozen=True)
class Regressor:
    """A variable in this step or the next, with its number or else its code at each transition."""

    variable: Variable
    ahead: bool
    column: Floats = field(compare=False, repr=False)

    @property
    def expr(self) -> Expr:
        name = reference(self.variable.name)
        return Unary(Op.NEXT, name) if self.ahead else name

    def ends(self, cube: Cube) -> tuple[float, float]:
        """The least and the greatest value that a number can have in these situations."""
        values = self.variable.values
        assert isinstance(values, range | Grid)
        first, last, time = 0, len(values) - 1, Op.NEXT if self.ahead else None
        for feature, codes in cube.items():
            if feature.variable == self.variable and feature.time is time and feature.ordered:
                first, last = (codes & -codes).bit_length() - 1, codes.bit_length() - 1
        return values[first], float(values.span(last)[1]) if isinstance(values, Grid) else values[last]


Base = tuple[tuple[Regressor, float], ...]
"""A sum of terms times factors. For a Boolean or an enum it is one variable, which is copied."""


@dataclass(frozen=True)
class Effect:
    """The next value is the base plus one of `offsets`, or with `band` plus anything between the two.

    A number stops at the ends of its range. A copy has the offset 0, and the opposite of one has 1.
    """

    base: Base
    offsets: tuple[float, ...]
    band: bool = False
    bits: float = field(default=0.0, compare=False)


class Target:
    """An input whose next value is to be explained, by this step and the next values of `earlier` inputs.

    Those that are `settled` follow from this step, so they are used only where that shortens a rule.
    The `grain` of a real is the least difference that matters: a cell, or a usual step if that is shorter.
    No condition reads a noisy input, since the log does not tell on which side of a bound the truth was.
    """

    def __init__(
        self, log: Log, variable: Variable, earlier: Collection[str], settled: Collection[str]
    ) -> None:
        def term(other: Variable, ahead: bool) -> Regressor:
            column = log.numbers.get(other.name, log.codes[other.name])
            return Regressor(other, ahead, column[log.sources + ahead].astype(np.float64))

        def fits(other: Variable) -> bool:
            if variable.kind == "real":
                return is_number(other)
            return other.kind == "integer" if variable.kind == "integer" else other.values == variable.values

        self._noise, self._blur = log.noise, log.noise.get(variable.name, 0)
        self.variable, self.own, self.next = variable, term(variable, False), term(variable, True)
        others = [other for other in (*log.inputs, *log.outputs) if fits(other)]
        self._terms = [self.own, *(term(other, False) for other in others if other != variable)]
        self._terms += [term(other, True) for other in others if other.name in earlier]
        if variable.kind == "real":
            self._terms = [t for t in self._terms if not (t.ahead and t.variable.name in settled)]
        self.features = [
            feature
            for feature in log.features
            if feature.reads.isdisjoint(log.noise)
            if feature.time is not Op.NEXT
            or feature.variable.name
            in (set(earlier) - set(settled) if feature.change or variable.kind == "real" else earlier)
        ]
        self.width = variable.values.width if isinstance(variable.values, Grid) else 0.0
        moves = abs(self.next.column - self.own.column)
        self.grain = min(self.width, float(moves[moves > 0].mean())) if moves.any() else self.width
        self._number = is_number(variable)
        self._bottom, self._top = self.own.ends({}) if self._number else (-math.inf, math.inf)
        self._matrix = np.stack([term.column for term in self._terms], axis=1)
        # Numbers that were logged with a few decimals are exact, and other floats carry rounding errors.
        self._short = bool((self._matrix.round(8) == self._matrix).all())
        self._short &= bool((self.next.column.round(8) == self.next.column).all())

    def fit(self, rows: Integers) -> Effect:
        """The outcome under which these transitions cost the fewest bits, its own included."""
        return min((self.around(base, rows) for base in self.bases(rows)), key=lambda outcome: outcome.bits)

    def bases(self, rows: Integers) -> list[Base]:
        if self._number:
            return list(dict.fromkeys([((self.own, 1),), (), *self._regressions(rows)]))
        agreed = (self._matrix[rows] == self.next.column[rows, None]).mean(axis=0)
        agreed = np.maximum(agreed, 1 - agreed) if self.variable.kind == "boolean" else agreed
        return list(dict.fromkeys([(), ((self.own, 1),), ((self._terms[int(agreed.argmax())], 1),)]))

    def residuals(self, base: Base, rows: Integers) -> Floats:
        values = self.next.column[rows]
        if base and not self._number:
            return np.where(values == base[0][0].column[rows], 0.0, 1.0)
        for term, factor in base:
            values = values - factor * term.column[rows]
        return values.round(10) if self.width and self._short else values

    def free(self, base: Base, rows: Integers) -> Flags:
        """Where the next value cannot have been stopped by an end of the range."""
        values = self.next.column[rows]
        inside: Flags = (values > self._bottom + self._blur) & (values < self._top - self._blur)
        return inside if base and inside.any() else np.ones(len(rows), dtype=bool)

    def error(self, base: Base) -> float:
        """The most by which noise can move a residual."""
        return sum(abs(factor) * self._noise.get(t.variable.name, 0) for t, factor in ((self.next, 1), *base))

    def behind(self, outcome: Effect) -> Effect:
        """An outcome that admits every true step whose readings have this one."""
        if not (error := self.error(outcome.base)):
            return outcome
        ends = round(outcome.offsets[0] - error, 10), round(outcome.offsets[-1] + error, 10)
        return replace(outcome, offsets=ends, band=True)

    def around(self, base: Base, rows: Integers) -> Effect:
        """The narrowest outcome with this base that admits these transitions."""
        residuals, free = self.residuals(base, rows), self.free(base, rows)
        sample, up = residuals[free], self.next.column[rows] >= self._top - self._blur
        stopped_bits = 0.0
        if not free.all():
            free = free | np.where(up, residuals > sample.max(), residuals < sample.min())
            sample = np.sort(residuals[free])
            over = len(sample) - np.searchsorted(sample, residuals[~free & up])
            under = np.searchsorted(sample, residuals[~free & ~up], side="right")
            stopped_bits = float(-np.log2(np.concatenate([over, under]) / len(sample)).sum())
        bits = stopped_bits + sum(self._term_bits(term, factor) for term, factor in base)
        if self.width:
            # A band that is already under a grain wide gains little by narrowing, so those bits count less.
            spread = float(sample.std()) / self.grain
            each = choice(3 * spread) + choice(24 * spread) / 32 + choice(1 + _TAIL / len(sample))
            bits += len(sample) * each + 2 * choice(len(self.variable.values))
            return Effect(base, self._band(base, np.sort(sample)), True, bits)
        values, counts = np.unique(sample, return_counts=True)
        if base and not self._number and (len(values) > 1 or (values[0] and self.variable.kind == "enum")):
            return Effect(base, (), bits=math.inf)
        # No rate is assumed: each further value is named, and so is its share.
        bits += float(-(counts * np.log2(counts / len(sample))).sum())
        bits += (len(values) - 1) * (SYMBOL + choice(len(sample)) / 2)
        named = 2 * choice(1 + abs(values).max()) if base else choice(len(self.variable.values))
        outcome = Effect(base, tuple(values.tolist()), bits=bits + named)
        if not self._number:
            return outcome
        if len(sample) < _TAIL and 2 * len(sample) < len(rows):  # The stops hide how far it may move.
            return replace(outcome, offsets=(values[0] - 1, values[-1] + 1), band=True)
        if len(values) == 1 or (len(values) <= _MOST_SEPARATE_OFFSETS and _is_sparse(values, counts)):
            return outcome
        low, high = _with_tails(np.sort(sample)) if len(values) > _TAIL else (values[0], values[-1])
        return replace(outcome, offsets=(low, high), band=True)

    def admits(self, outcome: Effect, rows: Integers) -> Flags:
        """For a real, a miss by under half a grain does not count."""
        residuals, values = self.residuals(outcome.base, rows), self.next.column[rows]
        low, high = outcome.offsets[0] - self.grain / 2, outcome.offsets[-1] + self.grain / 2
        inside = (
            (residuals >= low) & (residuals <= high) if outcome.band else np.isin(residuals, outcome.offsets)
        )
        stopped = (values >= self._top - self._blur) & (residuals <= high)
        stopped |= (values <= self._bottom + self._blur) & (residuals >= low)
        admitted: Flags = inside | stopped if outcome.base else inside
        return admitted

    def savings(self, outcome: Effect, rows: Integers) -> float:
        """The bits that these transitions save, against an outcome that admits every value."""
        size = len(self.variable.values)
        if not outcome.band:
            return len(rows) * choice(size / len(outcome.offsets))
        base = self.next.column[rows] - self.residuals(outcome.base, rows)
        low, high = (np.clip(base + offset, self._bottom, self._top) for offset in outcome.offsets)
        return float(np.log2(np.maximum(size / ((high - low) / (self.width or 1) + 1), 1)).sum())

    def is_exact(self, outcome: Effect) -> bool:
        return outcome.offsets[-1] - outcome.offsets[0] <= self.grain / 2

    def formula(self, outcome: Effect, cubes: Sequence[Cube]) -> Expr:
        """It leaves some next value in all these situations, or a shield could win by leaving none."""
        name, offsets = reference(self.variable.name), outcome.offsets
        if not outcome.base:
            about = among(name, self.variable, self._codes(outcome))
            return about if about == TRUE else Unary(Op.NEXT, about)
        if not self._number:
            return Binary(Op.NE if offsets[0] else Op.EQ, self.next.expr, outcome.base[0][0].expr)
        base = _sum(outcome.base)

        def compared(op: Op, offset: float) -> Expr:
            return Binary(op, self.next.expr, plus(base, exact(float(offset))))

        if outcome.band and offsets[1] - offsets[0] > (0 if self.width else 1):
            cases = [join(Op.AND, [compared(Op.GE, offsets[0]), compared(Op.LE, offsets[1])])]
            reach = offsets[::-1]
        else:
            cases = [compared(Op.EQ, offset) for offset in dict.fromkeys(offsets)]
            reach = offsets[::-1] if outcome.band else (offsets[0], offsets[-1])
        return join(Op.OR, [*cases, *self._stops(outcome.base, reach, cubes)])

    def _stops(self, base: Base, reach: Sequence[float], cubes: Sequence[Cube]) -> Iterator[Expr]:
        """A reading within the noise of an end counts as stopped, and the truth may be twice as far."""
        bottom, top = round(self._bottom + 2 * self._blur, 10), round(self._top - 2 * self._blur, 10)
        for op, end, offset, sign in ((Op.LT, bottom, reach[0], -1), (Op.GT, top, reach[1], 1)):
            stop = (Op.GE if sign > 0 else Op.LE) if self._blur else Op.EQ
            furthest = max(sum(max(sign * f * e for e in t.ends(cube)) for t, f in base) for cube in cubes)
            if furthest + sign * offset > sign * end - self.width / 1e6 * bool(offset):
                past = Binary(op, _sum(base), plus(Const(0), exact(float(end)) - exact(float(offset))))
                last = plus(Const(0), exact(float(end)))
                if not (self.width or self._blur) and base == ((self.own, 1),) and offset == sign:
                    past = Binary(Op.EQ, self.own.expr, last)
                yield join(Op.AND, [past, Binary(stop, self.next.expr, last)])

    def _codes(self, outcome: Effect) -> int:
        values: Sequence[object] = self.variable.values
        ends = (min(max(offset, self._bottom), self._top) for offset in outcome.offsets)
        codes = [values.index(e if self.width else int(e)) if self._number else int(e) for e in ends]
        return between(*codes) if outcome.band else sum(1 << code for code in codes)

    def _term_bits(self, term: Regressor, factor: float) -> float:
        named = 0.0 if term == self.own else SYMBOL + choice(2 * len(self._terms))
        return SYMBOL + named + (abs(factor) != 1) * (2 * DOUBT if self.width else DOUBT)

    def _band(self, base: Base, ordered: Floats) -> tuple[float, float]:
        """A real's residuals with their tails, rounded outwards to a tenth of a grain or finer."""
        low, high = _with_tails(ordered)
        unit = Fraction(10) ** math.floor(math.log10(max(self.grain, self.width / 1000) / 10))
        if not self._short and base and (low or high or len(base) > 1 or base[0][1] != 1):
            low, high = low - self.width / 1e6, high + self.width / 1e6
        elif self._short:
            low, high = round(low, 10), round(high, 10)
        return float(math.floor(exact(low) / unit) * unit), float(math.ceil(exact(high) / unit) * unit)

    def _regressions(self, rows: Integers) -> Iterator[Base]:
        """Least squares for the change, adding one term at a time, with factors as round as fits."""
        rows = rows[self.free(((self.own, 1),), rows)]
        if len(rows) < 2 * _TAIL:
            return
        change = self.next.column[rows] - self.own.column[rows]
        table = np.column_stack([self._matrix[rows], change])
        for at, term in enumerate(self._terms):  # A line fits any two actions, and says nothing of either.
            table[:, at] *= not is_choice(term.variable) or len(np.unique(table[:, at])) > 2
        table -= table.mean(axis=0)
        gram = table.T @ table
        left, floor = gram.copy(), len(rows) * ((self.grain or 1) / 16) ** 2
        chosen: list[int] = []
        while len(chosen) < _MOST_TERMS and left[-1, -1] > floor:
            spreads = np.diag(left)[:-1]
            gains = left[:-1, -1] ** 2 / np.where(spreads > 1e-9 * np.diag(gram)[:-1], spreads, np.inf)
            best = int(gains.argmax())
            if len(rows) / 2 * math.log2(left[-1, -1] / max(left[-1, -1] - gains[best], floor)) < 2 * DOUBT:
                break
            chosen.append(best)
            left = left - np.outer(left[best], left[best]) / left[best, best]
            fitted = np.linalg.lstsq(gram[np.ix_(chosen, chosen)], gram[chosen, -1], rcond=None)[0]
            factors = dict.fromkeys(sorted({0, *chosen}), 0.0) | dict(
                zip(chosen, fitted.tolist(), strict=True)
            )
            factors[0] += 1
            error = max(self.grain / 8, math.sqrt(max(left[-1, -1], 0) / len(rows)) / 2)
            base = [
                (self._terms[at], self._rounded(factor, error / max(abs(table[:, at]).max(), 1e-12)))
                for at, factor in factors.items()
            ]
            yield tuple((term, factor) for term, factor in base if factor)

    def _rounded(self, factor: float, error: float) -> float:
        options = [round(factor, digits) for digits in range(7 if self.width else 1)]
        return next((option for option in options if abs(option - factor) <= error), options[-1])


def _is_sparse(values: Floats, counts: Integers) -> bool:
    """Whether values between those seen are missing, and none is so rare that this could be chance."""
    return bool(values[-1] - values[0] >= len(values) and counts.min() >= _TAIL)


def _with_tails(ordered: Floats) -> tuple[float, float]:
    inner = min(_TAIL, len(ordered) - 1)
    return float(2 * ordered[0] - ordered[inner]), float(2 * ordered[-1] - ordered[-1 - inner])


def _sum(base: Base) -> Expr:
    def product(term: Regressor, factor: float) -> Expr:
        number = int(factor) if factor == int(factor) else factor
        return term.expr if factor == 1 else Binary(Op.MUL, constant(number), term.expr)

    first, *rest = sorted(base, key=lambda part: part[1] < 0)
    total = Unary(Op.NEGATE, first[0].expr) if first[1] == -1 else product(*first)
    for term, factor in rest:
        total = Binary(Op.ADD if factor > 0 else Op.SUB, total, product(term, abs(factor)))
    return total
