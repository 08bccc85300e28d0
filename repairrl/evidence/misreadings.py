"""The errors in one input's readings, shared among the kinds: noise, outliers and a stuck reading."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from repairrl.evidence.faults import Fault, cell_width
from repairrl.evidence.kinds import KIND
from repairrl.models.transitions import Flags, Floats, Integers
from repairrl.variables import Sensor, Variable

_BITS = {"noise": 2 * KIND, "outliers": 1.5 * KIND, "stuck": 1.4 * KIND}
"""To name a kind. To blame a sound sensor hides a real fault, so these cost more than the plant's."""
_FEWEST = 3
"""Fewer errors than this are not noise."""
_SLACK, _LAST_SLACK, _MANY = 2.0, 1.2, 128
"""A bound in force stays within such a factor of the one that the errors call for, at first and later."""
_RARE = 1 / 16
"""More outliers than this share would often come several in a row, and are noise with a wide bound."""

_Part = tuple[float, list[Fault]]


@dataclass(frozen=True)
class Account:
    """Some faults, and the `bits` for them and all errors but the `noisy` ones, which take `noise_bits`."""

    faults: list[Fault]
    bits: float
    noisy: Flags
    noise_bits: float


@dataclass(frozen=True)
class Errors:
    """By how many codes each reading of one of so many `inputs` is off.

    The other arrays are as in `Cleaned`.
    """

    variable: Variable
    errors: Integers
    repeated: Flags
    failed: Flags
    paired: Flags
    firsts: Integers
    declared: Sensor
    in_force: Sensor
    inputs: int
    choices: Floats

    @cached_property
    def sizes(self) -> Integers:
        return abs(self.errors)

    @property
    def _held(self) -> int:
        return self.in_force.reach(self.variable)

    def shortest(self) -> Account:
        none = Account([], math.inf, np.zeros(len(self.sizes), bool), 0)
        return min(self._accounts(), key=lambda account: account.bits + account.noise_bits, default=none)

    def _onset(self, rows: Flags) -> float:
        """The bits to say that these begin so long after the first failure."""
        return math.log2(1 + max(int(rows.argmax()) - int(self.failed.argmax()), 0))

    def _accounts(self) -> Iterator[Account]:
        for (bits, faults), others in self._with_and_without_sticking():
            # The errors of each chain begin on their own: it may be of a copy whose sensor is sound.
            count = np.cumsum(wrong := others & (self.sizes > 0))
            left = others & ((count := count - (count - wrong)[self.firsts]) > 0)
            later = np.flatnonzero(wrong & (count == 1))[1:]
            bits += self._onset(wrong) + float(np.log2(2 + later - self.firsts[later]).sum())
            for bound in np.unique([0, *self.sizes[left]]).tolist():
                noisy = left & (self.sizes <= bound) & bool(bound)
                is_shown = bound <= self._held or np.count_nonzero(self.sizes[noisy]) >= _FEWEST
                if is_shown and (outliers := self._outliers(left, bound)) is not None:
                    noise = self._noise(self.sizes[noisy], bound)
                    every = [*faults, *noise[1], *outliers[1]]
                    yield Account(
                        every, bits + noise[0] + outliers[0], noisy, _bits_of(self.errors[noisy], bound)
                    )

    def _naming(self, bits: float, fault: Fault, is_declared: bool, is_in_force: bool) -> _Part:
        """A kind that is in force has been paid for, so that a near tie makes no new version."""
        if is_declared:
            return bits, []
        name = _BITS[fault.kind] + math.log2(self.inputs)
        return bits + name * (not is_in_force), [replace(fault, variable=self.variable.name)]

    def _with_and_without_sticking(self) -> Iterator[tuple[_Part, Flags]]:
        """It is stuck in each run of repeated readings with two that the noise cannot explain."""
        yield (0.0, []), np.ones(len(self.sizes), bool)
        run = np.cumsum(~self.repeated)
        wrong = np.bincount(run, self.repeated & (self.sizes > self._held)) > 1
        if count := int((stuck := self.repeated & wrong[run]).sum()):
            # While it is stuck, it does not matter which true steps were taken.
            bits = (
                self._onset(stuck)
                + (wrong.sum() - 1) * math.log2(len(stuck))
                - float(self.choices[stuck].sum())
            )
            bits += (wrong.sum() - stuck[-1]) * math.log2(count)
            yield self._naming(bits, Fault("stuck"), self.declared.sticks, self.in_force.sticks), ~stuck

    def _noise(self, sizes: Integers, bound: int) -> _Part:
        """The bound leaves room for errors that have not been seen: a deviation, or up to four in all."""
        if not bound:
            return 0.0, []
        deviation, held = math.sqrt((sizes**2).mean()), self._held
        wanted, slack = bound + math.ceil(deviation), _SLACK
        if len(sizes) >= _MANY:
            wanted, slack = min(wanted, max(bound, round(4 * deviation), 2)), _LAST_SLACK
        reach = held if bound <= held <= slack * wanted else wanted
        fault = Fault("noise", high=float(reach * cell_width(self.variable)))
        is_declared = bound <= self.declared.reach(self.variable)
        return self._naming(math.log2(len(sizes)) / 2, fault, is_declared, held > 0)

    def _outliers(self, left: Flags, bound: int) -> _Part | None:
        """They must be rare, and half of them must explain two violations each, less one if in force."""
        wild = left & (self.sizes > bound)
        if not (count := int(wild.sum())):  # They are too rare for this to show that they have stopped.
            is_kept = self.in_force.outliers and not self.declared.outliers
            return 0.0, [Fault("outliers", 0, variable=self.variable.name)] * is_kept
        if (
            2 * int(self.paired[wild].sum()) + self.in_force.outliers < count
            or count - 1 > _RARE * left.sum()
        ):
            return None
        places = math.log2(math.comb(int(left.sum()), count)) + math.log2(count)
        bits, fault = (
            count * math.log2(len(self.variable.values)) + places,
            Fault("outliers", count / len(left)),
        )
        return self._naming(bits, fault, self.declared.outliers, self.in_force.outliers)


def _bits_of(errors: Integers, bound: int) -> float:
    """Errors within a bound: as uniform ones, as geometric ones with a sign, or by their own frequencies."""
    if not bound:
        return 0.0
    count, mean, each = len(errors), float(abs(errors).mean()), np.unique(errors, return_counts=True)[1]
    geometric = count * ((1 + mean) * math.log2(1 + mean) - mean * math.log2(mean))
    own = float(each @ np.log2(count / each)) + 2 * bound * (1 + math.log2(count) / 2)
    return min(count * math.log2(2 * bound + 1), geometric + int(np.count_nonzero(errors)), own)
