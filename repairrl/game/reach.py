"""What can happen when both players cooperate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Relation

if TYPE_CHECKING:
    from repairrl.game.game import Game

_CHEAP_STEPS = 300


class Graph:
    """The states over `names`, joined by the steps that meet every one of `steps`."""

    def __init__(self, arena: Arena, names: Sequence[str], steps: Iterable[Bdd]) -> None:
        self._arena, self._names, self._steps = arena, names, tuple(steps)
        self._states = arena.domain(names)

    @cached_property
    def _backward(self) -> Relation:
        return Relation(self._arena, self._steps, self._arena.bit_numbers(self._names, True))

    @cached_property
    def _forward(self) -> Relation:
        return Relation(self._arena, self._steps, self._arena.bit_numbers(self._names))

    def predecessors(self, states: Bdd) -> Bdd:
        return self._backward.product(self._arena.prime(states & self._states)) & self._states

    def successors(self, states: Bdd) -> Bdd:
        """`states` may also constrain the next step."""
        return self._arena.unprime(self._forward.product(states & self._states)) & self._states

    def reachable(self, start: Bdd, within: Bdd | None = None) -> Bdd:
        """The states on paths from `start` that stay in `within`."""
        within = self._states if within is None else within
        seen = frontier = start & within
        while frontier != self._arena.false:
            frontier = self.successors(frontier) & within & ~seen
            seen |= frontier
        return seen

    def leading_to(self, target: Bdd, within: Bdd | None = None) -> Bdd:
        """The states on paths to `target` that stay in `within`."""
        within = self._states if within is None else within
        seen = target & within
        while (wider := seen | (self.predecessors(seen) & within)) != seen:
            seen = wider
        return seen

    def fair_states(self, goals: Sequence[Bdd], within: Bdd | None = None) -> Bdd:
        """The states with an endless path in `within` that visits each goal again and again."""
        fair, previous = self._states if within is None else within, None
        while previous is None or fair != previous:
            previous = fair
            fair &= self.predecessors(fair)
            for goal in goals:
                fair = self.leading_to(goal & self.predecessors(fair), fair)
        return fair


def rings(centre: Bdd, around: Callable[[Bdd], Bdd]) -> list[Bdd]:
    """Growing sets from `centre` on. Each adds what is `around` the last, until that is nothing new."""
    found = [centre]
    while (wider := found[-1] | around(found[-1])) != found[-1]:
        found.append(wider)
    return found


def reachable(game: Game, start: Bdd | None = None, *, within: Bdd | None = None) -> Bdd:
    """The states of plays that keep both players' safety formulas, from `start` or the initial states."""
    return game.graph.reachable(game.env_initial & game.sys_initial if start is None else start, within)


def cheaply_reachable(game: Game, most_nodes: int) -> Bdd | None:
    """`reachable(game)`, or None as soon as that needs a larger diagram or many steps."""
    arena = game.arena
    forward = Relation(arena, (*game.env_steps, *game.sys_steps), arena.bit_numbers(game.names))
    seen = frontier = game.env_initial & game.sys_initial
    for _ in range(_CHEAP_STEPS):
        for image in forward.stages(frontier):
            if arena.engine.size(image) > most_nodes:
                return None
        wider = seen | arena.unprime(image)
        if wider == seen:
            return seen
        frontier, seen = min(wider, wider & ~seen, key=arena.engine.size), wider
    return None
