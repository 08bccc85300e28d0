"""The ordinary steps of many copies, logged and looked at as arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy as clone
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from repairrl.batch.episodes import Memories
from repairrl.batch.filter import StepKeys, batch_filter
from repairrl.batch.table import Flags, HashTable, Integers
from repairrl.evidence.steps import BATCH, BatchMonitor, Excerpt, Keys, Past, StepLog, Trial
from repairrl.runtime import Shield
from repairrl.runtime.labels import Transcoder
from repairrl.variables import Window

_IN_FORCE = -1
# The learner is shown the steps of so many copies at a time. Before a repair it gets so many more steps.
_SAMPLED_COPIES, _SAMPLED_STEPS = 8, 1 << 14


class _Entry(NamedTuple):
    """One step of the `logged` copies. For each version, `states` has the three before it and its own."""

    logged: Flags
    final: Flags
    steps: Integers
    states: dict[int, tuple[Integers, ...]]


class _Watched:
    """A watched version's monitor, on arrays."""

    def __init__(self, monitor: BatchMonitor, copies: int) -> None:
        self.monitor, checker = monitor, monitor.shield.strategy.checker
        self.filter, self.width = batch_filter(monitor.shield.strategy), checker.layout.width
        self.keys = StepKeys(self.width, self.width + 1, checker.later_bits)
        self._inputs = checker.layout.mask(checker.layout.inputs.names)
        self.past: tuple[Integers, ...] = (np.zeros(copies, np.int64),) * 3
        self._states, self._broken = HashTable(*self.keys.widths), HashTable(*self.keys.widths, 1)

    def advance(self, steps: Integers, keys: Any, logged: Flags) -> tuple[Integers, ...]:
        before = np.where(steps, self.past[2], self.keys.none)
        state: Any = self.monitor.transcode(keys)

        def hidden(at: int) -> int:
            past = None if before[at] == self.keys.none else before.item(at)
            return (self.monitor.states((past,), [keys.item(at)])[1] or 0) & self.monitor.hidden

        if self.monitor.hidden:
            state = state | self._states.get(self.keys(before, state), hidden, logged) * logged
        states: Any = (*self.past[:2], before, state)
        self.past = states[1:]
        return tuple(states)

    def step(self, at: int, before: Integers, after: Integers, final: Flags) -> int:
        past = None if before[at] == self.keys.none else before.item(at)
        return self.monitor.steps([None, None, past, after.item(at)], final.item(at))[0]

    def broken(self, before: Integers, after: Integers, final: Flags) -> Flags:
        fits = self.filter.fits(before, after & self._inputs)
        fits = np.ones(len(after), bool) if fits is None else fits | (before == self.keys.none)

        def broken(at: int) -> int:
            return len(self.monitor.broken(self.step(at, before, after, final)))

        return ~fits | (self._broken.get([*self.keys(before, after), final], broken, fits) > 0)


class BatchLog:
    """As `StepLog`, for all copies under one version. Each step leaves it once, alone or with the rest."""

    def __init__(
        self, version: int, shield: Shield, keys: Keys, watched: Mapping[int, BatchMonitor], copies: int
    ) -> None:
        self.entries: list[_Entry] = []
        self._version = version
        self._keys: Callable[[Any], Any] = Transcoder(shield.strategy.checker.layout, keys, keys.variables)
        self._watched = {number: _Watched(monitor, copies) for number, monitor in watched.items()}
        self._blank = StepLog(keys)
        self._blank.follow(version, shield, watched, Window(-1, ()))
        self._growing: dict[int, StepLog] = {}
        self._interrupted: set[int] = set()
        self._copies, self._turn, self._age = copies, 0, 0
        self._tested: dict[int, HashTable] = {}
        self._names: dict[tuple[str, ...], int] = {}

    def __len__(self) -> int:
        return sum(int(np.count_nonzero(entry.logged)) for entry in self.entries)

    def add(self, memories: Memories, states: Integers, logged: Flags, final: Flags) -> None:
        """Log the step from these memories to these states. A `final` one has inputs alone."""
        chains: dict[int, Any] = {_IN_FORCE: (*memories[1:4], states)}
        for number, watched in self._watched.items():
            chains[number] = watched.advance(memories.steps, self._keys(states), logged)
        self.entries.append(_Entry(logged.copy(), final.copy(), memories.steps, chains))

    def add_finals(self, memories: Memories, ended: Flags) -> None:
        """The other copies stay where they are."""
        pasts = [watched.past for watched in self._watched.values()]
        self.add(memories, memories.inputs, ended, ended)
        for watched, past in zip(self._watched.values(), pasts, strict=True):
            watched.past = past

    def end_with_last(self, copies: Flags) -> None:
        """The step that was logged last turns out to have ended the episodes of these copies."""
        for entry in self.entries[-1:]:
            entry.final[copies] = True

    def take_over(self, copies: Sequence[int], logs: Sequence[StepLog]) -> None:
        """Go on where these drained logs end."""
        for number, watched in self._watched.items():
            past = np.array(watched.past)
            past.T[copies] = [[state or 0 for state in log.pasts[number]] for log in logs]
            watched.past = tuple(past)

    def hand_over(self, copy: int, log: StepLog, memories: Memories) -> None:
        """Have a copy's own log go on, from the latest of its steps that belong to its present episode."""
        run = []
        for entry in reversed(self.entries):
            if entry.logged[copy]:
                if entry.final[copy]:
                    break
                entry.logged[copy] = False
                run.append(entry)
        chains = {_IN_FORCE: memories[1:4], **{number: each.past for number, each in self._watched.items()}}
        _resume(log, copy, memories.steps.item(copy) - len(run), run[-1].states if run else chains)
        _extend(log, copy, run[::-1])
        self._interrupted.add(copy)

    def sample(self, *, thorough: bool) -> Iterator[Excerpt]:
        """The runs of a few copies, which take turns. If `thorough`, of many, and none is left to grow."""
        many = _SAMPLED_STEPS // len(self.entries) if thorough and self.entries else 0
        count = min(max(_SAMPLED_COPIES, many), self._copies)
        for at in range(self._turn, self._turn + count):
            yield from self._runs(at % self._copies)
        self._age += len(self.entries)
        if thorough or self._age >= BATCH:
            for log in self._growing.values():
                yield from log.drain()
            self._growing, self._interrupted, self._turn, self._age = {}, set(), self._turn + count, 0

    def _runs(self, copy: int) -> Iterator[Excerpt]:
        if copy in self._interrupted and copy in self._growing:
            yield from self._growing.pop(copy).drain()
        self._interrupted.discard(copy)
        entries = [entry for entry in self.entries if entry.logged[copy]]
        ends = [at for at, entry in enumerate(entries, 1) if entry.final[copy] or at == len(entries)]
        for start, end in pairwise([0, *ends]):
            if (log := self._growing.get(copy)) is None:
                log = self._growing[copy] = clone(self._blank)
                _resume(log, copy, entries[start].steps.item(copy), entries[start].states)
            _extend(log, copy, entries[start:end])
            if log.final:
                yield from self._growing.pop(copy).drain()

    def _steps(self, number: int) -> tuple[Any, ...]:
        """For the logged steps in order: a version's states on both sides, `final`, and their numbers."""
        logged = np.concatenate([entry.logged for entry in self.entries])
        rows = ((*entry.states[number][2:], entry.final, entry.steps) for entry in self.entries)
        return tuple(np.concatenate(column)[logged] for column in zip(*rows, strict=True))

    def transitions(self) -> tuple[Any, Any]:
        """The keys before and after each step but the first ones."""
        before, after, _, steps = self._steps(_IN_FORCE)
        return self._keys(before[steps > 0]), self._keys(after[steps > 0])

    def test(self, trial: Trial) -> None:
        """As `Trial.add`."""
        earlier, current = self._watched[trial.version], self._watched[self._version]
        old, new = self._steps(trial.version)[:3], self._steps(self._version)[:3]
        if len(old[0]) and len(failed := earlier.broken(*old).nonzero()[0]):
            trial.fail(failed.tolist())
            old, new = (tuple(each[failed[-1] + 1 :] for each in side) for side in (old, new))

        def tested(at: int) -> int:
            steps = earlier.step(at, *old), current.step(at, *new)
            names = trial.tested(earlier.monitor, current.monitor, *steps)
            return self._names.setdefault(names, len(self._names))

        if trial.version not in self._tested:
            self._tested[trial.version] = HashTable(earlier.width + 1, current.width + 1)
        counts = np.bincount(self._tested[trial.version].get([old[0], new[0]], tested))
        for names, count in zip(self._names, counts.tolist(), strict=False):
            trial.count(names, count)


def _resume(log: StepLog, copy: int, start: int, chains: Mapping[int, Any]) -> None:
    pasts: dict[int, Past] = {
        number: tuple(chain[at].item(copy) if at + start >= 3 else None for at in range(3))
        for number, chain in chains.items()
    }
    log.resume(start, pasts.pop(_IN_FORCE), pasts)


def _extend(log: StepLog, copy: int, run: Sequence[_Entry]) -> None:
    log.states += [entry.states[_IN_FORCE][3].item(copy) for entry in run]
    log.final = bool(run) and run[-1].final.item(copy)
