"""Edits in a formula's own arithmetic: another offset or value, or a wider bound."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from repairrl.repair.edits.formulas import OPPOSITE, constant, join, negate, plus
from repairrl.repair.edits.sites import UNFOLD, FailedInstance, Path, Reader, Site, rewrite
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Membership, Op, Unary
from repairrl.variables import Value

_MIRRORED = {Op.LT: Op.GT, Op.GT: Op.LT, Op.LE: Op.GE, Op.GE: Op.LE, Op.EQ: Op.EQ, Op.NE: Op.NE}


@dataclass(frozen=True, slots=True)
class Comparison:
    """`subject op limit`: what the site wants of the comparison at `path`, whichever way it was written.

    `relative` limits read the state, as in `next(x) = x - 1`. A membership test is an `EQ` with no limit.
    """

    path: Path
    subject: Expr
    op: Op
    limit: Expr | None
    relative: bool
    negated: bool
    mirrored: bool
    under_next: bool


@dataclass(frozen=True, slots=True)
class Shift:
    """A change to a comparison's limit: an amount to add, or a further value of an enum or a set."""

    comparison: Comparison
    amount: Value


def comparisons(reader: Reader, site: Site) -> list[Comparison]:
    """The comparisons in the site's consequent.

    Antecedents are left out, and so is whatever a step formula says of the earlier state alone: changing
    those would excuse the one state that was seen, and predict nothing.
    """

    def visit(expr: Expr, path: Path, negated: bool, under_next: bool) -> Iterator[Comparison]:
        match expr:
            case Junction(_, operands):
                for index, operand in enumerate(operands):
                    yield from visit(operand, (*path, index), negated, under_next)
            case Binary(Op.IMPLIES, _, consequent):
                yield from visit(consequent, (*path, 1), negated, under_next)
            case Unary(Op.NOT | Op.NEXT as op, operand):
                yield from visit(operand, (*path, 0), negated != (op is Op.NOT), under_next or op is Op.NEXT)
            case Membership(element, _, excludes):
                if negated == excludes:
                    yield Comparison(path, element, Op.EQ, None, False, negated, False, under_next)
            case Binary(op, left, right) if op in OPPOSITE:
                mirrored = weight(right) > weight(left)
                op = OPPOSITE[op] if negated else op
                subject, op, limit = (right, _MIRRORED[op], left) if mirrored else (left, op, right)
                if op is not Op.NE:
                    yield Comparison(
                        path, subject, op, limit, weight(limit) > 0, negated, mirrored, under_next
                    )
            case _:
                if (body := reader.spec.unfold(expr)) is not None:
                    yield from visit(body, (*path, UNFOLD), negated, under_next)

    def weight(expr: Expr) -> int:
        """0 for a constant, 1 for something about this step, 2 for something about the next."""
        return max((1 + variable.primed for variable in reader.variables(expr, site.binders)), default=0)

    ahead = reader.looks_ahead(site.expr, site.binders)
    found = visit(site.expr, (), False, False)
    return [c for c in found if not ahead or c.under_next or weight(c.subject) == 2]


def shifts_that_mend(failure: FailedInstance, candidates: Iterable[Comparison]) -> list[frozenset[Shift]]:
    """The least changes that make the site true here: each that does so alone, or else one minimal set."""

    def mends(shifts: Collection[Shift]) -> bool:
        return failure.satisfies(widen(failure.reader, failure.site, shifts))

    needed = [shift for comparison in candidates if (shift := _least_shift(failure, comparison))]
    alone = [frozenset([shift]) for shift in needed if mends([shift])]
    if alone or not needed or not mends(needed):
        return alone
    for shift in list(needed):
        if mends(rest := [other for other in needed if other != shift]):
            needed = rest
    return [frozenset(needed)]


def spans(shifts: Iterable[Shift]) -> list[frozenset[Shift]]:
    """For each equation that was missed by three amounts or more, every amount between the extremes."""
    return [
        frozenset(Shift(comparison, n) for n in range(min(0, *amounts), max(0, *amounts) + 1) if n)
        for comparison, values in sorted(_by_comparison(shifts).items(), key=lambda item: item[0].path)
        if comparison.op is Op.EQ and len(amounts := _integers(values)) >= 3
    ]


def widen(reader: Reader, site: Site, shifts: Iterable[Shift]) -> Expr:
    changes = {c.path: partial(_widened, c, amounts) for c, amounts in _by_comparison(shifts).items()}
    return rewrite(reader.spec, site.expr, changes)


def _by_comparison(shifts: Iterable[Shift]) -> dict[Comparison, set[Value]]:
    amounts: dict[Comparison, set[Value]] = {}
    for shift in shifts:
        amounts.setdefault(shift.comparison, set()).add(shift.amount)
    return amounts


def _integers(values: Iterable[Value]) -> list[int]:
    return sorted(value for value in values if isinstance(value, int))


def _least_shift(failure: FailedInstance, comparison: Comparison) -> Shift | None:
    def read(expr: Expr) -> Value | None:
        return failure.value(Unary(Op.NEXT, expr) if comparison.under_next else expr)

    seen = read(comparison.subject)
    if seen is None or isinstance(seen, bool):
        return None
    if comparison.limit is None:
        return Shift(comparison, seen)
    limit = read(comparison.limit)
    if isinstance(seen, str):
        return None if limit == seen else Shift(comparison, seen)
    if not isinstance(limit, int):
        return None
    amount = seen - limit + {Op.LT: 1, Op.GT: -1}.get(comparison.op, 0)
    if comparison.op is Op.EQ and isinstance(comparison.limit, Binary) and comparison.limit.op is Op.MOD:
        modulus = read(comparison.limit.right)
        amount = amount % modulus if isinstance(modulus, int) else amount
    wider = amount != 0 if comparison.op is Op.EQ else (amount > 0) == (comparison.op in (Op.LT, Op.LE))
    return Shift(comparison, amount) if amount and wider else None


def _widened(comparison: Comparison, amounts: Collection[Value], written: Expr) -> Expr:
    values: list[Value] = [*_integers(amounts), *sorted(value for value in amounts if isinstance(value, str))]
    if isinstance(written, Membership):
        return Membership(written.element, (*written.members, *map(constant, values)), written.negated)
    limit, offsets = comparison.limit or Const(0), _integers(amounts)

    def compared(op: Op, other: Expr) -> Expr:
        if comparison.mirrored:
            return Binary(_MIRRORED[op], other, comparison.subject)
        return Binary(op, comparison.subject, other)

    every = sorted([0, *offsets])
    if comparison.op is not Op.EQ:
        wanted = compared(comparison.op, plus(limit, max(offsets, key=abs)))
    elif not offsets:
        wanted = join(Op.OR, [compared(Op.EQ, other) for other in (limit, *map(constant, values))])
    elif isinstance(limit, Binary) and limit.op is Op.MOD:
        turns = (Binary(Op.MOD, plus(limit.left, offset), limit.right) for offset in every)
        wanted = join(Op.OR, [compared(Op.EQ, turn) for turn in turns])
    elif len(every) > 2 and every[-1] - every[0] == len(every) - 1:
        wanted = join(
            Op.AND, [compared(Op.GE, plus(limit, every[0])), compared(Op.LE, plus(limit, every[-1]))]
        )
    else:
        wanted = join(Op.OR, [compared(Op.EQ, plus(limit, offset)) for offset in sorted(every, key=abs)])
    return negate(wanted) if comparison.negated else wanted
