"""What a monitor may remember after a gap in a trace, until the steps that follow have settled it."""

from __future__ import annotations

from collections.abc import Sequence

from repairrl.runtime.diagrams import ANY, CLUSTER_LIMIT, Choices, least, only
from repairrl.runtime.judge import Finding, Judge
from repairrl.runtime.memo import remember
from repairrl.runtime.tables import Check


class _Memories:
    """The values of the unseen variables that have broken the least of some formulas, best first."""

    def __init__(self, judge: Judge, checks: Sequence[Check]) -> None:
        self._judge = judge
        futures = [*(check.viable for check in checks), *(c.avoided for c in judge.tables.conflicts)]
        self._wishes = [*judge.rules(checks), *futures]
        self._first_wishes = [
            *judge.rules(check for check in checks if check.side == "auxiliary" or not check.reads_next),
            *futures,
        ]
        self._reads = judge.diagrams.support(*self._wishes)
        self.bits = (self._reads | self._reads >> judge.layout.width) & judge.layout.everything
        self._known: dict[tuple[Choices, int, int], tuple[int, Choices, Choices]] = {}
        self.now = self._before = ANY

    def forget(self) -> None:
        self._before = ANY

    def follow(self, step: int, free: int, *, first: bool) -> int:
        """Narrow the memories by a step. Gives the step with the free bits of one that is left."""
        key = self._before, step & self._reads, free << 1 | first
        bits, self.now, self._before = self._known.get(key) or remember(
            self._known, key, self._narrowed(step, free, first), CLUSTER_LIMIT
        )
        return step | bits

    def _narrowed(self, step: int, free: int, first: bool) -> tuple[int, Choices, Choices]:
        diagrams, width = self._judge.diagrams, self._judge.layout.width
        choices = diagrams.both(self._before, self._judge.valid(free))
        choices = diagrams.prefer(choices, self._first_wishes if first else self._wishes, step, free)
        now = diagrams.project(choices, self.bits.__and__)
        return least(choices), now, diagrams.project(now, lambda bit: bit << width)


class Belief:
    """Every memory that the steps since a gap admit. A formula is reported only if it fails under them all.

    The assumptions have a set of their own: that the agent kept a guarantee is no evidence against the world.
    """

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        needed = {name for check in judge.assumptions for name in check.needs}
        definitions = [check for check in judge.definitions if check.name in needed]
        unseen = {v.name for v in judge.tables.variables if v.owner == "aux"}
        unseen &= _read([*definitions, *judge.assumptions])
        unseen -= {name for check in definitions for name in check.reads_next}
        # A variable that only a guarantee defines must not take a false value to excuse an assumption.
        defining = [check for check in judge.guarantees if unseen & _read([check])]
        self._world = _Memories(judge, [*definitions, *defining, *judge.assumptions])
        self._whole = _Memories(judge, [*judge.definitions, *judge.guarantees, *judge.assumptions])
        self._free = 0
        self.forget()

    def forget(self) -> None:
        """A gap has come, so nothing is known of the step before the next."""
        self._world.forget()
        self._whole.forget()
        self._before: int | None = None

    @property
    def settled(self) -> bool:
        """Whether one memory is left, from which an ordinary monitor can go on."""
        whole, world = self._whole, self._world
        one = only(whole.now, self._free & whole.bits)
        return one is not None and only(world.now, self._free & world.bits) == one & world.bits

    def follow(self, state: int, free: int) -> tuple[int, tuple[Finding, ...]]:
        """Take a state whose `free` bits are unseen. Gives a step that it may complete, and its findings."""
        judge, width, first = self._judge, self._judge.layout.width, self._before is None
        step = state | (self._before or 0) << width
        unknown = free | (judge.layout.everything if first else self._free) << width
        world, whole = (each.follow(step, unknown, first=first) for each in (self._world, self._whole))
        self._before, self._free = state, free
        findings = (
            *(finding for finding in self._findings(world, first) if finding.side == "assumption"),
            *(finding for finding in self._findings(whole, first) if finding.side == "guarantee"),
        )
        own = self._world.bits | self._world.bits << width
        return world & own | whole & ~own, findings

    def _findings(self, step: int, first: bool) -> Sequence[Finding]:
        judge = self._judge
        if not first:
            return judge.on_state(step) if judge.spotless(0).at(step) is not ANY else ()
        holds, found = judge.diagrams.holds, []
        for check in (*judge.assumptions, *judge.guarantees):
            legal = bool(check.reads_next) or holds(check.later, step)
            if not (legal and holds(check.viable, step)):
                found.append(Finding(check, ahead=legal))
        return found


def _read(checks: Sequence[Check]) -> set[str]:
    return {name for check in checks for name in (*check.reads, *check.reads_next)}
