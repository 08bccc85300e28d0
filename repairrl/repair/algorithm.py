"""Algorithm 1 of the RepairRL paper: weaken the assumptions, then the guarantees if the game is lost."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from repairrl.errors import LimitError, NoRepairError
from repairrl.game.explain.cores import minimal_subset
from repairrl.repair.assumptions.candidates import Candidate, Candidates, EditSpace
from repairrl.repair.assumptions.rare import RareFaults
from repairrl.repair.edits.cost import DOUBT
from repairrl.repair.edits.parts import Deletion
from repairrl.repair.guarantees.conflicts import corrections
from repairrl.repair.guarantees.weakening import Severity, Weakening, weaken_all
from repairrl.repair.problem import Budget, Loss, RepairProblem, without
from repairrl.spec import Specification


@dataclass(frozen=True, slots=True)
class Outcome:
    """A repaired specification, and the edits that led to it.

    `passed_over` is a likelier edit to the assumptions, under which the environment would win. With
    `emptied`, what failed was deleted after all, because the data support none of its exceptions.
    """

    spec: Specification
    candidate: Candidate
    weakenings: tuple[Weakening, ...] = ()
    passed_over: Candidate | None = None
    emptied: bool = False


class Search:
    """Produces repairs in stages: plausible ones first, then by least loss, severity and bits.

    Before the first, it hands worse ones to `secure`, each better than the last, in case time runs out.
    With `every`, repairs that lose to the first are worked out too. Unless `wishful`, no implausible edit
    may save the protected guarantees. With `keep_safety` there is no repair that touches a safety guarantee.
    """

    def __init__(
        self,
        problem: RepairProblem,
        secure: Callable[[Outcome], None],
        *,
        keep_guarantees: bool,
        every: bool,
        wishful: bool,
        keep_safety: bool,
    ) -> None:
        self._problem, self._publish = problem, secure
        self._keep_guarantees, self._every, self._wishful = keep_guarantees, every, wishful
        space = self._space = EditSpace(problem)
        self._keep_safety, self._rare = keep_safety, RareFaults(problem, bounds=not keep_safety)
        self._lossless = Candidates(problem, space)
        self._possible = Candidates(
            problem, space, problem.unprotected, partial(self._rare.rescue, aside=problem.unprotected)
        )

    def ranked(self) -> Iterator[Outcome]:
        """At least one repair, unless it raises `NoRepairError` or `LimitError`."""
        return map(self._with_doubt, self._ranked())

    def likeliest(self) -> Candidate | None:
        """The cheapest edit to the assumptions, whatever becomes of the guarantees."""
        guarantees = [guarantee.name for guarantee in self._problem.original.guarantees]
        return self._possible.likeliest or Candidates(self._problem, self._space, guarantees).next()

    def _ranked(self) -> Iterator[Outcome]:
        head = self._possible.next()
        if head is None:
            raise self._failure()
        likeliest = self._possible.likeliest
        if not self._wishful and likeliest is not None and likeliest.bits + DOUBT < head.bits:
            protected = tuple(g.name for g in self._problem.original.guarantees if g.protected)
            raise NoRepairError("Only an implausible repair keeps the protected guarantees.", protected)
        fallback = self._fallback(head)
        if self._keep_safety and any(each.name not in self._problem.goals for each in fallback.weakenings):
            raise NoRepairError("No repair keeps the safety guarantees.")
        if fallback.weakenings:
            self._publish(self._with_doubt(fallback))
        while head is not None:
            plausible = head.bits + DOUBT
            # A fault of known size may well be rare. For an exception, another guess is likelier to be right.
            stages = [self._keeping_all(plausible), self._rescued(head)]
            yield from chain(*(reversed(stages) if all(edit.bounded for edit in head.edits) else stages))
            if self._keep_guarantees:
                yield from self._keeping_all(math.inf)
            yield from self._lossy(head, plausible)
            head = self._possible.next()
        self._problem.exhaustive = False
        yield fallback

    def _rescued(self, candidate: Candidate) -> Iterator[Outcome]:
        """The candidate with all the guarantees, if need be on the assumption that its failures are rare."""
        rescued = candidate if self._problem.wins(candidate.spec) else self._rare.rescue(candidate, ())
        if rescued is not None:
            yield Outcome(rescued.spec, rescued)

    def _fallback(self, candidate: Candidate) -> Outcome:
        """Sets the unprotected goals aside, and keeps the safety guarantees one by one, by priority."""
        problem = self._problem
        aside = [name for name in problem.unprotected if name in problem.goals]
        safety = [name for name in problem.by_importance(problem.unprotected) if name not in aside]
        if problem.wins(candidate.spec, aside):
            return _dropping(candidate, aside)
        if rescued := self._rare.rescue(candidate, aside):
            return _dropping(rescued, aside)
        for thorough in (False, True):
            # With the least important first, this finds what a greedy pass would, in fewer games.
            wins = partial(problem.wins, without(candidate.spec, aside), thorough=thorough)
            if problem.wins(candidate.spec, lost := aside + minimal_subset(safety[::-1], wins)):
                return _dropping(candidate, lost)
        return _dropping(candidate, problem.unprotected)

    def _keeping_all(self, most_bits: float) -> Iterator[Outcome]:
        """Where the original needed a forced win, a plausible edit that needs none is better."""
        forced, budget = [], Budget(self._problem)
        while candidate := self._lossless.next(most_bits):
            if self._problem.realizability.wins(candidate.spec.kernel, "shield"):
                yield Outcome(candidate.spec, candidate)
                continue
            forced.append(Outcome(candidate.spec, candidate))
            most_bits = min(most_bits, candidate.bits + DOUBT)
            if budget.exhausted():
                break
        yield from forced

    def _lossy(self, head: Candidate, most_bits: float) -> Iterator[Outcome]:
        """The repairs that weaken guarantees, for the plausible candidates: least loss first."""
        problem, budget = self._problem, Budget(self._problem)
        least = min((problem.loss([name]) for name in problem.unprotected), default=())
        outcomes: list[Outcome] = []
        candidate: Candidate | None = self._helped(head)
        while candidate is not None:
            bound = self._score(outcomes[0])[0] if outcomes and not self._every else None
            for outcome in self._weakenings(candidate, bound, budget):
                outcomes = sorted([*outcomes, outcome], key=self._score)
                if self._score(outcome) == (least, [Severity.HARMLESS]) and not self._every:
                    yield self._without_guess(outcome)
                    return
            candidate = None if outcomes and budget.exhausted() else self._possible.next(most_bits)
        yield from map(self._without_guess, outcomes)
        yield from outcomes

    def _helped(self, candidate: Candidate) -> Candidate:
        """The candidate with whatever assumptions about rarity save some of its guarantees."""
        problem = self._problem
        goals = [name for name in problem.unprotected if name in problem.goals]
        if not problem.wins(candidate.spec, goals):
            candidate = self._rare.rescue(candidate, goals) or candidate
        if not goals:
            return candidate
        lost = problem.by_importance(next(corrections(problem, candidate.spec, thorough=False), ()))
        for name in [name for name in lost if name in problem.goals and len(lost) > 1]:
            if rescued := self._rare.rescue(candidate, rest := [other for other in lost if other != name]):
                candidate, lost = rescued, rest
        return candidate

    def _weakenings(self, candidate: Candidate, bound: Loss | None, budget: Budget) -> Iterator[Outcome]:
        """The shield's game alone guides the search. If that proves too little, it runs again in full."""
        problem = self._problem
        for thorough in () if problem.wins(candidate.spec) else (False, True):
            for count, names in enumerate(corrections(problem, candidate.spec, bound, thorough=thorough)):
                if count and budget.exhausted():
                    return
                spec, weakenings = weaken_all(problem, candidate.spec, names, thorough=thorough)
                if not problem.wins(spec):
                    break
                yield Outcome(spec, candidate, weakenings)
            else:
                return

    def _score(self, outcome: Outcome) -> tuple[Loss, list[Severity]]:
        importance = self._problem.importance
        ordered = sorted(outcome.weakenings, key=lambda w: (importance[w.name], w.severity), reverse=True)
        return self._problem.loss([w.name for w in ordered]), [w.severity for w in ordered]

    def _without_guess(self, outcome: Outcome) -> Outcome:
        """Deletes an invariant of the inputs whose exception is a mere guess, and saves nothing either.

        An assumption about steps or outputs keeps its exception: recovery and the monitor need the rest.
        """
        problem, realizability = self._problem, self._problem.realizability
        edit, *others = outcome.candidate.edits
        site = next(iter(edit.sites))
        if others or edit.bounded or edit.supported or outcome.candidate.extras:
            return outcome
        if site.kind != "state" or problem.vocabulary.reads_outputs(site):
            return outcome
        simpler = problem.edited([Deletion(site)], outcome.spec)
        if not problem.wins(simpler):
            return outcome
        old, new = (realizability.winning(spec.kernel) for spec in (outcome.spec, simpler))
        lost = old.region & old.game.alive & ~new.region
        return replace(outcome, spec=simpler, emptied=True) if lost == realizability.arena.false else outcome

    def _with_doubt(self, outcome: Outcome) -> Outcome:
        likeliest = self._possible.likeliest or (None if outcome.weakenings else self._lossless.likeliest)
        if likeliest is None or likeliest.bits + DOUBT >= outcome.candidate.bits:
            return outcome
        return replace(outcome, passed_over=likeliest)

    def _failure(self) -> Exception:
        problem, spec = self._problem, self._possible.closest
        if not problem.exhaustive:
            return LimitError(
                "The search stopped before it found a repair that keeps the protected guarantees. "
                "One may exist."
            )
        names = [guarantee.name for guarantee in problem.original.guarantees if guarantee.protected]
        conflict = []
        if spec is not None:
            conflict = minimal_subset(names, lambda kept: not problem.wins(spec, set(names) - set(kept)))
        if not conflict:
            return NoRepairError(
                "No repair exists: the game cannot be won even without guarantees. Run `repairrl explain`."
            )
        what = f"{', '.join(conflict)} together" if len(conflict) > 1 else conflict[0]
        return NoRepairError(
            f"No repair keeps the protected guarantees: with the trace admitted, no shield keeps {what}.",
            tuple(conflict),
        )


def _dropping(candidate: Candidate, names: Collection[str]) -> Outcome:
    weakenings = tuple(Weakening(name, None, Severity.DELETED, None, True) for name in names)
    return Outcome(without(candidate.spec, names), candidate, weakenings)
