"""The labels of many copies: checked, and packed into one integer for each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.table import HashTable, Integers, constant
from repairrl.errors import InputError
from repairrl.runtime.labels import Layout, checked
from repairrl.variables import Grid, Variable

Columns = dict[str, NDArray[Any]]
"""Labels by name, with a row for each copy. An array variable may have one name, and more axes."""

_TWO_TO_THE_52 = np.array(2.0**52)
_ITS_BITS = _TWO_TO_THE_52.view(np.uint64)
# A float is within one rounding of the decimal that it counts as, and its place within a few more.
_ROUNDINGS = (2.0**-10, 2.0**-23, 2.0**-49)


def as_array(values: Any) -> NDArray[Any]:
    """A tensor as an array. The items of a list stay as they are: NumPy would make one type of them all."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values))
    if hasattr(values, "detach"):
        values = (values.double() if "bfloat" in str(values.dtype) else values).detach().cpu()
    return np.asarray(values)


def columns_of(labels: object, copies: int, names: Sequence[str]) -> Columns:
    """What `label_states` gave. A name that is no variable's may have any value."""
    if not isinstance(labels, Mapping):
        raise InputError(f"Labels must be a dictionary from variable names to values, not {labels!r}.")
    columns = {}
    for name, values in labels.items():
        column = as_array(values)
        if column.shape[:1] == (copies,):
            columns[name] = column
        elif any(f"{each}[".startswith(f"{name}[") for each in names):
            raise InputError(
                f"label_states must give {name} one value for each of the {copies} copies, but it has the "
                f"shape {column.shape}."
            )
    return columns


class BatchPacker:
    def __init__(self, layout: Layout) -> None:
        self._coders = {name: _Coder(layout.variables[name]) for name in layout.inputs.names}
        self._offsets = {name: constant(offset) for name, offset in layout.offsets.items() if offset}

    def pack(self, columns: Columns, copies: int) -> Integers:
        """The packed inputs of each copy, or a negative number if `Packer` would refuse them."""
        packed = np.zeros(copies, np.int64)
        for name, coder in self._coders.items():
            if (column := column_of(columns, name)) is None:
                return np.full(copies, -1)
            codes, offset = coder.codes(column), self._offsets.get(name)
            packed = codes if offset is None else packed | codes << offset
        return packed


def column_of(columns: Columns, name: str) -> NDArray[Any] | None:
    """The labels of a variable, which may be a cell of an array that was given whole."""
    if name in columns or not name.endswith("]"):
        return columns.get(name)
    array, _, index = name[:-1].rpartition("[")
    whole = column_of(columns, array)
    if whole is not None and whole.ndim > 1:
        return whole[:, int(index)] if int(index) < whole.shape[1] else None
    try:
        return None if whole is None else as_array([row[int(index)] for row in whole])
    except (LookupError, TypeError):
        return None


def _fixed_point(grid: Grid, rounding: float) -> tuple[Any, ...] | None:
    """How many bits after the point a place on the grid can have, their mask, and what scales to them.

    The last is the top place. The others are arrays, as `constant` explains.
    """
    bits = math.floor(math.log2(grid.width / (2 * rounding * max(-grid.low, grid.high, 1e-4))))
    if bits < 1:
        return None
    scale = 2**bits / grid.width
    operands = constant(bits), np.array(2**bits - 1, np.uint64), np.array(float(grid.low)), np.array(scale)
    return *operands, round((grid.high - grid.low) * scale) - 1


class _Coder:
    """Finds the codes of one variable. Whatever arithmetic leaves in doubt is put to `checked`."""

    def __init__(self, variable: Variable) -> None:
        self._variable, self._kind = variable, variable.kind
        self._floats: dict[np.dtype[Any], HashTable] = {}
        if isinstance(variable.values, Grid):
            self._fixed = [_fixed_point(variable.values, rounding) for rounding in _ROUNDINGS]

    def codes(self, column: NDArray[Any]) -> Integers:
        values, kind = self._variable.values, column.dtype.kind
        if column.ndim > 1:
            if column.size != len(column):
                return np.full(len(column), -1)
            column = column.ravel()
        if isinstance(values, Grid) and kind in "iuf" and column.itemsize <= 8:
            return self._cells(column if kind == "f" else column.astype(float))
        if self._kind in ("integer", "boolean") and (kind in "bi" or (kind == "u" and column.itemsize < 8)):
            codes: Integers = np.subtract(column, values[0], dtype=np.int64)
            if (wrapped := codes.view(np.uint64)).item(wrapped.argmax()) >= len(values):
                codes[wrapped >= len(values)] = -1
            return codes
        if kind == "f" and column.itemsize <= 8:
            return self._of_floats(column)
        labels = column.tolist()
        if kind != "O" or set(map(type, labels)) == {str}:
            known = {label: self._code(label) for label in set(labels)}
            return np.fromiter(map(known.__getitem__, labels), np.int64, len(labels))
        return np.fromiter(map(self._code, labels), np.int64, len(labels))

    def _cells(self, column: NDArray[Any]) -> Integers:
        if (fixed := self._fixed[column.itemsize // 4]) is None:
            return self._of_floats(column)
        bits, fraction, low, scale, top = fixed
        floats = column.astype(float)
        floats -= low
        floats *= scale
        floats += _TWO_TO_THE_52  # Beside this, a float's own bits are a whole number.
        places = floats.view(np.uint64)
        places -= _ITS_BITS
        codes: Integers = places.view(np.int64) >> bits
        if (
            np.count_nonzero(fractions := places & fraction) < len(places)
            or places.item(places.argmax()) >= top
        ):
            doubtful = ((fractions == 0) | (places >= top)).nonzero()[0]
            codes[doubtful] = self._of_floats(column[doubtful])
        return codes

    def _of_floats(self, column: NDArray[Any]) -> Integers:
        if column.dtype not in self._floats:
            self._floats[column.dtype] = HashTable(64)
        bits = column.astype(float).view(np.int64)
        return self._floats[column.dtype].get([bits], lambda at: self._code(column[at]))

    def _code(self, label: object) -> int:
        values: Any = self._variable.values
        try:
            return int(values.index(checked(self._variable, label)))
        except InputError:
            return -1
