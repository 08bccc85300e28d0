"""The syntax tree of Spectra's formulas. Nodes are immutable, and equal whatever their positions."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import Literal

from repairrl.variables import Grid, Side, Value


@dataclass(frozen=True, slots=True)
class Span:
    """Where a node stands: character offsets into the text, and its line and column, from 1."""

    start: int
    end: int
    line: int
    column: int


@dataclass(frozen=True, slots=True)
class LooseSpan(Span):
    """The span of a node that is spelt in a way that Spectra's own parser refuses."""


class Op(Enum):
    NOT = "!"
    NEGATE = "neg"
    NEXT = "next"
    EVENTUALLY = "F"
    PREV = "PREV"
    ONCE = "ONCE"
    HISTORICALLY = "HISTORICALLY"
    SINCE = "SINCE"
    TRIGGERED = "TRIGGERED"
    AND = "&"
    OR = "|"
    XOR = "xor"
    IMPLIES = "->"
    IFF = "<->"
    EQ = "="
    NE = "!="
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"
    MOD = "mod"

    # Enum hashes its name in Python code, and operators are looked up at every node.
    __hash__ = object.__hash__


PAST = frozenset({Op.PREV, Op.ONCE, Op.HISTORICALLY, Op.SINCE, Op.TRIGGERED})
COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE})
OPPOSITE = {Op.EQ: Op.NE, Op.NE: Op.EQ, Op.LT: Op.GE, Op.GE: Op.LT, Op.GT: Op.LE, Op.LE: Op.GT}
ARITHMETIC = frozenset({Op.NEGATE, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD})

PRECEDENCE = {
    op: level
    for level, group in enumerate(
        [
            {Op.IMPLIES},
            {Op.IFF},
            {Op.OR, Op.XOR},
            {Op.AND},
            COMPARISONS,
            {Op.MOD},
            {Op.ADD, Op.SUB},
            {Op.MUL, Op.DIV},
            {Op.SINCE, Op.TRIGGERED},
        ],
        start=2,
    )
    for op in group
}
"""How tightly each infix operator binds. `->` groups to the right, `UNCHAINED` not at all, the rest left."""

UNCHAINED = COMPARISONS | {Op.MOD}


@dataclass(frozen=True, slots=True)
class Node:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __deepcopy__(self, memo: object) -> Node:
        return self


@dataclass(frozen=True, slots=True)
class Expr(Node):
    """The base of all expressions."""


@dataclass(frozen=True, slots=True)
class Const(Expr):
    """A Boolean, an integer or a decimal. Expansion adds enums' values, and makes a decimal a `Linear`."""

    value: Value


def is_numeral(value: Value) -> bool:
    """Whether this is an enum's value that is written as a number. Spectra has no way to refer to one."""
    return isinstance(value, str) and value.isdecimal()


@dataclass(frozen=True, slots=True)
class Name(Expr):
    """A variable, define, parameter or enum value as written, with its indices if it has any."""

    name: str
    indices: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True)
class Var(Expr):
    """A scalar variable after expansion, now or in the next step."""

    name: str
    primed: bool = False


@dataclass(frozen=True, slots=True)
class CellVar(Var):
    """A real variable after expansion. Outside a `Linear` it is an integer: the number of its cell."""

    grid: Grid = field(compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class Linear(Expr):
    """A real term after expansion: a constant, plus some terms times their factors.

    Each of those is a real variable, an integer term or a `Nonlinear`.
    """

    terms: tuple[Expr, ...]
    factors: tuple[Fraction, ...]
    constant: Fraction


@dataclass(frozen=True, slots=True)
class Nonlinear(Expr):
    """The larger of two real terms, or their product, after expansion."""

    operation: Literal["max", "product"]
    operands: tuple[Linear, Linear]


@dataclass(frozen=True, slots=True)
class Unary(Expr):
    op: Op
    operand: Expr


@dataclass(frozen=True, slots=True)
class Binary(Expr):
    op: Op
    left: Expr
    right: Expr


@dataclass(frozen=True, slots=True)
class Junction(Expr):
    """A chain of `&` or of `|`, flat so that a long one is not a deep tree."""

    op: Op
    operands: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Call(Expr):
    """An instance of a predicate or a pattern."""

    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Membership(Expr):
    """`element in {1, 3-5}`. A member is a value or an inclusive range."""

    element: Expr
    members: tuple[Expr | tuple[Expr, Expr], ...]
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Fold(Expr):
    array: Name
    operation: Literal["all", "any", "sum", "prod", "min", "max"]


@dataclass(frozen=True, slots=True)
class Type(Node):
    """The base of all types as written."""


@dataclass(frozen=True, slots=True)
class BooleanType(Type):
    pass


@dataclass(frozen=True, slots=True)
class IntType(Type):
    low: Expr
    high: Expr


@dataclass(frozen=True, slots=True)
class RealType(Type):
    low: Expr
    high: Expr
    width: Expr | None


@dataclass(frozen=True, slots=True)
class EnumType(Type):
    values: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class NamedType(Type):
    name: str


@dataclass(frozen=True, slots=True)
class ArrayType(Type):
    element: Type
    sizes: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Binder(Node):
    """A quantified variable, or a parameter of a constraint."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True)
class Quantified(Expr):
    quantifier: Literal["forall", "exists"]
    binder: Binder
    body: Expr


@dataclass(frozen=True, slots=True)
class Table(Expr):
    """The value of a define array: `{1, 2, 3}`, or a table of tables."""

    items: tuple[Expr, ...]


RegexKind = Literal["letter", "empty", "concatenation", "union", "intersection", "complement", "repetition"]


@dataclass(frozen=True, slots=True)
class Regex(Expr):
    """A regular expression over steps. A letter's operand is a formula, the others' are `Regex` or `Name`.

    A repetition's second and third operands are its least and, if it has one, its greatest count.
    """

    kind: RegexKind
    operands: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True)
class Trigger(Expr):
    """`trig cause |=> effect`. `regexp(effect)`, under `G` or `GF`, has no cause."""

    cause: Expr | None
    effect: Expr


class Temporal(Enum):
    """What stands in front of a constraint. `NONE` is an initial constraint, a pattern or a trigger."""

    NONE = ""
    INITIALLY = "ini"
    G = "G"
    ALWAYS = "alw"
    JUSTICE = "GF"


@dataclass(frozen=True, slots=True)
class Constraint(Node):
    """An assumption or a guarantee. `name` is unique in its file: its own, a comment's, or made up.

    `label` is the name as Spectra sees it, and `formula` spans the temporal keyword and the body. An
    assumption with a `reserve` may fail, and a shield keeps the guarantees through so many failures.
    """

    side: Side
    name: str
    temporal: Temporal
    body: Expr
    parameters: tuple[Binder, ...] = ()
    protected: bool = False
    priority: int = 0
    label: str | None = field(default=None, compare=False, repr=False)
    formula: Span | None = field(default=None, compare=False, repr=False)
    reserve: int | None = None
