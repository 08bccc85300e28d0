import re
import subprocess
import time
import tracemalloc

import psutil
import pytest

from repairrl._support.limits import run_bounded
from repairrl.errors import LimitError, ToolError
from repairrl.toolchain.process import Workspace
from tests.standins import program

pytestmark = pytest.mark.usefixtures("scratch")

SPAWNS = """
    import signal
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = os.fork()
    if child:
        Path(sys.argv[1] + ".new").write_text(f"{os.getpid()} {child}")
        os.rename(sys.argv[1] + ".new", sys.argv[1])
        if sys.argv[2:]:
            sys.exit(print("done"))
    time.sleep(120)
"""


def all_gone(pids):
    def alive(pid):
        try:
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(alive, pids.read_text().split())):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def test_arguments_reach_the_tool_as_they_are(tmp_path, scratch):
    tool = program(tmp_path / "my tools", "echo", "print(*sys.argv[1:], sep='\\n', end=''); sys.exit(3)")
    with Workspace("Echo") as work:
        done = work.run([tool, "a b", "$HOME; *"])
    assert (done.code, done.stdout) == (3, "a b\n$HOME; *\n")
    assert not list(scratch.iterdir())


def test_the_deadline_ends_the_whole_group_and_runs_the_stop_command(tmp_path):
    pids, stopped = tmp_path / "pids", tmp_path / "stopped"
    with pytest.raises(LimitError, match="time limit of 2 s"), Workspace("Hang") as work:
        work.run([program(tmp_path, "hang", SPAWNS), pids], timeout=2, stop=["touch", str(stopped)])
    assert all_gone(pids)
    assert stopped.exists()


def test_what_a_finished_tool_leaves_running_is_ended(tmp_path):
    with Workspace("Leave") as work:
        done = work.run([program(tmp_path, "leave", SPAWNS), tmp_path / "pids", "exit"], timeout=60)
    assert (done.code, done.stdout) == (0, "done\n")
    assert all_gone(tmp_path / "pids")


def test_ending_the_worker_ends_the_tool_and_removes_the_folder(tmp_path, scratch):
    pids, tool = tmp_path / "pids", program(tmp_path, "hang", SPAWNS)

    def work(_):
        with Workspace("Hang") as space:
            space.run([tool, pids])

    def interrupt():
        if pids.exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_bounded(work, timeout=60, on_tick=interrupt)
    assert all_gone(pids)
    assert not list(scratch.iterdir())


def test_a_flood_is_filtered_in_bounded_memory(tmp_path):
    flood = """
        for block in (b"lookup, class Cache\\n" * 50_000, b"x" * 1_000_000):
            for _ in range(20):
                sys.stdout.buffer.write(block)
                sys.stderr.buffer.write(block)
            sys.stdout.buffer.write(b"\\nResult: \\xff\\n")
    """
    tracemalloc.start()
    try:
        with Workspace("Flood") as work:
            done = work.run([program(tmp_path, "flood", flood)], keep="Result")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert done.stdout == "Result: \ufffd\n" * 2
    assert "bytes left out" in done.stderr
    assert peak < 8_000_000


def test_an_endless_answer_is_a_limit(tmp_path):
    tool = program(tmp_path, "endless", "while True: print('Result' * 10_000)")
    with pytest.raises(LimitError, match="over 32 MB"), Workspace("Endless") as work:
        work.run([tool], keep="Result")


def test_a_failure_keeps_a_log_and_a_command_that_reproduces_it(tmp_path):
    tool = program(tmp_path / "my tools", "crash", "sys.exit('cannot digest ' + Path('task').read_text())")
    with pytest.raises(ToolError) as caught, Workspace("Crash") as work:
        (work.folder / "task").write_text("this")
        work.run([tool])
        raise work.failure("gave no answer")
    assert str(caught.value).startswith("Crash gave no answer.\n  cannot digest this\n")
    assert "exit code: 1" in (work.folder / "run.log").read_text()
    again = re.search("To run it again: (.*)", str(caught.value))[1]
    assert subprocess.run(["sh", "-c", again], capture_output=True).stderr == b"cannot digest this\n"


def test_a_program_that_cannot_start_is_a_tool_error(tmp_path):
    with pytest.raises(ToolError, match="Cannot start Ghost"), Workspace("Ghost") as work:
        work.run([tmp_path / "absent"])
