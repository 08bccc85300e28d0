"""What a monitor may remember after a gap in a trace, until the steps that follow have settled it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

from repairrl.runtime.checker import Checker, Finding
from repairrl.runtime.diagrams import ANY, CLUSTER_LIMIT, Choices, least, only
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import Check


class _Memories:
    """The values of the unseen variables that have broken the least of some formulas, best first."""

    def __init__(self, checker: Checker, checks: Sequence[Check]) -> None:
        self._checker = checker
        futures = [*(check.viable for check in checks), *(c.avoided for c in checker.tables.conflicts)]
        self._soft_rules = [*checker.rules(checks), *futures]
        self._first_soft_rules = [
            *checker.rules(check for check in checks if check.side == "auxiliary" or not check.reads_next),
            *futures,
        ]
        self._reads = checker.diagrams.support(*self._soft_rules)
        self.bits = (self._reads | self._reads >> checker.layout.width) & checker.layout.everything
        self._known: dict[tuple[Choices, Choices, int, int], tuple[int, Choices, Choices]] = {}
        self.now = self._before = ANY

    def forget(self) -> None:
        self._before = ANY

    def start_from(self, befores: Collection[int], free: int) -> None:
        mask = (free & self.bits) << self._checker.layout.width
        self._before = self._checker.diagrams.any_of({before & mask for before in befores}, mask)

    def follow(self, step: int, free: int, within: Choices, *, first: bool) -> int:
        """Narrow the memories by a step. Gives the step with the free bits of one that is left."""
        key = self._before, within, step & self._reads, free << 1 | first
        bits, self.now, self._before = self._known.get(key) or remember(
            self._known, key, self._narrowed(step, free, within, first), CLUSTER_LIMIT
        )
        return step | bits

    def _narrowed(self, step: int, free: int, within: Choices, first: bool) -> tuple[int, Choices, Choices]:
        diagrams, width = self._checker.diagrams, self._checker.layout.width
        choices = diagrams.both(diagrams.both(self._before, within), self._checker.valid(free))
        choices = diagrams.prefer(choices, self._first_soft_rules if first else self._soft_rules, step, free)
        now = diagrams.project(choices, self.bits.__and__)
        return least(choices), now, diagrams.project(now, lambda bit: bit << width)


class Belief:
    """Every memory that the steps since a gap admit. A formula is reported only if it fails under them all.

    The assumptions have a set of their own: that the agent kept a guarantee is no evidence against the world.
    """

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        needed = {name for check in checker.assumptions for name in check.needs}
        definitions = [check for check in checker.definitions if check.name in needed]
        unseen = {v.name for v in checker.tables.variables if v.owner == "aux"}
        unseen &= _read([*definitions, *checker.assumptions])
        unseen -= {name for check in definitions for name in check.reads_next}
        # A variable that only a guarantee defines must not take a false value to excuse an assumption.
        defining = [check for check in checker.guarantees if unseen & _read([check])]
        self._world = _Memories(checker, [*definitions, *defining, *checker.assumptions])
        self._whole = _Memories(checker, [*checker.definitions, *checker.guarantees, *checker.assumptions])
        self._free = 0
        self.forget()

    def forget(self) -> None:
        """A gap has come, so nothing is known of the step before the next."""
        self._world.forget()
        self._whole.forget()
        self._before: int | None = None

    def start_from(self, befores: Collection[int] | None) -> None:
        """The next step follows one of these states. The start of an episode counts as a gap."""
        layout = self._checker.layout
        if not befores or (one := min(befores)) & layout.first:
            self.forget()
            return
        self._free = reduce(or_, (before ^ one for before in befores)) >> layout.width
        self._before = one >> layout.width & ~self._free
        for each in (self._world, self._whole):
            each.start_from(befores, self._free)

    @property
    def settled(self) -> bool:
        """Whether one memory is left, whatever the true inputs, from which an ordinary monitor can go on."""
        one = self._only(self._whole)
        return one is not None and self._only(self._world) == one & self._world.bits

    def _only(self, memories: _Memories) -> int | None:
        free, now = self._free & self._checker.layout.inputs.free, memories.now
        if free != self._free:
            now = self._checker.diagrams.project(now, free.__and__)
        return only(now, free & memories.bits)

    def follow(self, state: int, free: int, within: Choices) -> tuple[int, tuple[Finding, ...]]:
        """Take a state whose `free` bits are unseen, but lie `within` these choices.

        Gives a step that it may complete, and its findings.
        """
        checker, width, first = self._checker, self._checker.layout.width, self._before is None
        step = state | (self._before or 0) << width
        unknown = free | (checker.layout.everything if first else self._free) << width
        world, whole = (
            each.follow(step, unknown, within, first=first) for each in (self._world, self._whole)
        )
        self._before, self._free = state, free
        findings = (
            *(finding for finding in self._findings(world, first) if finding.side == "assumption"),
            *(finding for finding in self._findings(whole, first) if finding.side == "guarantee"),
        )
        own = self._world.bits | self._world.bits << width
        return world & own | whole & ~own, findings

    def _findings(self, step: int, first: bool) -> Sequence[Finding]:
        checker = self._checker
        if not first:
            return checker.on_state(step) if checker.compliant(0).at(step) is not ANY else ()
        holds, found = checker.diagrams.holds, []
        for check in (*checker.assumptions, *checker.guarantees):
            legal = bool(check.reads_next) or holds(check.later, step)
            if not (legal and holds(check.viable, step)):
                found.append(Finding(check, ahead=legal))
        return found


def _read(checks: Sequence[Check]) -> set[str]:
    return {name for check in checks for name in (*check.reads, *check.reads_next)}
