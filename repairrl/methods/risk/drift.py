"""A sequential test of whether the steps seen still follow a model's odds.

Odds seldom drift one entry at a time, so the test looks at *patterns*: all slips, those of one action, those
that make one change, and so on down to a single entry. For each, the slips seen are set against those due.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from repairrl.methods.risk.odds import LIKELIEST, Odds, steps_of, totals
from repairrl.methods.risk.screen import MOST_ENTRIES, Screen
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.runtime.labels import described

FEATURES = ((), ("action",), ("change",), ("action", "change"), ("cell",), ("action", "cell", "change"))
"""Each kind of pattern, by what its slips have in common."""

RATIOS = np.array([1.02, 1.08, 1.25, 1.6, 2.5, 6, 50])
# A window is tested each time that about so large a share of it is new.
_NEW_SHARE = 1 / 2


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each step was seen, by its `Odds.keys` number. The numbers are distinct and ascend."""

    keys: Integers
    times: Floats

    @classmethod
    def of(cls, times: Mapping[int, int]) -> Counts:
        keys = sorted(times)
        return cls(np.array(keys, dtype=np.int64), np.array([times[key] for key in keys], dtype=float))

    def __add__(self, other: Counts) -> Counts:
        keys, place = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        return Counts(keys, totals(place, np.concatenate([self.times, other.times]), len(keys)))

    @property
    def steps(self) -> int:
        return int(self.times.sum())


@dataclass(frozen=True)
class SlipPattern:
    kind: int
    number: int


@dataclass(frozen=True, eq=False)
class Slips:
    """The slips of the moves that some steps tried: how often each was `seen` in so many `trials`.

    `entries` are their places among all the odds' entries, and `odds` has them alone, with chances.
    """

    entries: Integers
    odds: Odds
    seen: Floats
    trials: Floats

    @classmethod
    def of(cls, odds: Odds, counts: Counts) -> Slips:
        moves, place = np.unique(counts.keys // (odds.space.size + 1), return_inverse=True)
        begins, stops = odds.starts[moves], odds.starts[moves + 1]
        entries, row = ranges(begins, stops), np.arange(len(moves)).repeat(stops - begins)
        tried = odds.taken(entries)
        keys = tried.keys()
        at = np.minimum(np.searchsorted(counts.keys, keys), len(counts.keys) - 1)
        # A table may list one cell twice, since only some ways to it end the episode. They share its count.
        same = np.cumsum(np.diff(keys, prepend=-1) > 0) - 1
        share = tried.weight / np.maximum(totals(same, tried.weight)[same], 1e-300)
        seen = np.where(counts.keys[at] == keys, counts.times[at] * share, 0)
        chance = tried.weight / np.maximum(totals(row, tried.weight)[row], 1e-300)
        slips = (odds.groups[entries] != LIKELIEST) & (tried.cell >= 0) & (chance > 0)
        limits = tried.limits or (chance, chance)
        found = Odds(odds.space, odds.actions, tried.move, tried.cell, tried.ends, chance, limits).taken(
            slips
        )
        return cls(entries[slips], found, seen[slips], totals(place, counts.times)[row[slips]])

    @cached_property
    def patterns(self) -> tuple[Integers, Integers, Integers]:
        """The kind and the number of each pattern that occurs, and for each kind a row with each slip's."""
        numbers, place = np.unique(
            pattern_numbers(self.odds) * len(FEATURES) + np.arange(len(FEATURES))[:, None],
            return_inverse=True,
        )
        return numbers % len(FEATURES), numbers // len(FEATURES), place.reshape(len(FEATURES), -1)

    def summed(self, amounts: Floats) -> Floats:
        """The sum over each pattern's slips."""
        return totals(self.patterns[2].ravel(), np.tile(amounts, len(FEATURES)))

    def describe(self, pattern: SlipPattern) -> str:
        """Such as "RIGHT slips 31% of the time, not 10%"."""
        odds, features = self.odds, FEATURES[pattern.kind]
        members = members_of(odds, pattern)
        trials = self.trials[members][np.diff(odds.move[members], prepend=-1) > 0].sum()
        seen, due = self.seen[members].sum() / trials, (self.trials * odds.weight)[members].sum() / trials
        example = odds.taken(np.flatnonzero(members)[:1])
        action, cell = divmod(int(example.move[0]), odds.space.size)
        words = [action_name(odds, action) if "action" in features else "an action"]
        words.append(change_words(odds, int(example.changes()[0])) if "change" in features else "slips")
        if "cell" in features:
            words.insert(0, f"from {described(odds.space.state(cell))},")
        return f"{' '.join(words)} {percent(seen)} of the time, not {percent(due)}"


def pattern_numbers(odds: Odds) -> Integers:
    """For each kind of pattern, a row that tells the entries' patterns apart."""
    action, cell = np.divmod(odds.move.astype(np.int64), odds.space.size)
    change = odds.changes() + 1
    return np.array([0 * cell, action, change, change * len(odds.actions) + action, cell, odds.keys()])


def members_of(odds: Odds, pattern: SlipPattern) -> Flags:
    return np.asarray(pattern_numbers(odds)[pattern.kind] == pattern.number)


def action_name(odds: Odds, action: int) -> str:
    values = list(odds.actions[action].values())
    return values[0] if len(values) == 1 and isinstance(values[0], str) else described(odds.actions[action])


def change_words(odds: Odds, change: int) -> str:
    steps = zip(odds.space.variables, steps_of(odds.space, np.array([change]))[:, 0].tolist(), strict=True)
    parts = [
        f"{v.name} by {step:+d}{' cells' if v.kind == 'real' else ''}"
        if v.kind in ("integer", "real")
        else v.name
        for v, step in steps
        if step
    ]
    return f"changes {' and '.join(parts)}" if parts else "changes nothing"


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


@dataclass(frozen=True, eq=False)
class Refutation:
    """The latest steps that refute the odds, and the clearest way in which they do."""

    counts: Counts
    description: str


class DriftTest:
    """Takes steps in batches. While the odds are right, the chance that it *ever* rings is below `error`.

    For a pattern with m slips due and c seen, r^c exp(-(r - 1) m) has a mean of at most 1, for any ratio r.
    So it passes a level with a chance of at most 1 over that level. The error is shared out among the ratios,
    the patterns and the windows tested, of which the nth gets 1 / (n (n + 1)).
    """

    def __init__(self, odds: Odds, error: float) -> None:
        self.steps = 0
        self._error, self._tests, self._batches = error, 0, 0
        # The steps since the last alarm, oldest first, in blocks of 1, 2, 4... batches, two of each at most.
        self._blocks: list[tuple[int, Counts]] = []
        self.follow(odds)

    def follow(self, odds: Odds) -> None:
        """Test against other odds from now on."""
        self._odds = odds
        actions, entries = len(odds.actions), len(odds.move)
        changes = min(entries, math.prod(2 * size - 1 for size in odds.space.shape))
        patterns = np.array([1, actions, changes, min(entries, actions * changes), odds.space.size, entries])
        self._levels = np.log(patterns * len(FEATURES) * 2 * len(RATIOS) / self._error)
        self._screen = None
        if odds.last is None and 0 < entries <= MOST_ENTRIES:
            keys = np.unique(odds.keys())
            slips = Slips.of(odds, Counts(keys, np.ones(len(keys))))
            self._screen = Screen(slips.odds, slips.seen, slips.patterns[2], self._levels[slips.patterns[0]])

    @property
    def memory(self) -> Any:
        return self.steps, self._tests, self._batches, [(size, vars(counts)) for size, counts in self._blocks]

    @memory.setter
    def memory(self, memory: Any) -> None:
        self.steps, self._tests, self._batches, blocks = memory
        self._blocks = [(size, Counts(**counts)) for size, counts in blocks]
        self.follow(self._odds)

    def since_alarm(self) -> Counts:
        return sum((counts for _, counts in self._blocks), Counts.of({}))

    def add(self, batch: Counts) -> Refutation | None:
        self.steps, self._batches = self.steps + batch.steps, self._batches + 1
        blocks = self._blocks
        blocks.append((1, batch))
        for at in range(len(blocks) - 3, -1, -1):
            if at + 2 < len(blocks) and blocks[at][0] == blocks[at + 2][0]:
                blocks[at : at + 2] = [(2 * blocks[at][0], blocks[at][1] + blocks[at + 1][1])]
        lengths, findings = list(accumulate(size for size, _ in reversed(blocks))), []
        if self._screen is not None:
            self._screen.add(batch.keys, batch.times, lengths)
        for count in self._windows(lengths):
            self._tests += 1
            surcharge = math.log(self._tests * (self._tests + 1))
            if self._screen is None or not self._screen.clears(lengths[count - 1], surcharge):
                window = sum((counts for _, counts in blocks[-2 : -count - 1 : -1]), blocks[-1][1])
                excess, words = self._refutation(window)
                findings.append((excess - surcharge, words, window))
        excess, words, window = max(findings, key=lambda finding: finding[0], default=(0, str, batch))
        if excess <= 0:
            return None
        self.steps, self._blocks = 0, []
        return Refutation(window, f"{words()}, in the last {window.steps:,} steps")

    def _windows(self, lengths: Sequence[int]) -> list[int]:
        """How many of the latest blocks make 1, 2, 4... batches or so. The longer ones come more seldom."""
        longest, counts = (self._batches & -self._batches) / _NEW_SHARE, [1]
        for count, length in enumerate(lengths, 1):
            if 1.5 * lengths[counts[-1] - 1] <= length <= longest:
                counts.append(count)
        return counts

    def _refutation(self, window: Counts) -> tuple[float, Callable[[], str]]:
        """By how much the clearest pattern passes its level, as a logarithm, and how to put it in words."""
        slips = Slips.of(self._odds, window)
        if not len(slips.seen):
            return -math.inf, str
        assert slips.odds.limits is not None
        kinds, numbers, _ = slips.patterns
        seen = slips.summed(slips.seen)[:, None] * np.log(RATIOS)
        least, most = (slips.summed(slips.trials * limit)[:, None] for limit in slips.odds.limits)
        evidence = np.maximum(seen - (RATIOS - 1) * most, (1 - 1 / RATIOS) * least - seen).max(axis=1)
        excess = evidence - self._levels[kinds]
        best = excess.argmax()
        return float(excess[best]), partial(slips.describe, SlipPattern(int(kinds[best]), int(numbers[best])))
