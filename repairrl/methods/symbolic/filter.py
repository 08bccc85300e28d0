"""A winning region as a filter, with the ways back into it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from repairrl.runtime.diagrams import NONE, Choices
from repairrl.runtime.filter import Filter
from repairrl.runtime.strategy import Strategy
from repairrl.runtime.tables import Recovery, RegionData, ShieldData, check_roots


class RegionFilter(Filter):
    reads = -1

    def __init__(self, strategy: Strategy, original: ShieldData | None, best_effort: Sequence[str]) -> None:
        super().__init__(strategy, original, best_effort)
        solution: RegionData = strategy.tables.solution
        self.region, self._ways_back = solution.region, solution.recovery
        self._in_region = strategy.checker.conjunction([self.region], strategy.free).at
        ranked = all(goal.ranks for goal in strategy.tables.goals if goal.side == "guarantee")
        unranked = "This shield was synthesised without ranks, so it cannot enforce liveness."
        self.no_liveness = None if ranked else unranked

    @staticmethod
    def read(record: dict[str, Any], tables: ShieldData) -> RegionData:
        ways = tuple(Recovery(**{**way, "layers": tuple(way["layers"])}) for way in record["recovery"])
        check_roots(tables, [record["region"], *(root for way in ways for root in (*way.layers, way.unless))])
        return RegionData(record["region"], ways)

    def allowed(self, step: int, verdict: None) -> tuple[Choices, bool]:
        allowed = self.strategy.diagrams.both(self.strategy.keeping(step), self._in_region(step))
        return (allowed, True) if allowed is not NONE else (self._recover(step), False)

    def _recover(self, step: int) -> Choices:
        """The first steps of the shortest ways back, of the most trustworthy kind that has any."""
        diagrams, free, checker = self.strategy.diagrams, self.strategy.free, self.strategy.checker
        careful, guarantees = self.strategy.careful(step), checker.rules(checker.guarantees)
        best = diagrams.prefer(careful, guarantees, step, free)
        for way in self._ways_back:
            legal = best if way.keeps == "all" else careful
            if diagrams.both(legal, diagrams.at(way.unless, step, free)) is not NONE:
                continue
            if (shortest := diagrams.nearest(legal, way.layers, step, free)) is not NONE:
                return diagrams.prefer(shortest, guarantees, step, free)
        return NONE

    def is_winning(self, state: int, free: int) -> bool:
        diagrams = self.strategy.diagrams
        return (
            diagrams.both(self.strategy.checker.valid(free), diagrams.at(self.region, state, free))
            is not NONE
        )

    def towards(self, choices: Choices, step: int, goal: int) -> Choices:
        ranks = self.strategy.tables.goals[goal].ranks
        return self.strategy.diagrams.nearest(choices, ranks, step, self.strategy.free)


FILTER = RegionFilter
