"""The repair of written assumptions: an edit to the formulas, and the original's preferences beside it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from repairrl.methods.interfaces import Repairer
from repairrl.methods.repairing import Request
from repairrl.repair import search
from repairrl.repair.result import Repair
from repairrl.runtime.tables import ShieldData
from repairrl.synthesis.preferences import with_preferences


class FormulaRepairer(Repairer):
    def prepare(self) -> None:
        search.prepare()

    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        keepers: dict[str, ShieldData] = {}

        def preferring(repair: Repair) -> Repair:
            if repair.shield is None:
                return repair
            promises = set(request.original.protected).isdisjoint(change.name for change in repair.changes)
            parts = repair.shield, repair.specification, request.original, request.specification
            return replace(repair, shield=with_preferences(*parts, promises=promises, known=keepers))

        found = request.weakened(
            request.specification,
            [*request.causes, *request.sightings, *request.windows],
            current=request.current_specification,
            or_best_effort=True,
            secure=lambda repair: secure(preferring(repair)),
        )
        return preferring(found)


REPAIRER = FormulaRepairer()
