import socket
import sys
import threading
import time
import types
from importlib.util import find_spec

import psutil
import pytest

from repairrl._support.workers import end_idle
from repairrl.errors import ToolError
from repairrl.experiments.running.cluster import run_on_ray
from repairrl.experiments.running.jobs import jobs_of, perform
from repairrl.experiments.running.settings import Sweep
from repairrl.experiments.running.sweep import run_locally

SWEEP = Sweep(case="minepump", seeds=(0, 1), timesteps=1, arms=("symbolic2",), episodes=10)

# Ray is not imported here, because it has to be kept to the loopback interface before its import.
needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="needs the 'ray' extra")


def results(jobs):
    return [(job.training().episodes, job.evaluation(job.arms[0]).episodes) for job in jobs]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    jobs = jobs_of(SWEEP, tmp_path_factory.mktemp("plain"))
    for job in jobs:
        perform(job)
    return results(jobs)


def kill_a_worker(marker, killed):
    """Kill the first of this process's descendants whose command line has the marker."""
    deadline = time.monotonic() + 240
    while not killed and time.monotonic() < deadline:
        for child in psutil.Process().children(recursive=True):
            try:
                if not killed and marker in " ".join(child.cmdline()):
                    child.kill()
                    killed.append(child.pid)
            except psutil.Error:
                continue
        time.sleep(0.02)


def connections(process):
    try:
        return process.net_connections()
    except psutil.Error:
        return []


def survive(outcomes, marker):
    killed = []
    threading.Thread(target=kill_a_worker, args=(marker, killed), daemon=True).start()
    assert [problem for _, problem in outcomes] == [None, None]
    assert killed


def test_a_killed_process_is_started_again(tmp_path, expected):
    end_idle()
    jobs = jobs_of(SWEEP, tmp_path)
    survive(run_locally(jobs, 2), "repairrl._support.serving")
    assert results(jobs) == expected


def test_a_failed_run_does_not_lose_the_others(tmp_path, expected):
    failing, other = jobs_of(SWEEP, tmp_path)
    failing.training_path.parent.parent.mkdir()
    failing.training_path.parent.write_text("a file where the folder should be")
    problems = dict(run_locally([failing, other], 1))
    assert "cannot make this folder" in problems[failing]
    assert (problems[other], other.is_done(), failing.is_done()) == (None, True, False)
    assert results([other]) == expected[1:]


@needs_ray
def test_a_ray_address_where_nothing_listens_is_refused(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ToolError, match=f"Cannot reach a Ray cluster at '{address}'"):
            next(run_on_ray(jobs_of(SWEEP, tmp_path), address, 1))


@needs_ray
def test_ray_survives_a_killed_worker_with_the_same_results(tmp_path, expected):
    jobs = jobs_of(SWEEP, tmp_path)

    def outcomes():
        for outcome in run_on_ray(jobs, "local", 1):
            family = psutil.Process().children(recursive=True)
            sockets = [c for child in family for c in connections(child) if c.status == psutil.CONN_LISTEN]
            assert {c.laddr.ip for c in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
            assert sockets
            yield outcome

    survive(outcomes(), "ray::perform")
    assert results(jobs) == expected


@needs_ray
def test_no_cluster_starts_if_it_is_too_late_to_keep_it_to_loopback(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(__spec__=find_spec("ray")))
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)
    with pytest.raises(ToolError, match="already imported"):
        next(run_on_ray(jobs_of(SWEEP, tmp_path), "local", 1))
