"""The games on a model with faults, and the verdicts that a plan gives. See `methods.planning`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from repairrl.methods.grid.shields import lost_starts, verdicts
from repairrl.methods.grid.solver import SolvedModel, solve, staying, ways_back
from repairrl.methods.planning import Plan
from repairrl.models.fixpoint import NEVER
from repairrl.models.objectives import Objectives, objectives
from repairrl.models.transitions import Flags, Integers, Transitions
from repairrl.spec.kernel import Kernel


class ModelReserves:
    """`faulty` has every step that may happen, and `usual` those that do while the rare faults pause.

    An episode can only start in the cells `first`.
    """

    def __init__(self, kernel: Kernel, faulty: Transitions, usual: Transitions, first: Flags) -> None:
        self._kernel, self._faulty, self._usual, self._first = kernel, faulty, usual, first
        self._names = [guarantee.name for guarantee in kernel.guarantees]
        self._solved: dict[tuple[int | None, frozenset[str]], tuple[Objectives, SolvedModel]] = {}
        self._levels: list[Flags] = []

    def _objectives(self, guarantees: Collection[str]) -> Objectives:
        kernel = self._kernel.without({*self._names} - {*guarantees})
        found = objectives(kernel, self._faulty.space, self._faulty.actions)
        return replace(found, starts=None if found.starts is None else found.starts & self._first)

    def level(self, reserve: int) -> Flags:
        """The moves with this reserve, by the safety guarantees alone."""
        levels = self._levels
        if not levels:
            levels.append(self.solved(0, ())[1].survival[-1] == NEVER)
        while len(levels) <= reserve and (len(levels) < 2 or not np.array_equal(levels[-2], levels[-1])):
            levels.append(staying(self._usual, staying(self._faulty, levels[-1], steps=1)))
        return levels[min(reserve, len(levels) - 1)]

    def solved(self, reserve: int | None, guarantees: Collection[str]) -> tuple[Objectives, SolvedModel]:
        """With a reserve, all the safety guarantees count."""
        if (key := (reserve, frozenset(guarantees))) not in self._solved:
            aims = self._objectives(guarantees)
            if reserve is not None:
                safety = (((), self.level(reserve)),) if reserve else self._objectives(self._names).safety
                aims = replace(aims, safety=safety)
            self._solved[key] = aims, solve(self._faulty if reserve is None else self._usual, aims)
        return self._solved[key]

    def wins(self, reserve: int | None, guarantees: Collection[str]) -> bool:
        aims, solved = self.solved(reserve, guarantees)
        return lost_starts(aims, solved.winning) is None

    def size(self, reserve: int | None) -> int:
        moves = self.solved(None, self._names)[1].winning if reserve is None else self.level(reserve)
        return int(np.count_nonzero(moves))

    def tables(self, plan: Plan) -> tuple[Integers, list[Integers]]:
        """The verdict on each move, and its distance to each goal.

        Where no move wins, the best keep what is promised, then the greatest reserve, then the guarantees for
        longest, and then lead back soonest.
        """
        _, solved = self.solved(plan.reserve, [name for name in self._names if name not in plan.unkept])
        depth = plan.reserve if plan.effort is None else plan.effort
        winning = solved.winning & (plan.effort is None)
        if depth is None:
            merits = [*(steps == NEVER for steps in solved.survival), self.level(0), *solved.survival]
            merits += [-steps for steps in ways_back(self._faulty, winning)]
        else:
            reserve = sum(self.level(level).astype(np.int8) for level in range(depth + 1))
            unharmed = staying(self._faulty, self._objectives(self._names).safe, steps=1)
            merits = [solved.winning, np.asarray(reserve), unharmed, *self.solved(0, ())[1].survival]
            merits += [
                -steps for steps in ways_back(self._usual, winning if winning.any() else self.level(depth))
            ]
        distances = iter(solved.distances)
        goals = [name for name, _ in self._objectives(self._names).goals]
        none = np.zeros(winning.shape, np.int8)
        return verdicts(self._faulty, winning, merits), [
            none if n in plan.unkept else next(distances) for n in goals
        ]
