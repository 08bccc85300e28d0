"""Runs a sweep's jobs on Ray."""

from __future__ import annotations

import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from repairrl._support.optional import require
from repairrl.errors import ToolError
from repairrl.experiments.running.jobs import SweepJob, perform, save
from repairrl.experiments.running.sweep import RETRIES, EndedJob, describe_failure

_LOOPBACK = ("127.", "localhost:", "[::1]:")


def run_on_ray(jobs: Sequence[SweepJob], address: str, workers: int) -> Iterator[EndedJob]:
    """`address` is a running cluster's, or "local" for a private one with `workers` processors.

    A job whose worker dies is run again, from its checkpoint if the new worker sees the same folder.
    """
    require("ray", "ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local" or address.startswith(_LOOPBACK):
        _keep_to_loopback()
    import ray

    try:
        _connect(ray, address, workers)
        resources = ray.cluster_resources()
        # A job is mostly emulator, so the processors share out the GPUs.
        gpus = min(1.0, resources.get("GPU", 0) / resources.get("CPU", 1))
        task = ray.remote(max_retries=RETRIES)(perform)
        pending = {
            task.options(num_gpus=gpus * (job.run.observation == "pixels")).remote(job): job for job in jobs
        }
        while pending:
            [done], _ = ray.wait(list(pending))
            job = pending.pop(done)
            try:
                # The workers need not share this machine's disk.
                save(ray.get(done))
            except ray.exceptions.RayError as error:
                yield job, describe_failure(getattr(error, "cause", error))
            else:
                yield job, None
    finally:
        ray.shutdown()


def _keep_to_loopback() -> None:
    """Otherwise Ray finds its own address by asking for a route to a public DNS server."""
    # Despite its name, the switch works on any system. Ray reads it once, on import.
    switch = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    if "ray" in sys.modules and os.environ.get(switch) != "0":
        raise ToolError(
            f"Ray is already imported, so it cannot be kept to this machine. Set {switch}=0 first."
        )
    os.environ[switch] = "0"


def _knock(address: str) -> None:
    """Ray goes on trying a wrong address for many minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.port:
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()


def _connect(ray: Any, address: str, workers: int) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != "local":
        try:
            _knock(address)
            ray.init(address, **quiet)
        except (OSError, ValueError, ImportError) as error:
            raise ToolError(f"Cannot reach a Ray cluster at '{address}': {error}") from error
        return
    # Even with the dashboard and usage statistics off, Ray's API server asks three clouds' metadata addresses
    # where it is running, and so does the detection of TPUs. No option stops the former; tasks need neither.
    # If Ray ever renames this method, the patch raises and no cluster starts.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init("local", num_cpus=workers, resources={"TPU": 0}, include_dashboard=False, **quiet)
