"""Users' labels: checked against the variables, and packed into one integer for each state."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from math import floor
from operator import itemgetter
from typing import Any

from repairrl.errors import InputError
from repairrl.runtime.memo import remember
from repairrl.variables import Grid, State, Value, Variable, format_value, plain

Labels = Mapping[str, Any]

_FLOATS = frozenset(("float", "float32", "float64"))
_FLOAT32_ROUNDING = 2.0**-22
_LEAST_FLOAT32 = 2.0**-126


def missing_label(name: str, undeclared: Iterable[str]) -> InputError:
    """The error for labels that lack a variable, which one of their `undeclared` names may misspell."""
    close = suggestion(name, undeclared)
    hint = f" Is {close!r} meant to be {name!r}?" if close else ""
    return InputError(f"The labels lack the variable {name}.{hint}")


def checked(variable: Variable, value: object) -> Value:
    """A label's value as the variable spells it. NumPy scalars, and 0 and 1 for Booleans, are fine.

    For a real variable it is the lower edge of the label's cell.
    """
    given = _given(variable, value)
    if variable.kind == "real" or (
        isinstance(given, int | str) and isinstance(given, str) == (variable.kind == "enum")
    ):
        values: Sequence[Any] = variable.values
        if given in values:
            canonical: Value = values[values.index(given)]
            return canonical
    raise InputError(f"The label {variable.name} = {value!r} is not {variable.expected}.")


def _given(variable: Variable, value: Any) -> object:
    if isinstance(value, Enum):
        return value.name if variable.kind == "enum" and value.name in variable.values else value.value
    value = plain(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def flattened(labels: object, names: Collection[str]) -> dict[str, Any]:
    """The labels, with an array given whole, as in `{"a": [1, 2]}`, spread over `a[0]` and `a[1]`."""
    if not isinstance(labels, Mapping):
        raise InputError(f"Labels must be a dictionary from variable names to values, not {labels!r}.")
    flat: dict[str, Any] = {}
    for key, value in labels.items():
        cell = f"{key}["
        if key not in names and any(name.startswith(cell) for name in names) and _is_array(value):
            flat.update(flattened({f"{key}[{i}]": item for i, item in enumerate(value)}, names))
        else:
            flat[key] = value
    return flat


def clipped_labels(variables: Sequence[Variable], labels: object) -> tuple[dict[str, Any], list[str]]:
    """The labels with each number moved into its range, and the names of those that had to be."""
    given = flattened(labels, [variable.name for variable in variables])
    nearest = {v.name: v.clipped(given[v.name]) for v in variables if v.name in given}
    return given | nearest, [name for name, value in nearest.items() if value is not given[name]]


def _is_array(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def suggestion(name: object, candidates: Iterable[object]) -> str | None:
    """The candidate that looks most like `name`, if any does."""
    from difflib import get_close_matches

    folded = {str(candidate).casefold(): str(candidate) for candidate in candidates}
    return next((folded[match] for match in get_close_matches(str(name).casefold(), folded, 1)), None)


def described(values: Labels, separator: str = ", ") -> str:
    return separator.join(f"{name} = {format_value(value)}" for name, value in values.items())


def checked_actions(variables: Sequence[Variable], actions: Iterable[Labels]) -> tuple[State, ...]:
    """Each action's outputs, with canonical values. Every action must set the same system variables."""
    outputs = {v.name: v for v in variables if v.owner == "sys"}
    result: list[State] = []
    for index, action in enumerate(actions):
        flat = flattened(action, outputs)
        for name in flat.keys() - outputs.keys():
            close = suggestion(name, outputs)
            hint = f" Did you mean {close}?" if close else ""
            raise InputError(f"Action {index} sets {name!r}, which is not a system variable.{hint}")
        if result and flat.keys() != result[0].keys():
            odd = ", ".join(sorted(flat.keys() ^ result[0].keys()))
            raise InputError(f"Actions 0 and {index} must set the same variables, but only one sets {odd}.")
        result.append({name: checked(v, flat[name]) for name, v in outputs.items() if name in flat})
    if not result:
        raise InputError("The list of actions is empty.")
    return tuple(result)


class Layout:
    """Where each variable's code lies in a packed state.

    A packed step has the state now in its low `width` bits and the state before above them. On an episode's
    first step it has the bit `first` instead of a state before.
    """

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = {v.name: v for v in variables}
        self.offsets: dict[str, int] = {}
        self.width = 0
        for variable in variables:
            self.offsets[variable.name] = self.width
            self.width += variable.bits
        self._fields = {
            v.name: (v.name, v.values, self.offsets[v.name], (1 << v.bits) - 1) for v in variables
        }
        self.everything = (1 << self.width) - 1
        self.first = 1 << 2 * self.width
        self.inputs = Packer(self, self.owned_by("env"))

    def owned_by(self, owner: str) -> list[str]:
        return [name for name, v in self.variables.items() if v.owner == owner]

    def mask(self, names: Iterable[str]) -> int:
        return sum(((1 << self.variables[name].bits) - 1) << self.offsets[name] for name in names)

    def code(self, name: str, value: Value) -> int:
        values: Sequence[Value] = self.variables[name].values
        return values.index(value) << self.offsets[name]

    def unpack(self, state: int, names: Iterable[str] | None = None) -> dict[str, Value]:
        fields = self._fields.values() if names is None else map(self._fields.__getitem__, names)
        return {name: values[state >> offset & mask] for name, values, offset, mask in fields}

    def pack_known(self, labels: Labels) -> tuple[int, int]:
        """Whichever variables the labels have, packed, and the mask of the bits that they leave free."""
        flat = flattened(labels, self.variables)
        known = [name for name in self.variables if name in flat]
        bits = sum(self.code(name, checked(self.variables[name], flat[name])) for name in known)
        return bits, self.everything & ~self.mask(known)


def _clear_of_edges(layout: Layout, name: str) -> tuple[str, float, float, float, float, float, int]:
    """What it takes to find a float's cell by division alone, which is right unless it is near an edge."""
    grid = layout.variables[name].values
    assert isinstance(grid, Grid)
    near = max(-grid.low, grid.high, _LEAST_FLOAT32) * _FLOAT32_ROUNDING / grid.width
    return (
        name,
        grid.low,
        grid.width,
        (grid.high - grid.low) / grid.width - near,
        near,
        1 - near,
        layout.offsets[name],
    )


class Packer:
    """Packs the labels of a fixed set of variables, and ignores any others."""

    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.free = layout.everything & ~layout.mask(names)
        self._layout = layout
        self._values: Callable[[Labels], object] = itemgetter(*names) if names else lambda _: ()
        self._packed: dict[object, int] = {}
        reals = [name for name in names if layout.variables[name].kind == "real"]
        self._codes: dict[str, dict[Value, int]] = {name: {} for name in names if name not in reals}
        self._reals = [_clear_of_edges(layout, name) for name in reals]
        self._floats: set[type] = {float}  # NumPy's join it when they are met, since it is not imported here.
        if reals:
            self.pack = self._pack_reals  # type: ignore[method-assign]

    def pack(self, labels: Labels) -> int:
        try:
            values = self._values(labels)
            bits = self._packed.get(values)
            if bits is None:
                bits = 0
                for name, codes in self._codes.items():
                    bits |= codes[labels[name]]
                remember(self._packed, values, bits)
        except (LookupError, TypeError):
            return self._pack_unseen(labels)
        return bits

    def _pack_reals(self, labels: Labels) -> int:
        bits = 0
        try:
            for name, low, width, end, near, far, offset in self._reals:
                label = labels[name]
                if type(label) in self._floats:
                    place = (float(label) - low) / width
                    if 0.0 < place < end and near < place - (code := floor(place)) < far:
                        bits |= code << offset
                        continue
                elif type(label).__name__ in _FLOATS:
                    self._floats.add(type(label))
                bits |= self._layout.code(name, checked(self._layout.variables[name], label))
            for name, codes in self._codes.items():
                bits |= codes[labels[name]]
        except (LookupError, TypeError):
            return self._pack_unseen(labels)
        return bits

    def recall(self, labels: Labels) -> int | None:
        """What `pack` gave lately for these labels, if they hold these variables and nothing else."""
        try:
            return self._packed.get(self._values(labels)) if len(labels) == len(self.names) else None
        except (LookupError, TypeError):
            return None

    def _pack_unseen(self, labels: Labels) -> int:
        flat = flattened(labels, self._layout.variables)
        bits = 0
        for name in self.names:
            if name not in flat:
                raise missing_label(name, flat.keys() - self._layout.variables.keys())
            value = checked(self._layout.variables[name], flat[name])
            code = self._layout.code(name, value)
            bits |= remember(self._codes[name], value, code) if name in self._codes else code
        return bits


class Transcoder:
    """Moves the codes of some variables from their places in one layout to their places in another."""

    def __init__(self, source: Layout, target: Layout, names: Iterable[str]) -> None:
        masks: dict[int, int] = {}
        for name in names:
            shift = target.offsets[name] - source.offsets[name]
            masks[shift] = masks.get(shift, 0) | source.mask([name])
        self._unmoved = masks.pop(0, 0)
        self._moved = tuple(masks.items())

    def __call__(self, state: int) -> int:
        result = state & self._unmoved
        for shift, mask in self._moved:
            result |= (state & mask) << shift if shift > 0 else (state & mask) >> -shift
        return result

    def each(self, states: Iterable[int]) -> list[int]:
        return list(map(self if self._moved else self._unmoved.__and__, states))
