"""The logged transitions as columns, and the features by which a rule may tell them apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.repair.edits.conditions import Vocabulary
from repairrl.repair.edits.cost import SYMBOL, choice
from repairrl.repair.edits.formulas import constant, join, negate, reference
from repairrl.repair.edits.sites import Site, SiteReader
from repairrl.repair.learning.steps import StepInContext, StepTable
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Binary, Constraint, Expr, Op, Temporal, Unary
from repairrl.spec.syntax.tree import FALSE, TRUE
from repairrl.traces.columns import located
from repairrl.traces.gaps import Run
from repairrl.variables import BOOLEAN, Grid, Value, Variable

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

Codes = int
"""A set of a feature's codes, with one bit for each."""

FEW_VALUES = 8
"""An integer output with no more values than this is a choice among actions, like an enum."""

_CHANGES = {1: Op.LT, 2: Op.EQ, 3: Op.LE, 4: Op.GT, 5: Op.NE, 6: Op.GE}


@dataclass(frozen=True, eq=False)
class Feature:
    """A variable or one of the user's phrases, in this step, the next or the one before.

    `codes` has its value's position at each transition, or -1 where a gap hides it. Under `PREV`, one more
    code stands for the start of an episode. With `change`, the codes say whether it falls, stays or rises.
    """

    variable: Variable
    term: Expr
    time: Op | None
    codes: Integers = field(repr=False)
    bits: float
    reads: frozenset[str]
    change: bool = False

    @property
    def size(self) -> int:
        return 3 if self.change else len(self.variable.values) + (self.time is Op.PREV)

    @property
    def everything(self) -> Codes:
        return (1 << self.size) - 1

    @property
    def ordered(self) -> bool:
        return is_number(self.variable) and not self.change and self.time is not Op.PREV

    def formula(self, codes: Codes) -> Expr:
        """That it has one of these codes."""
        if self.change:
            return Binary(_CHANGES[codes], Unary(Op.NEXT, self.term), self.term)
        if self.time is Op.PREV and codes >> (self.size - 1):
            return negate(self.formula(self.everything & ~codes))
        about = among(self.term, self.variable, codes)
        return about if self.time is None else Unary(self.time, about)


Cube = Mapping[Feature, Codes]
"""The situations in which each of some features has one of its codes."""


def cubes_formula(cubes: Sequence[Cube]) -> Expr:
    parts = [[feature.formula(codes) for feature, codes in cube.items()] for cube in cubes]
    return join(Op.OR, [join(Op.AND, part) for part in parts]) if all(parts) else TRUE


def is_number(variable: Variable) -> bool:
    return variable.kind in ("integer", "real")


def stretches(codes: Codes) -> Iterator[tuple[int, int]]:
    """The first and the last code of each unbroken stretch."""
    while codes:
        first = (codes & -codes).bit_length() - 1
        past = codes + (1 << first)
        last = (past & -past).bit_length() - 2
        yield first, last
        codes &= past


def between(first: int, last: int) -> Codes:
    return (2 << last) - (1 << first)


def among(term: Expr, variable: Variable, codes: Codes) -> Expr:
    """That the term has one of these of the variable's values, in the user's units."""
    values: Sequence[Value] = variable.values
    top = len(values) - 1
    rest = between(0, top) & ~codes
    if not codes or not rest:
        return TRUE if codes else FALSE
    if variable.kind == "boolean":
        return term if codes == 2 else negate(term)
    if variable.kind != "real" and rest.bit_count() == 1 and codes.bit_count() > 1:
        missing = rest.bit_length() - 1
        if variable.kind == "enum" or 0 < missing < top:
            return Binary(Op.NE, term, constant(values[missing]))
    parts: list[Expr] = []
    for first, last in stretches(codes):
        if variable.kind == "enum" or (variable.kind == "integer" and first == last):
            parts += [Binary(Op.EQ, term, constant(values[code])) for code in range(first, last + 1)]
            continue
        ends = [(Op.GE, first)] if first else []
        if last < top:
            ends.append((Op.LT, last + 1) if variable.kind == "real" else (Op.LE, last))
        parts.append(join(Op.AND, [Binary(op, term, constant(_tidy(values[at]))) for op, at in ends]))
    return join(Op.OR, parts)


def _tidy(value: Value) -> Value:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**31 else value


class Log:
    """The columns have an entry for each state. `sources` lists the states that a transition leaves.

    `starts` lists the states that begin an episode, `finals` their final observations, and `lost` the
    states that a step leaves whose result is not logged. The columns hold readings: `reach` says by how many
    codes the truth of an input may differ from them, and `noise` by how much in its own units.
    """

    def __init__(self, spec: Specification, runs: Sequence[Run]) -> None:
        for sensor in (sensor for sensor in spec.sensors if sensor.outliers or sensor.sticks):
            raise InputError(
                f"Any reading of {sensor.name} may be wrong under @outliers or @sticks, so a log cannot "
                "bound how it moves. Blank the wrong readings, and learn without that annotation."
            )
        self.reader, self.runs = SiteReader(spec), [run for run in runs if run.states]
        self.states = [state for run in self.runs for state in run.states]
        lengths = np.array([len(run.states) for run in self.runs], dtype=np.int64)
        self._firsts, lasts = np.cumsum(lengths) - lengths, np.cumsum(lengths) - 1
        self.sources: Integers = np.setdiff1d(np.arange(len(self.states)), lasts)
        if not len(self.sources):
            raise InputError("The traces show no transition: that takes two steps with no gap between them.")
        self.starts: Integers = self._firsts[np.array([run.begins for run in self.runs])]
        self.finals: Integers = lasts[np.array([run.end == "final" for run in self.runs])]
        self.lost: Integers = lasts[np.array([run.is_lost for run in self.runs])]
        self._opens, self._begins = np.isin(self.sources, self._firsts), np.isin(self.sources, self.starts)
        acting = [self.states[at] for at in self.sources.tolist()]
        self.inputs = [v for v in spec.variables if v.owner == "env"]
        self.outputs = [v for v in spec.variables if v.owner == "sys" and all(v.name in s for s in acting)]
        sensors = [(v, s) for v in self.inputs for s in spec.sensors if s.name == v.name and s.reach(v)]
        self.reach = {v.name: s.reach(v) for v, s in sensors}
        self.noise = {v.name: s.noise if v.kind == "real" else s.reach(v) for v, s in sensors}
        self.codes: dict[str, Integers] = {}
        self.numbers: dict[str, Floats] = {}
        for variable in (*self.inputs, *self.outputs):
            seen: list[Any] = [state.get(variable.name) for state in self.states]
            values: Sequence[Value] = variable.values
            code = {value: -1 if value is None else values.index(value) for value in set(seen)}
            self.codes[variable.name] = np.array([code[value] for value in seen], dtype=np.int64)
            if is_number(variable):
                self.numbers[variable.name] = np.array(seen, dtype=np.float64)

    def __len__(self) -> int:
        return len(self.sources)

    def behind(self, variable: Variable, codes: Codes) -> Codes:
        """The true codes that may have been read as one of these."""
        if not (reach := self.reach.get(variable.name)):
            return codes
        top = len(variable.values) - 1
        return reduce(or_, (between(max(a - reach, 0), min(b + reach, top)) for a, b in stretches(codes)), 0)

    def place(self, state: int) -> str:
        """Where a state stands in the user's logs."""
        number = int(np.searchsorted(self._firsts, state, side="right")) - 1
        run = self.runs[number]
        return located(run.source, run.places[state - self._firsts[number]])

    @cached_property
    def table(self) -> StepTable:
        """One row for each state."""
        return StepTable(
            [
                StepInContext(before, now, after, run.begins and before is None)
                for run in self.runs
                for before, now, after in zip(
                    [None, *run.states], run.states, [*run.states[1:], None], strict=False
                )
            ]
        )

    def truth(self, expr: Expr) -> tuple[Flags, Flags]:
        """The states at which a formula in the user's words is true, and those at which it is false."""
        true, false = self.table.truth(self.reader.expand(expr))
        return self.table.flags(true), self.table.flags(false)

    @cached_property
    def features(self) -> list[Feature]:
        """What the conditions of a repair speak of, at the prices that a repair pays for them."""
        variables = {v.name: v for v in (*self.outputs, *self.inputs)}
        hidden = {v.name for v in self.reader.spec.variables} - variables.keys()
        vocabulary = Vocabulary(self.reader, hidden)
        site = Site(Constraint("assumption", "", Temporal.G, TRUE), "step", (), FALSE)
        prices: dict[tuple[str, Op | None], float] = {}
        phrases: dict[Expr, Feature] = {}
        for condition in sorted(vocabulary.general(site), key=lambda condition: condition.bits):
            assert condition.about is not None
            reads = frozenset(variable.name for variable in self.reader.variables(condition.about))
            if len(reads) == 1:
                if not is_number(variables[min(reads)]):
                    prices.setdefault((min(reads), condition.time), condition.bits)
            elif condition.time is None and negate(condition.about) not in phrases:
                codes = self.truth(condition.about)[0][self.sources].astype(np.int64)
                phrase = Variable(condition.text, "env", BOOLEAN)
                phrases[condition.about] = Feature(
                    phrase, condition.about, None, codes, condition.bits, reads
                )
        found = []
        for name, variable in variables.items():
            term, column, reads = reference(name), self.codes[name], frozenset([name])
            before = np.where(self._opens, -1, column[self.sources - 1])
            before[self._begins] = len(variable.values)
            columns = {None: column[self.sources], Op.NEXT: column[self.sources + 1], Op.PREV: before}
            for time, codes in columns.items():
                if is_number(variable) and (time is not Op.PREV or is_choice(variable)):
                    for bound in vocabulary.bounds(site, term, variable, time, variable.values[0])[:1]:
                        prices[name, time] = bound.bits
                if (name, time) in prices:
                    found.append(Feature(variable, term, time, codes, prices[name, time], reads))
            if variable.kind == "integer" and variable.owner == "env":
                signs = np.sign(columns[Op.NEXT] - columns[None]) + 1
                bits = vocabulary.usual_bits + SYMBOL + choice(3)
                found.append(Feature(variable, term, Op.NEXT, signs, bits, reads, change=True))
        return [*found, *phrases.values()]

    @cached_property
    def present(self) -> list[Feature]:
        """The variables in this step, outputs first."""
        return [f for f in self.features if f.time is None and len(f.reads) == 1]


def is_choice(variable: Variable) -> bool:
    """Whether each value of this variable is an action of its own."""
    few = not isinstance(variable.values, Grid) and len(variable.values) <= FEW_VALUES
    return variable.owner == "sys" and (few or variable.kind == "enum")
