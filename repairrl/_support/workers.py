"""Worker processes: the one way in which work leaves this process.

A worker is a new interpreter, never a fork: a fork would lack the threads of torch and OxiDD, and hang or
crash. It does not import the user's script again, so that needs no `__main__` guard. `multiprocessing` and
the pools built on it do not serve, since they start nothing from a vector environment's daemonic workers.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repairrl._support.exits import CRASH_EXIT_CODE
from repairrl._support.packing import packed
from repairrl._support.serving import Errand, seconds_left
from repairrl.errors import LimitError, RepairRLError, ToolError

if TYPE_CHECKING:
    import psutil

Report = Callable[[Any], None]

_TICK_SECONDS = 0.02
_CENSUS_SECONDS = 0.5
_GRACE_SECONDS = 0.5
_START_SECONDS = 120.0

# Starting a worker and importing a solver takes longer than most repairs, so a few wait for more work.
_MOST_IDLE = 2
_MOST_IDLE_BYTES = 256 << 20

# The parent answers Ctrl-C. The path is set before anything is imported from it.
_PROGRAM = """\
import sys; sys.path[:] = sys.argv[4:]
import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
from repairrl._support.serving import serve; serve(*map(int, sys.argv[1:4]))"""

_idle: list[Worker] = []
_all: weakref.WeakSet[Worker] = weakref.WeakSet()
_lock = threading.RLock()


class WorkerCrashError(ToolError):
    """A worker process died without an answer, such as by a fault in a native library."""

    exit_code = CRASH_EXIT_CODE


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """A worker process, as its parent sees it. One thread uses it at a time, and must `release` it."""

    def __init__(self, *, reusable: bool = True) -> None:
        self._reusable = reusable
        self._unanswered = 0
        self._prepared: set[object] = set()
        from_main_thread = threading.current_thread() is threading.main_thread()
        with _lock, _interrupts_blocked():
            self._connection, theirs = Pipe()
            with theirs:
                getattr(os, "set_handle_inheritable", os.set_inheritable)(theirs.fileno(), True)
                numbers = theirs.fileno(), os.getpid(), int(from_main_thread)
                command = [sys.executable, "-c", _PROGRAM, *map(str, (*numbers, *sys.path))]
                try:
                    # It inherits the streams and pipes that a shell gave the program, to read traces from.
                    self._process = subprocess.Popen(command, close_fds=False)
                except OSError as error:
                    self._connection.close()
                    raise LimitError(f"The system refused to start a worker: {error.strerror}.") from error
            _all.add(self)

    @classmethod
    def borrowed(cls) -> Worker:
        """The idle worker that was used last, or a new one."""
        with _lock:
            while _idle:
                if (worker := _idle.pop())._process.poll() is None:
                    return worker
                worker._connection.close()
        return cls()

    def run(
        self,
        work: bytes,
        *,
        timeout: float = math.inf,
        memory_mb: int | None = None,
        on_report: Report = lambda _: None,
        on_tick: Callable[[], None] = lambda: None,
    ) -> Any:
        """The result of `packed` work. Its time counts from when the worker has started and loaded it."""
        self._send(work, timeout)
        return self._follow(timeout, memory_mb, on_report, on_tick)

    def release(self) -> None:
        """Let it wait for more work. If it is in the middle of some, end it and all that it started."""
        idle = self._reusable and not self._unanswered
        if idle and 0 < _resident_bytes(self._tree(descendants=False)) <= _MOST_IDLE_BYTES:
            self._rest()
        else:
            self._end()

    def _rest(self) -> None:
        with _lock:
            _idle.append(self)
            surplus = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
        if surplus is not None:
            surplus._end()

    def _send(self, work: bytes, timeout: float) -> None:
        folder = None
        with contextlib.suppress(OSError):
            folder = str(Path.cwd())
        level = logging.getLogger("repairrl").getEffectiveLevel()
        errand = Errand(work, min(timeout, seconds_left()), folder, dict(os.environ), sys.path, level or 1)
        self._unanswered += 1
        try:
            self._connection.send(errand)
        except ConnectionError:
            raise self._death(timeout) from None

    def _follow(
        self, timeout: float, memory_mb: int | None, on_report: Report, on_tick: Callable[[], None]
    ) -> Any:
        """Pass reports and logs on until the last errand is answered, or meets a limit."""
        deadline, started = time.monotonic() + _START_SECONDS, False
        watched: list[psutil.Process] = []
        next_tick = next_census = 0.0
        while True:
            remaining = deadline - time.monotonic()
            kind, payload = self._receive(min(max(remaining, 0), _TICK_SECONDS), timeout)
            if kind in ("result", "error"):
                self._unanswered -= 1
                if not self._unanswered and kind == "error":
                    raise payload
                if not self._unanswered:
                    return payload
            elif kind == "started" and self._unanswered == 1:
                deadline, started = time.monotonic() + timeout, True
            elif kind == "report":
                on_report(payload)
            elif kind == "log":
                logging.getLogger(payload[0]).log(payload[1], "%s", payload[2])
            # What was sent in time counts, even if the parent comes late to read it.
            if remaining <= 0 and kind is None:
                raise out_of_time(timeout if started else _START_SECONDS)
            if (now := time.monotonic()) < next_tick:
                continue
            next_tick = now + _TICK_SECONDS / 2
            if memory_mb is not None:
                # Finding descendants reads the whole process table, which is too slow to do at every tick.
                if now >= next_census:
                    watched, next_census = self._tree(), now + _CENSUS_SECONDS
                if _resident_bytes(watched) > memory_mb << 20:
                    raise LimitError(f"Stopped at the memory limit of {memory_mb} MB, with no answer yet.")
            on_tick()

    def _receive(self, seconds: float, timeout: float) -> tuple[str | None, Any]:
        try:
            if self._connection.poll(seconds):
                message: tuple[str, Any] = self._connection.recv()
                return message
        except (EOFError, OSError):
            raise self._death(timeout) from None
        # A fork of the user's may hold the other end open, so its closing alone cannot be relied on.
        if self._process.poll() is not None and not self._connection.poll(0):
            raise self._death(timeout)
        return None, None

    def _death(self, timeout: float) -> RepairRLError:
        status = self._process.wait()
        if sys.platform != "win32" and status == -signal.SIGKILL:
            return LimitError("The system killed the worker process, most likely for lack of memory.")
        if sys.platform != "win32" and status == -signal.SIGALRM:
            return out_of_time(timeout)
        return WorkerCrashError(f"The worker process ended without an answer (status {status}).")

    def _end(self) -> None:
        """A busy one is asked first, so that whoever started an external tool can end it properly."""
        tree = self._tree() if self._unanswered else []
        try:
            _signal_each(tree, "terminate")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS if tree else 0)
        finally:
            _signal_each(tree, "kill")
            self._process.kill()
            self._connection.close()
            self._process.wait()

    def _tree(self, *, descendants: bool = True) -> list[psutil.Process]:
        import psutil

        if self._process.poll() is not None:  # Its number may be another process's by now.
            return []
        try:
            root = psutil.Process(self._process.pid)
            return [root, *(root.children(recursive=True) if descendants else ())]
        except psutil.Error:
            return []


def stand_by(prepare: Callable[[Report], object]) -> None:
    """Have an idle worker call `prepare` once, so that the next work need not wait. Returns at once."""
    worker = Worker.borrowed()
    try:
        if prepare not in worker._prepared:
            worker._send(packed(prepare), math.inf)
            worker._prepared.add(prepare)
    except BaseException:
        worker._end()
        raise
    worker._rest()


def out_of_time(timeout: float) -> LimitError:
    return LimitError(f"Stopped at the time limit of {timeout:g} s, with no answer yet.")


def _resident_bytes(processes: list[psutil.Process]) -> int:
    import psutil

    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _signal_each(processes: list[psutil.Process], method: str) -> None:
    if processes:
        import psutil

        for process in processes:
            with contextlib.suppress(psutil.Error):
                getattr(process, method)()


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A worker inherits this, so that Ctrl-C cannot make it print a traceback while it starts."""
    with contextlib.ExitStack() as afterwards:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            afterwards.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@atexit.register
def end_idle() -> None:
    """End the workers that are waiting for work."""
    while _idle:
        _idle.pop()._end()


def _disown() -> None:
    """In a fork that the user's program made, the workers are still the parent's."""
    global _lock
    _lock = threading.RLock()
    for worker in _all:
        worker._connection.close()
        worker._process.returncode = 0
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
