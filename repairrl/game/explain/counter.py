"""How the environment wins an unrealizable game."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from repairrl.game import reach
from repairrl.game.game import Game
from repairrl.game.plays import Play
from repairrl.game.solver import achieving
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State


@dataclass(frozen=True, slots=True)
class _Attractor:
    """`won` adds to the layer below. In a trap, `rings[i]` grow outward from assumption i.

    A layer without rings is one step from the layer below. In a trap the environment keeps the system's
    goal `denied` false while it meets its own in turn, unless the system flees to a lower layer.
    """

    won: Bdd
    rings: tuple[tuple[Bdd, ...], ...] = ()
    denied: Bdd | None = None


class CounterStrategy:
    """A deterministic winning strategy. Its only memory is which justice assumption it will meet next."""

    def __init__(self, game: Game, layers: Sequence[_Attractor]) -> None:
        self.game = game
        self._layers = layers
        self._first_inputs = game.arena.pick(game.lost_starts(~layers[-1].won), game.inputs)
        self.initial: Bdd = game.arena.cube(self._first_inputs)

    def inputs(self, state: State, memory: int = 0) -> tuple[State, int]:
        """The next inputs in a state that the strategy can reach, and the next memory."""
        game, arena = self.game, self.game.arena
        here = arena.cube(state)
        target = next(target for source, target in self._aims(memory) if here & source != arena.false)
        escapes = arena.and_exists(
            arena.narrow(here, game.sys_steps), arena.prime(~target), game.outputs, True
        )
        moves = arena.narrow(here, game.env_steps) & ~escapes
        met = here & game.env_goals[memory] != arena.false
        return arena.pick(moves, game.inputs, True), (memory + met) % len(game.env_goals)

    def play(self, prefer: Sequence[Bdd] = ()) -> Play:
        """One play. The system answers in the first of `prefer` that it can, and otherwise holds out."""
        game, arena = self.game, self.game.arena
        states: list[State] = []
        seen: dict[Bdd, int] = {}
        last_met = [-1] * len(game.env_goals)
        inputs: State = self._first_inputs
        answers, memory = game.sys_initial & self.initial, 0
        while answers != arena.false:
            answers = next((both for wish in prefer if (both := answers & wish) != arena.false), answers)
            state = arena.pick(self._highest(answers), game.names, near=states[-1] if states else None)
            here = arena.cube(state)
            # Layers never rise, so a cycle stays in one trap. It wins if it meets every assumption.
            if seen.setdefault(here, len(states)) <= min(last_met):
                return Play(tuple(states), loop=seen[here])
            for i, goal in enumerate(game.env_goals):
                last_met[i] = last_met[i] if here & goal == arena.false else len(states)
            states.append(state)
            inputs, memory = self.inputs(state, memory)
            steps = arena.narrow(here & arena.cube(inputs, True), game.sys_steps)
            answers = arena.unprime(arena.restrict(steps, state))
        return Play(tuple(states), stuck_on=inputs)

    def denied(self, play: Play) -> Bdd | None:
        """The system's goal that the strategy keeps false on the cycle of one of its plays."""
        if play.loop is None:
            return None
        here = self.game.arena.cube(play.states[-1])
        return next(layer.denied for layer in self._layers if here & layer.won != self.game.arena.false)

    def moves(self) -> Bdd:
        """The pairs of a state and next inputs that occur in some play of this strategy."""
        game, arena = self.game, self.game.arena
        count = len(game.env_goals)
        choices = [self._choices(memory) for memory in range(count)]
        seen = [arena.false] * count
        pending = {0: game.sys_initial & self.initial}
        while pending:
            memory, states = pending.popitem()
            seen[memory] |= states
            goal = game.env_goals[memory]
            for later, sources in ((memory, states & ~goal), ((memory + 1) % count, states & goal)):
                new = game.graph.successors(sources & choices[memory]) & ~seen[later]
                if new != arena.false:
                    pending[later] = pending.get(later, arena.false) | new
        return arena.any(states & choice for states, choice in zip(seen, choices, strict=True))

    def _aims(self, memory: int) -> Iterator[tuple[Bdd, Bdd]]:
        """Sets of states, each with the set to force next. The first one that holds a state decides."""
        for below, layer in zip(self._layers, self._layers[1:], strict=False):
            if not layer.rings:
                yield layer.won, below.won
                continue
            yield layer.won & self.game.env_goals[memory], layer.won
            rings = layer.rings[memory]
            yield from zip(rings, (below.won, *rings), strict=False)

    def _choices(self, memory: int) -> Bdd:
        """What `inputs` gives, for all states at once."""
        game, arena = self.game, self.game.arena
        moves = decided = arena.false
        for source, target in self._aims(memory):
            moves |= source & ~decided & ~game.answerable(~target)
            decided |= source
        moves = arena.narrow(moves, game.env_steps)
        inputs = arena.engine.bit_set(arena.bit_numbers(game.inputs, True))
        for bit in map(arena.engine.bit, arena.bit_numbers(game.inputs, True)):
            moves &= ~(bit & arena.engine.and_exists(moves, ~bit, inputs))
        return moves

    def _highest(self, states: Bdd) -> Bdd:
        for layer in reversed(self._layers):
            if (above := states & ~layer.won) != self.game.arena.false:
                return above
        return states


def counter_strategy(game: Game) -> CounterStrategy:
    """The environment's strategy. If it can leave the system without a move, it does so as soon as it can."""
    layers = [_Attractor(~game.legal)]
    goals = deque(game.sys_goals)
    while game.lost_starts(~layers[-1].won) == game.arena.false:
        won = layers[-1].won
        wider = won | _forceable(game, won)
        layers.append(_Attractor(wider) if wider != won else _trap(game, won, goals))
    return CounterStrategy(game, layers)


def _trap(game: Game, won: Bdd, goals: deque[Bdd]) -> _Attractor:
    """The trap for the next of the system's goals that has one."""
    for _ in range(len(goals)):
        goals.rotate(-1)
        trap = ~achieving(game, goals[-1], ~won)
        if trap != won:
            rings = tuple(_rings(game, won | (trap & met), trap) for met in game.env_goals)
            return _Attractor(trap, rings, goals[-1])
    raise ValueError("the game is realizable: it has no counter-strategy")


def _rings(game: Game, centre: Bdd, trap: Bdd) -> tuple[Bdd, ...]:
    return tuple(reach.rings(centre, lambda inner: trap & _forceable(game, inner)))


def _forceable(game: Game, target: Bdd) -> Bdd:
    return game.legal & ~game.controllable(~target)
