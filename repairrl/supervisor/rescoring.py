"""What a new score of the steps means for the version in force."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl.evidence.faults import TOLERABLE, Fault, are_alike, burst
from repairrl.supervisor.versions import Versions

if TYPE_CHECKING:
    from repairrl.repair.result import Repair


def calls_for_search(versions: Versions, faults: Sequence[Fault]) -> bool:
    """Whether these are other faults than it was made for, or need another reserve."""
    report = versions.archive.history.report
    has_reserve = report.reserve is not None or bool(versions.shield.best_effort)

    def planned(fault: Fault) -> object:
        rare = burst(fault) is not None
        return fault.shape, (burst(fault), burst(fault, TOLERABLE)) if has_reserve else rare

    return sorted(map(repr, map(planned, faults))) != sorted(map(repr, map(planned, report.faults)))


def is_new(versions: Versions, repair: Repair) -> bool:
    same = repair.specification.text == versions.archive.specification(versions.version).text
    return (
        bool(repair.changes)
        or not same
        or (repair.shield or versions.shield).best_effort != versions.shield.best_effort
    )


def note_estimate(versions: Versions, faults: tuple[Fault, ...]) -> None:
    """Keep its figures up to date."""
    report = versions.archive.history.report
    alike = len(faults) == len(report.faults) and all(map(are_alike, faults, report.faults))
    if faults and (not alike or calls_for_search(versions, faults)):
        explanation = " ".join(fault.describe() for fault in faults)
        versions.note("estimate", explanation=explanation, report=replace(report, faults=faults).to_json())
