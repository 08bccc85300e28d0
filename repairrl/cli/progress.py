"""Running a long job so that Ctrl-C and the limits stop it at once, with a line that shows its progress."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from repairrl._support.limits import Report, run_bounded

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_TERMINAL_PERIOD = 0.1
_LOG_PERIOD = 10.0


def run_with_progress(
    label: str, work: Callable[[], T], *, timeout: float | None = None, memory_mb: int | None = None
) -> T:
    """Run `work` in a child process and return its result, which must pickle.

    Stderr shows `label`, the time taken, and the library's last INFO and DEBUG messages: on a terminal in
    place after a second, and otherwise as a line every ten seconds.
    """
    line = _StatusLine(label)

    def relayed(report: Report) -> T:
        logger = logging.getLogger("repairrl")
        logger.setLevel(logging.DEBUG)
        logger.handlers, logger.propagate = [_Relay(report)], False
        return work()

    try:
        if not hasattr(os, "fork"):
            return run_bounded(lambda _: work(), timeout=timeout, memory_mb=memory_mb)
        return run_bounded(
            relayed, timeout=timeout, memory_mb=memory_mb, on_report=line.take, on_tick=line.draw
        )
    finally:
        line.clear()


class _Relay(logging.Handler):
    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        self._report((record.name, record.levelno, record.getMessage()))


class _StatusLine:
    def __init__(self, label: str) -> None:
        self._label, self._stage, self._detail = label, "", ""
        self._terminal = sys.stderr.isatty()
        self._start = time.monotonic()
        self._due = _QUIET_SECONDS if self._terminal else _LOG_PERIOD
        self._drawn = False

    def take(self, record: tuple[str, int, str]) -> None:
        name, level, message = record
        if level < logging.INFO:
            self._detail = message
        elif level == logging.INFO:
            self._stage, self._detail = message, ""
        else:
            self.clear()
            logging.getLogger(name).log(level, "%s", message)

    def draw(self) -> None:
        elapsed = time.monotonic() - self._start
        if elapsed < self._due:
            return
        text = ": ".join(filter(None, [f"{self._label}, {elapsed:.0f} s", self._stage, self._detail]))
        if self._terminal:
            import shutil

            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            print(text, file=sys.stderr, flush=True)
        self._drawn = self._terminal
        self._due = elapsed + (_TERMINAL_PERIOD if self._terminal else _LOG_PERIOD)

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False
