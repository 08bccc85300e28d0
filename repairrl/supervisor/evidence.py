"""All that the supervisor gathers from ordinary steps: for a diagnosis, later repairs and a return."""

from __future__ import annotations

from repairrl.evidence.batch import BatchLog
from repairrl.evidence.experience import Experience
from repairrl.evidence.steps import BATCH, BatchMonitor, Excerpt, Keys, StepLog, Trial, sightings
from repairrl.evidence.trail import Stretch, Trail
from repairrl.methods.interfaces import Watcher, repairer_of
from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.journal.history import SWAPS, Entry
from repairrl.supervisor.relearning import Relearning
from repairrl.supervisor.settings import Settings

# A return may come this share of its wait late, so that a trial that stands still does not slow each step.
_LATENESS = 1 / 32
_MOST_LOGGED = 1 << 15
# A watcher's test takes as long as several steps of a large batch.
_WATCHER_DELAY = 16
# By default a fault is over after so many steps and tests without it, and so many times its longest pause.
LEAST_STEPS, _LEAST_TESTS, _PAUSES = 150, 64, 4
# With too few tests, the original is tried all the same after so many times that wait.
_UNTESTED = 4
# The steps of each copy until a new explanation is scored again. The interval then doubles.
_FIRST_INTERVAL, _LAST_INTERVAL = 4, 1 << 16
# So many steps from before a fault show what the actions do.
_SAMPLE = 32


class StepEvidence:
    """`watched` has a monitor for each version that the logs must follow, and `steps` counts all copies'.

    The version in force is to be scored again when `steps` reaches `due`.
    """

    STATE = ("experience", "steps", "watched", "watcher", "_trials", "trail", "due", "_anchor", "relearning")

    def __init__(self, archive: Archive, settings: Settings, copies: int, watcher: Watcher | None) -> None:
        self._archive, self._settings, self._copies = archive, settings, copies
        self.keys = Keys(archive.shield(0))
        self.experience, self.trail = Experience(self.keys.decode), Trail()
        self.steps = self._anchor = 0
        self.due: int | None = None
        self.relearning = Relearning()
        self.watched: dict[int, BatchMonitor] = {}
        self._trials: dict[int, list[Trial]] = {}
        original, repairer = archive.shield(0), repairer_of(archive.shield(0))
        self.rescores = repairer.rescores and settings.on_violation == "repair"
        self.refereed = self.rescores or (repairer.refereed and settings.on_violation == "repair")
        restores = isinstance(settings.restore_after, int)
        self.watcher = watcher or repairer.watcher(original, self.keys, restores=restores)
        self.follow()
        # A version from a journal rests on steps that are gone, and a few new ones must not overrule it.
        self._anchor = -LEAST_STEPS * copies
        self.postpone()

    def follow(self) -> None:
        """Take up the version now in force. The logs must be drained."""
        history, settings = self._archive.history, self._settings
        lineage = history.lineage()
        latest = next(entry for entry in reversed(history.entries) if entry.kind in SWAPS)
        self._version, self._doublings = history.version, history.relapses
        self._misreads = bool(history.report.faults) and all(f.in_sensor for f in history.report.faults)
        if self.watcher is not None:
            self.watcher.follow(self._archive.shield(self._version))
        versions = [0, self._version] if settings.restore_after == "auto" and self.refereed else [0]
        if isinstance(settings.restore_after, int):
            versions = [0, *(entry.version for entry in lineage)]
        self.watched = {
            version: BatchMonitor(self._archive.shield(version), self.keys)
            for version in (versions if lineage and settings.on_violation == "repair" else ())
        }
        self._follow_trials(latest)
        if latest.kind == "rollback":
            self.trail = Trail()
        # The pause was no part of a fault that strikes at most chances, so its return is a new change.
        if (
            latest.kind == "relapse"
            and latest.violations
            and any(f.rate > 1 / 2 for f in history.report.faults)
        ):
            self.begin()
        if latest.kind != "repair" or latest.violations:
            self._anchor = self.steps
        self.relearning.postpone(self.steps)
        self.postpone()

    def _follow_trials(self, swap: Entry) -> None:
        """A repair may prove needless, and then the trials of the version before it go on."""
        before = self._trials.get(swap.parent or 0, []) if swap.kind == "repair" else []
        if swap.kind != "withdrawal":
            self._trials = {swap.parent or 0: before}
        if not self._trials.get(self._version):
            trials = [self._trial(version, at) for at, version in enumerate(list(self.watched)[:-1])]
            self._trials[self._version] = trials
            if trials and before:
                trials[0].carry_on(before[0], tests=not swap.violations)

    def _trial(self, version: int, depth: int) -> Trial:
        later = self._archive.history.lineage()[depth:]
        broken = {violation.name for entry in later for violation in entry.violations}
        checks = self._archive.shield(version).strategy.checker.checks.values()
        assumptions = [check.name for check in checks if check.side == "assumption"]
        if self._archive.shield(self._version).sensors:  # No step tests what only a wrong reading broke.
            broken = broken & {change.name for entry in later for change in entry.changes} or broken
        return Trial(version, [name for name in assumptions if name in broken] or assumptions)

    def postpone(self) -> None:
        interval = min(
            max(self.steps - self._anchor, _FIRST_INTERVAL * self._copies), _LAST_INTERVAL * self._copies
        )
        due = self.steps + interval if self._archive.history.report.faults else self.relearning.due
        self.due = due if self.rescores and self._version else None

    def hasten(self, *, always: bool = False) -> None:
        """A guarantee has broken, so the explanation may be out of date."""
        if self.due is not None and (always or self.steps - self._anchor > 2 * _SAMPLE * self._copies):
            self._anchor = self.due = self.steps

    @property
    def has_waited(self) -> bool:
        """Whether the latest violation is as long ago as a return must wait, at least."""
        return self._settings.restore_after is not None and self.steps - self._anchor >= self._wait(0)

    @property
    def is_due(self) -> bool:
        return self.due is not None and self.steps >= self.due

    # Taking steps in

    def absorb(self, log: StepLog) -> None:
        self.steps += len(log.states)
        repairs = self._settings.on_violation == "repair"
        if not repairs and self.watcher is None:
            log.discard()
            return
        tests = None if self.watcher is None else self.watcher.tests()
        for trial in self._trials[self._version][:1] if tests else ():
            trial.take(tests or ())
        for run in log.drain():
            if self.watcher is not None:
                keys = run.context[-1:] + run.keys
                self.watcher.add(keys[:-1], keys[1:])
            if not repairs:
                continue
            self._learn(run)
            for trial in self._trials[self._version] if tests is None else ():
                trial.add(run, self.watched)

    def _learn(self, run: Excerpt) -> None:
        known = len(run.context)
        self.experience.add(run.start - known, run.context + run.keys, known=known)
        states = run.states[0][2:] if 0 in run.states else run.own
        states[0] = states[0] if run.context else None
        self.trail.add(Stretch(self.steps, self._copies, run.start, run.earlier, states))
        if 0 in run.states and not self._archive.shield(run.version).sensors:
            for violations in sightings(run, self.watched[0]):
                self._archive.sightings.add(run.version, violations)
            if not self.relearning.has_failed:
                steps = enumerate(self.watched[0].steps(run.states[0], run.final), run.start)
                admitted = {step for number, step in steps if number not in run.refused}
                self.relearning.has_failed = any(map(self.watched[0].broken, admitted))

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
        """How many steps each copy may log before a return or a new score could be due."""
        trials = self._trials[self._version]
        soonest = [
            max(self._remaining(trial), int(self._wait(trial.longest_gap) * _LATENESS)) for trial in trials
        ]
        soonest += [] if self.due is None else [max(self.due - self.steps, 0)]
        return min([BATCH, *(steps // copies + 1 for steps in soonest)])

    # What they say

    def _wait(self, pause: int) -> int:
        given = self._settings.restore_after
        wait = given if isinstance(given, int) else max(LEAST_STEPS * self._copies, _PAUSES * pause)
        return wait << self._doublings

    def _remaining(self, trial: Trial) -> int:
        wait = self._wait(trial.longest_gap)
        if self._misreads:  # Every reading is a test of a sensor.
            return max(0, wait - trial.clean)
        if isinstance(self._settings.restore_after, int):
            return trial.remaining(wait)
        return max(0, wait - trial.clean, (_LEAST_TESTS << self._doublings) - trial.tests)

    def has_stopped(self, steps: int, tests: int, pause: int) -> bool:
        return self._settings.restore_after == "auto" and steps >= self._wait(pause) and tests >= _LEAST_TESTS

    def passed(self) -> Trial | None:
        """The trial of the strongest earlier version that has held for long enough."""
        return next((trial for trial in self._trials[self._version] if not self._remaining(trial)), None)

    def untested(self) -> Trial | None:
        """The default trial, if it has held for many times its wait and still lacks the tests."""
        trials = self._trials[self._version] if self._settings.restore_after == "auto" else ()
        return next(
            (trial for trial in trials if trial.clean >= _UNTESTED * self._wait(trial.longest_gap)), None
        )

    def begin(self) -> None:
        """The original has just failed. The steps before this are only a sample of what the actions do."""
        self.relearning.begin(self.steps)
        self.trail.since = max(self.trail.since, self.steps - _SAMPLE * self._copies)
