"""What a new score of the steps means for the version in force."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl.evidence.diagnosis import Diagnosis
from repairrl.evidence.faults import TOLERABLE, Fault, are_alike, burst
from repairrl.methods.sensors import exact
from repairrl.supervisor.relearning import keeps_guarantees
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


def is_other(versions: Versions, diagnosis: Diagnosis) -> bool:
    """Whether a violation under erring sensors has a cause that the version in force does not allow for."""
    unadmitted = any(map(exact(versions.shield).broken_by, diagnosis.lawless))
    return unadmitted or calls_for_search(versions, diagnosis.faults)


def calls_for_learner(versions: Versions, diagnosis: Diagnosis | None) -> bool:
    """Whether the fault is of no kind that a diagnosis knows, and the learner may score it again."""
    kinds = {"other"} if diagnosis is None else {fault.kind for fault in diagnosis.faults}
    kinds |= {fault.kind for fault in versions.archive.history.report.faults}
    archive = versions.archive
    return (
        kinds == {"other"}
        and archive.shield(0).strategy.checker.dynamics is None
        and keeps_guarantees(archive.specification(0), archive.specification(versions.version))
    )


def is_new(versions: Versions, repair: Repair) -> bool:
    """For the same faults, a search that was cut short or costs a guarantee is no reason to move."""
    is_whole = repair.best and keeps_guarantees(versions.archive.specification(0), repair.specification)
    if not is_whole and not calls_for_search(versions, repair.faults):
        return False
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
