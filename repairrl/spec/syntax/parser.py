"""Text to syntax tree."""

from __future__ import annotations

import functools
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lark import Lark, UnexpectedCharacters, UnexpectedToken

from repairrl.errors import InputError
from repairrl.spec.syntax.builder import Builder
from repairrl.spec.syntax.declarations import Module
from repairrl.spec.syntax.naming import named
from repairrl.spec.syntax.printer import RESERVED
from repairrl.spec.syntax.source import MAX_CHARACTERS, UNSUPPORTED, Fault, Source

_UNSUPPORTED = re.compile(
    r"(?:[;}]|\b(?:module|spec)\s+\w+)\s*(weight\b|regtest\b|@feature)|(?:\bgar|\bguarantee|:)\s*(GEF?)\b"
)
_LOOKALIKES = {"&&": "&", "||": "|", "==": "=", "=>": "->", "<>": "!="}
_MARKS = {"SEMI": ";", "RPAR": ")", "RSQB": "]", "RBRACE": "}"}
_OPENERS = re.compile(
    r"asm|assumption|gar|guarantee|env|sys|aux|define|type|predicate|pattern|monitor|counter|\Z"
)

# Lark's cache is a pickle, so it lies beside the bytecode, which is trusted as much, and in no shared folder.
_CACHE = Path(__file__).with_name("__pycache__") / f"spectra.{sys.implementation.cache_tag}.lalr"


@functools.cache
def _parser() -> Lark:
    """Lark checks its cache against the grammar, and does without one if it cannot write."""
    with suppress(OSError):
        _CACHE.parent.mkdir(exist_ok=True)
    grammar = Path(__file__).with_name("spectra.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=Builder(), cache=str(_CACHE))


def parse_module(source: Source) -> Module:
    """The file's tree, with every constraint named. Names and types are not checked yet."""
    if len(source.text) > MAX_CHARACTERS:
        raise source.error(None, f"It has more than {MAX_CHARACTERS:,} characters, which is the limit.")
    try:
        module: object = _parser().parse(source.text)
    except Fault as fault:
        raise _refusal(source, fault.span.start if fault.span else 0, fault) from None
    except UnexpectedCharacters as error:
        at = error.pos_in_stream or 0
        raise _refusal(source, at, Fault(source.span(at, at + 1), _stray(source.text, at))) from None
    except UnexpectedToken as error:
        raise _refusal(source, error.token.start_pos or 0, _unexpected(source, error)) from None
    assert isinstance(module, Module)
    return replace(module, statements=named(module, source))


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
