"""The one path of a live repair, whatever the method: ask its repairer, and check each answer."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from repairrl.engines import get_learner, get_oracle
from repairrl.errors import InputError, NoRepairError, ToolError
from repairrl.evidence.diagnosis import Diagnosis
from repairrl.evidence.experience import Experience
from repairrl.evidence.faults import Fault, sensors_with
from repairrl.methods.truth import repair_of_truth
from repairrl.repair.result import Breach, Change, Repair, Report, given_up
from repairrl.runtime import Shield, Violation
from repairrl.runtime.tables import MODEL, Preferences
from repairrl.spec import Specification
from repairrl.variables import Sensor, Window

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a repairer is asked. Each repair is learnt afresh from the original, and must admit all the steps.

    The `windows` are new, and the version in force forbids them. `causes` led to the earlier repairs, and
    `sightings` are other steps that the original forbids. `statistics` are the method's watcher's.

    A `diagnosis` that `stands_alone` replaces the earlier repairs, and has all the steps that still count.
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
    diagnosis: Diagnosis | None
    stands_alone: bool
    current_report: Report
    keep_guarantees: bool
    ranks: bool
    oracle: str
    learner: str

    @property
    def evidence(self) -> list[Window]:
        """All the steps. Those that caused no repair come last, so that they do not change its outcome."""
        return [*self.causes, *map(shortened, self.windows), *self.sightings]

    @property
    def faults(self) -> tuple[Fault, ...]:
        return () if self.diagnosis is None else self.diagnosis.faults

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        return sensors_with(self.faults, self.original.sensors)

    @property
    def outdates(self) -> bool:
        """Whether the commands no longer do what the original thinks, so that its advice would mislead."""
        return any(fault.always and fault.in_commands for fault in self.faults)

    @property
    def unexplained(self) -> list[Window]:
        """The steps that a change to the process must admit, each with the command that acted."""
        if self.diagnosis is not None and self.stands_alone:
            return [*(window for window in self.evidence if not window.step), *self.diagnosis.lawless]
        return [*self.causes, *self.sightings, *map(shortened, self.windows)]

    @property
    def admitting(self) -> Specification | None:
        """The specification in force as it is monitored, unless its steps no longer count."""
        spec = self.current_specification
        usual = [each.name for each in spec.assumptions if each.reserve is not None]
        return None if self.stands_alone else spec.edited(dict.fromkeys(usual)) if usual else spec

    @property
    def breaches(self) -> tuple[Breach, ...]:
        return tuple(Breach(violation.name, violation.step, violation.values) for violation in self.broken)

    @cached_property
    def broken(self) -> list[Violation]:
        return [violation for window in self.windows for violation in self.current.broken_by(window)]

    def weakened(self, specification: Specification, windows: Sequence[Window], **options: Any) -> Repair:
        """The best edit to written formulas that admits these steps."""
        from repairrl.repair.search import find_repair

        experience = self.diagnosis.experience if self.diagnosis and self.stands_alone else self.experience
        return find_repair(
            specification,
            windows,
            actions=self.original.actions,
            keep_guarantees=self.keep_guarantees,
            ranks=self.ranks,
            oracle=get_oracle(self.oracle),
            learner=get_learner(self.learner),
            timeout=None,
            **{"experience": experience, **options},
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
            shield=Shield(tables, Preferences(self.original.tables, tuple(unkept), {}, self.outdates)),
        )


def shortened(window: Window) -> Window:
    """Without the earlier steps, which only say what commands are on their way."""
    return Window(window.step, window.states[-3:])


def repaired(request: Request, secure: Callable[[Repair], None]) -> Repair:
    """If the diagnosis leads to nothing that admits the new steps, all the steps are learnt without it."""
    began = time.monotonic()

    def attempt(request: Request) -> Repair:
        def finished(repair: Repair) -> Repair:
            _check(repair, request)
            seconds, afresh = time.monotonic() - began, repair.afresh or request.stands_alone
            return replace(repair, seconds=seconds, faults=repair.faults or request.faults, afresh=afresh)

        return finished(repair_of_truth(request, lambda repair: secure(finished(repair))))

    try:
        return attempt(request)
    except (NoRepairError, InputError):
        if not (request.windows and request.faults) or request.sensors:
            raise
        logger.debug("The diagnosis led to no repair.", exc_info=True)
    plain = replace(request, diagnosis=None, stands_alone=False, current_specification=request.specification)
    return replace(attempt(plain), faults=(Fault("other"),))


def _check(repair: Repair, request: Request) -> None:
    # A window that does not reach back to the command that acted says nothing.
    depth = max((fault.steps + 1 for fault in request.faults), default=0)
    windows = [window for window in request.windows if len(window.states) > min(depth, window.step)]
    windows = [] if request.sensors else windows  # A reading need not be true.
    if repair.shield is None or any(map(repair.shield.broken_by, windows)):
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
