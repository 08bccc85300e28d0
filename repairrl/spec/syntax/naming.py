"""What comments say about a constraint: its name, `@protected`, `@priority` and `@reserve`."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from repairrl.spec.syntax.declarations import Module, Statement
from repairrl.spec.syntax.nodes import Constraint
from repairrl.spec.syntax.source import Comment, Source, span_of, suggestion

_log = logging.getLogger(__name__)
_TAG = re.compile(r"(?<![\w@])@(\w+)(?:[ \t:=]*([-+]?\d{1,9})\b(?![.,]\d))?")
_TAGS = ("protected", "priority", "reserve")


def named(module: Module, source: Source) -> tuple[Statement, ...]:
    """The statements, with each constraint given a unique name and its annotations."""
    taken = {c.label for c in module.constraints if c.label} | {d.name for d in module.declarations}
    counts: Counter[str] = Counter()
    statements = list(module.statements)
    for position, statement in enumerate(statements):
        if not isinstance(statement, Constraint):
            continue
        counts[statement.side] += 1
        name = statement.label
        if name is None:
            comment = name_comment(statement, source)
            written = _TAG.sub(_untagged, comment.content).strip(" \t:") if comment else ""
            name = unique(written or f"{statement.side}_{counts[statement.side]}", taken)
        marks = _annotations(own_comments(module, position, source), source)
        statements[position] = replace(statement, name=name, **marks)
    return tuple(statements)


def _untagged(match: re.Match[str]) -> str:
    return "" if match[1].lower() in _TAGS else match[0]


def unique(name: str, taken: set[str]) -> str:
    """The name, with a number after it if it is taken. From then on it is."""
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    taken.add(candidate)
    return candidate


def name_comment(constraint: Constraint, source: Source) -> Comment | None:
    """The comment that follows `assumption` or `guarantee` on the same line."""
    span = span_of(constraint)
    for comment in source.comments(span.start, span.end)[:1]:
        if (
            re.fullmatch(r"[a-z]+[ \t]*", source.text[span.start : comment.start])
            and comment.text[:2] != "/*"
        ):
            return comment
    return None


def own_comments(module: Module, position: int, source: Source) -> Iterator[Comment]:
    """The comments above a statement, inside it, and at the end of its last line."""
    before, span = (span_of(s) for s in module.statements[position - 1 : position + 1])
    for comment in source.comments(before.end, span.end):
        if not source.one_line(before.end, comment.start) or source.one_line(before.end, span.start):
            yield comment
    following = module.statements[position + 1 : position + 2]
    if not following or not source.one_line(span.end, span_of(following[0]).start):
        yield from source.comments(span.end, source.line_end(span.end))


def is_annotation(comment: Comment) -> bool:
    return any(match[1].lower() in _TAGS for match in _TAG.finditer(comment.text))


def _annotations(comments: Iterator[Comment], source: Source) -> dict[str, Any]:
    marks: dict[str, Any] = {}
    for comment in comments:
        for match in _TAG.finditer(comment.text):
            tag = match[1].lower()
            if tag == "protected":
                marks[tag] = True
            elif tag in _TAGS and match[2] and (tag == "priority" or int(match[2]) >= 0):
                marks[tag] = int(match[2])
            elif tag.startswith(("prot", "prio", "reserv")):
                # The file is valid Spectra, so it loads. But a guarantee must not lose its rank silently.
                hint = " It takes a whole number." if tag in _TAGS else suggestion(tag, _TAGS)
                where = source.span(comment.start + match.start(), comment.start + match.end())
                _log.warning("%s", source.error(where, f"'@{match[1]}' has no effect.{hint}"))
    return marks
