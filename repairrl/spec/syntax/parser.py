"""Text to syntax tree."""

from __future__ import annotations

import functools
import marshal
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from repairrl._support.files import write_atomically
from repairrl.errors import InputError
from repairrl.spec.syntax import lalr
from repairrl.spec.syntax.builder import Builder
from repairrl.spec.syntax.declarations import Module
from repairrl.spec.syntax.naming import named
from repairrl.spec.syntax.printer import RESERVED
from repairrl.spec.syntax.source import MAX_CHARACTERS, UNSUPPORTED, Fault, Source

if TYPE_CHECKING:
    from lark import Lark, UnexpectedToken

_UNSUPPORTED = re.compile(
    r"(?:[;}]|\b(?:module|spec)\s+\w+)\s*(weight\b|regtest\b|@feature)|(?:\bgar|\bguarantee|:)\s*(GEF?)\b"
)
_LOOKALIKES = {"&&": "&", "||": "|", "==": "=", "=>": "->", "<>": "!="}
_MARKS = {"SEMI": ";", "RPAR": ")", "RSQB": "]", "RBRACE": "}"}
_OPENERS = re.compile(
    r"asm|assumption|gar|guarantee|env|sys|aux|define|type|predicate|pattern|monitor|counter|\Z"
)


# The tables are slow to build. They are kept beside the bytecode, which is trusted as much.
_CACHE = Path(__file__).with_name("__pycache__")


def _grammar() -> str:
    return Path(__file__).with_name("spectra.lark").read_text(encoding="utf-8")


@functools.cache
def _lark() -> Lark:
    """Lark checks its cache against the grammar, and does without one if it cannot write."""
    from lark import Lark

    with suppress(OSError):
        _CACHE.mkdir(exist_ok=True)
    return Lark(_grammar(), parser="lalr", lexer="basic", cache=str(_CACHE / "spectra.lalr"))


@functools.cache
def _tables() -> lalr.ParseTables:
    key, path = (lalr.VERSION, _grammar()), _CACHE / f"spectra.{sys.implementation.cache_tag}.tables"
    with suppress(OSError, EOFError, ValueError, TypeError):
        stored_key, stored = marshal.loads(path.read_bytes())
        if stored_key == key:
            return lalr.ParseTables(*stored)
    tables = lalr.tables_of(_lark())
    with suppress(InputError):
        write_atomically(path, marshal.dumps((key, tuple(tables))))
    return tables


def parse_module(source: Source) -> Module:
    """The file's tree, with every constraint named. Names and types are not checked yet."""
    if len(source.text) > MAX_CHARACTERS:
        raise source.error(None, f"It has more than {MAX_CHARACTERS:,} characters, which is the limit.")
    try:
        module = lalr.parse(_tables(), Builder(), source.text)
    except Fault as fault:
        raise _refusal(source, fault.span.start if fault.span else 0, fault) from None
    except lalr.NoParseError:
        raise _syntax_error(source) from None
    assert isinstance(module, Module)
    return replace(module, statements=named(module, source))


def _syntax_error(source: Source) -> InputError:
    from lark import UnexpectedCharacters, UnexpectedToken

    try:
        _lark().parse(source.text)
    except UnexpectedCharacters as error:
        at = error.pos_in_stream or 0
        return _refusal(source, at, Fault(source.span(at, at + 1), _stray(source.text, at)))
    except UnexpectedToken as error:
        return _refusal(source, error.token.start_pos or 0, _unexpected(source, error))
    raise AssertionError(f"Lark accepts a text that its tables in {_CACHE} refuse")


def _refusal(source: Source, offset: int, fault: Fault) -> InputError:
    """The fault's message, unless its statement is of a kind that is not supported at all."""
    code = list(source.text[: offset + 20])
    for comment in source.comments(0, len(code)):
        code[comment.start : comment.end] = " " * len(comment.text)
    text = "".join(code)
    start = text.rfind(";", 0, offset) + 1
    match = _UNSUPPORTED.search(text, max(0, start - 1))
    if match and match.start(word := match.lastindex or 0) <= offset:
        return source.error(source.span(*match.span(word)), UNSUPPORTED[match[word]])
    return source.error(fault.span, str(fault))


def _stray(text: str, offset: int) -> str:
    if text.startswith("/*", offset):
        return "This comment is never closed."
    hint = " A comment starts with '//' or '--'." if text[offset] == "#" else ""
    return f"Unexpected character {text[offset]!r}.{hint}"


def _unexpected(source: Source, error: UnexpectedToken) -> Fault:
    token, expected = error.token, error.accepts or error.expected
    start, end = token.start_pos or 0, token.end_pos or 0
    found = "the end of the file" if token.type == "$END" else f"'{token}'"
    span = source.span(start, end)
    pair = source.text[max(0, start - 1) : start + 1]
    if "MODULE" in expected:
        return Fault(span, f"A specification starts with 'module NAME', after any imports. Found {found}.")
    if pair in _LOOKALIKES and token.type != "$END":
        return Fault(source.span(start - 1, end), f"Spectra writes '{pair}' as '{_LOOKALIKES[pair]}'.")
    if closer := next((mark for name, mark in _MARKS.items() if name in expected), None):
        operator = "" if _OPENERS.fullmatch(token) or "OPERATOR" not in expected else " or an operator"
        return Fault(span, f"Expected '{closer}'{operator} before {found}.")
    if "NAME" in expected and token in RESERVED:
        return Fault(span, f"{found} is a reserved word, and cannot stand here.")
    wanted = "a formula" if "BANG" in expected else "a name" if expected == {"NAME"} else None
    return Fault(span, f"Expected {wanted}, found {found}." if wanted else f"Did not expect {found} here.")
