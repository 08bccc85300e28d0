"""A repair gives up a promise, never the effort: a repaired shield follows the original wherever it may.

The original shield runs beside the repaired one, on the actions that are really taken. Its hidden variables
ride in the high bits of the repaired shield's packed states, so a warm step is one look-up for both.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

from repairrl.runtime.actions import ActionSet
from repairrl.runtime.checker import Finding
from repairrl.runtime.decision import Decision
from repairrl.runtime.diagrams import ANY, NONE, Choices
from repairrl.runtime.filter import Filter, FilterWithMemory
from repairrl.runtime.labels import Transcoder
from repairrl.runtime.memo import remember
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.strategy import RARE_LIMIT, Strategy
from repairrl.runtime.tables import Preferences, ShieldData
from repairrl.variables import State, Window

_MARK = "@"


def _prefix(tables: ShieldData) -> str:
    """What a window puts before the names of this shield's hidden variables while it only advises."""
    return f"{_MARK}{zlib.crc32(tables.specification.encode()):08x}:"


def view_of(window: Window, tables: ShieldData, *, advising: bool = False) -> Window:
    """The window in one shield's own variables, each from the shield that knows it best.

    The same name may stand for another thing in another version, so a value out of range is left out.
    """
    if not window.states:
        return window
    prefix = _prefix(tables)
    variables = {variable.name: variable for variable in tables.monitor.variables}

    def view(state: State) -> State:
        marked = [(key, key[len(prefix) :]) for key in state if key.startswith(_MARK)]
        others = {name: state[key] for key, name in marked}
        own = {name: state[key] for key, name in marked if key.startswith(prefix)}
        merged = {**state, **others, **own} if advising else {**others, **state, **own}
        return {
            name: value
            for name, value in merged.items()
            if name not in variables or variables[name].owner != "aux" or value in variables[name].values
            if not name.startswith(_MARK)
        }

    return Window(window.step, tuple(map(view, window.states)))


class Adviser:
    """A shield that is only consulted. Its hidden variables lie from bit `offset` on in the host's states."""

    def __init__(self, tables: ShieldData, host: Strategy, offset: int) -> None:
        self.strategy = strategy = Strategy(tables)
        if isinstance(strategy.filter, FilterWithMemory):
            strategy.filter = _Silent(strategy, None, ())
        checker, self.offset, self._host = strategy.checker, offset, host
        self.layout = checker.layout
        shared = (*host.checker.layout.inputs.names, *host.outputs.names)
        self.private = [name for name in self.layout.variables if name not in shared]
        self._inward = Transcoder(host.checker.layout, self.layout, shared)
        self._outward = Transcoder(self.layout, host.checker.layout, host.outputs.names)
        self._goals = tuple(index for index, goal in enumerate(tables.goals) if goal.side == "guarantee")
        self._advice: dict[Choices, Choices] = {}
        kept = [*checker.definitions, *checker.guarantees]
        roots = [*checker.rules(kept), *(check.viable for check in kept)]
        self._guarantees = checker.conjunction(roots, strategy.free)

    def state(self, state: int) -> int:
        return self._inward(state) | state >> self.offset & self.strategy.hidden

    def step(self, step: int) -> int:
        host = self._host.checker.layout
        before = (
            self.layout.first if step & host.first else self.state(step >> host.width) << self.layout.width
        )
        return before | self._inward(step)

    @property
    def reads(self) -> int:
        """The bits of the host's steps that its strategy reads."""
        host = self._host.checker.layout
        bits = (1 << place for place in range(host.width + self.offset + self.layout.width))
        return sum(bit for bit in bits if bit != host.first and self.step(bit) & self.strategy.reads)

    def decide(self, step: int) -> ActionSet:
        return self.strategy.decide(self.step(step))

    def allowed(self, step: int) -> Choices:
        """The outputs that it allows. Working out the whole answer would cost several times as much."""
        if self.private:
            return self.advice(self.decide(step).choices)
        step, own = self.step(step), self.strategy.filter
        return self.advice(own.allowed(step, own.verdict(step))[0])

    def advice(self, choices: Choices) -> Choices:
        """The outputs of its choices, as the host's."""
        known = self._advice.get(choices)
        return known or remember(
            self._advice, choices, self._host.diagrams.project(choices, self._outward), RARE_LIMIT
        )

    def keeping(self, name: str, step: int) -> Choices:
        """The outputs with which this step does not break one of its guarantees."""
        strategy, step = self.strategy, self.step(step)
        check = strategy.checker.checks[name]
        roots = (*strategy.checker.rules([check]), check.viable)
        return self.advice(strategy.diagrams.prefer(strategy.obeying(step), roots, step, strategy.free))

    def unbroken(self, step: int) -> Choices:
        """The outputs with which this step need not break any of its guarantees."""
        return self.advice(self._guarantees.at(self.step(step)))

    def breaches(self, step: int, state: int) -> list[Finding]:
        """Its guarantees that the host's step into this completed state breaks."""
        return self.strategy.checker.breaches(self.step(step) | self.state(state))

    def memory(self, allowed: ActionSet, step: int) -> tuple[int, bool]:
        """Its hidden variables after a whole step, and whether the set and the outputs settle them."""
        step = self.step(step)
        chosen = self.strategy.choose(allowed, step, self._goals)[0]
        return (chosen & self.strategy.hidden) << self.offset, step & self.strategy.free in allowed.settled


class _Silent(Filter):
    """Stands in for a filter that cannot advise, since its memory is not kept."""

    def allowed(self, step: int, verdict: None) -> tuple[Choices, bool]:
        return self.strategy.obeying(step), True

    def is_winning(self, state: int, free: int) -> bool:
        return True


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _AdvisedSet(ActionSet):
    """An answer with those of the advisers that have hidden variables."""

    advised: tuple[ActionSet, ...]


class RepairedStrategy(Strategy):
    """Allows a subset of what its own filter allows, and never an empty one."""

    def __init__(self, tables: ShieldData, preferences: Preferences) -> None:
        super().__init__(tables, preferences)
        self._outdated = preferences.outdated
        self.advisers: list[Adviser] = []
        offset = self.checker.layout.width + 1
        for each in (preferences.original, *preferences.keepers.values()):
            self.advisers.append(Adviser(each, self, offset))
            offset += self.advisers[-1].layout.width
        self.original = self.advisers[0]
        self._keepers = dict(zip(preferences.keepers, self.advisers[1:], strict=True))
        self.remembering = [adviser for adviser in self.advisers if adviser.private]
        self._effort_numbers = [
            number
            for number, goal in enumerate(preferences.original.goals)
            if goal.name.partition("#")[0] in self.best_effort
            and not self.original.strategy.filter.no_liveness
        ]
        self.efforts = [preferences.original.goals[number] for number in self._effort_numbers]
        self._advised: dict[tuple[object, ...], ActionSet] = {}
        self._pursued: dict[tuple[int, int | None, int | None], ActionSet] = {}
        self._completed: dict[tuple[ActionSet, int, tuple[int, ...]], tuple[int, bool]] = {}

    @cached_property
    def reads(self) -> int:
        return reduce(
            or_, (each.reads for each in self.advisers), self.checker.later_bits | self.filter.reads
        )

    def verdicts(self, step: int, verdict: Hashable) -> Hashable:
        return verdict, *[each.strategy.filter.verdict(each.step(step)) for each in self.advisers]

    def by_formulas(self, step: int, verdict: Hashable) -> ActionSet:
        return self._advise(super().by_formulas(step, verdict), self.original.allowed(step), step, None)

    def pursue_both(self, step: int, overdue: int | None, effort: int | None) -> ActionSet:
        """The way towards a promised goal and then, if that leaves a choice, towards a given-up one."""
        known = self._pursued.get((step, overdue, effort))
        if known is None:
            own = super().by_formulas(step, self.filter.verdict(step))
            wished, pursuing = self.original.allowed(step), None
            if overdue is not None:
                own = self.pursue(own, step, overdue)
            if effort is not None:
                original, number = self.original, self._effort_numbers[effort]
                towards = original.strategy.pursue(original.decide(step), original.step(step), number)
                if self.diagrams.both(own.choices, original.advice(towards.choices)) is not NONE:
                    wished, pursuing = original.advice(towards.choices), towards.decision.pursuing
            known = self._advise(own, wished, step, pursuing)
            if missed := self.checker.of_dynamics(step):
                known = replace(known, findings=known.findings + missed)
            remember(self._pursued, (step, overdue, effort), known)
        return known

    def efforts_met(self, state: int) -> int:
        """The bits of the `efforts` that a state meets."""
        strategy, state = self.original.strategy, self.original.state(state)
        met = strategy.met.get(state & strategy.goal_bits) or strategy.goals_met(state)
        return sum((met >> number & 1) << place for place, number in enumerate(self._effort_numbers))

    def _best_of(self, playable: Choices, step: int, verdict: Hashable) -> Choices:
        return self._preferred(
            super().by_formulas(step, verdict), self.original.allowed(step), step, playable
        )

    def _preferred(self, own: ActionSet, wished: Choices, step: int, playable: Choices = ANY) -> Choices:
        both = self.diagrams.both
        choices = both(playable, own.choices)
        if isinstance(self.filter, FilterWithMemory) or (
            own.decision.in_winning_region and not self.best_effort
        ):
            return choices
        if own.decision.stuck:  # With no way back of its own, it is no worse off than the original.
            return both(both(playable, self.careful(step)), wished)
        for effort in (*self._safety_efforts(step), ANY if self._outdated else wished):
            choices = choices if (narrowed := both(choices, effort)) is NONE else narrowed
        return choices

    def _advise(self, own: ActionSet, wished: Choices, step: int, pursuing: str | None) -> ActionSet:
        choices = self._preferred(own, wished, step)
        advised = tuple([adviser.decide(step) for adviser in self.remembering])
        pursuing = own.decision.pursuing or pursuing
        # A set remembers the outputs that break nothing, so it can only serve steps that agree on those.
        key = (own, choices, advised, pursuing, self.best_effort and self.original.unbroken(step))
        known = self._advised.get(key)
        if known is None:
            stuck, winning = choices is NONE, own.decision.in_winning_region
            decision = Decision(
                self.outputs.mask(choices), winning, not winning and not stuck, stuck, pursuing=pursuing
            )
            compliant = self.diagrams.both(choices, own.compliant)
            known = _AdvisedSet(self.outputs, decision, choices, compliant, own.findings, advised=advised)
            remember(self._advised, key, known, RARE_LIMIT)
        return known

    def _safety_efforts(self, step: int) -> Iterator[Choices]:
        """For each given-up guarantee in turn: keep it on this step, and then keep it within reach."""
        for name in self.best_effort:
            yield self.original.keeping(name, step)
            if keeper := self._keepers.get(name):
                yield keeper.allowed(step)

    def choose(self, allowed: ActionSet, step: int, urgent: tuple[int, ...]) -> tuple[int, bool]:
        """The advisers' hidden variables come with the result, above the bits of a state."""
        known = self._completed.get((allowed, step, urgent))
        if known is None:
            assert isinstance(allowed, _AdvisedSet)
            chosen, compliant = super().choose(allowed, step, urgent)
            settled = allowed.settled.pop(step & self.free, None) is not None
            for adviser, advised in zip(self.remembering, allowed.advised, strict=True):
                memory, also_settled = adviser.memory(advised, step)
                chosen, settled = chosen | memory, settled and also_settled
            if self.best_effort and self.original.breaches(
                step, step & self.checker.layout.everything | chosen
            ):
                settled = compliant = False
            if settled:
                return remember(allowed.settled, step & self.free, chosen, 64), compliant
            known = remember(self._completed, (allowed, step, urgent), (chosen, compliant))
        return known

    def with_memory(self, states: Sequence[int | None], window: Window) -> tuple[int | None, ...]:
        """The window's packed states with the advisers' hidden variables."""
        for adviser in self.remembering:
            strategy = adviser.strategy
            theirs = packed_states(strategy.checker, view_of(window, strategy.tables, advising=True))
            states = [
                None if ours is None or their is None else ours | (their & strategy.hidden) << adviser.offset
                for ours, their in zip(states, theirs, strict=True)
            ]
        return tuple(states)

    def with_views(self, window: Window, states: Sequence[int | None]) -> Window:
        """The window of these packed states with the advisers' hidden variables, under marked names."""
        views = [dict(state) for state in window.states]
        for adviser in self.remembering:
            prefix = _prefix(adviser.strategy.tables)
            for view, state in zip(views, (state for state in states if state is not None), strict=True):
                hidden = adviser.layout.unpack(adviser.state(state), adviser.private)
                view.update({prefix + name: value for name, value in hidden.items()})
        return Window(window.step, tuple(views))
