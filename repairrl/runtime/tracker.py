"""What a shield allows when the true state is one of a set. It holds no episode."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from repairrl.runtime.actions import ActionSet
from repairrl.runtime.checker import Finding
from repairrl.runtime.corridors import Corridors
from repairrl.runtime.decision import Decision, with_details
from repairrl.runtime.diagrams import ANY, NONE, Choices
from repairrl.runtime.estimator import Estimate, Estimator, StateSet
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.intervals import Intervals
from repairrl.runtime.memo import remember

if TYPE_CHECKING:
    from repairrl.runtime.strategy import Strategy

Answers = Sequence[tuple[int, ActionSet]]
"""Each step of a set, with what the shield would allow if it knew that to be the true one."""


class Tracker:
    """An action is allowed if it is from every state. If there is none, the likelier states come first."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._diagrams = strategy, strategy.diagrams
        tables = strategy.tables
        self.estimator = Estimator(strategy.checker, tables.monitor.sensors, strategy.judges, acts=True)
        self.reader, self._layout = self.estimator.reader, strategy.checker.layout
        self._erring = self._layout.mask(sensor.name for sensor in tables.monitor.sensors)
        self._answers: dict[int, tuple[int, ActionSet]] = {}
        self._outputs: dict[Choices, Choices] = {}
        self._shared: dict[tuple[Choices, bool], ActionSet] = {}
        is_promised = not tables.uniform and not strategy.best_effort
        self.looks_ahead = bool(self.reader.noisy) and is_promised
        axis = None if isinstance(strategy.filter, FilterWithMemory) else self.estimator.sole_axis()
        self.intervals = axis and Intervals(self, axis)

    @cached_property
    def corridors(self) -> Corridors:
        return Corridors(self, self._strategy)

    def answers(self, states: StateSet) -> Answers:
        """Under a filter with no memory."""
        if (known := states.notes.get("answers")) is None:
            # A lawful step with the same key must not stand in for one that is not.
            get, pairs = (self._answers if states.lawful else {}).get, states.acting.items()
            known = [get(key) or self.answer(key, step, states.lawful) for key, step in pairs]
            states.notes["answers"] = known
        return known

    def answer(self, key: int, step: int, lawful: bool = True) -> tuple[int, ActionSet]:
        """A lawful step's answer serves every step with the same key in a set."""
        found = step, self._strategy.decide(step)
        return remember(self._answers, key, found) if lawful else found

    def decide(self, estimate: Estimate) -> ActionSet:
        """Under a filter with no memory."""
        states = estimate.states
        if estimate.unread:
            return self.joined(estimate, self.answers(states))
        if (known := states.notes.get("decided")) is None:
            known = states.notes["decided"] = self.joined(estimate, self.answers(states))
        return known

    def observe_each(self, estimate: Estimate, steps: int, memory: Any) -> tuple[Answers, list[Any], Any]:
        """Under a filter with a memory: the answers, their verdicts and pending values, and some details."""
        own, every = self._strategy.filter, [*estimate.states.acting.values()]
        assert isinstance(own, FilterWithMemory)
        seen = [own.observe(step, steps, memory) for step in every]
        answers = [
            (step, self._strategy.answer(step, each[0])) for step, each in zip(every, seen, strict=True)
        ]
        return answers, [each[:2] for each in seen], own.worst([each[2] for each in seen])

    def common(self, answers: Iterable[ActionSet]) -> tuple[Choices, bool]:
        """The outputs that all these answers allow, and whether all are winning."""
        distinct = set(answers)
        choices = reduce(self._diagrams.both, (self.outputs(each.choices) for each in distinct), ANY)
        return choices, choices is not NONE and all(each.decision.in_winning_region for each in distinct)

    def joined(self, estimate: Estimate, answers: Answers) -> ActionSet:
        choices, winning = (NONE, False) if estimate.is_lost else self.common(each for _, each in answers)
        if winning and self.looks_ahead:
            ahead = self.corridors.allowed(estimate.states, choices)
            choices, winning = (choices, False) if ahead is NONE else (ahead, True)
        if choices is NONE and not estimate.missing and not estimate.is_lost:
            choices = self._likeliest_first(estimate, answers)
        decision = with_details(self.shared(choices, winning).decision, self._details(estimate))
        return ActionSet(self._strategy.outputs, decision, choices, NONE, ())

    def shared(self, choices: Choices, winning: bool) -> ActionSet:
        """The answer with these choices, and no details."""
        if (allowed := self._shared.get((choices, winning))) is None:
            outputs, stuck = self._strategy.outputs, choices is NONE
            decision = Decision(outputs.mask(choices), winning, not winning and not stuck, stuck)
            allowed = remember(
                self._shared, (choices, winning), ActionSet(outputs, decision, choices, NONE, ())
            )
        return allowed

    def _details(self, estimate: Estimate) -> dict[str, Any]:
        reader, fields = self.reader, self._erring | estimate.unread
        hull = reader.hull([0, sum(a.top << a.offset for a in reader.axes)]) if estimate.is_lost else None
        details: dict[str, Any] = {"bounds": reader.bounds(hull or estimate.states.hull, fields)}
        if not estimate.unread:
            return details
        for name, bits in (
            ("missing", estimate.missing),
            ("stuck", estimate.stuck),
            ("outliers", estimate.wild),
        ):
            details |= {name: reader.names(bits)} if bits else {}
        return details

    def outputs(self, choices: Choices) -> Choices:
        """The choices without the hidden variables, which each state sets for itself."""
        if not self._strategy.hidden:
            return choices
        known = self._outputs.get(choices)
        return known or remember(
            self._outputs, choices, self._diagrams.project(choices, self._strategy.outputs.bits.__and__)
        )

    def ranked(self, estimate: Estimate, answers: Answers) -> Answers:
        """The likeliest first. Ties go by a step's key, as the rest of it depends on what was cached."""
        likely = self.reader.middle(estimate.states.acting) if estimate.likely is None else estimate.likely
        distance, kept = self.reader.distance, self.estimator.kept
        return sorted(answers, key=lambda pair: (distance(pair[0], likely), pair[0] & kept))

    def _likeliest_first(self, estimate: Estimate, answers: Answers) -> Choices:
        choices = NONE
        for allowed in dict.fromkeys(allowed for _, allowed in self.ranked(estimate, answers)):
            narrowed = self._diagrams.both(ANY if choices is NONE else choices, self.outputs(allowed.choices))
            choices = choices if narrowed is NONE else narrowed
        return choices

    def pursuing(self, allowed: ActionSet, towards: ActionSet) -> ActionSet:
        """The set, narrowed to the way that one state would take to a goal, if that leaves a choice."""
        choices = self._diagrams.both(allowed.choices, self.outputs(towards.choices))
        if choices is NONE or towards.decision.pursuing is None:
            return allowed
        mask, goal = self._strategy.outputs.mask(choices), towards.decision.pursuing
        return replace(allowed, choices=choices, decision=replace(allowed.decision, mask=mask, pursuing=goal))

    def complete(self, answers: Answers, code: int, urgent: tuple[int, ...]) -> tuple[list[int], bool]:
        """Each state with these outputs and its hidden variables, and whether one of them breaks nothing."""
        everything, choose, states, is_clean = self._layout.everything, self._strategy.choose, [], False
        for step, allowed in answers:
            if (chosen := allowed.settled.get(code)) is None:
                chosen, compliant = choose(allowed, step | code, urgent)
                is_clean |= compliant
            else:
                is_clean = True
            states.append(step & everything | chosen)
        return states, is_clean

    def befores(self, states: Iterable[int]) -> frozenset[int]:
        return frozenset(state << self._layout.width for state in states)


def in_all(cases: Iterable[Any], findings: Callable[[Any], Sequence[Finding]]) -> list[Finding]:
    """The findings of the first case that every other case has too."""
    common: list[Finding] | None = None
    for case in cases:
        found = findings(case)
        names = {finding.check.name for finding in found}
        if not (common := [*found] if common is None else [f for f in common if f.check.name in names]):
            break
    return common or []
