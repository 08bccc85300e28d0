"""The supervisor's decisions in words, for the log and the journal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING

from repairrl.errors import RepairRLError
from repairrl.supervisor.journal.history import Entry
from repairrl.variables import Value, format_value

if TYPE_CHECKING:
    from repairrl.repair.result import Repair

STOPPED = "The fault has stopped: the original assumptions explain the latest steps best."
RETRIED = "The trial of the original is over, and the version that was refuted is in force again."
UNTESTED = (
    "The shield seldom allows a step that would show whether the fault is over, and a protected guarantee "
    "is at stake. If the plant is mended, call rollback(0)"
)


class Tally:
    """Counts events that may recur on every step, so that the log has only a few of each."""

    STATE = ("_counts",)

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    def add(self, event: Hashable) -> int:
        """The count on the 1st, 10th, 100th time and so on, and otherwise 0."""
        self._counts[event] += 1
        count = self._counts[event]
        return count if str(count).rstrip("0") == "1" else 0


def repaired(entry: Entry, repair: Repair) -> Iterator[str]:
    edits = ", ".join(
        f"{c.name} {'deleted' if c.after is None else 'added' if c.before is None else 'rewritten'}"
        for c in entry.changes
    )
    causes = "".join(f" {fault.describe()}" for fault in repair.faults if fault.kind != "other")
    yield f"{_occasion(entry)}.{causes} Repaired as version {entry.version}: {edits}."
    if repair.passed_over:
        names = ", ".join(change.name for change in repair.passed_over)
        yield (
            f"Version {entry.version} may be wishful: a simpler edit to {names} fits too, and no shield wins "
            "under it."
        )
    if not repair.best:
        yield f"The search was cut short: version {entry.version} is sound, but may not be the best."


def not_repaired(entry: Entry) -> str:
    return (
        f"{_occasion(entry)}, and the specification was NOT repaired: "
        f"{entry.explanation} Version {entry.version} stays in force, and its guarantees may no longer hold."
    )


def unpromised(names: Collection[str], version: int) -> str:
    return (
        f"No repair keeps the protected guarantees: {', '.join(names)} can no longer be promised. "
        f"Version {version} only tries for them."
    )


def failure(error: Exception | None) -> str:
    if isinstance(error, RepairRLError):
        return str(error)
    return f"The repair met an internal error ({error!r}). Its traceback is in the log."


def wrong_reading(step: int, read: Mapping[str, Value], likely: Mapping[str, Value]) -> str:
    return (
        f"The reading at step {step} was wrong, and the world did not change: the assumptions hold with "
        f"{_values(likely)} in place of {_values(read)}."
    )


def outlier(step: int, read: Mapping[str, Value]) -> str:
    return f"The reading {_values(read)} at step {step} fits no possible state, and is set aside."


def stuck(name: str) -> str:
    return f"The sensor for {name} is stuck: the shield goes on without its readings."


def drifted_sensor(names: Collection[str]) -> str:
    return f"The sensor for {', '.join(names)} has drifted: the shield now allows for its errors."


def returned(names: Collection[str], wait: int) -> str:
    return f"The earlier form of {', '.join(names)} has held on {wait} steps that put it to the test."


def tried(steps: int) -> str:
    return f"The shield has allowed few tests in {steps} steps without the fault, so the original is tried."


def refuted(version: int, *, stalled: bool) -> str:
    what = "The way back to the winning region never ends" if stalled else "The guarantees keep breaking"
    return (
        f"{what} under version {version}, so it is refuted. The original is in force, and violations are not "
        "repaired while it is on trial."
    )


def _occasion(entry: Entry) -> str:
    names = ", ".join(dict.fromkeys(violation.name for violation in entry.violations))
    # Drift that shows in no one step has words in place of values.
    words = "".join(f" ({each})" for v in entry.violations for each in v.values.values() if not entry.windows)
    return f"The environment broke {names}{words}" if names else "There are more steps to estimate from"


def _values(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())
