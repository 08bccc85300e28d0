"""Weakening the assumptions: the learner proposes, and the oracle's counter-strategies refute."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from repairrl.game.explain.cores import minimal_subset
from repairrl.game.game import Game
from repairrl.repair.assumptions.strategy_steps import strategy_steps
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.formulas import is_true
from repairrl.repair.edits.parts import Exemption, Hypothesis, Response, Widening, rank_of
from repairrl.repair.edits.sites import FailedInstance, Site
from repairrl.repair.edits.widening import widen
from repairrl.repair.problem import RepairProblem, without
from repairrl.repair.realizability import Meaning
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Expr
from repairrl.variables import Window

logger = logging.getLogger(__name__)

_REFUSALS_BEFORE_NARROWEST = 2
_MOST_REFUSALS = 150
_MOST_EXAMPLES = 32


@dataclass(frozen=True, slots=True)
class Candidate:
    """Weaker assumptions that admit the evidence. `spec` has them and all the original guarantees."""

    parts: Hypothesis
    spec: Specification

    @property
    def rank(self) -> int:
        return rank_of(self.parts)

    @property
    def names(self) -> list[str]:
        return sorted({part.site.constraint.name for part in self.parts})


@dataclass(frozen=True, slots=True, eq=False)
class _Admitted:
    """Steps at `site` of which only `truths` are known. With None, the steps seen, which any edit admits."""

    site: Site
    truths: tuple[Expr, ...] | None = None
    passing: bool = False

    def satisfies(self, expr: Expr) -> bool:
        return self.truths is None or is_true(expr) or expr in self.truths


class Candidates:
    """The edits to the assumptions, best first, under which all guarantees but the `ignored` can be kept.

    `closest` is the strongest refuted candidate: when there is no candidate, it shows what conflicts.
    `likeliest` is the best edit of all, if the environment wins under it.
    """

    def __init__(self, problem: RepairProblem, ignored: Collection[str] = ()) -> None:
        self.closest: Specification | None = None
        self.likeliest: Candidate | None = None
        self._problem, self._ignored = problem, ignored
        self._space = problem.space()
        self._windows: list[Window] = []
        self._sites: dict[Site, None] = {}
        self._tried: set[tuple[Meaning, ...]] = set()
        self._losing: dict[Hypothesis, bool] = {}
        self._vocabulary = problem.vocabulary()
        self._lost: Game | None = None
        self._refusals = 0
        self._stage = "learning"
        self._require(problem.evidence.windows[0])

    def up_to(self, max_rank: int | None) -> Iterator[Candidate]:
        """The candidates not yet handed out, as far as this rank."""
        while True:
            if self._stage == "learning" and self._refusals >= _REFUSALS_BEFORE_NARROWEST:
                self._stage = "bounded"
                self._rule_out_exceptions()
            if self._refusals >= _MOST_REFUSALS or self._problem.spent(0.5):
                self._space.give_up_exceptions()
            parts = self._space.propose(max_rank)
            if self._stage != "stopped" and not self._space.with_exceptions:
                self._stage = "stopped"
                if max_rank is None:
                    yield from self._pared_down()
                    continue
            if parts is None:
                return
            if self._learned_against(parts):
                continue
            if candidate := self._examine(parts):
                yield candidate

    def _examine(self, parts: Hypothesis) -> Candidate | None:
        problem = self._problem
        candidate = Candidate(parts, problem.edited(parts))
        refused = problem.evidence.refused_by(candidate.spec.kernel)
        if refused is not None and self._require(refused):
            return None
        disguise = problem.disguised_deletion(parts)
        self._space.reject(disguise or parts)
        meaning = tuple(problem.realizability.meaning(candidate.spec, name) for name in candidate.names)
        if refused is None and (disguise is None and meaning not in self._tried):
            self._tried.add(meaning)
            logger.info("trying an edit to %s", ", ".join(candidate.names))
            spec = without(candidate.spec, self._ignored)
            verdict = problem.realizability.verdict(spec)
            if verdict == "won":
                return candidate
            self.closest = self.closest or spec
            if len(self._tried) == 1 and verdict in ("shield", "forced"):
                self.likeliest = candidate
            if verdict in ("shield", "forced") and all(isinstance(part, Exemption) for part in parts):
                self._lost = problem.realizability.solution(spec.kernel, verdict).game
            if self._stage != "learning" and len(self._sites) > 1:
                self._blame(parts)
        self._refusals += 1
        return None

    def _require(self, window: Window) -> bool:
        """Make the window an example, unless it is one. Most never become one: the same edit admits them."""
        if any(window is known for known in self._windows):
            return False
        self._windows.append(window)
        self._losing.clear()
        failures = self._problem.evidence.failures(window)
        self._sites.update(dict.fromkeys(failure.site for failure in failures))
        self._space.require([failures], f"step {window.step} of a trace must be admitted")
        return True

    def _require_many(self) -> None:
        for window in self._problem.evidence.windows[:_MOST_EXAMPLES]:
            self._require(window)

    def _learned_against(self, parts: Hypothesis) -> bool:
        """Make the last lost game an example, and say if that refutes `parts`.

        A counter-strategy costs several solves, so it waits until there is a next exception to refute.
        """
        if self._lost is None or not any(isinstance(part, Exemption) for part in parts):
            return False
        steps, self._lost = strategy_steps(self._problem.reader, self._lost, self._sites), None
        if not steps:
            return False
        self._space.forbid(steps, "a counter-strategy must be excluded")
        return all(self._space.excuses(parts, step) for step in steps)

    def _rule_out_exceptions(self) -> None:
        """If even admitting only the steps seen is too much, so is every exception and every widening."""
        self._require_many()
        if self._loses_narrowed(frozenset()):
            self.closest = self._narrowed(frozenset())
            self._forbid(frozenset(), "the steps seen defeat the system")

    def _blame(self, parts: Hypothesis) -> None:
        """Find the sites whose parts lose even with the narrowest edits elsewhere, to spare each pairing."""

        def at(sites: Collection[Site]) -> Hypothesis:
            return frozenset(part for part in parts if part.site in sites)

        sites = list(self._sites)
        culprits = [[site] for site in sites if self._loses_narrowed(at([site]))]
        if not culprits and len(sites) > 2 and self._loses_narrowed(parts):
            culprits = [minimal_subset(sites, lambda some: self._loses_narrowed(at(some)))]
        for some in culprits:
            names = ", ".join(sorted({site.constraint.name for site in some}))
            self._forbid(at(some), f"this edit to {names} loses whatever is done elsewhere")
        if culprits and not any(isinstance(part, Response) for part in at(culprits[0])):
            self._lost = self._problem.realizability.solution(
                self._narrowed(at(culprits[0])).kernel, "forced"
            ).game

    def _narrowed(self, parts: Hypothesis) -> Specification:
        """With these parts at their sites, and at the others only the steps seen."""
        edited = {part.site for part in parts}
        others = _clauses([fact for fact in self._facts() if fact[0].site not in edited])
        return without(self._problem.edited(parts | others), self._ignored)

    def _loses_narrowed(self, parts: Hypothesis) -> bool:
        if parts not in self._losing:
            self._losing[parts] = not self._problem.realizability.wins(self._narrowed(parts).kernel, "forced")
        return self._losing[parts]

    def _forbid(self, parts: Hypothesis, meaning: str) -> None:
        """Rule out whatever admits as much as `_narrowed(parts)`."""
        edited = {part.site for part in parts}
        steps = [_Admitted(site) for site in self._sites if site not in edited]
        for part in parts:
            truths: tuple[Expr, ...] = ()
            if isinstance(part, Exemption):
                truths = tuple(condition.expr for condition in part.conditions)
            elif isinstance(part, Widening):
                truths = (widen(self._problem.reader, part.site, part.shifts),)
            steps.append(_Admitted(part.site, truths, passing=isinstance(part, Response)))
        self._space.forbid(steps, meaning)

    def _pared_down(self) -> Iterator[Candidate]:
        """When the search for a shortest exception gives up, a minimal one: found in few steps, if longer."""

        def wins(facts: list[tuple[FailedInstance, Condition]]) -> bool:
            covered = {failure for failure, _ in facts} == {failure for failure, _ in every}
            late = len(facts) < len(every) and self._problem.spent(0.75)
            spec = self._admitting(facts) if covered and not late else None
            return spec is not None and self._problem.realizability.verdict(spec) == "won"

        self._require_many()
        every = sorted(self._facts(), key=lambda fact: (fact[1].rank, fact[1].preference))
        if wins(every):
            parts = _clauses(minimal_subset(every, wins))
            yield Candidate(parts, self._problem.edited(parts))

    def _facts(self) -> list[tuple[FailedInstance, Condition]]:
        failures = [
            failure for window in self._windows for failure in self._problem.evidence.failures(window)
        ]
        return [
            (failure, condition) for failure in failures for condition in self._vocabulary.true_at(failure)
        ]

    def _admitting(self, facts: list[tuple[FailedInstance, Condition]]) -> Specification | None:
        spec = without(self._problem.edited(_clauses(facts)), self._ignored)
        return spec if self._problem.evidence.refused_by(spec.kernel) is None else None


def _clauses(facts: list[tuple[FailedInstance, Condition]]) -> Hypothesis:
    """For each failure, the exception made of its conditions."""
    conditions: dict[FailedInstance, set[Condition]] = {}
    for failure, condition in facts:
        conditions.setdefault(failure, set()).add(condition)
    return frozenset(Exemption(failure.site, frozenset(own)) for failure, own in conditions.items())
