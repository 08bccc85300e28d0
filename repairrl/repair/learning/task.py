"""A learning task, in the form that both learners solve: one hypothesis space, examples and a cost."""

from __future__ import annotations

import re
from dataclasses import dataclass

from repairrl._support.resources import render
from repairrl.errors import ToolError

_LONGEST_COMMENT = 200


@dataclass(frozen=True, slots=True)
class CandidateRule:
    """The candidate rule `pick(number).`: a whole edit to a site, or one condition of an exception to it.

    The conditions picked for the same `clause` form a conjunction. `follows` is the site's clause before it.
    """

    number: int
    cost: int
    meaning: str
    clause: int | None = None
    follows: int | None = None


@dataclass(frozen=True, slots=True)
class Example:
    """A step or a play that the edited formulas must admit (positive), or must go on refusing.

    It is admitted when every failure of one of its `options` is excused. A failure is given as the numbers
    of the rules that apply to it: its site's conditions that hold there, and the edits that mend it.
    """

    positive: bool
    options: tuple[tuple[tuple[int, ...], ...], ...]
    meaning: str


@dataclass(frozen=True, slots=True)
class LearningTask:
    """`rejected` holds hypotheses that the oracle refused. Adding a clause or an edit does not save one."""

    rules: tuple[CandidateRule, ...]
    examples: tuple[Example, ...]
    rejected: tuple[tuple[int, ...], ...]
    max_cost: int

    def check(self, picked: frozenset[int]) -> None:
        """Raise `ToolError` unless these rules are a solution. No learner is taken at its word."""
        clauses: dict[int, set[int]] = {}
        for rule in self.rules:
            if rule.number in picked:
                clauses.setdefault(-1 - rule.number if rule.clause is None else rule.clause, set()).add(
                    rule.number
                )
        for example in self.examples:
            excused = ([any(c.issubset(f) for c in clauses.values()) for f in o] for o in example.options)
            if any(map(all, excused)) != example.positive:
                raise ToolError(f"The learner's hypothesis does not cover this example: {example.meaning}.")
        for numbers in self.rejected:
            if picked.issuperset(numbers) and all(
                c.issubset(numbers) or c.isdisjoint(numbers) for c in clauses.values()
            ):
                raise ToolError("The learner proposed a hypothesis that the task rules out.")

    def for_clingo(self) -> str:
        return render("learning/clingo.lp.j2", task=self, comment=_comment)

    def for_ilasp(self) -> str:
        return render("learning/ilasp.las.j2", task=self, comment=_comment)


def _comment(text: str) -> str:
    """The user's words, with nothing left that could end a comment or open a directive."""
    return re.sub(r"[^\w !&|()\[\]<>=+,:-]", "?", text[:_LONGEST_COMMENT], flags=re.ASCII)
