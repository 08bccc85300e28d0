"""What a shield allows on a packed step, and how it sets its hidden variables. Holds no episode."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from repairrl.runtime import registry
from repairrl.runtime.actions import ActionSet, Outputs
from repairrl.runtime.checker import Checker
from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import NONE, Choices, least, only
from repairrl.runtime.filter import Filter
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import Check, Preferences, ShieldData
from repairrl.runtime.tracker import Tracker

RARE_LIMIT = 1 << 12


class Strategy:
    """Joins a method's filter to the formulas, and caches the answers. `known` has those of whole steps."""

    def __init__(self, tables: ShieldData, preferences: Preferences | None = None) -> None:
        self.tables = tables
        self.checker = checker = Checker(tables.monitor, tables)
        self.diagrams, self.free = checker.diagrams, checker.layout.inputs.free
        self._first, self._dynamics = checker.layout.first, checker.dynamics
        self.outputs = Outputs(checker, tables.actions)
        self.codes, self.hidden = self.outputs.codes, self.outputs.hidden
        obeyed = [tables.playable, *checker.rules(checker.definitions)]
        self.keeping = checker.conjunction([*obeyed, *checker.rules(checker.guarantees)], self.free).at
        """The choices that the actions have, and that keep every guarantee on a step."""
        self.obeying = checker.conjunction(obeyed, self.free).at
        """The choices that the actions have, and that keep the definitions of the auxiliary variables."""
        self._compliant = checker.compliant(self.free)
        self.goal_bits = self.diagrams.support(*(goal.met for goal in tables.goals))
        self.known: dict[Hashable, ActionSet] = {}
        self.met: dict[int, int] = {}
        self._alike: dict[Hashable, ActionSet] = {}
        self._shared: dict[tuple[object, ...], ActionSet] = {}
        self._pursuits: dict[tuple[ActionSet, int, int], ActionSet] = {}
        self._choices: dict[tuple[ActionSet, int, tuple[int, ...]], tuple[int, bool]] = {}
        self.best_effort = () if preferences is None else preferences.best_effort
        original = preferences and preferences.original
        self.judges: Sequence[Check] = original.monitor.checks if original else ()
        """The formulas besides its own by which it decides."""
        self.filter: Filter = registry.part(tables.method, "filter")(self, original, self.best_effort)

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self)

    @cached_property
    def reads(self) -> int:
        """The bits of a step, if it is not a first one, on which the answer depends besides the verdicts."""
        return self.checker.later_bits | self.filter.reads

    def decide(self, step: int) -> ActionSet:
        """The answer of a filter with no memory."""
        known = self.known.get(step)
        return known or remember(self.known, step, self.answer(step, self.filter.verdict(step)))

    def answer(self, step: int, verdict: Hashable) -> ActionSet:
        """The answer for a verdict. Its findings include a step that does not fit the dynamics."""
        if step & self._first:
            return self.by_formulas(step, verdict)
        if (reads := self.reads) == -1:
            found = self.by_formulas(step, verdict)
        else:
            key = step & reads, self.verdicts(step, verdict)
            found = self._alike.get(key) or remember(self._alike, key, self.by_formulas(step, verdict))
        if self._dynamics is None or self._dynamics.fits(step):
            return found
        return replace(found, findings=found.findings + self.checker.of_dynamics(step))

    def verdicts(self, step: int, verdict: Hashable) -> Hashable:
        """The verdict, with those of any other filters that the answer depends on."""
        return verdict

    def by_formulas(self, step: int, verdict: Hashable) -> ActionSet:
        """Work out an answer, with the findings of the formulas alone."""
        choices, winning = self.filter.allowed(step, verdict)
        compliant = self.diagrams.both(choices, self._compliant.at(step))
        findings = self.checker.of_formulas(step) if compliant is NONE else ()
        key = (choices, compliant, winning, findings)
        found = self._shared.get(key)
        if found is None:
            stuck = choices is NONE
            decision = Decision(self.outputs.mask(choices), winning, not winning and not stuck, stuck)
            found = ActionSet(self.outputs, decision, choices, compliant, findings)
            remember(self._shared, key, found, RARE_LIMIT)
        return found

    def among(self, step: int, verdict: Hashable, available: Sequence[bool]) -> tuple[bool, ...]:
        """The mask of the best of the available actions that the shield allows when it pursues no goal."""
        playable = self.diagrams.any_of(itertools.compress(self.codes, available), self.outputs.bits)
        best = self.outputs.mask(self._best_of(playable, step, verdict))
        return tuple(map(operator.and_, best, map(bool, available)))

    def _best_of(self, playable: Choices, step: int, verdict: Hashable) -> Choices:
        return self.diagrams.both(self.filter.allowed(step, verdict)[0], playable)

    def careful(self, step: int) -> Choices:
        """The choices that keep each protected guarantee that the inputs have not broken already."""
        diagrams = self.diagrams
        careful = obeying = self.obeying(step)
        for rule in self.checker.rules(check for check in self.checker.guarantees if check.protected):
            if (keeping := diagrams.both(obeying, diagrams.at(rule, step, self.free))) is not NONE:
                careful = diagrams.both(careful, keeping)
        return careful

    def pursue(self, allowed: ActionSet, step: int, index: int) -> ActionSet:
        """The set, narrowed to the choices that come nearest to one goal if it is a winning one."""
        if not allowed.decision.in_winning_region:
            return allowed
        key = (allowed, step & self.checker.layout.everything, index)
        known = self._pursuits.get(key)
        if known is None:
            choices, goal = self.filter.towards(allowed.choices, step, index), self.tables.goals[index]
            decision = replace(allowed.decision, mask=self.outputs.mask(choices), pursuing=goal.name)
            compliant = self.diagrams.both(choices, allowed.compliant)
            narrowed = ActionSet(self.outputs, decision, choices, compliant, allowed.findings)
            known = remember(self._pursuits, key, narrowed, RARE_LIMIT)
        return known

    def choose(self, allowed: ActionSet, step: int, urgent: tuple[int, ...]) -> tuple[int, bool]:
        """A step's outputs with values for its hidden variables, and whether the step then breaks nothing.

        Where several values are as safe, they serve the goals in the order of `urgent`.
        """
        key, diagrams = (allowed, step, urgent), self.diagrams
        known = self._choices.get(key)
        if known is not None:
            return known
        code = step & self.free
        choices = diagrams.fix(allowed.compliant, step, self.hidden)
        compliant = choices is not NONE
        if not compliant:
            choices = self._least_harm(allowed, step)
        elif (single := only(choices, self.hidden)) is not None:
            return remember(allowed.settled, code, code | single, 64), True
        for goal in (self.tables.goals[index] for index in urgent):
            choices = diagrams.prefer(choices, [goal.met], step, self.hidden)
            nearer = diagrams.nearest(choices, goal.ranks, step, self.hidden)
            choices = choices if nearer is NONE else nearer
        return remember(self._choices, key, (code | least(choices), compliant), RARE_LIMIT)

    def _least_harm(self, allowed: ActionSet, step: int) -> Choices:
        choices = self.diagrams.fix(allowed.choices, step, self.hidden)
        if choices is NONE:
            choices = self.checker.valid(self.hidden)
        return self.diagrams.prefer(
            choices, [*self.checker.soft_rules, self.filter.region], step, self.hidden
        )

    def goals_met(self, state: int) -> int:
        """Work out the bits of the goals that a state meets, which `met` lacks."""
        goals = enumerate(self.tables.goals)
        met = sum(1 << index for index, goal in goals if self.diagrams.holds(goal.met, state))
        return remember(self.met, state & self.goal_bits, met)
