"""Edits in a formula's own arithmetic: another offset or value, or a wider bound."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from repairrl.errors import InputError
from repairrl.repair.edits.cost import SYMBOL, choice
from repairrl.repair.edits.formulas import MIRRORED, OPPOSITE, constant, join, negate, plus, split_offset
from repairrl.repair.edits.sites import UNFOLD, FailedInstance, Path, Site, SiteReader, rewrite
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Membership, Name, Op, Unary
from repairrl.spec.syntax.tree import children
from repairrl.variables import Grid, Value, exact


@dataclass(frozen=True, slots=True)
class Comparison:
    """`subject op limit`: what the site wants of the comparison at `path`, whichever way it was written.

    `relative` limits read the state, as in `next(x) = x - 1`. A membership test is an `EQ` with no limit.
    The limit moves by multiples of `unit`, which is the width of a cell if the comparison is of reals. No
    move by more than `reach` units makes a difference.
    """

    path: Path
    subject: Expr
    op: Op
    limit: Expr | None
    relative: bool
    negated: bool
    mirrored: bool
    under_next: bool
    unit: Fraction | None = None
    reach: int = 0


@dataclass(frozen=True, slots=True)
class Shift:
    """A change to a comparison's limit: a number of units to add, or a further value of an enum or a set.

    With `through`, an equation also admits every amount between this one and 0.
    """

    comparison: Comparison
    amount: Value
    through: bool = False


def comparisons(reader: SiteReader, site: Site) -> list[Comparison]:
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
                subject, op, limit = (right, MIRRORED[op], left) if mirrored else (left, op, right)
                if op is not Op.NE:
                    how = weight(limit) > 0, negated, mirrored, under_next
                    yield Comparison(path, subject, op, limit, *how, *scale(expr))
            case _:
                if (body := reader.spec.unfold(expr)) is not None:
                    yield from visit(body, (*path, UNFOLD), negated, under_next)

    def weight(expr: Expr) -> int:
        """0 for a constant, 1 for something about this step, 2 for something about the next."""
        return max((1 + variable.primed for variable in reader.variables(expr, site.binders)), default=0)

    def scale(expr: Expr) -> tuple[Fraction | None, int]:
        names = {v.name for side in children(expr) for v in reader.variables(side, site.binders)}
        domains = [variable.values for variable in reader.spec.variables if variable.name in names]
        widths = [exact(domain.width) for domain in domains if isinstance(domain, Grid)]
        numeric = [domain for domain in domains if not isinstance(domain, tuple)]
        return min(widths, default=None), sum(map(len, numeric))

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


def spanning(shifts: Iterable[Shift]) -> frozenset[Shift]:
    """The same widening, with one shift for each bound, and a range for an equation with three."""
    spans = set()
    for comparison, own in _by_comparison(shifts).items():
        amounts = _integers(shift.amount for shift in own)
        few = comparison.op is Op.EQ and len(amounts) < 3 and not any(shift.through for shift in own)
        if few or comparison.limit is None or not amounts or _is_modular(comparison):
            spans |= own
        elif comparison.op is Op.EQ:
            spans |= {Shift(comparison, n, True) for n in (min(0, *amounts), max(0, *amounts)) if n}
        else:
            spans.add(Shift(comparison, max(amounts, key=abs)))
    return frozenset(spans)


def widening_bits(shifts: Iterable[Shift]) -> tuple[float, int]:
    """The bits to write the widening down, and the number of values that it newly admits."""
    bits, values = 0.0, 0
    for shift in shifts:
        comparison, size = shift.comparison, abs(shift.amount) if isinstance(shift.amount, int) else 1
        size = 1 if comparison.limit is None else size
        # A limit that is relative to the state predicts the next failure best.
        bits += SYMBOL * (1 + (not comparison.relative)) + choice(size)
        values += size if shift.through or comparison.op is not Op.EQ else 1
    return bits, values


def widen(reader: SiteReader, site: Site, shifts: Iterable[Shift], *, instead: bool = False) -> Expr:
    """The site's expression with these shifts. With `instead`, an equation admits only its new values."""
    changes = {c.path: partial(_widened, c, own, instead) for c, own in _by_comparison(shifts).items()}
    return rewrite(reader.spec, site.expr, changes)


def saturations(reader: SiteReader, site: Site, shifts: Iterable[Shift]) -> list[Expr]:
    """What a new offset does where it would leave the variable's range: the value stops at the end."""
    found = []
    for comparison, own in sorted(_by_comparison(shifts).items(), key=lambda item: item[0].path):
        subject, limit, offsets = comparison.subject, comparison.limit, _integers(s.amount for s in own)
        plain = comparison.op is Op.EQ and comparison.relative and not comparison.under_next
        if not (plain and limit and offsets) or _is_modular(comparison) or any(s.through for s in own):
            continue
        if isinstance(subject, Unary) and subject.op is Op.NEXT and isinstance(subject.operand, Name):
            names = {variable.name for variable in reader.variables(subject, site.binders)}
            values = [v.values for v in reader.spec.variables if {v.name} == names and v.kind == "integer"]
            for op, offset, at in ((Op.LT, offsets[0], 0), (Op.GT, offsets[-1], -1)) if values else ():
                if (offset < 0) == (op is Op.LT):
                    end = constant(values[0][at])
                    term, added = split_offset(plus(limit, offset))
                    found.append(
                        join(Op.AND, [Binary(op, term, plus(end, -added)), Binary(Op.EQ, subject, end)])
                    )
    return found


def _by_comparison(shifts: Iterable[Shift]) -> dict[Comparison, set[Shift]]:
    grouped: dict[Comparison, set[Shift]] = {}
    for shift in shifts:
        grouped.setdefault(shift.comparison, set()).add(shift)
    return grouped


def _integers(values: Iterable[Value]) -> list[int]:
    return sorted(value for value in values if isinstance(value, int))


def _is_modular(comparison: Comparison) -> bool:
    return comparison.op is Op.EQ and isinstance(comparison.limit, Binary) and comparison.limit.op is Op.MOD


def _least_shift(failure: FailedInstance, comparison: Comparison) -> Shift | None:
    def read(expr: Expr) -> Value | None:
        return failure.value(Unary(Op.NEXT, expr) if comparison.under_next else expr)

    try:
        seen, limit = read(comparison.subject), comparison.limit and read(comparison.limit)
    except InputError:  # A quotient, an extreme or a cell with a variable index has no value on its own.
        return _bisected(comparison, read)
    if isinstance(seen, float) or isinstance(limit, float):
        return _bisected(comparison, read)
    if seen is None or isinstance(seen, bool):
        return None
    if comparison.limit is None or isinstance(seen, str):
        return None if limit == seen else Shift(comparison, seen)
    if not isinstance(limit, int):
        return None
    amount = seen - limit + {Op.LT: 1, Op.GT: -1}.get(comparison.op, 0)
    if _is_modular(comparison) and isinstance(modulus := read(children(comparison.limit)[1]), int):
        added = int(split_offset(children(comparison.limit)[0])[1])
        amount = (added + amount) % modulus - added
    wider = amount != 0 if comparison.op is Op.EQ else (amount > 0) == (comparison.op in (Op.LT, Op.LE))
    return Shift(comparison, amount) if amount and wider else None


def _bisected(comparison: Comparison, read: Callable[[Expr], Value | None]) -> Shift | None:
    """The least shift, found by asking whether the comparison holds with one limit after another."""
    limit, unit = comparison.limit, comparison.unit or 1
    if limit is None or not comparison.reach:
        return None

    def holds(op: Op, amount: int) -> Value | None:
        return read(Binary(op, comparison.subject, plus(limit, amount * unit)))

    for op in (Op.LE, Op.GE) if comparison.op is Op.EQ else (comparison.op,):
        try:
            if holds(op, 0) is not False:
                continue
        except InputError:  # The two sides are not numbers.
            return None
        false, true = 0, 1 if op in (Op.LT, Op.LE) else -1
        while not holds(op, true):
            false, true = true, 2 * true
        while abs(true - false) > 1:
            middle = (true + false) // 2
            false, true = (false, middle) if holds(op, middle) else (middle, true)
        return Shift(comparison, true, comparison.op is Op.EQ and comparison.unit is not None)
    return None


def _widened(comparison: Comparison, shifts: Collection[Shift], instead: bool, written: Expr) -> Expr:
    offsets = _integers(shift.amount for shift in shifts)
    names = sorted(shift.amount for shift in shifts if isinstance(shift.amount, str))
    if isinstance(written, Membership):
        members = (*written.members, *map(constant, offsets), *map(constant, names))
        return Membership(written.element, members, written.negated)
    limit, unit = comparison.limit or Const(0), comparison.unit or 1

    def compared(op: Op, other: Expr) -> Expr:
        if comparison.mirrored:
            return Binary(MIRRORED[op], other, comparison.subject)
        return Binary(op, comparison.subject, other)

    through = any(shift.through for shift in shifts)
    every = offsets if instead and not through else sorted([0, *offsets])
    if comparison.op is not Op.EQ:
        wanted = compared(comparison.op, plus(limit, max(offsets, key=abs) * unit))
    elif not offsets:
        others = (*([] if instead else [limit]), *map(constant, names))
        wanted = join(Op.OR, [compared(Op.EQ, other) for other in others])
    elif isinstance(limit, Binary) and limit.op is Op.MOD and not through:
        turns = (Binary(Op.MOD, plus(limit.left, offset), limit.right) for offset in sorted(every, key=abs))
        wanted = join(Op.OR, [compared(Op.EQ, turn) for turn in turns])
    elif through or (len(every) > 2 and every[-1] - every[0] == len(every) - 1):
        ends = (Op.GE, every[0]), (Op.LE, every[-1])
        wanted = join(Op.AND, [compared(op, plus(limit, offset * unit)) for op, offset in ends])
    else:
        wanted = join(Op.OR, [compared(Op.EQ, plus(limit, offset)) for offset in sorted(every, key=abs)])
    return negate(wanted) if comparison.negated else wanted
