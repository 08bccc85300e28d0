"""The learner's seam, and the embedded learner."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import clingo

from repairrl._support.files import write_atomically
from repairrl.repair.learning.task import LearningTask

# A limit in conflicts rather than seconds, so that the same input always gives the same repair.
_MOST_CONFLICTS = 5000


class TooHardError(Exception):
    """The learner gave up on a task. That does not mean that it has no solution."""


class Learner(Protocol):
    def learn(self, task: LearningTask) -> frozenset[int] | None:
        """The rules of a cheapest hypothesis that covers the examples, or None if none does."""


class ClingoLearner:
    """Solves a task as one answer set program. The caller's deadline covers grounding: see `run_bounded`."""

    def learn(self, task: LearningTask) -> frozenset[int] | None:
        control = clingo.Control(
            [
                "--warn=none",
                "--models=0",
                "--opt-strategy=usc,oll,disjoint,stratify",
                f"--solve-limit={_MOST_CONFLICTS}",
            ]
        )
        control.add("base", [], task.for_clingo())
        control.ground([("base", [])])
        best = None
        with control.solve(yield_=True) as models:
            for model in models:
                best = frozenset(atom.arguments[0].number for atom in model.symbols(shown=True))
            if not models.get().exhausted:
                raise TooHardError
        # A bound inside the program would turn an easy search into a hard proof.
        if best is None or sum(rule.cost for rule in task.rules if rule.number in best) > task.max_cost:
            return None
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
