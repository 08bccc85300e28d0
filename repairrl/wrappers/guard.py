"""The shield as one copy of an environment sees it: observations in, checked actions out."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.runtime import Decision
from repairrl.supervisor.supervisor import Supervisor
from repairrl.supervisor.track import Events
from repairrl.variables import State
from repairrl.wrappers.options import Options
from repairrl.wrappers.replacement import Replacer
from repairrl.wrappers.table import ActionTable

logger = logging.getLogger(__name__)

_UNEVENTFUL = {name: False for name, value in vars(Events()).items() if value is False}


class Guard:
    """A step is `choose`, `commit`, the environment's own step, then `see`.

    `choose` changes nothing but the random stream, so a vector wrapper can choose for every copy before it
    commits to any. `report` collects what `info["shield"]` says about the step.
    """

    def __init__(self, supervisor: Supervisor, table: ActionTable, options: Options, copy: int) -> None:
        self.track = supervisor.tracks[copy]
        self._supervisor = supervisor
        self.report: dict[str, Any] = {}
        self.ended = False
        self.replacer = Replacer(table, options, copy)
        self._table = table
        self._options = options
        self._observation: Any = None
        self._move: int | State = 0
        self._warned_of_label = False

    def begin(self, observation: Any, info: dict[str, Any]) -> None:
        """Start an episode. What came before has no bearing on its first observation."""
        self._supervisor.restart(self.track)
        self.see(observation, info, False)

    def see(self, observation: Any, info: dict[str, Any], ended: bool) -> None:
        self._observation = observation
        self.ended = ended
        labels = self._options.label_state(observation, info)
        try:
            self.track.observe(labels)
        except InputError as error:
            self._see_clipped(labels, error)

    def _see_clipped(self, labels: Any, error: InputError) -> None:
        """Decide on the nearest labels in range. If that is all that is wrong, the run can go on."""
        nearest, names = self.track.clip(labels)
        if not names:
            raise error
        if self._options.out_of_range == "raise":
            self.track.distrust(2)
        self.track.observe(nearest)
        if self._options.out_of_range == "raise":
            self._supervisor.defer(
                InputError(f'{error} To read it as the nearest, pass out_of_range="clip".')
            )
        else:
            self.track.happened().clipped += names
            self._supervisor.note(
                f"Out of range, and read as the nearest value: {', '.join(names)}", self.track
            )

    def choose(self, action: Any) -> Any:
        """The action to execute: `action` itself unless the shield forbids it."""
        mask = self._decision().mask
        proposed, index = self._table.find(action)
        if index is not None and mask[index]:
            self._move = index
            self.report = {"proposed": proposed, "executed": proposed, "overridden": False, "allowed": True}
            if self._options.monitor_only:
                self.report["would_execute"] = proposed
            return proposed
        if self._options.monitor_only:
            return self._let_through(proposed, index, mask)
        executed, self._move = self._substitute(proposed, index, mask)
        # Only a fallback can hand back the proposal itself.
        overridden = True in mask or not np.array_equal(executed, proposed)
        self.report = {"proposed": proposed, "executed": executed, "overridden": overridden, "allowed": False}
        return executed

    def pass_over(self, action: Any) -> Any:
        """Take an action that the environment will ignore, because it resets on this step."""
        proposed = self._table.actions.locate(action)[0]
        self.report = {"proposed": proposed, "executed": proposed, "overridden": False, "allowed": True}
        self.report["broken_guarantees"] = []
        return proposed

    def commit(self) -> None:
        broken = self.track.commit(self._move)
        self.report["broken_guarantees"] = [v.name for v in broken if v.side == "guarantee"] if broken else []

    def describe(self) -> dict[str, Any]:
        """Finish `report` with where the latest observation leaves the shield, and hand it over."""
        track, decision = self.track, self._decision()
        report = {
            **self.report,
            **_UNEVENTFUL,
            "violations": [],
            "warnings": [],
            "clipped": [],
            "in_winning_region": decision.in_winning_region,
            "recovering": decision.recovering,
            "pursuing": decision.pursuing,
            "version": track.version,
            "best_effort": [*track.best_effort],
        }
        if track.events is not None:
            report.update(vars(track.events))
            track.events = None
        self.report = {}
        return report

    def mask(self) -> NDArray[np.bool_]:
        """What the agent may propose. Never all false, which MaskablePPO would read as "anything"."""
        table, fallback = self._table, self._options.fallback
        allowed = table.allowed(self._decision().mask)
        everything = range(len(table.indices))
        if self._options.monitor_only:
            return table.actions.mask(everything)
        if allowed:
            return table.actions.mask(allowed)
        # An agent is still asked about a final observation when the reset comes on the next step.
        if self.ended or callable(fallback):
            return table.actions.mask(everything)
        if fallback is None:
            raise self.track.no_safe_action()
        choice = table.actions.locate(fallback)[1]
        return table.actions.mask(everything if choice is None else [choice])

    def _decision(self) -> Decision:
        decision = self.track.decision
        if decision is None:
            raise ResetNeeded("Call reset() first: the shield has no observation to decide on.")
        return decision

    def _substitute(
        self, proposed: Any, index: int | None, mask: tuple[bool, ...]
    ) -> tuple[Any, int | State]:
        if index is None and not self._warned_of_label:
            self._warned_of_label = True
            logger.warning(
                "The action %r has the label %s, which none of fallback_actions has. "
                "The shield cannot judge such actions, so it allows none of them.",
                proposed,
                dict(self._table.label(proposed)),
            )
        if True in mask:
            return self.replacer.replace(self._observation, proposed, index, mask)
        fallback = self._options.fallback
        if fallback is None:
            raise self.track.no_safe_action()
        self._supervisor.note("No action is safe: using the fallback", self.track)
        action, found = self._table.find(fallback(proposed) if callable(fallback) else fallback)
        return action, self._table.label(action) if found is None else found

    def _let_through(self, proposed: Any, index: int | None, mask: tuple[bool, ...]) -> Any:
        could_act = True in mask or self._options.fallback is not None
        self._move = self._table.label(proposed) if index is None else index
        self.report = {
            "proposed": proposed,
            "executed": proposed,
            "overridden": False,
            "allowed": False,
            "would_execute": self._substitute(proposed, index, mask)[0] if could_act else proposed,
        }
        return proposed
