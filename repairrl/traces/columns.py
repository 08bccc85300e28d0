"""How the names and values in a user's file map to the specification's variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from typing import TypeVar

from repairrl.errors import InputError
from repairrl.runtime.readings import nearest
from repairrl.variables import Sensor, Value, Variable

Number = TypeVar("Number")

Place = int | str
"""Where a row stands: the line of a file, or words such as `step 3`."""

_BLANKS = frozenset(("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none"))
_UNIT = re.compile(r"\s*(\(.*\)|\[\D.*\])$")
_NEXT = re.compile(r"(?:next|new)[\W_]*(.+?)\)?|(.+?)(?:[\W_]*next|'|_prime)(\[.*\])?", re.IGNORECASE)
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off"), False),
}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")


def folded(name: str) -> str:
    return name.strip().casefold()


def is_blank(cell: object) -> bool:
    return folded(str(cell)) in _BLANKS


def located(source: str, place: Place) -> str:
    return f"{source}:{place}" if isinstance(place, int) else f"{source}, {place}"


def is_next(name: str) -> bool:
    """Whether a name such as `next_obs` speaks of the step after its own."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|'", name)
    return bool(words) and (
        folded(words[0]) in ("next", "new") or folded(words[-1]) in ("next", "prime", "'")
    )


class Columns:
    """The variables that one file must or may have. With `steps`, its rows are steps of episodes."""

    def __init__(
        self,
        source: str,
        variables: Sequence[Variable],
        optional: Collection[str],
        *,
        steps: bool = True,
        sensors: Sequence[Sensor] = (),
    ) -> None:
        self.source = source
        self._sensors = {sensor.name: sensor for sensor in sensors}
        self.variables = {variable.name: variable for variable in variables}
        self.steps = steps
        self._by_folded_name: dict[str, list[Variable]] = {}
        for variable in variables:
            self._by_folded_name.setdefault(folded(variable.name), []).append(variable)
        self._optional = set(optional)
        self.required = self.variables.keys() - self._optional
        self._outputs_required = any(v.owner == "sys" and v.name not in optional for v in variables)
        self.inputs = [variable.name for variable in variables if variable.owner == "env"]
        self.outputs = {variable.name for variable in variables if variable.owner == "sys"}
        self.absent: list[str] = []

    def error(self, place: Place, message: str) -> InputError:
        return InputError(f"{located(self.source, place)}: {message}")

    def lookup(self, name: str) -> list[Variable]:
        """The variable of this name or, failing that, those that differ in letter case or by a unit."""
        if name.strip() in self.variables:
            return [self.variables[name.strip()]]
        known = self._by_folded_name
        return known.get(folded(name)) or known.get(folded(_UNIT.sub("", name.strip())), [])

    def next_input(self, name: str) -> str | None:
        """The input whose next value a column such as `next_level` holds."""
        parts = _NEXT.fullmatch(name.strip()) if self.steps and not self.lookup(name) else None
        found = self.lookup("".join(parts.groups(""))) if parts else []
        return found[0].name if len(found) == 1 and found[0].owner == "env" else None

    def match_next(self, names: Sequence[str]) -> dict[str, int]:
        """The position of each input's next value, if every input has one."""
        positions = {found: at for at, name in enumerate(names) if (found := self.next_input(name))}
        return positions if len(positions) == len(self.inputs) else {}

    def match(self, place: Place, names: Sequence[str], *, last: bool = False) -> dict[str, int]:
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
        if not unanswered or not self._outputs_required:
            self._note_absent(place, [name for name in self.variables if name not in positions], unused)
        return {name: positions[name] for name in self.variables if name in positions}

    def _note_absent(self, place: Place, absent: Sequence[str], unused: Sequence[str]) -> None:
        """A misspelt output must not pass for one that the shield may choose."""
        for name in absent:
            if get_close_matches(folded(name), list(map(folded, unused)), 1, 0.75):
                raise self.error(place, _lacking([name], unused))
        self.absent = self.absent or list(absent)

    def value(self, place: Place, name: str, given: object) -> Value:
        """The variable's value for a cell's text or a JSON value."""
        variable = self.variables[name]
        text = "" if given is None else str(given).strip()
        if not text:
            raise self.error(place, f"{name} has no value.")
        if variable.kind == "enum":
            names = [str(value) for value in variable.values]
            found = [text] if text in names else [n for n in names if folded(n) == folded(text)]
            if len(found) == 1:
                return found[0]
            raise self.error(place, f"{name} is {text!r}, which is not one of {', '.join(names)}.")
        if variable.kind == "boolean":
            if (holds := truth(text)) is None:
                raise self.error(place, f"{name} is {text!r}, which is not true, false, 1 or 0.")
            return holds
        if variable.kind == "real" or (name in self._sensors and whole_number(text) is None):
            return self._real(place, variable, text)
        number = self._nearest(variable, whole_number(text))
        if isinstance(given, str) and _THOUSANDS.fullmatch(text) and (number or 0) * 1000 in variable.values:
            raise self.error(place, f"{name} is {text!r}, which is ambiguous. Write it with digits alone.")
        if number is None or number not in variable.values:
            raise self.error(place, f"{name} is {text!r}, which is not {variable.expected}.")
        return number

    def _real(self, place: Place, variable: Variable, text: str) -> Value:
        """The number as it was logged, since a law is fitted on numbers and not on their cells."""
        values: Sequence[Value] = variable.values
        if _GROUPED.fullmatch(text) and int(text.replace(",", "")) in values:
            problem = f"{variable.name} is {text!r}, which is ambiguous"
            raise self.error(place, f"{problem}. Write it with a decimal point, or with digits alone.")
        try:
            values.index(number := self._nearest(variable, float(text.replace(",", "."))))
        except ValueError:
            raise self.error(
                place, f"{variable.name} is {text!r}, which is not {variable.expected}."
            ) from None
        return number

    def _nearest(self, variable: Variable, number: Number) -> Number:
        """What a sensor that errs may have put past an end of the range, or between two integers."""
        sensor = self._sensors.get(variable.name)
        return number if sensor is None else nearest(variable, sensor, number)


def truth(text: str) -> bool | None:
    """The Boolean that `True`, `no`, `1` or `0.0e+00` stands for."""
    number = whole_number(text)
    return number == 1 if number in (0, 1) else _BOOLEANS.get(folded(text))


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
    spare = {folded(name): name.strip() for name in unused}
    hints = [(spare[m], name) for name in missing[:8] for m in get_close_matches(folded(name), spare, 1)]
    return f"there are no values for {shown}." + "".join(f" Is {a!r} meant to be {b}?" for a, b in hints[:3])
