"""ILASP as the learner."""

from __future__ import annotations

import os
import re

from repairrl.errors import ToolError
from repairrl.repair.learning.task import LearningTask
from repairrl.toolchain.process import Workspace, find_program

_RULE = re.compile(r"pick\(\s*(\d+)\s*\)\s*\.")


def find_ilasp() -> str:
    """The path of the program that `ILASP_BIN` names, or else of `ILASP` on `PATH`."""
    named = os.environ.get("ILASP_BIN")
    if found := find_program(named or "ILASP"):
        return found
    problem = f"ILASP_BIN is {named!r}, which is not an executable file" if named else "ILASP was not found"
    raise ToolError(
        f"{problem}. Get ILASP 4 from https://github.com/ilaspltd/ILASP-releases (free for non-commercial "
        "research and education), and put it on PATH or set ILASP_BIN. Or use --learner clingo."
    )


class IlaspLearner:
    """Runs `ILASP --version=4` on each task. The repair checks every hypothesis that comes back."""

    def __init__(self) -> None:
        self._program = find_ilasp()

    def learn(self, task: LearningTask) -> frozenset[int] | None:
        with Workspace("ILASP") as work:
            (work.folder / "task.las").write_text(task.for_ilasp(), encoding="utf-8")
            done = work.run([self._program, "--version=4", "task.las"], keep=r"[^%\n]")
            lines = [line for line in map(str.strip, done.stdout.splitlines()) if line and line[0] != "%"]
            if lines == ["UNSATISFIABLE"] and done.code >= 0:
                return None
            if done.code != 0:
                raise work.failure(f"failed with exit code {done.code}")
            known = {rule.number for rule in task.rules}
            picked = set()
            for line in lines:
                if not (match := _RULE.fullmatch(line)) or int(match[1]) not in known:
                    raise work.failure(f"printed {line[:80]!r}, which is not in the hypothesis space")
                picked.add(int(match[1]))
            if not picked and any(example.positive for example in task.examples):
                raise work.failure("gave no hypothesis")
            return frozenset(picked)
