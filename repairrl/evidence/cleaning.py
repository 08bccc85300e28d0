"""The latest steps with the likeliest truth in place of each reading."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from repairrl.evidence.moves import Moves
from repairrl.evidence.smoothing import Excuses, Smoother
from repairrl.evidence.trail import Outlook, Stretch
from repairrl.models.transitions import Flags, Floats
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
    It is `failed` if no known fault leads to it. `corrections` has the true inputs for the step numbers and
    inputs of the wrong readings.
    """

    def __init__(
        self, outlook: Outlook, moves: Moves, stretches: Sequence[Stretch], since: int, excuses: Excuses
    ) -> None:
        self._axes, inputs = Reader(outlook.layout, ()).axes, outlook.layout.mask(outlook.layout.inputs.names)
        self.corrections: dict[tuple[int, int], int] = {}
        self.mended_starts = 0
        self._paths: list[tuple[Smoother, list[int]]] = []
        states, rows = (
            [list(stretch.states) for stretch in stretches],
            list[tuple[int, int, int, bool, bool]](),
        )
        for chain in _chains(stretches, since, outlook.to_keys):
            smoother, read = Smoother(outlook, moves, excuses, chain.states), chain.states
            failed = smoother.failures(is_start=not chain.start)
            path = (
                smoother.path(self._first_doubt(read, failed, excuses), is_start=not chain.start)
                if any(failed)
                else read
            )
            self._paths.append((smoother, path))
            if not chain.start:
                self.mended_starts += failed[0] - bool(
                    outlook.checker.on_inputs(outlook.layout.first | path[0] & inputs)
                )
            rows += zip(
                read, path, [*(read[1:2] or [~read[0]]), *read], failed, [*failed[1:], False], strict=False
            )
            for at, (truth, places) in enumerate(zip(path, chain.places, strict=True)):
                if (read[at] ^ truth) & inputs:
                    self.corrections[chain.start + at, read[at] & inputs] = truth & inputs
                for stretch, place in places:
                    states[stretch][place] = truth
        self.stretches = [each._replace(states=own) for each, own in zip(stretches, states, strict=True)]
        reads, truths, befores = (
            np.array([[(row[at] & a.field) >> a.offset for a in self._axes] for row in rows], int).reshape(
                -1, len(self._axes)
            )
            for at in range(3)
        )
        self.errors, self.repeated = reads - truths, reads == befores
        lengths = [len(path) for _, path in self._paths]
        self.firsts = np.repeat(np.cumsum([0, *lengths])[:-1], lengths)
        """The row at which each reading's chain begins."""
        self.failed: Flags = np.array([row[3] for row in rows], bool)
        self.paired: Flags = np.array([row[3] and row[4] for row in rows], bool)
        """Whether the step from it failed too."""

    @cached_property
    def choices(self) -> Floats:
        """For the repeated readings, the bits for the true step of that input."""
        places = [(smoother, path, at) for smoother, path in self._paths for at in range(len(path))]
        found = np.zeros(self.errors.shape)
        for row, column in np.argwhere(self.repeated & self.errors.any(axis=0)).tolist():
            smoother, path, at = places[row]
            found[row, column] = smoother.choices(path, at, self._axes[column])
        return found

    def _first_doubt(self, read: Sequence[int], failed: list[bool], excuses: Excuses) -> int:
        """With no noise expected, it is just before the first failure, or the repeats that end in it."""
        start, fields = (
            max(failed.index(True) - 2, 0),
            [a.field for a in self._axes if a.field & excuses.fields],
        )
        while start and not all((read[start] ^ read[start - 1]) & field for field in fields):
            start -= 1
        return 0 if any(sensor.noise for sensor in excuses.expected) else start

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
