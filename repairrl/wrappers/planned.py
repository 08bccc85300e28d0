"""The guard of a copy whose actions a planner decides on. Its track monitors the planner's truth values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from repairrl.errors import NoSafeActionError
from repairrl.methods.planners import Planner
from repairrl.models.running.simulation import labels_in_order
from repairrl.models.transitions import Floats
from repairrl.supervisor.supervisor import Supervisor
from repairrl.wrappers.guard import Guard, Upcoming
from repairrl.wrappers.numbers import NumberReader
from repairrl.wrappers.options import Options
from repairrl.wrappers.table import ActionTable, Choices


class PlannedGuard(Guard):
    """`verdict` is what the planner has said of the coming proposal, if a batch has asked for it already.

    That is whether it is allowed and, for a `Box`, the action to execute and whether that keeps the promise.
    """

    STATE = (*Guard.STATE, "_is_first", "_is_known", "is_assured", "_judged_under", "_details")

    def __init__(
        self, supervisor: Supervisor, table: ActionTable, options: Options, copy: int, planner: Planner
    ) -> None:
        super().__init__(supervisor, table, options, copy)
        self.planner, self._copy, self._copies = planner, copy, np.array([copy])
        self._reader = NumberReader(planner.inputs)
        self.read_state: Callable[[], Any] = lambda: None
        self.verdict: tuple[bool, Floats, bool] | None = None
        self.masked: tuple[Any, tuple[bool, ...], bool] | None = None
        self._is_first, self._is_known, self._is_gone = True, False, False
        self.is_assured: bool | None = None
        """Whether a plan is known that keeps the promise. None until that has been looked into."""
        self._judged_under = -1
        self._details: dict[str, Any] | None = None
        self._row, self._is_checked = planner.controls.idle, False

    # Observations

    def restart(self) -> None:
        super().restart()
        self._is_first = True

    def flat(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        names = self._reader.names
        return dict(zip(names, labels_in_order(labels, names), strict=True))

    def expect_final(self, *, is_intact: bool) -> None:
        self._is_gone = self.planner.reads_state or not is_intact

    def see(self, observation: Any, info: dict[str, Any], labels: Mapping[str, Any] | None = None) -> None:
        track, planner = self.track, self.planner
        self.observation, track.decision, self.verdict, self.masked = observation, None, None, None
        if self.lists_masks or "action_mask" in info or "action_masks" in info:
            self._read_masks(observation, info)
        numbers, judged = self._numbers(self.label(observation, info) if labels is None else labels)
        follows = None if self._is_first else track.is_sure and self._is_known and not self._is_gone
        sight = planner.see(self._copy, observation, numbers, self.read_state(), follows=follows)
        self._is_first, self._is_known, self._is_gone, self._details = False, sight.is_known, False, None
        if sight.possible is not None:
            self._details = self._reader.details(numbers, sight.possible)
            judged = np.where(np.isnan(numbers), sight.possible.mean(axis=0), judged)
        track.observe(planner.truths(judged))
        if sight.misfit:
            track.misfit(sight.misfit)
        if sight.misfit or not follows:
            self.is_assured = None
        elif not self.is_assured:
            self.is_assured = None
            self._judge()  # The referee wants to know whether a recovery goes on.
        track.eventful |= planner.due

    def _numbers(self, labels: Mapping[str, Any]) -> tuple[Floats, Floats]:
        """As they are, and as the formulas read them."""
        numbers, errors = self._reader.read(labels)
        if errors and self._options.out_of_range == "clip":
            self._note_clipped([*errors])
        elif errors:
            self._refuse_later(next(iter(errors.values())))
        return numbers, numbers.clip(self._reader.low, self._reader.high) if errors else numbers

    def _judge(self) -> None:
        """Have the decision say whether the promise can be kept from here, under the version in force."""
        track = self.track
        if (decision := track.decision) is None:
            return
        if self.is_assured is None or self._judged_under != track.version:
            self._judged_under, self.masked = track.version, None
            has_ended = self.upcoming is not Upcoming.TRANSITION
            self.is_assured = self._is_known and (has_ended or self.planner.is_winning(self._copy))
        if not self.is_assured or self._details:
            is_stuck = not self._is_known
            recovering = not self.is_assured and not is_stuck
            track.decision = replace(
                decision,
                in_winning_region=self.is_assured,
                recovering=recovering,
                stuck=is_stuck,
                details=self._details,
            )
            track.eventful |= recovering

    def describe(self) -> dict[str, Any]:
        self._judge()
        return super().describe()

    @property
    def is_ordinary(self) -> bool:
        return super().is_ordinary and bool(self.is_assured) and self._details is None and self.track.is_sure

    @property
    def can_plan(self) -> bool:
        return self._is_known and self.track.decision is not None and self.upcoming is not Upcoming.RESET

    # Actions

    def take(self, action: Any) -> Any:
        executed = self.choose(action)
        self.commit()
        return executed

    def row(self, action: Any, choice: int | None) -> Floats:
        return action.astype(np.float64).ravel() if choice is None else np.array([choice], dtype=np.float64)

    def choose(self, action: Any, own: Any = None) -> Any:
        self.decision()
        actions, options = self.table.actions, self._options
        proposed, choice = actions.locate(action)
        self._row, verdict, self.verdict = self.row(proposed, choice), self.verdict, None
        report = self.report = self.idle_report(proposed)
        if not self._is_known:
            substitute, self._is_checked = self._fallback(proposed), False
        elif choice is None:
            is_allowed, row, self.is_assured = verdict or self._nearest()
            substitute, self._is_checked = None if is_allowed else self._replacement(proposed, row), True
        else:
            substitute = self._choice(proposed, choice, self._permitted(own), verdict)
        if substitute is None:
            return proposed
        report["allowed"] = False
        if options.monitor_only:
            report["would_execute"], self._is_checked, self.is_assured = substitute, False, False
            return proposed
        report["executed"], report["overridden"] = substitute, not np.array_equal(substitute, proposed)
        self._row = self.row(*actions.locate(substitute))
        return substitute

    def _nearest(self) -> tuple[bool, Floats, bool]:
        if self.planner.check(self._copies, self._row[None])[0]:
            return True, self._row, True
        rows, are_safe = self.planner.nearest(self._copies, self._row[None])
        return False, rows[0], bool(are_safe[0])

    def _replacement(self, proposed: Any, row: Floats) -> Any:
        return row.astype(proposed.dtype).reshape(proposed.shape)

    def _choice(self, proposed: Any, choice: int, permitted: frozenset[int] | None, verdict: Any) -> Any:
        """None if the proposal is allowed."""
        self._is_checked = False
        if self.masked is None and (permitted is None or choice in permitted):
            self._is_checked = (
                verdict[0] if verdict else bool(self.planner.check(self._copies, self._row[None])[0])
            )
            if self._is_checked:
                self.is_assured = True
                return None
        allowed = self._allowed(permitted)
        if not allowed:
            return self._fallback(proposed)
        assert self.masked is not None
        self.is_assured = self.masked[2]
        if choice in allowed:
            return None
        return self.replacer.replace(self.observation, proposed, choice, allowed)[0]

    def _allowed(self, permitted: frozenset[int] | None) -> Choices:
        if not self._is_known or (permitted is not None and not permitted):
            return ()
        if self.masked is None or self.masked[0] != (permitted, self.track.version):
            flags = None if permitted is None else np.array([self.table.having(permitted)])
            masks, are_safe = self.planner.masks(self._copies, flags)
            self.masked = (permitted, self.track.version), tuple(masks[0].tolist()), bool(are_safe[0])
        return self.table.allowed(self.masked[1])

    def _fallback(self, proposed: Any) -> Any:
        if (fallback := self._options.fallback) is not None:
            self._supervisor.note("No action is safe: using the fallback", self.track.steps)
            return self.table.actions.locate(fallback(proposed) if callable(fallback) else fallback)[0]
        if self._options.monitor_only or self.upcoming is Upcoming.LIKELY_RESET:
            return proposed
        raise self._no_safe_action(None)

    def _no_safe_action(self, permitted: frozenset[int] | None) -> NoSafeActionError:
        why = "The environment's own mask permits none"
        if self._details and not self._is_known:
            why = f"The reading of {self._details['missing'][0]} is missing, and has not been known"
        remedy = "Pass fallback= to say what to do in such a state"
        return NoSafeActionError(f"No action is safe at step {self.track.steps}. {why}. {remedy}.")

    def commit(self) -> None:
        planner = self.planner
        is_read = planner.reads_moves and self._is_known
        self._move = planner.truths_of_move(self._copy, self._row) if is_read else 0
        if self._is_known:
            planner.commit(slice(self._copy, self._copy + 1), self._row[None], is_checked=self._is_checked)
        super().commit()
