"""From plans to the kernel: past operators become variables, and each clause becomes a rule."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from repairrl.errors import InputError
from repairrl.spec.evaluate import fixed, past_variable
from repairrl.spec.kernel import Formula, Kernel, Rule, RuleKind
from repairrl.spec.lowering.expansion import Expander
from repairrl.spec.lowering.plans import ClausePlan, Planner, next_value, next_variables, survey
from repairrl.spec.lowering.resolution import Symbols
from repairrl.spec.lowering.scope import Namespace, Scope, check_declarations
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax.declarations import Clause
from repairrl.spec.syntax.nodes import (
    PAST,
    Binary,
    Binder,
    Const,
    Constraint,
    Expr,
    Name,
    Node,
    Op,
    Quantified,
    Temporal,
    Unary,
    Var,
)
from repairrl.spec.syntax.source import MAX_VARIABLES, TOO_DEEP, Fault
from repairrl.spec.syntax.tree import children, conjunction, disjunction, mapped, negation, walk
from repairrl.variables import BOOLEAN, Continuum, Value, Variable

_log = logging.getLogger(__name__)
_MAX_OPEN_CASES = 4096
_NEXT_OUTPUT = (
    "An assumption cannot use next({name}): the system sets '{base}' after the inputs. "
    "Keep only inputs under 'next', or make this a guarantee."
)
_Side = Literal["assumption", "guarantee", "auxiliary"]


@dataclass(eq=False)
class _Pending:
    """A formula before its indirect needs are known. `uses` names the variables of its rules."""

    name: str
    side: _Side
    line: int
    variables: Sequence[Variable]
    rules: list[Rule] = field(default_factory=list)
    uses: set[str] = field(default_factory=set)
    formula: Formula | None = None


@dataclass(frozen=True, slots=True)
class Lowered:
    """One constraint's share of the kernel: its formula, and the auxiliary ones that it needs."""

    constraint: Constraint
    plan: ClausePlan
    formula: Formula
    auxiliaries: tuple[Formula, ...]
    variables: tuple[Variable, ...]


class Lowering:
    """Serves a specification and all its edits, so that they share the definitions of auxiliary variables."""

    def __init__(self, root: Namespace, *, exact: bool = False) -> None:
        self.symbols = Symbols(root)
        self.planner = Planner(self.symbols)
        self.trackers: dict[str, ClausePlan] = {}
        self._shared: dict[str, _Pending] = {}
        check_declarations(root)
        self.declared = self._declare(root)
        self.symbols.exact = exact or any(isinstance(each.values, Continuum) for each in self.declared)

    def _declare(self, root: Namespace) -> tuple[Variable, ...]:
        variables: list[Variable] = []
        for declaration in root.module.declarations:
            if isinstance(declaration, d.VariableDeclaration):
                shape = Expander(self.symbols).declared(declaration, root)
                variables += shape.cells(declaration.name, declaration.owner)
                if len(variables) > MAX_VARIABLES:
                    message = f"There are more than {MAX_VARIABLES:,} variables, which is the limit."
                    raise root.source.error(declaration, message)
        return tuple(variables)

    def lower(self, constraint: Constraint, line: int) -> Lowered:
        try:
            return self._lower(constraint, line)
        except Fault as fault:
            raise self.symbols.root.source.error(fault.span or constraint, str(fault)) from None
        except RecursionError:
            raise self.symbols.root.source.error(constraint, TOO_DEEP) from None

    def _lower(self, constraint: Constraint, line: int) -> Lowered:
        plan = self.planner.constraint(constraint)
        main = _Pending(constraint.name, constraint.side, line, plan.variables)
        own = {variable.name: main for variable in plan.variables}
        helpers = [_Pending(helper.name, "auxiliary", line, helper.variables) for helper in plan.helpers]
        for draft, helper in zip(helpers, plan.helpers, strict=True):
            self._fill(draft, helper.clauses, constraint)
            own |= {variable.name: draft for variable in helper.variables}
        self._fill(main, plan.clauses, constraint)
        if constraint.side == "assumption":
            self._check_assumption(main, constraint)
        needed = self._closure(main, own, helpers)
        for draft in needed:
            draft.formula = draft.formula or _finished(draft, self._closure(draft, own, []))
        formula = _finished(main, needed, constraint.protected, constraint.priority)
        variables = tuple(variable for draft in [main, *needed] for variable in draft.variables)
        return Lowered(constraint, plan, formula, tuple(x.formula for x in needed if x.formula), variables)

    def _closure(self, start: _Pending, own: dict[str, _Pending], given: list[_Pending]) -> list[_Pending]:
        found = [start, *given]
        seen = set(found)
        for draft in found:
            for name in sorted(draft.uses):
                definition = own.get(name) or self._definition(name)
                if definition is not None and definition not in seen and definition.side == "auxiliary":
                    seen.add(definition)
                    found.append(definition)
        return found[1:]

    def _definition(self, name: str) -> _Pending | None:
        if name not in self._shared and name in self.symbols.trackers:
            declaration, home = self.symbols.trackers[name]
            try:
                plan = self.planner.tracker(declaration, home)
                line = declaration.span.line if declaration.span and home is self.symbols.root else 0
                clash = any(c.name == declaration.name for c in self.symbols.root.module.constraints)
                draft = _Pending("counter " * clash + declaration.name, "auxiliary", line, plan.variables)
                self._fill(draft, plan.clauses, declaration)
            except Fault as fault:
                raise home.source.error(declaration, str(fault)) from None
            self.trackers[draft.name] = plan
            self._shared.update({variable.name: draft for variable in plan.variables})
        return self._shared.get(name)

    def _fill(self, draft: _Pending, clauses: Iterable[Clause], origin: Node) -> None:
        for clause in clauses:
            expr, found = clause.body, survey(clause.body)
            if Op.EVENTUALLY in found.operators:
                raise Fault(None, "'F' is accepted only in an assumption or a guarantee, as a response.")
            if not PAST.isdisjoint(found.operators):
                expr = self._without_past(expr, draft.line)
                found = survey(expr)
            names = {name for name, _ in found.variables}
            draft.uses |= names
            looks_ahead = any(later for _, later in found.variables)
            if looks_ahead and clause.temporal in (Temporal.NONE, Temporal.INITIALLY):
                expr = self._first_step_only(expr, draft.side, origin)
            draft.rules.append(Rule(self._kind(clause.temporal, draft.side, names, looks_ahead), expr))

    def _kind(self, temporal: Temporal, side: _Side, names: set[str], ahead: bool) -> RuleKind:
        if temporal is Temporal.JUSTICE:
            return "justice"
        if temporal in (Temporal.NONE, Temporal.INITIALLY):
            return "initial"
        if ahead:
            return "step"
        if temporal is Temporal.G or (side == "assumption" and not all(map(self._is_input, names))):
            return "state"
        return "invariant"

    def _first_step_only(self, expr: Expr, side: _Side, origin: Node) -> Expr:
        """An initial constraint with `next`, which Spectra refuses only when it is `next` of a variable.

        Otherwise it leaves the next values open: an assumption needs some that fit, a guarantee all.
        """
        message = "An initial constraint cannot use 'next'. Is a G or an alw missing?"
        at = _first(origin, lambda node: _is_next(node) and self._is_variable(children(node)[0]))
        later = sorted(name for name, primed in survey(expr).variables if primed)
        domains: list[Sequence[Value]] = [self.symbols.variables[name].values for name in later]
        if at is not origin or self.symbols.reals or math.prod(map(len, domains)) > _MAX_OPEN_CASES:
            raise Fault(at, message)
        warning = f"{message} As in Spectra, this one says nothing about later steps."
        _log.warning("%s", self.symbols.root.source.error(_first(origin, _is_next), warning))
        cases = (
            fixed(expr, {Var(name, True): value for name, value in zip(later, values, strict=True)})
            for values in itertools.product(*domains)
        )
        return disjunction(cases) if side == "assumption" else conjunction(cases)

    def _is_variable(self, expr: Expr) -> bool:
        return isinstance(expr, Var) or (isinstance(expr, Name) and expr.name in self.symbols.shapes)

    def _is_input(self, name: str) -> bool:
        return self.symbols.variables[name].owner == "env"

    def _without_past(self, expr: Expr, line: int) -> Expr:
        if isinstance(expr, Unary) and expr.op is Op.NEXT and isinstance(expr.operand, Unary | Binary):
            return Var(self._past(expr.operand, line), True)
        if isinstance(expr, Unary | Binary) and expr.op in PAST:
            return Var(self._past(expr, line))
        return mapped(expr, lambda child: self._without_past(child, line))

    def _past(self, expr: Unary | Binary, line: int) -> str:
        name = past_variable(expr)
        if name in self._shared:
            return name
        operands = children(expr)
        if expr.op is not Op.PREV and any(later for o in operands for _, later in survey(o).variables):
            raise Fault(None, f"'next' cannot stand under {expr.op.value}, only under PREV.")
        self.symbols.variables[name] = variable = Variable(name, "aux", BOOLEAN)
        self._shared[name] = draft = _Pending(name, "auxiliary", line, [variable])
        initial = negation(Var(name)) if expr.op is Op.PREV else Binary(Op.IFF, Var(name), operands[-1])
        step = Binary(Op.IFF, Var(name, True), next_value(expr))
        try:
            self._fill(draft, [Clause(Temporal.INITIALLY, initial), Clause(Temporal.G, step)], expr)
        except BaseException:
            del self._shared[name]
            raise
        return name

    def _check_assumption(self, draft: _Pending, constraint: Constraint) -> None:
        outputs = {name for name in draft.uses if not self._is_input(name)}
        for rule in draft.rules if outputs else ():
            for name, later in sorted(survey(rule.expr).variables):
                if later and name in outputs:
                    at, name = self._next_output(constraint) or (constraint, name)
                    raise Fault(at, _NEXT_OUTPUT.format(name=name, base=name.partition("[")[0]))
                if rule.kind == "initial" and name in outputs:
                    base = name.partition("[")[0]
                    at = _first(constraint, lambda node: isinstance(node, Name) and node.name == base)  # noqa: B023
                    if at is not constraint:
                        raise Fault(at, f"An initial assumption cannot use '{base}', which the system sets.")

    def _next_output(self, constraint: Constraint) -> tuple[Node, str] | None:
        """The smallest part of the text that reads an output of the next step, and that output."""

        def within(binders: Iterable[Binder], scope: Scope) -> Scope:
            for binder in binders:
                first = Expander(self.symbols).domain(binder.type, scope)[0]
                scope = scope.binding(binder.name, Const(first))
            return scope

        def search(node: Expr, ahead: bool, scope: Scope) -> tuple[Node, str] | None:
            whole = Unary(Op.NEXT, node) if ahead else node
            try:
                read = next_variables(Expander(self.symbols).expand(whole, scope))
            except InputError:  # It is a pattern, or has a meaning only beside its neighbour.
                read = None
            name = next((name for name in read or () if not self._is_input(name)), None)
            if name is None and read is not None:
                return None
            inner = within([node.binder] if isinstance(node, Quantified) else [], scope)
            found = (search(child, ahead or _is_next(node), inner) for child in children(node))
            return next(filter(None, found), None if name is None else (node, name))

        return search(constraint.body, False, within(constraint.parameters, Scope(self.symbols.root)))

    def kernel(self, parts: Iterable[Lowered]) -> Kernel:
        listed = list(parts)
        generated = {variable.name: variable for part in listed for variable in part.variables}
        auxiliaries = {formula.name: formula for part in listed for formula in part.auxiliaries}
        for part in listed:
            if part.formula.name in auxiliaries:
                message = (
                    f"'{part.formula.name}' names an auxiliary variable. Give this formula another name."
                )
                raise self.symbols.root.source.error(part.constraint, message)
        formulas = (*(part.formula for part in listed), *auxiliaries.values())
        return Kernel((*self.declared, *generated.values()), formulas)


def _finished(draft: _Pending, needed: list[_Pending], protected: bool = False, priority: int = 0) -> Formula:
    needs, defines = tuple(other.name for other in needed), tuple(v.name for v in draft.variables)
    return Formula(
        draft.name, draft.side, tuple(draft.rules), draft.line, needs, defines, protected, priority
    )


def _is_next(expr: Expr) -> bool:
    return isinstance(expr, Unary) and expr.op is Op.NEXT


def _first(origin: Node, wanted: Callable[[Expr], bool]) -> Node:
    """The first part of a constraint that is to blame, or else the whole."""
    parts = walk(origin.body) if isinstance(origin, Constraint) else ()
    return next((part for part in parts if part.span and wanted(part)), origin)
