"""The search for one repair, in this process's time or beside it."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from repairrl._support.limits import Job, JobStatus, run_bounded
from repairrl.repair.experience import Experience
from repairrl.runtime import Shield
from repairrl.runtime.tables import Preferences
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Incident
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.repair.result import Repair


def prepare(settings: Settings) -> None:
    """Load the engines now: a missing tool should stop a run at its start, not at its first violation."""
    from repairrl.engines import get_learner, get_oracle
    from repairrl.repair import search

    get_oracle(settings.oracle)
    get_learner(settings.learner)
    search.prepare()
    for module in ("psutil", "repairrl.synthesis.preferences"):
        importlib.import_module(module)


@dataclass(frozen=True)
class PendingRepair:
    """A search that admits `windows` too, begun while `version` was in force."""

    incidents: Sequence[Incident]
    windows: Sequence[Window]
    version: int
    _job: Job[Repair] | JobStatus[Repair]

    @classmethod
    def start(
        cls,
        incidents: Sequence[Incident],
        windows: Sequence[Window],
        archive: Archive,
        experience: Experience,
        settings: Settings,
    ) -> PendingRepair:
        """Unless the settings say `background`, the search is over when this returns."""

        def work(_: object = None) -> Repair:
            return _find(windows, archive, experience, settings)

        job: Job[Repair] | JobStatus[Repair]
        try:
            job = Job(work) if settings.background else JobStatus(done=True, result=work())
        except Exception as error:  # Whatever goes wrong in a repair, it must not end the user's run.
            job = JobStatus(done=True, error=error)
        return cls(incidents, windows, archive.history.version, job)

    def poll(self) -> JobStatus[Repair]:
        return self._job if isinstance(self._job, JobStatus) else self._job.poll()

    def cancel(self) -> None:
        if isinstance(self._job, Job):
            self._job.cancel()


def _find(windows: Sequence[Window], archive: Archive, experience: Experience, settings: Settings) -> Repair:
    from repairrl.engines import get_learner, get_oracle
    from repairrl.repair.search import find_repair
    from repairrl.synthesis.preferences import with_preferences

    original, version = archive.specification(0), archive.history.version
    weaken = partial(
        find_repair,
        experience=experience,
        actions=archive.shield(0).actions,
        keep_guarantees=settings.keep_guarantees,
        timeout=settings.repair_timeout,
        oracle=get_oracle(settings.oracle),
        learner=get_learner(settings.learner),
        ranks=settings.liveness == "enforce",
    )
    if archive.shield(0).model_basis is not None:
        from repairrl.repair.model import repair_model

        # A margin depends on the order of the steps, and those that caused no repair must not change it.
        evidence = archive.windows(windows)
        shields = archive.shield(0), archive.shield(version)
        repair = run_bounded(
            lambda _: repair_model(original, *shields, evidence, windows, weaken),
            timeout=settings.repair_timeout,
        )
        assert repair.shield is not None
        preferences = Preferences(shields[0]._tables, repair.shield.best_effort, {})  # Not the worker's copy.
        return replace(repair, shield=Shield(repair.shield._tables, preferences))
    repair = weaken(original, [*archive.windows(), *windows], current=archive.specification(version))
    if repair.shield is None:
        return repair
    shield = with_preferences(repair.shield, repair.specification, archive.shield(0), original)
    return replace(repair, shield=shield)
