"""What every stage of one repair shares, and the work that each may do."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from repairrl.evidence.experience import Experience
from repairrl.game.explain.cores import has_justice
from repairrl.game.game import alive_states, assumption_graph, needed, rules
from repairrl.repair.edits.conditions import Vocabulary
from repairrl.repair.edits.parts import Deletion, Hypothesis, Part, apply
from repairrl.repair.edits.sites import Site, SiteReader
from repairrl.repair.evidence import Evidence
from repairrl.repair.learning.learner import Learner, TooHardError
from repairrl.repair.learning.task import LearningTask
from repairrl.repair.realizability import Realizability
from repairrl.spec import Specification
from repairrl.symbolic.bdd import Bdd

WORK_PER_STAGE = 3000
"""Each stage of the search may do this much work, in the units of `Realizability.work`, and then settles for
what it has. No stage looks at the clock, so the same input gives the same repair on any machine."""

_WORK_PER_TASK = 50
"""A learning task counts so much, and one more for each of its examples and rejected rules."""

Loss = tuple[int, ...]
"""How many safety guarantees, then goals, are touched at each priority, highest first. Less is better."""


@dataclass
class RepairProblem:
    """`exhaustive` turns false when a stage runs out of work, so that its answer may not be the best.

    `unmarked` is the original without the protection that holds for this repair only.
    """

    reader: SiteReader
    realizability: Realizability
    evidence: Evidence
    learner: Learner
    unmarked: Specification
    experience: Experience | None = None
    current: Specification | None = None
    hidden: Collection[str] = ()
    exhaustive: bool = True
    _learning: int = 0
    _disguises: dict[Hypothesis, bool] = field(default_factory=dict)

    @property
    def original(self) -> Specification:
        return self.reader.spec

    @cached_property
    def importance(self) -> dict[str, tuple[int, bool]]:
        """Each guarantee's priority, and whether it is about safety: that outranks any number of goals."""
        return {g.name: (g.priority, not has_justice(g)) for g in self.original.kernel.guarantees}

    @cached_property
    def unprotected(self) -> list[str]:
        return [guarantee.name for guarantee in self.original.guarantees if not guarantee.protected]

    @cached_property
    def goals(self) -> list[str]:
        return [name for name, (_, safety) in self.importance.items() if not safety]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        failures = (failure for window in self.evidence.windows for failure in self.evidence.failures(window))
        sites = {failure.site for failure in failures if failure.site.kind != "opaque"}
        suspects = {v.name for site in sites for v in self.reader.variables(site.formula, site.binders)}
        return Vocabulary(self.reader, self.hidden, suspects)

    @cached_property
    def familiar(self) -> Bdd:
        """The values of the declared variables on the traces that meet the original assumptions."""
        arena, kernel = self.realizability.arena, self.original.kernel
        graph, states = assumption_graph(arena, kernel, kernel.assumptions)
        start = arena.all(rules(arena, [*kernel.assumptions, *needed(kernel, kernel.assumptions)], "initial"))
        reached = graph.reachable(start, states & alive_states(arena, kernel))
        return arena.exists(
            reached, [variable.name for variable in kernel.variables if variable.owner == "aux"]
        )

    @property
    def work(self) -> int:
        return self.realizability.work + self._learning

    def learn(self, task: LearningTask) -> frozenset[int] | None:
        self._learning += (
            _WORK_PER_TASK + sum(map(len, task.rejected)) + sum(len(e.options) for e in task.examples)
        )
        try:
            return self.learner.learn(task)
        except TooHardError:
            self.exhaustive = False
            raise

    def loss(self, names: Collection[str]) -> Loss:
        levels = sorted(set(self.importance.values()), reverse=True)
        return tuple(sum(self.importance[name] == level for name in names) for level in levels)

    def by_importance(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.importance.__getitem__, reverse=True)

    def wins(self, spec: Specification, aside: Iterable[str] = (), *, thorough: bool = True) -> bool:
        """Whether this is fit to be a repair once some guarantees are set aside."""
        return self.realizability.verdict(without(spec, aside), thorough=thorough) == "won"

    def edited(self, parts: Iterable[Part], base: Specification | None = None) -> Specification:
        return (base or self.original).edited(apply(self.reader, parts))

    def disguised_deletion(self, parts: Collection[Part]) -> Hypothesis | None:
        """The parts at some site, if they leave nothing of it, as `| !p` does to `p`."""
        sites: dict[Site, Hypothesis] = {}
        for part in parts:
            sites[part.site] = sites.get(part.site, frozenset()) | {part}
        for site, own in sorted(sites.items(), key=lambda item: (item[0].constraint.name, item[0].path)):
            if own not in self._disguises:
                name, deletion = site.constraint.name, Deletion(site)
                gone, left = (
                    self.realizability.meaning(self.edited(edit), name) for edit in ([deletion], own)
                )
                self._disguises[own] = deletion not in own and gone == left
            if self._disguises[own]:
                return own
        return None


class Budget:
    """The work that one stage may do, counted from now."""

    def __init__(self, problem: RepairProblem) -> None:
        self._problem, self._start = problem, problem.work

    @property
    def used(self) -> int:
        return self._problem.work - self._start

    def exhausted(self) -> bool:
        """Whether the stage must stop. If so, the repair is no longer known to be the best."""
        if self.used < WORK_PER_STAGE:
            return False
        self._problem.exhaustive = False
        return True


def without(spec: Specification, names: Iterable[str]) -> Specification:
    changes = dict.fromkeys(names)
    return spec.edited(changes) if changes else spec


def with_marks_of(original: Specification, spec: Specification) -> Specification:
    """The specification in which only the guarantees that `original` protects are marked so."""
    marked = {guarantee.name for guarantee in original.guarantees if guarantee.protected}
    others = [g for g in spec.guarantees if g.protected and g.name not in marked]
    return spec.edited({g.name: replace(g, protected=False) for g in others}) if others else spec
