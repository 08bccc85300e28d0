"""When to try again after a repair that was refused, failed or ran out of time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from repairrl.supervisor.journal.sightings import signature
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.runtime import Violation
    from repairrl.supervisor.journal.history import ViolationRecord


class Retries:
    """The same violation is never tried twice. Other values for the same assumptions are, ever more rarely.

    One freak reading must not block the repair of real drift, so the second attempt is immediate. The third
    waits for 10 more violations, the fourth for 100: a drift that cannot be repaired stalls a run only a
    few times.
    """

    STATE = ("_tried", "failures", "_skips", "_latest")

    def __init__(self) -> None:
        self._tried: set[Hashable] = set()
        self.failures: Counter[Hashable] = Counter()
        self._skips: Counter[Hashable] = Counter()
        self._latest: tuple[Window | None, Hashable] | None = None

    def failed(self, violations: Sequence[Violation | ViolationRecord], window: Window | None = None) -> None:
        names = _names(violations)
        self._tried.add(signature(violations))
        self._skips[names] = 10 ** self.failures[names] - 1
        self.failures[names] += 1
        self._latest = window, names

    @property
    def unresolved(self) -> bool:
        """Whether a repair has failed for a step that has not turned out to be a wrong reading."""
        return any(self.failures.values())

    @property
    def latest(self) -> Window | None:
        """The step whose repair failed last."""
        return self._latest and self._latest[0]

    def forgive(self, is_misread: Callable[[Window], bool]) -> None:
        """If the last repair that failed was of a wrong reading, that must not delay the next."""
        if self._latest is not None and self.latest is not None and is_misread(self.latest):
            names, self._latest = self._latest[1], None
            self.failures[names] -= 1
            self._skips[names] = 0

    def tried(self, violations: Sequence[Violation]) -> bool:
        return signature(violations) in self._tried

    def due(self, violations: Sequence[Violation]) -> bool:
        """Whether to try now. Each call counts as one violation seen."""
        if self.tried(violations):
            return False
        names = _names(violations)
        if self._skips[names]:
            self._skips[names] -= 1
            return False
        return True


def _names(violations: Sequence[Violation | ViolationRecord]) -> Hashable:
    return frozenset(violation.name for violation in violations)
