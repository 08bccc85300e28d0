"""The plays and steps that break one guarantee: the examples from which its weakening is learnt."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from repairrl.game.explain.counter import counter_strategy
from repairrl.game.game import alive_states, needed, rules
from repairrl.game.plays import Play
from repairrl.game.reach import Graph, rings
from repairrl.game.solver import Solution, ranks, solve
from repairrl.repair.edits.sites import FailedInstance, SiteReader
from repairrl.repair.realizability import Reading, Realizability
from repairrl.spec import Specification
from repairrl.spec.kernel import Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State

_MOST_STEPS = 24
_ANSWERS_PER_STEP = 4


class CounterPlay:
    """A lost game that would be won without `guarantee`.

    The system of the play does its best: it never gives up the other guarantees, and heads for this one's
    goal. So whatever goes wrong in the play is this guarantee's doing.
    """

    def __init__(
        self, realizability: Realizability, spec: Specification, guarantee: str, reading: Reading
    ) -> None:
        arena = self._arena = realizability.arena
        self._name = guarantee
        self._formulas = [formula for formula in spec.kernel.guarantees if formula.name == guarantee]
        self._helpers = needed(spec.kernel, self._formulas)
        rest = realizability.solution(spec.kernel.without([guarantee]), reading)
        self._rest, self._safe = rest.game, rest.region
        game = realizability.solution(spec.kernel, reading).game
        self._game = replace(
            game,
            sys_initial=game.sys_initial & self._safe,
            sys_steps=(*game.sys_steps, arena.prime(self._safe)),
            legal=game.legal & self._safe,
        )
        self.play: Play = counter_strategy(self._game).play(
            self._approach(realizability.solution(realizability.original.kernel, reading))
        )

    def excusable(self, reader: SiteReader) -> list[list[FailedInstance]]:
        """Sets of failures of the guarantee as first written. Excusing any one set would undo this play."""
        play = self.play
        sites = reader.sites(self._name)
        if sites[0].kind == "goal":
            goal, cycle = sites[0], range(play.loop or 0, len(play.states))
            states = [*play.states, *play.states[cycle.start :][:1]]
            instances = (
                [FailedInstance(reader, goal, bindings, states, t) for t in cycle]
                for bindings in reader.instances(goal.binders)
            )
            starved = (steps for steps in instances if not any(step.satisfies(goal.expr) for step in steps))
            return [[failure] for steps in starved for failure in steps[:: 1 + len(steps) // _MOST_STEPS]]
        options = (
            [
                f
                for at in range(max(0, t - 1), t + 1)
                for f in reader.failures(self._name, states, at, first=t == 0)
            ]
            for t, states in self._forbidden_answers()
        )
        return [option for option in options if option]

    def _forbidden_answers(self) -> Iterator[tuple[int, list[State]]]:
        """The play up to some step, where the system now gives an answer that only this guarantee forbids."""
        play = self.play
        if play.stuck_on is None:
            turns = list(enumerate([*play.states, play.states[play.loop or 0]]))
            turns = turns[:1] + turns[1:][-_MOST_STEPS:]
        else:
            turns = [(len(play.states), {**(play.states[-1] if play.states else {}), **play.stuck_on})]
        for t, actual in turns:
            answers = self._answers(
                play.states[t - 1] if t else None, {n: actual[n] for n in self._game.inputs}
            )
            for _ in range(_ANSWERS_PER_STEP):
                if answers == self._arena.false:
                    break
                answer = self._arena.pick(answers, self._game.names, near=actual)
                answers &= ~self._arena.cube(answer)
                yield t, [*play.states[:t], answer]

    def _answers(self, state: State | None, inputs: State) -> Bdd:
        arena = self._arena
        keeps = arena.all(rules(arena, self._formulas, "state", "invariant"))
        if state is None:
            keeps &= arena.all(rules(arena, self._formulas, "initial"))
            answers = arena.all([self._rest.sys_initial, *rules(arena, self._helpers, "initial"), ~keeps])
        else:
            kept = arena.all([keeps, arena.prime(keeps), *rules(arena, self._formulas, "step")])
            steps = (*self._rest.sys_steps, *rules(arena, self._helpers, "step"), ~kept)
            answers = arena.unprime(arena.all(arena.restrict(step, state) for step in steps))
        return answers & self._safe & arena.cube(inputs) & arena.domain(self._game.names)

    def _approach(self, original: Solution) -> list[Bdd]:
        """Where the system would like to be, best first: as near to the goal as it can always come back to.

        There it tries what used to reach the goal, so the environment must break an assumption to stop it.
        """
        arena, game = self._arena, self._game
        goals = rules(arena, self._formulas, "justice")
        if not goals:
            return []
        goal = next((g for g in goals[:-1] if not solve(replace(game, sys_goals=(g,))).realizable), goals[-1])
        reckless = Graph(arena, game.names, (*game.env_steps, *rules(arena, self._helpers, "step")))
        nearness = [layer & game.legal for layer in rings(goal, reckless.predecessors)]

        @cache
        def returning(distance: int) -> Solution:
            return solve(replace(game, env_goals=(arena.true,), sys_goals=(nearness[distance],)))

        distance = bisect_left(range(len(nearness) - 1), True, key=lambda d: returning(d).realizable)
        way = ranks(returning(distance).game, returning(distance).region)[0]
        former = ranks(replace(original.game, sys_goals=(goal,)), original.region)[0]
        return [
            *nearness[:distance],
            *(nearness[distance] & rank.y for rank in former),
            *(rank.y for rank in way),
        ]


def binds(arena: Arena, kernel: Kernel, guarantee: str) -> bool:
    """Whether the guarantee still asks for anything: if not, it has been given up, whatever its text says.

    It must be possible to break it, or to miss its goal, after steps that kept all the other formulas. An
    episode's first step counts only for an initial guarantee, since `PREV` is false there for no reason.
    """
    arena.declare(kernel.variables)
    own = [formula for formula in kernel.guarantees if formula.name == guarantee]
    others = [formula for formula in kernel.guarantees if formula.name != guarantee]
    given = [*kernel.assumptions, *kernel.auxiliaries]
    names = [variable.name for variable in kernel.variables]
    alive = alive_states(arena, kernel) & arena.all(rules(arena, given, "state", "invariant"))
    start = alive & arena.all(rules(arena, given, "initial"))
    if start & ~arena.all(rules(arena, own, "initial")) != arena.false:
        return True
    steps = rules(arena, given, "step")
    free, keeping = Graph(arena, names, steps), Graph(arena, names, [*steps, *rules(arena, others, "step")])
    breaking = Graph(arena, names, [*steps, ~arena.all(rules(arena, own, "step"))]).predecessors(alive)
    missed = alive & ~arena.all(rules(arena, own, "state", "invariant", "justice"))
    kept = alive & arena.all(rules(arena, others, "state", "invariant"))
    seen = frontier = start & kept & arena.all(rules(arena, others, "initial"))
    while frontier != arena.false:
        if free.successors(frontier) & (missed | breaking) != arena.false:
            return True
        frontier = keeping.successors(frontier) & kept & ~seen
        seen |= frontier
    return False


class BreakingSteps:
    """The states and steps of all traces that meet the assumptions, whatever the system does."""

    def __init__(self, arena: Arena, kernel: Kernel, guarantee: str) -> None:
        kernel = kernel.without([g.name for g in kernel.guarantees if g.name != guarantee])
        arena.declare(kernel.variables)
        self._arena, self._formulas = arena, kernel.guarantees
        self._names = [variable.name for variable in kernel.variables]
        given = [*kernel.assumptions, *needed(kernel, kernel.formulas)]
        self._within = alive_states(arena, kernel) & arena.all(rules(arena, given, "state", "invariant"))
        self._steps = rules(arena, given, "step")
        self._graph = Graph(arena, self._names, self._steps)
        self._start = self._within & arena.all(rules(arena, given, "initial"))
        self._reached = self._graph.reachable(self._start, self._within)

    def breaking(self, near: Sequence[State]) -> tuple[list[State], int] | None:
        """A few steps of a trace, and the place among them where the guarantee is false.

        Where they can, the states before, at and after that place take their values from the three of `near`.
        """
        arena = self._arena
        before, here, after = near or ({}, {}, {})

        def broken(*kinds: str) -> Bdd:
            return arena.any(~arena.rule(r) for f in self._formulas for r in f.rules if r.kind in kinds)

        if (starts := self._start & broken("initial")) != arena.false:
            return [arena.pick(starts, self._names, near=here)], 0
        steps = broken("step")
        bad_steps = Graph(arena, self._names, (*self._steps, steps))
        sources = broken("state", "invariant", "justice") | bad_steps.predecessors(self._within)
        if (sources := sources & self._reached) == arena.false:
            return None
        state = arena.pick(sources, self._names, near=here)
        states: list[State] = [state]
        if (later := self._graph.successors(arena.cube(state) & steps) & self._within) != arena.false:
            states.append(arena.pick(later, self._names, near=after))
        if (earlier := self._graph.predecessors(arena.cube(state)) & self._reached) == arena.false:
            return states, 0
        return [arena.pick(earlier, self._names, near=before), *states], 1
