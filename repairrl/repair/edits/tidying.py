"""Says once what several comparisons of one variable with constants say together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from repairrl.repair.edits.formulas import MIRRORED, OPPOSITE, constant, join, negate, operands, reference
from repairrl.spec.evaluate import OPERATIONS
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Name, Op, Unary
from repairrl.spec.syntax.tree import mapped, walk
from repairrl.variables import Value, Variable

_UPPER, _LOWER = (Op.LT, Op.LE), (Op.GT, Op.GE)


@dataclass(frozen=True, slots=True)
class _Atom:
    """`term op value`, where the term is the variable in this step or the next."""

    variable: Variable
    term: Expr
    op: Op
    value: Value


def tidied(expr: Expr, variables: Iterable[Variable], original: Expr | None = None) -> Expr:
    """An equivalent formula. What it has from the user's `original` stays, unless it meets something new."""
    terms: dict[Expr, Variable] = {reference(v.name): v for v in variables if v.kind != "boolean"}
    written = set(walk(original)) if original and terms else set()

    def visit(node: Expr) -> Expr:
        if node in written:
            return node
        if isinstance(node, Junction):
            parts = dict.fromkeys(each for part in node.operands for each in operands(node.op, visit(part)))
            return join(node.op, _merged(node.op, {part: _atom(part, terms) for part in parts}, written))
        if isinstance(node, Unary) and node.op is Op.NOT:
            return node if (inner := visit(node.operand)) == node.operand else negate(inner)
        return mapped(node, visit) if isinstance(node, Unary | Binary) else node

    return visit(expr) if terms else expr


def _atom(expr: Expr, terms: Mapping[Expr, Variable]) -> _Atom | None:
    match expr:
        case Unary(Op.NOT, Binary(op) as inner) if op in OPPOSITE:
            atom = _atom(negate(inner), terms)
            return atom if atom and atom.variable.kind != "real" else None
        case Unary(Op.NEXT, inner) if atom := _atom(inner, terms):
            return _Atom(atom.variable, Unary(Op.NEXT, atom.term), atom.op, atom.value)
        case Binary(op, left, right) if op in OPPOSITE:
            for term, how, other in ((left, op, right), (right, MIRRORED[op], left)):
                variable = terms.get(term.operand if isinstance(term, Unary) and term.op is Op.NEXT else term)
                if variable and (value := _value(other, variable)) is not None:
                    return _Atom(variable, term, how, value)
    return None


def _value(expr: Expr, variable: Variable) -> Value | None:
    kinds = {"integer": (int,), "real": (int, float)}.get(variable.kind, ())
    match expr:
        case Name(name, ()) if variable.kind == "enum" and name in variable.values:
            return name
        case Const(value) if type(value) in kinds:
            return value
        case Unary(Op.NEGATE, Const(int(value) | float(value))) if type(value) in kinds:
            return -value
    return None


def _merged(op: Op, parts: Mapping[Expr, _Atom | None], written: Collection[Expr]) -> Iterator[Expr]:
    """Each variable's comparisons take the place of the first of them."""
    done: set[Expr] = set()
    for part, atom in parts.items():
        if part in done:
            continue
        own = {each: a for each, a in parts.items() if a and atom and a.term == atom.term}
        if len(own) > 1 and not all(each in written for each in own) and (shorter := _together(op, own)):
            done.update(own)
            yield shorter
        else:
            yield part


def _together(op: Op, parts: Mapping[Expr, _Atom]) -> Expr | None:
    """None if nothing reads better, or if together they are always true or always false."""
    atoms = list(parts.values())
    variable, term = atoms[0].variable, atoms[0].term
    if variable.kind == "real":
        # A real is only known to within its cell, so nothing but a bound that another makes idle can go.
        kept = [part for part, atom in parts.items() if not any(_is_idle(op, atom, by) for by in atoms)]
        return join(op, kept) if len(kept) < len(parts) else None

    def holds(value: Value) -> bool:
        return (all if op is Op.AND else any)(OPERATIONS[atom.op](value, atom.value) for atom in atoms)

    spans = _spans(variable.values, atoms)
    if len({holds(low) for low, _ in spans}) == 1:
        return None
    if variable.kind == "integer":
        runs = (list(run) for _, run in groupby(spans, lambda span: holds(span[0])))
        spans = [(run[0][0], run[-1][1]) for run in runs]
    ends = variable.values[0], variable.values[-1]
    inside = [_between(term, *span, ends) for span in spans if holds(span[0])]
    outside = [negate(_between(term, *span, ends)) for span in spans if not holds(span[0])]
    before = join(op, parts)
    # A list of what may happen is not turned into a list of what may not.
    forms = (before, join(Op.OR, inside), join(Op.AND, outside))
    best = min((form for form in forms if _length(form)[1] <= _length(before)[1]), key=_length)
    return None if best is before else best


def _is_idle(op: Op, atom: _Atom, other: _Atom) -> bool:
    if not any({atom.op, other.op} <= {*side} for side in (_UPPER, _LOWER)) or atom.value == other.value:
        return False
    return (float(other.value) < float(atom.value)) == ((atom.op in _UPPER) == (op is Op.AND))


def _spans(values: Sequence[Value], atoms: Iterable[_Atom]) -> list[tuple[Value, Value]]:
    """The least and greatest of each stretch of values that the comparisons do not tell apart."""
    if not isinstance(values, range):
        return [(value, value) for value in values]
    cuts = {cut for atom in atoms for cut in (int(atom.value), int(atom.value) + 1) if cut in values}
    starts = sorted({values.start, *cuts})
    return [(low, after - 1) for low, after in zip(starts, [*starts[1:], values.stop], strict=True)]


def _between(term: Expr, low: Value, high: Value, ends: tuple[Value, Value]) -> Expr:
    if low == high:
        return Binary(Op.EQ, term, constant(low))
    bounds = zip((Op.GE, Op.LE), (low, high), ends, strict=True)
    return join(Op.AND, [Binary(op, term, constant(value)) for op, value, end in bounds if value != end])


def _length(expr: Expr) -> tuple[int, int]:
    """The comparisons, and those of them that say what is not so."""
    ops = [node.op for node in walk(expr) if isinstance(node, Unary | Binary)]
    return sum(op in OPPOSITE for op in ops), sum(op in (Op.NE, Op.NOT) for op in ops)
