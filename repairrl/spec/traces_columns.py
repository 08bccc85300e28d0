"""How the names and values in a user's file map to the specification's variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches

from repairrl.errors import InputError
from repairrl.variables import Value, Variable

Row = tuple[int | str, int, dict[str, Value]]
"""Where a state stands in its file, the number of its episode, and the state."""

_EPISODE_NAMES = ("episode", "episode_id", "episode_index", "ep", "trace", "trace_id")
_STEP_NAMES = ("step", "timestep", "time_step")
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off"), False),
}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")


def _folded(name: str) -> str:
    return name.strip().casefold()


class Columns:
    """The variables that one file must or may have. With `steps`, its rows are steps of episodes."""

    def __init__(
        self, source: str, variables: Sequence[Variable], optional: Collection[str], *, steps: bool = True
    ) -> None:
        self.source = source
        self.variables = {variable.name: variable for variable in variables}
        self.steps = steps
        self._optional = set(optional)

    def error(self, place: int | str, message: str) -> InputError:
        return InputError(f"{self.source}:{place}: {message}")

    def lookup(self, name: str) -> list[Variable]:
        """The variable of this name or, failing that, those that differ from it only in letter case."""
        if name.strip() in self.variables:
            return [self.variables[name.strip()]]
        return [v for v in self.variables.values() if _folded(v.name) == _folded(name)]

    def match(self, place: int | str, names: Sequence[str], *, last: bool = False) -> dict[str, int]:
        """Each variable's position among `names`. The `last` step of an episode may lack all outputs."""
        positions: dict[str, int] = {}
        exact = {name.strip() for name in names}
        for position, name in enumerate(names):
            found = [v.name for v in self.lookup(name) if v.name == name.strip() or v.name not in exact]
            if len(found) > 1:
                raise self.error(
                    place, f"{name!r} could be {' or '.join(found)}. Spell it as the specification does."
                )
            if found and positions.setdefault(found[0], position) != position:
                raise self.error(place, f"the variable {found[0]} is given twice.")
        unanswered = last and self.steps and all(self.variables[name].owner == "env" for name in positions)
        missing = [
            v.name
            for v in self.variables.values()
            if v.name not in positions
            and v.name not in self._optional
            and not (unanswered and v.owner == "sys")
        ]
        unused = [name for position, name in enumerate(names) if position not in positions.values()]
        if missing or not positions:
            raise self.error(place, _lacking(missing or list(self.variables), unused))
        if not self.steps:
            self._refuse_misspelt(place, [name for name in self.variables if name not in positions], unused)
        return {name: positions[name] for name in self.variables if name in positions}

    def _refuse_misspelt(self, place: int | str, absent: Iterable[str], unused: Sequence[str]) -> None:
        """A misspelt output must not pass for one that the shield may choose."""
        for name in absent:
            if get_close_matches(_folded(name), list(map(_folded, unused)), 1, 0.75):
                raise self.error(place, _lacking([name], unused))

    def markers(self, names: Sequence[str]) -> tuple[int | None, int | None]:
        """The positions of the columns that number episodes and steps, where there are any."""
        spare = {_folded(name): i for i, name in enumerate(names) if self.steps and not self.lookup(name)}
        episode, step = (
            next((spare[n] for n in known if n in spare), None) for known in (_EPISODE_NAMES, _STEP_NAMES)
        )
        return episode, step

    def value(self, place: int | str, name: str, given: object) -> Value:
        """The variable's value for a cell's text or a JSON value."""
        variable = self.variables[name]
        text = "" if given is None else str(given).strip()
        if not text:
            raise self.error(place, f"{name} has no value.")
        if variable.kind == "enum":
            names = [str(value) for value in variable.values]
            found = [text] if text in names else [n for n in names if _folded(n) == _folded(text)]
            if len(found) == 1:
                return found[0]
            raise self.error(place, f"{name} is {text!r}, which is not one of {', '.join(names)}.")
        number = whole_number(text)
        if variable.kind == "boolean":
            if number in (0, 1) or _folded(text) in _BOOLEANS:
                return _BOOLEANS.get(_folded(text), number == 1)
            raise self.error(place, f"{name} is {text!r}, which is not true, false, 1 or 0.")
        if isinstance(given, str) and _THOUSANDS.fullmatch(text) and (number or 0) * 1000 in variable.values:
            raise self.error(place, f"{name} is {text!r}, which is ambiguous. Write it with digits alone.")
        if number is None or number not in variable.values:
            low, high = variable.values[0], variable.values[-1]
            raise self.error(place, f"{name} is {text!r}, which is not an integer from {low} to {high}.")
        return number


def whole_number(text: str) -> int | None:
    """The integer that `3`, `3.0`, `3,0` or `3e0` stands for."""
    try:
        return int(text)
    except ValueError:
        pass
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return None
    return int(number) if number.is_finite() and number.adjusted() < 30 and number == int(number) else None


def _lacking(missing: Sequence[str], unused: Sequence[str]) -> str:
    shown = ", ".join(missing[:8]) + (f" and {len(missing) - 8} more" if len(missing) > 8 else "")
    spare = {_folded(name): name.strip() for name in unused}
    hints = [(spare[m], name) for name in missing[:8] for m in get_close_matches(_folded(name), spare, 1)]
    return f"there are no values for {shown}." + "".join(f" Is {a!r} meant to be {b}?" for a, b in hints[:3])


class Episodes:
    """Numbers the episodes: a new one begins where the episode column changes or the step column restarts."""

    def __init__(self, columns: Columns) -> None:
        self.number = 0
        self._columns = columns
        self._label: object = None
        self._first: int | None = None
        self._last: int | None = None
        self._ended: set[object] = set()

    def begin(self) -> None:
        self.number += 1
        self._first = self._last = None

    def labelled(self, place: int, label: object) -> None:
        # A spreadsheet often names a group on its first row only.
        if label == self._label or label in ("", None):
            return
        if label in self._ended:
            raise self._columns.error(
                place, f"episode {label} had ended. Sort the rows by episode, then by step."
            )
        if len(self._ended) < 10_000:
            self._ended.add(self._label)
        self._label = label
        self.begin()

    def counted(self, place: int, text: str) -> None:
        step, last = whole_number(text), self._last
        if step is None:
            raise self._columns.error(place, f"the step is {text!r}, which is not an integer.")
        if last is not None and step != last + 1:
            if step != self._first or step > 1:
                raise self._columns.error(
                    place,
                    f"step {step} follows step {last}. A trace needs every step, in order. If these numbers "
                    "do not count the steps, rename their column.",
                )
            self.begin()
        if self._first is None:
            self._first = step
        self._last = step
