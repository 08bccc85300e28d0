"""Between the sensors of declarations and those of scalar variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from repairrl.errors import InputError
from repairrl.spec.syntax.source import suggestion
from repairrl.variables import Sensor, Variable


def declaration_of(name: str) -> str:
    """The name under which a scalar variable is declared."""
    return name.partition("[")[0]


def by_declaration(sensors: Iterable[Sensor], variables: Sequence[Variable]) -> dict[str, Sensor]:
    """One sensor for each declaration: for an array, the widest of its cells'."""
    inputs = {name: v for v in variables if v.owner == "env" for name in (v.name, declaration_of(v.name))}
    widest: dict[str, Sensor] = {}
    for sensor in sensors:
        if sensor.name not in inputs:
            raise InputError(f"There is no env variable '{sensor.name}'.{suggestion(sensor.name, inputs)}")
        if reason := fault(sensor, inputs[sensor.name]):
            raise InputError(reason)
        name = declaration_of(sensor.name)
        old = widest.get(name, sensor)
        noise = max(old.noise, sensor.noise)
        widest[name] = Sensor(name, noise, old.outliers or sensor.outliers, old.sticks or sensor.sticks)
    return widest


def fault(sensor: Sensor, variable: Variable) -> str | None:
    """Why an input cannot have this sensor, if it cannot."""
    if not 0 <= sensor.noise < math.inf:
        return f"The noise of '{sensor.name}' must be a number that is not negative, not {sensor.noise}."
    if sensor.noise and variable.kind in ("boolean", "enum"):
        kind = "a Boolean" if variable.kind == "boolean" else "an enum"
        return f"'@noise' needs an Int or a Real variable, and '{sensor.name}' is {kind}. Try '@outliers'."
    return None


def by_variable(declared: Mapping[str, Sensor], variables: Sequence[Variable]) -> tuple[Sensor, ...]:
    """A sensor for each scalar variable that is not exact."""
    found = ((v.name, declared.get(declaration_of(v.name))) for v in variables if v.owner == "env")
    return tuple(
        Sensor(name, s.noise, s.outliers, s.sticks) for name, s in found if s and s != Sensor(s.name)
    )
