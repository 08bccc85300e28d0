"""A cache that is asked about many keys at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.runtime.memo import remember

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

WORD = 62
"""The bits that a number in an array may have."""

UNKNOWN = -3
"""Less than any value in a table."""

_MOST_KEYS = 1 << 17
_MOST_SLOT_BITS = 17
_GOLDEN_RATIO = np.array(0x9E3779B97F4A7C15 - (1 << 64), np.int64)


def constant(number: int) -> Integers:
    """An operand that NumPy need not convert each time, which takes a third of a small operation."""
    return np.array(number, np.int64)


def some(flags: Flags) -> bool:
    """As `flags.any()`, in a third of the time."""
    return bool(np.count_nonzero(flags))


def least(values: Integers) -> int:
    """As `values.min()`, in a third of the time."""
    return int(values.item(values.argmin()))


class HashTable:
    """From keys to integers. A key has several parts, each of so many bits.

    A dictionary has the entries. In front of it, each slot of an array has the last key that hashed to it.
    Keys with few bits need neither: each has a slot of its own.
    """

    def __init__(self, *widths: int) -> None:
        self._shifts: list[Integers | None] = []  # None begins a new word.
        room = -1
        for width in widths:
            self._shifts.append(constant(width) if width <= room else None)
            room = (room if width <= room else WORD) - width
        bits = min(sum(widths) + 1, _MOST_SLOT_BITS)
        self._spare = constant(64 - bits)
        words = sum(shift is None for shift in self._shifts) if sum(widths) >= _MOST_SLOT_BITS else 0
        *self._keys, self._values = np.full((words + 1, 1 << bits), UNKNOWN)
        self._known: dict[Any, int] = {}

    def get(self, parts: Sequence[Any], fill: Callable[[int], int], wanted: Flags | None = None) -> Integers:
        """The value of each key. `fill` works out a new one, given a position at which its key stands.

        A key that is not `wanted` gets any value of the table, or `UNKNOWN`.
        """
        if not len(parts[0]):
            return np.zeros(0, np.int64)
        words: list[Integers] = []
        for part, shift in zip(parts, self._shifts, strict=True):
            words.append(np.asarray(part, np.int64) if shift is None else words.pop() << shift | part)
        slots = self._hashed(words) if self._keys else words[0]
        values: Integers = self._values.take(slots)
        if not self._keys and least(values) != UNKNOWN:
            return values
        missed = self._keys[0].take(slots) != words[0] if self._keys else values == UNKNOWN
        for keys, word in zip(self._keys[1:], words[1:], strict=True):
            missed |= keys.take(slots) != word
        if some(missed) and len(places := (missed if wanted is None else missed & wanted).nonzero()[0]):
            words, slots = [word[places] for word in words], slots[places]
            values[places] = self._values[slots] = self._recalled(words, places, fill)
            for keys, word in zip(self._keys, words, strict=False):
                keys[slots] = word
        return values

    def _hashed(self, words: list[Integers]) -> Integers:
        slots = words[0] * _GOLDEN_RATIO
        for word in words[1:]:
            slots = (slots ^ slots >> 32 ^ word) * _GOLDEN_RATIO
        return slots >> self._spare  # Half of them are negative, and count from the end.

    def _recalled(self, words: list[Integers], places: Integers, fill: Callable[[int], int]) -> Integers:
        known, lists = self._known, [word.tolist() for word in words]
        keys = lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))
        values = list(map(known.get, keys))
        if None in values:
            new = {key: at for key, at, old in zip(keys, places.tolist(), values, strict=True) if old is None}
            new = {key: remember(known, key, fill(at), _MOST_KEYS) for key, at in new.items()}
            values = list(map(new.get, keys, values))
        return np.array(values)
