"""Limits on time and memory that hold even inside one call of a native library, by working in a child."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import math
import os
import pickle
import select
import signal
import struct
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from repairrl._support.exits import CRASH_EXIT_CODE, signals_deferred
from repairrl.errors import InputError, LimitError, RepairRLError, ToolError

if TYPE_CHECKING:
    import psutil

T = TypeVar("T")
Report = Callable[[Any], None]

_LENGTH = struct.Struct("Q")
_TICK_SECONDS = 0.02
_CENSUS_SECONDS = 0.5
_GRACE_SECONDS = 0.5
_REAP_SECONDS = 0.002
_LONGEST_ALARM_SECONDS = 1e8
_PR_SET_PDEATHSIG = 1


_deadlines: list[float] = []
"""In a worker: its own deadline, and those of the workers that it descends from."""


def seconds_left() -> float:
    """How long the calling work may still run before a time limit ends it. Without one, it is infinite."""
    return max(0.0, min(_deadlines, default=math.inf) - time.monotonic())


class WorkerCrashError(ToolError):
    """A worker process died without an answer, such as by a fault in a native library."""

    exit_code = CRASH_EXIT_CODE


def run_bounded(
    work: Callable[[Report], T],
    *,
    timeout: float | None = None,
    memory_mb: int | None = None,
    on_report: Report | None = None,
    on_tick: Callable[[], None] | None = None,
) -> T:
    """Return `work(report)`, or raise what it raises, or `LimitError` at a limit.

    The work runs in a forked child, unless there is neither a limit nor `on_tick`. So its result, and
    whatever it gives `report` to pass to `on_report`, must pickle. `on_tick` is called many times a second.
    The memory limit counts the resident memory of the child and its descendants.
    """
    listener = on_report or (lambda _: None)
    if timeout is None and memory_mb is None and not (on_tick and hasattr(os, "fork")):
        return work(listener)
    child = _Child(work, timeout, memory_mb)
    try:
        with signals_deferred():
            child.start(outlives_thread=False)
        return child.follow(listener, on_tick or (lambda: None))
    finally:
        child.end()


@dataclass(frozen=True)
class JobStatus(Generic[T]):
    """What a job has reported so far and, once it is `done`, its `error` or else its `result`."""

    reports: tuple[Any, ...] = ()
    done: bool = False
    result: T | None = None
    error: Exception | None = None


class Job(Generic[T]):
    """`run_bounded` without the wait: the work runs in a forked child while the caller goes on.

    A thread receives what the child sends and enforces the limits, however rarely the job is polled.
    A job that is dropped is cancelled. A job belongs to the process that started it, and does not pickle.
    """

    def __init__(
        self, work: Callable[[Report], T], *, timeout: float | None = None, memory_mb: int | None = None
    ) -> None:
        # Were the thread to import it, a fork in that moment would copy a locked, half-made module.
        import psutil  # noqa: F401

        self._owner = os.getpid()
        self._watcher = _Watcher(_Child(work, timeout, memory_mb))
        weakref.finalize(self, self._watcher.cancel)
        try:
            with signals_deferred():
                self._watcher.start()
        except BaseException:
            self.cancel()
            raise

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

    def __init__(self, child: _Child[T]) -> None:
        self.status: JobStatus[T] = JobStatus()
        self.ended = threading.Event()
        self._child = child
        self._cancelled = False

    def start(self) -> None:
        try:
            self._child.start(outlives_thread=True)
            threading.Thread(target=self._run, name="repairrl-job", daemon=True).start()
        except BaseException:
            self._child.end()
            raise

    def cancel(self) -> None:
        self._cancelled = True

    def _run(self) -> None:
        try:
            try:
                result = self._child.follow(self._record, self._stop_if_cancelled)
            finally:
                self._child.end()
            self.status = replace(self.status, done=True, result=result)
        except Exception as error:
            self.status = replace(self.status, done=True, error=error)
        self.ended.set()

    def _record(self, report: object) -> None:
        self.status = JobStatus((*self.status.reports, report))

    def _stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise LimitError("The job was cancelled, with no answer yet.")


class _Child(Generic[T]):
    """A forked worker, as its parent sees it."""

    def __init__(self, work: Callable[[Report], T], timeout: float | None, memory_mb: int | None) -> None:
        if timeout is not None and not timeout >= 0:
            raise InputError(f"The time limit must be zero or more seconds, not {timeout}.")
        if not hasattr(os, "fork"):
            raise ToolError(
                "Time and memory limits need fork(), which this system lacks. On Windows, use WSL."
            )
        self._work = work
        self._timeout = math.inf if timeout is None else timeout
        self._deadline = time.monotonic() + self._timeout
        self._memory_mb = memory_mb
        self._pid = 0
        self._buffer = bytearray()
        self._finished = False
        self._status: int | None = None
        self._watched: list[psutil.Process] = []
        self._next_census = 0.0

    def start(self, *, outlives_thread: bool) -> None:
        """Fork. The caller defers signals, and says whether the calling thread may end before the child."""
        thread_stays = not outlives_thread or threading.current_thread() is threading.main_thread()
        parent = os.getpid()
        self._pipe, writer = os.pipe()
        try:
            self._pid = os.fork()
            if self._pid == 0:
                _serve(self._work, writer, lambda: self._detach(parent, thread_stays))
        except OSError as error:
            os.close(self._pipe)
            raise LimitError(f"The system refused to start a worker process: {error.strerror}.") from error
        finally:
            os.close(writer)
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)

    def _detach(self, parent: int, thread_stays: bool) -> None:
        """In the child: give up what belongs to the parent, and make sure of an end."""
        os.close(self._pipe)
        _deadlines.append(self._deadline)
        gc.freeze()  # A collection would write to, and so copy, every page of the parent's heap.
        # The parent answers Ctrl-C. Python's own handlers would wait for a native call to return.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        if (
            self._timeout < _LONGEST_ALARM_SECONDS
        ):  # The parent may be stuck in a native call at the deadline.
            signal.setitimer(signal.ITIMER_REAL, self._timeout + 2 * _GRACE_SECONDS)
        _die_with(parent, thread_stays)

    def follow(self, on_report: Report, on_tick: Callable[[], None]) -> T:
        """Pass reports on until the child answers or meets a limit."""
        while self._timeout > 0:
            remaining = self._deadline - time.monotonic()
            # What was sent in time counts, even if the parent comes late to read it.
            for kind, payload in self._receive(min(max(remaining, 0), _TICK_SECONDS)):
                if kind == "error":
                    raise payload
                if kind == "result":
                    result: T = payload
                    return result
                on_report(payload)
            if remaining <= 0:
                break
            if self._memory_mb is not None and self._resident_bytes() > self._memory_mb << 20:
                raise LimitError(f"Stopped at the memory limit of {self._memory_mb} MB, with no answer yet.")
            on_tick()
        raise self._out_of_time()

    def _out_of_time(self) -> LimitError:
        return LimitError(f"Stopped at the time limit of {self._timeout:g} s, with no answer yet.")

    def _receive(self, seconds: float) -> list[tuple[str, Any]]:
        """The messages that arrive whole within this time."""
        if not self._poller.poll(seconds * 1000):
            # Another fork of this process may hold the pipe open, so its end alone cannot be relied on.
            if self._reap(os.WNOHANG) and not self._poller.poll(0):
                raise self._death()
            return []
        chunk = os.read(self._pipe, 1 << 20)
        if not chunk:
            raise self._death()
        self._buffer += chunk
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        self._finished = any(kind != "report" for kind, _ in messages)
        return messages

    def _resident_bytes(self) -> int:
        import psutil

        # Finding descendants reads the whole process table, which is too slow to do at every tick.
        if time.monotonic() >= self._next_census:
            self._watched, self._next_census = self._tree(), time.monotonic() + _CENSUS_SECONDS
        total = 0
        for process in self._watched:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def end(self) -> None:
        """Leave no process behind, whatever has happened."""
        if not self._pid:
            return
        with signals_deferred(), contextlib.ExitStack() as closing:
            closing.callback(os.close, self._pipe)
            if self._finished:
                # The copy of a large parent takes the system many milliseconds to free: do not wait for that.
                reaper = threading.Thread(target=self._reap, args=(0,))
                reaper.start()
                reaper.join(_REAP_SECONDS)
            elif self._status is None:
                self._stop_tree()
                self._reap(0)

    def _stop_tree(self) -> None:
        """Ask first, so that whoever started an external tool can end it properly."""
        import psutil

        tree = self._tree()
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._reap(os.WNOHANG) and time.monotonic() < deadline:
            time.sleep(0.002)
        for process in tree:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _tree(self) -> list[psutil.Process]:
        import psutil

        try:
            root = psutil.Process(self._pid)
            return [root, *root.children(recursive=True)]
        except psutil.Error:
            return []

    def _reap(self, options: int) -> bool:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, options)
            except ChildProcessError:  # The program ignores SIGCHLD, so the system has reaped it.
                pid, status = self._pid, 0
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
        return self._status is not None

    def _death(self) -> RepairRLError:
        self._reap(0)
        if self._status == -signal.SIGKILL:
            return LimitError("The system killed the worker process, most likely for lack of memory.")
        if self._status == -signal.SIGALRM:
            return self._out_of_time()
        return WorkerCrashError(f"The worker process ended without an answer (status {self._status}).")


def _serve(work: Callable[[Report], object], pipe: int, prepare: Callable[[], None]) -> NoReturn:
    """The child's whole life. It never returns, so that none of the parent's clean-up runs twice."""

    def send(kind: str, payload: object) -> None:
        data = pickle.dumps((kind, payload), pickle.HIGHEST_PROTOCOL)
        view = memoryview(_LENGTH.pack(len(data)) + data)
        while view:
            view = view[os.write(pipe, view) :]

    try:
        try:
            prepare()
            send("result", work(lambda payload: send("report", payload)))
        except MemoryError:
            send("error", LimitError("Ran out of memory, with no answer yet."))
        except Exception as error:
            send("error", _portable(error))
        except BaseException as error:  # Such as a panic in a Rust library, which must not end the parent.
            send(
                "error",
                _portable(
                    RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
                ),
            )
    finally:
        os._exit(0)


def _portable(error: Exception) -> Exception:
    """The error in a form that pickles. One that was not raised on purpose keeps its traceback as a note."""
    where = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, RepairRLError):
        error.add_note(f"In the worker process:\n{where}")
    return error


def _die_with(parent: int, thread_stays: bool) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    # Linux sends this signal when the thread that forked ends, even if its process goes on.
    if sys.platform == "linux" and thread_stays:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()
