"""Running a long job so that Ctrl-C and the limits stop it at once, with a line that shows its progress."""

from __future__ import annotations

import contextlib
import logging
import math
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from repairrl._support.limits import run_bounded

T = TypeVar("T")

_QUIET_SECONDS = 1.0
_TERMINAL_PERIOD = 0.1
_LOG_PERIOD = 10.0


def run_with_progress(
    label: str, work: Callable[[], T], *, timeout: float | None = None, memory_mb: int | None = None
) -> T:
    """Run `work` in a worker process, under a `status_line`.

    Each process imports what it touches. So `work` does its own imports, names nothing from a module that
    imports Click, and returns plain data.
    """
    with status_line(label):
        limit = math.inf if timeout is None else timeout
        return run_bounded(lambda _: work(), timeout=limit, memory_mb=memory_mb, fresh=True)


@contextlib.contextmanager
def progress_bar(label: str, total: int = 1, *, quiet: bool) -> Iterator[Callable[[float], None]]:
    """A bar on stderr, and a function to call with how much of `total` is done."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), *[MofNCompleteColumn()] * (total > 1)
    with Progress(*columns, console=Console(stderr=True), disable=quiet, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextlib.contextmanager
def status_line(label: str) -> Iterator[None]:
    """Stderr shows `label`, the time taken, and the library's last INFO and DEBUG messages.

    It does so on a terminal in place after a second, and otherwise as a line every ten seconds.
    """
    line, logger = _StatusLine(label), logging.getLogger("repairrl")
    before = logger.level, logger.propagate
    logger.addHandler(line)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        line.close()
        logger.removeHandler(line)
        logger.setLevel(before[0])
        logger.propagate = before[1]


class _StatusLine(logging.Handler):
    def __init__(self, label: str) -> None:
        super().__init__()
        self._label, self._stage, self._detail = label, "", ""
        self._drawn = False
        self._ended = threading.Event()
        self._drawing = threading.Thread(target=self._draw, daemon=True)
        self._drawing.start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.INFO:
            self._detail = record.getMessage()
        elif record.levelno == logging.INFO:
            self._stage, self._detail = record.getMessage(), ""
        else:
            self._clear()
            logging.getLogger().handle(record)

    def close(self) -> None:
        self._ended.set()
        self._drawing.join()
        self._clear()
        super().close()

    def _draw(self) -> None:
        start, terminal = time.monotonic(), sys.stderr.isatty()
        pause, period = (_QUIET_SECONDS, _TERMINAL_PERIOD) if terminal else (_LOG_PERIOD, _LOG_PERIOD)
        while not self._ended.wait(pause):
            parts = f"{self._label}, {time.monotonic() - start:.0f} s", self._stage, self._detail
            text, width = ": ".join(filter(None, parts)), shutil.get_terminal_size().columns - 1
            print(f"\r{text[:width]}\x1b[K" if terminal else f"{text}\n", end="", file=sys.stderr, flush=True)
            self._drawn, pause = terminal, period

    def _clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False
