"""Steps that a repaired specification admits and the original did not.

Each repair is learnt afresh from the original, so it has to be shown these, or it could forget them.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from repairrl.supervisor.journal.history import Sighting, ViolationRecord
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.runtime import Violation

# A step that is left out can at worst cause one more repair, and the step behind a repair is always kept.
PER_ASSUMPTION = 256
PER_SIGNATURE = 4


def signature(violations: Iterable[Violation | ViolationRecord]) -> Hashable:
    """Which assumptions broke, and on which values of their own variables."""
    return tuple([(v.name, *v.values.items()) for v in violations])


class Sightings:
    """A bounded sample: a few surroundings for each way in which an assumption broke."""

    STATE = ("kept", "unsaved", "_seen", "_counts")

    def __init__(self) -> None:
        self.kept: list[Sighting] = []
        self.unsaved = False
        self._seen: dict[Hashable, list[object]] = {}
        self._counts: dict[str, int] = {}

    def add(self, version: int, violations: Sequence[Violation]) -> bool:
        window = violations[0].window
        if not self._admit(violations, window):
            return False
        self.kept.append(Sighting(version=version, violations=ViolationRecord.of(violations), window=window))
        self.unsaved = True
        return True

    def merge(self, sightings: Iterable[Sighting]) -> None:
        self.kept.extend([s for s in sightings if self._admit(s.violations, s.window)])

    def keep(self, versions: Collection[int]) -> None:
        """Forget what only other versions admitted, so that a rollback is not learnt back."""
        kept = [sighting for sighting in self.kept if sighting.version in versions]
        self.kept, self._seen, self._counts = [], {}, {}
        self.merge(kept)

    def _admit(self, violations: Sequence[Violation | ViolationRecord], window: Window) -> bool:
        name = violations[0].name
        count = self._counts.get(name, 0)
        if count >= PER_ASSUMPTION:
            return False
        seen = self._seen.setdefault(signature(violations), [])
        if len(seen) >= PER_SIGNATURE or window.states in seen:
            return False
        seen.append(window.states)
        self._counts[name] = count + 1
        return True
