"""The parts that a hypothesis is made of, and what they do to a constraint."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.formulas import is_true, join, negate, operands
from repairrl.repair.edits.sites import Site, SiteReader, rewrite
from repairrl.repair.edits.tidying import tidied
from repairrl.repair.edits.widening import Shift, widen
from repairrl.spec.syntax.nodes import Binary, Constraint, Expr, Junction, Op, Quantified, Temporal, Unary
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.tree import TRUE, walk


@dataclass(frozen=True, slots=True)
class Exemption:
    """An exception: the site need not hold where all these conditions do."""

    site: Site
    conditions: frozenset[Condition]

    @property
    def expr(self) -> Expr:
        return all_of(self.conditions)


@dataclass(frozen=True, slots=True)
class Alternative:
    """Another outcome: the site need not hold where `expr`, which says what happens instead, does."""

    site: Site
    expr: Expr


@dataclass(frozen=True, slots=True)
class BoundWidening:
    site: Site
    shifts: frozenset[Shift]


@dataclass(frozen=True, slots=True)
class Response:
    """What had to hold at once need only hold in the end. `constraint` replaces the site's."""

    site: Site
    constraint: Constraint


@dataclass(frozen=True, slots=True)
class Deletion:
    site: Site


WholeEdit = BoundWidening | Response | Deletion
Part = Exemption | Alternative | WholeEdit
Hypothesis = frozenset[Part]


def all_of(conditions: Iterable[Condition]) -> Expr:
    order = [None, Op.NEXT, Op.PREV]
    return join(Op.AND, [c.expr for c in sorted(conditions, key=lambda c: (order.index(c.time), c.text))])


def apply(reader: SiteReader, parts: Iterable[Part]) -> dict[str, Constraint | None]:
    """The new form of each constraint that the parts touch, or None for one that is gone."""
    touched: dict[str, list[Part]] = {}
    for part in parts:
        touched.setdefault(part.site.constraint.name, []).append(part)
    return {name: _edited(reader, own) for name, own in touched.items()}


def weakened(reader: SiteReader, site: Site, parts: Collection[Part]) -> Expr:
    """The site's expression under those of these parts that are its own."""
    own = [part for part in parts if part.site is site]
    if any(isinstance(part, Deletion) for part in own):
        return TRUE
    expr = widen(
        reader, site, [shift for part in own if isinstance(part, BoundWidening) for shift in part.shifts]
    )
    clauses = [part for part in own if isinstance(part, Exemption)]
    for clause in sorted(clauses, key=lambda clause: sorted(c.text for c in clause.conditions)):
        expr = _except(expr, clause.expr)
    for other in sorted((part.expr for part in own if isinstance(part, Alternative)), key=format_expr):
        expr = _or_else(expr, other)
    return tidied(expr, reader.spec.variables, site.expr)


def responses(reader: SiteReader, site: Site) -> Iterator[Response]:
    """`G(a -> b)` and `G(a -> next(b))` as "after a, b in the end"; `G(p)` as `GF(p)`."""
    constraint = site.constraint
    if site.kind not in ("state", "step") or len(reader.sites(constraint.name)) > 1:
        return
    if site.binders == constraint.parameters and (split := _trigger_and_goal(reader, site)):
        trigger, goal = split
        if reader.spec.portable:
            # Official Spectra has no F: say instead that no trigger waits for ever.
            waiting = Binary(Op.SINCE, negate(goal), join(Op.AND, [trigger, negate(goal)]))
            yield Response(site, replace(constraint, temporal=Temporal.JUSTICE, body=negate(waiting)))
        else:
            body = Binary(Op.IMPLIES, trigger, Unary(Op.EVENTUALLY, goal))
            yield Response(site, replace(constraint, temporal=Temporal.G, body=body))
    elif site.kind == "state":
        yield Response(site, replace(constraint, temporal=Temporal.JUSTICE))


def _edited(reader: SiteReader, parts: list[Part]) -> Constraint | None:
    constraint = parts[0].site.constraint
    for part in parts:
        if isinstance(part, Response):
            return part.constraint
        if isinstance(part, Deletion) and part.site.kind in ("goal", "opaque"):
            return None

    def change(site: Site, _: Expr) -> Expr:
        return weakened(reader, site, parts)

    changes = {part.site.path: partial(change, part.site) for part in parts}
    body = _pruned(rewrite(reader.spec, constraint.body, changes))
    return None if is_true(body) else replace(constraint, body=body)


def _pruned(expr: Expr) -> Expr:
    """The formula without its deleted conjuncts."""
    match expr:
        case Junction(Op.AND, conjuncts):
            kept = [conjunct for conjunct in map(_pruned, conjuncts) if not is_true(conjunct)]
            return join(Op.AND, kept) if kept else TRUE
        case Binary(Op.IMPLIES, guard, consequent):
            rest = _pruned(consequent)
            return TRUE if is_true(rest) else Binary(Op.IMPLIES, guard, rest)
        case Quantified("forall", binder, body):
            rest = _pruned(body)
            return TRUE if is_true(rest) else Quantified("forall", binder, rest)
    return expr


def _except(expr: Expr, exception: Expr) -> Expr:
    if not isinstance(expr, Binary) or expr.op is not Op.IMPLIES:
        return join(Op.OR, [expr, exception])
    if any(isinstance(node, Unary) and node.op is Op.NEXT for node in walk(exception)):
        return _or_else(expr, exception)
    return Binary(Op.IMPLIES, join(Op.AND, [expr.left, negate(exception)]), expr.right)


def _or_else(expr: Expr, other: Expr) -> Expr:
    if isinstance(expr, Binary) and expr.op is Op.IMPLIES:
        return Binary(Op.IMPLIES, expr.left, _or_else(expr.right, other))
    return join(Op.OR, [expr, other])


def _trigger_and_goal(reader: SiteReader, site: Site) -> tuple[Expr, Expr] | None:
    def ahead(expr: Expr) -> bool:
        return reader.looks_ahead(expr, site.binders)

    triggers, rest = [], site.expr
    while isinstance(rest, Binary) and rest.op is Op.IMPLIES:
        triggers.append(rest.left)
        rest = rest.right
    goals = [rest]
    if site.kind == "step":
        triggers += [negate(option) for option in operands(Op.OR, rest) if not ahead(option)]
        later = [_one_step_on(option) for option in operands(Op.OR, rest) if ahead(option)]
        goals = [goal for goal in later if goal is not None]
        if len(goals) < len(later):
            return None
    if not triggers or not goals or any(map(ahead, triggers)):
        return None
    return join(Op.AND, triggers), join(Op.OR, goals)


def _one_step_on(expr: Expr) -> Expr | None:
    """`p`, if the expression says `next(p)`."""
    match expr:
        case Unary(Op.NEXT, operand):
            return operand
        case Unary(Op.NOT, Unary(Op.NEXT, operand)):
            return negate(operand)
    return None
