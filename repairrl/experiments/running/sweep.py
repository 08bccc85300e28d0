"""Runs a sweep's jobs in local processes. A job that fails or is killed costs no other job anything."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from repairrl.errors import RepairRLError
from repairrl.experiments.cases.case import get_case
from repairrl.experiments.running.jobs import Job, perform

RETRIES = 2

Outcome = tuple[Job, str | None]
"""A job that has ended, and what went wrong, if anything."""

# Training steps a second on one core of an AMD EPYC.
_SPEEDS = {"dqn": 3_500, "masked-ppo": 3_500, "ppo": 1_500, "pixels": 170}

_logger = logging.getLogger("repairrl")


def default_workers() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def estimated_seconds(jobs: Sequence[Job], workers: int) -> float:
    """Roughly how long the training that is still to do takes without a GPU."""
    seconds = []
    for job in jobs:
        algorithm = get_case(job.run.case).arm(job.run.arm).algorithm
        if algorithm != "symbolic" and not job.training_path.exists():
            kind = "pixels" if job.run.observation == "pixels" else algorithm
            seconds.append(job.run.timesteps / _SPEEDS[kind])
    return max([sum(seconds) / workers, *seconds])


def run_locally(jobs: Sequence[Job], workers: int) -> Iterator[Outcome]:
    """Each job gets a process of its own. One that is killed is started again from its checkpoint."""
    waiting = deque((job, RETRIES) for job in jobs)
    running: dict[Connection, tuple[Job, int, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                job, retries = waiting.popleft()
                pipe, process = _start(job)
                running[pipe] = job, retries, process
            ready = wait(running)
            for pipe in [pipe for pipe in running if pipe in ready]:
                job, retries, process = running.pop(pipe)
                try:
                    yield job, pipe.recv()
                except EOFError:
                    if retries:
                        waiting.appendleft((job, retries - 1))
                    else:
                        yield job, f"its process died {RETRIES + 1} times"
                finally:
                    process.join()
                    pipe.close()
    finally:
        for _, _, process in running.values():
            process.terminate()
            process.join()


def _start(job: Job) -> tuple[Connection, BaseProcess]:
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, sender), name=job.run.name)
    process.start()
    sender.close()
    return receiver, process


def _work(job: Job, pipe: Connection) -> None:
    # Ctrl-C is for the parent, which ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The violations that a static arm meets are its results, not news.
    _logger.setLevel(logging.ERROR)
    try:
        perform(job)
    except Exception as error:
        pipe.send(describe_failure(error))
    else:
        pipe.send(None)


def describe_failure(error: BaseException) -> str:
    return str(error) if isinstance(error, RepairRLError) else f"{type(error).__name__}: {error}"
