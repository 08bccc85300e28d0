"""A repair under sensors that err. The methods see only the true steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl.game.explain.cores import has_justice
from repairrl.methods.interfaces import repairer_of
from repairrl.methods.sensors import exact, with_sensors
from repairrl.repair.explanation import differences
from repairrl.repair.result import Change, Repair, given_up
from repairrl.runtime import Shield
from repairrl.runtime.tables import Preferences
from repairrl.spec.syntax.sensors import annotation
from repairrl.variables import Sensor

if TYPE_CHECKING:
    from repairrl.methods.repairing import Request

_EXACT = "read exactly"
_MISREAD = (
    "Its errors do not add up, as those of the plant would. The shield now allows what is safe from every "
    "state that the readings leave possible."
)
_UNPROVED = "Under this noise it is not proved that some action is always safe. It is still tried for."


def repair_of_truth(request: Request, secure: Callable[[Repair], None]) -> Repair:
    """The method repairs the true steps, as if they had been read exactly. The sensors are then put back."""
    repairer, sensors = repairer_of(request.original), request.sensors
    if not (sensors or request.current.sensors):
        return repairer.repair(request, secure)

    def annotated(repair: Repair) -> Repair:
        assert repair.shield is not None and repair.shield.preferences is not None
        spec = repair.specification.with_sensors(sensors)
        shield, preferences = with_sensors(repair.shield, spec), repair.shield.preferences
        unkept = [*preferences.best_effort]
        if any(sensor.noise for sensor in sensors) and not shield.tables.uniform:
            unkept += [g.name for g in request.specification.kernel.guarantees if not has_justice(g)]
        preferences = replace(
            preferences, original=request.original.tables, best_effort=(*dict.fromkeys(unkept),)
        )
        known = {*request.current.best_effort, *repair.shield.best_effort}
        lost = [
            given_up(request.specification, name, _UNPROVED)
            for name in preferences.best_effort
            if name not in known
        ]
        changes = (*_sensor_changes(request.current.sensors, spec.sensors), *repair.changes, *lost)
        shield = Shield(shield.tables, preferences)
        return replace(
            repair, changes=changes, violations=request.breaches, specification=spec, shield=shield
        )

    true = _as_if_exact(request)
    if true.faults or true.windows:
        return annotated(repairer.repair(true, lambda repair: secure(annotated(repair))))
    undone = [
        replace(change, reason="The sensor explains the steps that it was made for.")
        for change in differences(true.current_specification, true.specification)
    ]
    shield = Shield(true.original.tables, Preferences(true.original.tables, (), {}))
    return annotated(Repair(changes=tuple(undone), specification=true.specification, shield=shield))


def _as_if_exact(request: Request) -> Request:
    """Under a diagnosis, the only evidence is what that has cleaned."""
    true = replace(
        request,
        specification=request.specification.with_sensors(()),
        original=exact(request.original),
        current_specification=request.current_specification.with_sensors(()),
        current=exact(request.current),
    )
    if (diagnosis := request.diagnosis) is None:
        return true
    diagnosis = replace(diagnosis, faults=tuple(fault for fault in diagnosis.faults if not fault.in_sensor))
    windows = () if request.sensors else request.windows
    return replace(true, windows=windows, causes=(), sightings=(), diagnosis=diagnosis, stands_alone=True)


def _sensor_changes(before: Sequence[Sensor], after: Sequence[Sensor]) -> Iterator[Change]:
    old, new = ({sensor.name: annotation(sensor) for sensor in each} for each in (before, after))
    for name in dict.fromkeys([*new, *old]):
        if old.get(name) != new.get(name):
            reason = _MISREAD if name in new else "Its readings fit the assumptions again."
            yield Change("assumption", name, old.get(name, _EXACT), new.get(name, _EXACT), reason)
