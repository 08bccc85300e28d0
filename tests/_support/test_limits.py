import importlib
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import psutil
import pytest

from repairrl._support.limits import Job, JobStatus, run_bounded
from repairrl.cli import progress
from repairrl.errors import InputError, LimitError, NoRepairError, ToolError


def ends(pid):
    """Whether the process is gone, or goes soon."""
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_only_a_limit_moves_the_work_to_a_child():
    assert run_bounded(lambda _: os.getpid()) == os.getpid()
    assert run_bounded(lambda _: os.getppid(), timeout=60) == os.getpid()


def test_a_worker_serves_again_unless_it_is_fresh_or_has_grown_large():
    def hoard(_):
        sys.held = b"x" * (300 << 20)
        return os.getpid()

    pid = run_bounded(lambda _: os.getpid(), timeout=60)
    assert not psutil.pid_exists(run_bounded(lambda _: os.getpid(), timeout=60, fresh=True))
    assert run_bounded(hoard, timeout=60) == pid
    assert not psutil.pid_exists(pid)


def test_a_worker_that_serves_again_follows_the_folder_and_the_environment(tmp_path, monkeypatch):
    def look(_):
        return Path.cwd(), os.environ.get("PLANT_SITE")

    assert run_bounded(look, timeout=60)[1] is None
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANT_SITE", "north")
    assert run_bounded(look, timeout=60) == (tmp_path, "north")


def test_a_users_module_is_seen_as_it_is_now_and_not_as_it_is_on_disk(tmp_path, monkeypatch):
    (tmp_path / "my_physics.py").write_text("GRAVITY = 9.8\ndef fall(report): return GRAVITY\n")
    monkeypatch.syspath_prepend(tmp_path)
    physics = importlib.import_module("my_physics")
    physics.GRAVITY = 1.6
    assert run_bounded(physics.fall, timeout=60) == 1.6
    assert run_bounded(lambda _: physics.GRAVITY, timeout=60) == 1.6
    assert not cloudpickle.list_registry_pickle_by_value()


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages", "target"])
def test_a_library_is_imported_wherever_it_was_installed(tmp_path, monkeypatch, folder):
    root, name = tmp_path / folder, f"library_in_{folder[:4]}"
    (root / "library-1.dist-info").mkdir(parents=True)
    (root / f"{name}.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef ask(report): return LOCK.locked()\n"
    )
    (root / f"beside_{name}.py").write_text("GRAVITY = 9.8\ndef fall(report): return GRAVITY\n")
    if folder == "target":
        (root / "library-1.dist-info" / "RECORD").write_text(f"{name}.py,,\n")
    monkeypatch.syspath_prepend(root)
    assert run_bounded(importlib.import_module(name).ask, timeout=60) is False
    if folder == "target":
        own = importlib.import_module(f"beside_{name}")
        own.GRAVITY = 1.6
        assert run_bounded(own.fall, timeout=60) == 1.6


def test_work_that_does_not_pickle_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"another process.*lock"):
        run_bounded(lambda _: lock.locked(), timeout=60)


def test_a_script_needs_neither_fork_nor_a_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os; del os.fork\n"
        "from tests.supervisor.plant import SURGE, UP, Plant\n"
        "print(Plant(repair_timeout=30).step(UP, flows=SURGE)['repaired'])"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert subprocess.check_output([sys.executable, script], text=True, env=environment) == "True\n"


def test_reports_arrive_in_order_and_a_large_result_arrives_whole():
    def work(report):
        for number in range(100):
            report(number)
        return b"x" * 5_000_000

    seen = []
    assert run_bounded(work, timeout=60, on_report=seen.append) == b"x" * 5_000_000
    assert seen == list(range(100))


def test_errors_come_back_as_they_were_raised():
    def refuse(_):
        raise NoRepairError("no", ("g1", "g2"))

    with pytest.raises(NoRepairError) as caught:
        run_bounded(refuse, timeout=60)
    assert caught.value.conflict == ("g1", "g2")
    with pytest.raises(ZeroDivisionError) as bug:
        run_bounded(lambda _: 1 // 0, timeout=60)
    assert "in <lambda>" in bug.value.__notes__[0]


def test_a_result_that_does_not_pickle_is_an_error():
    with pytest.raises(TypeError, match="pickle"):
        run_bounded(lambda _: threading.Lock(), timeout=60)


def test_the_time_limit_holds_inside_one_native_call():
    pids = []

    def work(report):
        report(os.getpid())
        return sum(range(10**15))

    with pytest.raises(LimitError, match=r"time limit of 0\.5 s"):
        run_bounded(work, timeout=0.5, on_report=pids.append)
    assert not psutil.pid_exists(pids[0])


def test_a_limit_ends_descendants_and_a_child_that_ignores_the_request():
    pids = []

    def work(report):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        report(subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
        time.sleep(60)

    with pytest.raises(LimitError):
        run_bounded(work, timeout=1.5, on_report=pids.append)
    assert ends(pids[0])


def test_the_memory_limit():
    def hoard(_):
        held = b"x" * (300 << 20)
        time.sleep(60)
        return len(held)

    limit = 150
    assert run_bounded(lambda _: time.sleep(0.1), memory_mb=limit) is None
    with pytest.raises(LimitError, match=f"memory limit of {limit} MB"):
        run_bounded(hoard, memory_mb=limit, timeout=50)


def test_a_child_that_dies_gives_no_answer():
    with pytest.raises(LimitError, match="killed"):
        run_bounded(lambda _: os.kill(os.getpid(), signal.SIGKILL), timeout=60)
    with pytest.raises(ToolError, match="status 7"):
        run_bounded(lambda _: os._exit(7), timeout=60)


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_senseless_limit_is_refused(timeout):
    with pytest.raises(InputError, match="time limit"):
        run_bounded(lambda _: None, timeout=timeout)


def test_it_works_in_a_daemonic_worker():
    context = multiprocessing.get_context("fork")
    answer = context.Value("i")

    def serve():
        answer.value = run_bounded(lambda _: 42, timeout=60)

    worker = context.Process(target=serve, daemon=True)
    worker.start()
    worker.join()
    assert answer.value == 42


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_the_child_ends_with_its_parent(ending):
    code = (
        "import os, signal, time; from repairrl._support.limits import run_bounded\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "run_bounded(lambda report: (report(os.getpid()), time.sleep(60)), timeout=60, on_report=print)"
    )
    command = [sys.executable, "-u", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        child = int(parent.stdout.readline())
        parent.send_signal(ending)
    assert ends(child)


def test_progress_shows_the_last_message_and_passes_warnings_on(monkeypatch, capsys, caplog):
    def work():
        logging.getLogger("repairrl.game").info("round 7")
        logging.getLogger("repairrl.game").warning("a forced win")
        time.sleep(0.4)
        return 42

    monkeypatch.setattr(progress, "_LOG_PERIOD", 0.05)
    assert progress.run_with_progress("Checking", work) == 42
    out, err = capsys.readouterr()
    assert out == "" and "Checking, " in err and "s: round 7" in err
    assert caplog.messages == ["a forced win"]


def test_an_exit_or_a_panic_in_the_work_does_not_end_the_parent():
    with pytest.raises(RuntimeError, match="SystemExit: 1"):
        run_bounded(lambda _: sys.exit(1), timeout=60)


def sleep_after_reporting(report):
    report(os.getpid())
    time.sleep(60)


def pid_of(job):
    while not job.poll().reports:
        assert not job.wait(0.01).error
    return job.poll().reports[0]


def test_a_job_delivers_a_large_result_while_nobody_polls(tmp_path):
    def work(report):
        report(b"x" * 1_000_000)
        (tmp_path / "pid").write_text(str(os.getpid()))
        return run_bounded(lambda _: b"y" * 3_000_000, timeout=60)

    job = Job(work, timeout=60, fresh=True)
    while not (tmp_path / "pid").exists() or not (pid := (tmp_path / "pid").read_text()):
        time.sleep(0.01)
    assert ends(int(pid))
    assert job.wait() == JobStatus((b"x" * 1_000_000,), True, b"y" * 3_000_000)


def test_the_deadline_of_a_job_holds_while_nobody_polls():
    job = Job(sleep_after_reporting, timeout=0.5)
    pid = pid_of(job)
    assert ends(pid)
    status = job.wait()
    assert isinstance(status.error, LimitError) and status.reports == (pid,)


def test_a_job_ends_when_it_is_cancelled_or_dropped():
    job, dropped = Job(sleep_after_reporting), Job(sleep_after_reporting)
    pids = pid_of(job), pid_of(dropped)
    assert not job.wait(0.01).done
    job.cancel()
    del dropped
    assert "cancelled" in str(job.wait().error)
    assert all(map(ends, pids))


def test_a_job_outlives_the_thread_that_started_it():
    jobs = []

    def start():
        jobs.append(Job(lambda report: (report(0), time.sleep(0.3), 42)[2]))
        pid_of(jobs[0])

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    assert jobs[0].wait().result == 42


def test_a_forked_copy_of_a_job_neither_hangs_nor_stops_the_work():
    job = Job(sleep_after_reporting)
    context = multiprocessing.get_context("fork")
    copy = context.Process(target=lambda: (job.cancel(), sys.exit("another" not in str(job.wait().error))))
    copy.start()
    copy.join()
    assert copy.exitcode == 0
    assert not job.wait(0.1).done
    job.cancel()
    job.wait()
