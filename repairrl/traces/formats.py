"""The three formats of traces. A file's first lines say which it is, whatever its name."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from repairrl.errors import InputError
from repairrl.traces.columns import Columns, Row
from repairrl.traces.episodes import Episodes, find_markers
from repairrl.variables import Value

_HEAD_LINES = 50
_MOST_SPELLINGS = 1 << 16
_MOST_KNOWN_VALUES = 1 << 17
_MOST_RECORDS = 100
_BATCH_LINES = 256
_COMMENTS = ("#", "%", "//", "```")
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
    """Reads rows that have one list of names. `known` has the state for each `pick` of cells seen lately."""

    def __init__(self, columns: Columns, place: int, names: Sequence[str], *, last: bool = False) -> None:
        self._columns = columns
        positions = columns.match(place, names, last=last)
        self._fields: list[tuple[str, int, dict[Any, Value]]] = [(n, at, {}) for n, at in positions.items()]
        self._outputs = [at for name, at in positions.items() if columns.variables[name].owner == "sys"]
        self.markers = find_markers(columns, names)
        self.pick = itemgetter(*positions.values())
        self.known: dict[object, dict[str, Value]] = {}
        self._most_known = _MOST_KNOWN_VALUES // len(positions)

    def is_header(self, cells: Sequence[str]) -> bool:
        return all(cells[at].strip().casefold() == name.casefold() for name, at, _ in self._fields)

    def recognise(self, cells: Sequence[Any]) -> dict[str, Value] | None:
        """The state, if every cell is spelt in a way that `read` has seen."""
        try:
            state = {name: spellings[cells[at]] for name, at, spellings in self._fields}
        except (KeyError, TypeError):
            return None
        if len(self.known) > self._most_known:
            self.known.clear()
        self.known[self.pick(cells)] = state
        return state

    def read(self, place: int, cells: Sequence[Any]) -> dict[str, Value]:
        unanswered = self._columns.steps and len(self._outputs) < len(self._fields)
        unanswered = unanswered and all(
            cells[at] is None or not str(cells[at]).strip() for at in self._outputs
        )
        state = {}
        for name, at, spellings in self._fields:
            if not (unanswered and at in self._outputs):
                state[name] = self._columns.value(place, name, cells[at])
                if len(spellings) < _MOST_SPELLINGS:
                    spellings[cells[at]] = state[name]
        return state


def _csv(head: list[str], rest: Iterator[str], columns: Columns) -> Iterator[Row]:
    skipped, delimiter, header = _header(head, columns)
    record, width, episodes = _Record(columns, skipped, header), len(header), Episodes(columns)
    known, pick, markers = record.known, record.pick, record.markers
    reader = csv.reader(chain(head[skipped:], rest), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = skipped + reader.line_num
            state = known.get(pick(cells)) or record.recognise(cells) if len(cells) == width else None
            if state is None:
                if _is_no_step(cells, width):
                    continue
                cells = _fitted(cells, width, place, columns)
                if record.is_header(cells):
                    if markers is None or markers.step is None:
                        episodes.begin()
                    continue
                state = record.recognise(cells) or record.read(place, cells)
            if markers:
                episodes.follow(place, markers, cells)
            yield place, episodes.number, state.copy()
    except csv.Error as error:
        raise columns.error(skipped + reader.line_num, f"this is not valid CSV: {error}.") from error


def _is_no_step(cells: list[str], width: int) -> bool:
    """A blank row or a comment. A full row is never a comment: its first cell may be `#1` or `#N/A`."""
    return not "".join(cells).strip() or (len(cells) != width and cells[0].lstrip().startswith(_COMMENTS))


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


def _json(lines: Iterator[str], columns: Columns, opening: str) -> Iterator[Row]:
    episodes = Episodes(columns)
    records: dict[tuple[str, ...], _Record] = {}
    for place, item in _json_steps(lines, columns, opening, episodes):
        if not isinstance(item, dict):
            raise columns.error(place, "each step must be a JSON object with a key for each variable.")
        record, cells = records.get(tuple(item)), tuple(item.values())
        try:
            state = record.known.get(record.pick(cells)) or record.recognise(cells) if record else None
        except TypeError:
            state = None
        if record is None or state is None:
            flat = _flat(item, columns, place)
            names, cells = tuple(flat), tuple(flat.values())
            if len(records) > _MOST_RECORDS:
                records.clear()
            record = records[names] = records.get(names) or _Record(columns, place, names, last=True)
            state = record.recognise(cells) or record.read(place, cells)
        if record.markers:
            episodes.follow(place, record.markers, cells)
        yield place, episodes.number, state.copy()


def _json_steps(
    lines: Iterator[str], columns: Columns, opening: str, episodes: Episodes
) -> Iterator[tuple[int, object]]:
    """Each step with its line. A line or the whole file may be an array: an episode, or a list of them."""
    if opening.startswith("[") and not opening.endswith("]"):
        lines = iter(["".join(lines)])
    first = 1
    while batch := list(islice(lines, _BATCH_LINES if opening.startswith("{") else 1)):
        if items := _objects(batch):
            yield from enumerate(items, start=first)
        else:
            for place, line in enumerate(batch, start=first):
                if not _is_empty(line) or "\n" in line.strip():
                    yield from ((place, step) for step in _steps(_json_value(line, place, columns), episodes))
        first += len(batch)


def _objects(lines: list[str]) -> list[object] | None:
    """Each line's object, if each has one. Parsing many lines in one call takes half the time."""
    try:
        items: list[object] = json.loads(f"[{','.join(lines)}]")
    except (ValueError, RecursionError):
        return None
    return items if len(items) == len(lines) and set(map(type, items)) == {dict} else None


def _json_value(text: str, place: int, columns: Columns) -> object:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = place + min(error.lineno, len(text.splitlines())) - 1
        raise columns.error(
            where, f"this is not valid JSON: {error.msg}. Write one object a line."
        ) from error
    except (ValueError, RecursionError) as error:
        raise columns.error(place, f"this JSON cannot be read: {error}.") from error


def _steps(item: object, episodes: Episodes) -> Iterator[object]:
    if not isinstance(item, list):
        yield item
        return
    for steps in item if all(isinstance(steps, list) for steps in item) else [item]:
        episodes.begin()
        yield from steps


def _flat(item: Mapping[str, Any], columns: Columns, place: int) -> dict[str, Any]:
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
    return flat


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
