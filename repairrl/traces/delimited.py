"""Traces as CSV, with any usual delimiter, and with what people and programs put around the rows."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from repairrl.errors import InputError
from repairrl.traces.blocks import BLOCK_ROWS, Block, RowFormat, Section
from repairrl.traces.columns import Columns, is_blank
from repairrl.traces.episodes import find_markers, read_flag

_HEAD_LINES = 50
_UNIT_LINES = 4
_BLOCK_CHARACTERS = 1 << 20
_LONGEST_CELL = 1 << 26
_COMMENTS = ("#", "%", "//", "```")
_COMMENT_OPENINGS = frozenset("#%/` \t")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)")
_TOO_WIDE = "Name every column in the header, and put a cell that holds the delimiter in quotes."
_QUANTITY = re.compile(r"[-+.]?\d(?!/[^\W\d]|/1$)")


def _own_csv() -> Any:
    """A second instance of the module behind `csv`. Its limit on a cell is not that of the user's program."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_LONGEST_CELL)
    return module


_csv = _own_csv()


def is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(_COMMENTS)


def csv_blocks(head: list[str], rest: Iterator[str], columns: Columns) -> Iterator[Block]:
    """The rows of a file whose first lines have been read."""
    head = [*head, *islice(rest, _HEAD_LINES)]
    table = _DelimitedRows(head, columns)
    lines = chain(head[table.line :], rest)
    most = max(1, min(BLOCK_ROWS, _BLOCK_CHARACTERS // max(map(len, head))))
    while batch := list(islice(lines, most)):
        if block := table.plain_rows(batch) or table.any_rows(batch, lines):
            yield block


class _DelimitedRows:
    """Reads the lines below a header. `line` is the number of the last one that has been read."""

    def __init__(self, head: Sequence[str], columns: Columns) -> None:
        self._columns = columns
        self.line, self._delimiter, self._written = _header(head, columns)
        below = head[self.line :]
        named = _has_row_names(below, self._delimiter, self._written, columns)
        header = ["", *self._written] if named else self._written
        self._record, self._width = RowFormat(columns, self.line, header), len(header)
        self._markers = find_markers(tuple(self._record.spare))
        for place, line in enumerate(head[: self.line - 1], start=1):
            if not is_empty(line) and self._record.is_step(_cells(line, self._delimiter)):
                raise columns.error(
                    place, f"this step comes before the header, which is on line {self.line}."
                )
        self._comments = _Comments(columns, header, self._delimiter, below)
        self._part = Section(0, "stopped")
        self._header_line: int | None = self.line  # Until a step follows it.

    def _reader(self, lines: Iterable[str]) -> Any:
        return _csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def plain_rows(self, lines: Sequence[str]) -> Block | None:
        """The rows, if each line is one, and is spelt like those before it. That is checked in bulk."""
        record = self._record
        if self._comments.are_labels or not _COMMENT_OPENINGS.isdisjoint(map(itemgetter(0), lines)):
            return None
        try:
            rows = list(self._reader(lines))
        except _csv.Error:
            return None
        if len(rows) != len(lines) or set(map(len, rows)) != {self._width}:
            return None
        # A key is one string. Keys that kept their rows' own cells would leave the heap full of holes, and
        # each later block would be scattered over those, beyond what the processor's cache holds.
        states = record.recognise_all(rows, list(map("\0".join, map(record.pick, rows))))
        if states is None:
            return None
        places = range(self.line + 1, self.line + 1 + len(rows))
        self.line, self._header_line = places[-1], None
        return record.block(list(places), states, [self._part] * len(rows), rows)

    def any_rows(self, lines: Sequence[str], rest: Iterator[str]) -> Block | None:
        """The rows that begin in these lines. A quoted cell may go on into the rest."""
        record, first = self._record, self.line
        block, rows = Block(), []

        def without_comments() -> Iterator[str]:
            """A comment need not be valid CSV, so the reader gets a blank line in its place."""
            for line in chain(lines, rest):
                # A line that does not follow a whole row is the rest of a quoted cell.
                yield "\n" if self.line == first + reader.line_num and self._is_comment(line) else line

        reader = self._reader(without_comments())
        try:
            for cells in reader:
                self.line = first + reader.line_num
                state = record.recognise(cells) if len(cells) == self._width else None
                if state is not None or (cells := self._step_cells(cells)):
                    block.places.append(self.line)
                    block.states.append(state or record.read(self.line, cells))
                    block.parts.append(self._part)
                    rows.append(cells)
                    self._header_line = None
                if reader.line_num >= len(lines):
                    break
        except _csv.Error as error:
            raise self._columns.error(first + reader.line_num, f"this is not valid CSV: {error}.") from error
        return record.block(block.places, block.states, block.parts, rows) if rows else None

    def _is_comment(self, line: str) -> bool:
        record, markers = self._record, self._markers
        suspect = line[0] in _COMMENT_OPENINGS or self._comments.are_labels
        if not suspect or not self._comments.include(self.line + 1, line):
            return False
        cells = _cells(line, self._delimiter)
        if len(cells) == self._width and record.is_header(cells):
            self._repeat_header()  # As `numpy.savetxt` writes one for each episode.
        elif markers.episode is None and record.is_step(cells):
            ended = any(read_flag(cells[record.spare[name]]) for name in markers.ends)
            self._part = Section(self._part.number + 1, "unmarked") if ended else self._part
        return True

    def _step_cells(self, cells: list[str]) -> list[str] | None:
        """A cell for each column, unless the row is empty, the header again, or the units below it."""
        # A spreadsheet quotes a comment that has a delimiter in it.
        first = "".join(cells[:1])
        if is_empty(first) and not "".join(cells[1:]).strip() and not _SPREADSHEET_ERROR.match(first):
            return None
        fitted = _fitted(cells, self._width, self.line, self._columns)
        if cells == self._written or self._record.is_header(fitted):
            self._repeat_header()
            return None
        is_near = self._header_line is not None and self.line - self._header_line <= _UNIT_LINES
        return None if is_near and _are_units(fitted, self._record) else fitted

    def _repeat_header(self) -> None:
        self._header_line = self.line
        if self._markers.step is None:
            self._part = Section(self._part.number + 1, "stopped")


def _are_units(cells: Sequence[str], record: RowFormat) -> bool:
    """Whether a row just below the header holds units: it has no number, and no variable's value."""
    own = {name: cells[at] for name, at in record.positions.items()}
    if all(map(is_blank, cells)) or any(_QUANTITY.match(cell.strip()) for cell in cells):
        return False
    for name, cell in own.items():
        with suppress(InputError):
            record.columns.value(0, name, cell)
            return False
    # A lone word where a name belongs is more likely a misspelt value.
    return len(cells) > 1 or record.columns.variables[min(own)].kind in ("integer", "real")


def _has_row_names(lines: Sequence[str], delimiter: str, header: Sequence[str], columns: Columns) -> bool:
    """Whether each row starts with a name for which the header has no cell, as R's `write.table` has it."""
    lines = [line for line in lines if not is_empty(line) and line.strip(f"{delimiter} \r\n")]
    rows = [_cells(line, delimiter) for line in lines]
    if {len(row) for row in rows if row != header} != {len(header) + 1}:
        return False
    rows = [row for row in rows if row != header]
    if len({row[0] for row in rows}) < len(rows) or not any(row[-1].strip() for row in rows):
        return False
    record = RowFormat(columns, 1, header)
    shifted, unshifted = (
        all(record.is_step(row[part]) for row in rows[:3]) for part in (slice(1, None), slice(-1))
    )
    return all(line.startswith('"') for line in lines) or (shifted and not unshifted)


class _Comments:
    """Tells a comment from a row whose first cell is a label such as `#1`, or a spreadsheet's `#N/A`."""

    def __init__(
        self, columns: Columns, header: Sequence[str], delimiter: str, sample: Sequence[str]
    ) -> None:
        self._columns, self._width, self._delimiter = columns, len(header), delimiter
        self._free_text = not columns.lookup(header[0])
        plain = [line.lstrip() for line in sample if not is_empty(line) and line.strip(f"{delimiter}\r\n")]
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
    return line.lstrip().lstrip("#%/") if is_empty(line) else line


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without the sign of a comment."""
    try:
        return next(_csv.reader([_uncommented(line)], delimiter=delimiter, skipinitialspace=True), [])
    except _csv.Error:
        return []


def _fitted(cells: list[str], width: int, place: int, columns: Columns) -> list[str]:
    if any(cell.strip() for cell in cells[width:]):
        raise columns.error(place, f"this row has {len(cells)} cells, and the header {width}. {_TOO_WIDE}")
    return cells + [""] * (width - len(cells))


def _header(head: Sequence[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The number, the delimiter and the cells of the line that is most like a header."""

    def named(cells: Sequence[str]) -> set[str]:
        return {variable.name for cell in set(cells) for variable in columns.lookup(cell)}

    candidates = []
    for number, line in enumerate(head, start=1):
        is_comment = is_empty(line)
        for delimiter in ",;\t| ":
            cells = _cells(line, delimiter)
            if not (known := named(cells)):
                continue
            later = (
                other for other in head[number:] if other.strip() and (is_comment or not is_empty(other))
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
