"""Whole statements and files as text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from repairrl.spec.printing.editing import Patch, patched
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.naming import name_comment
from repairrl.spec.syntax.nodes import Expr, Temporal
from repairrl.spec.syntax.printer import (
    MEMBERSHIP,
    binding,
    format_clause,
    format_expr,
    format_name,
    format_size,
    format_type,
    operands,
)
from repairrl.spec.syntax.source import Source, span_of

WIDTH = 100
INDENT = "    "


def format_module(module: d.Module, source: Source) -> str:
    """The file in a standard layout, with its comments and its line ends.

    A statement with comments inside it stays as it is written, since they may explain its parts.
    """
    patches = []
    end = 0
    for statement in module.statements:
        span = span_of(statement)
        patches.append(Patch(end, span.start, _gap(source, end, span.start, first=not end)))
        end = span.end
        comment = name_comment(statement, source) if isinstance(statement, s.Constraint) else None
        if source.comments(span.start, span.end) == ([comment] if comment else []):
            patches.append(
                Patch(span.start, span.end, format_statement(statement, comment.text if comment else None))
            )
    patches.append(
        Patch(end, len(source.text), _gap(source, end, len(source.text), first=False).rstrip() + "\n")
    )
    return re.sub(r"\r*\n", source.newline, patched(source, patches))


def _gap(source: Source, start: int, end: int, *, first: bool) -> str:
    """What separates two statements: comments, and at most one blank line at a time."""
    pieces: list[str] = []
    shared_line = not first and source.one_line(start, end) and end < len(source.text)
    for comment in [*source.comments(start, end), None]:
        breaks = source.text.count("\n", start, comment.start if comment else end)
        if pieces or not first:
            pieces.append("\n" * min(breaks, 2) or (" " if comment and not shared_line else "\n"))
        if comment:
            pieces.append(comment.text.rstrip())
            start = comment.end
    return "".join(pieces)


def format_statement(statement: d.Statement, comment: str | None = None) -> str:
    """One statement. `comment` is the one that names a constraint."""
    match statement:
        case d.Import():
            quote = "'" if '"' in statement.path.replace('\\"', "") else '"'
            return f"import {quote}{statement.path}{quote}"
        case d.Header():
            return f"module {format_name(statement.name)}"
        case s.Constraint():
            return _constraint(statement, comment)
    return _declaration(statement, format_name(statement.name))


def _declaration(declaration: d.Declaration, name: str) -> str:
    match declaration:
        case d.VariableDeclaration():
            return f"{declaration.owner} {format_type(declaration.type)} {name};"
        case d.TypeAlias():
            return f"type {name} = {format_type(declaration.type)};"
        case d.Define():
            sizes = "".join(f"[{format_size(size)}]" for size in declaration.sizes)
            return _sentence(f"define {name}{sizes} := ", Temporal.NONE, declaration.body)
        case d.NamedRegex():
            return f"regexp {name} := {format_expr(declaration.body)};"
        case d.Predicate():
            head = f"predicate {name}({_parameters(declaration.parameters)}): "
            return _sentence(head, Temporal.NONE, declaration.body)
        case d.Pattern():
            names = (
                f"({', '.join(map(format_name, declaration.parameters))})" if declaration.parameters else ""
            )
            lines = [f"var {_parameters((variable,))};" for variable in declaration.variables]
            return _block(f"pattern {name}{names}", [*lines, *map(_clause, declaration.clauses)])
        case d.MonitorDeclaration():
            head = f"monitor {format_type(declaration.type)} {name}"
            return _block(head, [_clause(clause) for clause in declaration.clauses])
    assert isinstance(declaration, d.Counter)
    return _block(
        f"counter {name} {format_type(declaration.type).removeprefix('Int')}", [*_settings(declaration)]
    )


def _settings(counter: d.Counter) -> Iterator[str]:
    for key, formula in (
        ("", counter.ini),
        ("inc", counter.inc),
        ("dec", counter.dec),
        ("reset", counter.reset),
    ):
        if formula is not None:
            yield _sentence(key and f"{key}: ", Temporal.NONE, formula, MEMBERSHIP)
    for key, method in (("overflow", counter.overflow), ("underflow", counter.underflow)):
        if method != "false":
            yield f"{key}: {method};"


def _constraint(constraint: s.Constraint, comment: str | None) -> str:
    head = ""
    if (label := constraint.label) is not None:
        parameters = f"{{{_parameters(constraint.parameters)}}}" if constraint.parameters else ""
        head = f"{'^' + label if label in d.COUNTER_WORDS else format_name(label)}{parameters}: "
    if comment is None:
        keyword = "asm" if constraint.side == "assumption" else "gar"
        return _sentence(f"{keyword} {head}", constraint.temporal, constraint.body)
    formula = _sentence(head, constraint.temporal, constraint.body)
    return f"{constraint.side} {comment.rstrip()}\n{_indented(formula)}"


def _parameters(binders: tuple[s.Binder, ...]) -> str:
    return ", ".join(f"{format_type(binder.type)} {format_name(binder.name)}" for binder in binders)


def _clause(clause: d.Clause) -> str:
    return _sentence("", clause.temporal, clause.body, MEMBERSHIP)


def _indented(text: str) -> str:
    return INDENT + text.replace("\n", "\n" + INDENT)


def _block(head: str, lines: list[str]) -> str:
    return "\n".join([head + " {", *map(_indented, lines), "}"])


def _sentence(head: str, temporal: Temporal, body: Expr, level: int = 0) -> str:
    before, after = format_clause(temporal, s.Name("@")).split("@")
    level = 0 if after else level
    line = f"{head}{before}{format_expr(body, level)}{after};"
    if len(line) <= WIDTH - len(INDENT):
        return line
    text = _broken(body, level, WIDTH - 2 * len(INDENT))
    if not head + before:
        return text + ";"
    return f"{(head + before).rstrip()}\n{_indented(text)}{after and chr(10) + after};"


def _broken(expr: Expr, level: int, width: int) -> str:
    """The formula over as many lines as it needs, broken before its loosest operators."""
    text = format_expr(expr, level)
    if len(text) <= width or not isinstance(expr, s.Binary | s.Junction):
        return text
    if binding(expr) < level:
        return f"(\n{_indented(_broken(expr, 0, max(width - len(INDENT), WIDTH // 2)))}\n)"
    parts = [_broken(operand, below, width) for operand, below in operands(expr)]
    lines = parts[:1]
    for part in parts[1:]:
        joined = f"{lines[-1]} {expr.op.value} {part}"
        if len(joined) <= width and "\n" not in joined:
            lines[-1] = joined
        else:
            lines.append(f"{expr.op.value} {part}")
    return "\n".join(lines)
