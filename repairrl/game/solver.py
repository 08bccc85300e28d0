"""The GR(1) fixpoint of Bloem, Jobstmann, Piterman, Pnueli and Sa'ar (2012).

Z = nu Z. and_j mu Y. or_i nu X. (goal_j & cpre Z) | cpre Y | (!assumption_i & cpre X)
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from repairrl.game.bdd import Bdd
from repairrl.game.game import Game

logger = logging.getLogger(__name__)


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
    false = game.arena.false
    z = game.legal if within is None else game.legal & within
    goals = [goal for goal in dict.fromkeys(game.sys_goals) if goal != game.arena.true]
    turns = cycle(enumerate(goals, 1))
    confirmed = 0
    while complete or game.lost_starts(z) == false:
        if confirmed == 0 and (safe := z & game.controllable(z)) != z:
            z = safe
            continue
        if confirmed == len(goals):
            break
        number, goal = next(turns)
        logger.info("justice guarantee %d of %d, %d confirmed", number, len(goals), confirmed)
        y = deque(_layers(game, goal, z), maxlen=1)[0].y
        confirmed = confirmed + 1 if y == z else 0
        z = y
    return Solution(game, game.lost_starts(z) == false, z)


def ranks(game: Game, region: Bdd) -> tuple[tuple[Rank, ...], ...]:
    """For each of the system's goals, the growing layers of the winning region. The last is all of it."""
    return tuple(tuple(_layers(game, goal, region)) for goal in game.sys_goals)


def _layers(game: Game, goal: Bdd, z: Bdd) -> Iterator[Rank]:
    """The fixpoint over Y, in a `z` that the system can stay in."""
    count = len(game.env_goals)
    waits = list(range(count))
    y = z & goal
    yield Rank(y, (y,) * count)
    while y != z:
        wider = y | (z & game.controllable(y))
        if wider != y:
            y = wider
            yield Rank(y, (y,) * count)
            continue
        for i in waits:
            wider = _stall(game, y, z & ~game.env_goals[i])
            if wider != y:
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
