"""Weakening one guarantee as little as it can be, with the environment's winning plays as the examples."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from repairrl.game.plays import Play
from repairrl.repair.edits import ranking
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.parts import (
    Deletion,
    Exemption,
    Hypothesis,
    Part,
    WholeEdit,
    Widening,
    apply,
    weakened,
)
from repairrl.repair.edits.sites import FailedInstance
from repairrl.repair.guarantees.counterexamples import Traces, binds
from repairrl.repair.guarantees.defeats import Defeat
from repairrl.repair.learning.space import Space
from repairrl.repair.problem import RepairProblem, without
from repairrl.repair.realizability import Standing
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Binary, Constraint, Op, Temporal
from repairrl.variables import State

logger = logging.getLogger(__name__)

_MOST_ROUNDS = 40
_LONGEST_HARMLESS = 4 * ranking.CONDITION + ranking.OWN_EXCUSE


class Severity(IntEnum):
    HARMLESS = 0
    """The edit changes nothing on traces that meet the original assumptions."""
    WIDENED = 1
    EXCEPTED = 2
    POSTPONED = 3
    DELETED = 4


@dataclass(frozen=True, slots=True)
class Weakening:
    """`constraint` is the new guarantee, if any is left. `play` defeats the old one."""

    name: str
    constraint: Constraint | None
    severity: Severity
    play: Play | None


class Weakener:
    """Finds the edit to guarantee `name` that wins `spec`, which is lost with it and won without it."""

    def __init__(
        self,
        problem: RepairProblem,
        spec: Specification,
        name: str,
        realizability: Callable[[Specification], Standing],
    ) -> None:
        self._problem, self._spec, self._name, self._verdict = problem, spec, name, realizability
        self._is_goal = problem.reader.sites(name)[0].kind == "goal"
        self._examples: list[list[list[FailedInstance]]] = []

    def weaken(self) -> Weakening:
        logger.info("weakening %s", self._name)
        verdict = self._verdict(self._spec)
        if verdict == "won":
            return Weakening(self._name, self._spec.constraint(self._name), Severity.HARMLESS, None)
        defeat = self._defeat(self._spec, verdict)
        play = defeat.play if defeat else None
        if defeat and (options := defeat.ways_out(self._problem.reader)):
            self._examples.append(options)
            if parts := self._learn(self._may_be_harmless, harmless=True):
                return Weakening(self._name, self._constraint(parts), Severity.HARMLESS, play)
            if parts := self._learn(self._may_lose, harmless=False):
                constraint = self._constraint(parts)
                return Weakening(
                    self._name, constraint, _severity(parts) if constraint else Severity.DELETED, play
                )
        return Weakening(self._name, None, Severity.DELETED, play)

    def _may_be_harmless(self, item: Condition | WholeEdit) -> bool:
        return isinstance(item, Condition) and item.rank < ranking.LIFTED

    def _may_lose(self, item: Condition | WholeEdit) -> bool:
        """An arbitrary condition on a goal only hides that the goal is gone. Its instances may go singly."""
        return not self._is_goal or not isinstance(item, Condition) or item.selector

    def _learn(self, allows: Callable[[Condition | WholeEdit], bool], *, harmless: bool) -> Hypothesis | None:
        problem = self._problem
        space = problem.space(allows, self._suspects())
        for options in self._examples:
            space.require(options, f"a play must not defeat {self._name}")
        for rounds in range(2 * _MOST_ROUNDS):
            if rounds == _MOST_ROUNDS or problem.spent(0.7):
                space.give_up_exceptions()
            parts = space.propose(_LONGEST_HARMLESS if harmless else None)
            if parts is None or self._constraint(parts) is None:
                return parts
            if harmless and (harm := self._harm(parts, space)):
                space.forbid(harm, "this step meets the original assumptions, so it must still be refused")
            elif vacuous := problem.disguised_deletion(parts) or self._vacuous(parts):
                space.reject(vacuous)
            elif self._wins_or_teaches(parts, space):
                return self._tightened(parts)
        return None

    def _wins_or_teaches(self, parts: Hypothesis, space: Space) -> bool:
        spec = self._problem.edited(parts, self._spec)
        verdict = self._verdict(spec)
        if verdict == "won":
            return True
        defeat = self._defeat(spec, verdict)
        options = defeat.ways_out(self._problem.reader) if defeat else []
        met = {o[0].bindings for o in options if self._is_goal and space.excuses(parts, o[0])}
        options = [
            o for o in options if o[0].bindings not in met and not all(space.excuses(parts, f) for f in o)
        ]
        if options:
            self._examples.append(options)
            space.require(options, f"a play must not defeat {self._name}")
        else:
            space.reject(parts)
        return False

    def _defeat(self, spec: Specification, verdict: Standing) -> Defeat | None:
        realizability = self._problem.realizability
        if verdict in ("won", "hollow") or not realizability.wins(spec.kernel.without([self._name]), verdict):
            return None
        return Defeat(realizability, spec, self._name, verdict)

    def _harm(self, parts: Hypothesis, space: Space) -> list[FailedInstance]:
        """A step that the original assumptions allow, the old guarantee refuses and the new one does not."""
        reader, old = self._problem.reader, self._problem.original.constraint(self._name)
        sites = reader.sites(self._name)
        if self._is_goal:
            before, after, temporal = sites[0].expr, weakened(reader, sites[0], parts), Temporal.G
        else:
            before, after, temporal = old.body, (self._constraint(parts) or old).body, old.temporal
        unchanged = replace(old, temporal=temporal, body=Binary(Op.IMPLIES, after, before))
        kernel = self._problem.original.edited({self._name: unchanged}).kernel

        # The nearer this step is to one that must be excused, the more idle conditions it rules out.
        model = next(f for option in self._examples[-1] for f in option if space.excuses(parts, f))
        near: list[State] = [
            model.states[t] if 0 <= t < len(model.states) else {} for t in range(model.t - 1, model.t + 2)
        ]
        found = Traces(self._problem.realizability.arena, kernel, self._name).breaking(near)
        if found is None:
            return []
        states, t = found
        if self._is_goal:
            places = (
                FailedInstance(reader, sites[0], b, states, t) for b in reader.instances(sites[0].binders)
            )
            return [place for place in places if not place.satisfies(before) and place.satisfies(after)][:1]
        return reader.failures(self._name, states, t, first=t == 0)

    def _vacuous(self, parts: Hypothesis) -> Hypothesis | None:
        kernel = self._problem.edited(parts, self._spec).kernel
        return None if binds(self._problem.realizability.arena, kernel, self._name) else parts

    def _tightened(self, parts: Hypothesis) -> Hypothesis:
        """Plays may ask for more than is needed: drop the parts and narrow the bounds that can go."""

        def wins(edit: frozenset[Part]) -> bool:
            return self._verdict(self._problem.edited(edit, self._spec)) == "won"

        for part in sorted(parts, key=lambda part: (-part.rank, repr(apply(self._problem.reader, [part])))):
            rest = parts - {part}
            if rest and wins(rest):
                parts = rest
            elif isinstance(part, Widening):
                parts = rest | {_narrowest(part, rest, wins)}
        return parts

    def _constraint(self, parts: Hypothesis) -> Constraint | None:
        return apply(self._problem.reader, parts)[self._name]

    def _suspects(self) -> set[str]:
        """The variables of the assumptions that failed."""
        problem = self._problem
        sites = [failure.site for failure in problem.evidence.failures(problem.evidence.windows[0])]
        known = (site for site in sites if site.kind != "opaque")
        return {
            variable.name
            for site in known
            for variable in problem.reader.variables(site.formula, site.binders)
        }


def _narrowest(widening: Widening, rest: Hypothesis, wins: Callable[[Hypothesis], bool]) -> Widening:
    """Bisect each widened bound."""
    for shift in sorted(widening.shifts, key=lambda shift: shift.comparison.path):
        if shift.comparison.op is Op.EQ or not isinstance(shift.amount, int):
            continue
        others = widening.shifts - {shift}
        lost, won = 0, shift.amount
        while abs(won - lost) > 1:
            middle = (won + lost) // 2
            trial = replace(widening, shifts=others | {replace(shift, amount=middle)})
            lost, won, widening = (lost, middle, trial) if wins(rest | {trial}) else (middle, won, widening)
    return widening


def _severity(parts: Hypothesis) -> Severity:
    kinds = {Widening: Severity.WIDENED, Exemption: Severity.EXCEPTED, Deletion: Severity.POSTPONED}
    return max(kinds.get(type(part), Severity.POSTPONED) for part in parts)


def weaken_all(
    problem: RepairProblem,
    spec: Specification,
    names: tuple[str, ...],
    realizability: Callable[[Specification], Standing],
) -> tuple[Specification, tuple[Weakening, ...]]:
    """Start without these guarantees, then bring back as much of each as fits, the most important first."""
    waiting = sorted(names, key=problem.importance.__getitem__, reverse=True)
    done = []
    while waiting:
        name = waiting.pop(0)
        weakening = Weakener(problem, without(spec, waiting), name, realizability).weaken()
        if weakening.constraint != spec.constraint(name):
            spec = spec.edited({name: weakening.constraint})
            done.append(weakening)
    return spec, tuple(done)
