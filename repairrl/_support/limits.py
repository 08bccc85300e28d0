"""Limits on time and memory that hold even inside one call of a native library, by working in a worker."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from repairrl.errors import InputError, LimitError, ToolError

if TYPE_CHECKING:
    from repairrl._support.workers import Worker

T = TypeVar("T")
Report = Callable[[Any], None]

_unfit = False


def work_elsewhere() -> None:
    """The solvers are not safe in this process any more: have `run_bounded` always use a worker."""
    global _unfit
    _unfit = True


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise InputError(f"The time limit must be zero or more seconds, not {timeout}.")


def run_bounded(
    work: Callable[[Report], T],
    *,
    timeout: float | None = None,
    memory_mb: int | None = None,
    on_report: Report | None = None,
    on_tick: Callable[[], None] | None = None,
    fresh: bool = False,
) -> T:
    """Return `work(report)`, or raise what it raises, or `LimitError` at a limit.

    The work runs in a worker, unless there is neither a limit nor `on_tick`. So it must cloudpickle. Its
    result, and whatever it gives `report` to pass to `on_report`, must pickle. Its logs are passed on.
    `on_tick` is called many times a second. The memory limit counts the resident memory of the worker and its
    descendants. A `fresh` worker does no other work, before or after.
    """
    listener = on_report or (lambda _: None)
    if timeout is None and memory_mb is None and on_tick is None and not _unfit:
        return work(listener)
    result: T = _Task(work, timeout, memory_mb, fresh).finish(listener, on_tick or (lambda: None))
    return result


class _Task:
    """Work that has been packed, and given a worker."""

    def __init__(self, work: object, timeout: float | None, memory_mb: int | None, fresh: bool) -> None:
        from repairrl._support.packing import packed
        from repairrl._support.workers import Worker, out_of_time

        check_timeout(timeout)
        if timeout == 0:
            raise out_of_time(timeout)
        self._work, self._memory_mb = packed(work), memory_mb
        self._timeout = math.inf if timeout is None else timeout
        # What earlier work has left in a worker must not count against a memory limit.
        self._worker: Worker = Worker(reusable=False) if fresh or memory_mb is not None else Worker.borrowed()

    def finish(self, on_report: Report, on_tick: Callable[[], None]) -> Any:
        limits: dict[str, Any] = {"timeout": self._timeout, "memory_mb": self._memory_mb}
        try:
            return self._worker.run(self._work, **limits, on_report=on_report, on_tick=on_tick)
        finally:
            self._worker.release()


@dataclass(frozen=True)
class JobStatus(Generic[T]):
    """What a job has reported so far and, once it is `done`, its `error` or else its `result`."""

    reports: tuple[Any, ...] = ()
    done: bool = False
    result: T | None = None
    error: Exception | None = None


class Job(Generic[T]):
    """`run_bounded` without the wait: the work runs in a worker while the caller goes on.

    A thread receives what the worker sends and enforces the limits, however rarely the job is polled.
    A job that is dropped is cancelled. A job belongs to the process that started it, and does not pickle.
    """

    def __init__(
        self, work: Callable[[Report], T], *, timeout: float | None = None, fresh: bool = False
    ) -> None:
        self._owner = os.getpid()
        self._watcher: _Watcher[T] = _Watcher(_Task(work, timeout, None, fresh))
        weakref.finalize(self, self._watcher.cancel)
        threading.Thread(target=self._watcher.run, name="repairrl-job", daemon=True).start()

    def poll(self) -> JobStatus[T]:
        """The state of the job, at once. The same object comes back until something has changed."""
        status = self._watcher.status
        if not status.done and os.getpid() != self._owner:
            return replace(status, done=True, error=ToolError("The job belongs to another process."))
        return status

    def wait(self, seconds: float | None = None) -> JobStatus[T]:
        """Like `poll`, after waiting until the job is done or this time is up. Ctrl-C leaves it running."""
        if not self.poll().done:
            self._watcher.ended.wait(seconds)
        return self.poll()

    def cancel(self) -> None:
        """Have the work stopped, and return at once. Unless it has just ended, it ends in `LimitError`."""
        self._watcher.cancel()


class _Watcher(Generic[T]):
    """The thread of a job. It holds no reference to the `Job`, so that dropping the job can cancel it."""

    def __init__(self, task: _Task) -> None:
        self.status: JobStatus[T] = JobStatus()
        self.ended = threading.Event()
        self._task = task
        self._cancelled = False

    def cancel(self) -> None:
        self._cancelled = True

    def run(self) -> None:
        try:
            result = self._task.finish(self._record, self._stop_if_cancelled)
            self.status = replace(self.status, done=True, result=result)
        except Exception as error:
            self.status = replace(self.status, done=True, error=error)
        self.ended.set()

    def _record(self, report: object) -> None:
        self.status = JobStatus((*self.status.reports, report))

    def _stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise LimitError("The job was cancelled, with no answer yet.")
