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
from repairrl.traces.columns import MISSING, Columns, Row
from repairrl.traces.episodes import Episodes, find_markers, is_flag, is_marker, read_flag
from repairrl.variables import Value

_HEAD_LINES = 50
_MOST_SPELLINGS = 1 << 16
_MOST_KNOWN_VALUES = 1 << 17
_MOST_RECORDS = 100
_BATCH_LINES = 256
_NESTED = frozenset((dict, list))
_COMMENTS = ("#", "%", "//", "```")
_COMMENT_OPENINGS = frozenset("#%/` \t")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)")
_JSON_OPENING = re.compile(r"""[\s\[]*(\{\s*(["'}]|\w+:.*\}$|$)|\]|$)""")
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
    if opening.startswith(("{", "[")) and _JSON_OPENING.match(opening):
        return _json(chain(head, lines), columns, opening)
    if re.match(r"(not_)?holds_at\s*\(", opening):
        return _facts(chain(head, lines), columns)
    return _csv([*head, *islice(lines, _HEAD_LINES)], lines, columns)


def _is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(_COMMENTS)


class _Record:
    """Reads rows that have one list of names. `known` has the state for each `pick` of cells seen lately."""

    def __init__(self, columns: Columns, place: int, names: Sequence[str], *, last: bool = False) -> None:
        self._columns, self._width = columns, len(names)
        positions = columns.match(place, names, last=last)
        self._fields: list[tuple[str, int, dict[Any, Value]]] = [(n, at, {}) for n, at in positions.items()]
        self._outputs = [at for name, at in positions.items() if columns.variables[name].owner == "sys"]
        self.markers = find_markers(columns, names)
        self.pick = itemgetter(*positions.values())
        self.known: dict[object, dict[str, Value]] = {}
        self._most_known = _MOST_KNOWN_VALUES // len(positions)

    def is_header(self, cells: Sequence[str]) -> bool:
        return all(cells[at].strip().casefold() == name.casefold() for name, at, _ in self._fields)

    def is_step(self, cells: Sequence[str]) -> bool:
        try:
            return len(cells) == self._width and any(v != MISSING for v in self.read(0, cells).values())
        except InputError:
            return False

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
    for place, line in enumerate(head[: skipped - 1], start=1):
        if not _is_empty(line) and record.is_step(_cells(line, delimiter)):
            raise columns.error(place, f"this step comes before the header, which is on line {skipped}.")
    comments = _Comments(columns, header, delimiter, head[skipped:])
    place = skipped

    def repeat_header() -> None:
        if markers is None or markers.step is None:
            episodes.begin()

    def without_comments() -> Iterator[str]:
        """A comment need not be valid CSV, so the reader gets a blank line in its place."""
        for line in chain(head[skipped:], rest):
            # A line that does not follow a whole row is the rest of a quoted cell.
            suspect = line[0] in _COMMENT_OPENINGS or comments.are_labels
            if suspect and place == skipped + reader.line_num and comments.include(place + 1, line):
                cells = _cells(line, delimiter)
                if len(cells) == width and record.is_header(cells):
                    repeat_header()  # As `numpy.savetxt` writes one for each episode.
                elif markers and markers.episode is None and record.is_step(cells):
                    episodes.over |= any(read_flag(cells[at]) for at in markers.ends)
                yield "\n"
            else:
                yield line

    reader = csv.reader(without_comments(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = skipped + reader.line_num
            state = known.get(pick(cells)) or record.recognise(cells) if len(cells) == width else None
            if state is None:
                # A spreadsheet quotes a comment that has a delimiter in it.
                first = "".join(cells[:1])
                if (
                    _is_empty(first)
                    and not "".join(cells[1:]).strip()
                    and not _SPREADSHEET_ERROR.match(first)
                ):
                    continue
                cells = _fitted(cells, width, place, columns)
                if record.is_header(cells):
                    repeat_header()
                    continue
                state = record.recognise(cells) or record.read(place, cells)
            if markers:
                episodes.follow(place, markers, cells)
            yield place, episodes.number, state.copy()
    except csv.Error as error:
        raise columns.error(skipped + reader.line_num, f"this is not valid CSV: {error}.") from error


class _Comments:
    """Tells a comment from a row whose first cell is a label such as `#1`, or a spreadsheet's `#N/A`."""

    def __init__(
        self, columns: Columns, header: Sequence[str], delimiter: str, sample: Sequence[str]
    ) -> None:
        self._columns, self._width, self._delimiter = columns, len(header), delimiter
        self._free_text = not columns.lookup(header[0])
        plain = [line.lstrip() for line in sample if not _is_empty(line) and line.strip(f"{delimiter}\r\n")]
        self._numbered = any(line[0].isdigit() for line in plain)
        self.are_labels = not plain and any(map(self._may_be_row, sample))

    def include(self, place: int, line: str) -> bool:
        if not line.lstrip(" " if self._delimiter == "\t" else None).startswith(_COMMENTS):
            if self.are_labels and line.strip(f"{self._delimiter} \r\n"):
                raise self._doubt(place, "the rows above this one")
            return False
        if _SPREADSHEET_ERROR.match(line.lstrip()):
            return False
        if not self._may_be_row(line) or (self._numbered and _uncommented(line)[0].isdigit()):
            return True
        if not self.are_labels:
            raise self._doubt(place, "this row")
        return False

    def _may_be_row(self, line: str) -> bool:
        """Whether it is a full row with the comment sign joined to a first cell that could hold it."""
        cells = _cells(line, self._delimiter)
        joined = not _uncommented(line)[:1].isspace()
        return self._free_text and joined and len(cells) == self._width and bool("".join(cells[1:]).strip())

    def _doubt(self, place: int, what: str) -> InputError:
        remedy = (
            "Put a space after the sign of a comment, or put a first cell that starts with one in quotes."
        )
        return self._columns.error(place, f"{what} could be commented out or not. {remedy}")


def _uncommented(line: str) -> str:
    return line.lstrip().lstrip("#%/") if _is_empty(line) else line


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without the sign of a comment."""
    try:
        return next(csv.reader([_uncommented(line)], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _fitted(cells: list[str], width: int, place: int, columns: Columns) -> list[str]:
    if any(cell.strip() for cell in cells[width:]):
        raise columns.error(place, f"this row has {len(cells)} cells, and the header {width}.")
    return cells + [""] * (width - len(cells))


def _header(head: Sequence[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The number, the delimiter and the cells of the line that is most like a header."""

    def named(cells: Sequence[str]) -> set[str]:
        return {variable.name for cell in cells for variable in columns.lookup(cell)}

    candidates = []
    for number, line in enumerate(head, start=1):
        is_comment = _is_empty(line)
        for delimiter in ",;\t| ":
            cells = _cells(line, delimiter)
            if not (known := named(cells)):
                continue
            later = (
                other for other in head[number:] if other.strip() and (is_comment or not _is_empty(other))
            )
            below = _cells(next(later, ""), delimiter)
            # A title or a comment may mention variables too. A header's cells are not words of a sentence,
            # and it is a comment only if no other line will do.
            is_sentence = delimiter == " " and len(below) != len(cells)
            likeness = (
                known >= columns.required,
                not (is_comment or is_sentence),
                len(known),
                delimiter != " ",
                len(named(below)) < len(known),
            )
            candidates.append((likeness, (number, delimiter, cells)))
    if not candidates:
        names = ", ".join(islice(columns.variables, 8))
        raise InputError(f"{columns.source}: no header line names the specification's variables ({names}).")
    return max(candidates, key=itemgetter(0))[1]


def _json(lines: Iterator[str], columns: Columns, opening: str) -> Iterator[Row]:
    episodes = Episodes(columns)
    records: dict[tuple[str, ...], _Record] = {}
    for place, item in _json_steps(lines, columns, opening, episodes):
        if not isinstance(item, dict):
            raise columns.error(place, "each step must be a JSON object with a key for each variable.")
        record, cells = records.get(tuple(item)), tuple(item.values())
        state = None
        if record and _NESTED.isdisjoint(map(type, cells)):
            state = record.known.get(record.pick(cells)) or record.recognise(cells)
        if record is None or state is None:
            flat = _flat(item, columns, place)
            names, cells = tuple(flat), tuple(flat.values())
            if len(records) > _MOST_RECORDS:
                records.clear()
            record = records[names] = records.get(names) or _Record(columns, place, names, last=True)
            state = record.recognise(cells) or record.read(place, cells)
        if record.markers:
            episodes.follow(place, record.markers, cells)
        elif episodes.over:
            episodes.begin()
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
    """Arrays spread over `a[0]` and `a[1]`, and what matters in nested objects brought to the top."""
    flat: dict[str, Any] = {}
    pending = [(key, value, True) for key, value in item.items()]
    for key, value, top in pending:
        marker = columns.steps and is_marker(key, nested=not top) and (top or key not in item)
        marker = marker and not columns.lookup(f"{key}[0]")
        # A flag with several values is kept whole, to be refused: the steps of several copies are in one row.
        whole = marker and is_flag(key)
        if isinstance(value, list) and marker and len(value) == 1:
            pending.append((key, value[0], top))
        elif isinstance(value, dict) and not whole:
            pending += [(inner, part, False) for inner, part in value.items()]
        elif isinstance(value, list) and not whole:
            pending += [(f"{key}[{index}]", part, False) for index, part in enumerate(value)]
        elif top or marker or columns.lookup(key):
            if (
                key in flat and flat[key] != value and str(flat[key]) != str(value)
            ):  # NaN differs from itself.
                raise columns.error(place, f"{key} is given twice, with different values.")
            flat[key] = value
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
