"""The same solved shield, for other sensors. No game is solved again."""

from __future__ import annotations

from dataclasses import replace

from repairrl.errors import RepairRLError
from repairrl.methods.interfaces import method_of
from repairrl.runtime import Shield
from repairrl.runtime.tables import ShieldData
from repairrl.spec import Specification


def reaches_of(specification: Specification) -> dict[str, int]:
    """For each noisy input, by how many codes the truth may differ from its reading."""
    variables = {variable.name: variable for variable in specification.variables}
    reaches = {sensor.name: sensor.reach(variables[sensor.name]) for sensor in specification.sensors}
    return {name: reach for name, reach in reaches.items() if reach}


def with_sensors(shield: Shield, specification: Specification) -> Shield:
    """The shield with the text and the sensors of this specification, which has the shield's formulas."""
    tables, reaches = _described(shield.tables, specification), reaches_of(specification)
    try:
        uniform = bool(reaches) and method_of(shield).is_uniform(shield, specification, reaches)
    except RepairRLError:  # Without the proof, the runtime solves the game on the sets.
        uniform = False
    return Shield(replace(tables, uniform=uniform), shield.preferences)


def exact(shield: Shield) -> Shield:
    """The shield for readings that are the truth. So are those that it consults."""
    preferences = shield.preferences
    if preferences is not None:
        keepers = {name: _exact(tables) for name, tables in preferences.keepers.items()}
        preferences = replace(preferences, original=_exact(preferences.original), keepers=keepers)
    tables = _exact(shield.tables)
    return (
        shield
        if tables is shield.tables and preferences == shield.preferences
        else Shield(tables, preferences)
    )


def _exact(tables: ShieldData) -> ShieldData:
    if not tables.monitor.sensors:
        return tables
    return _described(
        tables, Specification.parse(tables.specification, imports=tables.imports).with_sensors(())
    )


def _described(tables: ShieldData, specification: Specification) -> ShieldData:
    monitor = replace(tables.monitor, sensors=specification.sensors)
    return replace(tables, monitor=monitor, specification=specification.text, uniform=False)
