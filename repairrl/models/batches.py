"""Long work in independent batches: on several cores, with its progress shown."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from repairrl._support.limits import Job, Report

logger = logging.getLogger(__name__)

B = TypeVar("B")
T = TypeVar("T")

# Work that is shorter than this stays in the caller's process, where a debugger and a profiler can see it.
_WORTH_SHARING_SECONDS = 5.0
_QUIET_SECONDS = 1.0


def in_batches(
    work: Callable[[B], T], batches: Sequence[B], workers: int | None, progress: bool | None
) -> list[T]:
    """`work` of each batch, in order. With no number of `workers`, long work is shared among all the cores.

    The others are forked processes rather than threads, since a simulator may keep state between its lines.
    """
    results: dict[int, T] = {}
    jobs: list[Job[dict[int, T]]] = []

    def share(numbers: Sequence[int], report: Report) -> dict[int, T]:
        done = {}
        for number in numbers:
            done[number] = work(batches[number])
            report(None)
        return done

    with _display(len(batches), progress) as show, contextlib.ExitStack() as running:
        mine, began = list(range(len(batches)))[::-1], time.process_time()
        while mine:
            if results and not jobs and hasattr(os, "fork"):
                left = (time.process_time() - began) / len(results) * len(mine)
                ways = min(len(mine), workers or (_cores() if left > _WORTH_SHARING_SECONDS else 1))
                for first in range(1, ways):
                    jobs.append(Job(partial(share, mine[first::ways])))
                    running.callback(jobs[-1].cancel)
                mine = mine[::ways]
            number = mine.pop()
            results[number] = work(batches[number])
            show(len(results) + sum(len(job.poll().reports) for job in jobs))
        own = len(results)
        for job in jobs:
            while not (status := job.wait(0.2)).done:
                show(own + sum(len(each.poll().reports) for each in jobs))
            if status.error is not None:
                raise status.error
            results |= status.result or {}
        show(len(batches))
    return [results[number] for number in range(len(batches))]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _display(total: int, wanted: bool | None) -> Iterator[Callable[[int], None]]:
    """A function to call with the number of batches done. It logs each tenth, and may draw a bar."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    task, began, tenths = bar.add_task("Sampling the simulator", total=total), time.monotonic(), 0

    def show(done: int) -> None:
        nonlocal tenths
        if 10 * done // total > tenths:
            tenths = 10 * done // total
            logger.info("sampling the simulator: %d%%", 10 * tenths)
        if wanted or (wanted is None and sys.stderr.isatty() and time.monotonic() > began + _QUIET_SECONDS):
            bar.start()
            bar.update(task, completed=done, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
