"""Formulas that say nothing: they hold on every trace that the other formulas allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from repairrl.game.game import needed, rules
from repairrl.game.reach import Graph
from repairrl.spec.kernel import Formula, Kernel
from repairrl.spec.syntax.nodes import Binary, Op
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd

Vacuity = Literal["tautology", "never_triggered", "implied"]


def vacuous_formulas(arena: Arena, kernel: Kernel) -> dict[str, Vacuity]:
    """The assumptions that the other assumptions imply, and the guarantees that all other formulas imply.

    Each is judged alone, so both of two equal formulas are listed. `G p` binds every state here.
    """
    assumptions = kernel.assumptions
    world = _Traces(arena, kernel, [*assumptions, *needed(kernel, assumptions)])
    return world.vacuous(assumptions) | _Traces(arena, kernel, kernel.formulas).vacuous(kernel.guarantees)


class _Traces:
    """The traces that meet all of some formulas.

    The first state that breaks one formula alone is initial, or follows a state that all of them can reach.
    So one reachable set serves to judge every formula.
    """

    def __init__(self, arena: Arena, kernel: Kernel, formulas: Sequence[Formula]) -> None:
        self._arena, self._formulas = arena, formulas
        names = kernel.names()
        self._states = arena.domain(names)
        self._pairs = self._states & arena.domain(names, True)
        self._graph = Graph(arena, names, [self._step(formula) for formula in formulas])
        self._reachable = self._graph.reachable(self._states & arena.all(map(self._start, formulas)))

    def vacuous(self, judged: Sequence[Formula]) -> dict[str, Vacuity]:
        arena = self._arena
        starts = self._implied([self._start(f) for f in self._formulas], self._states)
        steps = self._implied([self._step(f) for f in self._formulas], self._reachable & self._pairs)
        safe = {f for f, start, step in zip(self._formulas, starts, steps, strict=True) if start and step}
        found: dict[str, Vacuity] = {}
        for formula in judged:
            if all(self._pairs & ~arena.rule(rule) == arena.false for rule in formula.rules):
                found[formula.name] = "tautology"
            elif self._reachable != arena.false and formula in safe and self._justice_implied(formula):
                found[formula.name] = "never_triggered" if self._never_triggered(formula) else "implied"
        return found

    def _start(self, formula: Formula) -> Bdd:
        return self._arena.all(rules(self._arena, [formula], "initial", "invariant", "state"))

    def _step(self, formula: Formula) -> Bdd:
        arena = self._arena
        target = arena.all(rules(arena, [formula], "invariant", "state"))
        return arena.prime(target) & arena.all(rules(arena, [formula], "step"))

    def _implied(self, parts: Sequence[Bdd], context: Bdd) -> Iterator[bool]:
        """For each part, whether `context` and the other parts imply it. Halving shares the work."""
        arena = self._arena
        if len(parts) <= 1 or all(part == arena.true for part in parts):
            yield from (context & ~part == arena.false for part in parts)
            return
        first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        yield from self._implied(first, context & arena.all(second))
        yield from self._implied(second, context & arena.all(first))

    def _justice_implied(self, formula: Formula) -> bool:
        arena = self._arena
        goals = rules(arena, [formula], "justice")
        others = rules(arena, (f for f in self._formulas if f is not formula), "justice") if goals else []
        return all(self._graph.fair_states(others, self._reachable & ~goal) == arena.false for goal in goals)

    def _never_triggered(self, formula: Formula) -> bool:
        arena = self._arena
        return all(
            rule.kind != "initial"
            and isinstance(rule.expr, Binary)
            and rule.expr.op is Op.IMPLIES
            and self._graph.successors(self._reachable & arena.compile(rule.expr.left)) == arena.false
            for rule in formula.rules
        )
