"""Rewriting parts of a user's file and leaving every other character as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from repairrl.spec.syntax.builder import TEMPORAL_WORDS
from repairrl.spec.syntax.declarations import Module
from repairrl.spec.syntax.naming import is_annotation, own_comments
from repairrl.spec.syntax.nodes import Constraint, Expr, Node, Temporal
from repairrl.spec.syntax.printer import format_clause, format_expr
from repairrl.spec.syntax.source import Source, span_of

_GAP = re.compile(r"(?:\s+|(?://|--)[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_KEYWORD = re.compile(r"(\w+)([ \t]*)")


@dataclass(frozen=True, slots=True)
class Patch:
    start: int
    end: int
    text: str = ""


def patched(source: Source, patches: Iterable[Patch]) -> str:
    pieces, at = [], 0
    for patch in sorted(patches, key=lambda p: (p.start, p.end)):
        pieces += [source.text[at : patch.start], patch.text]
        at = max(at, patch.end)
    return "".join([*pieces, source.text[at:]])


def _indent(source: Source, offset: int) -> str | None:
    """The blanks before `offset`, or None if its line has something else there."""
    before = source.text[source.line_start(offset) : offset]
    return None if before.strip() else before


def above(source: Source, statement: Node, lines: Iterable[str]) -> Patch:
    """Put lines just before a statement."""
    start = span_of(statement).start
    indent = _indent(source, start)
    joint = source.newline + (indent or "")
    text = "".join(line + joint for line in lines)
    return Patch(start, start, joint + text if text and indent is None else text)


def below(source: Source, statement: Node, lines: Iterable[str]) -> Patch:
    """Put lines after a statement, and after any comment that ends its line."""
    span = span_of(statement)
    rest = re.compile(r"[ \t]*(?:(?://|--)[^\r\n]*)?(?=\r|\n|\Z)").match(source.text, span.end)
    joint = source.newline + (_indent(source, span.start) or "")
    text = "".join(joint + line for line in lines)
    at = rest.end() if rest else span.end
    return Patch(at, at, text + joint if text and not rest else text)


def replacing(source: Source, statement: Node, start: int, end: int, text: str) -> Iterator[Patch]:
    """Replace part of a statement. The comments in that part move above the statement."""
    yield above(source, statement, (comment.text for comment in source.comments(start, end)))
    yield Patch(start, end, text.replace("\n", source.newline))


def rewriting(source: Source, old: Constraint, temporal: Temporal, body: Expr) -> Iterator[Patch]:
    """Give a constraint another formula. An unchanged temporal keyword keeps its spelling."""
    assert old.formula is not None
    head = re.compile(r"\w+|:").match(source.text, old.formula.start)
    gap = head and _GAP.match(source.text, head.end())
    assert head and gap
    start, text = gap.end(), format_clause(temporal, body)
    keyword = _KEYWORD.match(source.text, start)
    if keyword and TEMPORAL_WORDS.get(keyword[1]) is temporal:
        inside = format_expr(body)
        text = f"{keyword[1]} {inside}" if temporal is Temporal.INITIALLY else f"{keyword[0]}({inside})"
    glued = start == head.end() and head[0] != ":"
    return replacing(source, old, start, old.formula.end - 1, " " * glued + text)


def removing(source: Source, start: int, end: int) -> Patch:
    """Remove a stretch of text, and its lines too if nothing else is on them."""
    first, last = source.line_start(start), source.line_end(end)
    if source.text[first:start].strip() or source.text[end:last].strip():
        return Patch(start, end)
    return Patch(first, last)


def deleting(source: Source, module: Module, position: int) -> Iterator[Patch]:
    """Remove a constraint with its annotations and the comments on its last line."""
    span = span_of(module.statements[position])
    end, first = span.end, span.start
    for comment in own_comments(module, position, source):
        if comment.start >= span.end:
            end = comment.end
        elif comment.start < span.start and is_annotation(comment):
            first = min(first, comment.start)
            yield removing(source, comment.start, comment.end)
    patch = removing(source, span.start, end)
    top = source.line_start(first)
    between_blanks = not source.text[source.line_start(max(0, top - 1)) : top].strip()
    following = source.line_end(patch.end)
    if patch.end > end and between_blanks and not source.text[patch.end : following].strip():
        patch = Patch(patch.start, following)
    yield patch
