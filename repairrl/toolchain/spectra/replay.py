"""One play of a counter-strategy that Spectra printed, checked step by step against the game."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from repairrl.game.game import Game
from repairrl.game.plays import Play
from repairrl.symbolic.bdd import Bdd
from repairrl.toolchain.spectra.transcript import START, Edge
from repairrl.variables import State, Value, Variable, format_value


class Mismatch(Exception):
    """The counter-strategy is not one of this game."""


def replay(game: Game, strategy: Mapping[str, Sequence[Edge]], declared: Mapping[str, Variable]) -> Play:
    """Follow edges until the play repeats or the system is stuck. `declared` is `Flat.variables`.

    Spectra's label on the edge into a dead end is the last legal step, so the inputs that have no answer,
    and any variables that it hides, are worked out here.
    """
    states: list[State] = []
    seen: dict[tuple[str, tuple[Value, ...]], int] = {}
    node = START
    while edges := strategy.get(node):
        # The system that lasts longest shows best why it loses.
        for edge in sorted(edges, key=lambda edge: edge.target not in strategy):
            if (state := _step(game, states[-1] if states else None, edge, declared)) is not None:
                break
        else:
            raise Mismatch(f"none of its moves at step {len(states)} is legal")
        node = edge.target
        loop = seen.setdefault((node, tuple(state.values())), len(states))
        if loop < len(states):
            return _lasso(game, states, loop)
        states.append(state)
    return _dead_end(game, states)


def _step(game: Game, last: State | None, edge: Edge, declared: Mapping[str, Variable]) -> State | None:
    arena, later = game.arena, last is not None
    shown = {
        variable.name: _value(variable, declared[variable.name], text)
        for variable in game.kernel.variables
        if (text := edge.values.get(declared[variable.name].name)) is not None
    }
    if last is None:
        moves = arena.cube(shown) & game.env_initial & game.sys_initial
    else:
        moves = arena.narrow(arena.cube(last) & arena.cube(shown, True), (*game.env_steps, *game.sys_steps))
    return None if moves == arena.false else arena.pick(moves, game.names, later)


def _value(variable: Variable, declared: Variable, text: str) -> Value:
    """Our value for one that Spectra printed."""
    if isinstance(declared.values, range):
        if text.isascii() and text.isdigit() and int(text) in declared.values:
            return variable.values[declared.values.index(int(text))]
    elif text in (spelt := list(map(format_value, declared.values))):
        return variable.values[spelt.index(text)]
    raise Mismatch(f"it gives {variable.name} the value {text}")


def _lasso(game: Game, states: list[State], loop: int) -> Play:
    arena = game.arena
    cycle = arena.any(map(arena.cube, states[loop:]))

    def all_met(goals: Sequence[Bdd]) -> bool:
        return all(goal & cycle != arena.false for goal in goals)

    if all_met(game.sys_goals) or not all_met(game.env_goals):
        raise Mismatch("the system wins on one of its cycles")
    return Play(tuple(states), loop=loop)


def _dead_end(game: Game, states: list[State]) -> Play:
    arena = game.arena
    if states:
        now = arena.cube(states[-1])
        answered = arena.exists(arena.narrow(now, game.sys_steps), game.outputs, True)
        fatal = arena.narrow(now & ~answered, game.env_steps)
    else:
        fatal = game.lost_starts(arena.true)
    if fatal == arena.false:
        raise Mismatch(f"it ends after {len(states)} steps, where the system can still move")
    return Play(tuple(states), stuck_on=arena.pick(fatal, game.inputs, bool(states)))
