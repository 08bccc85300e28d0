"""The safety game on sets of states, for ways so narrow that the masks of a set's states may share nothing.

The world picks a reading, which narrows the set, and the shield picks an action that all its states allow.
The sets that can arise are listed, and those that lose are struck out backwards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from repairrl.errors import LimitError
from repairrl.runtime.diagrams import NONE, Choices, assignments
from repairrl.runtime.estimator import MOST_STATES, StateSet

if TYPE_CHECKING:
    from repairrl.runtime.strategy import Strategy
    from repairrl.runtime.tracker import Tracker

MOST_WORK = 1_000_000
"""The states, of all sets together, that are looked at for one shield."""

Befores = frozenset[int]


class Corridors:
    def __init__(self, tracker: Tracker, strategy: Strategy) -> None:
        self._tracker, self._strategy, self._estimator = tracker, strategy, tracker.estimator
        self._wins: dict[Befores, bool] = {}
        self._work = 0

    def wins_from_start(self) -> bool:
        """Raises `LimitError` if that takes too many sets to tell."""
        start = self._estimator.start.befores
        assert start is not None
        return self.wins(start)

    def wins_from_some_start(self) -> bool:
        """The same for a world whose start is not limited, where one first reading that wins is enough."""
        start = self._estimator.start.befores
        assert start is not None
        return any(self.wins(each) for options in self._options(start) for each in options)

    def allowed(self, states: StateSet, choices: Choices) -> Choices:
        """Those of the choices after which no readings can leave the shield without an action."""
        codes = []
        for code, befores in self._moves(states, choices):
            try:
                # The sets that the start leads to come first, so that no other can use up the work.
                self.wins_from_start()
                codes += [code] * self.wins(befores)
            except LimitError:
                continue
        return self._strategy.diagrams.any_of(codes, self._strategy.outputs.bits)

    def _moves(self, states: StateSet, choices: Choices) -> Iterator[tuple[int, Befores]]:
        tracker, outputs = self._tracker, self._strategy.outputs
        for code in assignments(choices, outputs.bits, outputs.hidden):
            yield code, tracker.befores(tracker.complete(tracker.answers(states), code, ())[0])

    def _spend(self, states: int) -> None:
        self._work += states
        if self._work > MOST_WORK:
            raise LimitError(
                f"With this noise, the sets of states that can arise have over {MOST_WORK:,} states in all."
            )

    def sets(self, befores: Befores) -> Iterator[StateSet]:
        """What each reading that may come next leaves possible, unless the episode is then surely over."""
        checker, reader = self._strategy.checker, self._tracker.reader
        inputs = checker.layout.everything & ~checker.layout.inputs.free
        truths = {
            bits for each in befores for bits in islice(checker.alternatives(each, inputs), MOST_STATES + 1)
        }
        self._spend(MOST_WORK if len(truths) > MOST_STATES else sum(reader.count(t, 0) for t in truths) // 8)
        seen = {frozenset[int]()}
        for reading in sorted({reading for truth in truths for reading in reader.admitted(truth, 0)}):
            states = self._estimator.narrowed(befores, reading, 0)
            self._spend(len(befores) + len(states.steps))
            if (key := frozenset(states.ongoing)) not in seen:
                seen.add(key)
                yield states

    def _options(self, befores: Befores) -> Iterator[set[Befores]]:
        """For each reading, the sets that the shield can choose among."""
        for states in self.sets(befores):
            choices, winning = self._tracker.common(each for _, each in self._tracker.answers(states))
            yield {following for _, following in self._moves(states, choices if winning else NONE)}

    def wins(self, root: Befores) -> bool:
        """Whether no readings can leave the shield without an action, after this set of states."""
        if root in self._wins:
            return self._wins[root]
        seen, pending, losing = {root}, [root], list[Befores]()
        waiting: defaultdict[Befores, list[tuple[Befores, set[Befores]]]] = defaultdict(list)
        while pending:
            befores, found = pending.pop(), []
            for options in self._options(befores):
                if not (options := {each for each in options if self._wins.get(each, True)}):
                    losing.append(befores)
                    break
                found.append(options)
            else:
                for options in found:
                    for following in options:
                        waiting[following].append((befores, options))
                        if following not in seen and following not in self._wins:
                            seen.add(following)
                            pending.append(following)
        lost = set(losing)
        while losing:
            for befores, options in waiting.pop(gone := losing.pop(), ()):
                options.discard(gone)
                if not options and befores not in lost:
                    lost.add(befores)
                    losing.append(befores)
        self._wins |= {befores: befores not in lost for befores in seen}
        return self._wins[root]


def wins_from_start(strategy: Strategy) -> bool:
    """Whether a shield can stay safe under its declared noise. Raises `LimitError` if that takes too long."""
    return strategy.tracker.corridors.wins_from_start()
