"""Running a long job so that Ctrl-C and the limits stop it at once, with a line that shows its progress."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from repairrl._support.limits import run_bounded

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_TERMINAL_PERIOD = 0.1
_LOG_PERIOD = 10.0


def run_with_progress(
    label: str, work: Callable[[], T], *, timeout: float | None = None, memory_mb: int | None = None
) -> T:
    """Run `work` in a worker process and return its result, which must pickle.

    Stderr shows `label`, the time taken, and the library's last INFO and DEBUG messages: on a terminal in
    place after a second, and otherwise as a line every ten seconds.
    """
    line, logger = _StatusLine(label), logging.getLogger("repairrl")
    before = logger.level, logger.propagate
    logger.addHandler(line)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        limits: dict[str, Any] = {"timeout": timeout, "memory_mb": memory_mb}
        return run_bounded(lambda _: work(), **limits, on_tick=line.draw, fresh=True)
    finally:
        line.clear()
        logger.removeHandler(line)
        logger.setLevel(before[0])
        logger.propagate = before[1]


class _StatusLine(logging.Handler):
    def __init__(self, label: str) -> None:
        super().__init__()
        self._label, self._stage, self._detail = label, "", ""
        self._terminal = sys.stderr.isatty()
        self._start = time.monotonic()
        self._due = _QUIET_SECONDS if self._terminal else _LOG_PERIOD
        self._drawn = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.INFO:
            self._detail = record.getMessage()
        elif record.levelno == logging.INFO:
            self._stage, self._detail = record.getMessage(), ""
        else:
            self.clear()
            logging.getLogger().handle(record)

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
