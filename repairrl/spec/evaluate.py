"""The value of an expanded formula on a trace."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from repairrl.spec.syntax.nodes import (
    PAST,
    Binary,
    CellVar,
    Const,
    Expr,
    Junction,
    Linear,
    Nonlinear,
    Op,
    Unary,
    Var,
)
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import children, mapped
from repairrl.variables import State, Value


def _divide(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


OPERATIONS: dict[Op, Callable[..., Any]] = {
    Op.NOT: operator.not_,
    Op.NEGATE: operator.neg,
    Op.XOR: operator.ne,
    Op.IFF: operator.eq,
    Op.IMPLIES: lambda a, b: not a or bool(b),
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.GT: operator.gt,
    Op.GE: operator.ge,
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: _divide,
    Op.MOD: lambda a, b: a % abs(b),
}


@functools.lru_cache(maxsize=4096)
def past_variable(expr: Expr) -> str:
    """The name of the auxiliary variable that holds an expanded past operator's value."""
    return format_expr(expr)


def evaluate(expr: Expr, states: Sequence[State], t: int) -> Value:
    """The value at `states[t]`, where primed variables are read from `states[t + 1]`.

    A past operator is read from its auxiliary variable if the state has it, and otherwise computed from the
    earlier states, of which the first counts as the start. Raises `KeyError` or `IndexError` when a value
    that is needed is unknown. A real term gives its least value.
    """
    if isinstance(expr, Var):
        value = states[t + expr.primed][expr.name]
        return expr.grid.index(value) if isinstance(expr, CellVar) else value
    if isinstance(expr, Const):
        return expr.value
    if isinstance(expr, Junction):
        decisive = expr.op is Op.OR
        for operand in expr.operands:
            if bool(evaluate(operand, states, t)) is decisive:
                return decisive
        return not decisive
    if isinstance(expr, Linear):
        return float(extent(expr, states, t)[0])
    if not isinstance(expr, Unary | Binary):
        raise TypeError(f"{format_expr(expr)} is not expanded")
    if expr.op in PAST:
        return _past(expr, states, t)
    if isinstance(expr, Unary):
        return _unary(expr, states, t)
    left = evaluate(expr.left, states, t)
    if expr.op is Op.IMPLIES and not left:
        return True
    result: Value = OPERATIONS[expr.op](left, evaluate(expr.right, states, t))
    return result


def extent(term: Expr, states: Sequence[State], t: int) -> tuple[Fraction, Fraction]:
    """The least and the greatest value of an expanded term, over the cells of its real variables."""
    if not isinstance(term, Linear):
        value = Fraction(evaluate(term, states, t))
        return value, value
    low = high = term.constant
    for part, factor in zip(term.terms, term.factors, strict=True):
        ends = [factor * end for end in _ends(part, states, t)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _ends(part: Expr, states: Sequence[State], t: int) -> Sequence[Fraction | int]:
    if isinstance(part, Nonlinear):
        combine = max if part.operation == "max" else operator.mul
        first, second = (extent(operand, states, t) for operand in part.operands)
        return [combine(a, b) for a in first for b in second]
    number = int(evaluate(part, states, t))
    return part.grid.span(number) if isinstance(part, CellVar) else [number]


def fixed(expr: Expr, values: Mapping[Var, Value]) -> Expr:
    """A formula without temporal operators, in which some variables are constants."""
    if isinstance(expr, Var):
        return Const(values[expr]) if expr in values else expr
    expr = mapped(expr, lambda child: fixed(child, values))
    return Const(evaluate(expr, (), 0)) if all(isinstance(c, Const) for c in children(expr)) else expr


def _unary(expr: Unary, states: Sequence[State], t: int) -> Value:
    if expr.op is Op.NEXT:
        return evaluate(expr.operand, states, t + 1)
    if expr.op is Op.EVENTUALLY:
        if any(evaluate(expr.operand, states, later) for later in range(t, len(states))):
            return True
        raise IndexError(f"{format_expr(expr)} is still open at the end of the trace")
    value: Value = OPERATIONS[expr.op](evaluate(expr.operand, states, t))
    return value


def _past(expr: Unary | Binary, states: Sequence[State], t: int) -> bool:
    name = past_variable(expr)
    for step in range(t, -1, -1):
        if name in states[step]:
            return bool(states[step][name])
        if isinstance(expr, Binary):
            since = expr.op is Op.SINCE  # TRIGGERED is its dual.
            if bool(evaluate(expr.right, states, step)) is since:
                return since
            if bool(evaluate(expr.left, states, step)) is not since:
                return not since
        elif expr.op is Op.PREV:
            return step > 0 and bool(evaluate(expr.operand, states, step - 1))
        elif bool(evaluate(expr.operand, states, step)) is (expr.op is Op.ONCE):
            return expr.op is Op.ONCE
    return expr.op in (Op.HISTORICALLY, Op.TRIGGERED)
