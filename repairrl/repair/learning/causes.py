"""The search for the cause of some failures: the conditions under which the data cost the fewest bits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import and_, or_

from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.cost import surprise
from repairrl.repair.learning.steps import Rows
from repairrl.spec.syntax.nodes import Op

MOST_CLAUSES = 3
BEAM = 12
"""How many of the best partial causes are extended, and a quarter of how many whole ones are kept."""

Literal = tuple[Condition, Rows]
_Clauses = tuple[tuple[Literal, ...], ...]


@dataclass(frozen=True)
class Sample:
    """The rows at which a formula `failed`, among the `chances` at which it could have.

    `recent` holds the rows since its first failure, and `planes` the binary digits of the rows' counts.
    """

    failed: Rows
    chances: Rows
    recent: Rows
    planes: Sequence[Rows]

    def count(self, rows: Rows) -> int:
        """How many steps these rows stand for."""
        return sum((rows & plane).bit_count() << digit for digit, plane in enumerate(self.planes))

    @cached_property
    def failures(self) -> int:
        return self.count(self.failed)

    @cached_property
    def _steps(self) -> int:
        return self.count(self.chances)

    def bits(self, allowed: Rows) -> float:
        """What the data cost if failures are possible at these rows only."""
        allowed = allowed & self.chances | self.failed
        share = (self.count(allowed) + 1) / (self._steps + 2)
        return surprise(self.failures, self.count(allowed & self.recent), share)


@dataclass(frozen=True, slots=True)
class Cause:
    """Holds where all the conditions of some clause do, which is at `rows`. `bits` includes the data's."""

    clauses: tuple[frozenset[Condition], ...]
    rows: Rows
    bits: float


def likeliest_causes(sample: Sample, literals: Sequence[Literal], most_bits: float) -> list[Cause]:
    """The cheapest causes that hold at every failure. It looks for several clauses only below `most_bits`."""
    failed = sample.failed
    useful = sorted((lit for lit in literals if lit[1] & failed), key=lambda lit: (lit[0].bits, lit[0].text))
    found: dict[frozenset[frozenset[Condition]], tuple[Cause, _Clauses]] = {}
    costs: dict[Rows, float] = {}

    def best(options: Iterable[_Clauses]) -> list[_Clauses]:
        scored = []
        for clauses in options:
            conditions = tuple(frozenset(condition for condition, _ in clause) for clause in clauses)
            if (key := frozenset(conditions)) not in found:
                rows = reduce(or_, (reduce(and_, (rows for _, rows in clause)) for clause in clauses))
                if rows not in costs:
                    costs[rows] = sample.bits(rows)
                found[key] = Cause(conditions, rows, costs[rows] + _length(clauses)), clauses
                scored.append(found[key])
        return [clauses for _, clauses in sorted(scored, key=lambda pair: pair[0].bits)[:BEAM]]

    beam = best(((literal,),) for literal in useful if not failed & ~literal[1])
    for count in range(2, MOST_CLAUSES + 1):
        limit = min([most_bits, *(cause.bits + most_bits / 2 for cause, _ in found.values())])
        covers = _covers(sample, failed, useful, count, limit)
        beam += best(tuple((literal,) for literal in cover) for cover in covers)
    for _ in range(2):
        beam = best(narrower for clauses in beam for narrower in _narrowed(sample, clauses, useful))
    # A condition that has held at every one of many ordinary steps is as good as true, and explains nothing.
    untested = sample.count(sample.chances & ~failed) <= BEAM
    causes = (cause for cause, _ in found.values() if untested or sample.chances & ~cause.rows)
    return sorted(causes, key=lambda cause: cause.bits)[: 4 * BEAM]


def likeliest_consequences(sample: Sample, literals: Sequence[Literal], most_bits: float) -> list[Cause]:
    """The cheapest causes of the form "this follows in the next step, unless ...".

    Here `sample.chances` are the failures whose next step is known. Each costs a bit unless it is predicted.
    """
    present = sorted((lit for lit in literals if lit[0].time is not Op.NEXT), key=lambda lit: lit[0].bits)
    found = []
    for effect, rows in (literal for literal in literals if literal[0].time is Op.NEXT):
        left, limit = sample.failed & ~rows, most_bits + sample.count(sample.chances & rows) - effect.bits
        covers = (
            c
            for n in range(1, MOST_CLAUSES)
            for c in _covers(replace(sample, failed=left), left, present, n, limit)
        )
        for cover in covers if left else [()]:
            excused = reduce(or_, (own for _, own in cover), 0)
            bits = effect.bits + _length((cover,)) + sample.count(sample.chances & excused)
            clauses = tuple(frozenset([condition]) for condition in (effect, *(c for c, _ in cover)))
            found.append(Cause(clauses, rows | excused, bits))
    return sorted(found, key=lambda cause: cause.bits)[: 2 * BEAM]


def _length(clauses: _Clauses) -> float:
    return sum(condition.bits for clause in clauses for condition, _ in clause)


def _covers(
    sample: Sample, rows: Rows, literals: Sequence[Literal], count: int, limit: float
) -> Iterator[tuple[Literal, ...]]:
    """Sets of so many conditions, within `limit` bits, of which one holds at each of these rows."""
    if count == 1:
        yield from ((lit,) for lit in literals if lit[0].bits <= limit and not rows & ~lit[1])
        return
    if not literals or count * literals[0][0].bits > limit:
        return
    # One of them holds at the first row. Those that hold at few steps beside the failures come first.
    starts = [lit for lit in literals if lit[1] & rows & -rows and rows & ~lit[1]]
    starts.sort(key=lambda lit: -(lit[1] & rows).bit_count() / (lit[1] & sample.chances | rows).bit_count())
    for literal in starts[: BEAM * (4 if count == 2 else 1)]:
        for rest in _covers(sample, rows & ~literal[1], literals, count - 1, limit - literal[0].bits):
            if sample.failed & ~reduce(or_, (rows for _, rows in rest)):
                yield literal, *rest


def _narrowed(sample: Sample, clauses: _Clauses, literals: Sequence[Literal]) -> Iterator[_Clauses]:
    """The cause with one more condition in one clause, wherever it still holds at every failure."""
    regions = [reduce(and_, (rows for _, rows in clause)) for clause in clauses]
    for at, clause in enumerate(clauses):
        own = sample.failed & ~reduce(or_, regions[:at] + regions[at + 1 :], 0)
        fitting = [literal for literal in literals if not own & ~literal[1] and literal not in clause]
        fitting.sort(key=lambda literal: (literal[1] & regions[at] & sample.chances).bit_count())
        for literal in fitting[: BEAM // 2]:
            yield *clauses[:at], (*clause, literal), *clauses[at + 1 :]
