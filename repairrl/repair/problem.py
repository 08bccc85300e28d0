"""What every stage of one repair shares."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from repairrl.game.explain.cores import has_justice
from repairrl.repair.edits.conditions import Condition, Vocabulary
from repairrl.repair.edits.parts import Deletion, Part, WholeEdit, apply
from repairrl.repair.edits.sites import Reader, Site
from repairrl.repair.evidence import Evidence
from repairrl.repair.learning.learner import Learner
from repairrl.repair.learning.space import Space
from repairrl.repair.realizability import Realizability
from repairrl.spec import Specification


@dataclass
class RepairProblem:
    """`exhaustive` turns false when a search is cut short, so that its answer may not be the best."""

    reader: Reader
    realizability: Realizability
    evidence: Evidence
    learner: Learner
    timeout: float | None
    hidden: Collection[str] = ()
    started: float = field(default_factory=time.monotonic)
    exhaustive: bool = True
    _disguises: dict[frozenset[Part], bool] = field(default_factory=dict)

    @property
    def original(self) -> Specification:
        return self.reader.spec

    @property
    def unprotected(self) -> list[str]:
        return [guarantee.name for guarantee in self.original.guarantees if not guarantee.protected]

    @cached_property
    def importance(self) -> dict[str, tuple[int, bool]]:
        """Each guarantee's priority, and whether it is about safety: that outranks any number of goals."""
        return {g.name: (g.priority, not has_justice(g)) for g in self.original.kernel.guarantees}

    def spent(self, share: float) -> bool:
        """Whether more than this share of the time allowed has passed."""
        return self.timeout is not None and time.monotonic() - self.started > share * self.timeout

    def cut_short(self) -> None:
        self.exhaustive = False

    def vocabulary(self, suspects: Collection[str] = ()) -> Vocabulary:
        return Vocabulary(self.reader, self.hidden, suspects)

    def space(
        self, allows: Callable[[Condition | WholeEdit], bool] = lambda _: True, suspects: Collection[str] = ()
    ) -> Space:
        return Space(self.reader, self.vocabulary(suspects), self.learner, allows, self.cut_short)

    def edited(self, parts: Iterable[Part], base: Specification | None = None) -> Specification:
        return (base or self.original).edited(apply(self.reader, parts))

    def disguised_deletion(self, parts: Collection[Part]) -> frozenset[Part] | None:
        """The parts at some site, if they leave nothing of it, as `| !p` does to `p`."""
        sites: dict[Site, frozenset[Part]] = {}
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


def without(spec: Specification, names: Iterable[str]) -> Specification:
    return spec.edited(dict.fromkeys(names))


def with_marks_of(original: Specification, spec: Specification) -> Specification:
    """The specification in which only the guarantees that `original` protects are marked so."""
    marked = {guarantee.name for guarantee in original.guarantees if guarantee.protected}
    others = [g for g in spec.guarantees if g.protected and g.name not in marked]
    return spec.edited({g.name: replace(g, protected=False) for g in others}) if others else spec
