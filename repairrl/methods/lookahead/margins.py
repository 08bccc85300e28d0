"""Formulas over exact values as *margins*: numbers that are above 0 where they hold, and grow with the room.

A comparison's margin is measured in about the size of its own limit. Values have a row for each variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from repairrl.models.running.simulation import ranges_of
from repairrl.models.transitions import Floats
from repairrl.spec.lowering.reals import linear, substituted, weighted
from repairrl.spec.syntax.nodes import (
    OPPOSITE,
    Binary,
    Const,
    Expr,
    Junction,
    Linear,
    Nonlinear,
    Op,
    Unary,
    Var,
)
from repairrl.spec.syntax.tree import children, conjunction, disjunction, negation
from repairrl.variables import Variable

Span = Callable[[Floats, Floats], tuple[Any, ...]]
"""From the least and the greatest values of the variables to those of a term."""

_ORDERS = (Op.LT, Op.LE, Op.GT, Op.GE)
# Exactly on a limit, as a value that is clipped to it may stay for good, nothing is left to rounding.
_ON_LIMIT = {True: -1e-300, False: 1.0}


class Margins:
    """The least margin of some formulas. Their linear conjuncts are the rows of one matrix."""

    def __init__(self, formulas: Sequence[Expr], variables: Sequence[Variable]) -> None:
        self._variables, self._places = variables, {each.name: at for at, each in enumerate(variables)}
        self._others: list[Callable[[Floats, Floats], Any]] = []
        planes, strict = [], []
        for part in self._conjuncts(conjunction(formulas)):
            if isinstance(part, Binary) and isinstance(form := part.left, Linear) and self._is_plane(part):
                planes.append(plane := np.zeros(len(variables) + 1))
                for term, factor in zip(form.terms, form.factors, strict=True):
                    plane[self._places[getattr(term, "name", "")]] = factor
                plane[-1] = form.constant
                plane /= self._scale(form)
                strict.append(part.op is Op.GT)
            else:
                self._others.append(self._margin(part))
        table = np.array(planes or [np.eye(len(variables) + 1)[-1]])
        self._factors, self._constants = table[:, :-1].copy(), table[:, -1:].copy()
        self._ties = np.array([_ON_LIMIT[each] for each in strict or [False]])[:, None]

    def __call__(self, values: Floats) -> Floats:
        """NaN where a value is NaN."""
        flat = values.reshape(len(values), -1)
        each = self._factors @ flat
        each += self._constants
        least = np.minimum.reduce(each)
        if np.count_nonzero(least) < len(least):
            least = np.minimum.reduce(np.where(each == 0, self._ties, each))
        for other in self._others:
            least = np.minimum(least, other(flat, flat))
        return least.reshape(values.shape[1:])  # type: ignore[no-any-return]

    @property
    def is_convex(self) -> bool:
        """Whether it holds between any two places at which it holds."""
        return not self._others

    def between(self, low: Floats, high: Floats) -> Floats:
        """At most the least margin within a box, of the parts that are not convex."""
        return reduce(
            np.minimum, (other(low, high) for other in self._others), np.full(low.shape[1:], np.inf)
        )

    def _conjuncts(self, expr: Expr) -> Iterator[Expr]:
        expr = self._positive(expr)
        if isinstance(expr, Junction) and expr.op is Op.AND:
            for operand in expr.operands:
                yield from self._conjuncts(operand)
            return
        if isinstance(expr, Binary) and isinstance(form := expr.left, Linear) and expr.op in _ORDERS:
            for term, factor in zip(form.terms, form.factors, strict=True):
                if (
                    len(form.terms) <= 4
                    and isinstance(term, Nonlinear)
                    and term.operation == "max"
                    and factor < 0
                ):
                    cases = (
                        Binary(expr.op, substituted(form, term, each), expr.right) for each in term.operands
                    )
                    yield from self._conjuncts(conjunction(cases))
                    return
        yield expr

    def _is_plane(self, part: Binary) -> bool:
        return part.op in _ORDERS and all(isinstance(term, Var) for term in getattr(part.left, "terms", ()))

    def _positive(self, expr: Expr) -> Expr:
        """The same as a junction, a truth value or a comparison. An order is `form > 0` or `form >= 0`."""
        holds = True
        while isinstance(expr, Unary):
            holds, expr = not holds, expr.operand
        if isinstance(expr, Junction):
            join = conjunction if (expr.op is Op.AND) == holds else disjunction
            joined = join(each if holds else negation(each) for each in expr.operands)
            return joined if isinstance(joined, Junction) else self._positive(joined)
        if not isinstance(expr, Binary):
            return expr if holds else negation(expr)
        left, right = expr.left, expr.right
        if expr.op is Op.IMPLIES:
            return self._positive(
                disjunction([negation(left), right]) if holds else conjunction([left, negation(right)])
            )
        if expr.op in (Op.IFF, Op.XOR):
            right = right if (expr.op is Op.IFF) == holds else negation(right)
            return conjunction([Binary(Op.IMPLIES, left, right), Binary(Op.IMPLIES, right, left)])
        if (op := expr.op if holds else OPPOSITE[expr.op]) not in _ORDERS:
            if not isinstance(left, Linear):
                return Binary(op, left, right)
            join, orders = (conjunction, (Op.LE, Op.GE)) if op is Op.EQ else (disjunction, (Op.LT, Op.GT))
            return join(Binary(each, left, right) for each in orders)
        sign, is_strict = 1 if op in (Op.GT, Op.GE) else -1, op in (Op.GT, Op.LT)
        parts: list[tuple[Fraction | int, Expr]] = [(sign, left), (-sign, right)]
        if not isinstance(left, Linear):  # A whole number has half a unit of room on its limit.
            parts.append((Fraction(-1 if is_strict else 1, 2), Const(1)))
        return Binary(Op.GT if is_strict else Op.GE, weighted(parts), Const(0))

    def _margin(self, expr: Expr) -> Callable[[Floats, Floats], Any]:
        """The least over a box of values."""
        expr = self._positive(expr)
        if isinstance(expr, Junction):
            parts, join = [*map(self._margin, expr.operands)], np.minimum if expr.op is Op.AND else np.maximum
            return lambda *box: reduce(join, (part(*box) for part in parts))
        if isinstance(expr, Binary) and expr.op in _ORDERS:
            room, scale = self._span(expr.left), self._scale(linear(expr.left))
            tie = _ON_LIMIT[expr.op is Op.GT]
            return lambda *box: np.where((least := room(*box)[0]) == 0, tie, least / scale)
        if not isinstance(expr, Binary):
            operand = expr.operand if isinstance(expr, Unary) else expr
            expr = Binary(Op.EQ, operand, Const(operand is expr))
        left, right = self._span(expr.left, expr.right), self._span(expr.right, expr.left)

        def margin(low: Floats, high: Floats) -> Any:
            (a, b), (c, d) = left(low, high), right(low, high)
            return np.where((a >= d) & (b <= c) if expr.op is Op.EQ else (b < c) | (a > d), 1.0, -1.0)

        return margin

    def _span(self, expr: Expr, beside: Expr | None = None) -> Span:
        """An enum's value counts as its position in the variable `beside` it."""
        match expr:
            case Const(str() as name):
                names = self._variables[self._places[getattr(beside, "name", "")]].values
                return self._span(Const([*names].index(name) if name in names else -1))
            case Const(value):
                return lambda *_: (value, value)
            case Var(name):
                at = self._places[name]
                return lambda low, high: (low[at], high[at])
            case Linear(terms, factors, constant):
                return _sum([*map(float, factors)], [*map(self._span, terms)], float(constant))
            case Unary(_, operand):
                return _sum([-1], [self._span(operand)])
            case Binary(Op.ADD | Op.SUB as op, left, right):
                return _sum([1, 1 if op is Op.ADD else -1], [self._span(left), self._span(right)])
            case Nonlinear("max", operands):
                first, second = map(self._span, operands)
                return lambda *box: tuple(map(np.maximum, first(*box), second(*box)))
            case Binary(Op.MOD, left, right):
                return partial(_remainder, self._span(left), self._span(right))
        one, other = children(expr)
        return partial(_product, self._span(one), None if one == other else self._span(other))

    def _scale(self, form: Linear) -> float:
        """A power of two, so that dividing by it moves nothing across a limit."""
        least, most = self._span(form)(*ranges_of(self._variables))
        reach = (most - least) / 2 or 1.0
        return 2.0 ** round(math.log2(min(abs(float(form.constant)) or reach, reach)))


def _sum(factors: Sequence[float], spans: Sequence[Span], constant: float = 0) -> Span:
    def span(low: Floats, high: Floats) -> tuple[Any, Any]:
        least = most = constant
        for factor, each in zip(factors, spans, strict=True):
            lower, upper = each(low, high)[:: 1 if factor > 0 else -1]
            least, most = least + factor * lower, most + factor * upper
        return least, most

    return span


def _product(first: Span, second: Span | None, low: Floats, high: Floats) -> tuple[Any, Any]:
    """With no `second`, it is a square."""
    ours = first(low, high)
    corners = [a * b for a in ours for b in (ours if second is None else second(low, high))]
    least = reduce(np.minimum, corners)
    return least if second else np.maximum(least, 0), reduce(np.maximum, corners)


def _remainder(first: Span, second: Span, low: Floats, high: Floats) -> tuple[Any, Any]:
    (a, b), (c, d) = first(low, high), np.abs(second(low, high))
    is_known = (a == b) & (c == d)
    return np.where(is_known, a % c, 0), np.where(is_known, a % c, np.maximum(c, d) - 1)
