"""Looking up names and types while a formula is expanded."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from repairrl.spec.lowering.reals import linear
from repairrl.spec.lowering.scope import Argument, Local, Namespace, Scope, Shape
from repairrl.spec.syntax import declarations as d
from repairrl.spec.syntax import nodes as s
from repairrl.spec.syntax.nodes import CellVar, Const, Expr, Name, Var
from repairrl.spec.syntax.source import MAX_DEPTH, MAX_DOMAIN, MAX_VARIABLES, TOO_DEEP, Fault
from repairrl.variables import BOOLEAN, Continuum, Grid, Value, Variable

_T = TypeVar("_T")
AUXILIARY_REAL = "Only an env or a sys variable can be real."


@dataclass(eq=False)
class Symbols:
    """What all expansions of one specification share. It only grows."""

    root: Namespace
    variables: dict[str, Variable] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    # The monitor or counter that each of their scalar variables belongs to.
    trackers: dict[str, tuple[d.MonitorDeclaration | d.Counter, Namespace]] = field(default_factory=dict)
    # By declaration, under `next`, and under a past operator: the expansion, and whether it is foreign.
    defines: dict[tuple[int, bool, bool], tuple[Expr, bool]] = field(default_factory=dict)
    # Whether a real variable or a decimal has been met. Until then nothing needs rounding.
    reals: bool = False
    # Whether comparisons of reals stay as they are written.
    exact: bool = False


class Resolver(ABC):
    """The state of one expansion, and its half that deals in names."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.variables = symbols.variables
        self.primed = False
        self.in_past = False
        self.foreign = False
        self.steps = 0
        self.depth = 0
        self.active: list[d.Declaration] = []
        self.chosen: dict[Expr, Expr] = {}

    @abstractmethod
    def term(self, expr: Expr, scope: Scope) -> Expr: ...

    @abstractmethod
    def constant(self, expr: Expr, scope: Scope) -> int: ...

    @abstractmethod
    def decimal(self, expr: Expr, scope: Scope) -> float: ...

    @abstractmethod
    def index(self, expr: Expr, scope: Scope) -> int: ...

    def inside(self, declaration: d.Declaration, use: s.Node, work: Callable[[], _T]) -> _T:
        """Do `work` on a declaration's body, unless that is going on already."""
        if any(declaration is other for other in self.active):
            raise Fault(use, f"'{declaration.name}' is defined in terms of itself.")
        if len(self.active) > MAX_DEPTH:
            raise Fault(use, TOO_DEEP)
        self.active.append(declaration)
        try:
            return work()
        finally:
            self.active.pop()

    def shape(self, kind: s.Type, scope: Scope) -> Shape:
        match kind:
            case s.IntType():
                return Shape(self._range(kind, scope))
            case s.RealType():
                return Shape(self._grid(kind, scope))
            case s.EnumType():
                if len(set(kind.values)) < len(kind.values):
                    raise scope.error(kind, "A value occurs twice in this enum.")
                return Shape(kind.values)
            case s.ArrayType():
                element = self.shape(kind.element, scope)
                sizes = tuple(self.constant(size, scope) for size in kind.sizes) + element.sizes
                if min(sizes) < 1 or math.prod(sizes) > MAX_VARIABLES:
                    raise scope.error(kind, f"An array has from 1 to {MAX_VARIABLES:,} cells, the limit.")
                return Shape(element.values, sizes)
            case s.NamedType():
                if kind.name not in scope.namespace.types:
                    raise scope.namespace.unknown(kind, kind.name, "type")
                alias, home = scope.namespace.types[kind.name]
                try:
                    return self.inside(alias, kind, lambda: self.shape(alias.type, Scope(home)))
                except Fault as fault:
                    raise scope.error(kind, str(fault)) from None
        return Shape(BOOLEAN)

    def _range(self, kind: s.IntType, scope: Scope) -> range:
        low, high = self.constant(kind.low, scope), self.constant(kind.high, scope)
        if not 0 <= low <= high:
            raise scope.error(kind, f"Int(a..b) needs 0 <= a <= b, and this is Int({low}..{high}).")
        if high - low >= MAX_DOMAIN:
            raise scope.error(kind, f"This range has more than {MAX_DOMAIN:,} values, which is the limit.")
        return range(low, high + 1)

    def _grid(self, kind: s.RealType, scope: Scope) -> Grid:
        ends = [self.decimal(part, scope) for part in (kind.low, kind.high, kind.width) if part is not None]
        try:
            grid = Continuum(*ends) if kind.width is None else Grid(*ends)
        except ValueError as error:
            raise scope.error(kind, f"This is no range{' of cells' * bool(kind.width)}: {error}.") from None
        if len(grid) > MAX_DOMAIN:
            raise scope.error(kind, f"This range has more than {MAX_DOMAIN:,} cells, which is the limit.")
        self.symbols.reals = True
        return grid

    def domain(self, kind: s.Type, scope: Scope) -> Sequence[Value]:
        shape = self.shape(kind, scope)
        if shape.sizes:
            raise scope.error(kind, "A quantified variable or a parameter cannot be an array.")
        if isinstance(shape.values, Grid):
            raise scope.error(kind, "A quantified variable or a parameter cannot be real.")
        return shape.values

    def declared(
        self, declaration: d.VariableDeclaration | d.MonitorDeclaration | d.Counter, home: Namespace
    ) -> Shape:
        """The shape of a variable, monitor or counter. Its cells are known from then on."""
        name = declaration.name
        if name not in self.symbols.shapes:
            shape = self.inside(declaration, declaration, lambda: self.shape(declaration.type, Scope(home)))
            owner = declaration.owner if isinstance(declaration, d.VariableDeclaration) else "aux"
            if owner == "aux" and isinstance(shape.values, Grid):
                raise home.source.error(declaration, AUXILIARY_REAL)
            for cell in shape.cells(name, owner):
                self.variables[cell.name] = cell
                if not isinstance(declaration, d.VariableDeclaration):
                    self.symbols.trackers[cell.name] = (declaration, home)
            self.symbols.shapes[name] = shape
        return self.symbols.shapes[name]

    def is_literal(self, expr: Expr, scope: Scope) -> bool:
        """Whether this is a name that can only be an enum's value."""
        return (
            isinstance(expr, Name) and expr.name not in scope.bound and expr.name not in scope.namespace.names
        )

    def value_of(self, term: Expr, expr: Expr, scope: Scope) -> Const | None:
        """`expr` as a value of `term`, if that is an enum variable that has such a value."""
        if not isinstance(term, Var) or not isinstance(expr, Name) or expr.indices:
            return None
        argument = scope.bound.get(expr.name)
        if isinstance(argument, Argument):
            return self.value_of(term, argument.expr, argument.scope)
        values = self.variables[term.name].values
        return (
            Const(expr.name) if argument is None and type(values) is tuple and expr.name in values else None
        )

    def name(self, expr: Name, scope: Scope) -> Expr:
        indices = [self.index(index, scope) for index in expr.indices] if expr.indices else []
        bound = scope.bound.get(expr.name)
        if isinstance(bound, Argument):
            return self._argument(bound, expr, indices)
        if isinstance(bound, Local):
            return self._cell(bound.name, bound.shape, indices, expr)
        if bound is not None:
            _check_indices(expr, indices, ())
            return bound
        declaration, home = scope.namespace.names.get(expr.name, (None, scope.namespace))
        if isinstance(declaration, d.VariableDeclaration | d.MonitorDeclaration | d.Counter):
            return self._cell(expr.name, self._usable(declaration, home, expr), indices, expr)
        if isinstance(declaration, d.Define):
            return self._define(declaration, home, indices, expr)
        if expr.name in scope.namespace.literals or _is_local_literal(expr.name, scope):
            _check_indices(expr, indices, ())
            return Const(expr.name)
        if declaration is not None:
            raise Fault(expr, f"'{expr.name}' is not a value. A predicate is called as {expr.name}(...).")
        raise scope.namespace.unknown(expr, expr.name)

    def length(self, array: Name, scope: Scope) -> int:
        """The size of a one-dimensional array."""
        bound = scope.bound.get(array.name)
        if isinstance(bound, Argument) and isinstance(bound.expr, Name):
            return self.length(bound.expr, bound.scope)
        declaration, home = scope.namespace.names.get(array.name, (None, scope.namespace))
        sizes: Sequence[int] = ()
        if bound is not None:
            sizes = bound.shape.sizes if isinstance(bound, Local) else ()
        elif isinstance(declaration, d.VariableDeclaration | d.MonitorDeclaration):
            sizes = self._usable(declaration, home, array).sizes
        elif isinstance(declaration, d.Define):
            sizes = [self.constant(size, Scope(home)) for size in declaration.sizes]
        elif declaration is None:
            raise scope.namespace.unknown(array, array.name)
        if len(sizes) - len(array.indices) != 1:
            raise Fault(array, f"'{array.name}' is not a one-dimensional array.")
        return sizes[-1]

    def _usable(
        self,
        declaration: d.VariableDeclaration | d.MonitorDeclaration | d.Counter,
        home: Namespace,
        use: Name,
    ) -> Shape:
        root = self.symbols.root
        if home is not root and (
            isinstance(declaration, d.VariableDeclaration) or root.names[use.name][0] is not declaration
        ):
            raise Fault(use, f"'{use.name}' is a variable of {home.source.label}, and cannot be imported.")
        return self.declared(declaration, home)

    def _argument(self, argument: Argument, use: Name, indices: list[int]) -> Expr:
        expr = argument.expr
        if isinstance(expr, Name) and indices:
            expr = Name(expr.name, (*expr.indices, *map(Const, indices)), span=expr.span)
        else:
            _check_indices(use, indices, ())
        # `p(p(x))` is not a cycle. A real one runs into the limit on depth.
        active, self.active = self.active, []
        try:
            return self.term(expr, argument.scope)
        finally:
            self.active = active

    def _cell(self, name: str, shape: Shape, indices: list[int], use: Name) -> Expr:
        if indices or shape.sizes:
            _check_indices(use, indices, shape.sizes)
            name += "".join([f"[{index}]" for index in indices])
        if isinstance(shape.values, Grid):
            return linear(CellVar(name, self.primed, grid=shape.values))
        return Var(name, self.primed)

    def _define(self, define: d.Define, home: Namespace, indices: list[int], use: Name) -> Expr:
        body = define.body
        _check_indices(use, indices, [self.constant(size, Scope(home)) for size in define.sizes])
        for index in indices:
            if not isinstance(body, s.Table) or index >= len(body.items):
                raise home.source.error(body, f"'{define.name}' has fewer values than its size says.")
            body = body.items[index]
        if isinstance(body, s.Table):
            raise home.source.error(body, f"'{define.name}' has more dimensions than its sizes say.")
        key = (id(body), self.primed, self.in_past)
        found = self.symbols.defines.get(key)
        if found is None:
            outer, self.foreign = self.foreign, False
            try:
                found = self.inside(define, use, lambda: self.term(body, Scope(home))), self.foreign
            finally:
                self.foreign |= outer
            if not self.chosen:
                self.symbols.defines[key] = found
        self.foreign |= found[1]
        return found[0]


def _is_local_literal(name: str, scope: Scope) -> bool:
    for bound in scope.bound.values():
        if isinstance(bound, Local) and type(bound.shape.values) is tuple and name in bound.shape.values:
            return True
    return False


def _check_indices(use: Name, indices: Sequence[int], sizes: Sequence[int]) -> None:
    if len(indices) != len(sizes):
        count = f"{len(sizes)} {'index' if len(sizes) == 1 else 'indices'}"
        raise Fault(use, f"'{use.name}' takes {count}." if sizes else f"'{use.name}' is not an array.")
    for index, size in zip(indices, sizes, strict=True):
        if not 0 <= index < size:
            raise Fault(use, f"Index {index} is outside '{use.name}', whose indices are 0 to {size - 1}.")
