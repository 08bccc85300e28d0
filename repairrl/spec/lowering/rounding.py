"""Comparisons of real terms, rounded to whole cells on the safe side.

Rounding replaces each comparison by one of cell numbers. Where it counts for a guarantee, the new one holds
if the old one does at every point of the cells. Where it counts for an assumption, it holds if the old one
does at some point. Under a negation or left of `->` the two change places.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from repairrl.spec.kernel import Kernel, Rule
from repairrl.spec.lowering.arithmetic import balanced
from repairrl.spec.lowering.reals import comparison, linear, substituted, weighted
from repairrl.spec.syntax.nodes import (
    OPPOSITE,
    Binary,
    CellVar,
    Const,
    Expr,
    Linear,
    Nonlinear,
    Op,
    Unary,
    Var,
)
from repairrl.spec.syntax.source import Fault
from repairrl.spec.syntax.tree import (
    children,
    conjunction,
    disjunction,
    mapped,
    negation,
    walk,
    with_children,
)
from repairrl.variables import Side, Variable, exact

# Each short last cell doubles the cases of a comparison. Any further one counts as whole, which is safe.
_MOST_SHORT_CELLS = 4
_MOST_CASES = 256
_TOO_CURVED = (
    f"On cells, abs, min, max and products split this into more than {_MOST_CASES} cases, the limit."
)


def rounded(expr: Expr, side: Side | None) -> Expr:
    """An expanded formula over whole cells. With no side, a comparison that needs rounding is refused."""
    done: dict[tuple[int, bool | None], tuple[Expr, Expr]] = {}  # It holds the node, so that its id stays.

    def visit(node: Expr, everywhere: bool | None) -> Expr:
        key = id(node), everywhere
        if key not in done:
            done[key] = node, rewritten(node, everywhere)
        return done[key][1]

    def rewritten(node: Expr, everywhere: bool | None) -> Expr:
        flipped = None if everywhere is None else not everywhere
        match node:
            case Binary(op, Linear() as form, _):
                if (cases := _by_cases(node, form, everywhere)) is not None:
                    return visit(cases, everywhere)
                return _rounded_comparison(node, op, form, everywhere)
            case Unary(Op.NOT, operand):
                parts = [visit(operand, flipped)]
            case Binary(Op.IMPLIES, left, right):
                parts = [visit(left, flipped), visit(right, everywhere)]
            case Binary(Op.IFF | Op.XOR as op, left, right):
                parts = [visit(left, everywhere), visit(right, everywhere)]
                others = [visit(left, flipped), visit(right, flipped)]
                if parts != others and op is Op.IFF:
                    return conjunction(map(Binary, (Op.IMPLIES, Op.IMPLIES), others, parts[::-1]))
                if parts != others:
                    return conjunction([disjunction(parts), negation(conjunction(others))])
            case _:
                parts = [visit(child, everywhere) for child in children(node)]
        same = all(new is old for new, old in zip(parts, children(node), strict=True))
        return node if same else with_children(node, parts)

    return visit(expr, None if side is None else side == "guarantee")


def _by_cases(node: Binary, form: Linear, everywhere: bool | None) -> Expr | None:
    """The comparison with its innermost `max` replaced by either operand. None if it has no `max`.

    A cell in which either may be the larger must meet both cases `everywhere`, and one of them somewhere.
    """
    found = [term for term in walk(form) if isinstance(term, Nonlinear) and term.operation == "max"]
    if not found:
        return None
    if 2 ** len(set(found)) > _MOST_CASES:
        raise Fault(node, _TOO_CURVED)
    first, second = found[-1].operands
    cases = [
        (
            comparison(replace(node, op=op), first, second),
            comparison(node, substituted(form, found[-1], larger), Const(0)),
        )
        for op, larger in ((Op.GE, first), (Op.LT, second))
    ]
    if everywhere:
        return conjunction(Binary(Op.IMPLIES, *case) for case in cases)
    return disjunction(map(conjunction, cases))


def _rounded_comparison(node: Expr, op: Op, form: Linear, everywhere: bool | None) -> Expr:
    if everywhere:
        return _everywhere(op, form)
    somewhere = _denial(_everywhere(OPPOSITE[op], form))
    has_cells = any(isinstance(term, CellVar) for term in walk(form))
    if everywhere is None and has_cells and somewhere != _everywhere(op, form):
        raise Fault(
            node,
            "In a monitor, counter, pattern or trigger, a comparison must be true or false of each whole "
            "cell. Compare one real variable with the lower edge of a cell, by '<' or '>='.",
        )
    return somewhere


def _denial(expr: Expr) -> Expr:
    if isinstance(expr, Binary):
        return Binary(OPPOSITE[expr.op], expr.left, expr.right)
    if isinstance(expr, Const):
        return negation(expr)
    return (disjunction if getattr(expr, "op", None) is Op.AND else conjunction)(map(_denial, children(expr)))


def _everywhere(op: Op, form: Linear) -> Expr:
    """Where `form op 0` holds at every point. The points of some cells give `form` an interval of values."""
    if op is Op.LT or op is Op.LE:
        return _below_zero(form, strictly=op is Op.LT)
    if op is Op.GT or op is Op.GE:
        return _below_zero(weighted([(-1, form)]), strictly=op is Op.GT)
    if op is Op.EQ:
        return conjunction([_everywhere(Op.LE, form), _everywhere(Op.GE, form)])
    return disjunction([_everywhere(Op.LT, form), _everywhere(Op.GT, form)])


def _below_zero(form: Linear, *, strictly: bool) -> Expr:
    """Where the greatest value of `form` is at most 0, or below it.

    A variable with a negative factor gives that value at its lower edge. One with a positive factor only
    comes near it at its upper edge, except in its last cell, which holds that edge and may be short.
    """
    if any(isinstance(term, Nonlinear) for term in form.terms):
        return conjunction(_below_zero(each, strictly=strictly) for each in _corners(form))
    factors, constant = dict(zip(form.terms, form.factors, strict=True)), form.constant
    shortfalls: dict[CellVar, Fraction] = {}
    for term, factor in factors.items():
        if isinstance(term, CellVar):
            width, (lower, upper) = exact(term.grid.width), term.grid.span(len(term.grid) - 1)
            factors[term] = factor * width
            constant += factor * (exact(term.grid.low) + width * (factor > 0))
            if factor > 0:
                shortfalls[term] = factor * (lower + width - upper)
    whole = _LinearBound(factors, constant, strictly and not shortfalls)

    def in_last(cells: Sequence[CellVar]) -> _LinearBound:
        return replace(whole, constant=constant - sum(shortfalls[cell] for cell in cells)).in_last(cells)

    cases = [whole.formula()]
    short = [cell for cell, missing in shortfalls.items() if missing][:_MOST_SHORT_CELLS]
    for size in range(1, len(short) + 1):
        for cells in itertools.combinations(short, size):
            if (case := in_last(cells).formula()) != whole.in_last(cells).formula():
                cases.append(conjunction([*(_is_last(Op.EQ, cell) for cell in cells), case]))
    if strictly and shortfalls:
        corner = in_last(list(shortfalls))
        if (case := replace(corner, strictly=True).formula()) != corner.formula():
            elsewhere = [_is_last(Op.NE, cell) for cell in shortfalls]
            return conjunction([disjunction(cases), disjunction([*elsewhere, case])])
    return disjunction(cases)


def _corners(form: Linear) -> list[Linear]:
    """Forms with products of whole numbers in place of real ones. `form` is never beyond all of them."""
    corners = [Linear((), (), form.constant)]
    for term, factor in zip(form.terms, form.factors, strict=True):
        options = [linear(term)]
        if isinstance(term, Nonlinear):
            pairs = itertools.product(*map(_ends, term.operands))
            options = list({frozenset(pair): _whole_product(*pair) for pair in pairs}.values())
        if len(corners) * len(options) > _MOST_CASES:
            raise Fault(None, _TOO_CURVED)
        corners = [weighted([(1, corner), (factor, option)]) for corner in corners for option in options]
    return corners


def _ends(form: Linear) -> list[Linear]:
    """Forms over whole numbers, of which the least and the greatest enclose this one on the cells."""

    def edge(term: Expr, *, upper: bool) -> Expr:
        if not isinstance(term, CellVar):
            return term
        width = exact(term.grid.width)
        # As a part of an integer term, the variable stands for the number of its cell.
        return Linear((Binary(Op.MUL, Const(1), term),), (width,), exact(term.grid.low) + width * upper)

    def end(corner: Linear, sign: int) -> Linear:
        parts = zip(corner.factors, corner.terms, strict=True)
        edges = [(factor, edge(term, upper=factor * sign > 0)) for factor, term in parts]
        return weighted([(1, Linear((), (), corner.constant)), *edges])

    return list(dict.fromkeys(end(corner, sign) for corner in _corners(form) for sign in (-1, 1)))


def _whole_product(first: Linear, second: Linear) -> Linear:
    ours, theirs = (list(zip(form.factors, form.terms, strict=True)) for form in (first, second))
    both = [(a * b, Binary(Op.MUL, s, t)) for a, s in ours for b, t in theirs]
    return weighted([(first.constant, second), *((second.constant * a, s) for a, s in ours), *both])


def _is_last(op: Op, cell: CellVar) -> Expr:
    return Binary(op, cell, Const(len(cell.grid) - 1))


@dataclass(frozen=True, slots=True)
class _LinearBound:
    """A sum of whole numbers times factors, plus a constant, is at most 0 or `strictly` below it."""

    factors: Mapping[Expr, Fraction]
    constant: Fraction
    strictly: bool

    def in_last(self, cells: Sequence[CellVar]) -> _LinearBound:
        fixed = sum(self.factors[cell] * (len(cell.grid) - 1) for cell in cells)
        rest = {term: factor for term, factor in self.factors.items() if term not in cells}
        return _LinearBound(rest, self.constant + fixed, self.strictly)

    def formula(self) -> Expr:
        """The same in integers, in a form that is unique but for the order of the terms."""
        if not self.factors:
            return Const(self.constant < 0 if self.strictly else self.constant <= 0)
        common = math.lcm(*(factor.denominator for factor in self.factors.values()))
        scale = Fraction(common, math.gcd(*(int(factor * common) for factor in self.factors.values())))
        limit = -self.constant * scale
        most = math.ceil(limit) - 1 if self.strictly else math.floor(limit)
        op = Op.LE
        if next(iter(self.factors.values())) < 0:  # So that a comparison's denial has the same two sides.
            op, scale, most = Op.GT, -scale, -most - 1
        whole = {term: int(factor * scale) for term, factor in self.factors.items()}
        left = [_times(factor, term) for term, factor in whole.items() if factor > 0]
        right = [_times(-factor, term) for term, factor in whole.items() if factor < 0]
        if most or not right:
            (left if most < 0 else right).append(Const(abs(most)))
        return Binary(op, balanced(Op.ADD, left), balanced(Op.ADD, right or [Const(0)]))


def _times(factor: int, term: Expr) -> Expr:
    return term if factor == 1 else Binary(Op.MUL, Const(factor), term)


def integer_form(kernel: Kernel) -> Kernel:
    """The same game, in which each real variable is an integer: the number of its cell, from 0."""
    if all(variable.kind != "real" for variable in kernel.variables):
        return kernel

    def plain(expr: Expr) -> Expr:
        return Var(expr.name, expr.primed) if isinstance(expr, CellVar) else mapped(expr, plain)

    return Kernel(
        tuple(
            Variable(v.name, v.owner, range(len(v.values))) if v.kind == "real" else v
            for v in kernel.variables
        ),
        tuple(replace(f, rules=tuple(Rule(r.kind, plain(r.expr)) for r in f.rules)) for f in kernel.formulas),
    )
