"""Keeping a simulator as it was: a private copy of it, and a fingerprint of what it does.

A simulator is called again for its odds, and in other processes. By then a variable that it reads may have
another value, and a fresh process has none of the changes that were made to a module.
"""

from __future__ import annotations

import hashlib
import io
import math
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np

from repairrl.models.batches import in_batches
from repairrl.models.draws import QuantileGenerator
from repairrl.models.independence import Noise
from repairrl.models.sampling import Batch
from repairrl.models.simulator import Simulator, StepFunction

T = TypeVar("T")

# A fingerprint takes at least so many steps in all: fewer, if the states have no draws of their own.
_STEPS, _FEWER_STEPS, _CALLS = 1 << 17, 1 << 14, 1 << 10
_CHECKED_AGAIN = 16


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A function with the values that it closes over. Classes and modules are `shared` with the original.

    To unpickle a class in the process that it came from would set the user's own class back too.
    """

    data: bytes
    shared: list[Any]

    @classmethod
    def of(cls, step: StepFunction) -> Snapshot | None:
        shared: list[Any] = []

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, obj: object) -> int | None:
                if not isinstance(obj, type | ModuleType):
                    return None
                shared.append(obj)
                return len(shared) - 1

        buffer = io.BytesIO()
        try:
            Pickler(buffer).dump(step)
        except Exception:  # Anything may fail to pickle, and the fingerprint alone is then the guard.
            return None
        return cls(buffer.getvalue(), shared)

    def restored(self) -> StepFunction:
        shared = self.shared

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> Any:
                return shared[pid]

        step: StepFunction = Unpickler(io.BytesIO(self.data)).load()
        return step


def fingerprint(simulator: Simulator, noise: Sequence[Noise], batch: Batch) -> bytes:
    """A digest of where fixed draws lead from fixed places in every cell of the batch."""
    (action, cells), space = batch, simulator.space
    share = len(cells) / space.size / len(simulator.actions)
    rng, digest = QuantileGenerator([action, cells.start]), hashlib.sha256()
    calls = math.ceil(_CALLS * share) if noise[action] == "shared" else 1
    least = _STEPS if noise[action] == "separate" else _FEWER_STEPS
    steps = max(calls, len(cells) * math.ceil(least * share / len(cells)))
    for some in np.array_split(np.resize(np.arange(cells.start, cells.stop), steps), calls):
        codes = space.codes(some)
        rng.follow((), len(some), rng.magnified)
        digest.update(simulator.codes(simulator.stepped(codes, rng.even(codes.shape), action, rng)).tobytes())
    return digest.digest()


@dataclass(frozen=True, eq=False)
class _Checked(Generic[T]):
    """Work that another process does only if its copy of the simulator has the caller's fingerprint."""

    work: Callable[[Batch], T]
    simulator: Simulator
    noise: Sequence[Noise]
    caller: int

    def __call__(self, task: tuple[Batch, bytes]) -> T | None:
        batch, expected = task
        same = os.getpid() == self.caller or fingerprint(self.simulator, self.noise, batch) == expected
        return self.work(batch) if same else None


def on_same_simulator(
    work: Callable[[Batch], T],
    simulator: Simulator,
    noise: Sequence[Noise],
    batches: Sequence[Batch],
    workers: int | None,
    progress: bool | None,
) -> tuple[list[T], dict[Batch, bytes] | None]:
    """`work` of each batch, and the fingerprints. None for those if the simulator does not repeat itself."""
    if "foreign" in noise:  # Copies of a generator would all make the same draws.
        return in_batches(work, batches, 1, progress), None
    prints = {batch: fingerprint(simulator, noise, batch) for batch in batches}
    found = in_batches(_Checked(work, simulator, noise, os.getpid()), list(prints.items()), workers, progress)
    results = [work(batch) if part is None else part for batch, part in zip(batches, found, strict=True)]
    again = {batch: prints[batch] for batch in batches[:: math.ceil(len(batches) / _CHECKED_AGAIN)]}
    return results, prints if matches(simulator, noise, again) else None


def matches(simulator: Simulator, noise: Sequence[Noise], prints: dict[Batch, bytes]) -> bool:
    return all(fingerprint(simulator, noise, batch) == expected for batch, expected in prints.items())
