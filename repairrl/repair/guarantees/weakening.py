"""Weakening one guarantee as little as it can be, with the environment's winning plays as the examples."""

from __future__ import annotations

import logging
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial

from repairrl.game.game import needed, rules
from repairrl.game.plays import Play
from repairrl.game.reach import Graph
from repairrl.game.solver import solve
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.parts import (
    BoundWidening,
    Deletion,
    Exemption,
    Hypothesis,
    WholeEdit,
    apply,
    weakened,
)
from repairrl.repair.edits.sites import FailedInstance, Site
from repairrl.repair.edits.widening import Shift, comparisons
from repairrl.repair.guarantees.plays import BreakingSteps, CounterPlay, binds
from repairrl.repair.guarantees.space import CONDITIONS_IN_A_RESPONSE, GuaranteeSpace
from repairrl.repair.problem import Budget, RepairProblem, without
from repairrl.repair.realizability import Standing
from repairrl.spec import Specification
from repairrl.spec.syntax.nodes import Binary, Constraint, Op, Temporal
from repairrl.spec.syntax.tree import walk
from repairrl.variables import State

logger = logging.getLogger(__name__)

_MOST_BITS_FOR_A_PLAY = 12
"""In a larger game, a play against a goal is long and slow, so it is worked out only for the learner."""


class Severity(IntEnum):
    HARMLESS = 0
    """The edit changes nothing on traces that meet the original assumptions."""
    WIDENED = 1
    EXCEPTED = 2
    POSTPONED = 3
    DELETED = 4


@dataclass(frozen=True, slots=True)
class Weakening:
    """`constraint` is the new guarantee, if any is left. `play` defeats the old one.

    A `provisional` one sets the guarantee aside before any narrower edit has been tried.
    """

    name: str
    constraint: Constraint | None
    severity: Severity
    play: Play | None
    provisional: bool = False


class Weakener:
    """Finds the edit to guarantee `name` that wins `spec`, which is lost with it and won without it."""

    def __init__(self, problem: RepairProblem, spec: Specification, name: str, *, thorough: bool) -> None:
        self._problem, self._spec, self._name = problem, spec, name
        self._verdict = partial(problem.realizability.verdict, thorough=thorough)
        self._is_goal = problem.reader.sites(name)[0].kind == "goal"
        self._examples: list[list[list[FailedInstance]]] = []

    def weaken(self) -> Weakening:
        logger.info("weakening %s", self._name)
        verdict = self._verdict(self._spec)
        if verdict == "won":
            return Weakening(self._name, self._spec.constraint(self._name), Severity.HARMLESS, None)
        hopeful = not self._is_goal or self._may_be_harmless(verdict)
        instances = bool(self._problem.reader.sites(self._name)[0].binders)
        small = sum(variable.bits for variable in self._spec.variables) <= _MOST_BITS_FOR_A_PLAY
        counter = self._counter_play(self._spec, verdict) if hopeful or instances or small else None
        play = counter.play if counter else None
        if counter and (hopeful or instances) and (options := counter.excusable(self._problem.reader)):
            self._examples.append(options)
            if hopeful and (parts := self._learn(self._may_excuse, harmless=True)):
                return Weakening(self._name, self._constraint(parts), Severity.HARMLESS, play)
        # To lose one instance of a goal keeps the others exact, so that comes before moving its limits.
        learned = partial(self._learn, self._may_lose, harmless=False)
        for attempt in (learned, self._nearest_limits) if self._is_goal else (self._nearest_limits, learned):
            parts = attempt()
            if (
                parts
                and (constraint := self._constraint(parts))
                and (self._is_goal or not self._traps(parts))
            ):
                return Weakening(self._name, constraint, _severity(parts), play)
        return Weakening(self._name, None, Severity.DELETED, play)

    def _may_excuse(self, item: Condition | WholeEdit) -> bool:
        return isinstance(item, Condition) and not (self._is_goal and item.time)

    def _may_be_harmless(self, verdict: Standing) -> bool:
        """Whether the goal can be kept if it counts as met wherever the original assumptions never lead."""
        if verdict in ("won", "vacuous"):
            return False
        realizability, kernel = self._problem.realizability, self._spec.kernel
        arena, game = realizability.arena, realizability.solution(kernel, verdict).game
        own = rules(
            arena, [formula for formula in kernel.guarantees if formula.name == self._name], "justice"
        )
        novel = ~self._problem.familiar
        goals = tuple(goal | novel if goal in own else goal for goal in game.sys_goals)
        return novel & game.legal != arena.false and solve(replace(game, sys_goals=goals)).realizable

    def _may_lose(self, item: Condition | WholeEdit) -> bool:
        """An arbitrary condition on a goal only hides that the goal is gone. Its instances may go singly.

        Nor is a safety guarantee excused by its own variables, as in "not dry, unless it was dry".
        """
        if not isinstance(item, Condition):
            return not self._is_goal
        if item.selector or self._is_goal:
            return item.selector
        reader = self._problem.reader
        sites = reader.sites(self._name)
        own = {v.name for site in sites for v in reader.variables(site.formula, site.binders)}
        binders = [binder for site in sites for binder in site.binders]
        return not {variable.name for variable in reader.variables(item.expr, binders)} <= own

    def _traps(self, parts: Hypothesis) -> bool:
        """Whether the weakened guarantee can hold the agent in breach of the original after the drift.

        To give the guarantee up is then better: the shield goes on trying for it.
        """
        problem, arena = self._problem, self._problem.realizability.arena
        kernel = problem.original.kernel
        solution = problem.realizability.winning(problem.edited(parts, self._spec).kernel)
        own = [formula for formula in kernel.guarantees if formula.name == self._name]
        world = [*kernel.assumptions, *needed(kernel, [*kernel.assumptions, *own])]
        names = dict.fromkeys([*solution.game.names, *(variable.name for variable in kernel.variables)])
        graph = Graph(arena, list(names), [*rules(arena, world, "step"), *solution.game.sys_steps])
        back = graph.leading_to(arena.all(rules(arena, own, "state", "invariant")), solution.region)
        return graph.predecessors(solution.region) & solution.region & ~back != arena.false

    def _nearest_limits(self) -> Hypothesis | None:
        """The guarantee with its limits moved as little as will do, if that leaves it asking for anything."""
        limits = {
            site: shifts for site in self._problem.reader.sites(self._name) if (shifts := self._limits(site))
        }

        def within(distance: int) -> Hypothesis:
            return frozenset(
                BoundWidening(site, frozenset(replace(s, amount=distance * int(s.amount)) for s in shifts))
                for site, shifts in limits.items()
            )

        reach = max((shift.comparison.reach for shifts in limits.values() for shift in shifts), default=0)
        distance = bisect_left(range(reach + 1), True, 1, key=lambda distance: self._wins(within(distance)))
        if distance > reach:
            return None
        parts = self._tightened(within(distance), bisect=sum(map(len, limits.values())) > 1)
        return None if self._vacuous(parts) else parts

    def _limits(self, site: Site) -> list[Shift]:
        """A shift by one unit for each way in which a limit can give.

        An equation gives only in a goal that nothing else can meet: to come near serves no request.
        """
        reader = self._problem.reader
        if site.kind == "opaque":
            return []
        nodes = walk(reader.expand(site.expr, next(reader.instances(site.binders))))
        sole = site.kind == "goal" and not site.path
        sole = sole and not any(getattr(node, "op", None) in (Op.OR, Op.IMPLIES) for node in nodes)
        return [
            Shift(comparison, direction, comparison.op is Op.EQ)
            for comparison in comparisons(reader, site)
            if comparison.reach and (sole or comparison.op is not Op.EQ)
            for direction in {Op.EQ: (-1, 1), Op.LT: (1,), Op.LE: (1,)}.get(comparison.op, (-1,))
        ]

    def _wins(self, parts: Hypothesis) -> bool:
        return self._verdict(self._problem.edited(parts, self._spec)) == "won"

    def _learn(self, allows: Callable[[Condition | WholeEdit], bool], *, harmless: bool) -> Hypothesis | None:
        problem, budget = self._problem, Budget(self._problem)
        space = GuaranteeSpace(problem.reader, problem.vocabulary, problem.learn, allows)
        for options in self._examples:
            space.require(options, f"a play must not defeat {self._name}")
        longest = 2 * CONDITIONS_IN_A_RESPONSE * problem.vocabulary.usual_bits if harmless else math.inf
        while True:
            if budget.exhausted():
                if not space.with_exceptions:
                    return None
                space.with_exceptions, budget = False, Budget(problem)
            parts = space.propose(longest)
            if parts is None or self._constraint(parts) is None:
                return parts
            if harmless and (harm := self._harm(parts, space)):
                space.forbid(harm, "this step meets the original assumptions, so it must still be refused")
            elif vacuous := problem.disguised_deletion(parts) or self._vacuous(parts):
                space.reject(vacuous)
            elif self._wins_or_adds_example(parts, space):
                return self._tightened(parts)

    def _wins_or_adds_example(self, parts: Hypothesis, space: GuaranteeSpace) -> bool:
        spec = self._problem.edited(parts, self._spec)
        verdict = self._verdict(spec)
        if verdict == "won":
            return True
        counter = self._counter_play(spec, verdict)
        options = counter.excusable(self._problem.reader) if counter else []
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

    def _counter_play(self, spec: Specification, verdict: Standing) -> CounterPlay | None:
        realizability = self._problem.realizability
        if verdict in ("won", "vacuous") or not realizability.wins(
            spec.kernel.without([self._name]), verdict
        ):
            return None
        return CounterPlay(realizability, spec, self._name, verdict)

    def _harm(self, parts: Hypothesis, space: GuaranteeSpace) -> list[FailedInstance]:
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
        failures = [failure for option in self._examples[-1] for failure in option]
        model = next((failure for failure in failures if space.excuses(parts, failure)), failures[0])
        near: list[State] = [
            model.states[t] if 0 <= t < len(model.states) else {} for t in range(model.t - 1, model.t + 2)
        ]
        found = BreakingSteps(self._problem.realizability.arena, kernel, self._name).breaking(near)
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

    def _tightened(self, parts: Hypothesis, *, bisect: bool = True) -> Hypothesis:
        """Plays may ask for more than is needed: drop the parts and narrow the bounds that can go."""
        for part in sorted(parts, key=lambda part: repr(apply(self._problem.reader, [part]))):
            rest = parts - {part}
            if rest and self._wins(rest):
                parts = rest
            elif bisect and isinstance(part, BoundWidening):
                parts = rest | {_narrowest(part, rest, self._wins)}
        return parts

    def _constraint(self, parts: Hypothesis) -> Constraint | None:
        return apply(self._problem.reader, parts)[self._name]


def _narrowest(
    widening: BoundWidening, rest: Hypothesis, wins: Callable[[Hypothesis], bool]
) -> BoundWidening:
    """Bisect each widened bound."""
    for shift in sorted(widening.shifts, key=lambda shift: (shift.comparison.path, str(shift.amount))):
        if (shift.comparison.op is Op.EQ and not shift.through) or not isinstance(shift.amount, int):
            continue
        others = widening.shifts - {shift}
        if others and wins(rest | {replace(widening, shifts=others)}):
            widening = replace(widening, shifts=others)
            continue
        lost, won = 0, shift.amount
        while abs(won - lost) > 1:
            middle = (won + lost) // 2
            trial = replace(widening, shifts=others | {replace(shift, amount=middle)})
            lost, won, widening = (lost, middle, trial) if wins(rest | {trial}) else (middle, won, widening)
    return widening


def _severity(parts: Hypothesis) -> Severity:
    kinds = {BoundWidening: Severity.WIDENED, Exemption: Severity.EXCEPTED, Deletion: Severity.POSTPONED}
    return max(kinds.get(type(part), Severity.POSTPONED) for part in parts)


def weaken_all(
    problem: RepairProblem, spec: Specification, names: tuple[str, ...], *, thorough: bool
) -> tuple[Specification, tuple[Weakening, ...]]:
    """Start without these guarantees, then bring back as much of each as fits, the most important first."""
    waiting = problem.by_importance(names)
    done = []
    while waiting:
        name = waiting.pop(0)
        weakening = Weakener(problem, without(spec, waiting), name, thorough=thorough).weaken()
        if weakening.constraint != spec.constraint(name):
            spec = spec.edited({name: weakening.constraint})
            done.append(weakening)
    return spec, tuple(done)
