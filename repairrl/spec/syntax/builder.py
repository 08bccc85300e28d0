"""One method for each rule of the grammar: the parser calls it with the rule's children to make a node."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lark import Token

from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import PRECEDENCE, UNCHAINED, Expr, LooseSpan, Op, Span, Temporal
from repairrl.spec.syntax.source import MAX_NUMBER, Fault, span_of

Children = list[Any]

_OPERATORS = {op.value: op for op in Op} | {
    "and": Op.AND,
    "or": Op.OR,
    "implies": Op.IMPLIES,
    "iff": Op.IFF,
    "%": Op.MOD,
    "S": Op.SINCE,
    "T": Op.TRIGGERED,
    "Y": Op.PREV,
    "H": Op.HISTORICALLY,
    "O": Op.ONCE,
}
TEMPORAL_WORDS = {t.value: t for t in Temporal if t.value} | {
    "initially": Temporal.INITIALLY,
    "trans": Temporal.G,
    "always": Temporal.ALWAYS,
    "alwEv": Temporal.JUSTICE,
    "alwaysEventually": Temporal.JUSTICE,
}
_OWNERS: dict[str, Any] = {"e": "env", "i": "env", "s": "sys", "o": "sys", "a": "aux"}


def _at(token: Any) -> Span:
    return Span(token.start_pos, token.end_pos, token.line, token.column)


def _between(first: Any, last: Any) -> Span:
    end: Any = last.end_pos if isinstance(last, Token) else last.span.end
    start = _at(first) if isinstance(first, Token) else first.span
    return Span(start.start, end, start.line, start.column)


def _loosened(node: Any) -> Any:
    at = span_of(node)
    return replace(node, span=LooseSpan(at.start, at.end, at.line, at.column))


def _word(token: Token) -> str:
    return str(token.value).removeprefix("^")


def _junction(op: Op, parts: list[Expr]) -> Expr:
    flat: list[Expr] = []
    for part in parts:
        flat += part.operands if isinstance(part, s.Junction) and part.op is op else (part,)
    return s.Junction(op, tuple(flat), span=_between(parts[0], parts[-1]))


def _group(chain: Children) -> Expr:
    """Operands and operators in turn, grouped by precedence. A run of `&` or `|` is reduced in one go."""
    if len(chain) == 3 and (only := _OPERATORS[chain[1].value]) is not Op.AND and only is not Op.OR:
        return s.Binary(only, chain[0], chain[2], span=_between(chain[0], chain[2]))
    operands: list[Expr] = [chain[0]]
    waiting: list[Op] = []

    def reduce() -> None:
        op, count = waiting.pop(), 2
        if op is Op.AND or op is Op.OR:
            while waiting and waiting[-1] is op:
                waiting.pop()
                count += 1
            operands[-count:] = [_junction(op, operands[-count:])]
        else:
            left, right = operands[-2:]
            operands[-2:] = [s.Binary(op, left, right, span=_between(left, right))]

    for token, operand in zip(chain[1::2], chain[2::2], strict=True):
        op = _OPERATORS[token.value]
        level = PRECEDENCE[op]
        while waiting and PRECEDENCE[waiting[-1]] >= level:
            if waiting[-1] is op and op in (Op.AND, Op.OR, Op.IMPLIES):
                break
            if op in UNCHAINED and PRECEDENCE[waiting[-1]] == level:
                raise Fault(_at(token), f"'{token}' cannot follow '{waiting[-1].value}' without parentheses.")
            reduce()
        waiting.append(op)
        operands.append(operand)
    while waiting:
        reduce()
    return operands[0]


class Formulas:
    def name(self, c: Children) -> Expr:
        return s.Name(_word(c[0]), span=_at(c[0]))

    def number(self, c: Children) -> Expr:
        if len(c[0]) > 20 or int(c[0]) > MAX_NUMBER:
            raise Fault(_at(c[0]), f"This number is above {MAX_NUMBER:,}, which is the limit.")
        return s.Const(int(c[0]), span=_at(c[0]))

    def decimal(self, c: Children) -> Expr:
        value = float(c[0])
        if value > MAX_NUMBER:
            raise Fault(_at(c[0]), f"This number is above {MAX_NUMBER:,}, which is the limit.")
        return s.Const(value, span=_at(c[0]))

    def truth(self, c: Children) -> Expr:
        return s.Const(c[0][0] in "tT", span=_at(c[0]))

    def index(self, c: Children) -> Children:
        return c

    def cell(self, c: Children) -> Expr:
        return s.Name(_word(c[0]), tuple(index for index, _ in c[1:]), span=_between(c[0], c[-1][1]))

    def fold(self, c: Children) -> Expr:
        return s.Fold(s.Name(_word(c[0]), span=_at(c[0])), c[1][1:], span=_between(*c))

    def call(self, c: Children) -> Expr:
        arguments = tuple(argument for argument in c[1:-1] if argument is not None)
        return s.Call(_word(c[0]), arguments, span=_between(c[0], c[-1]))

    def next(self, c: Children) -> Expr:
        return s.Unary(Op.NEXT, c[1], span=_between(c[0], c[2]))

    def negation(self, c: Children) -> Expr:
        return s.Unary(Op.NOT, c[1], span=_between(*c))

    def loose_negation(self, c: Children) -> Any:
        return _loosened(self.negation(c))

    def negative(self, c: Children) -> Expr:
        if isinstance(c[1], s.Const) and not isinstance(c[1].value, bool | str):
            return s.Const(0 - c[1].value, span=_between(*c))
        return s.Unary(Op.NEGATE, c[1], span=_between(*c))

    def past(self, c: Children) -> Expr:
        return s.Unary(_OPERATORS[c[0].value], c[1], span=_between(*c))

    def eventually(self, c: Children) -> Expr:
        if c[0] != "F":
            raise Fault(c[1], f"An operator or a ';' is missing after '{c[0]}'.")
        return s.Unary(Op.EVENTUALLY, c[1], span=_between(*c))

    def parenthesised(self, c: Children) -> Any:
        return c[1]

    def chain(self, c: Children) -> Children:
        return c

    def longer_chain(self, c: Children) -> Any:
        c[0] += c[1:]
        return c[0]

    def grouped(self, c: Children) -> Any:
        return c[0][0] if len(c[0]) == 1 else _group(c[0])

    def loose(self, c: Children) -> Any:
        return _loosened(c[0])

    def loose_chain(self, c: Children) -> Expr:
        return _group([*c[0], c[1], _loosened(c[2])])

    def member(self, c: Children) -> Any:
        return c[0] if c[-1] is None else (c[0], c[-1])

    def membership(self, c: Children) -> Expr:
        element = _group(c[0])
        return s.Membership(element, tuple(c[2:-1]), c[1] is not None, span=_between(element, c[-1]))

    def quantified(self, c: Children) -> Expr:
        binder = s.Binder(_word(c[1]), c[2], span=_at(c[1]))
        return s.Quantified(c[0].value, binder, c[3], span=_between(c[0], c[3]))

    def table(self, c: Children) -> Expr:
        return s.Table(tuple(c[1:-1]), span=_between(c[0], c[-1]))


class Regexes:
    def letter(self, c: Children) -> Expr:
        return s.Regex("letter", (c[1],), span=_between(*c))

    def constant_letter(self, c: Children) -> Expr:
        return s.Regex("letter", (s.Const(c[0][0] in "tT"),), span=_at(c[0]))

    def empty(self, c: Children) -> Expr:
        return s.Regex("empty", span=_at(c[0]))

    def complement(self, c: Children) -> Expr:
        return s.Regex("complement", (c[1],), span=_between(*c))

    def regex_pair(self, c: Children) -> Expr:
        kind: s.RegexKind = "concatenation" if c[1] is None else "union" if c[1] == "|" else "intersection"
        return s.Regex(kind, (c[0], c[2]), span=_between(c[0], c[2]))

    def starred(self, c: Children) -> Expr:
        counts = {"*": (0,), "+": (1,), "?": (0, 1)}[c[1].value]
        return s.Regex("repetition", (c[0], *map(s.Const, counts)), span=_between(*c))

    def exactly(self, c: Children) -> Expr:
        return self.between([*c, c[1]])

    def between(self, c: Children) -> Expr:
        operands = tuple(part for part in c if part is not None)
        return s.Regex("repetition", operands, span=_between(c[0], operands[-1]))

    def matching(self, c: Children) -> Expr:
        return s.Trigger(None, c[1], span=_between(c[0], c[2]))

    def trigger(self, c: Children) -> Children:
        return [Temporal.NONE, s.Trigger(c[1], c[2], span=_between(c[0], c[2]))]


def _bound(chain: Children) -> Any:
    # Spectra wants parentheses around a size that is computed.
    return chain[0] if len(chain) == 1 else _loosened(_group(chain))


class Types:
    def boolean_type(self, c: Children) -> s.Type:
        return s.BooleanType(span=_at(c[0]))

    def subrange(self, c: Children) -> s.Type:
        low, high = _bound(c[0]), _bound(c[2])
        return s.IntType(low, high, span=_between(low, high))

    def int_type(self, c: Children) -> Any:
        return c[1]

    def real_type(self, c: Children) -> s.Type:
        if c[0] != "Real":
            raise Fault(_at(c[0]), f"Unknown type '{c[0]}'. A range is Int(a..b) or Real(a..b, width).")
        width = None if c[2] is None else _bound(c[2])
        return s.RealType(c[1].low, c[1].high, width, span=_between(c[0], c[3]))

    def enum_type(self, c: Children) -> s.Type:
        values = tuple(_word(token).lstrip("0") or "0" for token in c[1:-1])  # 05 is the number 5.
        return s.EnumType(values, span=_between(c[0], c[-1]))

    def named_type(self, c: Children) -> s.Type:
        return s.NamedType(_word(c[0]), span=_at(c[0]))

    def size(self, c: Children) -> Any:
        return _bound(c[1])

    def sizes(self, c: Children) -> tuple[Any, ...]:
        return tuple(c)

    parameters = sizes

    def type(self, c: Children) -> Any:
        return s.ArrayType(c[0], c[1], span=_between(c[0], c[1][-1])) if c[1] else c[0]

    def parameter(self, c: Children) -> s.Binder:
        return s.Binder(_word(c[1]), c[0], span=_at(c[1]))

    local = parameter


class Builder(Formulas, Regexes, Types):
    def start(self, c: Children) -> d.Module:
        return d.Module(tuple(one for item in c for one in (item if isinstance(item, list) else [item])))

    def imported(self, c: Children) -> d.Import:
        return d.Import(c[1][1:-1], span=_between(*c))

    def header(self, c: Children) -> d.Header:
        return d.Header(_word(c[1]), span=_between(*c))

    def variable(self, c: Children) -> d.Declaration:
        return d.VariableDeclaration(_word(c[2]), _OWNERS[c[0][0]], c[1], span=_between(c[0], c[3]))

    def alias(self, c: Children) -> d.Declaration:
        return d.TypeAlias(_word(c[1]), c[2], span=_between(c[0], c[3]))

    def defines(self, c: Children) -> Children:
        return [replace(c[1], span=_between(c[0], c[1])), *c[2:]]

    regexes = defines

    def define(self, c: Children) -> d.Declaration:
        if bool(c[1]) != isinstance(c[2], s.Table):
            raise Fault(c[2], "A define array has both a size and braces, as in 'a[2] := {1, 2};'.")
        return d.Define(_word(c[0]), c[1], c[2], span=_between(c[0], c[3]))

    def named_regex(self, c: Children) -> d.Declaration:
        return d.NamedRegex(_word(c[0]), c[1], span=_between(c[0], c[2]))

    def predicate(self, c: Children) -> d.Declaration:
        return d.Predicate(_word(c[1]), c[2] or (), c[3], span=_between(c[0], c[4]))

    def names(self, c: Children) -> tuple[str, ...]:
        return tuple(map(_word, c))

    def pattern(self, c: Children) -> d.Declaration:
        variables = tuple(part for part in c if isinstance(part, s.Binder))
        clauses = tuple(part for part in c if isinstance(part, d.Clause))
        return d.Pattern(_word(c[1]), c[2] or (), variables, clauses, span=_between(c[0], c[-1]))

    def monitor(self, c: Children) -> d.Declaration:
        for clause in c[3:-1]:
            if clause.temporal is Temporal.JUSTICE:
                raise Fault(clause, "A monitor cannot have a justice constraint.")
        return d.MonitorDeclaration(_word(c[2]), c[1], tuple(c[3:-1]), span=_between(c[0], c[-1]))

    def temporal(self, c: Children) -> Temporal:
        return TEMPORAL_WORDS[c[0].value]

    def clause(self, c: Children) -> d.Clause:
        return d.Clause(c[0] or Temporal.NONE, c[1], span=_between(c[1], c[2]))

    def setting(self, c: Children) -> Children:
        if len(c) == 2:
            return ["ini", c[0], c[0].span]
        key, value = c[0].value, c[1]
        if key not in d.COUNTER_WORDS:
            raise Fault(_at(c[0]), f"A counter has no '{key}'. It has {', '.join(d.COUNTER_WORDS)}.")
        if not key.endswith("flow"):
            if isinstance(value, Token):
                raise Fault(_at(value), f"'{key}' takes a formula.")
        elif isinstance(value, Token):
            value = value.value
        elif isinstance(value, s.Const) and value.value is False:
            value = "false"
        else:
            raise Fault(value, f"'{key}' is false, keep or modulo.")
        return [key, value, _at(c[0])]

    def counter(self, c: Children) -> d.Declaration:
        settings: dict[str, Any] = {}
        for key, value, span in c[3:-1]:
            if key in settings:
                raise Fault(span, f"This counter already has its '{key}'.")
            settings[key] = value
        return d.Counter(_word(c[1]), c[2], **settings, span=_between(c[0], c[-1]))

    def side(self, c: Children) -> Any:
        return c[0]

    def formula(self, c: Children) -> Children:
        return [c[0] or Temporal.NONE, c[1]]

    def constraint(self, c: Children) -> s.Constraint:
        """The name is provisional, and the formula's span begins where the head ends, before any comment."""
        temporal, body = c[-2]
        label = _word(c[1]) if len(c) > 3 else None
        constraint = s.Constraint(
            "assumption" if c[0][0] == "a" else "guarantee",
            label or "",
            temporal,
            body,
            c[2] if len(c) == 6 else (),
            label=label,
            formula=_between(c[-3], c[-1]),
            span=_between(c[0], c[-1]),
        )
        # To Spectra, `reset:` is one reserved word.
        return _loosened(constraint) if label and c[1] in d.COUNTER_WORDS else constraint
