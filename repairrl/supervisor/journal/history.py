"""What has happened to a specification so far. The journal stores exactly this."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator

from repairrl.variables import Side, Value, Window

if TYPE_CHECKING:
    from repairrl.repair.result import Report
    from repairrl.runtime import Violation

SwapKind = Literal["start", "repair", "rollback", "withdrawal", "return", "relapse", "refutation"]
SWAPS = get_args(SwapKind)
FailureKind = Literal["refused", "failed", "timeout"]
FAILURES = get_args(FailureKind)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ViolationRecord(Record):
    """One assumption, broken on one step."""

    name: str
    step: int
    values: dict[str, Value]

    @classmethod
    def of(cls, violations: Iterable[Violation]) -> tuple[ViolationRecord, ...]:
        return tuple(cls(name=v.name, step=v.step, values=dict(v.values)) for v in violations)


class ChangeRecord(Record):
    """One formula before and after. `after` is None for a deletion, and `before` when one is undone."""

    side: Side
    name: str
    before: str | None
    after: str | None
    reason: str


class Entry(Record):
    """One event. `version` is the one in force after it, and `parent` the one that it replaced.

    `names` are the variables that were misread or, for a return, the assumptions that held. A repair that
    starts afresh has `kept` some earlier steps. An estimate has the `report` of the version in force, with
    newer figures.
    """

    kind: Literal[SwapKind, FailureKind, "violation", "wrong_reading", "sensor_drift", "estimate"]
    version: int
    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    parent: int | None = None
    violations: tuple[ViolationRecord, ...] = ()
    windows: tuple[Window, ...] = ()
    kept: tuple[Window, ...] = ()
    changes: tuple[ChangeRecord, ...] = ()
    names: tuple[str, ...] = ()
    explanation: str = ""
    report: dict[str, Any] | None = None
    shield_sha256: str | None = None

    @field_validator("windows")
    @classmethod
    def _with_steps(cls, windows: tuple[Window, ...]) -> tuple[Window, ...]:
        """Odds that drift show in no one step."""
        return tuple(window for window in windows if window.states)


class Sighting(Record):
    """Steps that break an original assumption, and that the specification `version` already admitted."""

    version: int
    violations: tuple[ViolationRecord, ...]
    window: Window


@dataclass(frozen=True)
class Failure:
    """A repair that did not take effect, or that does not keep the protected guarantees.

    Attributes:
        kind: "refused" by `on_repair`, "failed", or "timeout".
        message: Why, in words.
        violations: The names of the assumptions that were broken.
    """

    kind: FailureKind
    message: str
    violations: tuple[str, ...]


class History:
    """Versions form a tree: a repair after a rollback takes a new number, and leaves the undone ones be."""

    STATE = ("entries",)

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._reports: dict[int, tuple[Entry, Report]] = {}

    def add(self, entry: Entry, report: Report | None = None) -> None:
        self.entries.append(entry)
        if report is not None:
            self._reports[entry.version] = entry, report

    @property
    def version(self) -> int:
        return self.entries[-1].version

    @property
    def versions(self) -> dict[int, Entry]:
        """For each version, the entry that made it."""
        return {entry.version: entry for entry in self.entries if entry.kind in ("start", "repair")}

    def lineage(self) -> list[Entry]:
        """The repairs that lead from the original to the version in force."""
        versions, found = self.versions, []
        entry = versions[self.version]
        while entry.parent is not None:
            found.append(entry)
            entry = versions[entry.parent]
        return found[::-1]

    def grounds(self) -> list[Entry]:
        """Those of the lineage whose steps the version in force still has to admit."""
        lineage = self.lineage()
        return lineage[
            max((at for at, entry in enumerate(lineage) if self._report(entry).afresh), default=0) :
        ]

    def causes(self) -> list[Window]:
        return [window for entry in self.grounds() for window in (*entry.kept, *entry.windows)]

    @property
    def report(self) -> Report:
        """That of the version in force. The original's is empty."""
        return self._report(self.versions[self.version])

    @property
    def refuted(self) -> int | None:
        """The version that the original has replaced, if that was by a refutation."""
        latest = self.swaps[-1]
        return latest.parent if latest.kind == "refutation" else None

    @property
    def swaps(self) -> list[Entry]:
        """The entries that changed the version in force, without those that were withdrawn."""
        kept: list[Entry] = []
        for entry in self.entries:
            if entry.kind == "withdrawal":
                while len(kept) > 1 and kept[-1].version != entry.version:
                    kept.pop()
            elif entry.kind in SWAPS:
                kept.append(entry)
        return kept

    def swaps_since(self, is_cause: Callable[[Window], bool]) -> list[Entry]:
        """The first repair or relapse that such a window caused and the later ones, if no other swap came."""
        latest = [*takewhile(lambda entry: entry.kind in ("repair", "relapse"), reversed(self.swaps))]
        return [*dropwhile(lambda entry: not any(map(is_cause, entry.windows)), reversed(latest))]

    @property
    def left_by_return(self) -> int | None:
        """The weakest version that the latest swaps left, if they were returns."""
        left = None
        for entry in self.swaps:
            left = (entry.parent if left is None else left) if entry.kind == "return" else None
        return left

    @property
    def relapses(self) -> int:
        """How often an assumption has broken again after a return."""
        count, restored = 0, set[str]()
        for entry in self.swaps:
            if entry.kind == "return":
                restored.update(entry.names)
            elif any(violation.name in restored for violation in entry.violations):
                count, restored = count + 1, set()
        return count

    @property
    def doubted(self) -> set[str]:
        """The inputs that have had a wrong reading."""
        misread = (entry for entry in self.entries if entry.kind in ("withdrawal", "wrong_reading"))
        return {name for entry in misread for name in entry.names}

    @property
    def repairs(self) -> tuple[Report, ...]:
        return tuple(self._report(entry) for entry in self.lineage())

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(
            Failure(entry.kind, entry.explanation, tuple(breach.name for breach in entry.violations))
            for entry in self.entries
            if entry.kind == "refused" or entry.kind == "failed" or entry.kind == "timeout"
        )

    def _report(self, entry: Entry) -> Report:
        estimates = (each for each in reversed(self.entries) if each.kind == "estimate")
        entry = next((each for each in estimates if each.version == entry.version), entry)
        if self._reports.get(entry.version, (None,))[0] is not entry:
            self._reports[entry.version] = entry, read_report(entry)
        return self._reports[entry.version][1]


def read_report(entry: Entry) -> Report:
    from repairrl.repair.result import Report

    return Report.from_json(entry.report) if entry.report else Report()
