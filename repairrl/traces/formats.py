"""The formats of trace files. A file's first lines say which it is, whatever its name."""

from __future__ import annotations

import gzip
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from repairrl._support.files import StrPath, read_text, trying_to
from repairrl.errors import InputError
from repairrl.traces.blocks import Block, Section
from repairrl.traces.columns import Columns
from repairrl.traces.delimited import csv_blocks, is_empty
from repairrl.traces.objects import json_blocks

_GZIP = b"\x1f\x8b"
_JSON_OPENING = re.compile(r"""[\s\[]*(\{\s*(["'}]|\w+:.*\}$|$)|\]|$)""")
_FACT = re.compile(r"\s*(not_)?holds_at\s*\(\s*([^\s,]+)\s*,\s*(\d{1,9})\s*(?:,\s*([^\s,()]+)\s*)?\)\s*\.?")


def file_blocks(path: StrPath, columns: Columns) -> Iterator[Block]:
    try:
        with trying_to("read it", path), Path(path).open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP)
            with io.TextIOWrapper(
                gzip.GzipFile(fileobj=file) if zipped else file, "utf-8-sig", newline=""
            ) as lines:
                yield from _parse(lines, columns)
    except UnicodeDecodeError as error:
        if Path(path).is_file() and not zipped:
            read_text(path)  # It names the line, which a stream that is decoded in blocks cannot.
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8.") from error


def _parse(lines: Iterator[str], columns: Columns) -> Iterator[Block]:
    head: list[str] = []
    opening = ""
    for line in lines:
        head.append(line)
        if not is_empty(line):
            opening = line.strip()
            break
    if not opening:
        return iter(())
    if "\0" in opening:
        raise InputError(f"{columns.source}: the file is not UTF-8 text. Save it as UTF-8.")
    if opening.startswith(("{", "[")) and _JSON_OPENING.match(opening):
        return json_blocks(chain(head, lines), columns, opening)
    if re.match(r"(not_)?holds_at\s*\(", opening):
        return _facts(chain(head, lines), columns)
    return csv_blocks(head, lines, columns)


def _facts(lines: Iterable[str], columns: Columns) -> Iterator[Block]:
    """Facts come in any order, so this format alone is read whole."""
    traces: dict[str, dict[int, tuple[int, dict[str, bool]]]] = {}
    for place, line in enumerate(lines, start=1):
        text, position = "" if is_empty(line) else line.partition("%")[0].rstrip(), 0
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
        block = Block()
        for expected, step in enumerate(sorted(steps)):
            place, values = steps[step]
            if step != expected:
                raise columns.error(
                    place, f"this trace has facts for step {step}, but none for step {expected}."
                )
            where, cells = f"step {step} (line {place})", list(values.values())
            positions = columns.match(where, list(values), last=step == len(steps) - 1)
            block.places.append(where)
            block.states.append(
                {name: columns.value(where, name, cells[at]) for name, at in positions.items()}
            )
            block.parts.append(Section(number, "unmarked"))
            block.following.append(None)
        yield block
