"""Counts that a shield keeps of its own reports. A wrapper outside it, such as a frame skip, drops some."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.batch.labels import as_array
from repairrl.wrappers.infos import Reports, count

_EVENTS = {
    "breaches": "cost",
    "overrides": "overridden",
    "repairs": "repaired",
    "wrong_readings": "wrong_reading",
    "withdrawals": "withdrawn",
    "returns": "restored",
}
COLUMNS = (
    *(*_EVENTS, "violations", "forbidden", "uncertain", "unpromised"),
    *("steps", "rewards", "winning", "unrepaired"),
)


class Tallies:
    """A row of `COLUMNS` for each copy.

    A report is `uncertain` if the true state is not known, so that a breach may go unseen. It is `unpromised`
    if the shield's promise does not rule a breach out.
    """

    def __init__(self, copies: int) -> None:
        self.rows: NDArray[np.float64] = np.zeros((copies, len(COLUMNS)))

    def add(self, reports: Reports, rewards: Any = None) -> None:
        """A reset has no rewards, and is no step."""
        listed, paid = reports.listed(), None if rewards is None else as_array(rewards).ravel().tolist()
        for copy in reports.having.nonzero()[0].tolist():
            report = listed[copy]
            step = (0, 0, 0, 0)
            if paid is not None:
                step = (1, paid[copy], report["in_winning_region"], report["repair_failed"])
            self.rows[copy] += (*_events(report), *step)


def _events(report: Mapping[str, Any]) -> tuple[float, ...]:
    violations, is_forbidden = count(report["violations"]), not report["allowed"]
    is_uncertain = bool(report["bounds"] or report["missing"] or report["wrong_reading"])
    is_surprising = bool(violations or report["wrong_reading"] or not report["in_winning_region"])
    # A bound on risk allows some breaches.
    is_unpromised = is_surprising or "risk_left" in report or (is_forbidden and not report["overridden"])
    return *(report[key] for key in _EVENTS.values()), violations, is_forbidden, is_uncertain, is_unpromised


def named(rows: NDArray[np.float64]) -> dict[str, Any]:
    """The columns of some rows, or the numbers of one, by their names."""
    return dict(zip(COLUMNS, rows.T, strict=True))
