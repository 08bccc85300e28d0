"""Decides what to do about each violation: repair it, withdraw a repair, or only report."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from repairrl.errors import AssumptionViolationError, InputError, LimitError, RepairRLError
from repairrl.evidence.diagnosis import Diagnosis
from repairrl.evidence.sensors import Blame
from repairrl.methods.interfaces import Watcher
from repairrl.runtime import Shield, Violation
from repairrl.runtime.tables import MODEL
from repairrl.supervisor import messages, rescoring, returns, search
from repairrl.supervisor.backlog import Backlog
from repairrl.supervisor.diagnoser import Diagnoser
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.journal.history import ChangeRecord, Entry, History, ViolationRecord
from repairrl.supervisor.referee import Referee
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.track import Incident, Track, inputs_read
from repairrl.supervisor.versions import Versions
from repairrl.supervisor.withdrawals import Withdrawals
from repairrl.variables import Window

if TYPE_CHECKING:
    from repairrl.repair.result import Repair
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)

# A new version may remember the past otherwise, and still refuse the step. That must not go on for ever.
MOST_ATTEMPTS = 6


class Supervisor:
    """One for all copies of an environment. Each copy has one of its `tracks`, which only observe."""

    STATE = ("versions", "_backlog", "_withdrawals", "_tally", "_error", "referee")

    def __init__(
        self, archive: Archive, settings: Settings, copies: int, watcher: Watcher | None = None
    ) -> None:
        self.settings = settings
        self.versions = Versions(archive, settings, copies, watcher)
        self.tracks = self.versions.tracks
        self._backlog = Backlog()
        self._diagnoser = Diagnoser(self.versions, settings)
        self._withdrawals = Withdrawals(self.versions, self._backlog)
        self._tally, self.referee = messages.Tally(), Referee(self.versions, self._backlog, settings)
        self._error: Exception | None = None
        self._searcher = search.Searcher(archive, settings)

    @property
    def history(self) -> History:
        return self.versions.archive.history

    @property
    def version(self) -> int:
        return self.versions.version

    @property
    def shield(self) -> Shield:
        return self.versions.shield

    @property
    def specification(self) -> Specification:
        return self.versions.archive.specification(self.version)

    @property
    def is_repairing(self) -> bool:
        return self._backlog.pending is not None

    @property
    def has_work(self) -> bool:
        """Whether `review` has something to do that no one track would tell it of."""
        evidence = self.versions.evidence
        due = (evidence.watcher is not None and evidence.watcher.due) or evidence.passed() is not None
        return (
            due
            or evidence.is_due
            or self.is_repairing
            or bool(self._backlog.waiting or self.referee.breaches)
        )

    def restart(self, track: Track) -> None:
        """Begin an episode. This is when evidence is saved, and other users of the journal are heard."""
        track.finish()
        self.versions.absorb(track)
        track.restart()
        track.log.restart()
        self.versions.save()
        self.versions.catch_up()

    def review(self, tracks: Sequence[Track]) -> None:
        """Act on the latest observations of these tracks: withdraw, repair, report or return."""
        for track in tracks:
            if track.eventful:
                break
        else:
            if self._backlog.pending is None and not self._backlog.waiting:
                return
        for track in tracks:
            self._announce(track)
            for warning in track.decision.warnings if track.decision is not None else ():
                logger.warning("%s", warning)
            if track.second_look and track.second_look <= track.steps:
                self._look_again(track)
        self.referee.judge(tracks)
        self._respond()
        for track in tracks:
            if len(track.log.states) >= track.log.limit:
                self.versions.absorb(track)
        self._hear_watcher(tracks[0])
        if not self.is_repairing:
            returns.return_if_due(self.versions, tracks[0])
        if self.versions.evidence.untested():
            self.note(messages.UNTESTED, tracks[0].steps)
        self._rescore_if_due()
        self._respond()
        for track in tracks:
            self._withdrawals.report(track)
            if self._backlog.pending is not None:
                track.happened().repairing = True
            if track.decision is not None and track.decision.recovering:
                self.note(track.shield.strategy.filter.recovery(track.decision), track.steps)
            track.eventful = bool(track.second_look) or (self.referee.is_waiting and self.versions.is_refuted)

    def rollback(self, version: int) -> None:
        with self.versions.exclusive():
            if version not in self.history.versions:
                last = len(self.history.versions) - 1
                raise InputError(f"There is no version {version!r}: the versions are 0 to {last}.")
            if version != self.version:
                # A damaged file must fail before the journal points at it.
                self.versions.archive.shield(version)
                self.versions.record(Entry(kind="rollback", version=version))
                self._backlog.clear()
                logger.warning("Rolled back: version %d of the specification is in force.", version)

    def close(self) -> None:
        self._backlog.abandon()
        if self.versions.lane is not None:
            self.versions.lane.gather()
        for track in self.tracks:
            track.finish()
        self.versions.absorb_all()
        self.versions.save()

    def defer(self, error: Exception) -> None:
        """Have `raise_deferred` raise this once the step is complete, so that the run can go on."""
        self._error = self._error or error

    def raise_deferred(self) -> None:
        if self._error is not None:
            error, self._error = self._error, None
            raise error

    def note(self, what: str, step: int) -> None:
        """Log something that may recur on every step."""
        if count := self._tally.add((self.version, what)):
            logger.warning("%s, at step %d (%d so far).", what, step, count)

    # Violations

    def _hear_watcher(self, reporter: Track) -> None:
        """Its alarm concerns no one step, and a new estimate is no violation."""
        watcher = self.versions.evidence.watcher
        if watcher is None or (alarm := watcher.report()) is None:
            return
        window = Window(reporter.steps, ())
        violations = (Violation("assumption", MODEL, window.step, alarm.values, window),) * bool(alarm.values)
        if violations or self.settings.on_violation == "repair":
            reporter.incidents.append(
                Incident(violations, window, self.version, True, reporter, alarm.statistics)
            )
            self._respond()

    def _announce(self, track: Track) -> None:
        for incident in track.incidents:
            names = track.happened().violations
            names += [violation.name for violation in incident.violations if violation.name not in names]

    def _respond(self) -> None:
        """Deal with every violation. A swap may show new ones, since each track then looks again."""
        backlog, attempts = self._backlog, Counter[Track]()
        while True:
            if backlog.pending is not None and backlog.pending.version != self.version:
                backlog.abandon()
            elif backlog.pending is not None and backlog.pending.poll().done:
                self._conclude(backlog.pending)
            elif backlog.pending is None and backlog.waiting:
                self._repair(backlog.take(everything=self.settings.background))
            elif track := next((track for track in self.tracks if track.incidents), None):
                self._announce(track)
                incident = track.incidents.pop(0)
                attempts[track] += 1
                if (
                    self.settings.on_violation != "repair"
                    or self.versions.is_refuted
                    or attempts[track] > MOST_ATTEMPTS
                    or not incident.is_evidence
                ):
                    self._tolerate(incident)
                else:
                    backlog.add(incident)
                    # The way back from a wrong reading is the next violation, and ends the search for it.
                    if backlog.pending and any(
                        w.step + 1 == incident.window.step for w in backlog.pending.windows
                    ):
                        with self.versions.exclusive():
                            self._blame(track)
            else:
                return

    def _tolerate(self, incident: Incident) -> None:
        """Report a violation that is not going to be repaired."""
        mode = self.settings.on_violation
        if mode == "raise":
            described = " ".join(f"The {violation.describe()}." for violation in incident.violations)
            self.defer(AssumptionViolationError(described))
        elif mode == "repair" and incident.track is not None:
            incident.track.happened().repair_failed = True
        for violation in incident.violations:
            count = self._tally.add((self.version, violation.name))
            if count and mode != "raise":
                logger.warning("The %s. The shield stays as it is (%d so far).", violation.describe(), count)
            if count == 1 and mode != "repair":
                self.versions.note(
                    "violation", violations=ViolationRecord.of([violation]), windows=(violation.window,)
                )

    def _repair(self, batch: Sequence[Incident]) -> None:
        """The one place where a repair starts."""
        due = []
        for incident in self._standing(batch):
            if self.versions.retries.due(incident.violations):
                due.append(incident)
            else:
                self._tolerate(incident)
        if not due:
            return
        # Without `background` the lock is held to the end, so that workers who share a journal repair once.
        with self.versions.exclusive():
            due = self._standing(due)
            for incident in [
                incident for incident in due if self.versions.retries.tried(incident.violations)
            ]:
                due.remove(incident)
                self._tolerate(incident)
            if not due:
                return
            if returns.relapses(self.versions, due, self._cause(due)):
                self._mark_repaired(due)
                return
            self.versions.absorb_all()
            evidence, original = self.versions.evidence, self.versions.archive.shield(0)
            if not self.version:
                evidence.begin()
            reporter = due[0].track or self.tracks[0]
            blame = self._blame(reporter)
            if blame is not None and not blame.faults and not self.shield.sensors:
                # Each copy has looked again, and has only the violations left that were no wrong readings.
                self._backlog.waiting += [each for each in due if not self._withdrawals.explains(each, blame)]
                return
            diagnosis, due = self._diagnoser.diagnose(blame), self._standing(due)
            if diagnosis is not None and not diagnosis.faults:
                if self.version and not any(original.broken_by(incident.past) for incident in due):
                    returns.go_back(self.versions, reporter, messages.STOPPED)
                    return
                diagnosis = None
            if self.shield.sensors and not self._can_learn(due, diagnosis):
                for incident in due:  # The estimate has begun anew from this reading.
                    self._tolerate(incident)
                return
            evidence.experience.mark()
            self._search(due, diagnosis)

    def _can_learn(self, incidents: Sequence[Incident], diagnosis: Diagnosis | None) -> bool:
        """Under sensors that err, it takes a new diagnosis, or violations that read none of them."""
        if diagnosis is not None:
            return rescoring.is_other(self.versions, diagnosis)
        read = inputs_read(self.shield, (each for incident in incidents for each in incident.violations))
        return (
            self.shield.sensors == self.versions.archive.shield(0).sensors
            and bool(read)
            and not any(sensor.name in read for sensor in self.shield.sensors)
        )

    def _blame(self, reporter: Track) -> Blame | None:
        """See whether a sensor explains the latest steps best, and withdraw the repairs that it caused."""
        self.versions.absorb_all()
        if (blame := self._diagnoser.blame()) is not None:
            self._withdrawals.act_on(blame, reporter)
        return blame

    def _look_again(self, track: Track) -> None:
        track.second_look = 0
        if track.decision is not None and not track.decision.violations:
            self.versions.absorb_all()
            with self.versions.exclusive():
                if (blame := self._diagnoser.second_look(track)) is not None:
                    self._withdrawals.act_on(blame, track)

    def _search(self, incidents: Sequence[Incident], diagnosis: Diagnosis | None) -> None:
        pending = self._backlog.pending = self._searcher.start(incidents, self.versions.evidence, diagnosis)
        if not self.settings.background:
            self._conclude(pending)

    def _standing(self, incidents: Sequence[Incident]) -> list[Incident]:
        """Those that the version in force still forbids."""
        current = [
            incident
            if incident.version == self.version
            else replace(incident, violations=self.shield.broken_by(incident.past), version=self.version)
            for incident in incidents
        ]
        return [incident for incident in current if incident.violations or incident.statistics is not None]

    def _conclude(self, pending: search.PendingRepair) -> None:
        with self.versions.exclusive():
            if pending.version != self.version:
                return  # Another process has swapped the shield meanwhile.
            self._backlog.pending, status = None, pending.poll()
            self._searcher.stand_by()
            cause = self._cause(pending.incidents)
            repair, error = status.result, status.error
            if not pending.incidents and (repair is None or not rescoring.is_new(self.versions, repair)):
                logger.debug("A new score leaves version %d as it is.", self.version, exc_info=error)
                rescoring.note_estimate(self.versions, repair.faults if repair else ())
                return
            if repair is None:
                kind = "timeout" if isinstance(error, LimitError) else "failed"
                self._fail(pending, kind, messages.failure(error), cause, error)
                return
            cause["changes"] = tuple(
                ChangeRecord.model_validate(c, from_attributes=True) for c in repair.changes
            )
            if self._is_refused(repair):
                self._fail(pending, "refused", "on_repair refused the repair.", cause)
            else:
                self._adopt(repair, cause, pending.diagnosis)
                self._mark_repaired(pending.incidents)

    def _is_refused(self, repair: Repair) -> bool:
        answer = None if self.settings.on_repair is None else self.settings.on_repair(repair)
        return answer is not None and not answer

    def _adopt(self, repair: Repair, cause: dict[str, Any], diagnosis: Diagnosis | None) -> None:
        version, had_failed = len(self.history.versions), self.shield.best_effort
        blamed = {fault.variable or "" for fault in self.history.report.faults if fault.in_sensor}
        if repair.afresh and diagnosis is not None:
            self.versions.absorb_all()
            self._diagnoser.start_afresh(diagnosis)
            starts = (window for window in self.history.causes() if not window.step)
            has_new_law = any(fault.always and fault.offsets for fault in repair.faults)
            cause = cause | {"kept": (*starts, *diagnosis.lawless, *diagnosis.extremes * has_new_law)}
        details: dict[str, Any] = {"explanation": repair.explain(), "report": repair.to_json(), **cause}
        entry = Entry(kind="repair", version=version, parent=self.version, **details)
        self.versions.record(entry, repair)
        for warning in messages.repaired(entry, repair):
            logger.warning("%s", warning)
        if names := sorted({fault.variable or "" for fault in repair.faults if fault.in_sensor} - blamed):
            logger.warning("%s", warning := messages.drifted_sensor(names))
            self.tracks[0].happened().warnings.append(warning)
            self.versions.note("sensor_drift", explanation=warning, names=tuple(names))
        if (unkept := self.versions.unkept) and (cause["violations"] or not {*unkept} <= {*had_failed}):
            logger.error("%s", explanation := messages.unpromised(unkept, version))
            self.versions.record(Entry(kind="failed", version=version, explanation=explanation, **cause))

    def _fail(
        self,
        pending: search.PendingRepair,
        kind: str,
        explanation: str,
        cause: dict[str, Any],
        error: Exception | None = None,
    ) -> None:
        for incident, window in zip(pending.incidents, pending.windows, strict=True):
            self.versions.retries.failed(incident.violations, window)
            if incident.track is not None:
                incident.track.happened().repair_failed = True
                if kind == "refused":
                    incident.track.log.untrusted.add(window.step)
        entry = Entry.model_validate(
            {"kind": kind, "version": self.version, "explanation": explanation, **cause}
        )
        logger.error(
            "%s", messages.not_repaired(entry), exc_info=None if isinstance(error, RepairRLError) else error
        )
        self.versions.record(entry)

    def _cause(self, incidents: Sequence[Incident]) -> dict[str, Any]:
        violations = ViolationRecord.of(v for incident in incidents for v in incident.violations)
        return {
            "violations": violations,
            "windows": tuple(self.versions.as_evidence(i.window) for i in incidents),
        }

    def _rescore_if_due(self) -> None:
        """Search again if the best explanation is another now."""
        versions, evidence = self.versions, self.versions.evidence
        if not evidence.is_due or self.is_repairing:
            return
        versions.absorb_all()
        with versions.exclusive():
            relearns = evidence.relearning.take_turn(evidence.steps)
            evidence.postpone()
            may_change = self.version and not versions.retries.unresolved
            blame = self._blame(self.tracks[0]) if may_change else None
            may_change = may_change and (blame is None or bool(blame.faults or self.shield.sensors))
            diagnosis = self._diagnoser.diagnose(blame) if may_change else None
            if diagnosis is not None and not diagnosis.faults and versions.archive.shield(0).sensors:
                if evidence.has_waited:  # Under declared noise, no one step tests the original.
                    returns.go_back(versions, self.tracks[0], messages.STOPPED)
            elif (may_change and relearns and rescoring.calls_for_learner(versions, diagnosis)) or (
                diagnosis is not None
                and diagnosis.faults
                and rescoring.calls_for_search(versions, diagnosis.faults)
            ):
                self._search([], diagnosis)
            elif diagnosis is not None:
                rescoring.note_estimate(versions, diagnosis.faults)
        for track in self.tracks:
            track.log.limit = evidence.batch(len(self.tracks))

    def _mark_repaired(self, incidents: Sequence[Incident]) -> None:
        """One repair is reported once, by the first copy that it serves."""
        tracks = [incident.track for incident in incidents] or [
            t for t in self.tracks if t.decision is not None
        ]
        for incident in incidents:
            if incident.track is not None and incident.track.steps == incident.window.step:
                incident.track.second_look = incident.window.step + 1
        if track := next(filter(None, tracks), None):
            track.happened().repaired |= not self.versions.unkept
