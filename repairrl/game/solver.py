"""The GR(1) fixpoint of Bloem, Jobstmann, Piterman, Pnueli and Sa'ar (2012).

Z = nu Z. and_j mu Y. or_i nu X. (goal_j & cpre Z) | cpre Y | (!assumption_i & cpre X)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from repairrl.game.bdd import Bdd
from repairrl.game.game import Game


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
    region = game.legal if within is None else game.legal & within
    goals = [goal for goal in dict.fromkeys(game.sys_goals) if goal != game.arena.true]
    earlier: dict[Bdd, Sequence[Rank]] = {}
    unchanged = 0
    turns = cycle(goals)
    while complete or game.lost_starts(region) == false:
        if unchanged == 0 and (safe := region & game.controllable(region)) != region:
            region = safe
            continue
        if unchanged == len(goals):
            break
        goal = next(turns)
        layers = earlier[goal] = _ranks(game, goal, region, earlier.get(goal, ()))
        reached = layers[-1].y if layers else false
        unchanged = unchanged + 1 if reached == region else 0
        region = reached
    return Solution(game, game.lost_starts(region) == false, region)


def ranks(game: Game, region: Bdd) -> tuple[tuple[Rank, ...], ...]:
    """For each of the system's goals, the growing layers of the winning region. The last is all of it."""
    return tuple(tuple(_ranks(game, goal, region, ())) for goal in game.sys_goals)


def _ranks(game: Game, goal: Bdd, z: Bdd, earlier: Sequence[Rank]) -> list[Rank]:
    """The fixpoint over Y, in a `z` that the system can stay in."""
    layers: list[Rank] = []
    y = game.arena.false
    while y != z:
        start = z & (goal | game.controllable(y))
        bounds = earlier[len(layers)].x if len(layers) < len(earlier) else [z] * len(game.env_goals)
        x = tuple(
            _stall(game, start, z & ~assumption, z & bound)
            for assumption, bound in zip(game.env_goals, bounds, strict=True)
        )
        wider = game.arena.any(x)
        if wider == y:
            break
        y = wider
        layers.append(Rank(y, x))
    return layers


def _stall(game: Game, start: Bdd, waiting: Bdd, x: Bdd) -> Bdd:
    """The fixpoint over X: the system reaches `start`, or stays in `waiting` for ever."""
    x = start | (x & waiting)
    while x != start and (smaller := start | (x & game.controllable(x))) != x:
        x = smaller
    return x
