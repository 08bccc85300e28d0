"""The ways back into the winning region, from the most trustworthy kind to the least.

1. Forced: the system gets back whatever the environment does within its assumptions.
2. Stated: it gets back if the environment picks the best of the moves that the assumptions spell out.
3. Possible: it could get back only by a move that the assumptions fail to forbid. The shield does not steer
   towards such a move. It only keeps the chance open, so these states are one set and not layers.

Each kind leads to the states that an earlier kind covers. So a state that breaks a guarantee gets the
quickest way to where it can be kept again, rather than the quickest way to the region.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from repairrl.game.game import Game, rules
from repairrl.game.reach import Graph
from repairrl.spec.kernel import Formula
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.arithmetic import Arithmetic, Number
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Relation
from repairrl.synthesis.monitor_tables import Lookahead
from repairrl.variables import Variable

LONGEST_RECOVERY = 1000

Keeps = Literal["all", "protected", "none"]


@dataclass(frozen=True, slots=True)
class WaysBack:
    """The runtime's `Recovery`, before it is exported."""

    keeps: Keeps
    layers: list[Bdd]
    unless: Bdd


def ways_back(game: Game, region: Bdd, playable: Bdd, lookahead: Lookahead) -> list[WaysBack]:
    """Every kind of way back, in the order in which the shield tries them."""
    arena, guarantees = game.arena, game.kernel.guarantees
    moves = _Moves(game, playable, lookahead)
    protected = [formula for formula in guarantees if formula.protected]
    kept: dict[Keeps, Sequence[Formula]] = {"all": guarantees, "protected": protected, "none": ()}
    careful: list[Keeps] = ["all", "protected"] if 0 < len(protected) < len(guarantees) else ["all"]
    states = playable & arena.domain(game.names)
    ways: list[WaysBack] = []

    def extend(keeps: Keeps, kind: Callable[[Sequence[Formula]], Callable[[Bdd], Bdd]], unless: Bdd) -> Bdd:
        layers = [ways[-1].layers[-1] if ways else region]
        if states & ~layers[0] != arena.false:
            before = kind(kept[keeps])
            while len(layers) <= LONGEST_RECOVERY:
                if (wider := layers[-1] | (before(layers[-1]) & states)) == layers[-1]:
                    break
                layers.append(wider)
        ways.append(WaysBack(keeps, layers, unless))
        return layers[-1]

    def possible(keeps: Keeps, target: Bdd) -> Bdd:
        covered = states & ~target == arena.false
        return target if covered else moves.lawful(kept[keeps]).leading_to(target, states)

    for kind in (moves.forced, moves.stated):
        for keeps in careful:
            carefully = extend(keeps, kind, arena.false)
    # Better no way back than one through a breach of a protected guarantee that could be avoided.
    sheltered = moves.sheltered(protected) if protected else arena.false
    for kind in (moves.forced, moves.stated):
        somehow = extend("none", kind, sheltered)
    waiting = possible(careful[-1], carefully)
    # In breach of a protected guarantee, waiting is no way out: the user's fallback knows better.
    intact = arena.all(rules(arena, protected, "invariant", "state"))
    return [
        *ways,
        WaysBack(careful[-1], [waiting & intact & sheltered, waiting & intact], arena.false),
        WaysBack("none", [possible("none", somehow | waiting) & intact], sheltered),
    ]


class _Moves:
    """The steps outside the region, where the environment keeps each assumption that it still can."""

    def __init__(self, game: Game, playable: Bdd, lookahead: Lookahead) -> None:
        self._game, self._lookahead = game, lookahead
        arena, kernel = game.arena, game.kernel
        self._assumed = [
            part | ~lookahead.viable(formula)
            for formula in kernel.assumptions
            for part in rules(arena, [formula], "step")
        ]
        # No step dooms the assumptions anew.
        self._hopeful = [~game.alive | arena.prime(game.alive), *map(lookahead.later, kernel.auxiliaries)]
        self._playable = arena.prime(playable)

    def _answers(self, guarantees: Sequence[Formula]) -> list[Bdd]:
        return [*self._hopeful, self._playable, *map(self._lookahead.later, guarantees)]

    @cached_property
    def _environment(self) -> tuple[Bdd, ...]:
        """The next inputs that the environment may play in each state."""
        game, arena = self._game, self._game.arena
        completion = Relation(arena, self._hopeful, arena.bit_numbers(game.outputs, True))
        completed = completion.product(arena.domain(game.outputs, True))
        return (*self._assumed, completed, arena.domain(game.inputs, True))

    def forced(self, guarantees: Sequence[Formula]) -> Callable[[Bdd], Bdd]:
        """The states from which the system can make sure of reaching a target on the next step."""
        arena = self._game.arena
        answers = (*self._answers(guarantees), arena.domain(self._game.outputs, True))
        states = arena.domain(self._game.names)
        game = replace(self._game, env_steps=self._environment, sys_steps=answers, legal=states, care=None)
        # An environment with no lawful move would otherwise count as beaten.
        moving = game.playable(arena.true)
        return lambda target: game.controllable(target) & moving

    def stated(self, guarantees: Sequence[Formula]) -> Callable[[Bdd], Bdd]:
        return self.lawful(guarantees, *self._stated).predecessors

    def sheltered(self, guarantees: Sequence[Formula]) -> Bdd:
        """The states from which stated moves can keep these guarantees for ever."""
        return self.lawful(guarantees, *self._stated).fair_states(())

    def lawful(self, guarantees: Sequence[Formula], *more: Bdd) -> Graph:
        return Graph(self._game.arena, self._game.names, [*self._assumed, *self._answers(guarantees), *more])

    @cached_property
    def _stated(self) -> list[Bdd]:
        game, arena = self._game, self._game.arena
        parts = []
        for name in game.inputs:
            others = arena.bit_numbers([other for other in game.inputs if other != name], True)
            allowed = Relation(arena, self._environment, others).product(arena.true)
            parts.append(_stated_values(arena, arena.variables[name], allowed))
        return parts


def _stated_values(arena: Arena, variable: Variable, allowed: Bdd) -> Bdd:
    """Those of an input's allowed next values that the assumptions spell out, in each state.

    The input may always stay as it is. A number may also move in a direction in which the assumptions bound
    it, and by one if they make it move or if only the end of its range bounds it. Where none of these is
    allowed, the assumptions compel a jump, and every allowed value counts.
    """
    arithmetic, name = Arithmetic(arena.engine), variable.name
    now, then = (Number(tuple(arena.bit(name, i, p) for i in range(variable.bits))) for p in (False, True))

    def may(move: Bdd) -> Bdd:
        return arena.and_exists(allowed, move, [name], True)

    stated = stays = arithmetic.equal(now, then)
    if variable.kind not in ("boolean", "enum"):
        top, bottom = (arena.cube({name: variable.values[end]}, True) for end in (-1, 0))
        for low, high, end, other_end in ((now, then, top, bottom), (then, now, bottom, top)):
            by_one = arithmetic.equal(Number(low.bits, 1), high)
            stated |= arithmetic.less(low, high) & ~may(end)
            stated |= by_one & (~may(stays) | (end & ~may(other_end)))
    return stated | ~may(stated)
