"""From formulas as written to formulas over scalar variables, checking names and types on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from repairrl.spec.lowering import arithmetic, reals, rounding
from repairrl.spec.lowering.arithmetic import MAX_CASES, Case
from repairrl.spec.lowering.operators import compared, folded, kind_of, mismatch, trips_spectra
from repairrl.spec.lowering.resolution import Resolver
from repairrl.spec.lowering.scope import Argument, Scope
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Linear, Op, Unary, Var
from repairrl.spec.syntax.printer import format_expr
from repairrl.spec.syntax.source import MAX_DEPTH, MAX_TERMS, TOO_DEEP, TOO_LARGE, Fault
from repairrl.spec.syntax.tree import conjunction, disjunction, negation, primed
from repairrl.variables import Grid, Side


@dataclass(eq=False)
class _CaseSplit(Exception):
    """A term depends on the state. The nearest enclosing formula is expanded once for each case."""

    term: Expr
    cases: Sequence[Case]
    is_index: bool = field(default=False)


class Expander(Resolver):
    """Expands one formula. `foreign` tells afterwards whether Spectra would refuse or misread it."""

    def expand(self, expr: Expr, scope: Scope) -> Expr:
        """A formula or a term."""
        try:
            return self.term(expr, scope)
        except _CaseSplit:
            return self.boolean(expr, scope)

    def term(self, expr: Expr, scope: Scope) -> Expr:
        self.steps += 1
        self.depth += 1
        try:
            if self.depth > MAX_DEPTH or self.steps > MAX_TERMS:
                raise Fault(expr, TOO_DEEP if self.depth > MAX_DEPTH else TOO_LARGE)
            return _HANDLERS[type(expr)](self, expr, scope)
        except Fault as fault:
            raise scope.namespace.source.error(fault.span, str(fault)) from None
        finally:
            self.depth -= 1

    def boolean(self, expr: Expr, scope: Scope) -> Expr:
        try:
            result = self.term(expr, scope)
        except _CaseSplit as split:
            # As in Spectra, an index under a past operator is read now: the split goes around the operator.
            if split.is_index and self.in_past:
                raise
            return self._by_cases(split, expr, scope)
        if (kind := kind_of(result, self.variables)) != "boolean":
            raise scope.error(expr, mismatch(expr, kind, "boolean"))
        return result

    def number(self, expr: Expr, scope: Scope, *, whole: bool = False) -> Expr:
        """An integer or, unless it must be `whole`, a real term."""
        result = self.term(expr, scope)
        if (kind := kind_of(result, self.variables)) != "integer" and (whole or kind != "real"):
            raise scope.error(expr, mismatch(expr, kind, "integer"))
        return result

    def formula(self, expr: Expr, scope: Scope, side: Side | None) -> Expr:
        """A whole formula, with its comparisons of reals rounded as is safe on that side."""
        return self.rounded(self.boolean(expr, scope), side)

    def rounded(self, expanded: Expr, side: Side | None) -> Expr:
        return rounding.rounded(expanded, side) if self.symbols.reals and not self.symbols.exact else expanded

    def decimal(self, expr: Expr, scope: Scope) -> float:
        try:
            result = reals.linear(self.number(expr, scope))
        except _CaseSplit:
            result = None
        if result is None or result.terms:
            raise scope.error(expr, f"'{format_expr(expr)}' must be a constant.")
        return float(result.constant)

    def constant(self, expr: Expr, scope: Scope) -> int:
        foreign = self.foreign
        try:
            result = self.number(expr, scope, whole=True)
        except _CaseSplit:
            result = expr
        if not isinstance(result, Const):
            raise scope.error(expr, f"'{format_expr(expr)}' must be a constant.")
        self.foreign = foreign  # Spectra does divide in sizes.
        return int(result.value)

    def index(self, expr: Expr, scope: Scope) -> int:
        foreign = self.foreign
        term = self.number(expr, scope, whole=True)
        if isinstance(term, Const):
            self.foreign = foreign
            return int(term.value)
        if term not in self.chosen:
            values = arithmetic.possible_values(term, self.variables)
            cases = ((Binary(Op.EQ, term, Const(v)), Const(v)) for v in values)
            raise _CaseSplit(term, _bounded(cases, expr), is_index=True)
        return arithmetic.bounds(self.chosen[term], self.variables)[0]

    def _by_cases(self, split: _CaseSplit, expr: Expr, scope: Scope) -> Expr:
        branches = []
        try:
            for condition, value in split.cases:
                self.chosen[split.term] = value
                branches.append(conjunction([condition, self.boolean(expr, scope)]))
        finally:
            del self.chosen[split.term]
        return disjunction(branches)

    def _choose(self, term: Expr, cases: Iterable[Case], written: Expr) -> Expr:
        self.foreign = True
        if term not in self.chosen:
            raise _CaseSplit(term, _bounded(cases, written))
        return self.chosen[term]

    def _const(self, expr: Const, scope: Scope) -> Expr:
        if type(expr.value) is not float:
            return expr
        self.symbols.reals = self.foreign = True
        return reals.linear(expr)

    def _var(self, expr: Var, scope: Scope) -> Expr:
        if expr.name not in self.variables:
            raise scope.namespace.unknown(expr, expr.name)
        if expr.primed and self.primed:
            raise Fault(expr, "'next' cannot be nested.")
        values, later = self.variables[expr.name].values, expr.primed or self.primed
        if not isinstance(values, Grid):
            return Var(expr.name, later)
        return reals.linear(s.CellVar(expr.name, later, grid=values))

    def _junction(self, expr: s.Junction, scope: Scope) -> Expr:
        operands = []
        for operand in expr.operands:  # A loop costs no stack frame, unlike a comprehension.
            operands.append(self.boolean(operand, scope))
        return _joined(expr.op, operands)

    def _unary(self, expr: Unary, scope: Scope) -> Expr:
        if expr.op is Op.NOT:
            return negation(self.boolean(expr.operand, scope))
        if expr.op is Op.NEXT:
            if self.primed:
                raise Fault(expr, "'next' cannot be nested.")
            self.primed = True
            try:
                return self.term(expr.operand, scope)
            finally:
                self.primed = False
        if expr.op is Op.NEGATE:
            return _minus(self.number(expr.operand, scope))
        if expr.op is Op.EVENTUALLY:
            return Unary(Op.EVENTUALLY, self.boolean(expr.operand, scope))
        return self._past(expr, scope)

    def _past(self, expr: Unary | Binary, scope: Scope) -> Expr:
        if self.primed:
            self.primed = False
            try:
                return primed(self.boolean(expr, scope))
            finally:
                self.primed = True
        self.foreign |= expr.op is Op.TRIGGERED
        outer, self.in_past = self.in_past, True
        try:
            if isinstance(expr, Unary):
                return Unary(expr.op, self.boolean(expr.operand, scope))
            return Binary(expr.op, self.boolean(expr.left, scope), self.boolean(expr.right, scope))
        finally:
            self.in_past = outer

    def _binary(self, expr: Binary, scope: Scope) -> Expr:
        op = expr.op
        if op in s.COMPARISONS:
            return self._comparison(expr, scope)
        if op in s.PAST:
            return self._past(expr, scope)
        if op in s.ARITHMETIC:
            left, right = self.number(expr.left, scope), self.number(expr.right, scope)
            if isinstance(left, Linear) or isinstance(right, Linear):
                return reals.calculated(expr, left, right)
            return (
                self._divided(expr, left, right) if op in (Op.DIV, Op.MOD) else folded(op, left, right, expr)
            )
        left, right = self.boolean(expr.left, scope), self.boolean(expr.right, scope)
        return _joined(op, [left, right]) if op in (Op.AND, Op.OR) else folded(op, left, right, expr)

    def _comparison(self, expr: Binary, scope: Scope) -> Expr:
        # A name beside an enum variable is that variable's value first, whatever else it may be.
        if self.is_literal(expr.left, scope) and not self.is_literal(expr.right, scope):
            right = self.term(expr.right, scope)
            left = self.value_of(right, expr.left, scope) or self.term(expr.left, scope)
        else:
            left = self.term(expr.left, scope)
            right = self.value_of(left, expr.right, scope) or self.term(expr.right, scope)
        left, right = self._numbered(left, right, scope), self._numbered(right, left, scope)
        result = compared(expr, left, right, self.variables)
        for side in (left, right):
            if isinstance(side, Const) and side.span and isinstance(side.value, bool):
                # Spectra compares truth values as text.
                self.foreign |= scope.namespace.source.text.startswith(("T", "F"), side.span.start)
        if isinstance(result, Binary) and trips_spectra(expr.op, left, right, self.variables):
            self.foreign = True
        return result

    def _numbered(self, term: Expr, other: Expr, scope: Scope) -> Expr:
        """A number beside an enum that lists numbers is one of its values."""
        if not isinstance(term, Const) or type(term.value) is not int:
            return term
        if kind_of(other, self.variables) != "enum":
            return term
        listed = self.variables[other.name].values if isinstance(other, s.Var) else scope.namespace.literals
        if not any(map(s.is_numeral, listed)):
            return term
        self.foreign = True
        return Const(str(term.value))

    def _divided(self, expr: Binary, left: Expr, right: Expr) -> Expr:
        low, high = arithmetic.bounds(right, self.variables)
        if low <= 0 <= high:
            raise Fault(expr.right, f"The divisor '{format_expr(expr.right)}' can be 0.")
        self.foreign |= expr.op is Op.DIV or high < 0
        if high < 0:
            left, right = _minus(left) if expr.op is Op.DIV else left, _minus(right)
        result = folded(expr.op, left, right, expr)
        if expr.op is Op.MOD or isinstance(result, Const):
            return result
        quotients = arithmetic.bounds(result, self.variables)
        return self._choose(result, arithmetic.quotient_cases(left, right, *quotients), expr)

    def _membership(self, expr: s.Membership, scope: Scope) -> Expr:
        logical = isinstance(expr.element, s.Junction | Binary) and expr.element.op not in s.ARITHMETIC
        if logical and not all(isinstance(m, Const) and isinstance(m.value, bool) for m in expr.members):
            raise Fault(expr, "'in' binds less tightly than every operator: write (x in {...}).")
        self.foreign |= bool(self.active)  # Spectra expands `in` only where a constraint has it directly.
        tests: list[Expr] = []
        for member in expr.members:
            if isinstance(member, tuple):
                ends = zip((Op.GE, Op.LE), member, strict=True)
                tests.append(conjunction(Binary(op, expr.element, end, span=end.span) for op, end in ends))
            else:
                tests.append(Binary(Op.EQ, expr.element, member, span=member.span))
            for end in member if isinstance(member, tuple) else (member,):
                self.foreign |= isinstance(end, s.Name) and not self.is_literal(end, scope)
                # Spectra makes an equality of every value in a range.
                self._comparison(Binary(Op.EQ, expr.element, end, span=end.span), scope)
        result = self.boolean(disjunction(tests), scope)
        return negation(result) if expr.negated else result

    def _fold(self, expr: s.Fold, scope: Scope) -> Expr:
        size = self.length(expr.array, scope)
        names = [
            s.Name(expr.array.name, (*expr.array.indices, Const(i)), span=expr.span) for i in range(size)
        ]
        if expr.operation in ("all", "any"):
            return self._junction(
                s.Junction(Op.AND if expr.operation == "all" else Op.OR, tuple(names)), scope
            )
        cells = [self.number(name, scope, whole=expr.operation == "prod") for name in names]
        if any(isinstance(cell, Linear) for cell in cells):
            if expr.operation != "sum":
                return reals.applied(expr.operation, cells)
            return reals.weighted((1, cell) for cell in cells)
        if expr.operation in ("sum", "prod"):
            return arithmetic.balanced(Op.ADD if expr.operation == "sum" else Op.MUL, cells)
        if size * size > MAX_TERMS:
            raise Fault(expr, TOO_LARGE)
        cases = arithmetic.extreme_cases(cells, Op.LE if expr.operation == "min" else Op.GE)
        return self._choose(s.Call(expr.operation, tuple(cells)), cases, expr)

    def _quantified(self, expr: s.Quantified, scope: Scope) -> Expr:
        values = self.domain(expr.binder.type, scope)
        operands = []
        for done, value in enumerate(values):
            before = self.steps
            operands.append(self.boolean(expr.body, scope.binding(expr.binder.name, Const(value))))
            if not done and (self.steps - before) * len(values) > MAX_TERMS:
                raise Fault(expr, TOO_LARGE)
        return _joined(Op.AND if expr.quantifier == "forall" else Op.OR, operands)

    def _call(self, expr: s.Call, scope: Scope) -> Expr:
        declaration, home = scope.namespace.names.get(expr.name, (None, scope.namespace))
        if not isinstance(declaration, d.Predicate | d.Pattern):
            if expr.name == "F" and len(expr.arguments) == 1:
                return Unary(Op.EVENTUALLY, self.boolean(expr.arguments[0], scope))
            if expr.name in reals.FUNCTIONS:
                return self._function(expr, scope)
            raise home.unknown(expr, expr.name, "predicate or pattern")
        if isinstance(declaration, d.Pattern):
            raise Fault(expr, "A pattern must be a whole assumption or guarantee, with no keyword in front.")
        names = [parameter.name for parameter in declaration.parameters]
        inner = Scope(home, arguments_of(expr, names, scope))
        return self.inside(declaration, expr, lambda: self.boolean(declaration.body, inner))

    def _function(self, expr: s.Call, scope: Scope) -> Expr:
        if (len(expr.arguments) == 1) != (expr.name == "abs") or not expr.arguments:
            wanted = "1 argument" if expr.name == "abs" else "2 or more arguments"
            raise Fault(expr, f"'{expr.name}' takes {wanted}, not {len(expr.arguments)}.")
        self.symbols.reals = self.foreign = True
        return reals.applied(expr.name, [self.number(argument, scope) for argument in expr.arguments])

    def _misplaced(self, expr: Expr, scope: Scope) -> Expr:
        raise Fault(expr, "A regular expression must be a whole assumption or guarantee.")


def arguments_of(call: s.Call, parameters: Sequence[str], scope: Scope) -> dict[str, Argument]:
    if len(parameters) != len(call.arguments):
        count = f"{len(parameters)} argument{'' if len(parameters) == 1 else 's'}"
        raise scope.error(call, f"'{call.name}' takes {count}, not {len(call.arguments)}.")
    return {name: Argument(expr, scope) for name, expr in zip(parameters, call.arguments, strict=True)}


def _bounded(cases: Iterable[Case], written: Expr) -> list[Case]:
    listed = [case for _, case in zip(range(MAX_CASES + 1), cases, strict=False)]
    if len(listed) > MAX_CASES:
        raise Fault(written, f"This splits into more than {MAX_CASES:,} cases, which is the limit.")
    return listed


def _minus(term: Expr) -> Expr:
    if isinstance(term, Linear):
        return reals.weighted([(-1, term)])
    return Const(-int(term.value)) if isinstance(term, Const) else Unary(Op.NEGATE, term)


def _joined(op: Op, operands: Sequence[Expr]) -> Expr:
    # Only constants are folded: which variables a formula mentions decides what `alw` means.
    if all(isinstance(operand, Const) for operand in operands):
        values = [operand.value for operand in operands if isinstance(operand, Const)]
        return Const(all(values) if op is Op.AND else any(values))
    return conjunction(operands) if op is Op.AND else disjunction(operands)


_HANDLERS: dict[type[Expr], Callable[[Expander, Any, Scope], Expr]] = {
    Const: Expander._const,
    Var: Expander._var,
    s.Name: Expander.name,
    Unary: Expander._unary,
    Binary: Expander._binary,
    s.Junction: Expander._junction,
    s.Membership: Expander._membership,
    s.Fold: Expander._fold,
    s.Quantified: Expander._quantified,
    s.Call: Expander._call,
    s.Trigger: Expander._misplaced,
    s.Regex: Expander._misplaced,
}
