"""The lane of copies whose actions a planner decides on. It asks about all their proposals at once.

On an ordinary step every formula holds, so a track would have nothing to note but the time. Where labels come
as arrays and are the whole state, copies with `Box` actions take such steps without their guards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from repairrl.batch.labels import as_array, column_of
from repairrl.batch.table import Flags, some
from repairrl.models.transitions import Floats
from repairrl.supervisor.supervisor import Supervisor
from repairrl.wrappers.boundaries import Boundary
from repairrl.wrappers.guard import Upcoming
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.lane import Lane
from repairrl.wrappers.options import Options
from repairrl.wrappers.planned import PlannedGuard
from repairrl.wrappers.sights import Arrivals, Sights

# The supervisor hears of the steps at least this often.
_MOST_SKIPPED = 64


class PlannedLane(Lane):
    def __init__(
        self,
        supervisor: Supervisor,
        guards: Sequence[PlannedGuard],
        boundaries: Sequence[Boundary],
        options: Options,
        after_end: Upcoming | None,
    ) -> None:
        super().__init__(supervisor, guards, boundaries, options, after_end)
        self._planned, self._planner = guards, (planner := guards[0].planner)
        self._is_box, self._skipped = planner.controls.choices is None, np.zeros(len(guards), np.int64)
        self._is_acting = False
        self._takes_any = (
            self._is_box
            and options.label_states is not None
            and not (planner.reads_state or planner.reads_moves or options.monitor_only)
            and all(each.kind == "real" for each in planner.inputs)
        )

    def _is_open(self) -> bool:
        return False

    @property
    def logged(self) -> int:
        return int(self._skipped.sum())

    def _check_out(self, copies: Flags) -> None:
        for copy in (copies & self.inside).nonzero()[0].tolist():
            guard = self._guards[copy]
            self._versions.evidence.steps += guard.track.skip(self._skipped.item(copy))
            if self._is_acting:
                guard.track.commit(0)
            guard.report = self._report(copy) if self._acted else None
            guard.observation = self.seen and self.seen.observation(copy)
            self.inside[copy], self._skipped[copy] = False, 0
            self._outside.add(copy)

    def check_in(self, seen: Sights) -> None:
        self.seen, self._acted = seen, {}
        if self._takes_any and self._outside:
            self._admit([copy for copy in self._outside if self._guards[copy].is_ordinary])

    # Actions

    def choose(self, actions: Any) -> None:
        self._acted = {}
        if self._is_acting or (rows := self._rows(actions)) is None:
            self._check_out(self.inside)  # The guards will say what is wrong.
            return
        acting = self.inside.copy()
        acting[[copy for copy in self._outside if self._planned[copy].can_plan]] = True
        if not len(copies := acting.nonzero()[0]):
            return
        executed, are_allowed, are_safe = rows.copy(), self.everywhere.copy(), self.everywhere.copy()
        are_allowed[copies] = self._planner.check(copies, rows[copies])
        if self._is_box and len(failed := (~are_allowed).nonzero()[0]):
            executed[failed], are_safe[failed] = self._planner.nearest(failed, rows[failed])
            self._check_out(~are_safe)
        for copy in self._outside:
            verdict = are_allowed.item(copy), executed[copy], are_safe.item(copy)
            self._planned[copy].verdict = verdict if acting[copy] else None
        self._proposed, self._executed, self.penalised = rows, executed, ~are_allowed & self.inside

    def _rows(self, actions: Any) -> Floats | None:
        if not self._is_box:
            choices = self._table.actions.locate_all(actions, self._copies)
            return None if choices is None else choices[:, None].astype(np.float64)
        try:
            given = np.asarray(actions if isinstance(actions, list | tuple) else as_array(actions))
            rows = given.astype(self._table.actions.space.dtype).reshape(
                self._copies, self._planner.controls.size
            )
        except (TypeError, ValueError):
            return None
        return rows.astype(np.float64) if np.isfinite(rows).all() else None

    def commit(self) -> Any:
        if not self._holds_any:
            return None
        copies, space = self.inside.nonzero()[0], self._table.actions.space
        self._planner.commit(copies, self._executed[copies], is_checked=True)
        proposed, executed = (
            each.astype(space.dtype).reshape(-1, *space.shape or ())
            for each in (self._proposed, self._executed)
        )
        self._acted = {
            "proposed": proposed,
            "executed": executed,
            "allowed": ~self.penalised,
            "overridden": self.penalised,
        }
        self._is_acting = True
        return executed.copy()

    # Observations

    def arrive(self, arrivals: Arrivals) -> list[int]:
        if self._holds_any:
            self._check_out(arrivals.ended)
            copies, unusual = self.inside.nonzero()[0], self.inside.copy()
            if len(copies) and (labels := self._labels(arrivals.seen)) is not None:
                unusual[copies] = ~self._planner.see_ordinary(copies, labels[copies])
            if some(unusual):
                self._check_out(unusual)
            self._skipped += self.inside
        self._is_acting, self.seen = False, arrivals.seen
        return self.outside

    def _labels(self, seen: Sights) -> Floats | None:
        columns: list[Any] = [column_of(seen.labels, each.name) for each in self._planner.inputs]
        if any(column is None or column.ndim != 1 or column.dtype.kind != "f" for column in columns):
            return None
        return np.array(columns, dtype=np.float64).T

    def serve(self, having: Flags) -> None:
        if not self._holds_any:
            return
        if self._versions.version and (self._supervisor.has_work or self._skipped.max() >= _MOST_SKIPPED):
            self.gather()
            self._versions.absorb_all()
        elif self._supervisor.has_work:
            self.gather()
        else:
            return
        self._guards[0].track.eventful = True
        self._supervisor.review([self._guards[0].track])

    def reports(self, having: Flags, outside: dict[int, dict[str, Any]]) -> Reports:
        return (
            Reports(having, outside, self._common_report(), self._acted)
            if self._holds_any
            else Reports(having, outside)
        )
