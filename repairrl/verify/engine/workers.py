"""Runs proofs in worker processes, where a limit can stop a native solver and the cores share the jobs."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

import numpy as np

from repairrl._support.limits import Report, check_timeout, run_bounded
from repairrl._support.optional import require
from repairrl._support.packing import packed
from repairrl._support.workers import Worker, WorkerCrashError, cores, out_of_time
from repairrl.errors import InputError, LimitError

Shared = TypeVar("Shared")
T = TypeVar("T")

# Most questions are settled sooner than other processes would start to help.
ALONE_SECONDS = 0.2

_shared: Any = None


def worker_count(workers: int | None) -> int:
    """By default, one for each core that this process may use."""
    if workers is not None and workers < 1:
        raise InputError(f"There must be at least one worker, not {workers}.")
    return workers or cores()


def run_in_worker(
    work: Callable[[Report], T], *, timeout: float | None, since: float, on_report: Report | None = None
) -> T:
    """Like `run_bounded`, with `timeout` counted from the `time.monotonic()` reading `since`."""
    require("threadpoolctl", "verify")
    check_timeout(timeout)
    deadline = math.inf if timeout is None else since + timeout
    try:
        left = max(0.0, deadline - time.monotonic())
        return run_bounded(partial(_on_one_thread, work), timeout=left, on_report=on_report)
    except LimitError:
        if timeout is None or time.monotonic() < deadline:
            raise
        raise out_of_time(timeout) from None


def _on_one_thread(work: Callable[[Report], T], report: Report) -> T:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # the matrices are small: more threads only spin
        return work(report)


class Workers(Generic[Shared]):
    """A queue of calls `job(shared, *arguments)`, whose results come back in the order of submission.

    Until the workers have started, jobs run in this process, when their results are asked for. Use it as a
    context manager.
    """

    def __init__(self, shared: Shared, count: int | None = None) -> None:
        self._shared, self._count = shared, worker_count(count)
        self._alone_until = time.monotonic() + ALONE_SECONDS
        self._queue: deque[Callable[[], Any]] = deque()
        self._threads = ThreadPoolExecutor(self._count)  # each waits for one worker's answer
        self._free: SimpleQueue[Worker] = SimpleQueue()
        self._starts: list[Future[None]] = []
        self._over = threading.Event()
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._exits:
            self._over.set()
            self._threads.shutdown(cancel_futures=True)

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def parallel(self) -> bool:
        """Whether jobs now go to other processes."""
        return bool(self._starts) and all(start.done() for start in self._starts)

    @property
    def hungry(self) -> bool:
        """Whether a worker would have to wait for its next job."""
        return len(self) < (2 * self._count if self.parallel else 1)

    def submit(self, job: Callable[..., object], *arguments: object) -> None:
        if not self._starts and self._count > 1 and time.monotonic() >= self._alone_until:
            self._start()
        if not self.parallel:
            self._queue.append(lambda: _quietly(job, self._shared, *arguments))
            return
        for start in self._starts:
            start.result()
        self._queue.append(self._threads.submit(self._call, packed(partial(_run, job, arguments))).result)

    def next_result(self) -> Any:
        return self._queue.popleft()()

    def map(
        self, job: Callable[..., T], calls: Iterable[Sequence[object]], *, eager: bool = False
    ) -> Iterator[T]:
        """The result of each call, in order. Unless `eager`, a call is drawn only when a worker needs it."""
        for arguments in calls:
            self.submit(job, *arguments)
            while not (self.hungry or (eager and self.parallel)):
                yield self.next_result()
        while self._queue:
            yield self.next_result()

    def _start(self) -> None:
        beginning = packed(partial(_begin, self._shared))
        for _ in range(self._count):
            worker = Worker.borrowed()
            self._exits.callback(worker.release)
            self._starts.append(self._threads.submit(self._call, beginning, worker))

    def _call(self, work: bytes, worker: Worker | None = None) -> Any:
        worker = worker or self._free.get()
        try:
            return worker.run(work, on_tick=self._stop_if_over)
        except WorkerCrashError as error:
            raise WorkerCrashError(
                "A worker process of the verifier crashed. If a solver was running, try the other."
            ) from error
        finally:
            self._free.put(worker)

    def _stop_if_over(self) -> None:
        if self._over.is_set():
            raise LimitError("The answer is no longer needed.")


def _begin(shared: object, _: object) -> None:
    from threadpoolctl import threadpool_limits

    global _shared
    _shared = shared
    threadpool_limits(1)  # the matrices are small: more threads only spin


def _run(job: Callable[..., object], arguments: tuple[object, ...], _: object) -> object:
    return _quietly(job, _shared, *arguments)


def _quietly(job: Callable[..., object], *arguments: object) -> object:
    with np.errstate(all="ignore"):  # an overflow leaves a question open
        return job(*arguments)
