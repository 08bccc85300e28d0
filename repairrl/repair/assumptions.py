"""Weakening the assumptions: the learner proposes, and the oracle's counter-strategies refute."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from repairrl.game.cores import minimal_subset
from repairrl.game.game import Game
from repairrl.repair.conditions import Condition
from repairrl.repair.edits import Clause, Hypothesis, Part, Response, rank_of
from repairrl.repair.formulas import is_true
from repairrl.repair.judge import Meaning
from repairrl.repair.sites import Failure, Site
from repairrl.repair.strategy_steps import strategy_steps
from repairrl.repair.workshop import Workshop, without
from repairrl.spec import Specification
from repairrl.spec.syntax import Expr
from repairrl.variables import Window

logger = logging.getLogger(__name__)

_REFUSALS_BEFORE_NARROWEST = 2
_MOST_REFUSALS = 150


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
    """The steps that `part` admits at `site`. Without one, just the step seen, as any exception does."""

    site: Site
    part: Clause | Response | None = None

    @property
    def passing(self) -> bool:
        return isinstance(self.part, Response)

    def satisfies(self, expr: Expr) -> bool:
        if isinstance(self.part, Clause):
            return is_true(expr) or any(expr is condition.expr for condition in self.part.conditions)
        return self.part is None or is_true(expr)


class Candidates:
    """The edits to the assumptions, best first, under which all guarantees but the `ignored` can be kept.

    `closest` is the strongest refuted candidate: when there is no candidate, it shows what conflicts.
    """

    def __init__(self, shop: Workshop, ignored: Collection[str] = ()) -> None:
        self.closest: Specification | None = None
        self._shop, self._ignored = shop, ignored
        self._space = shop.space()
        self._windows: list[Window] = []
        self._sites: dict[Site, None] = {}
        self._tried: set[tuple[Meaning, ...]] = set()
        self._tried_alone: set[Part] = set()
        self._vocabulary = shop.vocabulary()
        self._lost: Game | None = None
        self._refusals = 0
        self._stage = "learning"
        self._require(shop.evidence.windows[0])

    def up_to(self, max_rank: int | None) -> Iterator[Candidate]:
        """The candidates not yet handed out, as far as this rank."""
        while True:
            if self._stage == "learning" and self._refusals >= _REFUSALS_BEFORE_NARROWEST:
                self._stage = "bounded"
                self._rule_out_exceptions()
            if self._stage != "stopped" and (self._refusals >= _MOST_REFUSALS or self._shop.spent(0.5)):
                self._stage = "stopped"
                self._space.give_up_exceptions()
                if max_rank is None:
                    yield from self._pared_down()
            parts = self._space.propose(max_rank)
            if parts is None:
                return
            if self._learned_against(parts):
                continue
            if candidate := self._examine(parts):
                yield candidate

    def _examine(self, parts: Hypothesis) -> Candidate | None:
        shop = self._shop
        candidate = Candidate(parts, shop.edited(parts))
        refused = shop.evidence.refused_by(candidate.spec.kernel)
        if refused is not None and self._require(refused):
            return None
        disguise = shop.disguised_deletion(parts)
        self._space.reject(disguise or parts)
        meaning = tuple(shop.judge.meaning(candidate.spec, name) for name in candidate.names)
        if refused is None and (disguise is None and meaning not in self._tried):
            self._tried.add(meaning)
            logger.info("trying an edit to %s", ", ".join(candidate.names))
            spec = without(candidate.spec, self._ignored)
            verdict = shop.judge.verdict(spec)
            if verdict == "won":
                return candidate
            self.closest = self.closest or spec
            if self._stage == "bounded" and len(self._sites) > 1:
                self._rule_out_alone(parts)
            if verdict in ("shield", "forced") and all(isinstance(part, Clause) for part in parts):
                self._lost = shop.judge.solution(spec.kernel, verdict).game
        self._refusals += 1
        return None

    def _require(self, window: Window) -> bool:
        """Make the window an example, unless it is one. Most never become one: the same edit admits them."""
        if any(window is known for known in self._windows):
            return False
        self._windows.append(window)
        failures = self._shop.evidence.failures(window)
        self._sites.update(dict.fromkeys(failure.site for failure in failures))
        self._space.require([failures], f"step {window.step} of a trace must be admitted")
        return True

    def _learned_against(self, parts: Hypothesis) -> bool:
        """Make the last lost game an example, and say if that refutes `parts`.

        A counter-strategy costs several solves, so it waits until there is a next exception to refute.
        """
        if self._lost is None or not any(isinstance(part, Clause) for part in parts):
            return False
        steps, self._lost = strategy_steps(self._shop.reader, self._lost, self._sites), None
        if not steps:
            return False
        self._space.forbid(steps, "a counter-strategy must be excluded")
        return all(self._space.excuses(parts, step) for step in steps)

    def _rule_out_exceptions(self) -> None:
        """If even admitting only the steps seen is too much, so is every exception and every widening."""
        narrowest = self._admitting(self._facts())
        if narrowest is not None and not self._shop.judge.wins(narrowest.kernel, "forced"):
            self.closest = narrowest
            self._space.forbid([_Admitted(site) for site in self._sites], "the steps seen defeat the system")

    def _rule_out_alone(self, parts: Hypothesis) -> None:
        """Find the parts that lose even with the narrowest edits elsewhere, to spare trying each pairing."""
        for site in self._sites:
            own = [part for part in parts if part.site is site]
            if (
                len(own) == 1
                and isinstance(part := own[0], Clause | Response)
                and part not in self._tried_alone
            ):
                self._tried_alone.add(part)
                others = _clauses([fact for fact in self._facts() if fact[0].site is not site])
                spec = without(self._shop.edited([part, *others]), self._ignored)
                if not self._shop.judge.wins(spec.kernel, "forced"):
                    steps = [_Admitted(other, part if other is site else None) for other in self._sites]
                    self._space.forbid(steps, f"this edit to {site.constraint.name} loses by itself")

    def _pared_down(self) -> Iterator[Candidate]:
        """When the search for a shortest exception gives up, a minimal one: found in few steps, if longer."""

        def wins(facts: list[tuple[Failure, Condition]]) -> bool:
            covered = {failure for failure, _ in facts} == {failure for failure, _ in every}
            spec = self._admitting(facts) if covered else None
            return spec is not None and self._shop.judge.verdict(spec) == "won"

        every = sorted(self._facts(), key=lambda fact: (fact[1].rank, fact[1].preference))
        if wins(every) and wins(few := minimal_subset(every, wins)):
            parts = _clauses(few)
            yield Candidate(parts, self._shop.edited(parts))

    def _facts(self) -> list[tuple[Failure, Condition]]:
        failures = [failure for window in self._windows for failure in self._shop.evidence.failures(window)]
        return [
            (failure, condition) for failure in failures for condition in self._vocabulary.true_at(failure)
        ]

    def _admitting(self, facts: list[tuple[Failure, Condition]]) -> Specification | None:
        spec = without(self._shop.edited(_clauses(facts)), self._ignored)
        return spec if self._shop.evidence.refused_by(spec.kernel) is None else None


def _clauses(facts: list[tuple[Failure, Condition]]) -> Hypothesis:
    """For each failure, the exception made of its conditions."""
    conditions: dict[Failure, set[Condition]] = {}
    for failure, condition in facts:
        conditions.setdefault(failure, set()).add(condition)
    return frozenset(Clause(failure.site, frozenset(own)) for failure, own in conditions.items())
