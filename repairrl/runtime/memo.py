"""A cache that cannot grow past a limit."""

from __future__ import annotations

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

LIMIT = 1 << 15


def remember(memo: dict[K, V], key: K, value: V, limit: int = LIMIT) -> V:
    """Store `value` and return it. A full cache starts again, so that a hit needs no bookkeeping."""
    if len(memo) >= limit:
        memo.clear()
    memo[key] = value
    return value
