"""Many episodes under one shield, as `Episode` has one. Only their ordinary steps are taken here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from repairrl.batch.filter import Floats, NoBatchError, StepKeys, batch_filter
from repairrl.batch.table import WORD, Flags, HashTable, Integers, least
from repairrl.runtime import Decision, Episode, Shield
from repairrl.runtime.actions import ActionSet
from repairrl.runtime.diagrams import NONE
from repairrl.runtime.episode import Memory
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.preferences import RepairedStrategy

UNUSUAL, VIOLATED = -1, -2
"""In place of an answer's number: a wrong label or an echo of a violation, and a new violation."""

ANSWER_BITS = 24
_MOST_ANSWERS, _MOST_MASK_ENTRIES = 1 << 14, 1 << 23


class Memories(NamedTuple):
    """The `Memory` of each copy, along the last axis. No array is ever changed.

    Of the three states, only as many count as there are `steps`. `waits` has a row for each clock. The last
    three are about the observed step: its packed inputs, the number of its answer, and the filter's notes.
    """

    steps: Integers
    older: Integers
    old: Integers
    last: Integers
    waits: Integers
    own: Floats
    inputs: Integers
    answers: Integers
    pending: Floats

    def of(self, copies: Integers) -> Memories:
        return Memories._make([each.take(copies, axis=-1) for each in self])

    def updated(self, copies: Any, others: Memories) -> Memories:
        arrays: list[Any] = [each.copy() for each in self]
        for ours, theirs in zip(arrays, others, strict=True):
            ours[..., copies] = theirs
        return Memories(*arrays)


class ByAction:
    """A table by answer and action. It grows with the answers, so that its keys stay short."""

    def __init__(self, episodes: Episodes, actions: int) -> None:
        self._episodes, self._action_bits, self._bits = episodes, actions.bit_length(), 0

    def get(self, answers: Integers, actions: Integers, fill: Callable[[int], int], live: Flags) -> Integers:
        if (bits := len(self._episodes.masks).bit_length()) > self._bits:
            self._table, self._bits = HashTable(bits + 2, self._action_bits), bits + 2
        return self._table.get([answers, actions], fill, live)


class Episodes:
    """Takes memories and gives new ones. Wherever it is an argument, `live` has the copies that count.

    `answers` numbers the action sets met so far, each with a mask. The arrays have a row for each.
    """

    def __init__(self, shield: Shield, patience: int | None, warn_after: int | None) -> None:
        self.shield, self._strategy = shield, (strategy := shield.strategy)
        self.filter, self._width = batch_filter(strategy), strategy.checker.layout.width
        self._repaired = repaired = strategy if isinstance(strategy, RepairedStrategy) else None
        advisers = repaired.advisers if repaired else []
        bits = max([self._width + 1, *(each.offset + each.layout.width for each in advisers if each.private)])
        goals = strategy.tables.goals
        clocks = [*goals, *(repaired.efforts if repaired and patience is not None else ())]
        self._names = [goal.name for goal in clocks]
        if shield.sensors or max(bits, len(clocks)) > WORD or len(set(self._names)) < len(clocks):
            raise NoBatchError
        remembers = isinstance(strategy.filter, FilterWithMemory)
        self._advisers = [] if remembers else [(each, batch_filter(each.strategy)) for each in advisers]
        self._guarantees = [row for row, goal in enumerate(goals) if goal.side == "guarantee"]
        self._alarms = [
            (row, np.equal if goal.side == "assumption" else np.greater_equal, limit)
            for row, goal in enumerate(clocks)
            if (limit := warn_after if goal.side == "assumption" else patience) is not None
        ]
        self._keys = StepKeys(self._width, bits, strategy.reads)
        has_goals = goals or any(each.strategy.tables.goals for each in advisers)
        self._whole_keys = StepKeys(self._width, bits, -1 if has_goals else strategy.reads)
        self._goal_bits = strategy.goal_bits if len(clocks) == len(goals) else -1
        verdicts = [*self.filter.widths, *(width for _, own in self._advisers for width in own.widths)]
        action, ranks = len(strategy.codes).bit_length(), [len(goals).bit_length()] * len(self._guarantees)
        self._numbers, self._met = HashTable(*self._keys.widths, *verdicts), HashTable(bits)
        self._settled, self._finals = ByAction(self, len(strategy.codes)), HashTable(*self._keys.widths)
        self._chosen, self._broken = (
            HashTable(*self._keys.widths, ANSWER_BITS, action, *ranks) for _ in "ab"
        )
        self._intersections = HashTable(ANSWER_BITS, ANSWER_BITS)
        self.answers: dict[tuple[ActionSet, tuple[bool, ...]], int] = {}
        self._sets: list[ActionSet] = []
        self.decisions: list[Decision] = []
        self._breaches: list[tuple[str, ...]] = [()]
        # The rows at the end are for the negative numbers.
        self.masks = np.ones((3, len(strategy.codes)), bool)
        self.winning, self.recovering, self.stuck, self.harmful = np.zeros((4, 3), bool)

    @property
    def full(self) -> bool:
        """Whether it has kept so much that a new one should take its place."""
        return len(self.masks) + len(self._breaches) > _MOST_ANSWERS or self.masks.size > _MOST_MASK_ENTRIES

    # One copy

    def memory(self, memories: Memories, copy: int, *, observed: bool = True) -> Memory:
        steps, *states = (each.item(copy) for each in memories[:4])
        return Memory(
            steps,
            (*[None] * (3 - steps), *states[max(0, 3 - steps) :]),
            dict(zip(self._names, memories.waits[:, copy].tolist(), strict=True)),
            self.filter.unpacked(memories.own.item(copy), steps),
            self._step(memories, copy) if observed else None,
        )

    def _step(self, memories: Memories, copy: int) -> int:
        return memories.last.item(copy) << self._width | memories.inputs.item(copy)

    def _episode(self, memories: Memories, copy: int) -> Episode:
        return Episode(self.shield, self.memory(memories, copy), None, None)

    # Many copies

    def memories(self, each: list[Memory]) -> tuple[Memories, Flags]:
        """These as arrays, observed anew, and which of them are unusual."""
        none = self._keys.none
        rows = [(m.steps, *(none if s is None else s for s in m.states), m.observed or 0) for m in each]
        steps, older, old, last = np.array([row[:4] for row in rows]).T
        inputs = np.array([row[4] & none - 1 for row in rows])
        waits = np.array([[m.waits.get(name, 0) for m in each] for name in self._names], np.int64)
        own = np.array([self.filter.packed(m.own, m.steps) for m in each], float)
        live = ~np.isnan(own) & np.array([m.observed is not None for m in each])
        arrays = steps, older, old, last, waits.reshape(-1, len(each)), own, inputs, steps, own
        memories, unusual = self.observe(Memories(*arrays), inputs, live)
        return memories, unusual | ~live

    def restart(self, memories: Memories, copies: Flags) -> Memories:
        steps, older, old, last, waits, *rest = memories
        steps, last = steps.copy(), last.copy()
        steps[copies], last[copies] = 0, self._keys.none
        return Memories(steps, older, old, last, waits * ~copies if len(waits) else waits, *rest)  # type: ignore[arg-type]

    def observe(self, memories: Memories, inputs: Integers, live: Flags) -> tuple[Memories, Flags]:
        """Also gives the unusual copies: with no answer, a due clock, or a warning from the filter."""
        steps, last, first, refused = memories.steps, memories.last, np.logical_not(memories.steps), []
        if least(inputs) < 0:
            refused, inputs = [(UNUSUAL, inputs < 0)], np.maximum(inputs, 0)
        verdicts, pending, alarmed = self.filter.observe(inputs, steps, memories.own)
        for adviser, own in self._advisers:
            verdicts = [*verdicts, *own.observe(adviser.state(inputs), steps, memories.own).verdicts]  # type: ignore[arg-type]
        fits = self.filter.fits(last, inputs)
        if fits is not None and np.count_nonzero(fits := fits | first) < len(fits):
            refused.insert(0, (VIOLATED, ~fits))
        for _, copies in refused:
            live = live & ~copies
        key = [*self._keys(last, inputs, first), *verdicts]
        answers = self._numbers.get(key, lambda at: self._answer(memories._replace(inputs=inputs), at), live)
        self._tabulate()
        for number, copies in refused:
            answers[copies] = number
        unusual = answers < 0 if alarmed is None else alarmed | (answers < 0)
        for row, reaches, limit in self._alarms:
            unusual |= reaches(memories.waits[row], limit)
        return Memories(*memories[:6], inputs, answers, pending), unusual

    def _answer(self, memories: Memories, copy: int) -> int:
        own, step = self._strategy.filter, self._step(memories, copy)
        if isinstance(own, FilterWithMemory):
            memory = self.memory(memories, copy)
            allowed = self._strategy.answer(step, own.observe(step, memory.steps, memory.own)[0])
        else:
            allowed = self._strategy.answer(step, own.verdict(step))
        if allowed.findings:
            return UNUSUAL if all(finding.echo for finding in allowed.findings) else VIOLATED
        return self.answers.setdefault((allowed, allowed.decision.mask), len(self.answers))

    def intersect(self, ours: Integers, theirs: Integers) -> Integers:
        """Answers that allow only what the others allow too, where that leaves an action."""

        def both(at: int) -> int:
            mask = tuple((self.masks[ours[at]] & self.masks[theirs[at]]).tolist())
            key = self._sets[ours[at]], mask
            return self.answers.setdefault(key, len(self.answers)) if True in mask else ours.item(at)

        answers = self._intersections.get([ours, theirs], both)
        self._tabulate()
        return answers

    def _tabulate(self) -> None:
        if len(self.answers) == len(self.decisions):
            return
        sets, masks = zip(*list(self.answers)[len(self.decisions) :], strict=True)
        self._sets += sets
        promises = not self.shield.best_effort
        self.decisions += (
            decisions := [replace(each.decision, mask=mask) for each, mask in zip(sets, masks, strict=True)]
        )
        columns: dict[str, Any] = {
            "masks": [decision.mask for decision in decisions],
            "winning": [decision.in_winning_region for decision in decisions],
            "recovering": [decision.recovering for decision in decisions],
            "stuck": [decision.stuck for decision in decisions],
            "harmful": [not promises or each.compliant is NONE for each in sets],
        }
        for name, rows in columns.items():
            setattr(self, name, np.insert(getattr(self, name), -3, rows, axis=0))

    def complete(
        self, memories: Memories, actions: Integers, live: Flags
    ) -> tuple[Integers, dict[int, tuple[str, ...]]]:
        """The states after these of the shield's actions, and the guarantees that each copy breaks, if any.

        A state is negative if its step breaks an assumption.
        """
        settle = partial(self._settle, memories, actions)
        outputs, breaches = self._settled.get(memories.answers, actions, settle, live) * live, {}
        if least(outputs) < 0:
            copies = (outputs < 0).nonzero()[0]
            few, taken = memories.of(copies), actions[copies]
            urgency = np.argsort(-few.waits[self._guarantees], axis=0, kind="stable")
            key = [*self._whole_keys(few.last, few.inputs), few.answers, taken, *urgency]
            commit = cache(partial(self._commit, few, taken))
            outputs[copies] = self._chosen.get(key, lambda at: commit(at)[0])
            breaches = self._named(copies, self._broken.get(key, lambda at: commit(at)[1]))
        return memories.inputs | outputs, breaches

    def _settle(self, memories: Memories, actions: Integers, copy: int) -> int:
        allowed, code = self._sets[memories.answers[copy]], self._strategy.codes[actions[copy]]
        if code not in allowed.settled:
            self._strategy.choose(allowed, self._step(memories, copy) | code, ())
        return int(allowed.settled.get(code, -1))

    def _commit(self, memories: Memories, actions: Integers, copy: int) -> tuple[int, int]:
        episode = self._episode(memories, copy)
        broken = episode.commit(actions.item(copy))
        if any(violation.side == "assumption" for violation in broken):
            return -1, 0
        return (episode.states[-1] or 0) ^ memories.inputs.item(copy), self._number(broken)

    def commit(self, memories: Memories, states: Integers, live: Flags) -> Memories:
        waits, own = memories.waits, self.filter.commit(memories.pending, states, memories.own)
        if len(waits):
            met = self._met.get([states & self._goal_bits], lambda at: self._goals_met(states.item(at)), live)
            waits = (waits + 1) * (~met >> np.arange(len(waits))[:, None] & 1)
        return Memories(memories.steps + 1, memories.old, memories.last, states, waits, own, *memories[6:])

    def _goals_met(self, state: int) -> int:
        met, goals = self._strategy.goals_met(state), len(self._strategy.tables.goals)
        if self._repaired and len(self._names) > goals:
            met |= self._repaired.efforts_met(state) << goals
        return met

    def final_breaches(self, memories: Memories, ended: Flags) -> dict[int, tuple[str, ...]]:
        """As `Episode.final_breaches`, for those of the ended copies that have any."""
        if not len(copies := (ended & self.harmful.take(memories.answers)).nonzero()[0]):
            return {}

        def broken(at: int) -> int:
            return self._number(self._episode(memories, copies[at]).final_breaches())

        key = self._keys(memories.last[copies], memories.inputs[copies])
        return self._named(copies, self._finals.get(key, broken))

    def _number(self, violations: tuple[Any, ...]) -> int:
        if (names := tuple(violation.name for violation in violations)) not in self._breaches:
            self._breaches.append(names)
        return self._breaches.index(names)

    def _named(self, copies: Integers, numbers: Integers) -> dict[int, tuple[str, ...]]:
        names = map(self._breaches.__getitem__, numbers[numbers > 0].tolist())
        return dict(zip(copies[numbers > 0].tolist(), names, strict=True))
