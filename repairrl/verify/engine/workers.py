"""Shares jobs among the processor's cores."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from repairrl._support.limits import WorkerCrashError
from repairrl.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor

Shared = TypeVar("Shared")

# Most questions are settled sooner than other processes would start to help.
ALONE_SECONDS = 0.2

_shared: Any = None


def worker_count(workers: int | None) -> int:
    """By default, one for each core that this process may use."""
    if workers is not None and workers < 1:
        raise InputError(f"There must be at least one worker, not {workers}.")
    return workers or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )


class Workers(Generic[Shared]):
    """A queue of calls `job(shared, *arguments)`, whose results come back in the order of submission.

    The first jobs run in this process, when their results are asked for. Use it as a context manager.
    """

    def __init__(self, shared: Shared, count: int | None = None) -> None:
        self._shared, self._count = shared, worker_count(count)
        self._alone_until = time.monotonic() + ALONE_SECONDS
        self._pool: ProcessPoolExecutor | None = None
        self._queue: deque[Callable[[], Any]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def parallel(self) -> bool:
        """Whether jobs now go to other processes."""
        return self._pool is not None

    @property
    def hungry(self) -> bool:
        """Whether a worker would have to wait for its next job."""
        return len(self) < (2 * self._count if self._pool else 1)

    def submit(self, job: Callable[..., object], *arguments: object) -> None:
        if self._pool is None and self._count > 1 and time.monotonic() >= self._alone_until:
            self._start()
        if self._pool is None:
            self._queue.append(lambda: _quietly(job, self._shared, *arguments))
            return
        from concurrent.futures import BrokenExecutor

        try:
            future = self._pool.submit(_run, job, *arguments)
        except BrokenExecutor as error:
            raise _crash() from error
        self._queue.append(lambda: _result(future))

    def next_result(self) -> Any:
        return self._queue.popleft()()

    def _start(self) -> None:
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        if multiprocessing.current_process().daemon:  # such a process may not have children
            self._count = 1
            return
        context = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
        self._pool = ProcessPoolExecutor(self._count, context, _begin, (self._shared,))


def _begin(shared: object) -> None:
    """A pool's workers would wait for ever if the program were killed, so each one watches its parent."""
    import multiprocessing

    global _shared
    _shared = shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(job: Callable[..., object], *arguments: object) -> object:
    return _quietly(job, _shared, *arguments)


def _quietly(job: Callable[..., object], *arguments: object) -> object:
    with np.errstate(all="ignore"):  # an overflow leaves a question open
        return job(*arguments)


def _result(future: Future[object]) -> object:
    from concurrent.futures import BrokenExecutor

    try:
        return future.result()
    except BrokenExecutor as error:
        raise _crash() from error


def _crash() -> WorkerCrashError:
    return WorkerCrashError(
        "A worker process of the verifier crashed. If a solver was running, try the other."
    )
