"""Many steps as one table, on which a formula is evaluated at once.

A set of rows is an integer with one bit for each row.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.evidence.experience import Experience, Triple
from repairrl.spec.evaluate import OPERATIONS, past_variable
from repairrl.spec.syntax.nodes import (
    ARITHMETIC,
    PAST,
    Binary,
    CellVar,
    Const,
    Expr,
    Junction,
    Op,
    Unary,
    Var,
)
from repairrl.spec.syntax.tree import walk
from repairrl.variables import State

Rows = int
Truth = tuple[Rows, Rows]
"""The rows at which a formula is true, and those at which it is false. At the others it is unknown."""

_Column = tuple[Any, NDArray[np.bool_] | bool]


@dataclass(frozen=True, slots=True)
class StepInContext:
    """A step between its neighbours, which may be unknown. It was seen `count` times in a period."""

    before: State | None
    now: State
    after: State | None
    first: bool = False
    count: int = 1
    period: int = 0


def rows_of(experience: Experience) -> list[StepInContext]:
    """One row for each entry of the summary."""
    decoded = _Decoded(experience)
    return [
        decoded.row(triple, count, period)
        for period, counts in enumerate(experience.periods)
        for triple, count in counts.items()
        if triple[1] is not None
    ]


def runs_of(experience: Experience) -> list[tuple[bool, list[StepInContext]]]:
    """The latest runs, with their steps in order. Each says whether it begins an episode."""
    decoded, runs = _Decoded(experience), []
    for start, known, keys in experience.recent:
        padded = (None, *keys)[max(0, known - 1) :] if start == 0 else keys[max(0, known - 2) :]
        triples = zip(padded, padded[1:], padded[2:], strict=False)
        runs.append((start + known == 0, [decoded.row(triple) for triple in triples]))
    return runs


class _Decoded(dict[Hashable, State | None]):
    def __init__(self, experience: Experience) -> None:
        super().__init__({None: None})
        self._decode = experience.decode

    def __missing__(self, key: Hashable) -> State:
        self[key] = state = self._decode(key)
        return state

    def row(self, triple: Triple, count: int = 1, period: int = 0) -> StepInContext:
        before, now, after = triple
        return StepInContext(self[before], self[now] or {}, self[after], before is None, count, period)


class StepTable:
    """Evaluates expanded formulas on these rows. Whatever a row does not show is unknown, never false."""

    def __init__(self, rows: Sequence[StepInContext]) -> None:
        self.rows = rows
        self.everything: Rows = (1 << len(rows)) - 1
        self.first = self.where([row.first for row in rows])
        self.last = self.where([row.after is None for row in rows])
        self._names: dict[str, int] = {}
        self._values: dict[str, tuple[NDArray[np.int64], NDArray[np.bool_]]] = {}
        self._atoms: dict[tuple[Expr, int], Truth] = {}
        neighbours: list[list[State | None]] = [
            [row.before for row in rows],
            [row.now for row in rows],
            [row.after for row in rows],
        ]
        self._states = list({id(state): state for states in neighbours for state in states}.values())
        numbers = {id(state): number for number, state in enumerate(self._states)}
        self._at = [np.array([numbers[id(s)] for s in states], dtype=np.intp) for states in neighbours]

    def where(self, flags: Iterable[bool] | NDArray[np.bool_]) -> Rows:
        return int.from_bytes(
            np.packbits(np.asarray(flags, dtype=bool), bitorder="little").tobytes(), "little"
        )

    def flags(self, rows: Rows) -> NDArray[np.bool_]:
        packed = np.frombuffer(rows.to_bytes((len(self.rows) + 7) // 8, "little"), np.uint8)
        return np.unpackbits(packed, count=len(self.rows), bitorder="little").astype(bool)

    @cached_property
    def planes(self) -> list[Rows]:
        """For each binary digit of a count, the rows that have it."""
        counts = np.array([row.count for row in self.rows], dtype=np.int64)
        return [self.where(counts >> digit & 1) for digit in range(int(counts.max(initial=0)).bit_length())]

    def since(self, period: int) -> Rows:
        return self.where(self._periods >= period)

    @cached_property
    def _periods(self) -> NDArray[np.int64]:
        return np.array([row.period for row in self.rows], dtype=np.int64)

    def truth(self, expr: Expr, unknown: Collection[Var] = (), shift: int = 0) -> Truth:
        """With the variables of `unknown` treated as if no row showed them."""
        if isinstance(expr, Const):
            return (self.everything, 0) if expr.value else (0, self.everything)
        if isinstance(expr, Junction):
            parts = [self.truth(part, unknown, shift) for part in expr.operands]
            trues, falses = [true for true, _ in parts], [false for _, false in parts]
            if expr.op is Op.AND:
                return reduce(and_, trues), reduce(or_, falses)
            return reduce(or_, trues), reduce(and_, falses)
        if isinstance(expr, Unary | Binary) and expr.op in PAST:
            return self._past(expr, shift)
        if isinstance(expr, Unary):
            true, false = self.truth(expr.operand, unknown, shift + (expr.op is Op.NEXT))
            return (false, true) if expr.op is Op.NOT else (true, false)
        if isinstance(expr, Binary) and (expr.op in (Op.IMPLIES, Op.IFF, Op.XOR) or _is_logical(expr)):
            left, not_left = self.truth(expr.left, unknown, shift)
            right, not_right = self.truth(expr.right, unknown, shift)
            if expr.op is Op.IMPLIES:
                return not_left | right, left & not_right
            same, other = left & right | not_left & not_right, left & not_right | not_left & right
            return (same, other) if expr.op in (Op.IFF, Op.EQ) else (other, same)
        if unknown and any(node in unknown for node in walk(expr) if isinstance(node, Var)):
            return 0, 0
        return self._atom(expr, shift)

    def values(self, variable: Var, rows: Rows) -> list[int]:
        """The distinct values of a number at these rows, in order. A real one gives its cells' numbers."""
        values, known = self._term(variable, 0)
        return sorted(set(values[self.flags(rows) & known].tolist()))

    def _past(self, expr: Unary | Binary, shift: int) -> Truth:
        true, false = self._atom(Var(past_variable(expr)), shift)
        if not isinstance(expr, Unary) or expr.op is not Op.PREV:
            return true, false
        earlier = self.truth(expr.operand, (), shift - 1)
        return true | earlier[0], false | earlier[1] | (0 if shift else self.first)

    def _atom(self, expr: Expr, shift: int) -> Truth:
        if (expr, shift) not in self._atoms:
            values, known = self._term(expr, shift)
            held = np.broadcast_to(np.asarray(values) != 0, len(self.rows))
            self._atoms[expr, shift] = self.where(held & known), self.where(~held & known)
        return self._atoms[expr, shift]

    def _term(self, expr: Expr, shift: int) -> _Column:
        if isinstance(expr, Const):
            return self._number(expr.value), True
        if isinstance(expr, Var):
            if not -1 <= shift + expr.primed <= 1:
                return np.zeros(len(self.rows), np.int64), False
            values, known = self._column(expr)
            at = self._at[shift + expr.primed + 1]
            return values[at], known[at]
        if isinstance(expr, Unary):
            values, shown = self._term(expr.operand, shift)
            return -values, shown
        assert isinstance(expr, Binary)
        (left, left_known), (right, right_known) = self._term(expr.left, shift), self._term(expr.right, shift)
        if expr.op is Op.MOD:
            right = np.where(right == 0, 1, right)  # Only where it is unknown.
        return OPERATIONS[expr.op](left, right), left_known & right_known

    def _column(self, variable: Var) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        name = variable.name
        if name not in self._values:
            number: Any = variable.grid.index if isinstance(variable, CellVar) else self._number
            seen = [state.get(name) if state else None for state in self._states]
            numbers = {value: 0 if value is None else number(value) for value in dict.fromkeys(seen)}
            known = np.array([value is not None for value in seen], dtype=bool)
            self._values[name] = np.array([numbers[value] for value in seen], dtype=np.int64), known
        return self._values[name]

    def _number(self, value: Any) -> int:
        return self._names.setdefault(value, len(self._names)) if isinstance(value, str) else int(value)


def _is_logical(expr: Binary) -> bool:
    """Whether this is `=` or `!=` between formulas, rather than between plain values."""
    return expr.op in (Op.EQ, Op.NE) and any(
        isinstance(side, Junction) or (isinstance(side, Unary | Binary) and side.op not in ARITHMETIC)
        for side in (expr.left, expr.right)
    )
