"""What a method may bring in its `batch.py`: the parts of its filter that need every step, on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.table import WORD, Flags, Integers, constant
from repairrl.runtime import registry
from repairrl.runtime.strategy import Strategy

Floats = NDArray[np.float64]


class NoBatchError(Exception):
    """This shield has no array form, so each copy takes its steps alone."""


class Observed(NamedTuple):
    """A filter's view of a step. `verdicts` differ wherever the filter's own do.

    `pending` has a column for each copy. `unusual` are those on which `review` would warn or raise.
    """

    verdicts: Sequence[Integers]
    pending: Floats
    unusual: Flags | None = None


class BatchFilter:
    """The array form of a filter with no verdict, dynamics or memory. A memory would be one float.

    In every array, some copies may stand for no real step. Their codes are valid, and their results ignored.
    """

    widths: Sequence[int] = ()
    """The bits of each of the verdicts."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def fits(self, before: Integers, inputs: Integers) -> Flags | None:
        """As `Dynamics.fits`, or None if there are no dynamics."""
        return None

    def observe(self, inputs: Integers, steps: Integers, memory: Floats) -> Observed:
        """On a first step, `memory` means nothing."""
        return Observed((), np.empty((0, len(inputs))))

    def commit(self, pending: Floats, states: Integers, memory: Floats) -> Floats:
        return memory

    def details(self, pending: Floats, steps: Integers) -> dict[str, NDArray[Any]]:
        """As `Decision.details`, in new arrays."""
        return {}

    def packed(self, memory: Any, steps: int) -> float | None:
        """An episode's memory as a float, or None if that would lose something."""
        return 0.0

    def unpacked(self, memory: float, steps: int) -> Any:
        return None


def batch_filter(strategy: Strategy) -> BatchFilter:
    method = strategy.tables.method
    if strategy.checker.layout.width >= WORD or not registry.has_part(method, "batch"):
        raise NoBatchError
    found: BatchFilter = registry.part(method, "batch")(strategy)
    return found


class StepKeys:
    """Some bits of each step, as two parts of a key. A first step keeps all its inputs.

    A state has `bits` bits. Before an episode's first step, it is the bit above the layout's own.
    """

    def __init__(self, width: int, bits: int, reads: int) -> None:
        self.none, self.widths = 1 << width, (bits, width)
        self._before = constant(reads >> width & (1 << bits) - 1 | self.none)
        self._now = constant(reads & self.none - 1) if ~reads & self.none - 1 else None

    def __call__(self, before: Integers, now: Integers, first: Flags | None = None) -> list[Integers]:
        if self._now is not None:
            now, whole = now & self._now, now
            np.putmask(now, before == self.none if first is None else first, whole)
        return [before & self._before, now]
