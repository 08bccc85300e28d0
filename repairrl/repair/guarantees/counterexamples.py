"""Traces that meet a specification's assumptions and break one of its guarantees."""

from __future__ import annotations

from collections.abc import Sequence

from repairrl.game.game import alive_states, needed, rules
from repairrl.game.reach import Graph
from repairrl.spec.kernel import Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State


def binds(arena: Arena, kernel: Kernel, guarantee: str) -> bool:
    """Whether the guarantee still asks for anything: if not, it has been given up, whatever its text says.

    It must be possible to break it, or to miss its goal, after steps that kept all the other formulas. An
    episode's first step counts only for an initial guarantee, since `PREV` is false there for no reason.
    """
    arena.declare(kernel.variables)
    own = [formula for formula in kernel.guarantees if formula.name == guarantee]
    others = [formula for formula in kernel.guarantees if formula.name != guarantee]
    given = [*kernel.assumptions, *kernel.auxiliaries]
    names = [variable.name for variable in kernel.variables]
    alive = alive_states(arena, kernel) & arena.all(rules(arena, given, "state", "invariant"))
    start = alive & arena.all(rules(arena, given, "initial"))
    if start & ~arena.all(rules(arena, own, "initial")) != arena.false:
        return True
    steps = rules(arena, given, "step")
    free, keeping = Graph(arena, names, steps), Graph(arena, names, [*steps, *rules(arena, others, "step")])
    breaking = Graph(arena, names, [*steps, ~arena.all(rules(arena, own, "step"))]).predecessors(alive)
    missed = alive & ~arena.all(rules(arena, own, "state", "invariant", "justice"))
    kept = alive & arena.all(rules(arena, others, "state", "invariant"))
    seen = frontier = start & kept & arena.all(rules(arena, others, "initial"))
    while frontier != arena.false:
        if free.successors(frontier) & (missed | breaking) != arena.false:
            return True
        frontier = keeping.successors(frontier) & kept & ~seen
        seen |= frontier
    return False


class Traces:
    """The states and steps of all traces that meet the assumptions, whatever the system does."""

    def __init__(self, arena: Arena, kernel: Kernel, guarantee: str) -> None:
        kernel = kernel.without([g.name for g in kernel.guarantees if g.name != guarantee])
        arena.declare(kernel.variables)
        self._arena, self._formulas = arena, kernel.guarantees
        self._names = [variable.name for variable in kernel.variables]
        given = [*kernel.assumptions, *needed(kernel, kernel.formulas)]
        self._within = alive_states(arena, kernel) & arena.all(rules(arena, given, "state", "invariant"))
        self._steps = rules(arena, given, "step")
        self._graph = Graph(arena, self._names, self._steps)
        self._start = self._within & arena.all(rules(arena, given, "initial"))
        self._reached = self._graph.reachable(self._start, self._within)

    def breaking(self, near: Sequence[State]) -> tuple[list[State], int] | None:
        """A few steps of a trace, and the place among them where the guarantee is false.

        Where they can, the states before, at and after that place take their values from the three of `near`.
        """
        arena = self._arena
        before, here, after = near or ({}, {}, {})

        def broken(*kinds: str) -> Bdd:
            return arena.any(~arena.rule(r) for f in self._formulas for r in f.rules if r.kind in kinds)

        if (starts := self._start & broken("initial")) != arena.false:
            return [arena.pick(starts, self._names, near=here)], 0
        steps = broken("step")
        bad_steps = Graph(arena, self._names, (*self._steps, steps))
        sources = broken("state", "invariant", "justice") | bad_steps.predecessors(self._within)
        if (sources := sources & self._reached) == arena.false:
            return None
        state = arena.pick(sources, self._names, near=here)
        states: list[State] = [state]
        if (later := self._graph.successors(arena.cube(state) & steps) & self._within) != arena.false:
            states.append(arena.pick(later, self._names, near=after))
        if (earlier := self._graph.predecessors(arena.cube(state)) & self._reached) == arena.false:
            return states, 0
        return [arena.pick(earlier, self._names, near=before), *states], 1
