"""Runs a sweep's jobs in local processes. A job that fails or is killed costs no other job anything."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from repairrl._support import limits
from repairrl.errors import RepairRLError
from repairrl.experiments.cases.case import get_case
from repairrl.experiments.running.jobs import SweepJob, perform

RETRIES = 2
_POLL_SECONDS = 0.1

EndedJob = tuple[SweepJob, str | None]
"""A job that has ended, and what went wrong, if anything."""

# Training steps a second on one core of an AMD EPYC.
_SPEEDS = {"dqn": 1_100, "masked-ppo": 3_500, "ppo": 1_500, "pixels": 170}

_logger = logging.getLogger("repairrl")


def estimated_seconds(jobs: Sequence[SweepJob], workers: int) -> float:
    """Roughly how long the training that is still to do takes without a GPU."""
    seconds = []
    for job in jobs:
        algorithm = get_case(job.run.case).arm(job.run.arm).algorithm
        if algorithm != "symbolic" and not job.training_path.exists():
            kind = "pixels" if job.run.observation == "pixels" else algorithm
            seconds.append(job.run.timesteps / _SPEEDS[kind])
    return max([sum(seconds) / workers, *seconds])


def run_locally(jobs: Sequence[SweepJob], workers: int) -> Iterator[EndedJob]:
    """Each job gets a process of its own. One that is killed is started again from its checkpoint."""
    waiting = deque((job, RETRIES) for job in jobs)
    running: dict[limits.Job[str | None], tuple[SweepJob, int]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                job, retries = waiting.popleft()
                running[limits.Job(partial(_work, job), fresh=True)] = job, retries
            next(iter(running)).wait(_POLL_SECONDS)
            for process in [process for process in running if process.poll().done]:
                (job, retries), status = running.pop(process), process.poll()
                if status.error is None:
                    yield job, status.result
                elif retries:
                    waiting.appendleft((job, retries - 1))
                else:
                    yield job, f"its process died {RETRIES + 1} times"
    finally:
        for process in running:
            process.cancel()
        for process in running:
            process.wait()


def _work(job: SweepJob, _: object) -> str | None:
    # The violations that a static arm meets are its results, not news.
    _logger.setLevel(logging.ERROR)
    try:
        perform(job)
    except Exception as error:
        return describe_failure(error)
    return None


def describe_failure(error: BaseException) -> str:
    return str(error) if isinstance(error, RepairRLError) else f"{type(error).__name__}: {error}"
