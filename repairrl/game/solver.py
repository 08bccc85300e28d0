"""The GR(1) fixpoint of Bloem, Jobstmann, Piterman, Pnueli and Sa'ar (2012).

Z = nu Z. and_j mu Y. or_i nu X. (goal_j & cpre Z) | cpre Y | (!assumption_i & cpre X)
"""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from repairrl.game.game import Game
from repairrl.game.reach import cheaply_reachable
from repairrl.game.settings import halves
from repairrl.symbolic.bdd import Bdd

logger = logging.getLogger(__name__)

_PLAIN_NODES = 4000
_REACHABLE_NODES, _REACHABLE_RATIO = 1500, 1.5
_RETRY_PATIENCE = 64
_SPLIT_NODES = 5000


@dataclass(frozen=True, slots=True)
class Solution:
    """`region` is exact if the game is realizable or was solved completely. Otherwise it may be too large."""

    game: Game
    realizable: bool
    region: Bdd


@dataclass(frozen=True, slots=True)
class Rank:
    """One layer on the way to a goal.

    From `y` the system can reach the goal or a lower rank, or stay in an `x[i]` with assumption i false.
    """

    y: Bdd
    x: tuple[Bdd, ...]


def solve(game: Game, *, within: Bdd | None = None, complete: bool = False) -> Solution:
    """Solve the game. `within` is a warm start: a set known to contain the winning region."""
    for z in _regions(game, game.legal if within is None else game.legal & within):
        realizable = game.lost_starts(z) == game.arena.false
        if not (realizable or complete):
            break
    return Solution(game, realizable, z)


def is_realizable(game: Game) -> bool:
    """The verdict alone. A long solve goes on in the reachable states only, if they have a small diagram.

    The longer it takes, the larger that diagram may be. A game with large sets is solved for each value of a
    setting in turn. It is split only once, since the work that is repeated would double with each split.
    """
    size, large = game.arena.engine.size, _SPLIT_NODES
    patience = _PLAIN_NODES if _goals(game) else math.inf
    reachable, most_nodes = None, _REACHABLE_NODES
    for z, y in _progress(game, game.legal):
        if y is None:
            if game.lost_starts(z) != game.arena.false:
                return False
            y = z
        if (patience := patience - (nodes := size(y))) <= 0:
            reachable = cheaply_reachable(game, most_nodes)
            most_nodes *= 4
            patience = _RETRY_PATIENCE * most_nodes if reachable is None else math.inf
        if reachable is not None and size(reachable) <= _REACHABLE_RATIO * nodes:
            return solve(game.confined(reachable), within=z).realizable
        if nodes > large:
            if parts := halves(game, y):
                return all(_is_won_in(game, part, z) for part in parts)
            large = 2 * nodes
    return True


def _is_won_in(game: Game, part: Bdd, z: Bdd) -> bool:
    """Whether the system wins the starts in `part`, a set of inputs that no play leaves."""
    return all(game.lost_starts(region) & part == game.arena.false for region in _regions(game, z & part))


def ranks(game: Game, region: Bdd) -> tuple[tuple[Rank, ...], ...]:
    """For each of the system's goals, the growing layers of the winning region. The last is all of it."""
    return tuple(tuple(_layers(game, goal, region)) for goal in game.sys_goals)


def achieving(game: Game, goal: Bdd, z: Bdd) -> Bdd:
    """The part of `z`, a set that the system can stay in, where it can meet the goal or need not."""
    return deque(_layers(game, goal, z), maxlen=1)[0].y


def _regions(game: Game, z: Bdd) -> Iterator[Bdd]:
    """Ever smaller sets that hold the winning region. The last is the region."""
    return (z for z, y in _progress(game, z) if y is None)


def _progress(game: Game, z: Bdd) -> Iterator[tuple[Bdd, Bdd | None]]:
    """The fixpoint over Z. Each Z comes first with None, and then with each Y that is found within it."""
    goals = _goals(game)
    turns = cycle(enumerate(goals, 1))
    confirmed: list[Bdd] = []  # Goals that the system achieves from all of Z, provided that it can stay in Z.
    while True:
        yield z, None
        if (safe := z & game.controllable(z)) != z:
            z, confirmed = safe, []
            continue
        y = z
        while y == z:
            if len(confirmed) == len(goals):
                return
            number, goal = next(turns)
            logger.debug("justice guarantee %d of %d, %d confirmed", number, len(goals), len(confirmed))
            for rank in _layers(game, goal, z):
                yield z, (y := rank.y)
                if _covers_a_goal(y, confirmed):
                    y = z
                    break
            confirmed = [*confirmed, goal & z] if y == z else [goal & z]
        z = y


def _covers_a_goal(y: Bdd, confirmed: list[Bdd]) -> bool:
    """If Y holds a confirmed goal, then all of Z leads into Y. Only the latest goals are worth the test."""
    return any(y | goal == y for goal in confirmed[-2:])


def _goals(game: Game) -> list[Bdd]:
    """From both ends in turn. Neighbours tend to be alike, and a goal that shrinks Z is best met early."""
    goals = [goal for goal in game.sys_goals if goal != game.arena.true]
    return list(dict.fromkeys(goal for pair in zip(goals, reversed(goals), strict=True) for goal in pair))


def _layers(game: Game, goal: Bdd, z: Bdd) -> Iterator[Rank]:
    """The fixpoint over Y, in a `z` that the system can stay in."""
    count = len(game.env_goals)
    waits = list(range(count))
    y = z & goal
    stalled = None  # The last wait that grew Y. Until something else grows Y, it would add nothing more.
    yield Rank(y, (y,) * count)
    while y != z:
        wider = y | (z & game.controllable(y))
        if wider != y:
            y = wider
            yield Rank(y, (y,) * count)
            continue
        for i in waits:
            if stalled == (i, y):
                continue
            wider = _stall(game, y, z & ~game.env_goals[i])
            if wider != y:
                stalled = i, wider
                yield Rank(wider, tuple(wider if k == i else y for k in range(count)))
                y = wider
                waits.insert(0, waits.pop(waits.index(i)))
                break
        else:
            return


def _stall(game: Game, y: Bdd, waiting: Bdd) -> Bdd:
    """The fixpoint over X: the system reaches `y`, or stays in `waiting` for ever."""
    x = y | waiting
    while x != y and (smaller := y | (x & game.controllable(x))) != x:
        x = smaller
    return x
