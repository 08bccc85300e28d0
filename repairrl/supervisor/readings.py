"""Wrong readings: violations that the sensor made, and not the world."""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

from repairrl.evidence.experience import Experience
from repairrl.runtime import Shield, Violation
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.preferences import view_of
from repairrl.variables import State, Value, Window

# An explanation that is not among this many states is missed, and the violation then counts as real.
MOST_STATES = 1024

# So many wrong readings within so many steps are no accidents.
TOO_FREQUENT = ((3, 100), (10, 1000))
# A sensor that has drifted is waited for until noise would last this long only once in a million times...
UNLIKELY = 1e-6
BRIEF_WAIT, LONGEST_WAIT = 3, 12
# ...unless, over this many wrong readings, it seems wrong about as often as right. That is a world that has
# changed, such as one that acts late, and no noise.
SAMPLE = 50
HIGHEST_NOISE = 0.4
# Noise on a quarter of the steps leaves more than this share of the broken steps in lone pairs. A delay under
# a random agent leaves a quarter of them at most.
PAIRED = 1 / 3
# Each wrong reading excuses one violation that could be either, and so many can be saved up.
MOST_CREDIT = 3

Path = tuple[int | None, ...]
"""Packed states. None stands for a step before the start of the episode."""


@dataclass(frozen=True)
class Correction:
    """The `steps` whose readings were wrong, and a past that breaks no assumption in their place.

    `read` and `likely` have the variables of the first of those steps that differ.
    """

    steps: range
    read: dict[str, Value]
    likely: dict[str, Value]
    window: Window


class Suspicion:
    """A violation that may turn out to be a wrong reading.

    It follows every state that the world could be in, had it kept its assumptions and had the variables that
    the broken ones read been misread. If a reading within `horizon` steps agrees with one of those states,
    the readings in between were wrong. The way back must be a violation too: otherwise
    one changed step explains as much as one wrong reading, and the matter is `inconclusive`.
    """

    STATE = (
        *("window", "names", "horizon", "postponed", "inconclusive"),
        *("_shield", "_past", "_paths", "_as_read", "_readings"),
    )

    def __init__(self, shield: Shield, window: Window, names: Collection[str], horizon: int) -> None:
        """`window` ends with the inputs that broke an assumption, and `names` are the suspect variables."""
        self.window, self.names, self.horizon = window, names, horizon
        self.postponed = self.inconclusive = False
        self._shield = shield
        self._past = packed_states(
            shield.strategy.checker, view_of(Window(window.step - 1, window.states[:-1]), shield.tables)
        )
        self._paths: list[Path] = [self._past]
        self._as_read: Path = self._past
        self._readings: list[int] = []
        if horizon > 1 and (last := self._past[-1]) is not None:
            # Under noise, the reading before the violation is no more to be trusted than any other.
            self._paths += self._extended([(None, *self._past[:-1])], last)

    @property
    def expired(self) -> bool:
        return self.inconclusive or len(self._readings) >= self.horizon

    def holds_back(self, window: Window) -> bool:
        """Whether the same copy's violation must wait: it may belong to a burst of wrong readings."""
        return self.postponed or window.step > self.window.step

    def advance(self, last: State, inputs: Mapping[str, Any]) -> Correction | None:
        """Take the step just completed, and the inputs after it. Gives the correction, if there is one."""
        strategy = self._shield.strategy
        checker, layout = strategy.checker, strategy.checker.layout
        step, following = layout.inputs.pack(last) | strategy.outputs.pack(last), layout.inputs.pack(inputs)
        self._readings.append(step)
        self._as_read = self._then(self._as_read, step)
        one_sided = not checker.on_inputs(self._before(self._as_read) | following)
        if one_sided and self.horizon == 1 and not self.postponed:
            return None
        self._paths = self._extended(self._paths, step)
        fitting = [path for path in self._paths if not checker.on_inputs(self._before(path) | following)]
        self.inconclusive = one_sided and bool(fitting)
        if self.inconclusive:
            return None
        return min(map(self._correction, fitting), key=lambda found: len(found.read), default=None)

    def _extended(self, paths: Iterable[Path], step: int) -> list[Path]:
        """The paths after one more step, with each value of the suspects that keeps the assumptions."""
        strategy = self._shield.strategy
        checker, mask = strategy.checker, strategy.checker.layout.mask(self.names)
        step &= ~mask & ~strategy.hidden
        inputs = step & ~checker.layout.inputs.free
        extended = (
            self._then(path, step | bits)
            for path in paths
            for bits in checker.alternatives(self._before(path) | inputs, mask)
        )
        return list({path[-1]: path for path in islice(extended, MOST_STATES)}.values())

    def _then(self, path: Path, step: int) -> Path:
        strategy = self._shield.strategy
        whole = strategy.checker.complete(self._before(path) | step, strategy.hidden)
        return (*path, whole & strategy.checker.layout.everything)

    def _before(self, path: Path) -> int:
        layout = self._shield.strategy.checker.layout
        return layout.first if path[-1] is None else path[-1] << layout.width

    def _correction(self, path: Path) -> Correction:
        unpack = self._shield.strategy.checker.layout.unpack
        states = [unpack(state) for state in path if state is not None]
        count, first = len(self._readings), self.window.step
        read, likely = unpack(self._readings[0], self.names), states[-count]
        read = {name: value for name, value in read.items() if value != likely[name]} or read
        window = Window(first + count - 1, tuple(states[-3:]))
        return Correction(range(first, first + count), read, {name: likely[name] for name in read}, window)


def inputs_read(shield: Shield, violations: Iterable[Violation]) -> list[str]:
    """The inputs that these assumptions read, directly or through their memory of the past."""
    checks = shield.strategy.checker.checks
    involved = [checks[name] for v in violations for name in (v.name, *checks[v.name].needs)]
    read = {name for check in involved for name in (*check.reads, *check.reads_next)}
    return [v.name for v in shield.variables if v.owner == "env" and v.name in read]


def latest_runs(experience: Experience) -> list[tuple[int, list[State]]]:
    """The runs of steps in which wrong readings count towards a drifted sensor, oldest first."""
    runs, left = [], TOO_FREQUENT[-1][1]
    for start, _, keys in reversed(experience.recent):
        runs.append((start, [*map(experience.decode, keys)]))
        if (left := left - len(keys)) <= 0:
            break
    return runs[::-1]


def hidden_noise(
    original: Shield, runs: Iterable[tuple[int, Sequence[State]]]
) -> tuple[list[Correction], int]:
    """Wrong readings that repairs made for noise may be hiding, and the number of steps that they lie in.

    Each run is a first step's number and the states from there. A lone wrong reading breaks the original on
    exactly two steps in a row. There are none unless those make up a fair share of all its broken steps: a
    world that has changed gives such pairs only now and then.
    """
    found, broken, span = [], 0, 0
    for start, states in runs:
        monitor = original.monitor(Window(start, (states[0],)))
        seen = [[v for v in monitor.step(state) if v.side == "assumption"] for state in states[1:]]
        broken += sum(map(bool, seen))
        span += len(seen) if span else sum(1 for _ in dropwhile(operator.not_, seen))
        for at in range(1, len(seen) - 2):
            if seen[at] and seen[at + 1] and not seen[at - 1] and not seen[at + 2]:
                suspicion = Suspicion(original, seen[at][0].window, inputs_read(original, seen[at]), 1)
                if correction := suspicion.advance(states[at + 1], states[at + 2]):
                    found.append(correction)
    return found if len(found) >= TOO_FREQUENT[0][0] and 2 * len(found) >= broken * PAIRED else [], span


class Sensors:
    """How often readings have been wrong lately, and so how long to wait before believing a violation.

    `now` counts the steps of all copies. Until a reading has proved wrong, and again after each violation
    that proves real, a repair does not wait.
    """

    STATE = ("_doubted", "_credit", "_times", "_believed")

    def __init__(self, doubted: Iterable[str] = ()) -> None:
        self._doubted = set(doubted)
        self._credit = int(bool(self._doubted))
        self._times: deque[int] = deque(maxlen=SAMPLE)
        self._believed: deque[tuple[int, Collection[str], Window]] = deque(maxlen=SAMPLE)

    def misread(self, correction: Correction, now: int) -> None:
        self._doubted.update(correction.read)
        self._times.extend([now] * len(correction.steps))
        self._credit = min(self._credit + 1, MOST_CREDIT if self.horizon(now) <= BRIEF_WAIT else LONGEST_WAIT)

    def misread_all(self, corrections: Sequence[Correction], span: int, now: int) -> None:
        """These wrong readings were spread over the last `span` steps."""
        self._times.clear()
        for number, correction in enumerate(corrections, start=1):
            self.misread(correction, now - span + span * number // len(corrections))

    def confirmed(self, suspicion: Suspicion, now: int) -> None:
        """A violation seems to be real."""
        self._credit = 0
        self._believed.append((now, suspicion.names, suspicion.window))

    def believed_lately(self, names: Collection[str]) -> list[Window]:
        """The violations that were believed while these sensors were too often wrong, oldest first."""
        since = self._times[-1] - TOO_FREQUENT[-1][1]
        return [w for time, read, w in self._believed if time >= since and not set(read).isdisjoint(names)]

    def forget(self) -> None:
        """What seemed to be wrong readings was the world's doing."""
        self._times.clear()
        self._credit = 0

    def unresolved(self) -> None:
        """A doubted violation could be either. Drift that always looks so must be believed in the end."""
        self._credit = max(0, self._credit - 1)

    def doubts(self, names: Iterable[str]) -> bool:
        return self._credit > 0 and not self._doubted.isdisjoint(names)

    def drifted(self, now: int) -> bool:
        """Whether it is time to say that the sensor has drifted."""
        return self._frequent(now, *TOO_FREQUENT[-1]) and self._rate(now) <= HIGHEST_NOISE

    def horizon(self, now: int) -> int:
        """How many readings in a row may be wrong. At 0, what looks like noise is the world's doing."""
        if len(self._times) == SAMPLE and self._rate(now) > HIGHEST_NOISE:
            return 0
        if not any(self._frequent(now, count, span) for count, span in TOO_FREQUENT):
            return BRIEF_WAIT if self._frequent(now, 1, TOO_FREQUENT[0][1]) else 1
        return min(LONGEST_WAIT, math.ceil(math.log(UNLIKELY, min(self._rate(now), HIGHEST_NOISE))))

    def _frequent(self, now: int, count: int, span: int) -> bool:
        return len(self._times) >= count and now - self._times[-count] < span

    def _rate(self, now: int) -> float:
        return len(self._times) / (now - self._times[0] + 1)
