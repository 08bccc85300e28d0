"""Why a specification is unrealizable, or what its realizability rests on."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from repairrl.game.explain.cores import (
    Reading,
    has_justice,
    minimal_formulas,
    needed_assumptions,
    unrealizable_core,
)
from repairrl.game.explain.counter import counter_strategy
from repairrl.game.explain.explanation import Explanation, QuotedFormula
from repairrl.game.explain.redundancy import vacuous_formulas
from repairrl.game.explain.vacuity import (
    assumptions_satisfiable,
    forceable_assumptions,
    forced_win,
    well_separated,
)
from repairrl.game.game import Game, rules, shield_game, spectra_game
from repairrl.game.oracle import EmbeddedOracle, Oracle
from repairrl.game.plays import Play
from repairrl.game.reach import rings
from repairrl.game.solver import solve
from repairrl.spec.kernel import Kernel
from repairrl.spec.syntax.printer import format_constraint
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.symbolic.memory import memory_as_limit
from repairrl.variables import State

if TYPE_CHECKING:
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)


@memory_as_limit()
def explain(
    spec: Specification, *, actions: Sequence[State] | None = None, oracle: Oracle | None = None
) -> Explanation:
    """Everything that `repairrl explain` reports.

    `actions` limits the shield's outputs. An external `oracle` gives the verdict, the core, the play and
    well-separation; the embedded solver does the rest.
    """
    kernel, arena = spec.kernel, Arena(spec.kernel)
    external = None if isinstance(oracle, EmbeddedOracle) else oracle
    realizable = external.realizable(spec) if external else solve(spectra_game(arena, kernel)).realizable
    logger.info("checking well-separation")
    separated = external.well_separated(spec) if external else well_separated(arena, kernel)
    lines = {formula.name: formula.line for formula in kernel.formulas}
    found = Explanation(
        realizable=realizable,
        shield_exists=False,
        well_separated=separated,
        formulas={
            c.name: QuotedFormula(c.side, lines[c.name], format_constraint(c)) for c in spec.constraints
        },
        vacuous={},
        inputs=kernel.names("env"),
        outputs=kernel.names("sys"),
    )
    if not realizable:
        found = _with_external_loss(found, spec, external) if external else _with_loss(found, arena, kernel)
    if not assumptions_satisfiable(arena, kernel):
        conflict = minimal_formulas(
            kernel, kernel.assumptions, lambda k: not assumptions_satisfiable(arena, k)
        )
        return replace(found, unsatisfiable_assumptions=conflict)
    if not separated:
        found = replace(found, forceable_assumptions=forceable_assumptions(arena, kernel))
    found = _with_shield(found, arena, kernel, actions)
    if not realizable:
        return found
    logger.info("looking for vacuous formulas")
    vacuous = vacuous_formulas(arena, kernel)
    return replace(found, vacuous=vacuous, needed_assumptions=needed_assumptions(arena, kernel))


def _with_shield(
    found: Explanation, arena: Arena, kernel: Kernel, actions: Sequence[State] | None
) -> Explanation:
    logger.info("solving the shield's game")
    solution = solve(shield_game(arena, kernel, actions))
    forced = forced_win(arena, kernel, actions, solution=solution)
    found = replace(found, shield_exists=solution.realizable or forced is not None, forced_win_kind=forced)
    if found.realizable and not found.shield_exists:
        return _with_loss(found, arena, kernel, partial(shield_game, actions=actions, forced=True))
    return found


def _with_loss(
    found: Explanation, arena: Arena, kernel: Kernel, reading: Reading = spectra_game
) -> Explanation:
    """Add a core, and a play that ends in a failure of that core."""
    logger.info("finding the environment's play")
    play, broken = _losing_play(reading(arena, kernel), reading)
    core = unrealizable_core(arena, kernel, reading, suspects=broken)
    others = [formula for formula in kernel.guarantees if formula.name not in core]
    for dropped in ([formula for formula in others if has_justice(formula)], others):
        # With more than one conflict the play may show another. Set aside as little as it takes.
        if not set(broken) <= set(core):
            play, broken = _losing_play(reading(arena, kernel.without({f.name for f in dropped})), reading)
    return replace(found, core=core, play=play, broken=broken)


def _with_external_loss(found: Explanation, spec: Specification, oracle: Oracle) -> Explanation:
    core = oracle.core(spec)
    part = spec.edited({guarantee.name: None for guarantee in spec.guarantees if guarantee.name not in core})
    return replace(found, core=core, play=oracle.counter_play(part), broken=core)


def _losing_play(game: Game, reading: Reading) -> tuple[Play, tuple[str, ...]]:
    """A play, and the guarantees that it breaks. The system tries for the goal that it is denied."""
    strategy = counter_strategy(game)
    play = strategy.play()
    if (goal := strategy.denied(play)) is not None:
        play = strategy.play(_distances(game, goal))
    if (goal := strategy.denied(play)) is None:
        return play, _conflict(game, play, reading)
    owners = [f.name for f in game.kernel.guarantees if goal in rules(game.arena, [f], "justice")]
    return play, tuple(owners[:1])


def _distances(game: Game, goal: Bdd) -> list[Bdd]:
    """The states with an endless play, by how soon cooperation could meet the goal."""
    lasting = game.graph.fair_states((), game.legal)
    return [*rings(goal & lasting, lambda near: game.graph.predecessors(near) & lasting), lasting]


def _conflict(game: Game, play: Play, reading: Reading) -> tuple[str, ...]:
    """Guarantees that together leave no answer to the play's last inputs."""
    arena = game.arena
    inputs = arena.cube(play.stuck_on or {}, primed=bool(play.states))

    def stuck(kernel: Kernel) -> bool:
        part = reading(arena, kernel)
        if not play.states:
            return inputs & part.sys_initial == arena.false
        return arena.narrow(arena.cube(play.states[-1]) & inputs, part.sys_steps) == arena.false

    return minimal_formulas(game.kernel, game.kernel.guarantees, stuck)
