"""Kills a process in the middle of writing its journal."""

import multiprocessing
import os
import signal
import sys


def exit_code_when_killed_at(lines, work):
    """Run `work` in a child that dies after so many lines of writing files. 0 if it got through."""

    def trace(frame, event, argument):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(("journal/folder.py", "_support/files.py")):
            return None
        lines -= 1
        if lines == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    def traced():
        sys.settrace(trace)
        work()

    child = multiprocessing.get_context("fork").Process(target=traced)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode
