"""A model that was made from a simulator: its tested boxes, and the simulator as it was, for the odds."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from repairrl.errors import InputError
from repairrl.models.brims import admit_brims, reached
from repairrl.models.extremes import ExtremeSearch
from repairrl.models.growth import Growth, Passed, miss_bound
from repairrl.models.identity import Snapshot, matches, on_same_simulator
from repairrl.models.independence import FOREIGN, Noise, noise_of
from repairrl.models.sampling import Batch, Boxes, Plan, batches_of, first_boxes, planned
from repairrl.models.simulator import Simulator
from repairrl.models.transitions import Outcomes, Transitions
from repairrl.variables import State

T = TypeVar("T")

_ERROR = 0.01


@dataclass(frozen=True, eq=False)
class Sampled:
    """`prints` are the simulator's fingerprints, or None if it does not repeat itself.

    `untested` has a digest of each batch's boxes before they grew, and `counts` the odds once counted.
    """

    transitions: Transitions
    simulator: Simulator
    samples: int | None
    seed: int
    workers: int | None
    progress: bool | None
    noise: tuple[Noise, ...] = ()
    prints: dict[Batch, bytes] | None = None
    snapshot: Snapshot | None = None
    untested: dict[Batch, bytes] = field(default_factory=dict)
    counts: list[Outcomes] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        simulator: Simulator,
        actions: tuple[State, ...],
        samples: int | None,
        seed: int,
        workers: int | None,
        progress: bool | None,
    ) -> tuple[Sampled, str]:
        """Sample, test and grow. Also gives the sentence on what the model rests on."""
        simulator.space.check_memory(simulator.space.size * len(actions))
        plans = [planned(simulator, action, samples, seed) for action in range(len(actions))]
        batches = batches_of(simulator, [plan.samples for plan in plans])
        snapshot = Snapshot.of(simulator.step)
        noise = tuple(noise_of(simulator, action, seed) for action in range(len(actions)))
        simulator = replace(simulator, brims=reached(simulator, seed))
        work = partial(_tested_boxes, simulator, plans, noise, seed)
        parts, prints = on_same_simulator(work, simulator, noise, batches, workers, progress)
        boxes, passed, digests = zip(*parts, strict=True)
        move, low, high = (np.concatenate(arrays, axis=-1) for arrays in zip(*boxes, strict=True))
        transitions = Transitions(simulator.space, actions, move, low, high, np.zeros(len(move), bool))
        verdict = f"That gives no bound on misses, since {FOREIGN}"
        if prints is not None:
            steps = _rounded_down(1 / miss_bound(list(passed), transitions.moves, _ERROR))
            verdict = (
                f"With a confidence of {1 - _ERROR:g}, it misses at most 1 in {steps:,} steps from random "
                "states with random actions"
            )
        basis = (
            f"The model is sampled, with {min(plan.samples for plan in plans):,} or more samples for each "
            f"cell and action, and grown until fresh ones found nothing new. {verdict}: it is evidence, not "
            "proof."
        )
        untested = dict(zip(batches, digests, strict=True))
        given = samples, seed, workers, progress
        return cls(transitions, simulator, *given, noise, prints, snapshot, untested), basis

    def again(self, work: Callable[[Simulator, Batch], T], batches: Sequence[Batch]) -> list[T]:
        """More work on the simulator as it was when the model was made."""
        if self.noise and self.prints is None:
            raise InputError(
                f"A bound on risk needs independent samples, but {FOREIGN}. Draw all randomness from the rng "
                "that it is given, make what it remembers an env variable, and make the model again."
            )
        copy = self._copy()
        if copy or (self.prints and matches(self.simulator, self.noise, self.prints)):
            simulator = copy or self.simulator
            parts, prints = on_same_simulator(
                partial(work, simulator), simulator, self.noise, batches, self.workers, self.progress
            )
            if prints is not None:
                return parts
        raise InputError(
            "The simulator may have changed since this model was made, and a bound on risk has to call it "
            "again for the odds. Make a new model, or solve for the bound before changing what it reads."
        )

    def _copy(self) -> Simulator | None:
        """The snapshot's simulator, if it does what the original did."""
        if self.snapshot is None or self.prints is None:
            return None
        try:
            copy = replace(self.simulator, step=self.snapshot.restored())
            return copy if matches(copy, self.noise, self.prints) else None
        except Exception:  # What pickles need not work afterwards, and the original may still do.
            return None

    def grew_from(self, earlier: Transitions) -> bool:
        """Whether these are the model's boxes as they were before their test."""
        own = self.transitions.actions
        if earlier.space != self.transitions.space or any(action not in own for action in earlier.actions):
            return False
        rows = {own.index(action): row for row, action in enumerate(earlier.actions)}
        for (action, cells), expected in self.untested.items():
            if action in rows:
                first = rows[action] * earlier.space.size + cells.start
                part = slice(*np.searchsorted(earlier.move, [first, first + len(cells)]))
                if (
                    _digest((earlier.move[part] - first, earlier.low[:, part], earlier.high[:, part]))
                    != expected
                ):
                    return False
        return True


def _tested_boxes(
    simulator: Simulator, plans: Sequence[Plan], noise: Sequence[Noise], seed: int, batch: Batch
) -> tuple[Boxes, Passed, bytes]:
    action, cells = batch
    first = first_boxes(simulator, action, cells, plans[action], seed)
    digest = _digest(first[0])
    search = ExtremeSearch(
        simulator, batch, plans[action], first, noise[action], [seed, action, cells.start, 1]
    )
    passed, boxes = Growth(search, noise[action], [seed, action, cells.start, 2]).run(), search.boxes
    admit_brims(simulator, batch, plans[action], boxes, [seed, action, cells.start, 3])
    move = (boxes.column + action * simulator.space.size + cells.start).astype(np.int32)
    return (move, boxes.low, boxes.high), passed, digest


def _digest(boxes: Boxes) -> bytes:
    return hashlib.sha256(b"".join(part.astype(np.int32).tobytes() for part in boxes)).digest()


def _rounded_down(number: float) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, math.floor(math.log10(number)) - 1)
    return math.floor(number / unit) * unit
