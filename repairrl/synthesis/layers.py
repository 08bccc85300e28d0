"""Growing sets of states that steer a shield: towards a goal, and back into the winning region."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from operator import or_
from typing import Literal

from repairrl.game.game import Game, rules
from repairrl.game.reach import Graph
from repairrl.game.solver import ranks, solve
from repairrl.spec.kernel import Formula
from repairrl.symbolic.bdd import Bdd
from repairrl.synthesis.monitor_tables import Lookahead

LONGEST_RECOVERY = 1000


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


@dataclass(frozen=True, slots=True)
class WaysBack:
    """The runtime's `Recovery`, before it is exported."""

    keeps: Literal["all", "protected", "none"]
    layers: list[Bdd]
    unless: Bdd


def ways_back(game: Game, region: Bdd, playable: Bdd, lookahead: Lookahead) -> list[WaysBack]:
    """The states by distance from the region if the environment is kind, keeping ever fewer guarantees."""
    arena, kernel = game.arena, game.kernel
    # A kind environment keeps each assumption that it still can, and does not doom them anew.
    steps = [arena.all(rules(arena, [f], "step")) | ~lookahead.viable(f) for f in kernel.assumptions]
    steps += [~game.alive | arena.prime(game.alive), arena.prime(playable)]
    steps += map(lookahead.later, kernel.auxiliaries)

    def keeping(guarantees: Sequence[Formula]) -> Graph:
        return Graph(arena, game.names, [*steps, *map(lookahead.later, guarantees)])

    def layers(graph: Graph) -> list[Bdd]:
        return list(islice(_backwards(graph, region, playable), LONGEST_RECOVERY + 1))

    result = [WaysBack("all", layers(keeping(kernel.guarantees)), arena.false)]
    protected = [formula for formula in kernel.guarantees if formula.protected]
    if not protected:
        return [*result, WaysBack("none", layers(keeping(())), arena.false)]
    careful = keeping(protected)
    if len(protected) < len(kernel.guarantees):
        result.append(WaysBack("protected", layers(careful), arena.false))
    # Better no way back than one through a breach of a protected guarantee that could be avoided.
    return [*result, WaysBack("none", layers(keeping(())), careful.fair_states(()))]
