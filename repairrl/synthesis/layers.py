"""Growing sets of states that steer a shield towards a goal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import or_

from repairrl.game.game import Game
from repairrl.game.reach import Graph
from repairrl.game.solver import ranks, solve
from repairrl.symbolic.bdd import Bdd


def progress_layers(game: Game, region: Bdd) -> list[list[Bdd]]:
    """For each goal, layers such that always moving into the first one within reach meets the goal.

    That holds on every play that meets the assumptions.
    """
    arena = game.arena
    waits = any(goal != arena.true for goal in game.env_goals)
    blocking = replace(game, sys_goals=(arena.false,))
    if waits and solve(blocking, within=region, complete=True).region != arena.false:
        return [_growing(_obliging_sets(game, goal, region)) for goal in game.sys_goals]
    return [
        _growing(iter([goal & region, *(x for rank in layers for x in rank.x)]))
        for goal, layers in zip(game.sys_goals, ranks(game, region), strict=True)
    ]


def _growing(sets: Iterator[Bdd]) -> list[Bdd]:
    return list(dict.fromkeys(accumulate(sets, or_)))


def _obliging_sets(game: Game, goal: Bdd, region: Bdd) -> Iterator[Bdd]:
    """The solver's ranks for a system that could keep the environment from its justice.

    Those count blocking the environment as progress. Here the system waits only where the wait can end, on a
    shortest way there, and blocks only where nothing else wins.
    """
    yield goal & region
    reached = game.arena.false
    obliging = True
    while reached != region:
        before = reached
        start = region & (goal | game.controllable(reached))
        yield start
        for assumption in game.env_goals:
            waiting = _waiting(game, start, region & ~assumption, obliging)
            yield from _backwards(game.graph, start, waiting)
            yield waiting
            reached |= waiting
        if reached == before and not obliging:
            raise ValueError("the region is not winning")
        obliging = reached != before


def _waiting(game: Game, start: Bdd, within: Bdd, obliging: bool) -> Bdd:
    """Where the system reaches `start` or stays `within`; if obliging, always with a way to `start`."""
    states = start | within
    while True:
        kept = start | (states & game.controllable(states))
        if obliging:
            kept = game.graph.leading_to(start, kept)
        if kept == states:
            return states
        states = kept


def _backwards(graph: Graph, target: Bdd, within: Bdd) -> Iterator[Bdd]:
    """The states at most 0, 1, 2, ... steps from the target."""
    yield target
    while (wider := target | (graph.predecessors(target) & within)) != target:
        yield (target := wider)
