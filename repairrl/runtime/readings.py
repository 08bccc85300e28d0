"""Readings: labels that may be missing or off, and the true inputs that one admits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from repairrl.errors import InputError
from repairrl.runtime.labels import Labels, Layout, flattened
from repairrl.variables import Grid, Sensor, Value, Variable, plain

MISSING = "?"
"""A window's state has this before the name of each input that was not read. Its value is then a guess."""

Bounds = dict[str, tuple[Value, Value]]


class Axis(NamedTuple):
    """An input in a packed state: its code is `(state & field) >> offset`, and at most `top`."""

    variable: Variable
    sensor: Sensor
    offset: int
    field: int
    top: int
    reach: int


def is_missing(label: Any) -> bool:
    label = plain(label)
    return label is None or (isinstance(label, float) and math.isnan(label))


class Reader:
    """A *reading* has the packed inputs and, `width` bits higher, the fields of those that are missing."""

    def __init__(self, layout: Layout, sensors: Sequence[Sensor]) -> None:
        self.layout, self._pack = layout, layout.inputs.pack
        self.axes = []
        for name in layout.inputs.names:
            variable, sensor = (
                layout.variables[name],
                next((s for s in sensors if s.name == name), Sensor(name)),
            )
            place = layout.offsets[name], layout.mask([name]), len(variable.values) - 1
            self.axes.append(Axis(variable, sensor, *place, sensor.reach(variable)))
        self.noisy = sum(axis.field for axis in self.axes if axis.reach)

    def read(self, labels: Labels) -> int:
        try:
            return self._pack(labels)
        except InputError:
            given, missing = flattened(labels, self.layout.variables), 0
        for axis in self.axes:
            name = axis.variable.name
            if is_missing(given.get(name, given.get(name.partition("[")[0], 0))):  # Or its whole array is.
                given[name], missing = axis.variable.values[0], missing | axis.field
            elif name in given:
                given[name] = nearest(axis.variable, axis.sensor, given[name])
        return self._pack(given) | missing << self.layout.width

    def read_marked(self, state: Labels) -> int:
        """The reading of a window's state."""
        missing = sum(axis.field for axis in self.axes if MISSING + axis.variable.name in state)
        return self.read(state) & ~missing | missing << self.layout.width

    def names(self, fields: int) -> list[str]:
        return [axis.variable.name for axis in self.axes if axis.field & fields]

    def spans(self, inputs: int, unread: int) -> list[tuple[int, int, int]]:
        """Each noisy field that was read, with the least and the most that it may truly hold, in place."""
        return [
            (field, (inputs & field) - (reach << offset), (inputs & field) + (reach << offset))
            for _, _, offset, field, _, reach in self.axes
            if reach and not field & unread
        ]

    def nearest(self, state: int, inputs: int, unread: int) -> int:
        """Of the true inputs that these admit, those that are nearest to the state's."""
        found = inputs & ~unread | state & unread
        for field, low, high in self.spans(inputs, unread):
            found = found & ~field | min(max(state & field, low), high)
        return found

    def _codes(self, inputs: int, unread: int) -> Iterator[range]:
        for _, _, offset, field, top, reach in self.axes:
            code, reach = (inputs & field) >> offset, top if field & unread else reach
            yield range(max(code - reach, 0) << offset, min(code + reach, top) + 1 << offset, 1 << offset)

    def count(self, inputs: int, unread: int) -> int:
        return math.prod(map(len, self._codes(inputs, unread)))

    def admitted(self, inputs: int, unread: int) -> Iterator[int]:
        """The true inputs that may have been read as these, if the `unread` fields may hold anything."""
        return map(sum, itertools.product(*self._codes(inputs, unread)))

    def distance(self, one: int, other: int) -> int:
        return sum(abs((one & axis.field) - (other & axis.field)) >> axis.offset for axis in self.axes)

    def hull(self, states: Iterable[int]) -> list[tuple[int, int]]:
        """Each input's least and greatest code in these states."""
        states, hull = list(states), []
        for _, _, offset, field, _, _ in self.axes:
            codes = sorted([state & field for state in states])
            hull.append((codes[0] >> offset, codes[-1] >> offset))
        return hull

    def middle(self, states: Iterable[int]) -> int:
        pairs = zip(self.axes, self.hull(states), strict=True)
        return sum((low + high) // 2 << axis.offset for axis, (low, high) in pairs)

    def bounds(self, hull: Sequence[tuple[int, int]], fields: int) -> Bounds:
        """The least and the greatest value of the inputs in these fields."""
        return {
            axis.variable.name: (axis.variable.values[low], _upper(axis.variable, high))
            for axis, (low, high) in zip(self.axes, hull, strict=True)
            if axis.field & fields
        }


def _upper(variable: Variable, code: int) -> Value:
    values = variable.values
    if isinstance(values, Grid):
        return values[code + 1] if code + 1 < len(values) else values.high
    return values[code]


def nearest(variable: Variable, sensor: Sensor, label: Any) -> Any:
    """Noise may take a reading past the end of a range, or between two integers, and an outlier anywhere."""
    number = plain(label)
    if not isinstance(number, int | float) or is_missing(number) or not (sensor.noise or sensor.outliers):
        return label
    inside = variable.clipped(number)
    if abs(inside - number) > sensor.noise and not sensor.outliers:
        return label
    return round(inside) if variable.kind == "integer" and sensor.noise else inside
