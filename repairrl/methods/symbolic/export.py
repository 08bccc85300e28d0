"""A winning region and its ways back, for all steps at once."""

from __future__ import annotations

from repairrl.export.circuit import Exporter, Steps
from repairrl.runtime.tables import RegionData
from repairrl.symbolic.bdd import Bdd


class RegionExporter(Exporter):
    def allowed(self, steps: Steps) -> tuple[Bdd, Bdd]:
        solution: RegionData = steps.strategy.tables.solution
        choices = steps.keeping & steps.root(solution.region)
        winning, guarantees = steps.some(choices), [*map(steps.rule, steps.checker.guarantees)]
        careful = steps.careful & ~winning
        best = steps.prefer(careful, guarantees)
        for way in solution.recovery:
            legal = (best if way.keeps == "all" else careful) & ~steps.some(choices)
            legal &= ~steps.some(legal & steps.root(way.unless))
            choices |= steps.prefer(steps.nearest(legal, way.layers), guarantees)
        return choices, winning


EXPORT = RegionExporter()
