"""A worker process from the inside: it does one piece of work after another, until its parent goes."""

from __future__ import annotations

import contextlib
import gc
import logging
import math
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from repairrl.errors import LimitError, RepairRLError

# A worker ends itself so long after its deadline, in case the parent is stuck in a native call just then.
_OVERTIME_SECONDS = 1.0
_LONGEST_ALARM_SECONDS = 1e8
_PR_SET_PDEATHSIG = 1

_deadline = math.inf


class Errand(NamedTuple):
    """A pickled function of `report`, with what may have changed in the caller since the worker started."""

    work: bytes
    seconds: float
    folder: str | None
    environment: dict[str, str]
    path: list[str]
    log_level: int


def seconds_left() -> float:
    """How long the calling work may still run before a time limit ends it. Without one, it is infinite."""
    return max(0.0, _deadline - time.monotonic())


def serve(handle: int, parent: int, from_main_thread: bool) -> NoReturn:
    """The worker's whole life. It answers each errand with "started", reports, logs and an outcome."""
    try:
        _end_with(parent, from_main_thread)
        kind = getattr(multiprocessing.connection, "PipeConnection", multiprocessing.connection.Connection)
        connection, sending = kind(handle), threading.Lock()
        getattr(os, "set_handle_inheritable", os.set_inheritable)(handle, False)

        def send(kind: str, payload: object) -> None:
            with sending:
                connection.send((kind, payload))

        logger = logging.getLogger("repairrl")
        logger.handlers, logger.propagate = [_Relay(send)], False
        while True:
            _answer(connection.recv(), send)
            gc.collect()  # The solvers' memory is held in cycles, and nobody waits just now.
    finally:
        os._exit(1)


def _answer(errand: Errand, send: Callable[[str, object], None]) -> None:
    global _deadline
    try:
        try:
            _take_on(errand)
            work = pickle.loads(errand.work)
            send("started", None)
            _deadline = time.monotonic() + errand.seconds
            _set_alarm(errand.seconds + _OVERTIME_SECONDS)
            result = work(lambda payload: send("report", payload))
        finally:
            _set_alarm(0)
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with contextlib.suppress(OSError):
                    stream.flush()
        send("result", result)
    except MemoryError:
        send("error", LimitError("Ran out of memory, with no answer yet."))
    except Exception as error:
        send("error", _portable(error))
    except BaseException as error:  # Such as a panic in a Rust library, which must not end the parent.
        ordinary = RuntimeError(f"{type(error).__name__}: {error}")
        send("error", _portable(ordinary.with_traceback(error.__traceback__)))


def _take_on(errand: Errand) -> None:
    if errand.folder is not None:
        os.chdir(errand.folder)
    if os.environ != errand.environment:
        os.environ.clear()
        os.environ.update(errand.environment)
    sys.path[:] = errand.path
    logging.getLogger("repairrl").setLevel(errand.log_level)


def _set_alarm(seconds: float) -> None:
    if hasattr(signal, "setitimer") and seconds < _LONGEST_ALARM_SECONDS:
        signal.setitimer(signal.ITIMER_REAL, seconds)


class _Relay(logging.Handler):
    def __init__(self, send: Callable[[str, Any], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send("log", (record.name, record.levelno, self.format(record)))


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


def _end_with(parent: int, from_main_thread: bool) -> None:
    """An idle worker sees its connection close. A busy one has to be told."""

    def watch() -> None:
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGALRM):  # The parent may have ignored or blocked them.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # This works inside a native call too. But Linux sends it when the starting thread ends, not its process.
    if sys.platform == "linux" and from_main_thread:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        if os.getppid() == parent:
            return
    threading.Thread(target=watch, daemon=True).start()
