"""What the rest of a specification says of the steps at which a site fails."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from repairrl.game.game import rules
from repairrl.game.reach import Graph
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.sites import Reader, Site
from repairrl.spec.evaluate import past_variable
from repairrl.spec.syntax.nodes import Binder, Expr, Op, Unary, Var
from repairrl.spec.syntax.tree import is_past, mapped, primed
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd


class Entailment:
    """Finds the conditions that are bound to hold at a failure, given the formulas that are not `failing`.

    Such a condition fits the data and tells nothing. As an exception it would delete the formula in disguise:
    "unless there was no methane", where the guarantees let the pump run only then.
    """

    def __init__(self, reader: Reader, arena: Arena, failing: Collection[str]) -> None:
        kernel = reader.spec.kernel
        trusted = [formula for formula in kernel.formulas if formula.name not in failing]
        world = [formula for formula in trusted if formula.side != "guarantee"]
        self._reader, self._arena = reader, arena
        self._names = [variable.name for variable in kernel.variables]
        self._states = arena.all([arena.domain(self._names), *rules(arena, trusted, "state", "invariant")])
        self._world_steps, self._steps = rules(arena, world, "step"), rules(arena, trusted, "step")
        self._around: dict[tuple[Site, Op | None], Bdd] = {}
        self._compiled: dict[int, Bdd] = {}

    def holds(self, site: Site, clauses: Collection[Collection[Condition]]) -> bool:
        """Whether all the conditions of some clause are bound to hold. They must be about the same step."""
        arena, times = self._arena, {condition.time for clause in clauses for condition in clause}
        if site.binders or site.kind == "initial" or len(times) > 1:
            return False
        states = self._states_at(site, *times)
        return (
            states != arena.false
            and states & ~arena.any(arena.all(map(self._about, c)) for c in clauses) == arena.false
        )

    def _about(self, condition: Condition) -> Bdd:
        if id(condition.about) not in self._compiled:
            about = None if condition.about is None else self._compile(condition.about)
            self._compiled[id(condition.about)] = self._arena.false if about is None else about
        return self._compiled[id(condition.about)]

    def is_valid(self, formula: Expr, binders: Sequence[Binder]) -> bool:
        """Whether the formula's first instance holds at every step, whatever the values."""
        arena, expanded = self._arena, self._reader.expand(formula, next(self._reader.instances(binders)))
        holds = compiled(arena, expanded, self._names)
        return (
            holds is not None
            and arena.domain(self._names) & arena.domain(self._names, True) & ~holds == arena.false
        )

    def _states_at(self, site: Site, time: Op | None) -> Bdd:
        """The states at, after or before a failure."""
        if (site, time) not in self._around:
            arena, formula = self._arena, self._compile(site.formula)
            failing = Graph(
                arena, self._names, [*self._world_steps, arena.false if formula is None else ~formula]
            )
            if time is Op.PREV:
                states = Graph(arena, self._names, self._steps).predecessors(self._states_at(site, None))
            else:
                states = (failing.predecessors if time is None else failing.successors)(self._states)
            self._around[site, time] = states & self._states
        return self._around[site, time]

    def _compile(self, expr: Expr) -> Bdd | None:
        return compiled(self._arena, self._reader.expand(expr), self._names)


def compiled(arena: Arena, expanded: Expr, names: Collection[str]) -> Bdd | None:
    """None if the formula reads a part of the past that none of these variables records."""

    def plain(node: Expr) -> Expr:
        if is_past(node):
            if (name := past_variable(node)) not in names:
                raise KeyError(name)
            return Var(name)
        if isinstance(node, Unary) and node.op is Op.NEXT:
            return primed(plain(node.operand))
        return mapped(node, plain)

    try:
        return arena.compile(plain(expanded))
    except KeyError:
        return None
