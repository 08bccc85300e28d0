"""Picks the allowed action that takes the place of an unsafe one."""

from __future__ import annotations

import itertools
import logging
import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from repairrl.batch.table import Flags, Integers
from repairrl.runtime.memo import remember
from repairrl.wrappers.options import Options
from repairrl.wrappers.table import ActionTable, Choices

logger = logging.getLogger(__name__)

MAX_CACHED = 4096
_DRAWN_AHEAD = 128


class Replacer:
    """One copy of the environment has one, with a random stream of its own."""

    STATE = ("_random", "ahead", "_warned")

    def __init__(self, table: ActionTable, options: Options, copy: int) -> None:
        self._table = table
        self._options = options
        self._copy = copy
        self._random = random.Random()
        self.ahead: list[float] = []
        """Numbers that were drawn for the lane and not used, the next one last."""
        self._nearest_cache: dict[tuple[Choices, int], int] = {}
        self._warned = False
        if options.seed is not None:
            self.reseed(None)

    def reseed(self, seed: int | None) -> None:
        # A text seed is hashed, so this stream is unrelated to any that the environment makes from `seed`.
        self._random.seed(f"{self._options.seed} {seed} {self._copy}")
        self.ahead = []

    def draw(self, skipped: int, count: int) -> list[float]:
        """So many numbers of the stream, after some that nobody needs."""
        ahead = self.ahead[::-1]
        self.ahead = ahead[skipped + count :][::-1]
        stream = itertools.chain(ahead, itertools.starmap(self._random.random, itertools.repeat(())))
        return list(itertools.islice(stream, skipped, skipped + count))

    def replace(
        self, observation: Any, proposed: Any, index: int | None, allowed: Choices
    ) -> tuple[Any, int]:
        """An allowed action and its place among the shield's. `allowed` is not empty."""
        table, how = self._table, self._options.replace
        if self._options.scores is not None:
            scores = table.actions.scores(self._options.scores(observation))
            choice = allowed[int(np.argmax(np.nan_to_num(scores[list(allowed)], nan=-np.inf)))]
        elif table.actions.lattice is not None and not callable(how):
            action, choice = table.actions.lattice.nearest(proposed, allowed)
            return action, table.indices[choice]
        elif how == "random":
            choice = allowed[int((self.ahead.pop() if self.ahead else self._random.random()) * len(allowed))]
        elif callable(how):
            offered = [table.actions.action(each) for each in allowed]
            answer, place = table.actions.locate(how(observation, proposed, offered))
            found = table.index_of(table.label(answer)[0]) if place is None else table.indices[place]
            if found is not None and table.is_among(allowed, place, found):
                return answer, found
            self._warn_of(answer)
            choice = self.nearest(proposed, index, allowed)
        else:
            choice = self.nearest(proposed, index, allowed)
        return table.actions.action(choice), table.indices[choice]

    def nearest(self, proposed: Any, index: int | None, allowed: Choices) -> int:
        if not isinstance(proposed, int):
            return self._search(proposed, index, allowed)
        if (choice := self._nearest_cache.get(key := (allowed, proposed))) is None:
            choice = remember(self._nearest_cache, key, self._search(proposed, index, allowed), MAX_CACHED)
        return choice

    def _search(self, proposed: Any, index: int | None, allowed: Choices) -> int:
        """The fewest changed outputs, and among those the least distance in the action space."""
        table = self._table
        wanted = {} if index is None else table.outputs[index]
        changed = [sum(other[name] != value for name, value in wanted.items()) for other in table.outputs]
        fewest = min(changed[table.indices[choice]] for choice in allowed)
        tied = [choice for choice in allowed if changed[table.indices[choice]] == fewest]
        gaps = np.array([table.actions.choices[choice] for choice in tied], dtype=np.float64) - proposed
        return tied[int(np.argmin(np.square(gaps).reshape(len(tied), -1).sum(axis=1)))]

    def _warn_of(self, answer: Any) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "The replace callback chose %r, which the shield does not allow. The nearest allowed "
                "action is used instead, now and whenever this happens again.",
                answer,
            )


class Draws:
    """The streams of many replacers, as arrays. Numbers are drawn ahead, but only once one is needed."""

    def __init__(self, replacers: Sequence[Replacer]) -> None:
        self._replacers = replacers
        self._numbers = np.empty((len(replacers), _DRAWN_AHEAD))
        self._used = np.full(len(replacers), _DRAWN_AHEAD)
        self._seeds: dict[int, int | None] = {}

    def reseed(self, seeds: Mapping[int, int | None]) -> None:
        """It takes effect by `give_back` at the latest."""
        self._seeds.update(seeds)
        self._used[list(seeds)] = _DRAWN_AHEAD

    def peek(self, copies: Integers) -> Any:
        for copy in copies[self._used[copies] >= _DRAWN_AHEAD].tolist():
            self._numbers[copy], self._used[copy] = self._draw(copy, _DRAWN_AHEAD), 0
        return self._numbers.take(copies * _DRAWN_AHEAD + self._used[copies])

    def use(self, copies: Flags) -> None:
        self._used += copies

    def give_back(self, copy: int) -> None:
        """Leave the replacer as it would be if it had made every choice itself."""
        self._draw(copy, 0)
        self._replacers[copy].ahead += self._numbers[copy, self._used[copy] :][::-1].tolist()
        self._used[copy] = _DRAWN_AHEAD

    def _draw(self, copy: int, count: int) -> list[float]:
        if copy in self._seeds:
            self._replacers[copy].reseed(self._seeds.pop(copy))
        return self._replacers[copy].draw(max(0, self._used.item(copy) - _DRAWN_AHEAD), count)
