"""Runs a proof in a worker process, where a time limit or Ctrl-C can stop a native solver."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable
from typing import TypeVar

from repairrl._support.limits import Report, check_timeout, run_bounded
from repairrl._support.optional import require
from repairrl.errors import LimitError

T = TypeVar("T")


def run_in_worker(
    work: Callable[[Report], T], *, timeout: float | None, since: float, on_report: Report | None = None
) -> T:
    """Like `run_bounded`, with `timeout` counted from the `time.monotonic()` reading `since`."""
    require("threadpoolctl", "verify")
    check_timeout(timeout)

    def confined(report: Report) -> T:
        importlib.import_module("numpy")  # only a library that is loaded can be limited
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):  # the matrices are small: more threads only spin
            return work(report)

    left = None if timeout is None else max(0.0, since + timeout - time.monotonic())
    try:
        return run_bounded(confined, timeout=left, on_report=on_report, on_tick=lambda: None)
    except LimitError:
        if timeout is None or time.monotonic() < since + timeout:
            raise
        raise LimitError(f"Stopped at the time limit of {timeout:g} s, with no answer yet.") from None
