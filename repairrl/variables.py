"""Variables and their values: the vocabulary that specifications, traces and shields share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Value = bool | int | str
"""A Boolean, an integer, or the name of an enum's value."""

State = Mapping[str, Value]
"""One step: a value for each variable, by name."""

Owner = Literal["env", "sys", "aux"]
Side = Literal["assumption", "guarantee"]

BOOLEAN = (False, True)


@dataclass(frozen=True, slots=True)
class Variable:
    """A scalar variable. An array's cells are separate variables, named `a[0]`, `a[1]` and so on.

    `values` is `BOOLEAN`, a `range` or an enum's names. A value's code in a decision diagram is its position.
    """

    name: str
    owner: Owner
    values: range | tuple[bool, ...] | tuple[str, ...]

    @property
    def kind(self) -> Literal["boolean", "integer", "enum"]:
        if isinstance(self.values, range):
            return "integer"
        return "boolean" if isinstance(self.values[0], bool) else "enum"

    @property
    def bits(self) -> int:
        return max(1, (len(self.values) - 1).bit_length())


@dataclass(frozen=True, slots=True)
class Window:
    """The last steps of an episode, oldest first: all that a repair needs to know of a trace.

    It holds three states, or fewer at an episode's start, with the values of auxiliary variables. `step` is
    the position of the last one in its episode, from 0. That one holds only inputs if no action was taken.
    """

    step: int
    states: tuple[State, ...]


def format_value(value: Value) -> str:
    """The value as Spectra spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)
