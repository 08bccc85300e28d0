"""The ways in which work ends early: a crash, or a signal such as Ctrl-C."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

CRASH_EXIT_CODE = 4

# What a terminal, a job scheduler or a test runner sends, and a program may answer by raising.
_INTERRUPTS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
]


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Run the program's signal handlers after the block, not inside it.

    Python discards an exception that is raised in a fork hook, and the rest of that hook with it. So Ctrl-C
    during a fork would be lost, and `logging` would keep its lock for ever. Blocking the signal is not
    enough: another thread would take it, and Python would still run the handler in the main thread.
    """
    arrived: list[int] = []

    def deliver() -> None:
        for number in dict.fromkeys(arrived):
            signal.raise_signal(number)

    with contextlib.ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():
            afterwards.callback(deliver)
            for number in _INTERRUPTS:
                if callable(handler := signal.getsignal(number)):
                    afterwards.callback(signal.signal, number, handler)
                    signal.signal(number, lambda received, _: arrived.append(received))
        yield
