"""What a policy sees in each state: the user's `observe`, evaluated on points and on boxes."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.transitions import Flags, Integers
from repairrl.runtime.labels import suggestion
from repairrl.variables import Grid, Value, Variable
from repairrl.verify.network import Floats

Observe = str | Sequence[str | float | tuple[float, float]]
Interval = tuple[Any, Any]

# The most that a float32 sine or cosine is taken to be off.
_WAVE_ERROR = 1e-6


@dataclass(frozen=True)
class _Term:
    """A node of a formula: an operator on `parts`, the coordinate `axis`, or the constant `number`."""

    operator: str = ""
    parts: tuple[_Term, ...] = ()
    axis: int | None = None
    number: float = 0.0

    @property
    def axes(self) -> set[int]:
        return {axis for part in self.parts for axis in part.axes} if self.axis is None else {self.axis}


class Observer:
    """A state has a coordinate for each of the shield's inputs, and then one for each `any(low, high)`.

    The coordinate of a Boolean is 0 or 1, and that of an enum is the place of its value.
    """

    def __init__(self, observe: Observe, variables: Sequence[Variable]) -> None:
        self.variables = tuple(variables)
        self._free: list[tuple[float, float]] = []
        self._terms = [self._term(node) for node in _entries(observe)]
        self._edges = [_edges(variable) for variable in variables]
        self._extremes = [_extremes(variable) for variable in variables]
        self._whole: list[int] = []
        self._number_axes()

    def _number_axes(self) -> None:
        real = [isinstance(variable.values, Grid) for variable in self.variables] + [True] * len(self._free)
        read = {axis for term in self._terms for axis in term.axes}
        self._real = np.array(real)
        # The coordinates along which cutting a cell tells more.
        self.continuous = [axis for axis, is_real in enumerate(real) if is_real and axis in read]

    def __len__(self) -> int:
        return len(self._terms)

    @property
    def ranges(self) -> tuple[Floats, Floats]:
        """The least and the greatest value of each formula, over all states."""
        last = np.array([[len(variable.values) - 1] for variable in self.variables])
        low, high = self._evaluate(*self.box(0 * last, last), lambda interval: interval)
        return low[0], high[0]

    @property
    def known(self) -> Flags:
        """Which formulas have no `any`."""
        return np.array([max(term.axes, default=0) < len(self.variables) for term in self._terms])

    @property
    def scales(self) -> bool:
        """Whether some formula scales or shifts a value."""
        return any(term.operator in ("Mult", "Div", "Add", "Sub") for term in self._terms)

    def stack(self, depth: int, size: int, frames: int) -> None:
        """Keep the newest `frames` of a stack. Only the very newest shows the present state.

        An earlier frame may be any observation. A formula for it stands only if it is about other things than
        the newest frame's, such as a variable for the level one step ago.
        """
        self._terms = (self._terms * (depth if len(self) == size else 1))[-frames * size :]
        low, high = self.ranges
        present = {axis for term in self._terms[-size:] for axis in term.axes}
        for place, term in enumerate(self._terms[:-size]):
            if term.axes & present:
                ends = low[place % size - size], high[place % size - size]
                if not np.isfinite(ends).all():
                    raise InputError("observe divides by zero or overflows in a cell.")
                self._terms[place] = self._new_axis(*ends)
        self._number_axes()

    def keep_whole(self, place: int) -> bool:
        """Let an `any` for this input take only whole numbers. False if the input varies continuously."""
        term, count = self._terms[place], len(self.variables)
        if term.axis is None or term.axis < count:
            return not self._reads_reals(term)
        low, high = self._free[term.axis - count]
        if math.ceil(low) <= high:
            self._free[term.axis - count] = math.ceil(low), math.floor(high)
            self._whole.append(term.axis)
        return math.ceil(low) <= high

    def _reads_reals(self, term: _Term) -> bool:
        if term.operator in _COMPARISONS:
            return False
        return any(map(self._reads_reals, term.parts)) if term.axis is None else bool(self._real[term.axis])

    def box(self, first: Integers, last: Integers) -> tuple[Floats, Floats]:
        """The corners of the states from one cell to another. The codes have a row for each variable."""
        lower = [edges[0][codes] for edges, codes in zip(self._edges, first, strict=True)]
        upper = [edges[1][codes] for edges, codes in zip(self._edges, last, strict=True)]
        free = np.broadcast_to(
            np.reshape(self._free, (-1, 2)).T[:, None], (2, len(first[0]), len(self._free))
        )
        return np.column_stack([*lower, free[0]]), np.column_stack([*upper, free[1]])

    def inside(self, states: Floats, codes: Integers) -> Floats:
        """The nearest states that are in these cells, as float32 if the cell holds one."""
        lower, upper = self.box(codes, codes)
        for axis, (least, most) in enumerate(self._extremes):
            lower[:, axis], upper[:, axis] = least[codes[axis]], most[codes[axis]]
        single = np.clip(states.astype("f").astype(float), lower, upper)
        single[:, self._whole] = single[:, self._whole].round()
        return np.asarray(single)

    def labels(self, state: Floats) -> dict[str, Value]:
        """One state as the shield takes it."""
        return {
            v.name: x if v.kind == "real" else int(x) if v.kind == "integer" else v.values[int(x)]
            for v, x in zip(self.variables, state.tolist(), strict=False)
        }

    def at(self, states: Floats) -> Floats:
        """The float32 observation of each state."""
        return self._evaluate(states, states, lambda interval: interval)[0].astype("f").astype(float)

    def around(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """A box around the observations of each box of states, made in float32 or in float64."""
        # A float32 is in the cell of the decimal that it prints as. A label may also be worked out from the
        # observation, and so be one more rounding away from the state.
        slack = self._real * 2.0**-22
        lower, upper = lower - np.abs(lower) * slack, upper + np.abs(upper) * slack
        upper[:, self._whole] = np.floor(upper[:, self._whole])
        lower[:, self._whole] = np.minimum(np.ceil(lower[:, self._whole]), upper[:, self._whole])
        return self._evaluate(lower, upper, lambda interval: (_down(interval[0]), -_down(-interval[1])))

    def hardest_axis(self, lower: Floats, upper: Floats, blame: Floats) -> Integers:
        """For each box, the continuous coordinate behind most of the `blame` of the network's inputs."""
        middle, widths = (lower + upper) / 2, []
        for axis in self.continuous:
            along = np.arange(lower.shape[1]) == axis
            ends = np.where(along, lower, middle), np.where(along, upper, middle)
            low, high = self.around(*ends)
            widths.append(high - low)
        shares = np.array(widths) / (np.sum(widths, axis=0) + 1e-300)
        worst = np.nan_to_num(shares * (blame + 1e-300)).sum(axis=2).argmax(axis=0)
        return np.asarray(np.take(self.continuous, worst))

    def _evaluate(
        self, lower: Floats, upper: Floats, rounded: Callable[[Interval], Interval]
    ) -> tuple[Floats, Floats]:
        def value(term: _Term) -> Interval:
            if term.axis is not None:
                return rounded((lower[:, term.axis], upper[:, term.axis]))
            if not term.operator:
                return rounded((np.float64(term.number),) * 2)
            low, high = _OPERATORS[term.operator](*map(value, term.parts))
            error = _WAVE_ERROR if term.operator in ("sin", "cos") and lower is not upper else 0
            return rounded((low - error, high + error))

        with np.errstate(all="ignore"):
            ends = np.array([[np.broadcast_to(end, len(lower)) for end in value(t)] for t in self._terms])
        return np.ascontiguousarray(ends[:, 0].T, float), np.ascontiguousarray(ends[:, 1].T, float)

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e38:
                return _Term(number=float(number))
            case ast.Name() | ast.Subscript():
                return self._named(ast.unparse(node))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return _Term(
                    "Sub" if isinstance(node.op, ast.USub) else "Add", (_Term(), self._term(node.operand))
                )
            case ast.BinOp() if (operator := type(node.op).__name__) in _OPERATORS:
                return _Term(operator, (self._term(node.left), self._term(node.right)))
            case ast.Compare(ops=[op], comparators=[right]) if type(op).__name__ in _OPERATORS:
                return _Term(type(op).__name__, (self._term(node.left), self._compared(node.left, right)))
            case ast.Call(func=ast.Name(id="any"), args=[low, high], keywords=[]):
                return self._any(self._term(low), self._term(high), ast.unparse(node))
            case ast.Call(func=ast.Name(id=name), keywords=[]) if _FUNCTIONS.get(name) == len(node.args):
                return _Term(name, tuple(map(self._term, node.args)))
        raise InputError(
            f"observe cannot take '{ast.unparse(node)}'. It takes env variables, numbers, + - * /, one "
            "comparison, abs(x), min(x, y), max(x, y), clip(x, low, high), sin(x), cos(x) and any(low, high)."
        )

    def _named(self, name: str) -> _Term:
        names = [variable.name for variable in self.variables]
        if name in names:
            return _Term(axis=names.index(name))
        if name in _CONSTANTS:
            return _Term(number=_CONSTANTS[name])
        hint = f" Did you mean {close}?" if (close := suggestion(name, names)) else ""
        raise InputError(
            f"observe names {name}, but the shield's env variables are {', '.join(names)}.{hint} "
            "For an input that the shield does not know, write any(low, high)."
        )

    def _compared(self, left: ast.expr, right: ast.expr) -> _Term:
        """An enum is compared with the name of a value."""
        name = right.value if isinstance(right, ast.Constant) else ast.unparse(right)
        for variable in self.variables:
            if variable.kind == "enum" and variable.name == ast.unparse(left) and isinstance(name, str):
                values: Sequence[Value] = variable.values
                if name not in values:
                    raise InputError(
                        f"observe compares {variable.name} with {name}, not {variable.expected}."
                    )
                return _Term(number=values.index(name))
        return self._term(right)

    def _any(self, low: _Term, high: _Term, text: str) -> _Term:
        ends = None if low.axes or high.axes else (_constant(low), _constant(high))
        if ends is None or not -math.inf < ends[0] <= ends[1] < math.inf:
            raise InputError(f"In observe, {text} needs two finite numbers, the lower one first.")
        return self._new_axis(*ends)

    def _new_axis(self, low: float, high: float) -> _Term:
        self._free.append((low, high))
        return _Term(axis=len(self.variables) + len(self._free) - 1)


def _entries(observe: object) -> list[ast.expr]:
    if not isinstance(observe, str | list | tuple):
        raise InputError(
            "observe must list the network's inputs in order, as in ['height / 12', 'speed'], "
            f"and cannot be a {type(observe).__name__}."
        )
    entries: list[ast.expr] = []
    for entry in [observe] if isinstance(observe, str) else observe:
        is_range = isinstance(entry, tuple | list) and len(entry) == 2
        text = "any({}, {})".format(*entry) if is_range else str(entry).strip()
        try:
            node = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            hint = " Compare with ==." if "=" in text else ""
            raise InputError(f"observe has {text[:80]!r}, which is not a formula.{hint}") from None
        entries += node.elts if isinstance(node, ast.Tuple | ast.List) else [node]
    return entries


def _edges(variable: Variable) -> tuple[Floats, Floats]:
    """The least and the greatest coordinate of each code."""
    values = variable.values
    if isinstance(values, Grid):
        edges = np.array([*values, values.high])
        return edges[:-1], edges[1:]
    coordinates = np.array(values if isinstance(values, range) else range(len(values)), dtype=float)
    return coordinates, coordinates


def _extremes(variable: Variable) -> tuple[Floats, Floats]:
    """The least and the greatest float32 of each cell, as the decimals that they print as and count as.

    Any float32 between the two is in the cell too. A cell that holds none has its lower edge.
    """
    lower, upper = _edges(variable)
    if not isinstance(variable.values, Grid):
        return lower, upper

    def printed(values: Any) -> Floats:
        return np.asarray(values.astype(str).astype(float))

    upper = np.append(np.nextafter(upper[:-1], -np.inf), upper[-1])  # An upper edge is in the next cell.
    least, most = lower.astype("f"), upper.astype("f")
    low = printed(np.where(printed(least) < lower, np.nextafter(least, np.float32(np.inf)), least))
    high = printed(np.where(printed(most) > upper, np.nextafter(most, np.float32(-np.inf)), most))
    return np.where(low <= high, low, lower), np.where(low <= high, high, lower)


def _constant(term: _Term) -> float:
    if not term.operator:
        return term.number
    with np.errstate(all="ignore"):
        return float(_OPERATORS[term.operator](*((np.float64(_constant(p)),) * 2 for p in term.parts))[0])


def _down(values: Floats) -> Floats:
    """The greatest float32 that is not above each value."""
    single = np.asarray(values).astype("f")
    return np.where(single > values, np.nextafter(single, np.float32(-np.inf)), single).astype(float)


def _hull(*values: Floats) -> Interval:
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def _divide(a: Interval, b: Interval) -> Interval:
    low, high = _hull(*(x / y for x in a for y in b))
    through_zero = (b[0] <= 0) & (b[1] >= 0)
    return np.where(through_zero, -np.inf, low), np.where(through_zero, np.inf, high)


def _wave(a: Interval, wave: Callable[[Floats], Floats], peak: float) -> Interval:
    """Between its ends, a wave has no extreme but its peaks and troughs."""

    def passes(place: float) -> Floats:
        start, end = ((x - place) / math.tau for x in a)
        has_one: Floats = (a[0] < a[1]) & (np.ceil(start - 1e-9) <= end + 1e-9)
        return has_one

    low, high = _hull(wave(a[0]), wave(a[1]))
    return np.where(passes(peak + math.pi), -1.0, low), np.where(passes(peak), 1.0, high)


def _less(a: Interval, b: Interval) -> Interval:
    return (a[1] < b[0]) * 1.0, (a[0] < b[1]) * 1.0


def _equal(a: Interval, b: Interval) -> Interval:
    return ((a[1] <= b[0]) & (b[1] <= a[0])) * 1.0, ((a[0] <= b[1]) & (b[0] <= a[1])) * 1.0


def _not(a: Interval) -> Interval:
    return 1 - a[1], 1 - a[0]


_CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0}
_COMPARISONS = ("Eq", "NotEq", "Lt", "Gt", "LtE", "GtE")
_FUNCTIONS = {"abs": 1, "sin": 1, "cos": 1, "min": 2, "max": 2, "clip": 3}
_OPERATORS: dict[str, Callable[..., Interval]] = {
    "Add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "Sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "Mult": lambda a, b: _hull(*(x * y for x in a for y in b)),
    "Div": _divide,
    "Eq": _equal,
    "NotEq": lambda a, b: _not(_equal(a, b)),
    "Lt": _less,
    "Gt": lambda a, b: _less(b, a),
    "LtE": lambda a, b: _not(_less(b, a)),
    "GtE": lambda a, b: _not(_less(a, b)),
    "abs": lambda a: (np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])),
    "min": lambda a, b: (np.minimum(a[0], b[0]), np.minimum(a[1], b[1])),
    "max": lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
    "clip": lambda a, low, high: _OPERATORS["min"](_OPERATORS["max"](a, low), high),
    "sin": lambda a: _wave(a, np.sin, math.pi / 2),
    "cos": lambda a: _wave(a, np.cos, 0),
}
