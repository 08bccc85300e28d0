"""Building formulas that read as a person would write them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fractions import Fraction

from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Name, Op, Unary
from repairrl.variables import Value, exact

OPPOSITE = {Op.EQ: Op.NE, Op.NE: Op.EQ, Op.LT: Op.GE, Op.GE: Op.LT, Op.GT: Op.LE, Op.LE: Op.GT}
MIRRORED = {Op.LT: Op.GT, Op.GT: Op.LT, Op.LE: Op.GE, Op.GE: Op.LE, Op.EQ: Op.EQ, Op.NE: Op.NE}


def is_true(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value is True


def operands(op: Op, expr: Expr) -> tuple[Expr, ...]:
    """The members of a chain of `op`, however it is bracketed."""
    if isinstance(expr, Junction) and expr.op is op:
        return tuple(member for operand in expr.operands for member in operands(op, operand))
    return (expr,)


def join(op: Op, parts: Iterable[Expr]) -> Expr:
    members = tuple(member for part in parts for member in operands(op, part))
    return members[0] if len(members) == 1 else Junction(op, members)


def negate(expr: Expr) -> Expr:
    match expr:
        case Unary(Op.NOT, operand):
            return operand
        case Unary(Op.NEXT, operand):
            return Unary(Op.NEXT, negate(operand))
        case Binary(op, left, right) if op in OPPOSITE:
            return Binary(OPPOSITE[op], left, right)
    return Unary(Op.NOT, expr)


def reference(variable: str) -> Name:
    """How a formula names this scalar variable, which may be an array's cell."""
    name, *indices = re.findall(r"[^\[\]]+", variable)
    return Name(name, tuple(Const(int(index)) for index in indices))


def constant(value: Value) -> Expr:
    if isinstance(value, str):
        return Name(value)
    return Unary(Op.NEGATE, Const(-value)) if value < 0 else Const(value)


def plus(expr: Expr, amount: int | Fraction) -> Expr:
    """`expr + amount`, folded into the constant that the expression already ends with."""
    match expr:
        case Const(int(value) | float(value)):
            return constant(_decimal(exact(value) + amount))
        case Unary(Op.NEGATE, Const(int(value) | float(value))):
            return constant(_decimal(amount - exact(value)))
    expr, added = split_offset(expr)
    total = added + amount
    return (
        Binary(Op.ADD if total > 0 else Op.SUB, expr, Const(_decimal(max(total, -total)))) if total else expr
    )


def split_offset(expr: Expr) -> tuple[Expr, Fraction]:
    """A term without the constant that it ends with, and that constant."""
    match expr:
        case Binary(Op.ADD | Op.SUB as op, left, Const(int(value) | float(value))):
            return left, exact(value if op is Op.ADD else -value)
    return expr, Fraction(0)


def _decimal(number: int | Fraction) -> int | float:
    return int(number) if number.denominator == 1 else float(number)
