"""The shield in force, and the only code that replaces it."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from repairrl.errors import AssumptionViolationError, InputError, LimitError, RepairRLError
from repairrl.runtime import Shield, Violation
from repairrl.supervisor.archive import Archive
from repairrl.supervisor.journal.history import (
    FAILURES,
    ChangeRecord,
    Entry,
    FailureKind,
    History,
    ViolationRecord,
)
from repairrl.supervisor.retries import Retries
from repairrl.supervisor.settings import Settings
from repairrl.supervisor.source import Loaded, specification_of
from repairrl.variables import State, Window

if TYPE_CHECKING:
    from repairrl.repair.result import Repair
    from repairrl.spec import Specification

logger = logging.getLogger(__name__)


class Supervisor:
    """One for all copies of an environment. Each copy follows it through a `Track`."""

    def __init__(self, original: Loaded, actions: Sequence[State], settings: Settings) -> None:
        self.settings = settings
        self._archive = Archive(original, actions, settings.journal, ranks=settings.liveness == "enforce")
        self._specifications: dict[int, Specification] = {} if isinstance(original, Shield) else {0: original}
        self._retries = Retries()
        self._counts: Counter[str] = Counter()
        self._pending: AssumptionViolationError | None = None
        self.original = self._archive.shield(0)
        self.version = self.history.version
        self.shield = self._archive.shield(self.version)
        if settings.on_violation == "repair":
            self._prepare()

    @property
    def history(self) -> History:
        return self._archive.history

    @property
    def specification(self) -> Specification:
        return self._specification(self.version)

    def rollback(self, version: int) -> None:
        with self.exclusive():
            if version not in self.history.versions:
                last = len(self.history.versions) - 1
                raise InputError(f"There is no version {version!r}: the versions are 0 to {last}.")
            if version != self.version:
                self._archive.shield(version)  # A damaged file must fail before the journal points at it.
                self._record(Entry(kind="rollback", version=version))
                logger.warning("Rolled back: version %d of the specification is in force.", version)

    def synchronise(self) -> None:
        """Between episodes: save new evidence, and take up what other users of the journal have done."""
        self.save()
        self._catch_up()

    def save(self) -> None:
        if self._archive.unsaved:
            with self.exclusive():
                self._archive.save()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Be up to date with the journal, and the only process that may change it."""
        with self._archive.locked():
            self._catch_up()
            yield

    def remember(self, violations: Sequence[Violation]) -> bool:
        """Offer a step that only the original assumptions forbid. True if it was new enough to keep."""
        return self._archive.evidence.add(self.version, violations)

    def wants_repair(self, violations: Sequence[Violation]) -> bool:
        """Whether to repair for these. If not, they are reported here."""
        mode = self.settings.on_violation
        if mode == "repair" and self._retries.due(violations):
            return True
        if mode == "raise":
            self._pending = self._pending or AssumptionViolationError(_describe(violations))
        for violation in violations:
            count = self.count(violation.name)
            if count and mode != "raise":
                logger.warning("The %s. The shield stays as it is (%d so far).", violation.describe(), count)
            if count == 1 and mode != "repair":
                with self.exclusive():
                    self._record(self._entry("violation", [violation], [violation.window]))
        return False

    def raise_pending(self) -> None:
        if self._pending is not None:
            error, self._pending = self._pending, None
            raise error

    def count(self, what: str) -> int:
        """Count an event that may recur on every step. Gives the count on the 1st, 10th, 100th... else 0."""
        self._counts[what] += 1
        count = self._counts[what]
        return count if str(count).rstrip("0") == "1" else 0

    def repair(self, violations: Sequence[Violation], windows: Sequence[Window]) -> bool:
        """Inside `exclusive()`: admit `windows` too, and swap the shield. False if the old one stays."""
        if self._retries.tried(violations):  # By another process, while this one waited for the lock.
            return False
        try:
            repair = self._search(windows)
        except RepairRLError as error:
            kind: FailureKind = "timeout" if isinstance(error, LimitError) else "failed"
            return self._fail(self._entry(kind, violations, windows, str(error)))
        changes = tuple(
            ChangeRecord.model_validate(change, from_attributes=True) for change in repair.changes
        )
        if repair.shield is None:
            return self._fail(self._entry("failed", violations, windows, "No change admits the step."))
        answer = None if self.settings.on_repair is None else self.settings.on_repair(repair)
        if answer is not None and not answer:
            refusal = self._entry("refused", violations, windows, "on_repair refused the repair.")
            return self._fail(refusal.model_copy(update={"changes": changes}))
        self._adopt(repair, self._entry("violation", violations, windows, repair.explain()), changes)
        return True

    def _prepare(self) -> None:
        """Load the engines now: a missing tool should stop a run at its start, not at its first violation."""
        from repairrl.engines import get_learner, get_oracle
        from repairrl.repair.search import prepare

        get_oracle(self.settings.oracle)
        get_learner(self.settings.learner)
        prepare()

    def _search(self, windows: Sequence[Window]) -> Repair:
        from repairrl.engines import get_learner, get_oracle
        from repairrl.repair.search import find_repair

        settings = self.settings
        return find_repair(
            self._specification(0),
            [*self._archive.windows(), *windows],
            actions=self.shield.actions,
            keep_guarantees=settings.keep_guarantees,
            timeout=settings.repair_timeout,
            oracle=get_oracle(settings.oracle),
            learner=get_learner(settings.learner),
            current=self.specification,
            ranks=settings.liveness == "enforce",
        )

    def _adopt(self, repair: Repair, cause: Entry, changes: tuple[ChangeRecord, ...]) -> None:
        version = len(self.history.versions)
        details = {"version": version, "parent": self.version, "changes": changes, "report": repair.to_json()}
        self._record(cause.model_copy(update={"kind": "repair", **details}), repair.shield)
        self._specifications[version] = repair.specification
        self.history.reports[version] = repair.report
        edits = ", ".join(f"{c.name} {'deleted' if c.after is None else 'rewritten'}" for c in changes)
        broken = ", ".join(breach.name for breach in cause.violations)
        logger.warning("The environment broke %s. Repaired as version %d: %s.", broken, version, edits)
        if repair.passed_over:
            logger.warning(
                "Version %d may be wishful: a simpler edit to %s fits too, and no shield wins under it.",
                version,
                ", ".join(change.name for change in repair.passed_over),
            )
        if not repair.best:
            logger.warning("The search was cut short: version %d is sound, but may not be the best.", version)

    def _fail(self, entry: Entry) -> bool:
        self._retries.failed(entry.violations)
        logger.error(
            "The environment broke %s, and the specification was NOT repaired: %s Version %d stays in "
            "force, and its guarantees may no longer hold.",
            ", ".join(breach.name for breach in entry.violations),
            entry.explanation,
            self.version,
        )
        self._record(entry)
        return False

    def _entry(
        self, kind: str, violations: Sequence[Violation], windows: Sequence[Window], explanation: str = ""
    ) -> Entry:
        fields = {
            "violations": ViolationRecord.of(violations),
            "windows": windows,
            "explanation": explanation,
        }
        return Entry.model_validate({"kind": kind, "version": self.version, **fields})

    def _record(self, entry: Entry, shield: Shield | None = None) -> None:
        self._archive.record(entry, shield)
        self._follow()

    def _catch_up(self) -> None:
        news = self._archive.catch_up()
        self._follow()
        for entry in news:
            if entry.kind in FAILURES and entry.version == self.version:
                self._retries.failed(entry.violations)

    def _follow(self) -> None:
        version = self.history.version
        if version != self.version:
            self.shield = self._archive.shield(version)
            self.version = version
            self._retries = Retries()
            self._counts.clear()

    def _specification(self, version: int) -> Specification:
        if version not in self._specifications:
            self._specifications[version] = specification_of(self._archive.shield(version))
        return self._specifications[version]


def _describe(violations: Sequence[Violation]) -> str:
    return " ".join(f"The {violation.describe()}." for violation in violations)
