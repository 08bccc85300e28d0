"""Variables and their values: the vocabulary that specifications, traces and shields share."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, overload

Value = bool | int | float | str
"""A Boolean, an integer, the lower edge of a real variable's cell, or the name of an enum's value."""

State = Mapping[str, Value]
"""One step: a value for each variable, by name."""

Owner = Literal["env", "sys", "aux"]
Side = Literal["assumption", "guarantee"]

BOOLEAN = (False, True)

# Decimals of this many digits survive the trip through a float, so an edge means the same in both forms.
_EXACT_DIGITS = 15
_NARROW_FLOATS = {"float32": "f", "float16": "e"}


def exact(number: float) -> Fraction:
    """The decimal that a number is printed as: one tenth for `0.1`, not the binary fraction beside it."""
    return Fraction(repr(number))


def plain(label: Any) -> Any:
    """A NumPy, torch or JAX number, or an array of one, as Python's own. Any other label stays as it is.

    A float32 or float16 becomes the decimal that it is printed as: 0.7, and not 0.699999988.
    """
    if type(label).__name__ == "float32":  # The commonest by far, and NumPy finds its digits sooner.
        return float(str(label))
    if not hasattr(label, "tolist"):
        return label
    number = label.tolist()
    while isinstance(number, list) and len(number) == 1:
        number = number[0]
    code = _NARROW_FLOATS.get(str(getattr(label, "dtype", "")).rpartition(".")[2])
    if code is None or not isinstance(number, float):
        return number
    decimals = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return next((decimal for decimal in decimals if _rounded(decimal, code) == number), number)


def _rounded(number: float, code: str) -> float:
    try:
        return float(struct.unpack(code, struct.pack(code, number))[0])
    except OverflowError:
        return math.nan


class Grid(Sequence[float]):
    """The cells of a real variable. As a sequence, it lists their lower edges.

    A cell holds its lower edge and not its upper one, but the last cell ends at `high` and holds it. `in` and
    `index` take any number of a cell. A float counts as the decimal that it is printed as.
    """

    __slots__ = ("_count", "_first", "_scale", "_step", "high", "low", "width")

    def __init__(self, low: float, high: float, width: float) -> None:
        self.low, self.high, self.width = float(low), float(high), float(width)
        if not (-math.inf < self.low < self.high < math.inf and 0 < self.width < math.inf):
            raise ValueError("it needs low < high, and a width above 0")
        first, last, step = exact(self.low), exact(self.high), exact(self.width)
        self._scale = 1
        while (first * self._scale).denominator > 1 or (step * self._scale).denominator > 1:
            self._scale *= 10
        if max(-first, last) * self._scale >= 10**_EXACT_DIGITS:
            raise ValueError(f"the edges of its cells would have more than {_EXACT_DIGITS} digits")
        self._first, self._step = int(first * self._scale), int(step * self._scale)
        self._count = math.ceil((last - first) / step)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, position: int) -> float: ...
    @overload
    def __getitem__(self, position: slice) -> list[float]: ...
    def __getitem__(self, position: int | slice) -> float | list[float]:
        if isinstance(position, slice):
            return [self[each] for each in range(self._count)[position]]
        return (self._first + range(self._count)[position] * self._step) / self._scale

    def __contains__(self, value: object) -> bool:
        number = value if type(value) is float else plain(value)
        if not isinstance(number, int | float) or isinstance(number, bool):
            return False
        return self.low <= number <= self.high or self._is_end(number)

    def _is_end(self, number: float) -> bool:
        """Whether it is what `float()` makes of a float32 observation at an end of the range."""
        return number in (_rounded(self.low, "f"), _rounded(self.high, "f"))

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """The position of the cell that holds a number. Raises `ValueError` if none does."""
        value = value if type(value) is float else plain(value)
        if not self.low <= value <= self.high:
            if not self._is_end(value):
                raise ValueError(f"{value!r} is outside {self}")
            value = min(max(value, self.low), self.high)
        # The quotient can be one off, so the edges themselves decide.
        position = int((value - self.low) / self.width + 0.5)
        if value < (self._first + position * self._step) / self._scale:
            position -= 1
        return position if position < self._count else self._count - 1

    @property
    def whole_numbers(self) -> tuple[int, int, int]:
        """`first`, `step` and `scale`, such that cell k starts at `(first + k * step) / scale`."""
        return self._first, self._step, self._scale

    def span(self, position: int) -> tuple[Fraction, Fraction]:
        """The exact edges of a cell."""
        lower = Fraction(self._first + position * self._step, self._scale)
        return lower, min(lower + Fraction(self._step, self._scale), exact(self.high))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.low, self.high, self.width))

    def __reduce__(self) -> tuple[type[Grid], tuple[float, float, float]]:
        return Grid, (self.low, self.high, self.width)

    def __repr__(self) -> str:
        low, high, width = (repr(n).removesuffix(".0") for n in (self.low, self.high, self.width))
        return f"Real({low}..{high}, {width})"


class Continuum(Grid):
    """The range of a real variable that has no cells. As a grid, all of it is one."""

    __slots__ = ()

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high, self.width = float(low), float(high), float(high - low)
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError("it needs low < high")
        first, last = exact(self.low), exact(self.high)
        self._scale = math.lcm(first.denominator, last.denominator)
        self._first, self._step, self._count = int(first * self._scale), int((last - first) * self._scale), 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Continuum, (self.low, self.high)

    def __repr__(self) -> str:
        return f"{super().__repr__().rpartition(',')[0]})"


Domain = range | Grid | tuple[bool, ...] | tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Variable:
    """A scalar variable. An array's cells are separate variables, named `a[0]`, `a[1]` and so on.

    Attributes:
        name: Its name in the specification, and in labels.
        owner: "env" for an input, "sys" for an output, and "aux" for what the shield remembers.
        values: Its values in order: `(False, True)`, a `range`, an enum's names, or the lower edges of a real
            variable's cells. A value's code in a shield is its position.
    """

    name: str
    owner: Owner
    values: Domain

    @property
    def kind(self) -> Literal["boolean", "integer", "real", "enum"]:
        """Which sort of values it takes."""
        if isinstance(self.values, tuple):
            return "boolean" if isinstance(self.values[0], bool) else "enum"
        return "integer" if isinstance(self.values, range) else "real"

    @property
    def bits(self) -> int:
        """How many bits its codes take."""
        return max(1, (len(self.values) - 1).bit_length())

    @property
    def expected(self) -> str:
        """What a value must be, in words that complete "it is not ..."."""
        values = self.values
        if isinstance(values, Grid):
            return f"a number from {values.low:.15g} to {values.high:.15g}"
        if isinstance(values, range):
            return f"an integer from {values[0]} to {values[-1]}"
        return "a Boolean" if self.kind == "boolean" else "one of " + ", ".join(map(format_value, values))

    def clipped(self, label: Any) -> Any:
        """Bring a label into the range of an integer or a real variable.

        Args:
            label: Any value.

        Returns:
            The nearer end of the range for a number beyond it. Any other label, NaN too, stays as it is.
        """
        values = self.values
        if isinstance(values, tuple):
            return label
        low, high = (values.low, values.high) if isinstance(values, Grid) else (values[0], values[-1])
        try:
            number = plain(label)
            if isinstance(values, Grid) and number in values:
                return label
            return low if number < low else high if number > high else label
        except (TypeError, ValueError):
            return label

    def to_json(self) -> dict[str, Any]:
        """The variable as a shield file holds it."""
        values: Any = self.values
        if isinstance(values, Grid):
            values = {"from": values.low, "to": values.high, "width": values.width}
        elif isinstance(values, range):
            values = {"from": values[0], "to": values[-1]}
        return {"name": self.name, "owner": self.owner, "values": values}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Variable:
        """Read a variable back.

        Args:
            record: What `to_json` gave.

        Returns:
            The variable.
        """
        values = record["values"]
        if not isinstance(values, dict):
            values = tuple(values)
        elif "width" in values:
            values = Grid(values["from"], values["to"], values["width"])
        else:
            values = range(values["from"], values["to"] + 1)
        return cls(record["name"], record["owner"], values)


@dataclass(frozen=True, slots=True)
class Sensor:
    """How the readings of one input may err.

    Attributes:
        name: The input.
        noise: The most by which a reading differs from the truth, in the input's own units.
        outliers: Whether a reading may now and then be anything.
        sticks: Whether a reading may stay as it was while the truth moves on.
    """

    name: str
    noise: float = 0
    outliers: bool = False
    sticks: bool = False

    def reach(self, variable: Variable) -> int:
        """Count the noise in codes. An integer's reading is rounded.

        Args:
            variable: The input that it reads.

        Returns:
            By how many codes the truth may differ from the reading.
        """
        if isinstance(variable.values, Grid):
            return math.ceil(exact(self.noise) / exact(variable.values.width))
        return math.floor(self.noise + 0.5)


@dataclass(frozen=True, slots=True)
class Window:
    """The last steps of an episode: all that a repair needs to know of a trace.

    Attributes:
        step: The position of the last state in its episode, from 0.
        states: Three states, or fewer at an episode's start, oldest first, with the values of auxiliary
            variables. The last one holds only inputs if no action was taken.
    """

    step: int
    states: tuple[State, ...]


def format_value(value: Value) -> str:
    """The value as Spectra spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
