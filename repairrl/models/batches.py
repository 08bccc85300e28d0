"""Long work in independent batches: on several cores, with its progress shown."""

from __future__ import annotations

import contextlib
import hashlib
import io
import logging
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from repairrl._support.limits import Job, Report
from repairrl._support.workers import cores
from repairrl.errors import RepairRLError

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

    This process does whatever no worker has done yet. So a worker that starts late, fails, or has another
    simulator than this process costs only time. Threads would not do: a simulator may keep state.
    """
    results: dict[int, T] = {}
    jobs: list[Job[None]] | None = None
    order = list(range(len(batches)))
    with progress_bar("Sampling the simulator", progress) as show, contextlib.ExitStack() as running:
        began = time.process_time()
        while len(results) < len(batches):
            if results and jobs is None:
                left = (time.process_time() - began) / len(results) * (len(batches) - len(results))
                ways = min(len(order), workers or (cores() if left > _WORTH_SHARING_SECONDS else 1))
                if ways > 1:
                    first, *shares = (order[start::ways] for start in range(ways))
                    jobs = _shared(work, batches, results, shares, running)
                    order = [*first, *sorted(set(order) - set(first), reverse=True)]
            if (number := order.pop(0)) not in results:
                results[number] = work(batches[number])
            for job in jobs or ():
                results |= job.poll().reports
            show(len(results) / len(batches))
    return [results[number] for number in range(len(batches))]


def _shared(
    work: Callable[[B], T],
    batches: Sequence[B],
    done: dict[int, T],
    shares: Sequence[Sequence[int]],
    running: contextlib.ExitStack,
) -> list[Job[None]]:
    """Start a worker on each share. Each first repeats a batch, to show that its copy of the work is true."""
    last = max(done)
    expected, jobs = _digest(done[last]), []

    def share(numbers: Sequence[int], report: Report) -> None:
        if _digest(work(batches[last])) == expected:
            for number in numbers:
                report((number, work(batches[number])))

    try:
        for numbers in shares:
            jobs.append(Job(partial(share, numbers), fresh=True))
            running.callback(jobs[-1].wait)
            running.callback(jobs[-1].cancel)
    except RepairRLError as error:
        logger.info("sampling on fewer cores: %s", error.__cause__ or error)
    return jobs


def _digest(result: object) -> bytes:
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True  # Equal values then give equal bytes, whichever of them are one object.
    pickler.dump(result)
    return hashlib.sha256(buffer.getbuffer()).digest()


@contextlib.contextmanager
def progress_bar(title: str, wanted: bool | None) -> Iterator[Callable[[float], None]]:
    """A function to call with the share that is done. It logs each tenth, and may draw a bar."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True), auto_refresh=False, redirect_stdout=False, redirect_stderr=False
    )
    task, began, tenths = bar.add_task(title, total=1), time.monotonic(), 0

    def show(done: float) -> None:
        nonlocal tenths
        if int(10 * done) > tenths:
            tenths = int(10 * done)
            logger.info("%s: %d%%", title.lower(), 10 * tenths)
        if wanted or (wanted is None and sys.stderr.isatty() and time.monotonic() > began + _QUIET_SECONDS):
            bar.start()
            bar.update(task, completed=done, refresh=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
