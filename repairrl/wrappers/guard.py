"""The shield as one copy of an environment sees it: observations in, checked actions out."""

from __future__ import annotations

import enum
import logging
from collections.abc import Mapping, Sequence
from sys import modules
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from repairrl.errors import InputError, NoSafeActionError
from repairrl.runtime import Decision, Violation
from repairrl.supervisor.supervisor import Supervisor
from repairrl.supervisor.track import Events
from repairrl.variables import State
from repairrl.wrappers.infos import CONVERSION, finished
from repairrl.wrappers.options import Options
from repairrl.wrappers.replacement import Replacer
from repairrl.wrappers.table import ActionTable, Choices

logger = logging.getLogger(__name__)

MASK_KEYS = ("action_mask", "action_masks")
"""Under these keys an info or an observation holds the environment's own mask."""

_NUMBERS = frozenset((int, np.int64))

# Copying a report that has every key is much quicker than building one.
_REPORT: dict[str, Any] = {
    "proposed": None,
    "executed": None,
    "overridden": False,
    "allowed": True,
    "broken_guarantees": None,
    "cost": 0.0,
    **vars(Events()),
    "bounds": None,
    "in_winning_region": True,
    "recovering": False,
    "pursuing": None,
    "version": 0,
    "best_effort": None,
}


class Upcoming(enum.Enum):
    """What a copy's next step is. Only a `RESET` is sure to ignore its action."""

    TRANSITION = enum.auto()
    POSSIBLE_RESET = enum.auto()
    LIKELY_RESET = enum.auto()
    RESET = enum.auto()


class Guard:
    """A step is `choose`, `commit`, the environment's own step, then `see`.

    `choose` changes nothing but the random stream, so a vector wrapper can choose for every copy before it
    commits to any. `report` collects what `info["shield"]` says about the step. Wherever it is an argument,
    `own` is what the environment's `action_masks()` gives now, or None.
    """

    STATE: tuple[str, ...] = (
        "report",
        "upcoming",
        "replacer",
        "lists_masks",
        "observation",
        "_listed",
        "_warned_of_label",
    )

    def __init__(self, supervisor: Supervisor, table: ActionTable, options: Options, copy: int) -> None:
        self.track = supervisor.tracks[copy]
        self.report: dict[str, Any] | None = None
        self.upcoming = Upcoming.TRANSITION
        self.replacer = Replacer(table, options, copy)
        self._supervisor = supervisor
        self.table = table
        self._options, self._is_flat = options, options.info == "flat"
        self.observation: Any = None
        self._move: int | State = 0
        self._listed: frozenset[int] | None = None
        self.lists_masks = False
        self._warned_of_label = False
        is_numbered = table.actions.choices == range(len(table.indices)) and not options.monitor_only
        self._numbered = len(table.indices) if is_numbered else 0
        self._taken_back: dict[str, Any] | None = None

    @property
    def is_ordinary(self) -> bool:
        return self.upcoming is Upcoming.TRANSITION and self.track.is_ordinary

    @property
    def is_unused(self) -> bool:
        """Whether it has no episode to end."""
        return self.track.decision is None and not self.track.steps and self.track.events is None

    # Observations

    def restart(self) -> None:
        """Start an episode. What came before has no bearing on its first observation."""
        self._supervisor.restart(self.track)
        self.lists_masks = True

    def end_episode(self) -> None:
        """No action will be taken on the latest observation, so what it breaks is reported now."""
        if breaches := self.track.final_breaches():
            report = self.report = self.report or self.idle_report()
            report["broken_guarantees"] = [*dict.fromkeys([*report["broken_guarantees"], *breaches])]

    def label(self, observation: Any, info: dict[str, Any]) -> Mapping[str, Any]:
        return self._options.label_state(observation, info)  # type: ignore[misc]

    def flat(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        return self.track.flat(labels)

    def expect_final(self, *, is_intact: bool) -> None:
        """The next observation is a final one, and the environment has been reset since."""

    def see(self, observation: Any, info: dict[str, Any], labels: Mapping[str, Any] | None = None) -> None:
        self.observation = observation
        if self.lists_masks or "action_mask" in info or "action_masks" in info:
            self._read_masks(observation, info)
        if labels is None:
            labels = self._options.label_state(observation, info)  # type: ignore[misc]
        try:
            self.track.observe(labels)
        except InputError as error:
            self._see_clipped(labels, error)

    def _read_masks(self, observation: Any, info: dict[str, Any]) -> None:
        masks = listed_masks(observation, info)
        self.lists_masks, self._listed = bool(masks), None
        for mask in masks:
            self._listed = self._permitted(mask)

    def _see_clipped(self, labels: Any, error: InputError) -> None:
        """Decide on the nearest labels in range. If that is all that is wrong, the run can go on."""
        nearest, names = self.track.clip(labels)
        if not names:
            raise error
        if self._options.out_of_range == "raise":
            self.track.distrust(2)
        self.track.observe(nearest)
        if self._options.out_of_range == "raise":
            self._refuse_later(error)
        else:
            self._note_clipped(names)

    def _refuse_later(self, error: InputError) -> None:
        self._supervisor.defer(InputError(f'{error} To read it as the nearest, pass out_of_range="clip".'))

    def _note_clipped(self, names: Sequence[str]) -> None:
        if new := [name for name in names if name not in self.track.happened().clipped]:
            self.track.happened().clipped += new
            self._supervisor.note(
                f"Out of range, and read as the nearest value: {', '.join(new)}", self.track.steps
            )

    def decision(self) -> Decision:
        decision = self.track.decision
        if decision is None:
            raise _reset_needed()
        return decision

    # Actions

    def take(self, action: Any) -> Any:
        """`choose` and `commit` at once. The usual step, with actions numbered from 0, goes a shorter way."""
        decision = self.track.decision
        if type(action) in _NUMBERS and decision is not None and self._listed is None:
            number, table = int(action), self.table
            if 0 <= number < self._numbered and (
                (is_allowed := decision.mask[index := table.indices[number]]) or True in decision.mask
            ):
                report = self.report = _REPORT.copy()
                report["proposed"] = number
                if not is_allowed:
                    report["allowed"], report["overridden"] = False, True
                    allowed = table.allowed(decision.mask)
                    number, index = self.replacer.replace(self.observation, number, index, allowed)
                report["executed"] = number
                broken = self.track.commit(index)
                report["broken_guarantees"] = _guarantees(broken) if broken else []
                return number
        executed = self.choose(action)
        self.commit()
        return executed

    def choose(self, action: Any, own: Any = None) -> Any:
        """The action to execute: `action` itself unless the shield or the environment forbids it."""
        decision = self.track.decision
        if decision is None:
            raise _reset_needed()
        table = self.table
        proposed, choice = table.actions.locate(action)
        index = self._index_of(proposed) if choice is None else table.indices[choice]
        report = self.report = _REPORT.copy()
        report["proposed"] = report["executed"] = proposed
        if self._options.monitor_only:
            report["would_execute"] = proposed
        if own is None and self._listed is None:
            if index is not None and decision.mask[index]:
                self._move = index
                return proposed
            permitted, allowed = None, table.allowed(decision.mask)
        else:
            permitted = self._permitted(own)
            allowed = self._allowed(permitted)
            if index is not None and table.is_among(allowed, choice, index):
                self._move = index
                return proposed
        report["allowed"] = False
        if index is None:
            self._warn_of_label(proposed)
        substitute = self._substitute(proposed, index, allowed, permitted)
        if substitute is None or self._options.monitor_only:
            self._move = table.label(proposed)[0] if index is None else index
            if substitute is not None:
                report["would_execute"] = substitute[0]
            return proposed
        executed, self._move = substitute
        report["executed"] = executed
        # Only a fallback can hand back the proposal itself.
        report["overridden"] = bool(allowed) or not np.array_equal(executed, proposed)
        return executed

    def _index_of(self, action: Any) -> int | None:
        """The place of a continuous action among the shield's actions, if its label has one."""
        outputs, clipped = self.table.label(action)
        if clipped:
            self._note_clipped(clipped)
        return self.table.index_of(outputs)

    def pass_over(self, action: Any) -> Any:
        """Take an action that the environment will ignore, because it resets on this step."""
        proposed = self.table.actions.locate(action)[0]
        self.report = self.idle_report(proposed)
        return proposed

    def idle_report(self, action: Any = None) -> dict[str, Any]:
        """For a reset. With no action, the first one stands in, so that the values keep their types."""
        action = self.table.actions.action(0) if action is None else action
        report = {**_REPORT, "proposed": action, "executed": action, "broken_guarantees": [], "bounds": {}}
        return {**report, "would_execute": action} if self._options.monitor_only else report

    def commit(self) -> None:
        broken = self.track.commit(self._move)
        self.report["broken_guarantees"] = _guarantees(broken) if broken else []  # type: ignore[index]

    def take_back(self) -> None:
        """The step was a reset after all, so its action broke nothing and costs no penalty."""
        self.track.incidents, self._taken_back = [], self.report
        self.report["broken_guarantees"] = []  # type: ignore[index]

    def is_penalised(self, report: dict[str, Any] | None) -> bool:
        return bool(report and report["overridden"]) and report is not self._taken_back

    def _substitute(
        self, proposed: Any, index: int | None, allowed: Choices, permitted: frozenset[int] | None
    ) -> tuple[Any, int | State] | None:
        """The action in a forbidden one's place, and its move. None if the proposal is to pass."""
        if allowed:
            return self.replacer.replace(self.observation, proposed, index, allowed)
        table, fallback = self.table, self._options.fallback
        if fallback is not None:
            action, choice = table.actions.locate(fallback(proposed) if callable(fallback) else fallback)
            if permitted is None or choice in permitted:
                self._supervisor.note("No action is safe: using the fallback", self.track.steps)
                found = self._index_of(action) if choice is None else table.indices[choice]
                return action, table.label(action)[0] if found is None else found
        # To raise would end the run at each fatal end of an episode, on a step that is meant to reset it.
        if self._options.monitor_only or self.upcoming is Upcoming.LIKELY_RESET:
            return None
        raise self._no_safe_action(permitted)

    def _warn_of_label(self, proposed: Any) -> None:
        if not self._warned_of_label:
            self._warned_of_label = True
            logger.warning(
                "The action %r has the label %s, which none of fallback_actions or the lattice has. "
                "The shield cannot judge such actions, so it allows none of them.",
                proposed,
                dict(self.table.label(proposed)[0]),
            )

    # Masks

    def offered(self, own: Any = None) -> Choices:
        """What the agent may propose. Never nothing, which MaskablePPO would read as "anything"."""
        table, fallback = self.table, self._options.fallback
        permitted = None if own is None and self._listed is None else self._permitted(own)
        allowed = self._allowed(permitted)
        if allowed and not self._options.monitor_only:
            return allowed
        anything = tuple(sorted(permitted or range(len(table.indices))))
        # An agent is still asked about a final observation when the reset comes on the next step.
        if self._options.monitor_only or self.upcoming is not Upcoming.TRANSITION:
            return anything
        if fallback is not None:
            choice = None if callable(fallback) else table.actions.locate(fallback)[1]
            if choice is None and (permitted is None or permitted):
                return anything
            if choice is not None and (permitted is None or choice in permitted):
                return (choice,)
        raise self._no_safe_action(permitted)

    def narrowed(self, mask: Any, own: Any) -> Any:
        """The mask in the environment's info, in the same form, less what the shield forbids."""
        if mask is None or self._options.monitor_only or self.table.permitted(mask) is None:
            return mask
        allowed = self._allowed(self._permitted(own))
        return self.table.actions.mask_like(mask, allowed) if allowed else mask

    def _permitted(self, mask: Any) -> frozenset[int] | None:
        """The choices that the environment permits, by this mask and those that came with the observation."""
        permitted = None if mask is None else self.table.permitted(mask)
        if permitted is None or self._listed is None:
            return self._listed if permitted is None else permitted
        return permitted & self._listed

    def _allowed(self, permitted: frozenset[int] | None) -> Choices:
        table = self.table
        allowed = table.allowed(self.decision().mask)
        if permitted is None:
            return allowed
        both = tuple(choice for choice in allowed if choice in permitted)
        if both:
            return both
        # What the shield prefers gives way, and what it promises does not.
        wider = table.allowed(self.track.mask_among(table.having(permitted)))
        return tuple(choice for choice in wider if choice in permitted)

    def _no_safe_action(self, permitted: frozenset[int] | None) -> NoSafeActionError:
        missing = "".join(f" The reading of {name} is missing." for name in self.decision().missing)
        if permitted is None or (True not in self.decision().mask and self._options.fallback is None):
            return NoSafeActionError(f"{self.track.no_safe_action()}{missing}")
        remedy = (
            "Pass fallback= to say what to do in such a state"
            if self._options.fallback is None
            else "It forbids the fallback too. Give one that it permits"
        )
        return NoSafeActionError(
            f"At step {self.track.steps} (inputs {self.track.inputs}), the environment's own mask leaves no "
            f"safe action. {remedy}, or write the mask's rule as a guarantee for the shield to plan for."
            f"{missing}"
        )

    # Reports

    def describe(self) -> dict[str, Any]:
        """Finish `report` with where the latest observation leaves the shield, and hand it over."""
        track, report = self.track, self.report or self.idle_report()
        decision, self.report = track.decision, None
        if decision is None:
            raise _reset_needed()
        if report["broken_guarantees"]:
            report["cost"] = 1.0
        report["violations"] = []
        report["warnings"] = []
        report["clipped"] = []
        report["missing"] = []
        report["bounds"] = {}
        report["best_effort"] = [*track.best_effort]
        report["version"] = track.version
        if not decision.in_winning_region or decision.pursuing is not None:
            report["in_winning_region"] = decision.in_winning_region
            report["recovering"] = decision.recovering
            report["pursuing"] = decision.pursuing
        if track.events is not None:
            report.update(vars(track.events))
            track.events = None
        if decision.details:
            report.update(decision.details)
            if "bounds" in decision.details:  # Decisions are shared, and a report is the user's own.
                report["bounds"], report["missing"] = {**report["bounds"]}, [*report["missing"]]
                report.pop("stuck", None)
                report.pop("outliers", None)
        versions = self._supervisor.versions
        if (track.best_effort or versions.retries.failures or versions.is_refuted) and versions.unkept:
            report["repair_failed"] = True
        return finished(report, flat=self._is_flat) if self._is_flat or CONVERSION in modules else report


def listed_masks(observation: Any, info: Mapping[str, Any]) -> list[Any]:
    """The environment's own masks that come with an observation."""
    holders = (info, observation) if isinstance(observation, Mapping) else (info,)
    return [holder[key] for holder in holders for key in MASK_KEYS if holder.get(key) is not None]


def _guarantees(broken: Sequence[Violation]) -> list[str]:
    return [violation.name for violation in broken if violation.side == "guarantee"]


def _reset_needed() -> ResetNeeded:
    return ResetNeeded("Call reset() first: the shield has no observation to decide on.")
