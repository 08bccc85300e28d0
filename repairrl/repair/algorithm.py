"""Algorithm 1 of the RepairRL paper: weaken the assumptions, then the guarantees if the game is lost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

from repairrl.errors import LimitError, NoRepairError
from repairrl.game.explain.cores import minimal_subset
from repairrl.repair.assumptions.candidates import Candidate, Candidates
from repairrl.repair.guarantees.conflicts import Loss, corrections, loss_of
from repairrl.repair.guarantees.weakening import Severity, Weakening, weaken_all
from repairrl.repair.problem import RepairProblem, without
from repairrl.repair.realizability import Standing
from repairrl.spec import Specification

_MOST_TIED_ASSUMPTIONS = 16
_MOST_TIED_GUARANTEES = 8


@dataclass(frozen=True, slots=True)
class Outcome:
    """A repaired specification, and the edits that led to it.

    `passed_over` is a better edit to the assumptions, under which the environment would win.
    """

    spec: Specification
    candidate: Candidate
    weakenings: tuple[Weakening, ...] = ()
    passed_over: Candidate | None = None


class Search:
    """Produces repairs in the order of the ranking.

    Before the first, it hands worse ones to `secure`, each better than the last, in case time runs out.
    With `every`, repairs that lose to the first are worked out too.
    """

    def __init__(
        self, problem: RepairProblem, secure: Callable[[Outcome], None], *, keep_guarantees: bool, every: bool
    ) -> None:
        self._problem, self._publish = problem, secure
        self._keep_guarantees, self._every = keep_guarantees, every
        self._lossless, self._possible = Candidates(problem), Candidates(problem, problem.unprotected)

    def ranked(self) -> Iterator[Outcome]:
        return map(self._with_doubt, self._ranked())

    def _secure(self, outcome: Outcome) -> None:
        self._publish(self._with_doubt(outcome))

    def _with_doubt(self, outcome: Outcome) -> Outcome:
        likeliest = self._possible.likeliest or (None if outcome.weakenings else self._lossless.likeliest)
        if likeliest is None or likeliest.rank >= outcome.candidate.rank:
            return outcome
        return replace(outcome, passed_over=likeliest)

    def _ranked(self) -> Iterator[Outcome]:
        problem, lossless, possible = self._problem, self._lossless, self._possible
        head = next(possible.up_to(None), None)
        if head is None:
            raise self._failure(possible)
        fallback = self._fallback(head)
        if problem.unprotected:
            self._secure(fallback)
        while head is not None:
            yield from self._honest_first(lossless, None if self._keep_guarantees else head.rank)
            yield from self._lossy(chain([head], possible.up_to(head.rank)))
            head = next(possible.up_to(None), None)
        problem.cut_short()
        yield fallback

    def _fallback(self, candidate: Candidate) -> Outcome:
        """Sets the unprotected goals aside, and keeps the safety guarantees one by one, by priority."""
        problem = self._problem
        ordered = sorted(problem.unprotected, key=problem.importance.__getitem__, reverse=True)
        safety = [name for name in ordered if problem.importance[name][1]]
        aside = [name for name in ordered if name not in safety]
        if not _wins_without(problem.realizability.verdict, candidate.spec, aside):
            for count, name in enumerate(safety, 1):
                if not _wins_without(problem.realizability.verdict, candidate.spec, aside + safety[count:]):
                    aside.append(name)
        return _dropping(candidate, aside)

    def _honest_first(self, candidates: Candidates, max_rank: int | None) -> Iterator[Outcome]:
        """Where the original needed a forced win, an edit of the same rank that needs none is better."""
        for first in candidates.up_to(max_rank):
            forced = []
            for candidate in chain([first], islice(candidates.up_to(first.rank), _MOST_TIED_ASSUMPTIONS)):
                if self._problem.realizability.wins(candidate.spec.kernel, "shield"):
                    yield Outcome(candidate.spec, candidate)
                else:
                    forced.append(Outcome(candidate.spec, candidate))
            yield from forced

    def _lossy(self, tied: Iterator[Candidate]) -> Iterator[Outcome]:
        """The repairs that weaken guarantees, for edits of one rank to the assumptions: least loss first."""
        problem = self._problem
        least = min((loss_of(problem, [name]) for name in problem.unprotected), default=())
        outcomes: list[Outcome] = []
        for count, candidate in enumerate(tied):
            if outcomes and (count >= _MOST_TIED_ASSUMPTIONS or problem.spent(0.4)):
                problem.cut_short()
                break
            if problem.realizability.verdict(candidate.spec) == "won":
                continue
            bound = self._score(outcomes[0])[0] if outcomes and not self._every else None
            for outcome in self._weakenings(candidate, bound, secure=not outcomes):
                outcomes = sorted([*outcomes, outcome], key=self._score)
                if self._score(outcome) == (least, [Severity.HARMLESS]) and not self._every:
                    yield self._simplified(outcome)
                    return
                if outcome is outcomes[0] and problem.spent(0.1):
                    self._secure(outcome)
        yield from map(self._simplified, outcomes)
        yield from outcomes

    def _weakenings(self, candidate: Candidate, bound: Loss | None, *, secure: bool) -> Iterator[Outcome]:
        """The shield's game alone guides the search. If that proves too little, it runs again in full."""
        problem = self._problem
        for thorough in (False, True):
            verdict = partial(problem.realizability.verdict, thorough=thorough)
            sets = corrections(problem, partial(_wins_without, verdict, candidate.spec), bound)
            failed = False
            for count, names in enumerate(sets):
                if count >= _MOST_TIED_GUARANTEES or (count and problem.spent(0.4)):
                    problem.cut_short()
                    return
                dropped = _dropping(candidate, names)
                if (
                    secure
                    and not count
                    and problem.spent(0.1)
                    and problem.realizability.verdict(dropped.spec) == "won"
                ):
                    self._secure(dropped)
                spec, weakenings = weaken_all(problem, candidate.spec, names, verdict)
                if problem.realizability.verdict(spec) != "won":
                    failed = True
                    break
                yield Outcome(spec, candidate, weakenings)
            if not failed:
                return

    def _score(self, outcome: Outcome) -> tuple[Loss, list[Severity]]:
        ordered = sorted(outcome.weakenings, key=lambda w: (self._problem.importance[w.name], w.severity))
        return loss_of(self._problem, [w.name for w in ordered]), [w.severity for w in reversed(ordered)]

    def _simplified(self, outcome: Outcome) -> Outcome:
        """Once a guarantee has given way, an edited assumption is deleted if no winning state needs it."""
        realizability = self._problem.realizability
        for name in outcome.candidate.names:
            if any(assumption.name == name for assumption in outcome.spec.assumptions):
                simpler = without(outcome.spec, [name])
                if realizability.verdict(simpler) == "won":
                    old, new = (
                        realizability.winning(outcome.spec.kernel),
                        realizability.winning(simpler.kernel),
                    )
                    if old.region & old.game.alive & ~new.region == realizability.arena.false:
                        outcome = replace(outcome, spec=simpler)
        return outcome

    def _failure(self, possible: Candidates) -> Exception:
        problem, spec = self._problem, possible.closest
        if not problem.exhaustive:
            return LimitError(
                "The search stopped before it found a repair that keeps the protected guarantees. "
                "One may exist."
            )
        names = [guarantee.name for guarantee in problem.original.guarantees if guarantee.protected]
        conflict = []
        if spec is not None:
            conflict = minimal_subset(
                names,
                lambda kept: problem.realizability.verdict(without(spec, set(names) - set(kept))) != "won",
            )
        if not conflict:
            return NoRepairError(
                "No repair exists: the game cannot be won even without guarantees. Run `repairrl explain`."
            )
        what = f"{', '.join(conflict)} together" if len(conflict) > 1 else conflict[0]
        return NoRepairError(
            f"No repair keeps the protected guarantees: with the trace admitted, no shield keeps {what}.",
            tuple(conflict),
        )


def _wins_without(
    verdict: Callable[[Specification], Standing], spec: Specification, names: Collection[str]
) -> bool:
    return verdict(without(spec, names)) == "won"


def _dropping(candidate: Candidate, names: Collection[str]) -> Outcome:
    weakenings = tuple(Weakening(name, None, Severity.DELETED, None) for name in names)
    return Outcome(without(candidate.spec, names), candidate, weakenings)
