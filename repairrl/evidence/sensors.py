"""Whether the sensors explain the latest steps in fewer bits than the plant does.

The steps are then described in two parts: the true path, as any other, and how each reading differs from it.
Errors of the process add up, so a path that blames them on a sensor needs ever larger errors, and loses.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from repairrl.evidence.cleaning import Cleaned
from repairrl.evidence.diagnosis import described
from repairrl.evidence.faults import Fault
from repairrl.evidence.kinds import KIND
from repairrl.evidence.misreadings import Account, Errors
from repairrl.evidence.moves import Moves
from repairrl.evidence.score import Description
from repairrl.evidence.smoothing import Excuses
from repairrl.evidence.trail import Outlook, Stretch
from repairrl.variables import Sensor

_SHRINKAGE = 1.2
"""Where the dynamics leave a choice, the likeliest path takes up some noise, and shows so much less."""


@dataclass(frozen=True)
class Blame:
    """The steps from the time `since` on, `cleaned`. With no `faults`, any wrong reading was a one-off."""

    faults: tuple[Fault, ...]
    cleaned: Cleaned
    since: int


@dataclass(frozen=True)
class Suspects:
    """The `declared` sensors, those `in_force`, the inputs that have erred, and the `faults` in force."""

    declared: Sequence[Sensor]
    in_force: Sequence[Sensor]
    doubted: Collection[str]
    faults: Sequence[Fault]
    are_older: bool
    """Whether those rest on earlier steps than are examined."""


class Examiner:
    """Looks at the stretches from a time `since` on. Unless it may `rewire`, each command acts as itself."""

    def __init__(self, outlook: Outlook, *, rewire: bool) -> None:
        self._outlook, self._moves, self._rewire = outlook, Moves(outlook), rewire
        self._numbers = [axis.name for axis in outlook.axes if axis.kind in ("integer", "real")]

    def lone_errors(self, stretches: Sequence[Stretch], since: int, *, numbers: bool) -> Blame | None:
        """The wrong readings that each explain two violations, of Booleans, enums and perhaps `numbers`."""
        layout = self._outlook.layout
        if not (
            fields := layout.mask(
                name for name in layout.inputs.names if numbers or name not in self._numbers
            )
        ):
            return None
        cleaned = Cleaned(self._outlook, self._moves, stretches, since, Excuses(fields, lone=True))
        wrong = cleaned.errors.any(axis=1)
        return Blame((), cleaned, since) if wrong.any() and cleaned.paired[wrong].all() else None

    def blame(self, stretches: Sequence[Stretch], since: int, suspects: Suspects) -> Blame | None:
        """The cleaning with the shortest description. None if that is the steps as they were read."""
        outlook, declared = self._outlook, suspects.declared
        laws = [
            fault
            for fault in suspects.faults
            if fault.always and suspects.are_older and not suspects.in_force
        ]
        if laws and not Cleaned(outlook, self._moves, stretches, since, Excuses(0, (), laws)).failed.any():
            return None  # Nothing is left to explain, though a plant that the laws hold still looks stuck.
        as_read = outlook.steps(stretches, since)
        if as_read is None or not (as_read.failed.any() or declared):
            return None
        first = 0 if declared else int(as_read.failed.argmax())
        plain = described(outlook, as_read, first, rewire=self._rewire)
        best, least = None, math.inf if declared else _unpaid(plain, suspects)
        if suspects.in_force and suspects.are_older:  # That a sensor is sound again is a change of the world.
            least += 2 * (KIND + math.log2(len(as_read)))
        for excuses in self._excuses(suspects, [*plain.faults()]):
            cleaned = Cleaned(outlook, self._moves, stretches, since, excuses)
            if excuses.strict or (cleaned.corrections if suspects.in_force else cleaned.is_followed):
                length, accounts = self._length(cleaned, since, first, suspects, least)
                if length < least:
                    best, least = Blame(_lasting(accounts, cleaned, suspects), cleaned, since), length
        return best

    def _excuses(self, suspects: Suspects, seen: Sequence[Fault]) -> Iterator[Excuses]:
        """The plant may be sound, or as it was taken to be, or have the plainest fault that is `seen`."""
        layout, declared = self._outlook.layout, suspects.declared
        marked = [
            fault
            for fault in seen
            if fault.in_commands or (fault.offsets and fault.rate > 1 / 2 and fault.low * fault.high >= 0)
        ]
        known = [fault for fault in suspects.faults if fault.in_commands or fault.offsets]
        known = [replace(f, always=f.always or (f.kind == "late" and f.rate > 1 / 2)) for f in known]
        for faults in {repr([f.shape for f in each]): each for each in ([], known, marked[:1])}.values():
            if declared:
                yield Excuses(layout.mask(sensor.name for sensor in declared), declared, faults, strict=True)
            # The search is the better, the fewer inputs it may change.
            for names in dict.fromkeys([(*(each.name for each in suspects.in_force),), (*self._numbers,)]):
                if names:
                    yield Excuses(layout.mask(names), suspects.in_force, faults)

    def _length(
        self, cleaned: Cleaned, since: int, first: int, suspects: Suspects, least: float
    ) -> tuple[float, list[Account]]:
        """The dear parts are left out as soon as it cannot be the `least`."""
        steps = self._outlook.steps(cleaned.stretches, since)
        assert steps is not None
        spreads = np.log2(np.maximum(steps.high - steps.low + 1, 1)).mean(axis=(0, 1))
        accounts = [*self._accounts(cleaned, suspects)]
        length, noise = sum(each.bits for each in accounts), sum(each.noise_bits for each in accounts)
        length -= 2 * KIND * cleaned.mended_starts
        length += KIND * (noise > 0 and not any(sensor.noise for sensor in suspects.in_force))
        noisy = np.column_stack([each.noisy for each in accounts])
        if length + noise - noisy.sum() * (1 + spreads.max()) >= least:
            return math.inf, accounts
        length += _unpaid(described(self._outlook, steps, first, rewire=self._rewire), suspects)
        if noise and length + noise / 4 < least:
            deviations = np.sqrt((cleaned.errors**2 * noisy).sum(axis=0) / np.maximum(noisy.sum(axis=0), 1))
            noise = min(noise, cleaned.noise_bits(noisy, deviations * np.where(spreads > 0, _SHRINKAGE, 1)))
        return length + noise, accounts

    def _accounts(self, cleaned: Cleaned, suspects: Suspects) -> Iterator[Account]:
        for column, variable in enumerate(self._outlook.axes):
            declared, in_force = (
                _named(each, variable.name) for each in (suspects.declared, suspects.in_force)
            )
            flags = cleaned.repeated[:, column], cleaned.failed, cleaned.paired, cleaned.firsts
            errors, choices = cleaned.errors[:, column], cleaned.choices[:, column]
            yield Errors(variable, errors, *flags, declared, in_force, len(self._numbers), choices).shortest()


def _unpaid(description: Description, suspects: Suspects) -> float:
    """Its length, without the bits for the faults that earlier steps have shown."""
    known = [(fault.kind, fault.variable) for fault in suspects.faults if suspects.are_older]
    paid = (each for each in description.candidates if (each.fault.kind, each.fault.variable) in known)
    return description.length - sum(each.bits for each in paid)


def _lasting(accounts: Sequence[Account], cleaned: Cleaned, suspects: Suspects) -> tuple[Fault, ...]:
    """The first outlier of a trusted sensor may be the last. Faults that no reading shows go together."""
    faults = tuple(fault for each in accounts for fault in each.faults)
    faults *= any(fault.rate for fault in faults)
    is_new = all(fault.kind == "outliers" and fault.variable not in suspects.doubted for fault in faults)
    return () if is_new and len(cleaned.corrections) == 1 and not suspects.in_force else faults


def _named(sensors: Sequence[Sensor], name: str) -> Sensor:
    return next((sensor for sensor in sensors if sensor.name == name), Sensor(name))
