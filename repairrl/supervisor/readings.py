"""Wrong readings: violations that the sensor made, and not the world."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from repairrl.runtime import Shield, Violation
from repairrl.runtime.monitor import RecentStates
from repairrl.runtime.preferences import view_of
from repairrl.variables import State, Value, Window

# An explanation that is not among this many states is missed, and the violation then counts as real.
MOST_STATES = 1024

# So many wrong readings within so many steps are no accidents.
TOO_FREQUENT = ((3, 100), (10, 1000))
# A sensor that has drifted is waited for until noise would last this long only once in a million times...
UNLIKELY = 1e-6
LONGEST_WAIT = 12
# ...unless, over this many wrong readings, it seems wrong about as often as right. That is a world that has
# changed, such as one that acts late, and no noise.
SAMPLE = 50
HIGHEST_NOISE = 0.4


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
    the readings in between were wrong. With a horizon of 1, the way back must be a violation too: otherwise
    one changed step explains as much as one wrong reading.
    """

    def __init__(self, shield: Shield, window: Window, names: Collection[str], horizon: int) -> None:
        """`window` ends with the inputs that broke an assumption, and `names` are the suspect variables."""
        self.window, self.names, self.horizon = window, names, horizon
        self.postponed = False
        self._shield = shield
        self._past = RecentStates(
            shield._policy.judge, view_of(Window(window.step - 1, window.states[:-1]), shield._tables)
        )._states
        self._paths: list[tuple[int | None, ...]] = [self._past]
        self._readings: list[int] = []

    @property
    def expired(self) -> bool:
        return len(self._readings) >= self.horizon

    def holds_back(self, window: Window) -> bool:
        """Whether the same copy's violation must wait: it may belong to a burst of wrong readings."""
        return self.postponed or window.step > self.window.step

    def advance(self, last: State, inputs: Mapping[str, Any]) -> Correction | None:
        """Take the step just completed, and the inputs after it. Gives the correction, if there is one."""
        policy = self._shield._policy
        judge, layout = policy.judge, policy.judge.layout
        reading, outputs = layout.inputs.pack(last), policy.outputs.pack(last)
        following = layout.inputs.pack(inputs)
        self._readings.append(reading)

        def completed(path: Sequence[int | None], bits: int) -> int:
            return judge.complete(before(path) | bits | outputs, policy.hidden) & layout.everything

        def before(path: Sequence[int | None]) -> int:
            return layout.first if path[-1] is None else path[-1] << layout.width

        if self.horizon == 1 and not judge.on_inputs(before([completed(self._past, reading)]) | following):
            return None
        mask = layout.mask(self.names)
        extended = (
            (*path, completed(path, reading & ~mask | bits))
            for path in self._paths
            for bits in judge.alternatives(before(path) | reading, mask)
        )
        self._paths = list({path[-1]: path for path in islice(extended, MOST_STATES)}.values())
        fitting = [path for path in self._paths if not judge.on_inputs(before(path) | following)]
        return min(map(self._correction, fitting), key=lambda found: len(found.read), default=None)

    def _correction(self, path: Sequence[int | None]) -> Correction:
        unpack = self._shield._policy.judge.layout.unpack
        states = [unpack(state) for state in path if state is not None]
        count, first = len(self._readings), self.window.step
        read, likely = unpack(self._readings[0], self.names), states[-count]
        read = {name: value for name, value in read.items() if value != likely[name]}
        window = Window(first + count - 1, tuple(states[-3:]))
        return Correction(range(first, first + count), read, {name: likely[name] for name in read}, window)


def inputs_read(shield: Shield, violations: Iterable[Violation]) -> list[str]:
    """The inputs that these assumptions read, directly or through their memory of the past."""
    checks = {check.name: check for check in shield._tables.monitor.checks}
    involved = [checks[name] for v in violations for name in (v.name, *checks[v.name].needs)]
    read = {name for check in involved for name in (*check.reads, *check.reads_next)}
    return [v.name for v in shield.variables if v.owner == "env" and v.name in read]


class Sensors:
    """How often readings have been wrong lately, and so how long to wait before believing a violation.

    `now` counts the steps of all copies. Until a reading has proved wrong, and again after each violation
    that proves real, a repair does not wait.
    """

    def __init__(self, doubted: Iterable[str] = ()) -> None:
        self._doubted = set(doubted)
        self._credit = int(bool(self._doubted))
        self._times: deque[int] = deque(maxlen=SAMPLE)

    def misread(self, correction: Correction, now: int) -> None:
        self._doubted.update(correction.read)
        self._times.extend([now] * len(correction.steps))
        self._credit = self.horizon(now)

    def confirmed(self) -> None:
        """A violation was real."""
        self._credit = 0

    def forget(self) -> None:
        """What seemed to be wrong readings was the world's doing."""
        self._times.clear()
        self._credit = 0

    def unresolved(self) -> None:
        """An episode ended on a doubted violation. Drift that always ends it must be believed in the end."""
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
            return 1
        return min(LONGEST_WAIT, math.ceil(math.log(UNLIKELY, min(self._rate(now), HIGHEST_NOISE))))

    def _frequent(self, now: int, count: int, span: int) -> bool:
        return len(self._times) >= count and now - self._times[-count] < span

    def _rate(self, now: int) -> float:
        return len(self._times) / (now - self._times[0] + 1)
