"""The edits to one guarantee, as a hypothesis space that grows with its examples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from repairrl.repair.edits.conditions import Condition, Vocabulary
from repairrl.repair.edits.cost import in_units
from repairrl.repair.edits.parts import (
    BoundWidening,
    Deletion,
    Exemption,
    Hypothesis,
    Part,
    Response,
    WholeEdit,
    responses,
)
from repairrl.repair.edits.sites import FailedInstance, Site, SiteReader
from repairrl.repair.edits.widening import comparisons, shifts_that_mend, spanning, widen, widening_bits
from repairrl.repair.learning.causes import MOST_CLAUSES
from repairrl.repair.learning.learner import TooHardError
from repairrl.repair.learning.task import CandidateRule, Example, LearningTask
from repairrl.spec.syntax.nodes import Expr
from repairrl.spec.syntax.printer import format_constraint, format_expr
from repairrl.spec.syntax.tree import TRUE

CONDITIONS_IN_A_RESPONSE = 4
"""A guarantee that is only kept in the end costs so many conditions, and a lost conjunct twice as many."""


@dataclass(frozen=True, slots=True, eq=False)
class _Item:
    """A condition or an edit, with an expression that is true where it applies."""

    choice: Condition | WholeEdit
    test: Expr
    number: int
    bits: float
    meaning: str


@dataclass
class _SiteRules:
    """What may be done to one site. A condition is a rule in each clause, numbered on from its item's."""

    first_clause: int
    clauses: int = 0
    items: dict[Condition | WholeEdit, _Item] = field(default_factory=dict)

    def numbers(self, item: _Item) -> range:
        return range(item.number, item.number + (self.clauses if isinstance(item.choice, Condition) else 1))


class GuaranteeSpace:
    """Only conditions and edits that would excuse a failure in some positive example enter the space.

    `allows` narrows it further. Without `with_exceptions` only the whole edits are left, which are few.
    """

    def __init__(
        self,
        reader: SiteReader,
        vocabulary: Vocabulary,
        learn: Callable[[LearningTask], frozenset[int] | None],
        allows: Callable[[Condition | WholeEdit], bool],
    ) -> None:
        self._reader, self._vocabulary, self._learn, self._allows = reader, vocabulary, learn, allows
        self.with_exceptions = True
        self._sites: dict[Site, _SiteRules] = {}
        self._examples: list[tuple[bool, Sequence[Sequence[FailedInstance]], str]] = []
        self._rejected: list[Hypothesis] = []
        self._truths: dict[FailedInstance, dict[_Item, bool]] = {}
        self._numbers = itertools.count(0, MOST_CLAUSES)

    def require(self, options: Sequence[Sequence[FailedInstance]], meaning: str) -> None:
        """From now on, a hypothesis must excuse all the failures of one of these options."""
        self._examples.append((True, options, meaning))
        for failure in itertools.chain.from_iterable(options):
            self._extend(failure)
        # One clause for each failure that may have to be excused is enough.
        for site, offer in self._sites.items():
            more = max(sum(failure.site is site for failure in option) for option in options)
            offer.clauses = min(offer.clauses + more, MOST_CLAUSES)

    def forbid(self, failures: Sequence[FailedInstance], meaning: str) -> None:
        """From now on, a hypothesis must not excuse all of these."""
        self._examples.append((False, [failures], meaning))

    def reject(self, parts: Iterable[Part]) -> None:
        """Never again propose these parts together, with or without others."""
        self._rejected.append(frozenset(parts))

    def excuses(self, parts: Iterable[Part], failure: FailedInstance) -> bool:
        items = self._sites[failure.site].items if failure.site in self._sites else {}
        return any(
            all(self._applies(items[choice], failure) for choice in _choices(part))
            for part in parts
            if part.site is failure.site
        )

    def propose(self, most_bits: float = math.inf) -> Hypothesis | None:
        """The cheapest hypothesis that fits the examples so far."""
        items = {site: self._available(offer, most_bits) for site, offer in self._sites.items()}
        if not any(items.values()):
            return None
        task = self._task(items, most_bits)
        try:
            picked = self._learn(task)
        except TooHardError:
            if not self.with_exceptions:
                return None
            self.with_exceptions = False
            return self.propose(most_bits)
        if picked is None:
            return None
        task.check(picked)
        return frozenset(self._parts(picked))

    def _extend(self, failure: FailedInstance) -> None:
        site, reader = failure.site, self._reader
        choices: list[Condition | WholeEdit] = [*self._vocabulary.true_at(failure, constants=False)]
        if site not in self._sites:
            self._sites[site] = _SiteRules(len(self._sites) * MOST_CLAUSES)
            choices += [Deletion(site), *responses(reader, site)]
        items = self._sites[site].items
        if site.kind not in ("goal", "opaque"):
            choices += [BoundWidening(site, s) for s in shifts_that_mend(failure, comparisons(reader, site))]
            shifts = {
                s for edit in (*items, *choices) if isinstance(edit, BoundWidening) for s in edit.shifts
            }
            choices += [BoundWidening(site, spanning(shifts))] if len(shifts) > 2 else []
        for choice in filter(self._allows, choices):
            if choice not in items:
                items[choice] = self._item(site, choice)

    def _item(self, site: Site, choice: Condition | WholeEdit) -> _Item:
        late = CONDITIONS_IN_A_RESPONSE * self._vocabulary.usual_bits
        match choice:
            case Condition():
                test, bits, text = choice.expr, choice.bits, f"unless {choice.text}"
            case BoundWidening():
                test, bits = widen(self._reader, site, choice.shifts), widening_bits(choice.shifts)[0] / 2
                text = format_expr(test)
            case Response():
                test, bits, text = TRUE, late, format_constraint(choice.constraint)
            case Deletion():
                test, bits, text = TRUE, 2 * late, "delete"
        return _Item(choice, test, next(self._numbers), bits, f"{site.constraint.name}: {text}")

    def _available(self, offer: _SiteRules, most_bits: float) -> list[_Item]:
        return [
            item
            for item in offer.items.values()
            if item.bits <= most_bits and (self.with_exceptions or not isinstance(item.choice, Condition))
        ]

    def _applies(self, item: _Item, failure: FailedInstance) -> bool:
        truths = self._truths.setdefault(failure, {})
        if item not in truths:
            truths[item] = failure.satisfies(item.test)
        return truths[item]

    def _task(self, items: dict[Site, list[_Item]], most_bits: float) -> LearningTask:
        rules = [rule for site, own in items.items() for item in own for rule in self._rules(site, item)]
        known = {rule.number for rule in rules}

        def applying(failure: FailedInstance) -> tuple[int, ...]:
            own = (item for item in items.get(failure.site, ()) if self._applies(item, failure))
            return tuple(number for item in own for number in self._sites[failure.site].numbers(item))

        examples = [
            Example(positive, tuple(dict.fromkeys(tuple(map(applying, o)) for o in options)), meaning)
            for positive, options, meaning in self._examples
        ]
        rejected = [s for parts in self._rejected for s in self._spellings(parts) if known.issuperset(s)]
        ceiling = sum(rule.cost for rule in rules) if most_bits == math.inf else in_units(most_bits)
        return LearningTask(tuple(rules), tuple(examples), tuple(rejected), ceiling)

    def _rules(self, site: Site, item: _Item) -> Iterator[CandidateRule]:
        offer = self._sites[site]
        if not isinstance(item.choice, Condition):
            yield CandidateRule(item.number, in_units(item.bits), item.meaning)
            return
        for index, number in enumerate(offer.numbers(item)):
            clause = offer.first_clause + index
            yield CandidateRule(
                number, in_units(item.bits), item.meaning, clause, clause - 1 if index else None
            )

    def _spellings(self, hypothesis: Hypothesis) -> list[tuple[int, ...]]:
        """The sets of rules that stand for this hypothesis: a site's clauses can come in any order."""
        by_site = []
        for site, offer in self._sites.items():
            own = [part for part in hypothesis if part.site is site]
            edits = [offer.items[part].number for part in own if isinstance(part, WholeEdit)]
            clauses = [[offer.items[c].number for c in p.conditions] for p in own if isinstance(p, Exemption)]
            orders = itertools.permutations(range(offer.clauses), len(clauses))
            by_site.append(
                [
                    edits + [n + at for at, ns in zip(order, clauses, strict=True) for n in ns]
                    for order in orders
                ]
            )
        return sorted(tuple(sorted(itertools.chain(*spelling))) for spelling in itertools.product(*by_site))

    def _parts(self, picked: frozenset[int]) -> Iterator[Part]:
        for site, offer in self._sites.items():
            clauses: dict[int, set[Condition]] = {}
            for item in offer.items.values():
                for number in picked.intersection(offer.numbers(item)):
                    if isinstance(item.choice, Condition):
                        clauses.setdefault(number - item.number, set()).add(item.choice)
                    else:
                        yield item.choice
            yield from (Exemption(site, frozenset(conditions)) for conditions in clauses.values())


def _choices(part: Part) -> Iterable[Condition | WholeEdit]:
    return part.conditions if isinstance(part, Exemption) else (part,) if isinstance(part, WholeEdit) else ()
