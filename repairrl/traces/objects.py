"""Traces whose steps are objects: JSON, lists of dictionaries, and the rows of a pandas DataFrame."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from itertools import count, islice
from operator import itemgetter
from typing import Any

from repairrl.traces.blocks import BLOCK_ROWS, Block, RowFormat, Section
from repairrl.traces.columns import Columns, Place, is_next
from repairrl.traces.delimited import is_empty
from repairrl.traces.episodes import is_flag, is_marker

_MOST_RECORDS = 100
_BATCH_LINES = 256
_NESTED = frozenset((dict, list))
_PLAIN = frozenset((bool, int, float, str, type(None)))

_Item = tuple[Place, Section, object]
_Records = dict[tuple[str, ...], RowFormat]


def json_blocks(lines: Iterator[str], columns: Columns, opening: str) -> Iterator[Block]:
    return _blocks(_json_steps(lines, columns, opening), columns, "a JSON object")


def listed_blocks(states: Iterable[object], columns: Columns) -> Iterator[Block]:
    part = Section(0, "unmarked")
    items = ((f"step {step}", part, _plain_labels(labels, columns)) for step, labels in enumerate(states))
    return _blocks(items, columns, "a dictionary")


def is_frame(source: object) -> bool:
    """pandas is optional, and whoever has a DataFrame has imported it."""
    return isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def frame_blocks(frame: Any, columns: Columns) -> Iterator[Block]:
    """The index counts as columns, since it often holds the time or the episode."""
    levels = [(name, frame.index.get_level_values(at)) for at, name in enumerate(frame.index.names)]
    series = [(name or "", level) for name, level in levels if name is None or name not in frame.columns]
    series += [(name, frame.iloc[:, at]) for at, name in enumerate(frame.columns)]
    # Of a header with two levels, the second holds units.
    names = [str(name[0] if isinstance(name, tuple) else name) for name, _ in series]
    for name in {name for name in names if names.count(name) > 1 and columns.lookup(name)}:
        raise columns.error("header", f"the variable {name} is given twice.")

    def items() -> Iterator[_Item]:
        part = Section(0, "stopped")
        for first in range(0, len(frame), BLOCK_ROWS):
            cells = [_series_cells(each.array[first : first + BLOCK_ROWS]) for _, each in series]
            for number, row in enumerate(zip(*cells, strict=True), start=first):
                yield f"row {number}", part, _plain_labels(dict(zip(names, row, strict=True)), columns)

    return _blocks(items(), columns, "a row")


def _series_cells(array: Any) -> list[Any]:
    """A pandas array's values, with None for those that are missing."""
    import numpy as np

    missing = np.asarray(array.isna())
    own = getattr(array.dtype, "categories", array).dtype
    dtype = getattr(own, "numpy_dtype", getattr(own, "subtype", own))
    cells = np.full(len(array), None, dtype=object)
    if getattr(dtype, "kind", "O") in "fiub":
        cells[~missing] = _plain_array(np.asarray(array[~missing], dtype=dtype))
    else:
        cells[~missing] = np.asarray(array[~missing], dtype=object)
    return list(cells)


def _plain_array(array: Any) -> Any:
    """An array or a tensor in Python's own types. A float32 counts as the decimal that it prints as."""
    import numpy as np

    array = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if array.dtype.kind == "M" or (array.dtype.kind == "f" and array.dtype.itemsize < 8):
        array = array.astype(str).astype(float if array.dtype.kind == "f" else str)
    return array.tolist()


def _plain_labels(labels: object, columns: Columns) -> object:
    if not isinstance(labels, Mapping):
        return labels
    if _PLAIN.issuperset(map(type, labels.values())) and all(type(key) is str for key in labels):
        return dict(labels)
    return {str(key): _plain(str(key), value, columns) for key, value in labels.items()}


def _plain(key: str, value: Any, columns: Columns) -> object:
    """The value as JSON would hold it. An array that no variable reads, such as an image, is left out."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Mapping):
        return _plain_labels(value, columns)
    if isinstance(value, Enum):
        return value.name if any(value.name in v.values for v in columns.lookup(key)) else value.value
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date | time):
        return value.isoformat()
    if not isinstance(value, list | tuple) and not hasattr(value, "tolist"):
        return str(value)
    size = math.prod(value.shape) if hasattr(value, "shape") else len(value)
    is_array = any(columns.lookup(cell) or columns.next_input(cell) for cell in (f"{key}[0]", f"{key}[0][0]"))
    if size != 1 and not (is_array or is_flag(key)):
        return None if not columns.lookup(key) else f"{size} values"
    listed = (
        [_plain(f"{key}[0]", item, columns) for item in value]
        if isinstance(value, list | tuple)
        else _plain_array(value)
    )
    while not is_array and isinstance(listed, list) and len(listed) == 1:
        listed = listed[0]
    return listed


def _blocks(items: Iterator[_Item], columns: Columns, expected: str) -> Iterator[Block]:
    records: _Records = {}
    while batch := list(islice(items, BLOCK_ROWS)):
        yield _plain_block(batch, records) or _any_block(batch, records, columns, expected)


def _plain_block(batch: list[_Item], records: _Records) -> Block | None:
    """The rows, if all have the same keys and are spelt like those before them. That is checked in bulk."""
    places, parts, objects = map(list, zip(*batch, strict=True))
    try:
        sizes, record = set(map(dict.__len__, objects)), records[names := tuple(objects[0])]
        if len(sizes) > 1 or len(names) < 2:
            return None
        rows = list(map(itemgetter(*names), objects))
        hash(tuple(rows))
    except (KeyError, TypeError):
        return None
    states = record.recognise_all(rows, list(map(record.pick, rows)))
    return record.block(places, states, parts, rows) if states else None


def _any_block(batch: list[_Item], records: _Records, columns: Columns, expected: str) -> Block:
    rows = []
    for place, part, item in batch:
        if not isinstance(item, dict):
            raise columns.error(place, f"each step must be {expected} with a key for each variable.")
        record, cells = records.get(tuple(item)), tuple(item.values())
        try:
            hash(cells)  # The quickest way to see that no value is an array or an object.
            state = record and (record.known.get(key := record.pick(cells)) or record.recognise(cells, key))
        except TypeError:
            state = None
        if record is None or state is None:
            flat = _flat(item, columns, place)
            names, cells = tuple(flat), tuple(flat.values())
            if len(records) > _MOST_RECORDS:
                records.clear()
            record = records[names] = records.get(names) or RowFormat(columns, place, names, last=True)
            state = record.recognise(cells) or record.read(place, cells)
        rows.append((place, state, part, record, cells))
    places, states, parts, used, tuples = map(list, zip(*rows, strict=True))
    if len(kinds := dict.fromkeys(used)) == 1:
        return RowFormat.block(used[0], places, states, parts, tuples)
    following = [r.following(place, cells) if r.has_next else None for place, *_, r, cells in rows]
    block = Block(places, states, parts, following)
    for name in dict.fromkeys(name for kind in kinds for name in kind.spare):
        block.cells[name] = [c[r.spare[name]] if name in r.spare else None for *_, r, c in rows]
    return block


def _json_steps(lines: Iterator[str], columns: Columns, opening: str) -> Iterator[_Item]:
    """Each step with its line. A line or the whole file may be an array: an episode, or a list of them."""
    if opening.startswith("[") and not opening.endswith("]"):
        lines = iter(["".join(lines)])
    first, part = 1, Section(0, "stopped")
    while batch := list(islice(lines, _BATCH_LINES if opening.startswith("{") else 1)):
        if items := _objects(batch):
            yield from zip(count(first), [part] * len(items), items, strict=False)
        else:
            for place, line in enumerate(batch, start=first):
                if is_empty(line) and "\n" not in line.strip():
                    continue
                item = _json_value(line, place, columns)
                if not isinstance(item, list):
                    yield place, part, item
                    continue
                for steps in item if all(isinstance(steps, list) for steps in item) else [item]:
                    part = Section(part.number + 1, "unmarked" if part.number else "stopped")
                    yield from ((place, part, step) for step in steps)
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


def _flat(item: Mapping[str, Any], columns: Columns, place: Place) -> dict[str, Any]:
    """Arrays spread over `a[0]` and `a[1]`, and nested objects brought to the top.

    A nested key that is no variable and marks no episode keeps its path, since it may still tell the time.
    """
    flat: dict[str, Any] = {}
    pending: list[tuple[str, Any, str | None]] = [(key, value, "") for key, value in item.items()]
    for key, value, path in pending:
        top = path == ""
        marker = columns.steps and is_marker(key, nested=not top) and (top or key not in item)
        marker = marker and not columns.lookup(f"{key}[0]")
        # A flag with several values is kept whole, to be refused: the steps of several copies are in one row.
        whole = marker and is_flag(key)
        if isinstance(value, list) and marker and len(value) == 1:
            pending.append((key, value[0], path))
        elif isinstance(value, dict) and not whole:
            prefix = "next_" if is_next(key) else ""
            pending += [(prefix + inner, part, f"{path or ''}{key}.") for inner, part in value.items()]
        elif isinstance(value, list) and not whole:
            pending += [(f"{key}[{index}]", part, None) for index, part in enumerate(value)]
        elif top or marker or columns.lookup(key) or columns.next_input(key):
            # NaN differs from itself.
            if key in flat and flat[key] != value and str(flat[key]) != str(value):
                raise columns.error(place, f"{key} is given twice, with different values.")
            flat[key] = str(value) if type(value) in _NESTED else value
        elif path is not None:
            flat[path + key] = value
    return flat
