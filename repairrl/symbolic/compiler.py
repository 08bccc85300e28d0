"""Expanded formulas as BDDs. Expansion has already split each division into cases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import and_, or_

from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Op, Unary, Var
from repairrl.symbolic.arithmetic import Arithmetic, Number
from repairrl.symbolic.engine import Bdd, Engine
from repairrl.variables import Value, Variable


@dataclass(frozen=True, slots=True)
class _Symbol:
    """An enum's value: its position in `names`."""

    names: tuple[Value, ...]
    position: Number


_Compiled = Bdd | Number | _Symbol

_LOGICAL: dict[Op, Callable[[Bdd, Bdd], Bdd]] = {
    Op.AND: and_,
    Op.OR: or_,
    Op.IMPLIES: lambda a, b: ~a | b,
    **dict.fromkeys((Op.IFF, Op.EQ), lambda a, b: a.equiv(b)),
    **dict.fromkeys((Op.XOR, Op.NE), lambda a, b: ~a.equiv(b)),
}
_NUMERIC: dict[Op, Callable[[Arithmetic, Number, Number], _Compiled]] = {
    Op.EQ: Arithmetic.equal,
    Op.NE: lambda arithmetic, a, b: ~arithmetic.equal(a, b),
    Op.LT: Arithmetic.less,
    Op.GT: lambda arithmetic, a, b: arithmetic.less(b, a),
    Op.LE: lambda arithmetic, a, b: ~arithmetic.less(b, a),
    Op.GE: lambda arithmetic, a, b: ~arithmetic.less(a, b),
    Op.ADD: Arithmetic.add,
    Op.SUB: Arithmetic.subtract,
    Op.MUL: Arithmetic.multiply,
    Op.MOD: Arithmetic.modulo,
}


def combine(operator: Callable[[Bdd, Bdd], Bdd], operands: Iterable[Bdd], unit: Bdd) -> Bdd:
    """Fold in a balanced tree, which keeps a long chain from walking one large diagram again and again."""
    level = list(operands) or [unit]
    while len(level) > 1:
        odd = level[-1:] if len(level) % 2 else []
        level = [*map(operator, level[::2], level[1::2]), *odd]
    return level[0]


def conjuncts(expr: Expr) -> list[Expr]:
    """The operands of the conjunctions at the top of a formula. Those that defines share are listed once."""
    found, seen, pending = [], set(), [expr]
    while pending:
        expr = pending.pop()
        if id(expr) not in seen:
            seen.add(id(expr))
            if isinstance(expr, Junction) and expr.op is Op.AND:
                pending += reversed(expr.operands)
            else:
                found.append(expr)
    return found


class Compiler:
    """Compiles a few formulas. It remembers their parts, since expanded defines share theirs."""

    def __init__(
        self, engine: Engine, variables: Mapping[str, Variable], bits: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._engine, self._variables, self._bits = engine, variables, bits
        self._arithmetic = Arithmetic(engine)
        self._terms: dict[int, _Compiled] = {}
        self._calculated: dict[tuple[Op, Number, Number], _Compiled] = {}

    def formula(self, expr: Expr) -> Bdd:
        term = self._term(expr)
        if isinstance(term, Number | _Symbol):
            raise TypeError(f"not a Boolean formula: {expr}")
        return term

    def _term(self, expr: Expr) -> _Compiled:
        term = self._terms.get(id(expr))
        if term is not None:
            return term
        engine = self._engine
        match expr:
            case Var():
                term = self._variable(expr)
            case Const(value=bool(value)):
                term = engine.true if value else engine.false
            case Const(value=int(value)):
                term = Number((), value)
            case Const(value=value):
                term = _Symbol((value,), Number())
            case Unary(op=Op.NOT):
                term = ~self.formula(expr.operand)
            case Unary(op=Op.NEGATE):
                term = self._arithmetic.negate(self._number(self._term(expr.operand)))
            case Junction(op=Op.AND):
                term = combine(engine.conjoin, [self.formula(e) for e in expr.operands], engine.true)
            case Junction(op=Op.OR):
                term = ~combine(engine.conjoin, [~self.formula(e) for e in expr.operands], engine.true)
            case Binary():
                term = self._binary(expr.op, self._term(expr.left), self._term(expr.right))
            case _:
                raise TypeError(f"not an expanded formula without temporal operators: {expr}")
        self._terms[id(expr)] = term
        return term

    def _variable(self, var: Var) -> _Compiled:
        values = self._variables[var.name].values
        bits = tuple(self._engine.bit(number + var.primed) for number in self._bits[var.name])
        if not isinstance(values, tuple):  # An integer, or the position of a real variable's cell.
            return Number(bits, values.start if isinstance(values, range) else 0)
        return bits[0] if isinstance(values[0], bool) else _Symbol(values, Number(bits))

    def _binary(self, op: Op, left: _Compiled, right: _Compiled) -> _Compiled:
        if isinstance(left, _Symbol) and isinstance(right, _Symbol) and op in (Op.EQ, Op.NE):
            same = self._same_symbol(left, right)
            return same if op is Op.EQ else ~same
        if op in _LOGICAL and not (isinstance(left, Number | _Symbol) or isinstance(right, Number | _Symbol)):
            return _LOGICAL[op](left, right)
        key = op, self._number(left), self._number(right)
        if key not in self._calculated:  # A map repeats each `row = 3` many times.
            self._calculated[key] = _NUMERIC[op](self._arithmetic, *key[1:])
        return self._calculated[key]

    def _same_symbol(self, left: _Symbol, right: _Symbol) -> Bdd:
        equal = self._arithmetic.equal
        if left.names == right.names:
            return equal(left.position, right.position)
        result = self._engine.false
        for code, name in enumerate(right.names):
            if name in left.names:
                left_is = equal(left.position, Number((), left.names.index(name)))
                result |= left_is & equal(right.position, Number((), code))
        return result

    @staticmethod
    def _number(term: _Compiled) -> Number:
        if isinstance(term, _Symbol):
            raise TypeError("an enum's value is not a number")
        return term if isinstance(term, Number) else Number((term,))
