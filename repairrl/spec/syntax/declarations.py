"""What a Spectra file declares, apart from its assumptions and guarantees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from repairrl.spec.syntax.nodes import Binder, Constraint, Expr, IntType, Node, Temporal, Type
from repairrl.variables import Owner


@dataclass(frozen=True, slots=True)
class Import(Node):
    path: str


@dataclass(frozen=True, slots=True)
class Header(Node):
    name: str


@dataclass(frozen=True, slots=True)
class Declaration(Node):
    name: str


@dataclass(frozen=True, slots=True)
class VariableDeclaration(Declaration):
    owner: Owner
    type: Type


@dataclass(frozen=True, slots=True)
class TypeAlias(Declaration):
    type: Type


@dataclass(frozen=True, slots=True)
class Define(Declaration):
    sizes: tuple[Expr, ...]
    body: Expr


@dataclass(frozen=True, slots=True)
class NamedRegex(Declaration):
    body: Expr


@dataclass(frozen=True, slots=True)
class Predicate(Declaration):
    parameters: tuple[Binder, ...]
    body: Expr


@dataclass(frozen=True, slots=True)
class Clause(Node):
    """One constraint of a pattern or a monitor."""

    temporal: Temporal
    body: Expr


@dataclass(frozen=True, slots=True)
class Pattern(Declaration):
    parameters: tuple[str, ...]
    variables: tuple[Binder, ...]
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, slots=True)
class MonitorDeclaration(Declaration):
    type: Type
    clauses: tuple[Clause, ...]


Overflow = Literal["false", "keep", "modulo"]
COUNTER_WORDS = ("inc", "dec", "reset", "overflow", "underflow")
"""Before a colon, as in a constraint's name, these are keywords."""


@dataclass(frozen=True, slots=True)
class Counter(Declaration):
    type: IntType
    ini: Expr | None = None
    inc: Expr | None = None
    dec: Expr | None = None
    reset: Expr | None = None
    overflow: Overflow = "false"
    underflow: Overflow = "false"


Statement = Import | Header | Declaration | Constraint


@dataclass(frozen=True, slots=True)
class Module:
    """A whole file, in the order in which it is written."""

    statements: tuple[Statement, ...]

    @property
    def name(self) -> str:
        return next(s.name for s in self.statements if isinstance(s, Header))

    @property
    def imports(self) -> tuple[Import, ...]:
        return tuple(s for s in self.statements if isinstance(s, Import))

    @property
    def declarations(self) -> tuple[Declaration, ...]:
        return tuple(s for s in self.statements if isinstance(s, Declaration))

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return tuple(s for s in self.statements if isinstance(s, Constraint))
