"""Verifies a flight policy over the whole critical set, on all cores."""

from __future__ import annotations

import time
from collections.abc import Callable

from repairrl._support.limits import Report
from repairrl.errors import InputError, LimitError
from repairrl.verify.engine.solvers import SolverName, choose_solver
from repairrl.verify.engine.workers import Workers, run_in_worker, worker_count
from repairrl.verify.flight.cells import Cells, Status
from repairrl.verify.flight.geometry import DOMAIN
from repairrl.verify.flight.policy import load_policy
from repairrl.verify.flight.proof import FlightProof
from repairrl.verify.flight.refine import Refiner
from repairrl.verify.network import Network

RESOLUTION = 16.0
# The top of the tree is built first. Each cell that it leaves open is one job.
TOP_LEVELS = 10
MAX_NODES = 12_000_000  # about 1 GB while the jobs' trees are joined


def verify_flight(
    policy: object = None,
    *,
    resolution: float = RESOLUTION,
    solver: SolverName | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> FlightProof:
    """Partition the critical set, and prove or flag each cell for the policy's acceleration when held.

    `policy` is anything that `verify_network` takes; by default, the shipped one. A flagged cell blurs the
    miss distance by at most `resolution` feet a side. At `timeout` the cells not yet decided are unknown.
    `on_progress` is given the share done.
    """
    start = time.monotonic()
    count = worker_count(workers)
    network = policy if isinstance(policy, Network) else load_policy(policy)
    refiner = Refiner(network, check_resolution(resolution), choose_solver(solver))
    top = refiner.refine(DOMAIN[0], DOMAIN[1], TOP_LEVELS)
    jobs = top.having(Status.UNKNOWN).tolist()
    done: dict[int, Cells] = {}

    def collect(finished: tuple[int, Cells]) -> None:
        done[finished[0]] = finished[1]
        if on_progress is not None:
            on_progress(len(done) / len(jobs))
        if sum(map(len, done.values())) > MAX_NODES:
            raise LimitError(f"Stopped at {MAX_NODES // 2:,} cells. Choose a coarser resolution.")

    def work(report: Report) -> None:
        boxes = zip(top.lower[jobs], top.upper[jobs], strict=True)
        with Workers(refiner, count) as pool:
            # Jobs differ much in length. All are queued, lest a worker wait for a long one to be collected.
            for finished in zip(jobs, pool.map(Refiner.refine, boxes, eager=True), strict=True):
                report(finished)

    limit = None
    try:
        run_in_worker(work, timeout=timeout, since=start, on_report=collect)
    except LimitError as error:
        limit = str(error)
        if timeout is not None and time.monotonic() >= start + timeout:
            limit = "Stopped at the time limit, so the cells not yet reached are unknown."
    cells = top.grafted(dict(sorted(done.items())))
    return FlightProof(network, cells, resolution, refiner.solver, time.monotonic() - start, limit)


def check_resolution(resolution: float) -> float:
    if not 2 <= resolution <= 200:
        raise InputError(f"The resolution must be from 2 to 200 feet, not {resolution}.")
    return resolution
