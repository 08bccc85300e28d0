"""The ways in which work ends early: a crash, or a signal such as Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

CRASH_EXIT_CODE = 4

_RETRY_SECONDS = 0.02


@contextlib.contextmanager
def interrupt_kept() -> Iterator[None]:
    """After Ctrl-C, end the block in `KeyboardInterrupt`, whatever became of the one that was raised.

    An extension module turns it into an `ImportError`, a class under construction into a `RuntimeError`, and
    a finalizer, of which every import runs one, discards it. This is for a program's main function.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False
    timers: list[threading.Timer] = []
    report = sys.unraisablehook

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def interrupt_again(lost: sys.UnraisableHookArgs) -> None:
        if lost.exc_type is not KeyboardInterrupt:
            report(lost)
            return
        # Not at once: an exception in this hook is discarded too.
        timers.append(threading.Timer(_RETRY_SECONDS, os.kill, [os.getpid(), signal.SIGINT]))
        timers[-1].start()

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = interrupt_again
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
        sys.unraisablehook = report
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt
