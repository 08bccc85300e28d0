"""A hypothesis space that grows with its examples, and the learning task that it stands for."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from repairrl.errors import LimitError, ToolError
from repairrl.repair import ranking
from repairrl.repair.conditions import Condition, Vocabulary
from repairrl.repair.edits import (
    Clause,
    Deletion,
    Edit,
    Hypothesis,
    Part,
    Response,
    Widening,
    rank_of,
    responses,
)
from repairrl.repair.learner import Learner, TooHardError
from repairrl.repair.sites import Failure, Reader, Site
from repairrl.repair.task import Example, LearningTask, Rule
from repairrl.repair.widening import comparisons, shifts_that_mend, spans, widen
from repairrl.spec.printer import format_constraint, format_expr
from repairrl.spec.syntax import Expr

_MOST_CLAUSES = 3


class Situation(Protocol):
    """One step, or a set of steps, at which a site is false."""

    @property
    def site(self) -> Site: ...

    def satisfies(self, expr: Expr) -> bool: ...


@dataclass
class _Offer:
    """What may be done to one site. Each edit maps to an expression that is true where it mends the site."""

    conditions: dict[Condition, None] = field(default_factory=dict)
    edits: dict[Edit, Expr | None] = field(default_factory=dict)
    failures: int = 0

    @property
    def clauses(self) -> range:
        return range(min(self.failures, _MOST_CLAUSES))


_Choice = Edit | tuple[Site, int, Condition]


class Space:
    """Only conditions and edits that would excuse a failure in some positive example enter the space.

    `allows` narrows it further. `on_cut` is told when the search stops being exhaustive.
    """

    def __init__(
        self,
        reader: Reader,
        vocabulary: Vocabulary,
        learner: Learner,
        allows: Callable[[Condition | Edit], bool],
        on_cut: Callable[[], None],
    ) -> None:
        self._allows, self._on_cut = allows, on_cut
        self._with_exceptions = True
        self._reader, self._vocabulary, self._learner = reader, vocabulary, learner
        self._offers: dict[Site, _Offer] = {}
        self._examples: list[tuple[bool, Sequence[Sequence[Situation]], str]] = []
        self._rejected: list[Hypothesis] = []
        self._truths: dict[tuple[Situation, Condition | Edit], bool] = {}
        self._meanings: dict[Edit, str] = {}

    def require(self, options: Sequence[Sequence[Failure]], meaning: str) -> None:
        """From now on, a hypothesis must excuse all the failures of one of these options."""
        self._examples.append((True, options, meaning))
        for failure in itertools.chain.from_iterable(options):
            self._extend(failure)
        # One clause for each failure that may have to be excused is enough.
        for site, offer in self._offers.items():
            offer.failures += max(sum(failure.site is site for failure in option) for option in options)

    def forbid(self, situations: Sequence[Situation], meaning: str) -> None:
        """From now on, a hypothesis must not excuse all of these."""
        self._examples.append((False, [situations], meaning))

    def reject(self, parts: Iterable[Part]) -> None:
        """Never again propose these parts together, with or without others."""
        self._rejected.append(frozenset(parts))

    def give_up_exceptions(self) -> None:
        """Leave only the whole edits, which are few, so that the search soon ends."""
        self._with_exceptions = False
        self._on_cut()

    def excuses(self, parts: Iterable[Part], situation: Situation) -> bool:
        return any(
            all(
                self._applies(item, situation)
                for item in (part.conditions if isinstance(part, Clause) else [part])
            )
            for part in parts
            if part.site is situation.site
        )

    def propose(self, max_rank: int | None = None) -> Hypothesis | None:
        """The best hypothesis that fits the examples so far."""
        choices = [choice for choice in self._choices() if max_rank is None or _rank(choice) <= max_rank]
        if not choices:
            return None
        try:
            picked = self._learner.learn(self._task(choices, max_rank))
        except TooHardError:
            if not self._with_exceptions:
                raise LimitError("The learner gave up before it found a repair. One may exist.") from None
            self.give_up_exceptions()
            return self.propose(max_rank)
        if picked is None:
            return None
        hypothesis = _hypothesis(choices[number] for number in picked)
        if max_rank is not None and rank_of(hypothesis) > max_rank:
            return None
        for positive, options, meaning in self._examples:
            if any(all(self.excuses(hypothesis, s) for s in option) for option in options) != positive:
                raise ToolError(f"The learner's hypothesis does not cover this example: {meaning}.")
        return hypothesis

    def _extend(self, failure: Failure) -> None:
        site, reader = failure.site, self._reader
        offer = self._offers.get(site)
        if offer is None:
            offer = self._offers[site] = _Offer()
            offer.edits = dict.fromkeys([Deletion(site), *responses(reader, site)])
        offer.conditions.update(dict.fromkeys(self._vocabulary.true_at(failure)))
        if site.kind in ("goal", "opaque"):
            return
        new = [Widening(site, shifts) for shifts in shifts_that_mend(failure, comparisons(reader, site))]
        single = [edit for edit in (*offer.edits, *new) if isinstance(edit, Widening) and not edit.span]
        new += [Widening(site, span, True) for span in spans(s for edit in single for s in edit.shifts)]
        offer.edits.update({e: widen(reader, site, e.shifts) for e in new if e not in offer.edits})

    def _choices(self) -> Iterator[_Choice]:
        for site, offer in self._offers.items():
            yield from filter(self._allows, offer.edits)
            conditions = list(filter(self._allows, offer.conditions)) if self._with_exceptions else []
            yield from ((site, clause, condition) for clause in offer.clauses for condition in conditions)

    def _applies(self, item: Condition | Edit, situation: Situation) -> bool:
        key = situation, item
        if key not in self._truths:
            if isinstance(item, Condition):
                self._truths[key] = situation.satisfies(item.expr)
            elif isinstance(item, Widening):
                mended = self._offers[item.site].edits[item]
                self._truths[key] = mended is not None and situation.satisfies(mended)
            else:
                # A response admits any one step, but not a strategy that repeats it for ever.
                self._truths[key] = isinstance(item, Deletion) or isinstance(situation, Failure)
        return self._truths[key]

    def _task(self, choices: Sequence[_Choice], max_rank: int | None) -> LearningTask:
        numbers = {choice: number for number, choice in enumerate(choices)}
        first_clause = {site: index * _MOST_CLAUSES for index, site in enumerate(self._offers)}
        items: dict[Site, list[tuple[int, Condition | Edit]]] = {}
        rules = []
        for choice, number in numbers.items():
            if isinstance(choice, tuple):
                site, index, condition = choice
                clause = first_clause[site] + index
                cost = condition.rank * ranking.SCALE + condition.preference
                meaning = f"{site.constraint.name}: unless {condition.text}"
                rules.append(Rule(number, cost, meaning, clause, clause - 1 if index else None))
                items.setdefault(site, []).append((number, condition))
            else:
                rules.append(
                    Rule(number, choice.rank * ranking.SCALE + _preference(choice), self._say(choice))
                )
                items.setdefault(choice.site, []).append((number, choice))

        def applying(situation: Situation) -> tuple[int, ...]:
            return tuple(n for n, item in items.get(situation.site, ()) if self._applies(item, situation))

        examples = [
            Example(positive, tuple(tuple(map(applying, option)) for option in options), meaning)
            for positive, options, meaning in self._examples
        ]
        rejected = [
            tuple(sorted(numbers[choice] for choice in spelling))
            for hypothesis in self._rejected
            for spelling in self._spellings(hypothesis)
            if all(choice in numbers for choice in spelling)
        ]
        ceiling = sum(rule.cost for rule in rules) if max_rank is None else max_rank * ranking.SCALE * 3 // 2
        return LearningTask(tuple(rules), tuple(examples), tuple(rejected), ceiling)

    def _spellings(self, hypothesis: Hypothesis) -> Iterator[list[_Choice]]:
        """The sets of rules that stand for this hypothesis: a site's clauses can come in any order."""
        edits: list[_Choice] = [part for part in hypothesis if not isinstance(part, Clause)]
        by_site = []
        for site, offer in self._offers.items():
            clauses = [part for part in hypothesis if isinstance(part, Clause) and part.site is site]
            by_site.append(
                [
                    [
                        (site, slot, c)
                        for slot, clause in zip(order, clauses, strict=True)
                        for c in clause.conditions
                    ]
                    for order in itertools.permutations(offer.clauses, len(clauses))
                ]
            )
        for spelling in itertools.product(*by_site):
            yield [*edits, *itertools.chain.from_iterable(spelling)]

    def _say(self, edit: Edit) -> str:
        if edit not in self._meanings:
            mended = self._offers[edit.site].edits[edit]
            result = format_constraint(edit.constraint) if isinstance(edit, Response) else "delete"
            self._meanings[edit] = (
                f"{edit.site.constraint.name}: {format_expr(mended) if mended else result}"[:200]
            )
        return self._meanings[edit]


def _rank(choice: _Choice) -> int:
    return (choice[2] if isinstance(choice, tuple) else choice).rank


def _preference(edit: Edit) -> int:
    if not isinstance(edit, Widening):
        return ranking.LAST
    sizes = [abs(shift.amount) for shift in edit.shifts if isinstance(shift.amount, int)]
    return min(max(sizes, default=0).bit_length(), ranking.LAST)


def _hypothesis(choices: Iterable[_Choice]) -> Hypothesis:
    parts: list[Part] = []
    clauses: dict[tuple[Site, int], set[Condition]] = {}
    for choice in choices:
        if isinstance(choice, tuple):
            clauses.setdefault(choice[:2], set()).add(choice[2])
        else:
            parts.append(choice)
    return frozenset([*parts, *(Clause(site, frozenset(own)) for (site, _), own in clauses.items())])
