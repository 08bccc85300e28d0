"""The places in a formula that an edit can weaken, and the steps at which they fail."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from repairrl.errors import InputError
from repairrl.spec import Specification
from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.nodes import (
    Binary,
    Binder,
    Constraint,
    Expr,
    Junction,
    Op,
    Quantified,
    Temporal,
    Unary,
    Var,
)
from repairrl.spec.syntax.tree import children, walk, with_children
from repairrl.variables import Side, State, Value

Path = tuple[int, ...]
"""The way from a formula to one of its parts: a child's position at each level, or `UNFOLD`."""

UNFOLD = -1
"""In a path: go on in the body of this define or predicate."""

Bindings = tuple[tuple[str, Value], ...]
SiteKind = Literal["initial", "state", "step", "goal", "opaque"]


@dataclass(frozen=True, eq=False)
class Site:
    """A conjunct of a constraint, which must hold for all values of `binders` wherever `guards` do.

    A `goal` is what must hold again and again. An `opaque` site, such as a pattern, can only be deleted.
    """

    constraint: Constraint
    kind: SiteKind
    path: Path
    expr: Expr
    guards: tuple[Expr, ...] = ()
    binders: tuple[Binder, ...] = ()

    @cached_property
    def formula(self) -> Expr:
        return self.guarded(self.expr)

    def guarded(self, expr: Expr) -> Expr:
        for guard in reversed(self.guards):
            expr = Binary(Op.IMPLIES, guard, expr)
        return expr


class SiteReader:
    """Reads one specification's formulas as they were written: their sites, and their values on traces."""

    def __init__(self, spec: Specification) -> None:
        self.spec = spec
        self._has_reals = any(variable.kind == "real" for variable in spec.variables)
        self._expanded: dict[tuple[int, Bindings, Side | None], tuple[Expr, Expr]] = {}
        self._sites: dict[str, tuple[Site, ...]] = {}
        self._wholes: dict[str, Site] = {}

    def expand(self, expr: Expr, bindings: Bindings = (), side: Side = "assumption") -> Expr:
        """Raises `InputError` for a term that is expanded by cases, such as `x / 2`, outside a comparison."""
        # Keyed by identity, because hashing a large formula costs as much as evaluating it.
        key = id(expr), bindings, side if self._has_reals else None
        if key not in self._expanded:
            self._expanded[key] = expr, self.spec.expand(expr, dict(bindings), side)
        return self._expanded[key][1]

    def instances(self, binders: Sequence[Binder]) -> Iterator[Bindings]:
        return itertools.product(*([(b.name, value) for value in self.spec.values(b.type)] for b in binders))

    def variables(self, expr: Expr, binders: Sequence[Binder] = (), bindings: Bindings = ()) -> set[Var]:
        """What the expression reads under `bindings`, or else in its first instance."""
        bindings = bindings or next(self.instances(binders))
        try:
            expanded = self.expand(expr, bindings)
        except InputError:
            expanded = self.expand(Binary(Op.EQ, expr, expr), bindings)
        return {node for node in walk(expanded) if isinstance(node, Var)}

    def chosen(self, site: Site, bindings: Bindings = ()) -> set[Var]:
        """The variables whose values decide whether an assumption's site holds, once the others are given."""
        read = self.variables(site.formula, site.binders, bindings)
        inputs = {variable.name for variable in self.spec.variables if variable.owner == "env"}
        return {v for v in read if (v.primed if site.kind == "step" else v.name in inputs)} or read

    def looks_ahead(self, expr: Expr, binders: Sequence[Binder] = ()) -> bool:
        nodes = walk(self.expand(expr, next(self.instances(binders))))
        return any(
            n.primed if isinstance(n, Var) else isinstance(n, Unary) and n.op is Op.NEXT for n in nodes
        )

    def sites(self, name: str) -> tuple[Site, ...]:
        if name not in self._sites:
            self._sites[name] = tuple(self._find_sites(self.spec.constraint(name)))
        return self._sites[name]

    def whole(self, name: str) -> Site:
        """The constraint as one site that can only be deleted."""
        if name not in self._wholes:
            constraint = self.spec.constraint(name)
            self._wholes[name] = Site(constraint, "opaque", (), constraint.body, (), constraint.parameters)
        return self._wholes[name]

    def failures(self, name: str, states: Sequence[State], t: int, *, first: bool) -> list[FailedInstance]:
        """Where this safety constraint is false at `states[t]`. `first`: that step starts an episode."""
        kinds = ("state", "step", "initial") if first else ("state", "step")
        places = (
            FailedInstance(self, site, bindings, states, t)
            for site in self.sites(name)
            if site.kind in kinds
            for bindings in self.instances(site.binders)
        )
        return [place for place in places if place.value(place.site.formula) is False]

    def _find_sites(self, constraint: Constraint) -> list[Site]:
        whole = self.whole(constraint.name)
        if not self.spec.is_formula(constraint):
            return [whole]
        if constraint.temporal is Temporal.JUSTICE:
            return [replace(whole, kind="goal")]
        if goal := next(_eventualities(constraint.body, ()), None):
            return [replace(whole, kind="goal", path=goal[0], expr=goal[1])]
        return [self._classified(site) for site in self._conjuncts(whole)]

    def _classified(self, site: Site) -> Site:
        ahead = self.looks_ahead(site.formula, site.binders)
        if site.constraint.temporal in (Temporal.NONE, Temporal.INITIALLY):
            return replace(site, kind="initial")
        return replace(site, kind="step" if ahead else "state")

    def _conjuncts(self, site: Site) -> list[Site]:
        def inside(step: int, expr: Expr) -> Site:
            return replace(site, path=(*site.path, step), expr=expr)

        match site.expr:
            case Junction(Op.AND, operands):
                return [part for item in enumerate(operands) for part in self._conjuncts(inside(*item))]
            case Quantified("forall", binder, body):
                return self._conjuncts(replace(inside(0, body), binders=(*site.binders, binder)))
            case Binary(Op.IMPLIES, guard, consequent):
                parts = self._conjuncts(replace(inside(1, consequent), guards=(*site.guards, guard)))
            case other:
                meaning = self.spec.unfold(other)
                parts = [] if meaning is None else self._conjuncts(inside(UNFOLD, meaning))
        splits = len(parts) > 1 or any(part.binders != site.binders for part in parts)
        return parts if splits else [site]


@dataclass(frozen=True, slots=True, eq=False)
class FailedInstance:
    """One instance of a site, at a step where it is false."""

    reader: SiteReader = field(repr=False)
    site: Site
    bindings: Bindings
    states: Sequence[State]
    t: int

    def value(self, expr: Expr) -> Value | None:
        """The expression's value here, or None if it reads something that was not seen."""
        try:
            return evaluate(
                self.reader.expand(expr, self.bindings, self.site.constraint.side), self.states, self.t
            )
        except LookupError:
            return None

    def satisfies(self, expr: Expr) -> bool:
        return self.value(expr) is True


def rewrite(spec: Specification, expr: Expr, changes: Mapping[Path, Callable[[Expr], Expr]]) -> Expr:
    """Apply each change to the part at its path, inner ones first. Defines on the way are unfolded."""
    below: dict[int, dict[Path, Callable[[Expr], Expr]]] = {}
    for path, change in changes.items():
        if path:
            below.setdefault(path[0], {})[path[1:]] = change
    if UNFOLD in below:
        expr = rewrite(spec, spec.unfold(expr) or expr, below[UNFOLD])
    elif below:
        parts = enumerate(children(expr))
        expr = with_children(expr, tuple(rewrite(spec, e, below[i]) if i in below else e for i, e in parts))
    return changes[()](expr) if () in changes else expr


def _eventualities(expr: Expr, path: Path) -> Iterator[tuple[Path, Expr]]:
    if isinstance(expr, Unary) and expr.op is Op.EVENTUALLY:
        yield (*path, 0), expr.operand
    for index, child in enumerate(children(expr)):
        yield from _eventualities(child, (*path, index))
