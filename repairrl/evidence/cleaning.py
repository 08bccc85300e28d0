"""The latest steps with the likeliest truth in place of each reading."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import cast

import numpy as np

from repairrl.evidence.moves import Moves
from repairrl.evidence.smoothing import Excuses, Smoother
from repairrl.evidence.trail import Outlook, Stretch
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.runtime.labels import Transcoder
from repairrl.runtime.readings import Reader

_Place = tuple[int, int]
"""A stretch's position among the stretches, and a state's in it."""


@dataclass(frozen=True)
class _Chain:
    """Consecutive states as they were read, from step `start` of an episode, and their `places`."""

    start: int
    states: list[int]
    places: list[list[_Place]]


class Cleaned:
    """The arrays have a row for each reading, in order along each chain, and a column for each input.

    `errors` are in codes. A reading is `repeated` if it is the one before or, first in its chain, the next.
    It is `failed` if no known fault leads to it, and `paired` if the next is too. `firsts` has the row at
    which its chain begins. `corrections` has the true inputs by the step number and inputs of wrong readings.
    """

    def __init__(
        self, outlook: Outlook, moves: Moves, stretches: Sequence[Stretch], since: int, excuses: Excuses
    ) -> None:
        self._outlook, self._axes = outlook, Reader(outlook.layout, ()).axes
        self._inputs = outlook.layout.mask(outlook.layout.inputs.names)
        self.stretches = [each._replace(states=list(each.states)) for each in stretches]
        self.corrections: dict[tuple[int, int], int] = {}
        self.mended_starts = 0
        """How many fewer first states break the assumptions."""
        self._paths: list[tuple[Smoother, list[int]]] = []
        chains = _chains(stretches, since, outlook.to_keys)
        failures = [self._clean(chain, Smoother(outlook, moves, excuses, chain.states)) for chain in chains]
        reads = self._codes(chain.states for chain in chains)
        neighbours = ([*(c.states[1:2] or [~c.states[0]]), *c.states[:-1]] for c in chains)
        self.errors = reads - self._codes(path for _, path in self._paths)
        self.repeated = reads == self._codes(neighbours)
        self.failed = np.array([failed for each in failures for failed in each], bool)
        self.paired = self.failed & np.array(
            [failed for each in failures for failed in (*each[1:], False)], bool
        )
        lengths = [len(chain.states) for chain in chains]
        self.firsts = np.repeat(np.cumsum([0, *lengths])[:-1], lengths)

    @property
    def is_followed(self) -> bool:
        """Whether a reading follows some error. Only that can show that the error does not last."""
        return bool(self.errors[:-1][np.diff(self.firsts) == 0].any())

    def _clean(self, chain: _Chain, smoother: Smoother) -> list[bool]:
        """Put the chain's true path in its places. Gives whether the step to each reading failed."""
        failed, path, inputs = smoother.failures(is_start=not chain.start), chain.states, self._inputs
        if any(failed):
            path = smoother.path(failed.index(True), is_start=not chain.start)
        self._paths.append((smoother, path))
        if not chain.start:
            first = self._outlook.layout.first | path[0] & inputs
            self.mended_starts += failed[0] - bool(self._outlook.checker.on_inputs(first))
        for step, (read, truth, places) in enumerate(
            zip(chain.states, path, chain.places, strict=True), chain.start
        ):
            if (read ^ truth) & inputs:
                self.corrections[step, read & inputs] = truth & inputs
            for stretch, place in places:
                cast("list[int]", self.stretches[stretch].states)[place] = truth
        return failed

    def _codes(self, runs: Iterable[Sequence[int]]) -> Integers:
        codes = [
            [(state & axis.field) >> axis.offset for axis in self._axes] for run in runs for state in run
        ]
        return np.array(codes, int).reshape(len(codes), len(self._axes))

    @cached_property
    def choices(self) -> Floats:
        """For the repeated readings, the bits for the true step of that input."""
        places = [(smoother, path, at) for smoother, path in self._paths for at in range(len(path))]
        found = np.zeros(self.errors.shape)
        for row, column in np.argwhere(self.repeated & self.errors.any(axis=0)).tolist():
            smoother, path, at = places[row]
            found[row, column] = smoother.choices(path, at, self._axes[column])
        return found

    def noise_bits(self, noisy: Flags, deviations: Floats) -> float:
        """What Gaussian noise on the `noisy` readings adds to the bits, if all true paths count."""
        errors = (
            [each[1:] for each in zip(flags, self._axes, row, deviations.tolist(), strict=True) if each[0]]
            for flags, row in zip(noisy.tolist(), self.errors.tolist(), strict=True)
        )
        return sum(smoother.noise_bits(path, [*islice(errors, len(path))]) for smoother, path in self._paths)


def _chains(stretches: Sequence[Stretch], since: int, to_keys: Transcoder) -> list[_Chain]:
    """Join the stretches that go on from each other. Only the steps from the time `since` on count."""
    chains, ends = [], defaultdict[int, list[_Chain]](list)
    for number, stretch in enumerate(stretches):
        chain, count = None, len(stretch.states)
        for place, state in enumerate(stretch.states):
            step = stretch.start - 1 + place
            if state is None or stretch.end - (count - 2 - place) * stretch.pace < since:
                continue
            if not place and (chain := _taken(ends[step], stretch.earlier, to_keys)):
                chain.places[-1].append((number, place))
                continue
            if chain is None:
                chains.append(chain := _Chain(step, [], []))
            chain.states.append(state)
            chain.places.append([(number, place)])
        if chain is not None:
            ends[chain.start + len(chain.states) - 1].append(chain)
    return chains


def _taken(chains: list[_Chain], earlier: Sequence[int], to_keys: Transcoder) -> _Chain | None:
    """Take out the latest chain that ends with these keys. Many copies may be at the same step."""
    for at in reversed(range(len(chains))) if earlier else ():
        pairs = zip(reversed(chains[at].states), reversed(earlier), strict=False)
        if all(to_keys(state) == key for state, key in pairs):
            return chains.pop(at)
    return None
