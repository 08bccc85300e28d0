"""Weakening the assumptions: the learner proposes the cheapest edits, and the solver refutes them."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from repairrl.game.explain.cores import minimal_subset
from repairrl.game.explain.counter import counter_strategy
from repairrl.game.game import Game, needed, rules
from repairrl.game.reach import Graph
from repairrl.repair.assumptions.hypotheses import ScoredEdit, given_exception, site_edits
from repairrl.repair.assumptions.observations import Observations, compiled
from repairrl.repair.assumptions.shapes import ShapeFinder
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.cost import in_units
from repairrl.repair.edits.motion import motions
from repairrl.repair.edits.parts import Deletion, Exemption, Hypothesis
from repairrl.repair.edits.sites import FailedInstance
from repairrl.repair.learning.learner import TooHardError
from repairrl.repair.learning.task import CandidateRule, Example, LearningTask
from repairrl.repair.problem import Budget, RepairProblem, without
from repairrl.repair.realizability import Meaning
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Expr
from repairrl.symbolic.bdd import Bdd

logger = logging.getLogger(__name__)

_Fact = tuple[FailedInstance, Condition]


@dataclass(frozen=True, eq=False)
class Candidate:
    """Weaker assumptions that admit the evidence. `spec` has them and all the original guarantees.

    `extras` gives the reason for each assumption that says that the failures are rare.
    """

    edits: tuple[ScoredEdit, ...]
    spec: Specification
    extras: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def parts(self) -> Hypothesis:
        return parts_of(self.edits)

    @property
    def bits(self) -> float:
        return sum(edit.bits for edit in self.edits)

    @property
    def names(self) -> list[str]:
        return sorted({part.site.constraint.name for part in self.parts})


def parts_of(edits: Iterable[ScoredEdit]) -> Hypothesis:
    return frozenset(part for edit in edits for part in edit.parts)


class EditSpace:
    """The edits that fit the steps seen, and what is known of them whichever guarantees are to be kept."""

    def __init__(self, problem: RepairProblem) -> None:
        self._problem = problem
        self.seen = seen = Observations(problem)
        vocabulary, realizability = problem.vocabulary, problem.realizability
        self.edits = [
            e for site in seen.failing for e in site_edits(seen, vocabulary, site, seen.sample([site]))
        ]
        for motion in motions(problem.reader, seen.failing, realizability.actions):
            self.edits += ShapeFinder(seen, vocabulary, realizability.arena, motion).edits()
        self.unfit: list[tuple[int, ...]] = []
        self._candidates: dict[tuple[int, ...], Candidate | None] = {}
        self._covering = [[n for n, e in enumerate(self.edits) if site in e.sites] for site in seen.failing]

    def task(
        self, most_bits: float, refuted: Sequence[Example], rejected: Sequence[tuple[int, ...]]
    ) -> LearningTask:
        """The task of choosing edits for all the failing sites, without those that cost too much."""
        edits = self.edits
        shares = [min(edits[n].bits / len(edits[n].sites) for n in numbers) for numbers in self._covering]

        def others(edit: ScoredEdit) -> float:
            return sum(
                bits for site, bits in zip(self.seen.failing, shares, strict=True) if site not in edit.sites
            )

        # Narrowing a widening or a shape without evidence is wishful. It is for when nothing else will do.
        wishful = (n for n, edit in enumerate(edits) if edit.bounded and not edit.supported)
        barred = {numbers[0] for numbers in (*self.unfit, *rejected) if len(numbers) == 1}
        barred.update(wishful if most_bits < math.inf else ())
        offered = {
            n for n, edit in enumerate(edits) if n not in barred and edit.bits + others(edit) <= most_bits
        }
        rules = [CandidateRule(n, in_units(edits[n].bits), edits[n].summary) for n in sorted(offered)]

        def narrowed(example: Example) -> Example:
            option = tuple(tuple(n for n in failure if n in offered) for failure in example.options[0])
            return Example(example.positive, (option,), example.meaning)

        seen = Example(True, (tuple(map(tuple, self._covering)),), "every failure seen must be admitted")
        ceiling = sum(rule.cost for rule in rules)
        return LearningTask(
            tuple(rules),
            tuple(map(narrowed, (seen, *refuted))),
            tuple(numbers for numbers in (*self.unfit, *rejected) if offered.issuperset(numbers)),
            ceiling if most_bits == math.inf else min(ceiling, in_units(most_bits)),
        )

    def candidate(self, numbers: tuple[int, ...]) -> Candidate | None:
        """None if these edits refuse a violation after all, or only hide a deletion. They are then unfit."""
        if numbers not in self._candidates:
            problem, edits = self._problem, tuple(self.edits[n] for n in numbers)
            self._candidates[numbers] = None
            if disguised := [(n,) for n in numbers if problem.disguised_deletion(self.edits[n].parts)]:
                self.unfit += disguised
            elif problem.evidence.refused_by((spec := problem.edited(parts_of(edits))).kernel) is None:
                self._candidates[numbers] = Candidate(edits, spec)
            else:
                self.unfit.append(tuple(minimal_subset(numbers, self._refuses)))
        return self._candidates[numbers]

    def _refuses(self, numbers: list[int]) -> bool:
        """Whether these edits refuse a violation even if the other failing sites are deleted."""
        parts = parts_of(self.edits[n] for n in numbers)
        rest = {Deletion(site) for site in self.seen.failing if all(part.site is not site for part in parts)}
        return (
            bool(numbers)
            and self._problem.evidence.refused_by(self._problem.edited(parts | rest).kernel) is not None
        )


class Candidates:
    """The edits to the assumptions, cheapest first, under which all guarantees but the `ignored` can be kept.

    `rescue` may save the cheapest one if it loses. If not, that is `likeliest`. `closest` is the strongest
    refuted candidate: when there is no candidate, it shows what conflicts.
    """

    def __init__(
        self,
        problem: RepairProblem,
        space: EditSpace,
        ignored: Collection[str] = (),
        rescue: Callable[[Candidate], Candidate | None] = lambda _: None,
    ) -> None:
        self.closest: Specification | None = None
        self.likeliest: Candidate | None = None
        self._problem, self._space, self._ignored, self._rescue = problem, space, ignored, rescue
        self._refuted: list[Example] = []
        self._rejected: list[tuple[int, ...]] = []
        self._tried: set[tuple[Meaning, ...]] = set()
        self._unexplained: tuple[tuple[int, ...], Game] | None = None
        self._losses = 0
        self._finished = False

    def next(self, most_bits: float = math.inf) -> Candidate | None:
        """The cheapest candidate that has not been handed out, as far as this cost."""
        problem, budget = self._problem, Budget(self._problem)
        while not self._finished and not budget.exhausted():
            if most_bits == math.inf and self._losses > 1 and self._narrowest_loses:
                break
            task = self._space.task(most_bits, self._refuted, self._rejected)
            try:
                picked = problem.learn(task) if all(task.examples[0].options[0]) else None
            except TooHardError:
                break
            if picked is None:
                break
            task.check(picked)
            if not self._learned_against(picked) and (candidate := self._examine(tuple(sorted(picked)))):
                return candidate
        if most_bits < math.inf or self._finished:
            return None
        self._finished = True
        return self._last_resort()

    def _examine(self, numbers: tuple[int, ...]) -> Candidate | None:
        realizability = self._problem.realizability
        if (candidate := self._space.candidate(numbers)) is None:
            return None
        self._rejected.append(numbers)
        meaning = tuple(realizability.meaning(candidate.spec, name) for name in candidate.names)
        if meaning in self._tried:
            return None
        self._tried.add(meaning)
        logger.info("trying an edit to %s", ", ".join(candidate.names))
        spec = without(candidate.spec, self._ignored)
        verdict = realizability.verdict(spec)
        if verdict == "won":
            return candidate
        if len(self._tried) == 1 and (verdict == "shield" or verdict == "forced"):
            if rescued := self._rescue(candidate):
                return rescued
            self.likeliest = candidate
        self.closest = self.closest or spec
        self._losses += 1
        if verdict == "shield" or verdict == "forced":
            self._unexplained = numbers, realizability.solution(spec.kernel, verdict).game
        return None

    def _learned_against(self, picked: Collection[int]) -> bool:
        """Make an example of the last lost game, and say if that refutes the new proposal.

        An example costs several solves, so it waits until there is a next proposal to refute.
        """
        if self._unexplained is None:
            return False
        (numbers, game), self._unexplained = self._unexplained, None
        if len(numbers) > 1 and self._loses(numbers):
            # More edits only help the environment, so the fewest that lose spare trying every pairing.
            numbers = tuple(minimal_subset(numbers, self._loses)) or numbers
            self._rejected.append(numbers)
            game = self._problem.realizability.solution(self._spec(numbers).kernel, "forced").game
        if example := self._counter_example(numbers, game):
            self._refuted.append(example)
        covered = example and all(not set(picked).isdisjoint(failure) for failure in example.options[0])
        return bool(covered) or set(numbers) <= set(picked)

    def _spec(self, numbers: Sequence[int]) -> Specification:
        return without(self._problem.edited(parts_of(self._space.edits[n] for n in numbers)), self._ignored)

    def _loses(self, numbers: Sequence[int]) -> bool:
        return not self._problem.realizability.wins(self._spec(numbers).kernel, "forced")

    def _counter_example(self, numbers: Sequence[int], game: Game) -> Example | None:
        """The exceptions that excuse every step at which a counter-strategy breaks the original assumptions.

        They leave the environment that strategy. A single play would not prove as much, since the system
        might avoid it.
        """
        edits, arena = self._space.edits, game.arena
        sites = [site for site in self._space.seen.failing if any(site in edits[n].sites for n in numbers)]
        if not all(
            isinstance(part, Exemption) and not part.site.binders for n in numbers for part in edits[n].parts
        ):
            return None
        known: dict[int, Bdd | None] = {}

        def holding(expr: Expr) -> Bdd | None:
            if id(expr) not in known:
                known[id(expr)] = compiled(arena, self._problem.reader.expand(expr), game.names)
            return known[id(expr)]

        def excused(edit: ScoredEdit) -> Bdd:
            if edit.bounded or edit.cause is None:
                return arena.false if edit.bounded else arena.true
            clauses = ([holding(condition.expr) for condition in clause] for clause in edit.cause.clauses)
            return arena.any(arena.all(arena.false if c is None else c for c in clause) for clause in clauses)

        strategy, helpers = counter_strategy(game), needed(game.kernel, game.kernel.assumptions)
        moves = strategy.moves() & arena.domain(game.names)
        starts = strategy.initial & arena.all(rules(arena, helpers, "initial")) & arena.domain(game.names)
        states = starts | Graph(arena, game.names, rules(arena, helpers, "step")).successors(moves)
        failures = []
        for site in sites:
            if (holds := holding(site.formula)) is None:
                return None
            steps = {"initial": starts, "state": states | moves, "step": moves}[site.kind] & ~holds
            if steps != arena.false:
                own = (n for n, edit in enumerate(edits) if edit.sites == {site})
                failures.append(tuple(n for n in own if steps & ~excused(edits[n]) == arena.false))
        return Example(False, (tuple(failures),), "a counter-strategy must be excluded") if failures else None

    @cached_property
    def _facts(self) -> list[_Fact]:
        """Each failure in the violations, with each condition that holds there."""
        evidence, vocabulary = self._problem.evidence, self._problem.vocabulary
        failures = [failure for window in evidence.windows for failure in evidence.failures(window)]
        facts = [(f, c) for f in failures for c in vocabulary.true_at(f, constants=True)]
        return sorted(facts, key=lambda fact: fact[1].bits)

    @cached_property
    def _narrowest_loses(self) -> bool:
        """If even admitting only the steps seen is too much, so is every other edit."""
        spec = without(self._problem.edited(_clauses(self._facts)), self._ignored)
        lost = not self._problem.realizability.wins(spec.kernel, "forced")
        self.closest = spec if lost else self.closest
        return lost

    def _last_resort(self) -> Candidate | None:
        """When no listed edit wins: the narrowest exceptions, pared down for as long as they still win."""
        problem, seen, budget = self._problem, self._space.seen, Budget(self._problem)
        failures = {failure for failure, _ in self._facts}

        def wins(facts: list[_Fact]) -> bool:
            if {failure for failure, _ in facts} != failures or (facts != self._facts and budget.exhausted()):
                return False
            spec = problem.edited(_clauses(facts))
            return problem.wins(spec, self._ignored) and problem.evidence.refused_by(spec.kernel) is None

        if not self._facts or self._narrowest_loses or not wins(self._facts):
            return None
        parts, edits = _clauses(minimal_subset(self._facts, wins)), []
        for site in dict.fromkeys(failure.site for failure, _ in self._facts):
            clauses = [p.conditions for p in parts if p.site is site and isinstance(p, Exemption)]
            edits.append(given_exception(seen, site, clauses))
        return Candidate(tuple(edits), problem.edited(parts))


def _clauses(facts: Iterable[_Fact]) -> Hypothesis:
    """For each failure, the exception made of its conditions."""
    conditions: dict[FailedInstance, set[Condition]] = {}
    for failure, condition in facts:
        conditions.setdefault(failure, set()).add(condition)
    return frozenset(Exemption(failure.site, frozenset(own)) for failure, own in conditions.items())
