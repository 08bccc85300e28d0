"""Formulas and types as text: official Spectra wherever the tree allows it, with few parentheses."""

from __future__ import annotations

from collections.abc import Iterable

from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import PRECEDENCE, UNCHAINED, Expr, Op, Temporal
from repairrl.variables import format_value

RESERVED = frozenset(
    """
    import module spec env envvar in input sys sysvar out output aux auxvar type define regexp regtest
    predicate pattern var monitor counter keep modulo weight asm assumption gar guarantee trig boolean Int
    ini initially G trans alw always GF alwEv alwaysEventually GE GEF forall exists next not and or xor
    implies iff mod S SINCE T TRIGGERED Y PREV H HISTORICALLY O ONCE true false TRUE FALSE
    """.split()  # noqa: SIM905
)

# The levels around those of the infix operators.
QUANTIFIER, MEMBERSHIP = 0, 1
_PREFIX = max(PRECEDENCE.values()) + 1
_PRIMARY = _PREFIX + 1


def format_name(name: str) -> str:
    return f"^{name}" if name in RESERVED else name


def format_expr(expr: Expr, level: int = QUANTIFIER) -> str:
    """The formula's text, in parentheses if it binds less tightly than `level`."""
    text = _text(expr)
    return f"({text})" if binding(expr) < level else text


def format_constraint(constraint: s.Constraint) -> str:
    """The temporal keyword and the body, as in `G(highwater -> next(pump))`."""
    return format_clause(constraint.temporal, constraint.body)


def format_clause(temporal: Temporal, body: Expr) -> str:
    if temporal is Temporal.NONE:
        return format_expr(body)
    if temporal is Temporal.INITIALLY:
        return f"ini {format_expr(body)}"
    return f"{temporal.value}({format_expr(body)})"


def binding(expr: Expr) -> int:
    """How tightly the node's own operator binds."""
    if isinstance(expr, s.Junction) and len(expr.operands) < 2:
        return binding(expr.operands[0]) if expr.operands else _PRIMARY
    if isinstance(expr, s.Binary | s.Junction):
        return PRECEDENCE[expr.op]
    if isinstance(expr, s.Unary):
        return _PREFIX if expr.op in s.PAST else _PRIMARY
    if isinstance(expr, s.Var) and not expr.primed:
        # A past operator's variable is named by its text.
        return PRECEDENCE[Op.SINCE] if " " in expr.name else _PREFIX if "(" in expr.name else _PRIMARY
    if isinstance(expr, s.Membership):
        return MEMBERSHIP
    return QUANTIFIER if isinstance(expr, s.Quantified) else _PRIMARY


def operands(expr: s.Binary | s.Junction) -> list[tuple[Expr, int]]:
    """An infix node's operands, each with the level below which it needs parentheses."""
    level = PRECEDENCE[expr.op]
    if isinstance(expr, s.Binary):
        if expr.op is Op.MOD:  # Spectra reads `x + 1 mod 4` as `(x + 1) mod 4`, which few readers would.
            return [(expr.left, _PREFIX), (expr.right, _PREFIX)]
        to_the_right = expr.op is Op.IMPLIES
        left = level + (to_the_right or expr.op in UNCHAINED)
        return [(expr.left, left), (expr.right, level + (not to_the_right))]
    return [(o, level + (not (isinstance(o, s.Junction) and o.op is expr.op))) for o in expr.operands]


def _listed(exprs: Iterable[Expr], level: int = MEMBERSHIP) -> str:
    return ", ".join([format_expr(expr, level) for expr in exprs])


def _text(expr: Expr) -> str:
    match expr:
        case s.Name():
            return format_name(expr.name) + "".join([f"[{format_expr(i, MEMBERSHIP)}]" for i in expr.indices])
        case s.CellVar():
            return f"cell({_text(s.Var(expr.name, expr.primed))})"
        case s.Linear():
            return _linear(expr)
        case s.Nonlinear():
            form = "max({}, {})" if expr.operation == "max" else "({} * {})"
            return form.format(*map(_linear, expr.operands))
        case s.Var():
            base, bracket, rest = expr.name.partition("[")
            name = format_name(base) + bracket + rest
            return f"next({name})" if expr.primed else name
        case s.Const():
            return format_name(expr.value) if isinstance(expr.value, str) else format_value(expr.value)
        case s.Unary():
            return _unary(expr)
        case s.Junction(operands=()):
            return format_value(expr.op is Op.AND)
        case s.Junction(operands=(only,)):
            return _text(only)
        case s.Binary() | s.Junction():
            return f" {expr.op.value} ".join([format_expr(*operand) for operand in operands(expr)])
        case s.Call():
            return f"{format_name(expr.name)}({_listed(expr.arguments)})"
        case s.Membership():
            members = ["-".join(map(_text, m)) if isinstance(m, tuple) else _text(m) for m in expr.members]
            word = "not in" if expr.negated else "in"
            return f"{format_expr(expr.element, MEMBERSHIP + 1)} {word} {{{', '.join(members)}}}"
        case s.Fold():
            return f"{_text(expr.array)}.{expr.operation}"
        case s.Quantified():
            name, kind = format_name(expr.binder.name), format_type(expr.binder.type)
            return f"{expr.quantifier} {name} in {kind}. {format_expr(expr.body)}"
        case s.Table():
            return f"{{{_listed(expr.items, QUANTIFIER)}}}"
        case s.Trigger(cause=None):
            return f"regexp({_regex(expr.effect)})"
        case s.Trigger(cause=Expr() as cause):
            return f"trig {_regex(cause)} |=> {_regex(expr.effect)}"
    return _regex(expr)


def _linear(expr: s.Linear) -> str:
    plain = (s.Var(t.name, t.primed) if isinstance(t, s.CellVar) else t for t in expr.terms)
    parts = [f"{float(n)} * {format_expr(t, _PRIMARY)}" for n, t in zip(expr.factors, plain, strict=True)]
    return f"({' + '.join([*parts, str(float(expr.constant))])})"


def _unary(expr: s.Unary) -> str:
    if expr.op is Op.NOT:
        return "!" + format_expr(expr.operand, _PRIMARY)
    if expr.op is Op.NEGATE:
        operand = format_expr(expr.operand, _PRIMARY)
        return f"-({operand})" if operand.startswith("-") else f"-{operand}"  # `--` opens a comment
    return f"{expr.op.value}({format_expr(expr.operand, MEMBERSHIP if expr.op is Op.NEXT else QUANTIFIER)})"


def _regex(expr: Expr, level: int = 0) -> str:
    """Levels: 0 takes any expression, 1 no pair, and 2 no repetition either."""
    if not isinstance(expr, s.Regex):
        return _text(expr)
    if expr.kind == "letter":
        return f"[{format_expr(expr.operands[0], MEMBERSHIP)}]"
    if expr.kind == "empty":
        return "()"
    if expr.kind == "complement":
        return "~" + _regex(expr.operands[0], 2)
    if expr.kind == "repetition":
        counts = ",".join([*map(_text, expr.operands[1:]), ""][:2])
        text = _regex(expr.operands[0], 2) + {"0,": "*", "1,": "+", "0,1": "?"}.get(counts, f"{{{counts}}}")
        return f"({text})" if level > 1 else text
    joint = {"concatenation": " ", "union": " | ", "intersection": " & "}[expr.kind]
    text = _regex(expr.operands[0]) + joint + _regex(expr.operands[1], 1)
    return f"({text})" if level > 0 else text


def format_size(size: Expr) -> str:
    simple = isinstance(size, s.Const) or (isinstance(size, s.Name) and not size.indices)
    return _text(size) if simple else f"({_text(size)})"


def format_type(kind: s.Type) -> str:
    match kind:
        case s.IntType():
            return f"Int({format_size(kind.low)}..{format_size(kind.high)})"
        case s.RealType():
            width = "" if kind.width is None else f", {format_size(kind.width)}"
            return f"Real({format_size(kind.low)}..{format_size(kind.high)}{width})"
        case s.EnumType():
            return f"{{{', '.join(map(format_name, kind.values))}}}"
        case s.NamedType():
            return format_name(kind.name)
        case s.ArrayType():
            return format_type(kind.element) + "".join(f"[{format_size(size)}]" for size in kind.sizes)
    return "boolean"
