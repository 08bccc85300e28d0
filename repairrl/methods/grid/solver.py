"""The game on a model: which moves win and, where none does, which are the least bad."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repairrl.models.fixpoint import NEVER, rounds
from repairrl.models.objectives import Objectives
from repairrl.models.transitions import Flags, Integers, Transitions

# Ways back only break ties between losing moves, so a large model looks fewer steps ahead for them.
_RECOVERY_WORK = 20_000_000
_RECOVERY_STEPS = (8, 1000)


@dataclass(frozen=True, eq=False)
class SolvedModel:
    """Each array has a row for each action and a column for each cell.

    `survival` has an array for each rank of `Objectives.safety`, with those above it. It holds for how many
    steps the move surely keeps them, or `NEVER` for ever, or -1 if the move is unknown. `distances` has, for
    each goal, in how many steps at most the move meets it.
    """

    winning: Flags
    survival: tuple[Integers, ...]
    distances: tuple[Integers, ...]

    @property
    def region(self) -> Flags:
        """The cells with a winning move."""
        return np.asarray(self.winning.any(axis=0))


def solve(transitions: Transitions, objectives: Objectives) -> SolvedModel:
    known = transitions.known
    legal, survival = np.ones_like(known), []
    for _, kept in objectives.safety:
        legal = legal & kept
        survival.append(np.where(known, _survival(transitions, known, legal), np.int32(-1)))
    goals = [met & legal for _, met in objectives.goals]
    winning, distances = _recurrence(transitions, survival[-1] == NEVER, goals)
    return SolvedModel(winning, tuple(survival), distances)


def ending_outside(transitions: Transitions, moves: Flags) -> Flags:
    """The moves that may end the episode in a cell that has none of these moves."""
    boxes = transitions.ends.copy()
    boxes[boxes] = ~np.asarray(moves.any(axis=0))[transitions.space.cells(transitions.low[:, boxes])]
    return transitions.having(boxes)


def staying(transitions: Transitions, moves: Flags, steps: int = NEVER - 1) -> Flags:
    """Those of the moves after which there is one of them again, for so many steps or for ever."""
    return np.asarray(_survival(transitions, transitions.known, moves, steps + 1) == NEVER)


def _survival(transitions: Transitions, known: Flags, legal: Flags, most: int = NEVER) -> Integers:
    fatal = transitions.having(transitions.outside) | ending_outside(transitions, legal)
    return rounds(
        transitions, known, ~(known & legal), soon=fatal, successor="some", action="every", most=most
    )


def _recurrence(
    transitions: Transitions, safe: Flags, goals: Sequence[Flags]
) -> tuple[Flags, tuple[Integers, ...]]:
    """The safe moves after which each goal can be forced again and again, and their distances to the goals.

    An episode that ends stays in its last cell, which has to meet every goal.
    """
    if not goals:
        return safe, ()
    winning = safe
    for goal in goals:
        winning = winning & ~ending_outside(transitions, goal)
    only_ends = ~transitions.having(~transitions.ends)
    settled = np.array_equal(winning, safe)
    while True:
        if not settled:
            winning = rounds(transitions, winning, ~winning, successor="some", action="every") == NEVER
        distances = tuple(
            rounds(transitions, winning, winning & (goal | only_ends), successor="every", action="some")
            for goal in goals
        )
        kept = winning
        for distance in distances:
            kept = kept & (distance != NEVER).any(axis=0)
        if np.array_equal(kept, winning):
            return winning, distances
        winning, settled = kept, False


def ways_back(transitions: Transitions, winning: Flags) -> tuple[Integers, Integers]:
    """In how many steps each move leads into the winning region: surely, and if the world is kind."""
    moves = transitions.known & ~transitions.having(transitions.outside) & ~winning.any(axis=0)
    most = int(np.clip(_RECOVERY_WORK // len(transitions.move), *_RECOVERY_STEPS)) + 1
    kindly = rounds(transitions, moves, winning, successor="some", action="some", most=most)
    moves &= (kindly != NEVER) & ~transitions.having(transitions.ends)
    return rounds(transitions, moves, winning, successor="every", action="some", most=most), kindly
