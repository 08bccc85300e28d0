"""Parsing by the LALR tables that Lark builds, kept as plain data and run by one short loop.

Importing Lark and restoring its parser take longer than most solves, and its own loop is slower too.
It still reads the grammar, and the tests hold this loop to the trees that Lark's would build.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

VERSION = 2
END = "$END"

# What a reduction makes of each symbol: its place among them, and whether that is a list to splice in.
# A place of None stands for an optional part that is absent.
_Shape = tuple[tuple[int | None, bool], ...]


class Token(str):
    """A terminal's text and its position, under the names that Lark gives them."""

    __slots__ = ("column", "end_pos", "line", "start_pos", "type", "value")
    type: str
    value: str
    start_pos: int
    end_pos: int
    line: int
    column: int


class NoParseError(Exception):
    """The text is not in the language. Lark's own parser can say why."""


class ParseTables(NamedTuple):
    """`states[state][symbol]` is the next state or, if it is negative, the complement of a rule's number.

    A rule has its symbol, its length, its shape (None to keep all), the builder's method (None to make a list
    that is spliced in later), and whether a single child stands for the whole.
    """

    pattern: str
    keywords: dict[str, str]
    ignored: frozenset[str]
    states: list[dict[str, int]]
    rules: list[tuple[str, int, _Shape | None, str | None, bool]]
    first: int
    last: int


def tables_of(lark: Any) -> ParseTables:
    """The tables of a `Lark` with the LALR parser and the basic lexer."""
    terminals, table = lark.parser.lexer.terminals, lark.parser.parser.parser.parse_table
    regexes = [t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"]
    strings = {t.pattern.value: str(t.name) for t in terminals if t.pattern.type == "str"}
    keywords = {text: name for text, name in strings.items() if any(re.fullmatch(r, text) for r in regexes)}
    groups = [f"(?P<{t.name}>{t.pattern.to_regexp()})" for t in terminals if t.name not in keywords.values()]
    numbers: dict[Any, int] = {}
    states = [
        {
            str(symbol): target if isinstance(target, int) else ~numbers.setdefault(target, len(numbers))
            for symbol, (_, target) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    # The grammar ignores white space, so each token takes along what follows it.
    pattern = rf"(?:{'|'.join(groups)}|(?P<stray>[\s\S]))\s*"
    first, last = table.start_states["start"], table.end_states["start"]
    ignored = frozenset(map(str, lark.lexer_conf.ignore))
    return ParseTables(pattern, keywords, ignored, states, list(map(_rule, numbers)), first, last)


def _rule(rule: Any) -> tuple[str, int, _Shape | None, str | None, bool]:
    options, name = rule.options, str(rule.origin.name)
    symbols = enumerate(rule.expansion)
    shape: list[tuple[int | None, bool]] = []
    for absent in options.empty_indices or [False] * len(rule.expansion):
        if absent:
            shape.append((None, False))
            continue
        place, symbol = next(symbols)
        if options.keep_all_tokens or not (symbol.is_term and symbol.filter_out):
            shape.append((place, not symbol.is_term and symbol.name.startswith("_")))
    whole = shape == [(place, False) for place in range(len(rule.expansion))]
    method = None if name.startswith("_") else str(rule.alias or options.template_source or name)
    single = bool(options.expand1 and not rule.alias)
    return name, len(rule.expansion), None if whole else tuple(shape), method, single


def _tokens(tables: ParseTables, text: str) -> Iterator[Token]:
    keywords, ignored = tables.keywords, tables.ignored
    line = line_start = next_line = 0
    for match in re.finditer(tables.pattern, text):
        kind: Any = match.lastgroup
        if kind in ignored:
            continue
        token = Token(value := match[kind])
        token.start_pos, token.end_pos = start, _ = match.span(kind)
        while start >= next_line:
            line, line_start = line + 1, next_line
            next_line = text.find("\n", next_line) + 1 or len(text)
        token.type, token.value = keywords.get(value, kind), value
        token.line, token.column = line, start - line_start + 1
        yield token
    token = Token()
    token.type = END
    yield token


def parse(tables: ParseTables, builder: object, text: str) -> Any:
    """What the builder makes of the text. For each rule, it gets the children in the method of that name."""
    rules: list[tuple[str, int, _Shape | None, Callable[[list[Any]], Any] | None, bool]] = [
        (symbol, length, shape, getattr(builder, method, None) if method else None, single)
        for symbol, length, shape, method, single in tables.rules
    ]
    states, last = tables.states, tables.states[tables.last]
    stack, values = [states[tables.first]], list[Any]()
    for token in _tokens(tables, text):
        kind = token.type
        while (action := stack[-1].get(kind)) is not None and action < 0:
            symbol, length, shape, method, single = rules[~action]
            if length == 1 and shape is None:  # Most reductions, which leave both stacks as high.
                if not single:
                    values[-1] = values[-1:] if method is None else method(values[-1:])
                stack[-1] = states[stack[-2][symbol]]
                continue
            children = values[len(values) - length :]
            if length:
                del values[-length:], stack[-length:]
            if shape is not None:
                children = _shaped(children, shape)
            if single and len(children) == 1:
                values.append(children[0])
            else:
                values.append(children if method is None else method(children))
            stack.append(states[stack[-1][symbol]])
        if action is None:
            if kind == END and stack[-1] is last:
                return values[-1]
            break
        stack.append(states[action])
        values.append(token)
    raise NoParseError


def _shaped(values: list[Any], shape: _Shape) -> list[Any]:
    children: list[Any] = []
    for place, spliced in shape:
        if place is None:
            children.append(None)
        elif not spliced:
            children.append(values[place])
        elif children:
            children += values[place]
        else:
            children = values[place]  # A long list grows in place.
    return children
