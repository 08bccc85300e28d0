"""Slips, delays and lost commands: one edit to all assumptions about motion, for unseen states too."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

from repairrl.repair.assumptions.hypotheses import ScoredEdit, cause_of, literals, site_edits
from repairrl.repair.assumptions.observations import Observations
from repairrl.repair.edits.conditions import Vocabulary
from repairrl.repair.edits.cost import DOUBT, SYMBOL, choice
from repairrl.repair.edits.formulas import is_true, join, negate
from repairrl.repair.edits.motion import Motion
from repairrl.repair.edits.parts import Alternative, Hypothesis
from repairrl.repair.edits.sites import Site
from repairrl.repair.learning.causes import BEAM, likeliest_causes
from repairrl.repair.learning.steps import Rows
from repairrl.spec.syntax.nodes import Expr, Op, Unary
from repairrl.spec.syntax.printer import format_expr
from repairrl.symbolic.arena import Arena


@dataclass(frozen=True, slots=True)
class _AsIf:
    """When one of `actions` is chosen, and `when` holds, `outcome` may happen instead."""

    outcome: Expr
    actions: frozenset[int]
    when: Expr | None = None


@dataclass(frozen=True, slots=True)
class _FaultShape:
    words: str
    bits: float
    terms: Sequence[_AsIf]


class ShapeFinder:
    """Fits each shape of fault to the failures of one group of assumptions about motion."""

    def __init__(self, seen: Observations, vocabulary: Vocabulary, arena: Arena, motion: Motion) -> None:
        self._seen, self._vocabulary, self._arena, self._motion = seen, vocabulary, arena, motion
        self._failing = [site for site in seen.failing if site in motion.sites]
        self._sample = seen.sample(motion.sites)
        self._chosen = [self._holds(expr) for expr in motion.choices]
        self._all = range(len(motion.actions))
        # An action of which nothing is assumed would excuse everything.
        self._targets = [b for b in self._all if not is_true(motion.outcomes[b])]

    def edits(self) -> Iterator[ScoredEdit]:
        if len(self._failing) == 1 and all(variable.kind == "boolean" for variable in self._motion.moved):
            return  # An exception says the same, and more plainly.
        for shape in (*self._lost_commands(), *self._delays(), *self._slips()):
            yield from self._fitted(shape)

    def _lost_commands(self) -> Iterator[_FaultShape]:
        motion = self._motion
        for b in self._targets:
            words = f"Commands are lost: the world may act as if `{self._name(b)}`, whatever was chosen."
            yield _FaultShape(words, choice(len(self._all)), [self._as_if(b, self._all)])
        if motion.standstill not in motion.outcomes:
            words = f"Commands are lost: `{format_expr(motion.standstill)}` may hold, whatever was chosen."
            yield _FaultShape(words, choice(len(self._all)), [_AsIf(motion.standstill, frozenset(self._all))])

    def _delays(self) -> Iterator[_FaultShape]:
        """An episode's first step has no command before it. It may be on time, or act on one left over."""
        words = "Commands are late: the world may act on the command of the step before."
        choices = self._motion.choices
        late = {b: Unary(Op.PREV, choices[b]) for b in self._targets}
        late_or_first = {b: negate(Unary(Op.PREV, negate(choices[b]))) for b in self._targets}
        starts: list[tuple[Collection[int], float]] = [((), 0)]
        if self._sample.failed & self._seen.table.first:
            starts = [(self._targets, SYMBOL), *(([b], choice(len(self._all))) for b in self._targets)]
        for first, bits in starts:
            terms = [self._as_if(b, self._all, (late_or_first if b in first else late)[b]) for b in late]
            yield _FaultShape(words, bits, terms)

    def _slips(self) -> Iterator[_FaultShape]:
        every = [(a, b) for a, b in itertools.product(self._all, self._targets) if a != b]
        explains = {
            (a, b): self._sample.failed & self._chosen[a] & self._holds(self._motion.outcomes[b])
            for a, b in every
        }
        needed, left = [], reduce(or_, explains.values(), 0)
        while left:
            needed.append(max(every, key=lambda pair: (explains[pair] & left).bit_count()))
            left &= ~explains[needed[-1]]
        if not needed:
            return
        listed = "; ".join(f"`{self._name(a)}` may act as `{self._name(b)}`" for a, b in sorted(needed))
        yield self._slip(f"Actions slip: {listed}.", len(needed) * choice(len(every)), needed)
        yield self._slip("Actions slip: each may act as any other.", SYMBOL, every)
        opposites = self._motion.opposites(self._arena) if len(self._all) > 3 else set()
        if opposites and (sideways := [pair for pair in every if pair not in opposites]):
            yield self._slip("Actions slip: each may act as any other but its opposite.", SYMBOL, sideways)

    def _slip(self, words: str, bits: float, pairs: Collection[tuple[int, int]]) -> _FaultShape:
        return _FaultShape(
            words, bits, [self._as_if(b, [a for a, to in pairs if to == b]) for b in self._targets]
        )

    def _as_if(self, b: int, actions: Collection[int], when: Expr | None = None) -> _AsIf:
        outcomes = self._motion.outcomes
        return _AsIf(outcomes[b], frozenset(a for a in actions if outcomes[a] != outcomes[b]), when)

    def _fitted(self, shape: _FaultShape) -> Iterator[ScoredEdit]:
        """The shape alone and under the likeliest conditions, if it explains most of the failures."""
        seen, whole = self._seen, self._sample
        regions = [
            reduce(or_, (self._chosen[a] for a in term.actions), 0)
            & (self._holds(term.when) if term.when else -1)
            for term in shape.terms
        ]
        fits = [(rows, self._holds(term.outcome)) for term, rows in zip(shape.terms, regions, strict=True)]
        explained = reduce(or_, (rows & fit for rows, fit in fits), 0)
        # Where the fault would have changed nothing, as at a wall, a step says nothing about it.
        allowed = reduce(or_, (rows & (~fit | whole.failed) for rows, fit in fits), 0)
        sample = replace(
            whole, failed=whole.failed & explained, chances=whole.chances & ~(whole.failed & ~explained)
        )
        if not sample.failed or 2 * sample.failures < whole.failures:
            return
        # The failures of another kind are left to each site's own best edit.
        others = [
            replace(own, failed=own.failed & ~explained) for own in (seen.sample([s]) for s in self._failing)
        ]
        rest = [
            site_edits(seen, self._vocabulary, s, own)[0]
            for s, own in zip(self._failing, others, strict=True)
            if own.failed
        ]
        extra = frozenset(part for edit in rest for part in edit.parts)
        bits = 3 * SYMBOL + shape.bits + sum(edit.bits for edit in rest)
        latitudes = [choice(self._latitude(shape, regions, row)) for row in _some(sample.failed)]
        bits += sample.failures * sum(latitudes) / len(latitudes)
        words = shape.words + (" Some failures of another kind are admitted too." if rest else "")
        bounded = all(edit.bounded for edit in rest)
        plain = ScoredEdit(
            self._parts(shape, None) | extra,
            bits + sample.bits(allowed),
            words,
            sample,
            allowed,
            None,
            bounded,
        )
        yield plain
        inside = replace(sample, chances=sample.chances & allowed | sample.failed)
        if sample.failures > 1:
            conditions = literals(seen, self._vocabulary, self._failing[0], inside)
            for cause in likeliest_causes(inside, conditions, inside.bits(-1))[: BEAM // 4]:
                parts = self._parts(shape, cause_of(cause)) | extra
                yield replace(plain, parts=parts, bits=bits + DOUBT + cause.bits, cause=cause)

    def _latitude(self, shape: _FaultShape, regions: Sequence[Rows], row: int) -> int:
        """How many outcomes the shape adds at one row."""
        outcomes = [term.outcome for term, rows in zip(shape.terms, regions, strict=True) if rows >> row & 1]
        usual = [o for o, rows in zip(self._motion.outcomes, self._chosen, strict=True) if rows >> row & 1]
        return self._motion.latitude(self._arena, outcomes, usual, self._seen.table.rows[row].now)

    def _parts(self, shape: _FaultShape, cause: Expr | None) -> Hypothesis:
        return frozenset(
            Alternative(site, join(Op.AND, [cause, join(Op.OR, options)]) if cause else join(Op.OR, options))
            for site in self._motion.sites
            if (options := list(self._options(shape, site)))
        )

    def _options(self, shape: _FaultShape, site: Site) -> Iterator[Expr]:
        governed = self._motion.governed(site)
        for term in shape.terms:
            if actions := sorted(term.actions & governed):
                which = (
                    []
                    if len(actions) == len(governed)
                    else [join(Op.OR, [self._motion.choices[a] for a in actions])]
                )
                yield join(Op.AND, [*which, *([term.when] if term.when else []), term.outcome])

    def _holds(self, expr: Expr) -> Rows:
        return self._seen.holds(self._motion.sites[0], expr)

    def _name(self, action: int) -> str:
        return format_expr(self._motion.choices[action])


def _some(rows: Rows) -> Iterator[int]:
    """The positions of the last few of these rows."""
    for _ in range(min(BEAM, rows.bit_count())):
        yield rows.bit_length() - 1
        rows ^= 1 << rows.bit_length() - 1
