"""The search for one repair, in this process's time or beside it."""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from repairrl._support.limits import Job, JobStatus, run_bounded
from repairrl._support.workers import stand_by
from repairrl.errors import RepairRLError
from repairrl.repair.experience import Experience
from repairrl.runtime import Shield
from repairrl.runtime.tables import Preferences
from repairrl.supervisor.evidence import StepEvidence
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Incident
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.repair.odds import OddsEvidence
    from repairrl.repair.result import Repair


class Searcher:
    """Starts searches. It loads the engines at once, so that a missing tool stops a run at its start."""

    def __init__(self, archive: Archive, settings: Settings) -> None:
        from repairrl.engines import get_learner, get_oracle

        self._archive, self._settings = archive, settings
        if settings.on_violation == "repair":
            self._stand_by()
            get_oracle(settings.oracle)
            get_learner(settings.learner)
            _prepare()
            if settings.background or settings.repair_timeout is not None:
                run_bounded(_wait_for_start, timeout=math.inf)

    def start(
        self, incidents: Sequence[Incident], windows: Sequence[Window], evidence: StepEvidence
    ) -> PendingRepair:
        """Unless the settings say `background`, the search is over when this returns."""
        archive, settings = self._archive, self._settings.for_search()
        odds = None if evidence.odds is None else evidence.odds.evidence(incidents)
        job: Job[Repair] | JobStatus[Repair]
        try:
            if self._settings.background:
                given = windows, archive.excerpt(), evidence.experience, odds, settings
                job = Job(lambda _: _find(*given))
            else:
                job = JobStatus(
                    done=True, result=_find(windows, archive, evidence.experience, odds, settings)
                )
        except Exception as error:  # Whatever goes wrong in a repair, it must not end the user's run.
            job = JobStatus(done=True, error=error)
        return PendingRepair(incidents, windows, archive.history.version, job)

    def ended(self) -> None:
        """A search is over. If that cost its worker, the next search must not wait for a new one."""
        with contextlib.suppress(RepairRLError):
            self._stand_by()

    def _stand_by(self) -> None:
        bounded = self._settings.repair_timeout is not None
        if self._settings.background:
            stand_by(_prepare_with_worker if bounded else _prepare)
        elif bounded:
            stand_by(_prepare)


@dataclass(frozen=True)
class PendingRepair:
    """A search that admits `windows` too, begun while `version` was in force."""

    incidents: Sequence[Incident]
    windows: Sequence[Window]
    version: int
    _job: Job[Repair] | JobStatus[Repair]

    def poll(self) -> JobStatus[Repair]:
        return self._job if isinstance(self._job, JobStatus) else self._job.poll()

    def cancel(self) -> None:
        if isinstance(self._job, Job):
            self._job.cancel()


def _prepare(_: object = None) -> None:
    from repairrl.repair import search

    search.prepare()
    importlib.import_module("repairrl.synthesis.preferences")


def _prepare_with_worker(_: object) -> None:
    """A search in the background keeps its time limit through a worker of its own."""
    stand_by(_prepare)
    _prepare()
    run_bounded(_wait_for_start, timeout=math.inf)


def _wait_for_start(_: object) -> None:
    """The answer comes once the worker has prepared."""


def _find(
    windows: Sequence[Window],
    archive: Archive,
    experience: Experience,
    odds: OddsEvidence | None,
    settings: Settings,
) -> Repair:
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
        shields = archive.shield(0), archive.shield(version)
        given = original, *shields, archive.windows(windows), windows, weaken
        work = partial(repair_model, *given)
        if odds is not None:
            from repairrl.repair.odds import repair_odds

            work = partial(repair_odds, *given, odds)
        repair = run_bounded(lambda _: work(), timeout=settings.repair_timeout)
        assert repair.shield is not None
        preferences = Preferences(shields[0]._tables, repair.shield.best_effort, {})  # Not the worker's copy.
        return replace(repair, shield=Shield(repair.shield._tables, preferences))
    current = archive.specification(version)
    repair = weaken(original, [*archive.windows(), *windows], current=current, or_best_effort=True)
    if repair.shield is None:
        return repair
    parts = repair.shield, repair.specification, archive.shield(0), original
    protected = {guarantee.name for guarantee in original.guarantees if guarantee.protected}
    promises = protected.isdisjoint(change.name for change in repair.changes)
    return replace(repair, shield=run_bounded(lambda _: with_preferences(*parts, promises=promises)))
