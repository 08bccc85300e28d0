"""What ordinary steps say about earlier versions. They are logged packed, and looked at in batches.

A batch serves three ends: the learner's `Experience`, the sample of steps that only the original forbids, and
the count of steps that speak for a return to an earlier version.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

from repairrl.evidence.faults import LONGEST_DELAY
from repairrl.runtime import Shield, Violation
from repairrl.runtime.checker import Finding
from repairrl.runtime.labels import Layout, Transcoder
from repairrl.runtime.memo import remember
from repairrl.runtime.monitor import packed_states
from repairrl.runtime.preferences import view_of
from repairrl.variables import State, Window

BATCH = 256
_EARLIER = LONGEST_DELAY + 2

Past = tuple[int | None, ...]
"""The last three packed states. None stands for a step before the start of the episode."""


class Keys(Layout):
    """The declared variables alone, packed: the same for every version."""

    def __init__(self, original: Shield) -> None:
        super().__init__([variable for variable in original.variables if variable.owner != "aux"])

    def decode(self, key: Hashable) -> State:
        assert isinstance(key, int)
        return self.unpack(key)


class BatchMonitor:
    """One version's assumptions, checked on many steps at once. It holds no episode."""

    STATE = ("seen",)

    def __init__(self, shield: Shield, keys: Keys) -> None:
        self.shield, self._keys = shield, keys
        self._checker = shield.strategy.checker
        layout = self._layout = self._checker.layout
        self.transcode = Transcoder(keys, layout, keys.variables)
        self.hidden = layout.everything & ~layout.mask(keys.variables)
        self._final = layout.first << 1  # Marks a step that has inputs alone.
        self._states: dict[int, int] = {}
        self._broken: dict[int, tuple[Finding, ...]] = {}
        self._shares: dict[tuple[str | None, int], Fraction] = {}

    @property
    def seen(self) -> list[int]:
        """The steps that are not new."""
        return list(self._broken)

    @seen.setter
    def seen(self, steps: list[int]) -> None:
        self._broken = {step: self.broken(step) for step in steps}

    def past(self, window: Window) -> Past:
        return packed_states(self._checker, view_of(window, self.shield.tables))

    def states(self, past: Past, keys: list[int]) -> list[int | None]:
        """The past, followed by these steps with this version's auxiliary variables."""
        states = list(past)
        if not self.hidden:
            return states + self.transcode.each(keys)
        layout, known = self._layout, self._states
        width, before = layout.width, layout.first if past[-1] is None else past[-1] << layout.width
        for bits in self.transcode.each(keys):
            state = known.get(before | bits)
            if state is None:
                state = self._checker.complete(before | bits, self.hidden) & layout.everything
                remember(known, before | bits, state)
            states.append(state)
            before = state << width
        return states

    def steps(self, states: list[Any], final: bool) -> list[int]:
        """The packed step into each state after the past, without the bits that no assumption reads."""
        width, first, read = self._layout.width, self._layout.first, self._checker.assumed_bits
        steps = [((first if old is None else old << width) | new) & read for old, new in pairwise(states[2:])]
        if final:
            steps[-1] = steps[-1] & ~self._layout.inputs.free | self._final
        return steps

    def is_new(self, step: int) -> bool:
        return step not in self._broken

    def broken(self, step: int) -> tuple[Finding, ...]:
        found = self._broken.get(step)
        if found is None:
            examine = self._checker.on_inputs if step & self._final else self._checker.on_state
            found = tuple(finding for finding in examine(step) if finding.side == "assumption")
            remember(self._broken, step, found)
        return found

    def violations(self, step: int, number: int, states: list[int | None]) -> tuple[Violation, ...]:
        """What a step broke, given its number in the episode and the states that end with it."""
        layout = self._layout
        past = [layout.unpack(state) for state in states[:-1] if state is not None]
        window = Window(
            number,
            (*past, layout.unpack(states[-1] or 0, layout.inputs.names if step & self._final else None)),
        )
        return self._checker.violations(self.broken(step), window)

    def admitted_share(self, name: str | None, step: int) -> Fraction:
        key = (name, step & ~self._layout.everything)
        known = self._shares.get(key)
        return remember(self._shares, key, self._checker.admitted_share(*key)) if known is None else known


@dataclass(frozen=True)
class Excerpt:
    """Consecutive true transitions, from step `start` of an episode, taken under `version`.

    `context` has the keys of up to two steps before them. `states` has, for each watched version, the last
    three states before them and then their own. `refused` are the steps that broke `version` itself.
    If `final`, the last step is an episode's final observation, and its outputs mean nothing.
    `earlier` has the keys of more steps before, true or not. `own` is as `states`, for `version` and from one
    state before.
    """

    version: int
    start: int
    context: list[int]
    keys: list[int]
    states: dict[int, list[int | None]]
    refused: Collection[int]
    final: bool
    earlier: list[int]
    own: list[int | None]


class StepLog:
    """One copy's completed steps that nobody has looked at yet, packed as the shield in force packs them."""

    STATE = (
        "states",
        "limit",
        "final",
        "refused",
        "untrusted",
        "_start",
        "_context",
        "_pasts",
        "_earlier",
        "_last",
    )

    def __init__(self, keys: Keys) -> None:
        self.states: list[Any] = []
        self.limit = BATCH
        self.final = False
        self.refused: set[int] = set()
        self.untrusted: set[int] = set()
        self._keys = keys
        self._start = 0
        self._context: list[int] = []
        self._earlier: list[int] = []
        self._last: int | None = None

    def follow(
        self, version: int, shield: Shield, watched: Mapping[int, BatchMonitor], window: Window
    ) -> None:
        """The next steps come after `window`, under this version. The log must be drained."""
        self._version, self._watched = version, watched
        self._transcode = Transcoder(shield.strategy.checker.layout, self._keys, self._keys.variables)
        self._pasts = {number: monitor.past(window) for number, monitor in watched.items()}
        self._start, self._last = window.step + 1, None

    def restart(self) -> None:
        """The next step is an episode's first. The log must be drained."""
        self._pasts = dict.fromkeys(self._watched, (None, None, None))
        self._start, self._context, self._earlier, self._last = 0, [], [], None
        self.refused, self.untrusted = set(), set()

    def resume(self, start: int, own: Past, pasts: dict[int, Past]) -> None:
        """The next step is `start`. It follows these states, of the version in force and of those watched."""
        self.restart()
        self._start, self._pasts, self.states = start, pasts, []
        self._context = self._transcode.each(state for state in own[1:] if state is not None)
        self._earlier, self._last = self._context, own[-1]

    def latest(self, steps: int) -> list[State]:
        """The last of the first so many steps of the episode, as far back as a command can be late."""
        keys = [*self._earlier, *self._transcode.each(self.states[-_EARLIER:])]
        return [
            *map(self._keys.decode, keys[: len(keys) + steps - self._start - len(self.states)][-_EARLIER:])
        ]

    @property
    def pasts(self) -> Mapping[int, Past]:
        return self._pasts

    @property
    def is_trusted(self) -> bool:
        """Whether the next step and its context are true transitions."""
        return max(self.untrusted, default=-3) < self._start + len(self.states) - 2

    def skip(self, steps: int) -> None:
        """So many steps were just like those around them."""
        self._start += steps

    def discard(self) -> None:
        self._advance(self._start + len(self.states))

    def drain(self) -> Iterator[Excerpt]:
        first, keys = self._start, self._transcode.each(self.states)
        states = {
            version: monitor.states(self._pasts[version], keys) for version, monitor in self._watched.items()
        }
        self._pasts = {version: tuple(each[-3:]) for version, each in states.items()}
        gaps = sorted(step - first for step in self.untrusted if 0 <= step - first < len(keys))
        refused, final, earlier, own = self.refused, self.final, self._earlier, [self._last, *self.states]
        self._earlier, self._last = (earlier + keys[-_EARLIER:])[-_EARLIER:], own[-1]
        self._advance(first + len(keys))
        for gap, end in pairwise([-1, *gaps, len(keys)]):
            start, context = gap + 1, self._context if gap < 0 else []
            if start < end:
                parts = {version: each[start : end + 3] for version, each in states.items()}
                yield Excerpt(
                    self._version,
                    first + start,
                    context,
                    keys[start:end],
                    parts,
                    refused,
                    final and end == len(keys),
                    (earlier + keys[max(0, start - _EARLIER) : start])[-_EARLIER:],
                    own[start : end + 1],
                )
            self._context = (context + keys[start:end])[-2:]

    def _advance(self, start: int) -> None:
        self._start, self.states, self.final = start, [], False
        self.refused = {step for step in self.refused if step >= start}
        self.untrusted = {step for step in self.untrusted if step >= start - 2}


def sightings(run: Excerpt, original: BatchMonitor) -> Iterator[tuple[Violation, ...]]:
    """The new ways in which the run broke the original assumptions and kept those in force."""
    states = run.states[0]
    steps = original.steps(states, run.final)
    for step, at in dict(zip(steps, range(len(steps)), strict=True)).items():
        if original.is_new(step) and run.start + at not in run.refused and original.broken(step):
            yield original.violations(step, run.start + at, states[at + 1 : at + 4])


class Trial:
    """Counts the steps that have put an earlier version to the test since it last failed.

    A step tests an assumption if the world could have done something on it that the version in force admits
    and the earlier one does not. `names` are the assumptions of the earlier version that have been broken.
    """

    STATE = ("version", "names", "_total", "_each", "clean", "longest_gap")
    clean = longest_gap = 0
    """The steps since it last failed, and the most that there have been between two failures."""

    def __init__(self, version: int, names: Collection[str]) -> None:
        self.version, self.names = version, names
        self._total = self.clean = self.longest_gap = 0
        self._each: Counter[str] = Counter()

    def add(self, run: Excerpt, watched: Mapping[int, BatchMonitor]) -> None:
        earlier, current = watched[self.version], watched[run.version]
        steps = earlier.steps(run.states[self.version], run.final)
        pairs = list(zip(steps, current.steps(run.states[run.version], run.final), strict=True))
        if failed := {step for step in set(steps) if earlier.broken(step)}:
            places = [at for at, step in enumerate(steps) if step in failed]
            pairs = pairs[places[-1] + 1 :]
            self.fail(places)
        for pair, count in Counter(pairs).items():
            self.count(self.tested(earlier, current, *pair), count)

    def take(self, tests: Sequence[bool | None]) -> None:
        """As `add`, for steps that a watcher has judged: None if it failed, else whether it was a test."""
        if places := [at for at, test in enumerate(tests) if test is None]:
            self.fail(places)
        for test, count in Counter(tests[places[-1] + 1 if places else 0 :]).items():
            self.count(tuple(self.names) * bool(test), count)

    def carry_on(self, other: Trial, *, tests: bool) -> None:
        """Go on from its trial under an earlier repair. The `tests` count if nothing has failed since."""
        self.longest_gap, self.clean = other.longest_gap, other.clean
        if tests:
            self._total, self._each = other._total, other._each.copy()

    def fail(self, places: Sequence[int]) -> None:
        """It failed at these places among the next steps."""
        gaps = (later - earlier - 1 for earlier, later in pairwise([-1 - self.clean, *places]))
        self.longest_gap = max(self.longest_gap, *gaps)
        self._total, self._each, self.clean = 0, Counter(), 0

    def tested(self, earlier: BatchMonitor, current: BatchMonitor, old: int, new: int) -> tuple[str, ...]:
        """The assumptions that a step tests, given as each of the two versions packs it."""
        # An assumption that is gone may have become part of another, so then all of them count together.
        subjects = (
            (name, name if name in current.shield.strategy.checker.checks else None) for name in self.names
        )
        return tuple(
            n for n, of in subjects if earlier.admitted_share(of, old) < current.admitted_share(of, new)
        )

    def count(self, tested: tuple[str, ...], times: int) -> None:
        self.clean += times
        self._total += times * bool(tested)
        self._each.update(dict.fromkeys(tested, times))

    def remaining(self, wait: int) -> int:
        """How many more tests it needs at least. Each assumption must have its share of the `wait`."""
        share = math.ceil(wait / max(1, len(self.names)))
        return max([0, wait - self._total, *(share - self._each[name] for name in self.names)])

    @property
    def tests(self) -> int:
        return self._total
