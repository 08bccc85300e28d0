"""From a specification to a shield."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl._support.limits import run_bounded
from repairrl.errors import InputError, UnrealizableError
from repairrl.game.explain.cores import minimal_subset, unrealizable_core
from repairrl.game.explain.vacuity import assumptions_satisfiable, forced_win
from repairrl.game.game import Game, shield_game, spectra_game
from repairrl.game.solver import Solution, solve
from repairrl.runtime import Shield, registry
from repairrl.runtime.labels import checked_actions
from repairrl.runtime.tables import ForcedWin, Goal, Recovery, RegionData, Root, ShieldData
from repairrl.spec.kernel import Formula, Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.memory import memory_as_limit
from repairrl.synthesis.layers import progress_layers
from repairrl.synthesis.monitor_tables import Lookahead
from repairrl.synthesis.recovery import WaysBack, ways_back
from repairrl.synthesis.reserves import Reserves
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)


@memory_as_limit()
def synthesize(
    spec: Specification,
    actions: Sequence[State] | None = None,
    *,
    arena: Arena | None = None,
    solution: Solution | None = None,
    ranks: bool = True,
) -> Shield:
    """The most permissive shield for these actions' outputs, or for all outputs.

    `solution` is the solved `shield_game`, if the caller has it. Without `ranks` the
    shield is quicker to build, and cannot enforce liveness. Raises `UnrealizableError` with the reason.
    """
    kernel = spec.kernel
    listed = None if actions is None else checked_actions(kernel.variables, actions)
    arena = solution.game.arena if solution else arena or Arena(kernel)
    _refuse_vacuous(arena, kernel)
    if usual := {each.name: each.reserve for each in spec.assumptions if each.reserve is not None}:
        reserves, names = Reserves(arena, kernel, usual, listed), [each.name for each in kernel.guarantees]
        if not reserves.wins(reserve := max(usual.values()), names):
            raise UnrealizableError(
                f"No shield lasts through {reserve} failures of {', '.join(usual)}. Lower @reserve."
                if reserves.wins(0, names)
                else _why_unrealizable(arena, kernel, listed)
            )
        return shield_with_reserve(spec, listed, reserves, reserve, names)
    logger.info("solving the game")
    solution = solution or solve(shield_game(arena, kernel, listed))
    forced: ForcedWin | None
    if not solution.realizable:
        solution, forced = solve(shield_game(arena, kernel, listed, forced=True)), "safety"
        if not solution.realizable:
            raise UnrealizableError(_why_unrealizable(arena, kernel, listed))
    elif solution.region & ~solution.game.alive != arena.false:
        forced = "safety"
    else:
        forced = forced_win(arena, kernel, listed, solution=solution)
    warn_if_forced(spec, forced)
    return Shield(_tables(spec, listed, solution, forced, ranks))


def wherever_winning(
    spec: Specification, actions: Sequence[State] | None, arena: Arena, *, ranks: bool
) -> Shield:
    """A shield with the states from which the guarantees can be kept, even if the start is none of them."""
    solution = solve(shield_game(arena, spec.kernel, actions), complete=True)
    return Shield(_tables(spec, actions, solution, None, ranks))


def shield_of(
    spec: Specification, actions: Sequence[State] | None, solution: Solution, *, ranks: bool
) -> Shield:
    """The shield of a game that was won. It shows `spec`, which may have guarantees that the game lacks."""
    return Shield(_tables(spec, actions, solution, None, ranks))


def shield_with_reserve(
    spec: Specification,
    actions: Sequence[State] | None,
    reserves: Reserves,
    reserve: int,
    kept: Collection[str],
) -> Shield:
    """It does not monitor the assumptions that may fail, but its ways back and to the goals count on them."""
    solution, ladder = reserves.solution(reserve, kept), reserves.ladder(reserve, kept)
    monitored = reserves.game(kept, sure=True).kernel
    if monitored.variables != solution.game.kernel.variables:
        raise InputError("An assumption with @reserve cannot have a memory of its own, such as a PREV.")
    return Shield(_tables(spec, actions, solution, None, True, monitored, ladder))


def warn_if_forced(spec: Specification, forced: ForcedWin | None) -> None:
    if forced:
        logger.warning(
            "FORCED WIN: the shield for %s wins only by making the environment break a %s assumption. "
            "From then on it guarantees nothing. Run `repairrl explain` on the specification.",
            spec.name,
            forced,
        )


def _tables(
    spec: Specification,
    actions: Sequence[State] | None,
    solution: Solution,
    forced: ForcedWin | None,
    ranks: bool,
    monitored: Kernel | None = None,
    ladder: Sequence[Bdd] = (),
) -> ShieldData:
    """The tables of the shield for a solved game. A `ladder` is the first way back into its region."""
    game, region = solution.game, solution.region
    arena = game.arena
    lookahead = Lookahead(arena, game.kernel)
    playable = arena.true if actions is None else arena.any(map(arena.cube, actions))
    logger.info("computing the ways back into the winning region")
    recovery = ways_back(game, ladder[-1] if ladder else region, playable, lookahead)
    if monitored is not None:
        recovery, lookahead = (
            [WaysBack("all", [*ladder], arena.false), *recovery],
            Lookahead(arena, monitored),
        )
    goals = list(_goals(arena, game.kernel))
    progress: dict[Bdd, list[Bdd]] = {}
    if ranks and any(formula.side != "assumption" for _, formula, _ in goals):
        logger.info("computing the ways to the goals")
        progress = dict(zip(game.sys_goals, progress_layers(game, region), strict=True))
    logger.info("exporting the shield")
    layers = [layer for way in recovery for layer in (*way.layers, way.unless)]
    layers += [layer for chain in progress.values() for layer in chain]
    monitor, root = lookahead.export([playable, region, *layers, *(met for _, _, met in goals)])
    return ShieldData(
        monitor=replace(monitor, sensors=spec.sensors),
        specification=spec.text,
        imports=dict(spec.imports),
        actions=None if actions is None else tuple(actions),
        playable=root[playable],
        goals=_goal_tables(goals, root, progress),
        forced_win=forced,
        method=registry.DEFAULT,
        solution=RegionData(
            root[region],
            tuple(Recovery(w.keeps, tuple(root[b] for b in w.layers), root[w.unless]) for w in recovery),
        ),
    )


def with_solution(
    spec: Specification,
    actions: Sequence[State],
    method: str,
    solution: object,
    watched: Kernel | None = None,
) -> Shield:
    """A shield that filters these actions by another method's solution. It monitors `watched` or `spec`."""

    def formulas(_: object) -> ShieldData:
        kernel = watched or spec.kernel
        arena, listed = Arena(kernel), checked_actions(kernel.variables, actions)
        lookahead, goals = Lookahead(arena, kernel), list(_goals(arena, kernel))
        playable = arena.any(map(arena.cube, listed))
        monitor, root = lookahead.export([playable, *(met for _, _, met in goals)])
        monitor, text = replace(monitor, sensors=spec.sensors), (spec.text, dict(spec.imports))
        return ShieldData(
            monitor, *text, listed, root[playable], _goal_tables(goals, root, {}), None, method, None
        )

    return Shield(replace(run_bounded(formulas), solution=solution))


def _goal_tables(
    goals: Sequence[tuple[str, Formula, Bdd]], root: Mapping[Bdd, Root], progress: Mapping[Bdd, Sequence[Bdd]]
) -> tuple[Goal, ...]:
    return tuple(
        Goal(name, "assumption", root[met], ())
        if formula.side == "assumption"
        else Goal(name, "guarantee", root[met], tuple(root[layer] for layer in progress.get(met, ())))
        for name, formula, met in goals
    )


def _goals(arena: Arena, kernel: Kernel) -> Iterator[tuple[str, Formula, Bdd]]:
    """Each justice rule, under its formula's name. A formula's further ones are `name#2` and so on."""
    seen = Counter[str]()
    for formula in kernel.formulas:
        for rule in formula.rules:
            if rule.kind == "justice":
                seen[formula.name] += 1
                suffix = f"#{seen[formula.name]}" if seen[formula.name] > 1 else ""
                yield formula.name + suffix, formula, arena.rule(rule)


def _refuse_vacuous(arena: Arena, kernel: Kernel) -> None:
    if assumptions_satisfiable(arena, kernel):
        return
    names = [formula.name for formula in kernel.assumptions]
    culprits = minimal_subset(
        names, lambda kept: not assumptions_satisfiable(arena, kernel.without(set(names) - set(kept)))
    )
    raise UnrealizableError(
        f"No environment can meet {_listing('assumption', culprits)}. The specification is realizable only "
        "vacuously, so a shield would guarantee nothing."
    )


def _why_unrealizable(arena: Arena, kernel: Kernel, actions: Sequence[State] | None) -> str:
    def reading(arena: Arena, kernel: Kernel) -> Game:
        return shield_game(arena, kernel, actions, forced=True)

    logger.info("unrealizable: looking for the guarantees to blame")
    core = unrealizable_core(arena, kernel, reading)
    what = _listing("guarantee", core) if core else "the monitors and counters going"
    reason = f"The specification is unrealizable: no shield can keep {what}."
    if actions is not None and solve(shield_game(arena, kernel, forced=True)).realizable:
        return f"{reason} It needs outputs that none of the {len(actions)} actions has."
    if solve(spectra_game(arena, kernel)).realizable:
        return (
            f"{reason} `repairrl check` accepts it, because Spectra lets `G p` bite one step late; in a "
            "shield `G p` binds the state itself."
        )
    return f"{reason} `repairrl explain` shows how the environment wins."


def _listing(noun: str, names: Sequence[str]) -> str:
    return f"the {noun} {names[0]}" if len(names) == 1 else f"the {noun}s {', '.join(names)} together"
