"""A hypothesis space that grows with its examples, and the learning task that it stands for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from repairrl.errors import LimitError, ToolError
from repairrl.repair.edits import ranking
from repairrl.repair.edits.conditions import Condition, Vocabulary
from repairrl.repair.edits.parts import (
    Deletion,
    Exemption,
    Hypothesis,
    Part,
    Response,
    WholeEdit,
    Widening,
    rank_of,
    responses,
)
from repairrl.repair.edits.sites import FailedInstance, Reader, Site
from repairrl.repair.edits.widening import comparisons, shifts_that_mend, spans, widen
from repairrl.repair.learning.learner import Learner, TooHardError
from repairrl.repair.learning.task import CandidateRule, Example, LearningTask
from repairrl.spec.syntax.nodes import Expr
from repairrl.spec.syntax.printer import format_constraint, format_expr
from repairrl.spec.syntax.tree import TRUE

_MOST_CLAUSES = 3
_LONGEST_COMMENT = 200


class Situation(Protocol):
    """One step, or a set of steps, at which a site is false."""

    @property
    def site(self) -> Site: ...

    @property
    def passing(self) -> bool:
        """Whether a response excuses it: true of any one step, but not of a strategy that can repeat it."""

    def satisfies(self, expr: Expr) -> bool: ...


@dataclass(frozen=True, slots=True, eq=False)
class _Item:
    """A condition or an edit, with an expression that is true where it applies. A response has none."""

    choice: Condition | WholeEdit
    test: Expr | None
    number: int
    cost: int
    meaning: str

    def applies(self, situation: Situation) -> bool:
        return situation.passing if self.test is None else situation.satisfies(self.test)


@dataclass
class _Offer:
    """What may be done to one site. A condition is a rule in each clause, numbered on from its item's."""

    first_clause: int
    clauses: int = 0
    items: dict[Condition | WholeEdit, _Item] = field(default_factory=dict)

    def numbers(self, item: _Item) -> range:
        return range(item.number, item.number + (self.clauses if isinstance(item.choice, Condition) else 1))


class Space:
    """Only conditions and edits that would excuse a failure in some positive example enter the space.

    `allows` narrows it further. `on_cut` is told when the search stops being exhaustive.
    """

    def __init__(
        self,
        reader: Reader,
        vocabulary: Vocabulary,
        learner: Learner,
        allows: Callable[[Condition | WholeEdit], bool],
        on_cut: Callable[[], None],
    ) -> None:
        self._reader, self._vocabulary, self._learner = reader, vocabulary, learner
        self._allows, self._on_cut = allows, on_cut
        self.with_exceptions = True
        self._offers: dict[Site, _Offer] = {}
        self._examples: list[tuple[bool, Sequence[Sequence[Situation]], str]] = []
        self._rejected: list[Hypothesis] = []
        self._truths: dict[Situation, dict[_Item, bool]] = {}
        self._numbers = itertools.count(0, _MOST_CLAUSES)

    def require(self, options: Sequence[Sequence[FailedInstance]], meaning: str) -> None:
        """From now on, a hypothesis must excuse all the failures of one of these options."""
        self._examples.append((True, options, meaning))
        for failure in itertools.chain.from_iterable(options):
            self._extend(failure)
        # One clause for each failure that may have to be excused is enough.
        for site, offer in self._offers.items():
            more = max(sum(failure.site is site for failure in option) for option in options)
            offer.clauses = min(offer.clauses + more, _MOST_CLAUSES)

    def forbid(self, situations: Sequence[Situation], meaning: str) -> None:
        """From now on, a hypothesis must not excuse all of these."""
        self._examples.append((False, [situations], meaning))

    def reject(self, parts: Iterable[Part]) -> None:
        """Never again propose these parts together, with or without others."""
        self._rejected.append(frozenset(parts))

    def give_up_exceptions(self) -> None:
        """Leave only the whole edits, which are few, so that the search soon ends."""
        self.with_exceptions = False
        self._on_cut()

    def excuses(self, parts: Iterable[Part], situation: Situation) -> bool:
        items = self._offers[situation.site].items if situation.site in self._offers else {}
        return any(
            all(self._applies(items[choice], situation) for choice in _choices(part))
            for part in parts
            if part.site is situation.site
        )

    def propose(self, max_rank: int | None = None) -> Hypothesis | None:
        """The best hypothesis that fits the examples so far."""
        items = {site: self._available(offer, max_rank) for site, offer in self._offers.items()}
        if not any(items.values()):
            return None
        try:
            picked = self._learner.learn(self._task(items, max_rank))
        except TooHardError:
            if not self.with_exceptions:
                raise LimitError("The learner gave up before it found a repair. One may exist.") from None
            self.give_up_exceptions()
            return self.propose(max_rank)
        hypothesis = None if picked is None else frozenset(self._parts(picked))
        if hypothesis is None or (max_rank is not None and rank_of(hypothesis) > max_rank):
            return None
        if any(rejected <= hypothesis for rejected in self._rejected):
            raise ToolError("The learner proposed a hypothesis that the task rules out.")
        for positive, options, meaning in self._examples:
            if any(all(self.excuses(hypothesis, s) for s in option) for option in options) != positive:
                raise ToolError(f"The learner's hypothesis does not cover this example: {meaning}.")
        return hypothesis

    def _extend(self, failure: FailedInstance) -> None:
        site, reader = failure.site, self._reader
        choices: list[Condition | WholeEdit] = [*self._vocabulary.true_at(failure)]
        if site not in self._offers:
            self._offers[site] = _Offer(len(self._offers) * _MOST_CLAUSES)
            choices += [Deletion(site), *responses(reader, site)]
        items = self._offers[site].items
        if site.kind not in ("goal", "opaque"):
            choices += [Widening(site, s) for s in shifts_that_mend(failure, comparisons(reader, site))]
            single = [edit for edit in (*items, *choices) if isinstance(edit, Widening) and not edit.span]
            choices += [Widening(site, span, True) for span in spans(s for e in single for s in e.shifts)]
        for choice in filter(self._allows, choices):
            if choice not in items:
                items[choice] = self._item(site, choice)

    def _item(self, site: Site, choice: Condition | WholeEdit) -> _Item:
        test: Expr | None
        match choice:
            case Condition():
                test, preference, text = choice.expr, choice.preference, f"unless {choice.text}"
            case Widening():
                test = widen(self._reader, site, choice.shifts)
                size = max((abs(s.amount) for s in choice.shifts if isinstance(s.amount, int)), default=0)
                preference, text = min(size.bit_length(), ranking.LAST), format_expr(test)
            case Response():
                test, preference, text = None, ranking.LAST, format_constraint(choice.constraint)
            case Deletion():
                test, preference, text = TRUE, ranking.LAST, "delete"
        meaning = f"{site.constraint.name}: {text}"[:_LONGEST_COMMENT]
        return _Item(choice, test, next(self._numbers), choice.rank * ranking.SCALE + preference, meaning)

    def _available(self, offer: _Offer, max_rank: int | None) -> list[_Item]:
        return [
            item
            for item in offer.items.values()
            if (max_rank is None or item.choice.rank <= max_rank)
            and (self.with_exceptions or not isinstance(item.choice, Condition))
        ]

    def _applies(self, item: _Item, situation: Situation) -> bool:
        truths = self._truths.setdefault(situation, {})
        if item not in truths:
            truths[item] = item.applies(situation)
        return truths[item]

    def _task(self, items: dict[Site, list[_Item]], max_rank: int | None) -> LearningTask:
        rules = [rule for site, own in items.items() for item in own for rule in self._rules(site, item)]
        known = {rule.number for rule in rules}

        def applying(situation: Situation) -> tuple[int, ...]:
            own = (item for item in items.get(situation.site, ()) if self._applies(item, situation))
            return tuple(number for item in own for number in self._offers[situation.site].numbers(item))

        examples = [
            Example(positive, tuple(dict.fromkeys(tuple(map(applying, o)) for o in options)), meaning)
            for positive, options, meaning in self._examples
        ]
        rejected = [s for parts in self._rejected for s in self._spellings(parts) if known.issuperset(s)]
        # Preferences add less than half to a hypothesis's cost.
        ceiling = sum(rule.cost for rule in rules) if max_rank is None else max_rank * ranking.SCALE * 3 // 2
        return LearningTask(tuple(rules), tuple(examples), tuple(rejected), ceiling)

    def _rules(self, site: Site, item: _Item) -> Iterator[CandidateRule]:
        offer = self._offers[site]
        if not isinstance(item.choice, Condition):
            yield CandidateRule(item.number, item.cost, item.meaning)
            return
        for index, number in enumerate(offer.numbers(item)):
            clause = offer.first_clause + index
            yield CandidateRule(number, item.cost, item.meaning, clause, clause - 1 if index else None)

    def _spellings(self, hypothesis: Hypothesis) -> list[tuple[int, ...]]:
        """The sets of rules that stand for this hypothesis: a site's clauses can come in any order."""
        by_site = []
        for site, offer in self._offers.items():
            own = [part for part in hypothesis if part.site is site]
            edits = [offer.items[part].number for part in own if not isinstance(part, Exemption)]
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
        for site, offer in self._offers.items():
            clauses: dict[int, set[Condition]] = {}
            for item in offer.items.values():
                for number in picked.intersection(offer.numbers(item)):
                    if isinstance(item.choice, Condition):
                        clauses.setdefault(number - item.number, set()).add(item.choice)
                    else:
                        yield item.choice
            yield from (Exemption(site, frozenset(conditions)) for conditions in clauses.values())


def _choices(part: Part) -> Iterable[Condition | WholeEdit]:
    return part.conditions if isinstance(part, Exemption) else (part,)
