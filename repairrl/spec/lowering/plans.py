"""Constraints, monitors and counters as plain clauses: expanded, and with no temporal operator but the past.

A plan is the last form that can still be written as Spectra, and the first from which the kernel is made.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from repairrl.spec.lowering.expansion import Expander, arguments_of
from repairrl.spec.lowering.resolution import AUXILIARY_REAL, Symbols
from repairrl.spec.lowering.scope import Argument, Local, Namespace, Scope
from repairrl.spec.lowering.triggers import TriggerBuilder
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.declarations import Clause
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Op, Temporal, Unary, Var
from repairrl.spec.syntax.printer import RESERVED
from repairrl.spec.syntax.source import MAX_DEPTH, MAX_TERMS, TOO_DEEP, TOO_LARGE, Fault
from repairrl.spec.syntax.tree import (
    FALSE,
    children,
    conjunction,
    disjunction,
    is_past,
    is_unary,
    mapped,
    negation,
    primed,
    walk,
)
from repairrl.variables import BOOLEAN, Grid, Variable, format_value

_BARE = (Temporal.NONE, Temporal.INITIALLY)
_MISPLACED_F = "'F' is accepted only as a response under G, as in G(a -> F(b))."


@dataclass(frozen=True, slots=True)
class Mentions:
    variables: frozenset[tuple[str, bool]]
    operators: frozenset[Op]


def survey(expr: Expr) -> Mentions:
    """The (name, primed) pairs and the operators of an expanded formula, which must be within the limits."""
    variables, operators = set(), set()
    level, size = [expr], 0
    for _ in range(MAX_DEPTH):
        size += len(level)
        if size > MAX_TERMS:
            raise Fault(None, TOO_LARGE)
        below: list[Expr] = []
        for node in level:
            if isinstance(node, Var):
                variables.add((node.name, node.primed))
            elif isinstance(node, Unary | Binary | s.Junction):
                operators.add(node.op)
                below += children(node)
            elif isinstance(node, s.Linear | s.Nonlinear):
                below += children(node)
        if not (level := below):
            return Mentions(frozenset(variables), frozenset(operators))
    raise Fault(None, TOO_DEEP)


@dataclass(frozen=True, slots=True)
class Helper:
    """Auxiliary variables of one constraint, and the clauses that the system must obey for them."""

    name: str
    variables: tuple[Variable, ...]
    clauses: tuple[Clause, ...]


@dataclass(slots=True)
class ClausePlan:
    """`variables` exist only for these clauses.

    Spectra refuses or misreads the text of a `foreign` plan. A `dialect` one has `F`, reals, or `GF next`.
    """

    clauses: list[Clause] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    helpers: list[Helper] = field(default_factory=list)
    foreign: bool = False
    dialect: bool = False


def identifier(text: str) -> str:
    """The nearest thing to `text` that Spectra takes as a name."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_")[:60]
    return name if name[:1].isalpha() and name not in RESERVED else f"x_{name}"


class Planner:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._fresh: dict[tuple[str, str], str] = {}
        root = symbols.root
        self._taken = {*root.names, *root.types, *root.literals, *(c.name for c in root.module.constraints)}

    def fresh(self, owner: str, role: str) -> str:
        """An unused Spectra name, the same for the same arguments."""
        if (owner, role) not in self._fresh:
            name = identifier(f"{owner} {role}")
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._fresh[owner, role] = name
        return self._fresh[owner, role]

    def constraint(self, constraint: s.Constraint) -> ClausePlan:
        plan, expander = ClausePlan(), Expander(self.symbols)
        for name, scope in self._instances(constraint, expander):
            body = constraint.body
            found = scope.namespace.names.get(body.name) if isinstance(body, s.Call) else None
            if isinstance(body, s.Trigger):
                self._trigger(plan, name, body, constraint.temporal, expander, scope)
            elif found and isinstance(found[0], d.Pattern) and constraint.temporal in _BARE:
                self._pattern(plan, name, constraint, (found[0], found[1]), expander, scope)
            else:
                self._formula(plan, name, constraint, expander.formula(body, scope, constraint.side))
        plan.foreign |= expander.foreign
        if self.symbols.reals:
            plan.foreign = plan.dialect = True
        return plan

    def _instances(self, constraint: s.Constraint, expander: Expander) -> Iterator[tuple[str, Scope]]:
        root = Scope(self.symbols.root)
        domains = [expander.domain(parameter.type, root) for parameter in constraint.parameters]
        count = math.prod(map(len, domains))
        for values in itertools.product(*domains):
            bound = {p.name: Const(value) for p, value in zip(constraint.parameters, values, strict=True)}
            before = expander.steps
            yield (
                constraint.name + "".join(f"[{format_value(v)}]" for v in values),
                Scope(root.namespace, bound),
            )
            if (expander.steps - before + 4) * count > MAX_TERMS:
                raise Fault(constraint, TOO_LARGE)

    def _formula(self, plan: ClausePlan, name: str, constraint: s.Constraint, body: Expr) -> None:
        temporal = constraint.temporal
        found = survey(body)
        if Op.EVENTUALLY in found.operators:
            if temporal not in (Temporal.G, Temporal.ALWAYS):
                raise Fault(None, _MISPLACED_F)
            plan.foreign = plan.dialect = True
            for number, (guard, goal) in enumerate(_obligations(body, [])):
                self._obligation(plan, name + (f" {number + 1}" if number else ""), constraint, guard, goal)
            return
        if temporal is Temporal.JUSTICE and _looks_ahead(body):
            # The goal is met one step later, in a variable that remembers it.
            plan.foreign = plan.dialect = True
            body = self._flag(plan, self.fresh(name, "held"), body)
        elif constraint.side == "assumption" and Op.NEXT in found.operators:
            plan.foreign = True
            body = _unrolled(body)
            if temporal is Temporal.ALWAYS:
                temporal = Temporal.G
        plan.clauses.append(Clause(temporal, body))

    def _obligation(
        self, plan: ClausePlan, name: str, constraint: s.Constraint, guard: list[Expr], goal: Expr
    ) -> None:
        side = constraint.side
        if not is_unary(goal, Op.EVENTUALLY):
            safety = Binary(Op.IMPLIES, conjunction(guard), goal) if guard else goal
            self._formula(plan, name, s.Constraint(side, name, constraint.temporal, safety), safety)
        elif not guard:
            self._formula(plan, name, s.Constraint(side, name, Temporal.JUSTICE, goal.operand), goal.operand)
        else:
            pending = Var(self.fresh(name, "pending"))
            update = conjunction([disjunction([pending, conjunction(guard)]), negation(goal.operand)])
            plan.clauses.append(Clause(Temporal.JUSTICE, negation(self._flag(plan, pending.name, update))))

    def _flag(self, plan: ClausePlan, name: str, update: Expr) -> Var:
        """A Boolean that is false at first, and from then on what `update` was a step earlier."""
        clauses = (
            Clause(Temporal.INITIALLY, negation(Var(name))),
            Clause(Temporal.G, Binary(Op.IFF, Var(name, True), update)),
        )
        self.symbols.variables[name] = variable = Variable(name, "aux", BOOLEAN)
        plan.helpers.append(Helper(name, (variable,), clauses))
        return Var(name)

    def _trigger(
        self,
        plan: ClausePlan,
        name: str,
        trigger: s.Trigger,
        temporal: Temporal,
        expander: Expander,
        scope: Scope,
    ) -> None:
        automaton = TriggerBuilder(expander).build(trigger, temporal, scope)
        state = Variable(self.fresh(name, "state"), "aux", range(len(automaton.edges)))
        self.symbols.variables[state.name] = state

        def at(number: int, later: bool = False) -> Expr:
            return Binary(Op.EQ, Var(state.name, later), Const(number))

        steps = [
            Binary(Op.IMPLIES, conjunction([at(source), guard]), at(target, True))
            for source, edges in enumerate(automaton.edges)
            for target, guard in edges.items()
        ]
        clauses = (Clause(Temporal.INITIALLY, at(0)), Clause(Temporal.G, conjunction(steps)))
        plan.helpers.append(Helper(state.name, (state,), clauses))
        plan.clauses.append(Clause(Temporal.JUSTICE, disjunction(map(at, automaton.idle))))
        plan.foreign |= temporal is Temporal.ALWAYS

    def _pattern(
        self,
        plan: ClausePlan,
        name: str,
        constraint: s.Constraint,
        found: tuple[d.Pattern, Namespace],
        expander: Expander,
        scope: Scope,
    ) -> None:
        pattern, home = found
        assert isinstance(constraint.body, s.Call)
        bound: dict[str, Const | Argument | Local] = {
            **arguments_of(constraint.body, pattern.parameters, scope)
        }
        variables: list[Variable] = []
        for binder in pattern.variables:
            local = Local(f"{name}.{binder.name}", expander.shape(binder.type, Scope(home)))
            if isinstance(local.shape.values, Grid):
                raise home.source.error(binder, AUXILIARY_REAL)
            bound[binder.name] = local
            variables += local.shape.cells(local.name, "aux")
        self.symbols.variables.update({variable.name: variable for variable in variables})
        safety = []
        for clause in pattern.clauses:
            body = expander.formula(clause.body, Scope(home, bound), None)
            if clause.temporal is Temporal.JUSTICE:
                goal = s.Constraint(constraint.side, name, Temporal.JUSTICE, body)
                self._formula(plan, f"{name} {len(plan.clauses) + 1}", goal, body)
            else:
                safety.append(Clause(clause.temporal, body))
        if constraint.side == "guarantee":
            plan.variables += variables
            plan.clauses += safety
        else:
            plan.helpers.append(Helper(f"{name}.{pattern.name}", tuple(variables), tuple(safety)))

    def tracker(self, declaration: d.MonitorDeclaration | d.Counter, home: Namespace) -> ClausePlan:
        expander, scope = Expander(self.symbols), Scope(home)
        variables = list(expander.declared(declaration, home).cells(declaration.name, "aux"))
        if isinstance(declaration, d.MonitorDeclaration):
            clauses = [Clause(c.temporal, expander.formula(c.body, scope, None)) for c in declaration.clauses]
        else:
            clauses = list(_counter(declaration, variables[0], expander, scope))
        return ClausePlan(clauses, variables, foreign=expander.foreign)


def _counter(counter: d.Counter, variable: Variable, expander: Expander, scope: Scope) -> Iterator[Clause]:
    now, later = Var(variable.name), Var(variable.name, True)
    low, high = Const(variable.values[0]), Const(variable.values[-1])

    def becomes(value: Expr) -> Expr:
        return Binary(Op.EQ, later, value)

    def moved(op: Op, method: d.Overflow, end: Expr, other_end: Expr) -> Expr:
        at_end = conjunction([Binary(Op.EQ, now, end), becomes(end if method == "keep" else other_end)])
        return disjunction([becomes(Binary(op, now, Const(1))), *([] if method == "false" else [at_end])])

    if counter.ini is not None:
        yield Clause(Temporal.INITIALLY, expander.formula(counter.ini, scope, None))
    quiet = []
    for written, effect in (
        (counter.inc, moved(Op.ADD, counter.overflow, high, low)),
        (counter.dec, moved(Op.SUB, counter.underflow, low, high)),
        (counter.reset, becomes(low)),
    ):
        condition = FALSE if written is None else expander.formula(written, scope, None)
        if written is not None:
            quiet.append(negation(condition))
            yield Clause(Temporal.G, Binary(Op.IMPLIES, condition, effect))
    yield Clause(Temporal.G, Binary(Op.IMPLIES, conjunction(quiet), becomes(now)))


def _looks_ahead(expr: Expr) -> bool:
    """Whether the formula reads the next step. What stands under a past operator does not count."""
    nodes = walk(expr, into_past=False)
    return any(is_unary(node, Op.NEXT) or (isinstance(node, Var) and node.primed) for node in nodes)


def next_value(past: Unary | Binary) -> Expr:
    """A past operator's value in the next step, in terms of its value now."""
    if isinstance(past, Binary):
        outer, inner = (disjunction, conjunction) if past.op is Op.SINCE else (conjunction, disjunction)
        return outer([primed(past.right), inner([past, primed(past.left)])])
    if past.op is Op.PREV:
        return past.operand
    return (disjunction if past.op is Op.ONCE else conjunction)([past, primed(past.operand)])


def _unrolled(expr: Expr) -> Expr:
    """`next` of a past operator, by its definition: the environment cannot read the system's next move."""
    if is_unary(expr, Op.NEXT) and isinstance(expr.operand, Unary | Binary):
        return _unrolled(next_value(expr.operand))
    return expr if is_past(expr) else mapped(expr, _unrolled)


def next_variables(expr: Expr) -> list[str]:
    """The variables whose next values an expanded assumption reads, outside past operators."""

    nodes = walk(_unrolled(expr), into_past=False)
    return [node.name for node in nodes if isinstance(node, Var) and node.primed]


def _has_eventually(expr: Expr) -> bool:
    return any(is_unary(node, Op.EVENTUALLY) for node in walk(expr))


def _obligations(expr: Expr, guard: list[Expr]) -> Iterator[tuple[list[Expr], Expr]]:
    """The body of a `G` as implications, whose consequents are `F` of a formula without `F`, or have none."""
    parts = children(expr)
    waiting = [part for part in parts if _has_eventually(part)]
    if not waiting:
        yield guard, expr
    elif isinstance(expr, s.Junction) and expr.op is Op.AND:
        for part in parts:
            yield from _obligations(part, guard)
    elif isinstance(expr, Binary) and expr.op is Op.IMPLIES and not _has_eventually(expr.left):
        yield from _obligations(expr.right, [*guard, expr.left])
    elif isinstance(expr, s.Junction):
        others = [negation(part) for part in parts if not _has_eventually(part)]
        if len(waiting) > 1:
            goals = [part.operand for part in waiting if is_unary(part, Op.EVENTUALLY)]
            if len(goals) < len(waiting):
                raise Fault(None, _MISPLACED_F)
            waiting = [Unary(Op.EVENTUALLY, disjunction(goals))]
        yield from _obligations(waiting[0], guard + others)
    else:
        raise Fault(None, _MISPLACED_F)
