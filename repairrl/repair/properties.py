"""The three properties of a repair, checked before it is used, whoever found it."""

from __future__ import annotations

from dataclasses import replace

from repairrl.errors import ToolError
from repairrl.game.game import rules
from repairrl.game.reach import Graph
from repairrl.repair.problem import RepairProblem
from repairrl.spec import Specification
from repairrl.spec.kernel import Kernel, Rule
from repairrl.spec.syntax.nodes import Constraint, Expr, Var
from repairrl.spec.syntax.tree import mapped
from repairrl.symbolic.arena import Arena


def verify(problem: RepairProblem, repaired: Specification) -> None:
    """Raise unless the specification admits the evidence, is only weaker, and can be won."""
    original, arena = problem.original, problem.realizability.arena
    after = {constraint.name: constraint for constraint in repaired.constraints}
    changed = [old for old in original.constraints if after.get(old.name) != old]
    faults = [f"it changes the protected guarantee {old.name}" for old in changed if old.protected]
    faults += [
        f"its {old.name} is not implied by the original one"
        for old in changed
        if old.name in after and not implies(arena, original, old, after[old.name])
    ]
    names = {constraint.name for constraint in original.constraints}
    faults += [
        f"the original assumptions do not imply its new {new.side} {new.name}"
        for new in repaired.constraints
        if new.name not in names
        and (
            new.side == "guarantee" or not _follows(arena, _assumptions(original), _only(repaired, new.name))
        )
    ]
    faults += [
        f"its {old.name} changes sides" for old in changed if after.get(old.name, old).side != old.side
    ]
    if (window := problem.evidence.refused_by(repaired.kernel)) is not None:
        faults.append(f"it does not admit step {window.step}")
    if problem.realizability.verdict(repaired) != "won":
        faults.append("it cannot be won")
    if faults:
        raise ToolError(f"A candidate repair failed its final check, and was not used: {'; '.join(faults)}.")


def implies(arena: Arena, spec: Specification, old: Constraint, new: Constraint) -> bool:
    """Whether every endless trace that meets `old`, a constraint of `spec`, meets `new`."""
    return _follows(arena, _only(spec, old.name), _only(spec.edited({old.name: new}), old.name))


def same_assumptions(first: Specification, second: Specification) -> bool:
    """Whether the same endless traces meet the assumptions of two specifications over the same variables."""
    one, other = _assumptions(first), _assumptions(second)
    return _follows(Arena(one), one, other) and _follows(Arena(other), other, one)


def _only(spec: Specification, name: str) -> Kernel:
    return spec.kernel.without(
        [constraint.name for constraint in spec.constraints if constraint.name != name]
    )


def _assumptions(spec: Specification) -> Kernel:
    return spec.kernel.without([guarantee.name for guarantee in spec.guarantees])


def _follows(arena: Arena, premise: Kernel, conclusion: Kernel) -> bool:
    conclusion = _apart(conclusion, premise)
    variables = {v.name: v for v in (*premise.variables, *conclusion.variables)}
    arena.declare(variables.values())
    given = [*premise.formulas, *conclusion.auxiliaries]
    claims = [*conclusion.assumptions, *conclusion.guarantees]

    names, steps, goals = list(variables), rules(arena, given, "step"), rules(arena, given, "justice")
    graph = Graph(arena, names, steps)
    states = graph.fair_states(
        goals, arena.all([arena.domain(names), *rules(arena, given, "state", "invariant")])
    )
    start = states & arena.all(rules(arena, given, "initial"))
    reached = graph.reachable(start, states)
    bad_steps = Graph(arena, names, [*steps, ~arena.all(rules(arena, claims, "step"))])
    counterexamples = (
        start & ~arena.all(rules(arena, claims, "initial")),
        reached & ~arena.all(rules(arena, claims, "state", "invariant")),
        reached & bad_steps.predecessors(states),
        *(graph.fair_states(goals, reached & ~goal) for goal in rules(arena, claims, "justice")),
    )
    return arena.any(counterexamples) == arena.false


def _apart(kernel: Kernel, other: Kernel) -> Kernel:
    """Rename the auxiliary variables that `other` defines differently, such as a response's pending flag."""
    taken = {variable.name for variable in other.variables}
    clashes = {
        name for f in kernel.formulas if f not in other.formulas for name in f.defines if name in taken
    }

    def name(old: str) -> str:
        return f"{old}'" if old in clashes else old

    def renamed(expr: Expr) -> Expr:
        return replace(expr, name=name(expr.name)) if isinstance(expr, Var) else mapped(expr, renamed)

    if not clashes:
        return kernel
    return Kernel(
        tuple(replace(variable, name=name(variable.name)) for variable in kernel.variables),
        tuple(
            replace(f, rules=tuple(Rule(r.kind, renamed(r.expr)) for r in f.rules)) for f in kernel.formulas
        ),
    )
