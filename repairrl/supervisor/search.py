"""The search for one repair, in this process's time or beside it."""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from repairrl._support.limits import Job, JobStatus, Report, run_bounded
from repairrl._support.workers import stand_by
from repairrl.errors import LimitError, RepairRLError
from repairrl.evidence.diagnosis import Diagnosis
from repairrl.runtime import registry
from repairrl.runtime.preferences import view_of
from repairrl.supervisor.evidence import StepEvidence
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Incident
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.repair.result import Repair


class Searcher:
    """Starts searches. It loads the engines at once, so that a missing tool stops a run at its start."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        from repairrl.engines import get_learner, get_oracle

        self._archive, self._settings = archive, settings
        self._uses_worker = settings.background or settings.repair_timeout is not None
        if settings.on_violation == "repair":
            self.stand_by()
            get_oracle(settings.oracle)
            get_learner(settings.learner)
            importlib.import_module("repairrl.methods.repairing")
            run_bounded(self._preparation(), timeout=math.inf if self._uses_worker else None)

    def start(
        self, incidents: Sequence[Incident], evidence: StepEvidence, diagnosis: Diagnosis | None
    ) -> PendingRepair:
        """Unless the settings say `background`, the search is over when this returns."""
        from repairrl.methods.repairing import Request, repaired, shortened

        archive, settings, version = self._archive, self._settings, self._archive.history.version
        alarms = [(each.violations, each.statistics) for each in incidents if each.statistics is not None]
        windows = [view_of(incident.past, archive.shield(0).tables) for incident in incidents]
        faults = (*archive.history.report.faults, *(diagnosis.faults if diagnosis else ()))
        secured: list[Repair] = []
        job: Job[Repair] | JobStatus[Repair]
        try:
            request = Request(
                specification=archive.specification(0),
                original=archive.shield(0),
                current_specification=archive.specification(version),
                current=archive.shield(version),
                windows=windows,
                causes=archive.history.causes(),
                sightings=[sighting.window for sighting in archive.sightings.kept],
                experience=evidence.experience,
                statistics=evidence.watcher and evidence.watcher.statistics(alarms),
                diagnosis=diagnosis,
                stands_alone=bool(
                    diagnosis and (diagnosis.fresh or any(f.in_commands or f.in_sensor for f in faults))
                ),
                current_report=archive.history.report,
                keep_guarantees=settings.keep_guarantees,
                ranks=settings.liveness == "enforce",
                oracle=settings.oracle,
                learner=settings.learner,
            )
            work, timeout = partial(repaired, request), settings.repair_timeout
            if settings.background:
                job = Job(work, timeout=timeout)
            else:
                job = JobStatus(
                    done=True, result=run_bounded(work, timeout=timeout, on_report=secured.append)
                )
        except Exception as error:  # Whatever goes wrong in a repair, it must not end the user's run.
            job = JobStatus(tuple(secured), done=True, error=error)
        return PendingRepair(incidents, [*map(shortened, windows)], diagnosis, version, job)

    def stand_by(self) -> None:
        """Have a worker ready. The last search may have cost its own, and the next must not wait."""
        if self._uses_worker:
            with contextlib.suppress(RepairRLError):
                stand_by(self._preparation())

    def _preparation(self) -> partial[None]:
        method = self._archive.shield(0).tables.method
        return _preparation(method, registry.PACKAGES[method])


@dataclass(frozen=True)
class PendingRepair:
    """A search that admits `windows` too, begun under `version`. With no incident, it is a new score."""

    incidents: Sequence[Incident]
    windows: Sequence[Window]
    diagnosis: Diagnosis | None
    version: int
    _job: Job[Repair] | JobStatus[Repair]

    def poll(self) -> JobStatus[Repair]:
        """At a limit, the result is the last repair that was secured, if there is one."""
        status = self._job if isinstance(self._job, JobStatus) else self._job.poll()
        if isinstance(status.error, LimitError) and status.reports:
            return JobStatus(done=True, result=status.reports[-1])
        return status

    def cancel(self) -> None:
        if isinstance(self._job, Job):
            self._job.cancel()


@cache
def _preparation(method: str, package: str) -> partial[None]:
    return partial(_prepare, method, package)


@cache
def _prepared(method: str) -> None:
    registry.part(method, "repairer").prepare()


def _prepare(method: str, package: str, _: Report) -> None:
    registry.PACKAGES.setdefault(method, package)
    _prepared(method)
