"""Real terms. Expansion turns each into a `Linear`, and each comparison of reals into `Linear op 0`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce

from repairrl.spec.evaluate import OPERATIONS
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Linear, Nonlinear, Op
from repairrl.spec.syntax.source import Fault
from repairrl.variables import exact

FUNCTIONS = ("abs", "min", "max")


def linear(term: Expr) -> Linear:
    """A real or an integer term, as a real one."""
    if isinstance(term, Linear):
        return term
    if isinstance(term, Const):
        assert not isinstance(term.value, str)
        return Linear((), (), exact(term.value))
    return Linear((term,), (Fraction(1),), Fraction(0))


def weighted(parts: Iterable[tuple[Fraction | int, Expr]]) -> Linear:
    """The sum of some terms, each times a factor."""
    factors: dict[Expr, Fraction] = {}
    constant = Fraction(0)
    for weight, part in parts:
        form = linear(part)
        constant += weight * form.constant
        for term, factor in zip(form.terms, form.factors, strict=True):
            factors[term] = factors.get(term, 0) + weight * factor
    kept = {term: factor for term, factor in factors.items() if factor}
    return Linear(tuple(kept), tuple(kept.values()), constant)


def product(first: Linear, second: Linear) -> Linear:
    if first.terms and second.terms:
        return linear(Nonlinear("product", (first, second)))
    return weighted([(second.constant, first) if first.terms else (first.constant, second)])


def _larger(first: Linear, second: Linear) -> Linear:
    if (difference := weighted([(1, first), (-1, second)])).terms:
        return linear(Nonlinear("max", (first, second)))
    return first if difference.constant >= 0 else second


def applied(function: str, arguments: Sequence[Expr]) -> Linear:
    """One of the `FUNCTIONS`, in terms of `max`."""
    sign = -1 if function == "min" else 1
    forms = [weighted([(sign, argument)]) for argument in arguments]
    forms += [weighted([(-1, forms[0])])] * (function == "abs")
    return weighted([(sign, reduce(_larger, forms))])


def substituted(form: Linear, old: Nonlinear, new: Linear) -> Linear:
    def visit(term: Expr) -> Expr:
        if term == old or not isinstance(term, Nonlinear):
            return new if term == old else term
        operands = (substituted(operand, old, new) for operand in term.operands)
        return (product if term.operation == "product" else _larger)(*operands)

    constant = Linear((), (), form.constant)
    return weighted([(1, constant), *zip(form.factors, map(visit, form.terms), strict=True)])


def calculated(written: Binary, left: Expr, right: Expr) -> Linear:
    """Arithmetic in which an operand is real."""
    op, first, second = written.op, linear(left), linear(right)
    if op is Op.ADD or op is Op.SUB:
        result = weighted([(1, first), (1 if op is Op.ADD else -1, second)])
    elif op is Op.MOD:
        raise Fault(written, "'mod' needs integers.")
    elif op is Op.MUL:
        result = product(first, second)
    elif second.terms:
        raise Fault(written, "A real term can be divided only by a constant.")
    elif not second.constant:
        raise Fault(written.right, "This divisor is 0.")
    else:
        result = weighted([(1 / second.constant, first)])
    if any(max(abs(n.numerator), n.denominator) >> 256 for n in (result.constant, *result.factors)):
        raise Fault(written, "This constant does not fit in 256 bits, which is the limit.")
    return result


def comparison(written: Binary, left: Expr, right: Expr) -> Expr:
    """A comparison in which a side is real. It has still to be rounded."""
    difference = weighted([(1, left), (-1, right)])
    if not difference.terms:
        return Const(OPERATIONS[written.op](difference.constant, 0))
    return Binary(written.op, difference, Const(0), span=written.span)
