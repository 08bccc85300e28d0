"""The sets of states from which a shield wins, where its states' masks alone do not tell.

The runtime solves that game for a set when it meets one. C cannot, so the sets that it may meet are listed
and solved here. A part of a winning set wins too, so only the greatest are kept.
"""

from __future__ import annotations

import itertools
import logging
from collections import deque
from collections.abc import Iterator

from repairrl.errors import LimitError
from repairrl.runtime.corridors import Befores
from repairrl.runtime.diagrams import contains
from repairrl.runtime.estimator import StateSet, TooMany
from repairrl.runtime.strategy import Strategy

logger = logging.getLogger(__name__)

MOST_WORK = 10_000_000
"""The states, of all sets together, that are looked at for what follows a fault."""


def winning_sets(strategy: Strategy) -> list[frozenset[int]]:
    """The greatest winning sets of packed states. Raises `LimitError` if the game is too large to solve."""
    search, greatest = _Search(strategy), list[Befores]()
    search.explore(faults=False)
    try:
        search.explore(faults=True)
    except (LimitError, TooMany):
        logger.warning(
            "Too many sets of states can follow a missing reading, a violation or a forbidden action to "
            "solve them all. In one that is left, the export is recovering until it is back in a solved one."
        )
    for befores in sorted(search.won, key=lambda each: (-len(each), sorted(each))):
        if not any(map(befores.issubset, greatest)):
            greatest.append(befores)
    return [frozenset(before >> strategy.checker.layout.width for before in each) for each in greatest]


class _Search:
    def __init__(self, strategy: Strategy) -> None:
        self._strategy, self._tracker = strategy, strategy.tracker
        self._estimator, self._reader = strategy.tracker.estimator, strategy.tracker.reader
        self._inputs = sum(axis.field for axis in self._reader.axes)
        self._memories: set[int] = set()
        self._followed: set[tuple[frozenset[int], frozenset[int]]] = set()
        self._work = 0
        self.won: set[Befores] = set()

    def explore(self, *, faults: bool) -> None:
        """Follow the plays in which readings are whole and the shield is obeyed or, with `faults`, all."""
        tracker, start = self._tracker, self._estimator.start.befores
        assert start is not None
        seen, met, pending = {start}, set(), deque([start])
        while pending:
            for states in self._sets(pending.popleft(), faults):
                if (key := frozenset(states.acting)) in met or not key:
                    continue
                met.add(key)
                answers = tracker.answers(states)
                choices, winning = tracker.common(answer for _, answer in answers)
                for code in self._strategy.codes:
                    if (is_asked := winning and contains(choices, code, 0)) or faults:
                        following = tracker.befores(tracker.complete(answers, code, ())[0])
                        if is_asked and tracker.corridors.wins(following):
                            self.won.add(following)
                        if following not in seen:
                            seen.add(following)
                            pending.append(following)

    def _sets(self, befores: Befores, faults: bool) -> Iterator[StateSet]:
        estimator, reader = self._estimator, self._reader
        if not faults:
            yield from self._tracker.corridors.sets(befores)
            return
        following = estimator.narrowed(befores, 0, self._inputs)
        # Every reading picks from these, so sets with the same successors need only one look.
        key = frozenset(following.steps), frozenset(following.ongoing)
        truths = [] if key in self._followed else [step & self._inputs for step in following.steps]
        self._followed.add(key)
        self._spend(len(befores) + len(following.steps))
        self._spend(len(truths) * reader.count(0, 0))
        readings = {reading for truth in truths for reading in reader.admitted(truth, 0)}
        for unread in self._unread():
            for reading in sorted({reading & ~unread for reading in readings}):
                self._spend(
                    len(befores) + len((states := estimator.narrowed(befores, reading, unread)).steps)
                )
                yield states
        # After a violation, the runtime goes on from all that the reading admits.
        for before in sorted(befores):
            if before & estimator.kept not in self._memories:
                self._memories.add(before & estimator.kept)
                for unread in self._unread():
                    for reading in reader.admitted(0, self._inputs & ~unread):
                        if not reading & reader.noisy & unread:
                            self._spend(reader.count(reading, unread))
                            steps = (before | each for each in reader.admitted(reading, unread))
                            yield StateSet({s & estimator.kept: s for s in steps}, reader, lawful=False)

    def _unread(self) -> Iterator[int]:
        return map(sum, itertools.product(*((0, axis.field) for axis in self._reader.axes)))

    def _spend(self, states: int) -> None:
        self._work += states + 1
        if self._work > MOST_WORK:
            raise TooMany
