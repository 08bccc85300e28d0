"""All that the supervisor gathers from ordinary steps, for later repairs and for a return."""

from __future__ import annotations

from repairrl.evidence.batch import BatchLog
from repairrl.evidence.experience import Experience
from repairrl.evidence.steps import BATCH, BatchMonitor, Excerpt, Keys, StepLog, Trial, sightings
from repairrl.methods.interfaces import repairer_of
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.settings import Settings

# A return may come this share of its wait late, so that a trial that stands still does not slow each step.
_LATENESS = 1 / 32
_MOST_LOGGED = 1 << 15
# A watcher's test takes as long as several steps of a large batch.
_WATCHER_DELAY = 16


class StepEvidence:
    """`watched` has a monitor for each version that the logs must follow, and `steps` counts all copies'."""

    STATE = ("experience", "steps", "watched", "watcher", "_trials", "_wait")

    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive, self._settings = archive, settings
        self.keys = Keys(archive.shield(0))
        self.experience = Experience(self.keys.decode)
        self.steps = 0
        self.watched: dict[int, BatchMonitor] = {}
        self._trials: dict[int, list[Trial]] = {}
        original, restores = archive.shield(0), settings.restore_after is not None
        self.watcher = repairer_of(original).watcher(original, self.keys, restores=restores)
        self.follow()

    def follow(self) -> None:
        """Take up the version now in force. The logs must be drained."""
        history, settings = self._archive.history, self._settings
        lineage = history.lineage()
        self._version = history.version
        if self.watcher is not None:
            self.watcher.follow(self._archive.shield(self._version))
        self._wait = (settings.restore_after or 0) << history.relapses
        versions = [0, *(entry.version for entry in lineage if self._wait)]
        self.watched = {
            version: BatchMonitor(self._archive.shield(version), self.keys)
            for version in (versions if lineage and settings.on_violation == "repair" else ())
        }
        # Only a repair may prove needless, and then the trials of the version before it go on.
        if history.entries[-1].kind not in ("repair", "withdrawal"):
            self._trials = {}
        if self._version not in self._trials:
            earlier = list(self.watched)[:-1]
            self._trials[self._version] = [self._trial(version, at) for at, version in enumerate(earlier)]

    def _trial(self, version: int, depth: int) -> Trial:
        later = self._archive.history.lineage()[depth:]
        broken = {violation.name for entry in later for violation in entry.violations}
        checks = self._archive.shield(version).strategy.checker.checks.values()
        assumptions = [check.name for check in checks if check.side == "assumption"]
        return Trial(version, [name for name in assumptions if name in broken] or assumptions)

    def absorb(self, log: StepLog) -> None:
        self.steps += len(log.states)
        repairs = self._settings.on_violation == "repair"
        if not repairs and self.watcher is None:
            log.discard()
            return
        for run in log.drain():
            if self.watcher is not None:
                keys = run.context[-1:] + run.keys
                self.watcher.add(keys[:-1], keys[1:])
            if not repairs:
                continue
            self._learn(run)
            for trial in self._trials[self._version]:
                trial.add(run, self.watched)

    def _learn(self, run: Excerpt) -> None:
        known = len(run.context)
        self.experience.add(run.start - known, run.context + run.keys, known=known)
        if 0 in run.states:
            for violations in sightings(run, self.watched[0]):
                self._archive.sightings.add(run.version, violations)

    def batch_log(self, copies: int) -> BatchLog:
        return BatchLog(self._version, self._archive.shield(self._version), self.keys, self.watched, copies)

    def absorb_batch(self, log: BatchLog, *, thorough: bool) -> None:
        """The watcher and the trials get every step. The learner keeps a sample anyway, and so gets one."""
        self.steps += len(log)
        if self.watcher is not None and log.entries:
            self.watcher.add(*log.transitions())
        for trial in self._trials[self._version] if log.entries else ():
            log.test(trial)
        for run in log.sample(thorough=thorough) if self._settings.on_violation == "repair" else ():
            self._learn(run)
        log.entries.clear()

    def rows(self, copies: int) -> int:
        """How many steps of each copy a `BatchLog` may hold."""
        most = _MOST_LOGGED // copies if self.watcher is None else max(BATCH // copies, _WATCHER_DELAY)
        return min(most, self.batch(copies))

    def batch(self, copies: int) -> int:
        """How many steps each copy may log before a return could be due."""
        if not self._wait or not self._trials[self._version]:
            return BATCH
        soonest = min(trial.remaining(self._wait) for trial in self._trials[self._version])
        return min(BATCH, max(soonest, int(self._wait * _LATENESS)) // copies + 1)

    def passed(self) -> tuple[Trial, int] | None:
        """The trial of the strongest earlier version that has held for long enough, and how long that is."""
        passing = (trial for trial in self._trials[self._version] if not trial.remaining(self._wait))
        return next(((trial, self._wait) for trial in passing), None)
