"""The one path of a live repair, whatever the method: ask its repairer, and check each answer."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from repairrl.engines import get_learner, get_oracle
from repairrl.errors import NoRepairError, ToolError
from repairrl.evidence.experience import Experience
from repairrl.methods.interfaces import repairer_of
from repairrl.repair.result import Breach, Change, Repair, given_up
from repairrl.runtime import Shield, Violation
from repairrl.runtime.tables import MODEL, Preferences
from repairrl.spec import Specification
from repairrl.variables import Window


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a repairer is asked. Each repair is learnt afresh from the original, and must admit all the steps.

    The `windows` are new, and the version in force forbids them. `causes` led to the earlier repairs, and
    `sightings` are other steps that the original forbids. `statistics` are the method's watcher's.
    """

    specification: Specification
    original: Shield
    current_specification: Specification
    current: Shield
    windows: Sequence[Window]
    causes: Sequence[Window]
    sightings: Sequence[Window]
    experience: Experience
    statistics: Any
    keep_guarantees: bool
    ranks: bool
    oracle: str
    learner: str

    @property
    def evidence(self) -> list[Window]:
        """All the steps. Those that caused no repair come last, so that they do not change its outcome."""
        return [*self.causes, *self.windows, *self.sightings]

    @cached_property
    def broken(self) -> list[Violation]:
        return [violation for window in self.windows for violation in self.current.broken_by(window)]

    def weakened(self, specification: Specification, windows: Sequence[Window], **options: Any) -> Repair:
        """The best edit to written formulas that admits these steps."""
        from repairrl.repair.search import find_repair

        return find_repair(
            specification,
            windows,
            experience=self.experience,
            actions=self.original.actions,
            keep_guarantees=self.keep_guarantees,
            ranks=self.ranks,
            oracle=get_oracle(self.oracle),
            learner=get_learner(self.learner),
            timeout=None,
            **options,
        )

    @cached_property
    def monitored(self) -> tuple[Specification, list[Change]]:
        """For a method with dynamics of its own: the written assumptions, weakened without the guarantees."""
        spec, original = self.specification, self.original
        written = [w for w in self.evidence if any(v.name != MODEL for v in original.broken_by(w))]
        if not written:
            return spec, []
        repair = self.weakened(spec.edited(dict.fromkeys(g.name for g in spec.guarantees)), written)
        kept = {constraint.name: constraint for constraint in repair.specification.assumptions}
        changes = [change for change in repair.changes if change.name in {v.name for v in self.broken}]
        return spec.edited({a.name: kept.get(a.name) for a in spec.assumptions}), changes

    def answer(
        self,
        shield: Shield,
        change: Change | None,
        unkept: Sequence[str] = (),
        why_unkept: str = "",
        alarms: Sequence[Violation] = (),
    ) -> Repair:
        """The repair with this shield of the `monitored` specification, after this change to the dynamics."""
        spec, edits = self.monitored
        lost = [given_up(spec, name, why_unkept) for name in unkept if name not in self.current.best_effort]
        tables = shield.with_actions(self.original.actions).tables
        return Repair(
            changes=(*edits, *filter(None, [change]), *lost),
            violations=tuple(Breach(v.name, v.step, v.values) for v in (*alarms, *self.broken)),
            specification=spec,
            shield=Shield(tables, Preferences(self.original.tables, tuple(unkept), {})),
        )


def repaired(request: Request, secure: Callable[[Repair], None]) -> Repair:
    began = time.monotonic()

    def finished(repair: Repair) -> Repair:
        _check(repair, request)
        return replace(repair, seconds=time.monotonic() - began)

    return finished(repairer_of(request.original).repair(request, lambda repair: secure(finished(repair))))


def _check(repair: Repair, request: Request) -> None:
    if repair.shield is None or any(map(repair.shield.broken_by, request.windows)):
        raise NoRepairError("No change admits the step.")
    kept = {(each.temporal, each.body, each.parameters) for each in repair.specification.guarantees}
    faults = [
        f"it changes the protected guarantee {each.name}"
        for each in request.specification.guarantees
        if each.protected and (each.temporal, each.body, each.parameters) not in kept
    ]
    if repair.shield.actions != request.original.actions:
        faults.append("it has other actions")
    if repair.shield.preferences is None:
        faults.append("it does not keep the original, by which breaches are judged")
    if faults:
        raise ToolError(f"A repair failed its final check, and was not used: {'; '.join(faults)}.")
