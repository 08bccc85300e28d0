"""Walking and rebuilding formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Name, Op, Unary, Var

TRUE = Const(True)
FALSE = Const(False)


# Where each other node keeps its subexpressions: a tuple of them, or just one.
_MANY: dict[type, str] = {
    Junction: "operands",
    s.Regex: "operands",
    Name: "indices",
    s.Call: "arguments",
    s.Table: "items",
    s.Linear: "terms",
    s.Nonlinear: "operands",
}
_ONE: dict[type, str] = {Unary: "operand", s.Membership: "element", s.Quantified: "body"}


def children(expr: Expr) -> tuple[Expr, ...]:
    """The direct subexpressions, left to right. The members of `in {..}` and a fold's array are not any."""
    if type(expr) is Binary:
        return (expr.left, expr.right)
    if type(expr) is s.Trigger:
        return (expr.effect,) if expr.cause is None else (expr.cause, expr.effect)
    if name := _ONE.get(type(expr)):
        return (getattr(expr, name),)
    return getattr(expr, name) if (name := _MANY.get(type(expr))) else ()


def with_children(expr: Expr, parts: Sequence[Expr]) -> Expr:
    """The same node over other subexpressions."""
    match expr:
        case Unary():
            return Unary(expr.op, parts[0], span=expr.span)
        case Binary():
            return Binary(expr.op, parts[0], parts[1], span=expr.span)
        case s.Trigger():
            return replace(expr, cause=parts[0] if len(parts) == 2 else None, effect=parts[-1])
    name = _ONE.get(kind := type(expr)) or _MANY.get(kind)
    changes: dict[str, Any] = {name: parts[0] if kind in _ONE else tuple(parts)} if name else {}
    return replace(expr, **changes)


def walk(expr: Expr, *, into_past: bool = True) -> Iterator[Expr]:
    """Every node, each before its children, left to right. Perhaps none that is under a past operator."""
    stack = [expr]
    while stack:
        node = stack.pop()
        yield node
        if into_past or not is_past(node):
            stack += reversed(children(node))


def mapped(expr: Expr, function: Callable[[Expr], Expr]) -> Expr:
    """The node with `function` applied to each child."""
    parts = children(expr)
    return with_children(expr, list(map(function, parts))) if parts else expr


def negation(expr: Expr) -> Expr:
    if isinstance(expr, Const):
        return Const(not expr.value)
    return expr.operand if isinstance(expr, Unary) and expr.op is Op.NOT else Unary(Op.NOT, expr)


def conjunction(operands: Iterable[Expr]) -> Expr:
    return _joined(Op.AND, tuple(operands))


def disjunction(operands: Iterable[Expr]) -> Expr:
    return _joined(Op.OR, tuple(operands))


def _joined(op: Op, operands: tuple[Expr, ...]) -> Expr:
    if len(operands) > 1:
        return Junction(op, operands)
    return operands[0] if operands else Const(op is Op.AND)


def is_unary(expr: Expr, op: Op) -> TypeGuard[Unary]:
    return isinstance(expr, Unary) and expr.op is op


def is_past(expr: Expr) -> TypeGuard[Unary | Binary]:
    return isinstance(expr, Unary | Binary) and expr.op in s.PAST


def primed(expr: Expr) -> Expr:
    """An expanded formula, one step later. `next` stays in front of a past operator."""
    if isinstance(expr, Var):
        return replace(expr, primed=True) if isinstance(expr, s.CellVar) else Var(expr.name, True)
    return Unary(Op.NEXT, expr) if is_past(expr) else mapped(expr, primed)


def substituted(expr: Expr, arguments: Mapping[str, Expr]) -> Expr:
    """`expr` with names replaced. A quantified variable is renamed where it would capture an argument."""
    if isinstance(expr, s.Quantified):
        return _under_binder(expr, arguments)
    expr = mapped(expr, lambda child: substituted(child, arguments))
    if isinstance(expr, s.Fold) and isinstance(array := arguments.get(expr.array.name), Name):
        return replace(expr, array=array)
    if isinstance(expr, s.Membership):
        members = (
            (substituted(m[0], arguments), substituted(m[1], arguments))
            if isinstance(m, tuple)
            else substituted(m, arguments)
            for m in expr.members
        )
        return replace(expr, members=tuple(members))
    if isinstance(expr, Name) and (value := arguments.get(expr.name)) is not None:
        return replace(value, indices=value.indices + expr.indices) if isinstance(value, Name) else value
    return expr


def _under_binder(expr: s.Quantified, arguments: Mapping[str, Expr]) -> Expr:
    old = new = expr.binder.name
    free = {n.name for value in arguments.values() for n in walk(value) if isinstance(n, Name)}
    if old in free:
        free |= {n.name for n in walk(expr.body) if isinstance(n, Name)}
        while new in free:
            new += "_"
    kind = expr.binder.type
    if isinstance(kind, s.IntType):
        kind = s.IntType(substituted(kind.low, arguments), substituted(kind.high, arguments))
    body = substituted(expr.body, {**arguments, old: Name(new)})
    return replace(expr, binder=s.Binder(new, kind), body=body)
