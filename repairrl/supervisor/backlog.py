"""The violations that wait for a repair, and the search that is under way."""

from __future__ import annotations

from repairrl.supervisor.journal.sightings import signature
from repairrl.supervisor.search import PendingRepair
from repairrl.supervisor.track import Incident

# While a repair runs in the background, so many different violations wait for the next. Others come again.
MOST_WAITING = 16


class Backlog:
    STATE = ("incidents",)

    def __init__(self) -> None:
        self.waiting: list[Incident] = []
        self.pending: PendingRepair | None = None

    @property
    def incidents(self) -> list[Incident]:
        """All that are not dealt with. A copy starts a search in the background anew."""
        return [*(self.pending.incidents if self.pending else ()), *self.waiting]

    @incidents.setter
    def incidents(self, incidents: list[Incident]) -> None:
        self.waiting, self.pending = incidents, None

    def add(self, incident: Incident) -> None:
        known = {signature(other.violations) for other in self.waiting}
        if len(self.waiting) < MOST_WAITING and signature(incident.violations) not in known:
            self.waiting.append(incident)

    def take(self, *, everything: bool) -> list[Incident]:
        count = len(self.waiting) if everything else 1
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        return taken

    def abandon(self) -> None:
        """Stop the search in the background. What it was meant to repair waits again."""
        if self.pending is not None:
            self.pending.cancel()
            self.waiting, self.pending = self.incidents, None

    def clear(self) -> None:
        self.abandon()
        self.waiting = []
