"""The learner's seam, and the embedded learner."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import clingo

from repairrl._files import write_atomically
from repairrl.repair.task import LearningTask


class Learner(Protocol):
    def learn(self, task: LearningTask) -> frozenset[int] | None:
        """The numbers of the rules in a cheapest hypothesis that covers the examples, or None if none does."""


class ClingoLearner:
    """Solves a task as one answer set program. The caller's deadline covers grounding: see `run_bounded`."""

    def learn(self, task: LearningTask) -> frozenset[int] | None:
        control = clingo.Control(["--warn=none", "--opt-strategy=usc"])
        control.add("base", [], task.for_clingo())
        control.ground([("base", [])])
        best = None
        with control.solve(yield_=True) as models:
            for model in models:
                best = frozenset(atom.arguments[0].number for atom in model.symbols(shown=True))
        return best


@dataclass
class RecordingLearner:
    """Writes each task to `folder` in ILASP's format, and leaves the solving to another learner."""

    learner: Learner
    folder: Path
    written: int = 0

    def learn(self, task: LearningTask) -> frozenset[int] | None:
        self.written += 1
        write_atomically(self.folder / f"task_{self.written:03}.las", task.for_ilasp())
        return self.learner.learn(task)
