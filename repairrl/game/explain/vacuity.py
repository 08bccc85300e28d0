"""Wins that are not worth having: over assumptions that nothing meets, or that the system itself breaks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from repairrl.game.explain.cores import minimal_formulas
from repairrl.game.game import Game, needed, rules, shield_game, spectra_game, viable_states
from repairrl.game.reach import reachable
from repairrl.game.solver import Solution, solve
from repairrl.spec.kernel import Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.relation import Relation
from repairrl.variables import State

ForcedWin = Literal["safety", "liveness"]


def assumptions_satisfiable(arena: Arena, kernel: Kernel) -> bool:
    """Whether some endless trace meets the initial, safety and justice assumptions together."""
    arena.declare(kernel.variables)
    assumptions = kernel.assumptions
    initial = arena.all(rules(arena, [*assumptions, *needed(kernel, assumptions)], "initial"))
    return initial & viable_states(arena, kernel, assumptions) != arena.false


def well_separated(arena: Arena, kernel: Kernel) -> bool:
    """Whether the system can never force an assumption to fail, in Spectra's reading."""
    game = spectra_game(arena, kernel)
    if game.env_initial == arena.false:
        return False
    forcing = _forcing(game)
    return forcing == arena.false or forcing & reachable(game) == arena.false


def forceable_assumptions(arena: Arena, kernel: Kernel) -> tuple[str, ...]:
    """If it can: a minimal set of assumptions of which it can force one to fail, from a reachable state."""
    states = reachable(spectra_game(arena, kernel))
    return minimal_formulas(
        kernel, kernel.assumptions, lambda part: _forcing(spectra_game(arena, part)) & states != arena.false
    )


def _forcing(game: Game, within: Bdd | None = None) -> Bdd:
    """The states from which the system, keeping its safety guarantees, can make the assumptions fail."""
    return solve(replace(game, sys_goals=(game.arena.false,)), within=within, complete=True).region


def forced_win(
    arena: Arena, kernel: Kernel, actions: Sequence[State] | None = None, *, solution: Solution | None = None
) -> ForcedWin | None:
    """Which kind of assumption the system must break to win the shield's game. None if it need not, or loses.

    `solution` is the solved `shield_game`, if the caller has it.
    """
    solution = solution or solve(shield_game(arena, kernel, actions))
    if not solution.realizable:
        return "safety" if solve(shield_game(arena, kernel, actions, forced=True)).realizable else None
    return None if _wins_fairly(solution.game, solution.region) else "liveness"


def _wins_fairly(game: Game, region: Bdd) -> bool:
    """Whether some winning strategy always leaves the environment a way to meet its justice assumptions."""
    arena, kernel = game.arena, game.kernel
    if all(goal == arena.true for goal in game.env_goals):
        return True
    if _forcing(game, region) == arena.false:
        return True  # No winning strategy can block the environment.

    # Inputs by which the environment gives up its own justice are left out: the region has answers to them.
    viable = viable_states(arena, kernel, kernel.assumptions)
    helpers = needed(kernel, kernel.assumptions)
    completion = Relation(arena, rules(arena, helpers, "step"), arena.bit_numbers(game.outputs, True))
    starts = arena.and_exists(viable, arena.all(rules(arena, helpers, "initial")), game.outputs)
    hopeful = replace(
        game,
        env_initial=game.env_initial & starts,
        env_steps=(*game.env_steps, completion.product(arena.prime(viable))),
    )
    z = region & viable
    while hopeful.lost_starts(z) == arena.false:
        before = z
        for goal in dict.fromkeys((*game.env_goals, *game.sys_goals)):
            z = _attract_fairly(hopeful, goal & hopeful.controllable(z), z)
        if z == before:
            return True
    return False


def _attract_fairly(game: Game, goal: Bdd, z: Bdd) -> Bdd:
    """The solver's fixpoint over Y, except that the system may wait only where the wait can end.

    This is the four-fold fixpoint of Majumdar, Piterman and Schmuck's environmentally-friendly synthesis.
    """
    y = game.arena.false
    while y != z:
        before = y
        start = z & (goal | game.controllable(y))
        for assumption in game.env_goals:
            x = start | (z & ~assumption)
            while (smaller := game.graph.leading_to(start, start | (x & game.controllable(x)))) != x:
                x = smaller
            y |= x
        if y == before:
            break
    return y
