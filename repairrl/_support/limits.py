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
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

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
_PR_SET_PDEATHSIG = 1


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
    if timeout is not None and not timeout >= 0:
        raise InputError(f"The time limit must be zero or more seconds, not {timeout}.")
    listener = on_report or (lambda _: None)
    limited = timeout is not None or memory_mb is not None
    if not hasattr(os, "fork") and limited:
        raise ToolError("Time and memory limits need fork(), which this system lacks. On Windows, use WSL.")
    if not hasattr(os, "fork") or not (limited or on_tick):
        return work(listener)

    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    child = _Child(work)
    try:
        while True:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise LimitError(f"Stopped at the time limit of {timeout:g} s, with no answer yet.")
            for kind, payload in child.receive(min(remaining, _TICK_SECONDS)):
                if kind == "error":
                    raise payload
                if kind == "result":
                    result: T = payload
                    return result
                listener(payload)
            if memory_mb is not None and child.resident_bytes() > memory_mb << 20:
                raise LimitError(f"Stopped at the memory limit of {memory_mb} MB, with no answer yet.")
            if on_tick is not None:
                on_tick()
    finally:
        child.end()


class _Child:
    """A forked worker, as its parent sees it."""

    def __init__(self, work: Callable[[Report], object]) -> None:
        self._pipe, writer = os.pipe()
        self._buffer = bytearray()
        self._finished = False
        self._status: int | None = None
        self._watched: list[psutil.Process] = []
        self._next_census = 0.0
        parent = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._pipe)
            _serve(work, writer, parent)
        os.close(writer)
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)

    def receive(self, seconds: float) -> list[tuple[str, Any]]:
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

    def resident_bytes(self) -> int:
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
        try:
            if self._finished:
                # The copy of a large parent takes the system many milliseconds to free: do not wait for that.
                reaper = threading.Thread(target=self._reap, args=(0,))
                reaper.start()
                reaper.join(_REAP_SECONDS)
            elif self._status is None:
                self._stop_tree()
                self._reap(0)
        finally:
            os.close(self._pipe)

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
        return ToolError(f"The worker process ended without an answer (status {self._status}).")


def _serve(work: Callable[[Report], object], pipe: int, parent: int) -> NoReturn:
    """The child's whole life. It never returns, so that none of the parent's clean-up runs twice."""

    def send(kind: str, payload: object) -> None:
        data = pickle.dumps((kind, payload), pickle.HIGHEST_PROTOCOL)
        view = memoryview(_LENGTH.pack(len(data)) + data)
        while view:
            view = view[os.write(pipe, view) :]

    try:
        gc.freeze()  # A collection would write to, and so copy, every page of the parent's heap.
        # The parent answers Ctrl-C. Python's own handlers would wait for a native call to return.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _die_with(parent)
        try:
            send("result", work(lambda payload: send("report", payload)))
        except MemoryError:
            send("error", LimitError("Ran out of memory, with no answer yet."))
        except Exception as error:
            send("error", _portable(error))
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


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()
