"""Arrays whose numbers are unknown. Code that runs on them shows what it computes for every input.

Such an array has no truth value and is no number, so code that would branch on it fails instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from repairrl.verify.network import Network
from repairrl.verify.readers import observations
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined

Places = NDArray[np.intp]


class Unreadable(ValueError):
    """Says what the code does, in words that follow its name."""


class Tape:
    """Every tensor that has been computed from `size` inputs, end to end."""

    def __init__(self, size: int) -> None:
        self.graph = AffineGraph((size,))
        self._tensors, self._starts = [self.graph.input], [0, size]

    def enter(self, tensor: Affine, dtype: Any) -> Traced:
        start = self._starts[-1]
        self._tensors.append(tensor)
        self._starts.append(start + tensor.size)
        return Traced(self, np.arange(start, start + tensor.size).reshape(tensor.shape), np.dtype(dtype))

    def traced(self, value: Any) -> Traced:
        """An array, or nested lists, of known and unknown numbers."""
        if isinstance(value, Traced):
            return value
        if isinstance(value, list | tuple) and tape_of(value):
            return self.joining(np.stack, value)
        return self.enter(constant(value), np.asarray(value).dtype)

    def joining(
        self, join: Callable[..., Any], parts: Any, *args: Any, dtype: Any = None, **kw: Any
    ) -> Traced:
        arrays = [self.traced(part) for part in parts]
        common = np.result_type(*(array.dtype for array in arrays))
        whole = Traced(self, join([array.astype(common).places for array in arrays], *args, **kw), common)
        return whole if dtype is None else whole.astype(dtype)

    def tensor(self, places: Places) -> Affine:
        owners = np.searchsorted(self._starts, places, "right") - 1
        used = np.unique(owners).tolist()
        shifts, start = np.zeros(len(self._tensors), int), 0
        for owner in used:
            shifts[owner] = start - self._starts[owner]
            start += self._tensors[owner].size
        return joined([self._tensors[owner] for owner in used]).taken(np.asarray(places + shifts[owners]))

    def network(self, arrays: Sequence[Any]) -> Network:
        places = np.concatenate([self.traced(array).places for array in arrays], None)
        return self.graph.network(self.tensor(places))


class Traced(NDArrayOperatorsMixin):
    """It holds the places of its numbers on the tape, so NumPy itself moves them, and views share them."""

    def __init__(self, tape: Tape, places: Any, dtype: np.dtype[Any]) -> None:
        self.tape, self.places, self.dtype = tape, np.asarray(places), dtype
        self.shape, self.ndim, self.size = self.places.shape, self.places.ndim, self.places.size

    @property
    def tensor(self) -> Affine:
        return self.tape.tensor(self.places)

    def moved(self, move: Callable[[Places], Any]) -> Traced:
        return Traced(self.tape, move(self.places), self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        new = np.dtype(dtype)
        if new == self.dtype:
            return self.moved(np.copy) if copy else self
        if new not in ("f4", "f8") and not (new.kind == "i" and np.can_cast(self.dtype, new)):
            raise Unreadable(f"turns {self.dtype} into {new}")
        return self.tape.enter(self.tensor.rounded(int(new == "f4")), new)

    def clip(self, min: Any = None, max: Any = None) -> Traced:
        low, high = -np.inf if min is None else min, np.inf if max is None else max
        dtype = _result(np.clip, (self, min, max))
        return self.tape.enter(self.tape.graph.clip(self.tensor, np.asarray(low), np.asarray(high)), dtype)

    def __getitem__(self, index: Any) -> Traced:
        return self.moved(lambda places: places[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.places[index] = self.tape.traced(value).astype(self.dtype).places

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return self.moved(np.transpose)
        if name in _MOVING_METHODS:
            return lambda *args, **kw: self.moved(lambda places: getattr(places, name)(*args, **kw))
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unreadable(f"uses .{name} of an array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Traced:
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or ufunc not in _UFUNCS or not isinstance(out, Traced | None):
            raise Unreadable(f"uses {ufunc.__name__}")
        # NumPy rounds a constant to the array's type.
        tensors = [x.tensor if isinstance(x, Traced) else constant(x).rounded(1) for x in operands]
        result = self.tape.enter(_UFUNCS[ufunc](self.tape, *tensors), dtype := _result(ufunc, operands))
        if dtype.itemsize < 4 or dtype.kind not in "if":
            raise Unreadable(f"computes in {dtype}")
        if out is None or not out.ndim:  # One number is a scalar, and nothing changes it in place.
            return result
        out[...] = result
        return out

    def _as_number(self, *_: Any, **__: Any) -> Any:
        raise Unreadable("branches on a value, or needs it as a plain number")

    __bool__ = __float__ = __int__ = __index__ = __array__ = _as_number


def tape_of(value: Any) -> Tape | None:
    """The tape of an unknown array anywhere in the value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return next(filter(None, map(tape_of, value)), None)
    return value.tape if isinstance(value, Traced) else None


def call(function: Any, *args: Any, **kw: Any) -> Any:
    """One of `FUNCTIONS`, on values that may be unknown."""
    tape = tape_of([args, kw])
    if tape is None or isinstance(function, np.ufunc):
        return function(*args, **kw)
    if function is spaces.flatten:
        return _flatten(tape, *args)
    if function is np.append:
        return tape.joining(
            np.concatenate, args[:2], *args[2:], **(kw or ({} if args[2:] else {"axis": None}))
        )
    if function in _JOINS:
        return tape.joining(function, *args, **kw)
    array, *rest = args
    if function in _MOVES:
        return tape.traced(array).moved(lambda places: function(places, *rest, **kw))
    if function is np.clip:
        out = kw.pop("out", None)
        clipped = tape.traced(array).clip(*rest, **{key.removeprefix("a_"): v for key, v in kw.items()})
        if out is not None:
            out[...] = clipped
        return clipped if out is None else out
    if function in _CONVERSIONS:
        traced = tape.traced(array)
        dtype = rest[0] if rest else kw.get("dtype")
        return traced.astype(traced.dtype if dtype is None else dtype, kw.get("copy", function is np.array))
    if isinstance(function, type):
        return tape.traced(array).astype(function)
    raise Unreadable(f"uses {function.__name__}")


def _flatten(tape: Tape, space: spaces.Space[Any], value: Any) -> Traced:
    def part(space: Any, array: Any) -> Traced:
        traced = tape.traced(array)
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            return traced.astype(space.dtype).moved(np.ravel)
        if traced.dtype.kind == "f":
            raise Unreadable(f"gets real numbers for {space}")
        low, high = observations.bounds(space)
        counts = (high - low + 1).astype(int).tolist()
        return tape.enter(
            tape.graph.one_hots(traced.tensor.reshaped(-1) - constant(low), counts), space.dtype
        )

    return tape.joining(np.concatenate, observations.arrays_of(observations.mapped(part, space, value)))


def _result(function: Callable[..., Any], operands: Sequence[Any]) -> np.dtype[Any]:
    """The type that NumPy gives the result."""
    with np.errstate(all="ignore"):
        ones = (np.ones(x.shape, x.dtype) if isinstance(x, Traced) else x for x in operands)
        return np.asarray(function(*ones)).dtype


_UFUNCS: dict[np.ufunc, Callable[..., Affine]] = {
    np.add: lambda _, a, b: a + b,
    np.subtract: lambda _, a, b: a - b,
    np.multiply: lambda _, a, b: a * b,
    np.divide: lambda _, a, b: a.scaled(1 / b.fixed),
    np.matmul: lambda _, a, b: (a @ b).rounded(1),
    np.negative: lambda _, a: -a,
    np.positive: lambda _, a: a,
    np.absolute: lambda tape, a: tape.graph.leaky_relu(a, -1),
    np.maximum: lambda tape, a, b: tape.graph.maximum(a, b),
    np.minimum: lambda tape, a, b: -tape.graph.maximum(-a, -b),
    np.tanh: lambda tape, a: tape.graph.tanh(a),
}
_MOVING_METHODS = (
    "reshape",
    "ravel",
    "flatten",
    "transpose",
    "swapaxes",
    "squeeze",
    "copy",
    "take",
    "repeat",
)
_MOVES = (
    *(np.reshape, np.ravel, np.transpose, np.moveaxis, np.swapaxes, np.squeeze, np.expand_dims, np.copy),
    *(np.take, np.delete, np.flip, np.roll, np.tile, np.repeat, np.atleast_1d),
)
_JOINS = (np.concatenate, np.stack, np.hstack, np.vstack)
_CONVERSIONS = (np.array, np.asarray, np.ascontiguousarray)
_ON_KNOWN_VALUES = (
    *(np.zeros, np.ones, np.full, np.arange, np.linspace, np.eye),
    *(np.unravel_index, np.prod, np.sum, np.where, np.shape),
)
# With the ufuncs and scalar types, these are the library functions that traced code may call. None has a
# state.
FUNCTIONS = (*_MOVES, *_JOINS, *_CONVERSIONS, np.append, np.clip, spaces.flatten, float, *_ON_KNOWN_VALUES)
