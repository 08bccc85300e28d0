"""A bounded summary of all the steps seen, so that a repair learns from ordinary steps too."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import islice

from repairrl.variables import State

Triple = tuple[Hashable | None, Hashable | None, Hashable]
"""The keys of three consecutive steps. None stands for a step before the start of the episode."""

_MOST_PERIODS = 8
_LONGEST_STRIDE = 15
_MOST_RECENT_STEPS = 4096


class Experience:
    """Counts how often each sequence of three steps was seen, and keeps the latest runs whole.

    A step is a hashable key other than None, and `decode` turns a key into the declared variables' values.
    The counts are kept apart for the `periods` between violations, because the steps from before a fault
    first struck say little about when it strikes. A period with over `most` different entries keeps a sample.
    """

    STATE = ("periods", "recent", "_recent_steps", "_runs", "_stride")

    def __init__(self, decode: Callable[[Hashable], State], most: int = 4096) -> None:
        self.decode, self._most = decode, most
        self.periods: list[Counter[Triple]] = [Counter()]
        self.recent: deque[tuple[int, int, tuple[Hashable, ...]]] = deque()
        self._recent_steps = self._runs = 0
        self._stride = 1

    def add(self, start: int, keys: Sequence[Hashable], known: int = 0) -> None:
        """Take consecutive steps of one episode, of which `keys[0]` is step `start`.

        The first `known` keys were handed over before, and are only context. Within an episode, give two.
        """
        if len(keys) <= known:
            return
        run = tuple(keys)
        self._runs += 1
        if self._runs % self._stride == 0:
            counts = self.periods[-1]
            padded = (None, None, *run)[known:] if start == 0 else run[max(0, known - 2) :]
            counts.update(zip(padded, padded[1:], padded[2:], strict=False))
            if len(counts) > self._most:
                # What is kept is a sample now, so the agent need not wait for every run to be counted.
                self.periods[-1] = _thinned(counts, self._most)
                self._stride = min(2 * self._stride + 1, _LONGEST_STRIDE)
        self.recent.append((start, known, run[:_MOST_RECENT_STEPS]))
        self._recent_steps += len(self.recent[-1][2])
        while self._recent_steps > _MOST_RECENT_STEPS:
            self._recent_steps -= len(self.recent.popleft()[2])

    def mark(self) -> None:
        """Say that an assumption has just failed. The steps that led up to it must have been added."""
        periods, self._stride = self.periods, 1
        if periods[-1]:
            periods.append(Counter())
        if len(periods) > _MOST_PERIODS:
            sizes = [period.total() for period in periods]
            at = min(range(1, len(periods) - 2), key=lambda at: sizes[at] + sizes[at + 1])
            periods[at : at + 2] = [_thinned(periods[at] + periods[at + 1], self._most)]


def _thinned(counts: Counter[Triple], most: int) -> Counter[Triple]:
    """Every second entry, until they fit: the choice does not depend on what the steps say."""
    while len(counts) > most:
        counts = Counter(dict(islice(counts.items(), 0, None, 2)))
    return counts
