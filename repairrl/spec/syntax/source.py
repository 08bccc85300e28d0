"""A file's text, its comments, the limits on it, and errors that point into it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from repairrl.errors import InputError
from repairrl.spec.syntax.nodes import Node, Span

MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 150
MAX_DOMAIN = 1 << 20
MAX_VARIABLES = 10_000
MAX_TERMS = 500_000
MAX_NUMBER = (1 << 31) - 1
MAX_IMPORT_DEPTH = 32

TOO_DEEP = f"This is nested more than {MAX_DEPTH} levels deep, which is the limit."
TOO_LARGE = f"This expands to more than {MAX_TERMS:,} terms, which is the limit."

UNSUPPORTED = {
    "weight": "Weights make an energy game, which is not supported.",
    "GE": "Existential guarantees are not supported.",
    "GEF": "Existential guarantees are not supported.",
    "regtest": "Tests of regular expressions are not supported.",
    "@feature": "Features are not supported.",
}

_COMMENT = re.compile(r"""((?://|--)[^\r\n]*|/\*.*?\*/)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_CONTEXT = 60


class Fault(Exception):
    """A mistake at a place in a text that the raiser does not know. `Source.error` finishes the message."""

    def __init__(self, where: Node | Span | None, message: str) -> None:
        super().__init__(message)
        self.span = where.span if isinstance(where, Node) else where


@dataclass(frozen=True, slots=True)
class Comment:
    start: int
    end: int
    text: str

    @property
    def content(self) -> str:
        inside = self.text[2:-2] if self.text.startswith("/*") else self.text[2:]
        return inside.lstrip("/*-").strip()


@dataclass(frozen=True, eq=False)
class Source:
    text: str
    label: str

    @cached_property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @cached_property
    def _comments(self) -> list[Comment]:
        return [Comment(*m.span(), m[1]) for m in _COMMENT.finditer(self.text) if m[1]]

    def comments(self, start: int, end: int) -> list[Comment]:
        """The comments that begin between two offsets."""
        first, last = (bisect_left(self._comments, at, key=lambda c: c.start) for at in (start, end))
        return self._comments[first:last]

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        """The offset just past the line's end, terminator included."""
        return self.text.find("\n", offset) + 1 or len(self.text)

    def one_line(self, start: int, end: int) -> bool:
        return self.text.find("\n", start, end) < 0

    def span(self, start: int, end: int) -> Span:
        return Span(start, end, self.text.count("\n", 0, start) + 1, start - self.line_start(start) + 1)

    def error(self, where: Node | Span | None, message: str) -> InputError:
        """`file:line:column: message`, then the line with the offending text underlined."""
        span = where.span if isinstance(where, Node) else where
        if span is None:
            return InputError(f"{self.label}: {message}")
        first = max(self.line_start(span.start), span.start - _CONTEXT)
        last = min(self.line_end(span.start), span.start + _CONTEXT)
        line = "".join(c if c.isprintable() else " " for c in self.text[first:last]).rstrip()
        marks = " " * (span.start - first) + "^" * max(1, min(span.end, first + len(line)) - span.start)
        return InputError(f"{self.label}:{span.line}:{span.column}: {message}\n    {line}\n    {marks}")


def span_of(node: Node) -> Span:
    """The span of a node that came from a parse."""
    assert node.span is not None
    return node.span


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or nothing."""
    from difflib import get_close_matches

    by_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_case, n=1)
    return f" Did you mean '{by_case[nearest[0]]}'?" if nearest else ""
