"""How the environment defeats one guarantee: a play, and the ways out that it offers the learner."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from repairrl.game.explain.counter import counter_strategy
from repairrl.game.game import needed, rules
from repairrl.game.plays import Play
from repairrl.game.reach import Graph
from repairrl.game.solver import Solution, ranks, solve
from repairrl.repair.edits.sites import FailedInstance, Reader
from repairrl.repair.realizability import Reading, Realizability
from repairrl.spec import Specification
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State

_MOST_STEPS = 24
_ANSWERS_PER_STEP = 4


class Defeat:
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

    def ways_out(self, reader: Reader) -> list[list[FailedInstance]]:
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
        nearness = [layer & game.legal for layer in _rings(goal, reckless.predecessors)]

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


def _rings(centre: Bdd, around: Callable[[Bdd], Bdd]) -> list[Bdd]:
    rings = [centre]
    while (wider := rings[-1] | around(rings[-1])) != rings[-1]:
        rings.append(wider)
    return rings
