"""From a specification and a model to a shield, and from a shield back to its model."""

from __future__ import annotations

import logging
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from repairrl.errors import UnrealizableError
from repairrl.methods.grid.filter import LEAST_BAD, WINNING, GridData
from repairrl.methods.grid.solver import SolvedModel, solve, ways_back
from repairrl.methods.grid.vacuity import unbreakable
from repairrl.methods.grid.widths import widths_to_change
from repairrl.models.fixpoint import NEVER
from repairrl.models.model import Model, ModelView
from repairrl.models.objectives import Objectives, objectives
from repairrl.models.transitions import Flags, Integers, StateSpace, Transitions
from repairrl.runtime import Shield
from repairrl.runtime.labels import checked_actions
from repairrl.spec import Specification
from repairrl.synthesis.shields import with_solution
from repairrl.variables import State, format_value

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ModelGame:
    """A specification's guarantees on a model's transitions. It is solved when first asked."""

    specification: Specification
    transitions: Transitions

    @cached_property
    def objectives(self) -> Objectives:
        return objectives(self.specification.kernel, self.transitions.space, self.transitions.actions)

    @cached_property
    def solved(self) -> SolvedModel:
        logger.info("solving the game on %d cells", self.transitions.space.size)
        return solve(self.transitions, self.objectives)

    def lost_starts(self, moves: Flags) -> Flags | None:
        return lost_starts(self.objectives, moves)

    def unkept(self) -> list[str]:
        """The guarantees that cannot be promised from the start, beside the more important ones."""
        ranks = zip(self.objectives.safety, self.solved.survival, strict=True)
        names = [
            n for (names, _), steps in ranks if self.lost_starts(steps == NEVER) is not None for n in names
        ]
        if self.lost_starts(self.solved.winning) is not None:
            names += [name for name, _ in self.objectives.goals]
        return list(dict.fromkeys(names))

    def shield(self, basis: str) -> Shield:
        """Where no move wins, the best ones keep the guarantees longest, and then lead back soonest."""
        spec, transitions, solved = self.specification, self.transitions, self.solved
        merits = [*solved.survival, *(-steps for steps in ways_back(transitions, solved.winning))]
        grid = exported(
            spec, transitions, basis, "", verdicts(transitions, solved.winning, merits), solved.distances
        )
        return with_solution(spec, transitions.actions, "grid", grid)


def lost_starts(objectives: Objectives, moves: Flags) -> Flags | None:
    """The starts that have none of these moves, or None if that is no loss.

    If no assumption limits the start, it is enough that some cell has one.
    """
    starts, lost = objectives.starts, ~(moves & objectives.first).any(axis=0)
    if starts is None:
        return np.asarray(lost) if lost.all() else None
    return starts & lost if (starts & lost).any() else None


def verdicts(transitions: Transitions, winning: Flags, merits: Iterable[Integers | Flags]) -> Integers:
    """`merits` say what makes one losing move better than another, the most important first."""
    best = transitions.known.copy()
    for merit in merits:
        best &= merit == np.where(best, merit, np.int32(-NEVER)).max(axis=0)
    return np.where(winning.any(axis=0), winning * np.int8(WINNING), best * np.int8(LEAST_BAD))


def exported(
    specification: Specification,
    transitions: Transitions,
    basis: str,
    widening: str,
    verdicts: Integers,
    distances: Sequence[Integers],
) -> GridData:
    """Here `distances` has only the guarantees' goals."""
    actions, formulas = transitions.actions, specification.kernel.formulas
    sides = [formula.side for formula in formulas for rule in formula.rules if rule.kind == "justice"]
    counts = np.bincount(transitions.move + 1, minlength=transitions.moves + 1)
    sources, steps = _sources(transitions.space, len(actions), counts[1:]), iter(distances)
    counts[1:] -= 1
    return GridData(
        basis=basis,
        widening=widening,
        actions=actions,
        starts=compact(counts.cumsum()),
        low=compact((transitions.low - sources).T),
        high=compact((transitions.high - sources).T),
        ends=compact(np.flatnonzero(transitions.ends)),
        verdicts=compact(verdicts),
        distances=tuple(
            array("b") if side == "assumption" else compact(finite(next(steps))) for side in sides
        ),
    )


def finite(distances: Integers) -> Integers:
    return np.asarray(np.minimum(distances, distances.max(initial=0, where=distances < NEVER) + 1))


def compact(numbers: Integers) -> array[int]:
    """The numbers in the narrowest type that holds them."""
    extreme = max(int(numbers.max(initial=0)), -1 - int(numbers.min(initial=0)))
    code = next(code for code in "bhi" if extreme <= np.iinfo(code).max)
    return array(code, numbers.astype(code, order="C").tobytes())


def _sources(space: StateSpace, actions: int, counts: Integers) -> Integers:
    """The codes of the cell that each box comes from, given each move's number of boxes."""
    codes = np.indices(space.shape, dtype=space.code_type).reshape(len(space.shape), -1)
    return np.tile(codes, actions).repeat(counts, axis=1)


def grid_of(shield: Shield) -> GridData:
    """The listed cells of a shield that was solved on a model, with or without odds."""
    grid: GridData = getattr(shield.tables.solution, "grid", shield.tables.solution)
    return grid


def transitions_of(shield: Shield) -> Transitions:
    """The model that a shield was solved on, with the shield's actions in the model's order."""
    tables = grid_of(shield)
    space = StateSpace.of(shield.variables, len(tables.actions))
    starts = np.array(tables.starts, dtype=np.int32)
    counts = starts[1:] - starts[:-1] + 1
    sources = _sources(space, len(tables.actions), counts)
    low, high = (
        sources + np.asarray(ends).reshape(sources.shape[::-1]).T for ends in (tables.low, tables.high)
    )
    ends = np.zeros(sources.shape[1], dtype=bool)
    ends[np.asarray(tables.ends)] = True
    return Transitions(
        space, tables.actions, np.arange(len(counts), dtype=np.int32).repeat(counts), low, high, ends
    )


def verdicts_of(shield: Shield) -> Integers:
    """The verdicts of a model's shield, with a row for each of the model's actions."""
    tables = grid_of(shield)
    return np.asarray(tables.verdicts).reshape(len(tables.actions), -1)


def solved_once(
    specification: Specification,
    model: Model,
    actions: Sequence[State] | None,
    settings: object,
    solve: Callable[[Model, Sequence[State] | None], Shield],
) -> Shield:
    """What `solve` gives for the distinct ones of these actions, or for the model's own."""
    listed = None if actions is None else checked_actions(specification.variables, actions)

    def solved() -> Shield:
        shield = solve(model, listed and list({tuple(action.items()): action for action in listed}.values()))
        return shield if listed is None else shield.with_actions(listed)

    key = specification.text, specification.imports, listed, settings
    return ModelView(model, specification.variables).remembered(key, solved)


def check_assumptions(specification: Specification, starts: Flags | None) -> None:
    """Warn of the assumptions that a model's game leaves out, and refuse a start that has no cell."""
    unused = [
        f.name for f in specification.kernel.assumptions if any(rule.kind != "initial" for rule in f.rules)
    ]
    if unused:
        logger.warning(
            "The shield relies on the model alone. These assumptions are only monitored: %s.",
            ", ".join(unused),
        )
    if starts is not None and not starts.any():
        raise UnrealizableError("No cell meets the initial assumptions, so a shield would guarantee nothing.")


def checked_shield(game: ModelGame, basis: str) -> Shield:
    """The game's shield. Raises `UnrealizableError` with the reason if the start does not win."""
    check_assumptions(game.specification, game.objectives.starts)
    if (lost := game.lost_starts(game.solved.winning)) is not None:
        raise UnrealizableError(f"{_why_lost(game, lost)} {basis}")
    return game.shield(with_unbreakable(basis, game.specification, game.transitions, goals=True))


def with_unbreakable(
    basis: str, specification: Specification, transitions: Transitions, *, goals: bool
) -> str:
    """Warn of the guarantees that no step can break, and add them to what the shield says of itself."""
    if not (names := unbreakable(specification.kernel, transitions, goals=goals)):
        return basis
    finding = f"No step of the model can break {', '.join(names)}"
    logger.warning(
        "%s, so the shield forbids nothing for its sake. If the world can break it, the labels or the model "
        "leave that out: a fall that leads straight back to the start, for one, needs a variable of its own.",
        finding,
    )
    return f"{basis} {finding}."


def _why_lost(game: ModelGame, lost: Flags) -> str:
    transitions, solved = game.transitions, game.solved
    state = transitions.space.state(int(lost.argmax()))
    start = ", ".join(f"{name} = {format_value(value)}" for name, value in state.items())
    where = "any cell" if game.objectives.starts is None else f"the start {start}"
    names = game.unkept()
    if game.lost_starts(solved.survival[-1] == NEVER) is None:
        return (
            f"On this model no shield can force the goals ({', '.join(names)}) from {where}, although one "
            "can stay safe. A goal is out of reach if chance can put it off for ever, or if a step can be "
            "too short to leave its cell."
        )
    names = [name for name in names if name not in dict(game.objectives.goals)]
    hints = [f"{int(solved.region.sum()):,} of {transitions.space.size:,} cells win."]
    if transitions.outside.any():
        hints.append("Leaving the grid counts as unsafe: a wider range, or out_of_range='clip', may help.")
    if not transitions.known.all():
        hints.append("A move that the model knows nothing about counts as unsafe.")
    hints += widths_to_change(transitions, game.specification.variables)
    aim = f"keep {', '.join(names)}" if names else "stay safe"
    return f"On this model no shield can {aim} from {where}. {' '.join(hints)}"
