"""Caps on memory, such as `ulimit -v`. Both BDD libraries end the process if an allocation fails.

So each manager is given a share of what the cap leaves, and raises an error when that is used up.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from repairrl.errors import LimitError

# dd has no class for these errors. CUDD gives no result only if it has no memory for one.
_CUDD_FAILURES = ("`DdNode *node` is `NULL` pointer", "CUDD appears to have run out", "compose failed")
_M_ARENA_MAX = -8
_LEAST_BYTES = 2**25


def spare_bytes() -> int | None:
    """How much more this process may reserve, or None if there is no cap.

    Raises `MemoryError` if that is too little for a manager.
    """
    if sys.platform != "linux":  # The others do not enforce these caps.
        return None
    import resource

    caps = {"vms": resource.getrlimit(resource.RLIMIT_AS), "data": resource.getrlimit(resource.RLIMIT_DATA)}
    limits = {kind: soft for kind, (soft, _) in caps.items() if soft != resource.RLIM_INFINITY}
    if not limits:
        return None
    import psutil

    used = psutil.Process().memory_info()
    spare = min(limit - int(getattr(used, kind)) for kind, limit in limits.items())
    if spare < _LEAST_BYTES:
        raise MemoryError("no room for a BDD manager")
    return spare


def share_heap() -> None:
    """Have new threads allocate from the main heap. Otherwise glibc reserves 64 MB for each of them."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


@contextmanager
def memory_as_limit() -> Iterator[None]:
    """Raise `LimitError` for each way in which a solve runs out of memory. It also works as a decorator."""
    try:
        yield
    except (MemoryError, ValueError, RuntimeError) as error:
        from_cudd = type(error) in (ValueError, RuntimeError) and any(s in str(error) for s in _CUDD_FAILURES)
        if from_cudd or isinstance(error, MemoryError):
            raise LimitError("Ran out of memory, with no answer yet.") from None
        raise
