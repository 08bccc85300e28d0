"""Applying an operator to expanded operands: the type checks, and folding constants."""

from __future__ import annotations

from collections.abc import Mapping

from repairrl.spec.evaluate import OPERATIONS
from repairrl.spec.lowering import reals
from repairrl.spec.syntax.nodes import ARITHMETIC, Binary, Const, Expr, Linear, Name, Op, Unary, Var
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.source import MAX_TERMS, TOO_LARGE, Fault, suggestion
from repairrl.spec.syntax.tree import conjunction, disjunction, negation
from repairrl.variables import Variable

_KINDS = {bool: "boolean", int: "integer", float: "real", str: "enum"}
_NOUNS = {"boolean": "a Boolean", "integer": "an integer", "real": "a real number", "enum": "an enum value"}


def kind_of(expr: Expr, variables: Mapping[str, Variable]) -> str:
    if isinstance(expr, Var):
        return variables[expr.name].kind
    if isinstance(expr, Const):
        return _KINDS[type(expr.value)]
    if isinstance(expr, Linear):
        return "real"
    return "integer" if isinstance(expr, Unary | Binary) and expr.op in ARITHMETIC else "boolean"


def mismatch(written: Expr, found: str, wanted: str) -> str:
    return f"{_quoted(written)} is {_NOUNS[found]}, but {_NOUNS[wanted]} is needed here."


def _quoted(expr: Expr) -> str:
    text = format_expr(expr)
    return f"'{text}'" if len(text) < 60 else f"'{text[:57]}...'"


def folded(op: Op, left: Expr, right: Expr, written: Expr) -> Expr:
    if not (isinstance(left, Const) and isinstance(right, Const)):
        return Binary(op, left, right)
    value = OPERATIONS[op](left.value, right.value)
    if abs(value) >> 63:
        raise Fault(written, "This constant does not fit in 64 bits, which is the limit.")
    return Const(value)


def compared(written: Binary, left: Expr, right: Expr, variables: Mapping[str, Variable]) -> Expr:
    """A comparison. One of Booleans becomes `<->` or `xor`, or just its side that is not constant."""
    op, kind, other = written.op, kind_of(left, variables), kind_of(right, variables)
    if {kind, other} in ({"real"}, {"real", "integer"}):
        return reals.comparison(written, left, right)
    if kind != other:
        raise Fault(
            written,
            f"Cannot compare {_quoted(written.left)}, {_NOUNS[kind]}, "
            f"with {_quoted(written.right)}, {_NOUNS[other]}.",
        )
    equality = op is Op.EQ or op is Op.NE
    if kind == "enum" and isinstance(left, Var) and isinstance(right, Var):
        return _of_enum_variables(written, left, right, variables)
    if kind != "integer" and not equality:
        raise Fault(written, f"'{op.value}' needs integers, or two variables of one enum.")
    if kind == "boolean":
        for side, constant in ((left, right), (right, left)):
            if isinstance(constant, Const):
                return side if constant.value is (op is Op.EQ) else negation(side)
        return Binary(Op.IFF if op is Op.EQ else Op.XOR, left, right)
    if kind == "enum":
        for side, constant, at in ((left, right, written.right), (right, left, written.left)):
            if isinstance(side, Var) and isinstance(constant, Const):
                _check_value(constant, variables[side.name], at)
    return folded(op, left, right, written)


def _check_value(constant: Const, variable: Variable, written: Expr) -> None:
    if constant.value not in variable.values:
        hint = suggestion(str(constant.value), map(str, variable.values))
        raise Fault(written, f"'{constant.value}' is not a value of '{variable.name}'.{hint}")


def _of_enum_variables(written: Binary, left: Var, right: Var, variables: Mapping[str, Variable]) -> Expr:
    """Two variables of one enum are ordered as their values are listed."""
    op = written.op
    ours, theirs = ([str(value) for value in variables[side.name].values] for side in (left, right))
    equality = op is Op.EQ or op is Op.NE
    if ours == theirs and equality:
        return Binary(op, left, right)
    # Spectra checks the two types only where it sees the variables themselves, and else goes by the names.
    direct = (written.left, written.right) == (Name(left.name), Name(right.name))
    if ours != theirs and (direct or not equality):
        raise Fault(written, f"'{left.name}' and '{right.name}' do not have the same list of values.")
    if len(ours) * len(theirs) > MAX_TERMS:
        raise Fault(written, TOO_LARGE)
    cases = []
    for i, value in enumerate(ours):
        partners = [
            Binary(Op.EQ, right, Const(other))
            for j, other in enumerate(theirs)
            if (value == other if equality else OPERATIONS[op](i, j))
        ]
        if partners:
            cases.append(conjunction([Binary(Op.EQ, left, Const(value)), disjunction(partners)]))
    return negation(disjunction(cases)) if op is Op.NE else disjunction(cases)


def trips_spectra(op: Op, left: Expr, right: Expr, variables: Mapping[str, Variable]) -> bool:
    """Whether Spectra crashes on this comparison of a variable with a constant, or decides it wrongly."""
    for side, constant, at_most in ((left, right, Op.LE), (right, left, Op.GE)):
        if isinstance(side, Var) and isinstance(constant, Const) and type(constant.value) is int:
            values = variables[side.name].values
            if op is Op.EQ or op is Op.NE:
                return constant.value not in values
            return op is at_most and constant.value < int(values[0])
    return False
