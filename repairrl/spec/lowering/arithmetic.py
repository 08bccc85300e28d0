"""What values an expanded integer term can take, and the case splits that stand in for a choice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from repairrl.spec.evaluate import OPERATIONS, evaluate
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Op, Unary, Var
from repairrl.spec.syntax.tree import conjunction, walk
from repairrl.variables import Value, Variable

MAX_CASES = 20_000

Case = tuple[Expr, Expr]
"""A condition, and the term to use where it holds."""


def bounds(term: Expr, variables: Mapping[str, Variable]) -> tuple[int, int]:
    """An interval that holds every value of the term."""
    if isinstance(term, Const):
        return int(term.value), int(term.value)
    if isinstance(term, Var):
        values = variables[term.name].values
        return int(values[0]), int(values[-1])
    if isinstance(term, Unary):
        low, high = bounds(term.operand, variables)
        return -high, -low
    assert isinstance(term, Binary)
    left, right = bounds(term.left, variables), bounds(term.right, variables)
    if term.op is Op.MOD:
        return 0, max(map(abs, right)) - 1
    corners = [OPERATIONS[term.op](a, b) for a in left for b in right]
    return min(corners), max(corners)


def possible_values(term: Expr, variables: Mapping[str, Variable]) -> Sequence[int]:
    """The term's values: exactly these if its variables can be enumerated, and otherwise no others."""
    used = list(dict.fromkeys(node for node in walk(term) if isinstance(node, Var)))
    domains: list[Sequence[Value]] = [variables[var.name].values for var in used]
    if isinstance(term, Var) or math.prod(map(len, domains)) > MAX_CASES:
        low, high = bounds(term, variables)
        return range(low, high + 1)
    found = set()
    for values in itertools.product(*domains):
        steps = [
            {v.name: x for v, x in zip(used, values, strict=True) if v.primed is p} for p in (False, True)
        ]
        found.add(int(evaluate(term, steps, 0)))
    return sorted(found)


def balanced(op: Op, terms: Sequence[Expr]) -> Expr:
    """A sum or a product whose depth is logarithmic."""
    if len(terms) == 1:
        return terms[0]
    middle = (len(terms) + 1) // 2
    return Binary(op, balanced(op, terms[:middle]), balanced(op, terms[middle:]))


def extreme_cases(cells: Sequence[Expr], op: Op) -> Iterator[Case]:
    """Each cell, where it stands in relation `op` to all the others."""
    for cell in cells:
        yield conjunction(Binary(op, cell, other) for other in cells if other is not cell), cell


def quotient_cases(dividend: Expr, divisor: Expr, low: int, high: int) -> Iterator[Case]:
    """Each quotient of a division by a positive divisor, rounded towards zero."""

    def times(factor: int) -> Expr:
        if isinstance(divisor, Const):
            return Const(factor * int(divisor.value))
        return Binary(Op.MUL, Const(factor), divisor)

    for q in range(low, high + 1):
        above = Binary(Op.GE, dividend, times(q)) if q > 0 else Binary(Op.GT, dividend, times(q - 1))
        below = Binary(Op.LE, dividend, times(q)) if q < 0 else Binary(Op.LT, dividend, times(q + 1))
        yield conjunction([above, below]), Const(q)
