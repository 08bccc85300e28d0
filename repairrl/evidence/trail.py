"""The latest steps in order, and what the original dynamics would have done on each under every command."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.evidence.faults import LONGEST_DELAY
from repairrl.evidence.steps import Keys
from repairrl.runtime import Shield
from repairrl.runtime.diagrams import NONE, Choices, contains
from repairrl.runtime.labels import Transcoder
from repairrl.runtime.memo import remember
from repairrl.variables import Variable

UNKNOWN, BEFORE_START = -1, -2
"""In place of a command: it was not recorded, or the episode had not begun."""

MOST_STEPS = 2048
MOST_ACTIONS = 32


class Stretch(NamedTuple):
    """Consecutive steps of one episode, from its step `start`, and `pace` apart in time up to `end`.

    `states` has the state before them, if it is known, and then theirs, packed as the original shield does.
    `earlier` has the keys of the steps before.
    """

    end: int
    pace: int
    start: int
    earlier: Sequence[int]
    states: Sequence[int | None]


class Trail:
    """Only the steps from the time `since` on count: the world has changed then."""

    STATE = ("since", "_stretches", "_length")

    def __init__(self) -> None:
        self.since = 0
        self._stretches: deque[tuple[Any, ...]] = deque()
        self._length = 0

    def add(self, stretch: Stretch) -> None:
        self._stretches.append(tuple(stretch))
        self._length += len(stretch.states)
        while self._length > 2 * MOST_STEPS:
            self._length -= len(self._stretches.popleft()[-1])

    def correct(self, stretches: Sequence[Stretch]) -> None:
        """Put these in the place of those that it gives. Any further ones are passed over."""
        places = [at for at, each in enumerate(self._stretches) if each[0] >= self.since]
        for at, stretch in zip(places, stretches, strict=False):
            self._stretches[at] = tuple(stretch)

    def __iter__(self) -> Iterator[Stretch]:
        return (Stretch(*each) for each in self._stretches if each[0] >= self.since)


@dataclass(frozen=True)
class Steps:
    """Transitions in order of time, one to a row. Variables are *axes*, and their values are codes.

    `commands` has the number of the action on the step, on the one before, and so on. `chance` says, for each
    action, how likely the original dynamics make the `target`. `low` and `high` bound their successors.
    """

    time: NDArray[np.int64]
    order: NDArray[np.int64]
    number: NDArray[np.int64]
    packed: NDArray[Any]
    commands: NDArray[np.int64]
    source: NDArray[np.int64]
    target: NDArray[np.int64]
    chance: NDArray[np.float64]
    low: NDArray[np.int64]
    high: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice) -> Steps:
        return Steps(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def failed(self) -> NDArray[np.bool_]:
        """The steps that break the original dynamics."""
        return np.asarray(self.chance[np.arange(len(self)), self.commands[:, 0]] == 0)


class Outlook:
    """Asks the original shield what may follow. Its method's dynamics answer, or else its assumptions."""

    def __init__(self, original: Shield, keys: Keys) -> None:
        strategy = original.strategy
        self.checker, self.layout = strategy.checker, strategy.checker.layout
        self.axes: list[Variable] = [self.layout.variables[name] for name in self.layout.inputs.names]
        self.actions = [
            dict(each) for each in dict(zip(strategy.codes, original.actions, strict=True)).values()
        ]
        self.codes = list(dict.fromkeys(strategy.codes))
        self.outputs = self.layout.mask(self.actions[0]) if self.actions else 0
        self._numbers = {code: number for number, code in enumerate(self.codes)}
        self._transcode = Transcoder(keys, self.layout, keys.variables)
        self.keys, self.to_keys = keys, Transcoder(self.layout, keys, keys.variables)
        self.fields = [(self.layout.offsets[v.name], (1 << v.bits) - 1) for v in self.axes]
        self._inputs = self.layout.mask(self.layout.inputs.names)
        self._bounds: dict[object, list[int]] = {}
        self._rows: dict[tuple[int, int], NDArray[np.int64]] = {}

    @property
    def applies(self) -> bool:
        """Whether the kinds of fault can be told apart here. Of Booleans alone, an exception says as much."""
        varied = self.checker.dynamics is not None or any(axis.kind != "boolean" for axis in self.axes)
        return varied and 0 < len(self.codes) <= MOST_ACTIONS

    def steps(self, stretches: Iterable[Stretch], since: int) -> Steps | None:
        """The latest transitions of these stretches, if there are any."""
        found = [row for stretch in stretches for row in self._transitions(stretch) if row[0] >= since]
        rows = sorted(enumerate(found), key=lambda pair: pair[1][0])[-MOST_STEPS:]
        if not rows:
            return None
        order, latest = zip(*rows, strict=True)
        time, number, before, after, commands = zip(*latest, strict=True)
        table = np.array([self._row(*pair) for pair in zip(before, after, strict=True)])
        axes = len(self.axes)
        outlooks = table[:, 2 * axes :].reshape(len(table), len(self.codes), -1)
        return Steps(
            np.array(time),
            np.array(order),
            np.array(number),
            np.array([before, after], dtype=object).T,
            np.array(commands),
            table[:, :axes],
            table[:, axes : 2 * axes],
            outlooks[..., 0] / np.maximum(outlooks[..., 1], 1),
            outlooks[..., 2::2],
            outlooks[..., 3::2],
        )

    def _transitions(self, stretch: Stretch) -> Iterator[tuple[int, int, int, int, list[int]]]:
        states, known = stretch.states, len(stretch.earlier)
        past = [*self._transcode.each(stretch.earlier), *states[1:]]
        sent = [self._numbers.get((state or 0) & self.outputs, UNKNOWN) for state in past]
        sent = [BEFORE_START if known == stretch.start else UNKNOWN] * (LONGEST_DELAY + 1) + sent
        for at, (before, after) in enumerate(pairwise(states)):
            commands = sent[known + at : known + at + LONGEST_DELAY + 1][::-1]
            if before is not None and after is not None and commands[0] >= 0:
                time = stretch.end - (len(states) - 2 - at) * stretch.pace
                yield time, stretch.start + at, before, after, commands

    def _row(self, before: int, after: int) -> NDArray[np.int64]:
        key = before & ~self.outputs, after & self._inputs
        if (known := self._rows.get(key)) is None:
            row = [state >> offset & mask for state in key for offset, mask in self.fields]
            for code in self.codes:
                row += self._following((key[0] | code) << self.layout.width | key[1])
            known = remember(self._rows, key, np.array(row), 2 * MOST_STEPS)
        return known

    def _following(self, step: int) -> list[int]:
        """Whether the step fits, how many could, and the least and greatest code on each axis."""
        if (dynamics := self.checker.dynamics) is not None:
            return [dynamics.fits(step), dynamics.volume(step), *dynamics.bounds(step)]
        lawful = self.checker.successors(step)
        bounds = self._bounds.get(lawful) or remember(
            self._bounds, lawful, self._hull(lawful), 2 * MOST_STEPS
        )
        volume = math.prod(high - low + 1 for low, high in zip(bounds[::2], bounds[1::2], strict=True))
        return [contains(lawful, step, self.layout.inputs.free), min(volume, 1 << 62), *bounds]

    def _hull(self, lawful: Choices) -> list[int]:
        bounds = []
        for offset, mask in self.fields:
            for wanted in (0, -1):
                bits, free = 0, self.layout.everything
                for bit in (1 << offset + place for place in reversed(range(mask.bit_length()))):
                    free ^= bit
                    bits |= bit & (wanted if contains(lawful, bits | bit & wanted, free) else ~wanted)
                bounds.append(bits >> offset if lawful is not NONE else wanted)
        return bounds
