"""Coming back to an earlier version when a fault has stopped, and leaving it again if the fault does."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from typing import Any

from repairrl.supervisor import messages
from repairrl.supervisor.journal.history import Entry
from repairrl.supervisor.track import Incident, Track
from repairrl.supervisor.versions import Versions

logger = logging.getLogger(__name__)


def return_if_due(versions: Versions, reporter: Track) -> None:
    """With too few tests, the original is tried all the same unless something protected is at stake."""
    evidence = versions.evidence
    if any(track.decision and "stuck" in (track.decision.details or ()) for track in versions.tracks):
        return
    if not (evidence.passed() or (evidence.untested() and not versions.shield.protected)):
        return
    versions.absorb_all()
    with versions.exclusive():
        if trial := evidence.passed():
            if trial.version:
                evidence.trail.since = evidence.steps - trial.clean
            go_back(
                versions,
                reporter,
                messages.returned(trial.names, trial.tests or trial.clean),
                trial.version,
                trial.names,
            )
        elif (trial := evidence.untested()) and not versions.shield.protected:
            go_back(versions, reporter, messages.tried(trial.clean), 0, trial.names)


def go_back(
    versions: Versions, reporter: Track, why: str, version: int = 0, names: Collection[str] = ()
) -> None:
    versions.record(
        Entry(kind="return", version=version, parent=versions.version, names=tuple(names), explanation=why)
    )
    reporter.happened().restored = True
    logger.warning("%s Version %d is in force again.", why, version)


def relapses(versions: Versions, incidents: Sequence[Incident], cause: dict[str, Any]) -> bool:
    """Put back the version that a return replaced, if it admits these steps. That needs no search."""
    left = versions.archive.history.left_by_return
    if left is None or any(versions.archive.shield(left).broken_by(incident.past) for incident in incidents):
        return False
    versions.record(Entry(kind="relapse", version=left, parent=versions.version, **cause))
    logger.warning("The drift is back: version %d is in force again, and the next wait is doubled.", left)
    return True
