"""The edits that would explain the failures seen, each with its cost in bits and the evidence for it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

from repairrl.repair.assumptions.observations import Observations
from repairrl.repair.edits.conditions import Condition, Vocabulary
from repairrl.repair.edits.cost import DOUBT, SYMBOL, choice
from repairrl.repair.edits.formulas import join
from repairrl.repair.edits.parts import Alternative, BoundWidening, Deletion, Exemption, Hypothesis, all_of
from repairrl.repair.edits.sites import Site
from repairrl.repair.edits.tidying import tidied
from repairrl.repair.edits.widening import (
    Shift,
    comparisons,
    saturations,
    shifts_that_mend,
    spanning,
    widen,
    widening_bits,
)
from repairrl.repair.learning.causes import Cause, Literal, Sample, likeliest_causes, likeliest_consequences
from repairrl.repair.learning.steps import Rows
from repairrl.spec.syntax.nodes import Binary, Expr, Op
from repairrl.spec.syntax.printer import format_expr
from repairrl.variables import Variable

CONDITIONS_IN_A_DELETION = 3
"""A deletion is priced as three conditions. A narrow guess is corrected by the next violation, but no
violation shows one that admits too much."""

_MOST_SEPARATE_SHIFTS = 4


@dataclass(frozen=True, eq=False)
class ScoredEdit:
    """Parts that admit every failure of the sites in `sample`, with `bits` as their cost.

    Failures are possible where `cause` holds or, without one, at the rows `allowed`. An edit is `bounded` if
    it says what happens at a failure, and does not merely excuse it.
    """

    parts: Hypothesis
    bits: float
    words: str
    sample: Sample
    allowed: Rows = -1
    cause: Cause | None = None
    bounded: bool = False

    @cached_property
    def sites(self) -> set[Site]:
        return {part.site for part in self.parts}

    @cached_property
    def supported(self) -> bool:
        """Whether the data pay for the edit's conditions, if it has any."""
        return self.cause is None or self.cause.bits + DOUBT * self.bounded < self.sample.bits(self.allowed)

    def tally(self) -> tuple[int, int]:
        """The failures, and the steps at which the edit allowed one, since the first."""
        return self.sample.failures, self.sample.count(self._region & self.sample.recent)

    @cached_property
    def summary(self) -> str:
        """One line, for a comment in a learning task."""
        names = ", ".join(sorted({site.constraint.name for site in self.sites}))
        clauses = (
            " & ".join(sorted(c.text for c in clause))
            for clause in (self.cause.clauses if self.cause else ())
        )
        return " ".join([f"{names}: {self.words}", " | ".join(clauses)])

    def reason(self, variables: Sequence[Variable]) -> str:
        sample = self.sample
        inside, outside = sample.count(self._region), sample.count(sample.chances & ~self._region)
        where = "that put it to the test" if self.allowed == -1 else "in which that could happen"
        where = (
            f"where `{format_expr(tidied(cause_of(self.cause), variables))}` held" if self.cause else where
        )
        evidence = f"It failed in {sample.failures:,} of {inside:,} step{'s' * (inside != 1)} {where}"
        evidence += f", and in none of {outside:,} other{'s' * (outside != 1)}." if outside else "."
        if early := sample.count(sample.chances & ~sample.recent):
            evidence += f" Steps before the first failure, {early:,} in all, count for little."
        return f"{self.words} {evidence}"

    @property
    def _region(self) -> Rows:
        rows = self.allowed & (self.cause.rows if self.cause else -1)
        return rows & self.sample.chances | self.sample.failed


def cause_of(cause: Cause) -> Expr:
    return join(Op.OR, sorted(map(all_of, cause.clauses), key=format_expr))


def site_edits(seen: Observations, vocabulary: Vocabulary, site: Site, sample: Sample) -> list[ScoredEdit]:
    """The widenings, exceptions and the deletion that admit these failures of one site, cheapest first."""
    anything, conditions = _excusing_bits(seen, site, sample), literals(seen, vocabulary, site, sample)
    deletion = CONDITIONS_IN_A_DELETION * vocabulary.usual_bits + sample.bits(-1)
    edits = [
        ScoredEdit(frozenset([Deletion(site)]), anything + deletion, "Nothing narrower fits.", sample),
    ]
    causes = likeliest_causes(sample, conditions, deletion)
    if site.kind == "state" and vocabulary.reads_outputs(site):
        # The system broke it. A shield obeys what is left of it, so a guess would never be corrected.
        followed = sample.failed & ~seen.at(site, seen.table.last)
        consequences = likeliest_consequences(replace(sample, chances=followed), conditions, deletion)
        unexplained = sample.bits(-1) - sample.count(followed)
        if vocabulary.owners(site) == {"sys"}:
            # Where it holds is the shield's choice alone, so the steps would bear out any guess.
            causes = [replace(c, bits=c.bits - sample.bits(c.rows) + sample.bits(-1)) for c in causes]
        causes = [
            *(replace(cause, bits=cause.bits + unexplained) for cause in consequences),
            *(replace(c, bits=c.bits + 2 * DOUBT) for c in causes),
        ]
    causes = [c for c in causes if len(c.clauses) == 1 or not seen.entailment.holds(site, c.clauses)]
    edits += [_exception(site, sample, cause, anything) for cause in causes]
    for shifts in _widenings(seen, site, sample.failed):
        bits, values = widening_bits(shifts)
        bits += SYMBOL + sample.failures * choice(values)
        words = "Its own consequent is widened just enough to admit what was seen."
        stops = _stops(seen, site, shifts)
        parts: Hypothesis = frozenset(
            [BoundWidening(site, shifts), *(Alternative(site, stop) for stop in stops)]
        )
        plain = ScoredEdit(parts, bits + sample.bits(-1), words, sample, bounded=True)
        edits.append(plain)
        outcome = join(Op.OR, [_other_outcome(seen, site, shifts, stops, sample.failed), *stops])
        for cause in causes:
            part = Alternative(site, join(Op.AND, [cause_of(cause), outcome]))
            edits.append(replace(plain, parts=frozenset([part]), bits=bits + DOUBT + cause.bits, cause=cause))
    return sorted(edits, key=lambda edit: edit.bits)


def given_exception(seen: Observations, site: Site, clauses: Sequence[frozenset[Condition]]) -> ScoredEdit:
    """An exception that was found some other way, with its cost."""
    sample = seen.sample([site])
    rows = reduce(or_, (seen.holds(site, all_of(clause)) for clause in clauses))
    bits = sum(condition.bits for clause in clauses for condition in clause) + sample.bits(rows)
    return _exception(site, sample, Cause(tuple(clauses), rows, bits), _excusing_bits(seen, site, sample))


def _exception(site: Site, sample: Sample, cause: Cause, bits: float) -> ScoredEdit:
    parts = frozenset(Exemption(site, clause) for clause in cause.clauses)
    return ScoredEdit(
        parts, bits + cause.bits, "It is no longer assumed where it failed.", sample, cause=cause
    )


def _excusing_bits(seen: Observations, site: Site, sample: Sample) -> float:
    """To excuse failures is to widen the site to every value: that is paid once, and then at each failure."""
    variables = {variable.name: variable for variable in seen.reader.spec.variables}
    chosen = [] if site.kind == "opaque" else [variables[v.name] for v in seen.reader.chosen(site)]
    values = math.prod(len(variable.values) for variable in chosen if variable.kind != "boolean") - 1
    return SYMBOL + (1 + sample.failures) * choice(values)


def literals(seen: Observations, vocabulary: Vocabulary, site: Site, sample: Sample) -> list[Literal]:
    """The conditions that may explain these failures, each with the rows at which it holds."""
    if site.kind == "opaque":
        return []
    conditions = [
        condition for condition in vocabulary.general(site) if not _describes(seen, site, condition)
    ]
    for term, variable, time in vocabulary.numbers(site):
        for number in seen.extremes(site, term, sample.failed) if time is None else ():
            value = variable.values[number] if variable.kind == "real" else number
            conditions += vocabulary.bounds(site, term, variable, time, value)
    if site.binders:
        for position in ends(sample.failed):
            conditions += vocabulary.selectors(seen.failure(site, position))
    # A state's failure shows before the next step does, so any condition on that step may yet come true. If
    # no failure has a next step, such a condition is a guess, unless the system is what broke the formula.
    unfinished = sample.failed & seen.at(site, seen.table.last) if site.kind == "state" else 0
    unseen = {
        Op.NEXT: unfinished == sample.failed and not vocabulary.reads_outputs(site),
        Op.PREV: not sample.failed & ~seen.at(site, seen.table.first),
    }
    found = []
    for condition in dict.fromkeys(conditions):
        if condition.time is None or not unseen[condition.time]:
            rows = seen.holds(site, condition.expr) | (unfinished if condition.time is Op.NEXT else 0)
            if sample.failed & ~rows or not seen.entailment.holds(site, [[condition]]):
                found.append((condition, rows))
    return found


def _describes(seen: Observations, site: Site, condition: Condition) -> bool:
    """Whether the condition is about where a step went. That can fit a fault well, and is not its cause."""
    if site.kind != "step" or condition.time is not Op.NEXT:
        return False
    kinds = {variable.name: variable.kind for variable in seen.reader.spec.variables}
    return any(
        kinds[v.name] in ("integer", "real") or (kinds[v.name] == "enum" and v in seen.reader.chosen(site))
        for v in seen.reader.variables(condition.expr, site.binders)
    )


def ends(rows: Rows) -> tuple[int, int]:
    """The positions of the first and the last of these rows."""
    return (rows & -rows).bit_length() - 1, rows.bit_length() - 1


def _widenings(seen: Observations, site: Site, failed: Rows) -> Iterator[frozenset[Shift]]:
    """Each way to mend the first failure, grown until it mends them all."""
    candidates = [] if site.kind == "opaque" else comparisons(seen.reader, site)
    for shifts in shifts_that_mend(seen.failure(site, ends(failed)[0]), candidates) if candidates else ():
        left, turn = failed, 0
        while rest := left & ~seen.holds(
            site, join(Op.OR, [widen(seen.reader, site, shifts), *_stops(seen, site, shifts)])
        ):
            turn += 1
            position = ends(rest)[turn % 2]
            options = shifts_that_mend(seen.failure(site, position), candidates)
            if not options:
                break
            used = {shift.comparison for shift in shifts}
            shifts |= min(options, key=lambda o: (not {s.comparison for s in o} <= used, widening_bits(o)))
            shifts = spanning(shifts) if len(shifts) > _MOST_SEPARATE_SHIFTS else shifts
            left = rest & ~(1 << position)
        else:
            yield from dict.fromkeys([spanning(shifts), shifts])


def _stops(seen: Observations, site: Site, shifts: frozenset[Shift]) -> list[Expr]:
    """The stops at the end of a range that the widened site does not admit anyway."""
    widened = site.guarded(widen(seen.reader, site, shifts))
    stops = saturations(seen.reader, site, shifts)
    return [
        stop
        for stop in stops
        if not seen.entailment.is_valid(Binary(Op.IMPLIES, stop, widened), site.binders)
    ]


def _other_outcome(
    seen: Observations, site: Site, shifts: frozenset[Shift], stops: list[Expr], failed: Rows
) -> Expr:
    """What happens at a failure, without the site's antecedents and, if it can be, its usual outcome."""
    options = [widen(seen.reader, site, shifts, instead=only) for only in (True, False)]
    outcome = options[bool(failed & ~seen.holds(site, join(Op.OR, [options[0], *stops])))]
    while isinstance(outcome, Binary) and outcome.op is Op.IMPLIES:
        outcome = outcome.right
    return outcome
