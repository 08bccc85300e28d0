"""The three formats of traces. A file's first lines say which it is, whatever its name."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from repairrl.errors import InputError
from repairrl.spec.traces_columns import Columns, Episodes, Row
from repairrl.variables import Value

_HEAD_LINES = 50
_MOST_SPELLINGS = 1 << 16
_COMMENTS = ("#", "%", "//")
_FACT = re.compile(r"\s*(not_)?holds_at\s*\(\s*([^\s,]+)\s*,\s*(\d{1,9})\s*(?:,\s*([^\s,()]+)\s*)?\)\s*\.?")


def parse(lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    head: list[str] = []
    opening = ""
    for line in lines:
        head.append(line)
        if not _is_empty(line):
            opening = line.strip()
            break
    if not opening:
        return iter(())
    if "\0" in opening:
        raise InputError(f"{columns.source}: the file is not UTF-8 text. Save it as UTF-8.")
    if opening.startswith(("{", "[")):
        return _json(chain(head, lines), columns, opening)
    if re.match(r"(not_)?holds_at\s*\(", opening):
        return _facts(chain(head, lines), columns)
    return _csv([*head, *islice(lines, _HEAD_LINES)], lines, columns)


def _is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(_COMMENTS)


class _Record:
    """Reads rows that have one list of names."""

    def __init__(self, columns: Columns, place: int, names: Sequence[str], *, last: bool = False) -> None:
        self._columns = columns
        positions = columns.match(place, names, last=last)
        self.fields: list[tuple[str, int, dict[Any, Value]]] = [
            (name, at, {}) for name, at in positions.items()
        ]
        self._outputs = [at for name, at in positions.items() if columns.variables[name].owner == "sys"]
        self.episode, self.step = columns.markers(names)

    def read(self, place: int, cells: Sequence[Any]) -> dict[str, Value]:
        """The slow way, which teaches `fields` each new spelling."""
        unanswered = self._columns.steps and len(self._outputs) < len(self.fields)
        unanswered = unanswered and all(
            cells[at] is None or not str(cells[at]).strip() for at in self._outputs
        )
        state = {}
        for name, at, spellings in self.fields:
            if not (unanswered and at in self._outputs):
                state[name] = self._columns.value(place, name, cells[at])
                if len(spellings) < _MOST_SPELLINGS and isinstance(cells[at], str | int | float):
                    spellings[cells[at]] = state[name]
        return state


def _csv(head: list[str], rest: Iterator[str], columns: Columns) -> Iterator[Row]:
    skipped, delimiter, header = _header(head, columns)
    record = _Record(columns, skipped, header)
    fields, width, episodes = record.fields, len(header), Episodes(columns)
    reader = csv.reader(chain(head[skipped:], rest), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = skipped + reader.line_num
            try:
                state = {name: spellings[cells[at]] for name, at, spellings in fields}
            except LookupError:
                state = None
            if state is None or len(cells) != width or cells[0].startswith(_COMMENTS):
                if _is_empty("".join(cells)):
                    continue
                cells = _fitted(cells, width, place, columns)
                if all(cells[at].strip().casefold() == name.casefold() for name, at, _ in fields):
                    episodes.begin()
                    continue
                state = record.read(place, cells)
            if record.episode is not None:
                episodes.labelled(place, cells[record.episode].strip())
            if record.step is not None:
                episodes.counted(place, cells[record.step])
            yield place, episodes.number, state
    except csv.Error as error:
        raise columns.error(skipped + reader.line_num, f"this is not valid CSV: {error}.") from error


def _fitted(cells: list[str], width: int, place: int, columns: Columns) -> list[str]:
    if any(cell.strip() for cell in cells[width:]):
        raise columns.error(place, f"this row has {len(cells)} cells, and the header {width}.")
    return cells + [""] * (width - len(cells))


def _header(head: Sequence[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The number, the delimiter and the cells of the line that names most variables."""
    best: tuple[int, int, str, list[str]] = (0, 0, ",", [])
    for number, line in enumerate(head, start=1):
        for delimiter in ",;\t| ":
            try:
                cells = next(csv.reader([line.lstrip("#%")], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            known = {variable.name for cell in cells for variable in columns.lookup(cell)}
            # A title may mention variables too, but a header's cells are not words of a sentence.
            score = 2 * len(known) - (delimiter == " ")
            if score > best[0]:
                best = (score, number, delimiter, cells)
    if not best[0]:
        names = ", ".join(islice(columns.variables, 8))
        raise InputError(f"{columns.source}: no header line names the specification's variables ({names}).")
    return best[1:]


def _json(lines: Iterable[str], columns: Columns, opening: str) -> Iterator[Row]:
    episodes = Episodes(columns)
    records: dict[tuple[str, ...], _Record] = {}
    for place, item in _json_items(lines, columns, opening, episodes):
        if not isinstance(item, dict):
            raise columns.error(place, "each step must be a JSON object with a key for each variable.")
        if not {dict, list}.isdisjoint(map(type, item.values())):
            item = dict(_flat(item, columns, place))
        names, cells = tuple(item), list(item.values())
        record = records.get(names)
        if record is None:
            if len(records) > 100:
                records.clear()
            record = records[names] = _Record(columns, place, names, last=True)
        try:
            state = {name: spellings[cells[at]] for name, at, spellings in record.fields}
        except LookupError:
            state = record.read(place, cells)
        if record.episode is not None:
            episodes.labelled(place, cells[record.episode])
        if record.step is not None:
            episodes.counted(place, str(cells[record.step]))
        yield place, episodes.number, state


def _json_items(
    lines: Iterable[str], columns: Columns, opening: str, episodes: Episodes
) -> Iterator[tuple[int, object]]:
    """Each step's JSON value: a line's, or an element of the one array that the file holds."""
    numbered: Iterable[tuple[int, str]] = enumerate(lines, start=1)
    if opening.startswith("[") and not opening.endswith("]"):
        numbered = [(1, "".join(lines))]
    for place, line in numbered:
        try:
            item = json.loads(line)
        except json.JSONDecodeError as error:
            if _is_empty(line):
                continue
            where = place + min(error.lineno, len(line.splitlines())) - 1
            raise columns.error(
                where, f"this is not valid JSON: {error.msg}. Write one object a line."
            ) from error
        except (ValueError, RecursionError) as error:
            raise columns.error(place, f"this JSON cannot be read: {error}.") from error
        if isinstance(item, list):
            for steps in item if all(isinstance(steps, list) for steps in item) else [item]:
                episodes.begin()
                yield from ((place, step) for step in steps)
        else:
            yield place, item


def _flat(item: Mapping[str, Any], columns: Columns, place: int) -> Iterable[tuple[str, Any]]:
    """Arrays spread over `a[0]` and `a[1]`, and the variables in nested objects brought to the top."""
    flat: dict[str, Any] = {}
    pending = [(key, value, True) for key, value in item.items()]
    for key, value, top in pending:
        if isinstance(value, dict):
            pending += [(inner, part, False) for inner, part in value.items()]
        elif isinstance(value, list):
            pending += [(f"{key}[{index}]", part, False) for index, part in enumerate(value)]
        elif (top or columns.lookup(key)) and flat.setdefault(key, value) != value:
            raise columns.error(place, f"{key} is given twice, with different values.")
    return flat.items()


def _facts(lines: Iterable[str], columns: Columns) -> Iterator[Row]:
    """Facts come in any order, so this format alone is read whole."""
    traces: dict[str, dict[int, tuple[int, dict[str, bool]]]] = {}
    for place, line in enumerate(lines, start=1):
        text, position = "" if _is_empty(line) else line.partition("%")[0].rstrip(), 0
        while position < len(text):
            fact = _FACT.match(text, position)
            if fact is None:
                example = "holds_at(variable,step,trace)."
                raise columns.error(place, f"{text[position:].strip()[:60]!r} is not a fact like {example}")
            negated, name, step, trace = fact.groups()
            _, values = traces.setdefault(trace, {}).setdefault(int(step), (place, {}))
            if values.setdefault(name, not negated) == bool(negated):
                raise columns.error(place, f"{name} both holds and does not hold at step {step}.")
            position = fact.end()
    for number, steps in enumerate(traces.values()):
        for expected, step in enumerate(sorted(steps)):
            place, values = steps[step]
            if step != expected:
                raise columns.error(
                    place, f"this trace has facts for step {step}, but none for step {expected}."
                )
            where, cells = f"{place}: step {step}", list(values.values())
            positions = columns.match(where, list(values), last=step == len(steps) - 1)
            yield (
                where,
                number,
                {name: columns.value(where, name, cells[at]) for name, at in positions.items()},
            )
