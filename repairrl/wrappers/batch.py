"""One step of many copies of an environment, in the terms that both kinds of vector environment share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.wrappers.shielded import Shielded

Sight = tuple[Any, dict[str, Any]]
"""One copy's observation and info."""


class ShieldedBatch(Shielded):
    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are allowed now: one row for each copy."""
        return np.stack([guard.mask() for guard in self._guards])

    def _reseed(self, seeds: Sequence[int | None], copies: Sequence[int]) -> None:
        for copy in copies:
            if seeds[copy] is not None:
                self._guards[copy].replacer.reseed(seeds[copy])

    def _act(self, actions: Any, idle: Sequence[int] = ()) -> NDArray[Any]:
        """Check and commit an action for each copy, except the `idle` ones, whose action will be ignored."""
        if np.ndim(actions) == 0 or len(actions) != len(self._guards):
            raise InputError(f"Expected one action for each of {len(self._guards)} copies, not {actions!r}.")
        # Nothing is committed until every copy has an action, so an error leaves all of them where they were.
        executed = [
            guard.pass_over(action) if copy in idle else guard.choose(action)
            for copy, (guard, action) in enumerate(zip(self._guards, actions, strict=True))
        ]
        for copy, guard in enumerate(self._guards):
            if copy not in idle:
                guard.commit()
        return np.array(executed)

    def _advance(
        self,
        steps: Mapping[int, Sight],
        ended: Sequence[bool] | NDArray[np.bool_],
        starts: Mapping[int, Sight],
    ) -> dict[int, dict[str, Any]]:
        """Take in where `steps` led, then the first observations of new episodes. Gives each copy's report.

        All copies look before any repairs, so each reports what it saw and one repair serves them all. A
        final observation is dealt with before the next episode's first.
        """
        guards = self._guards
        for copy, sight in steps.items():
            guards[copy].see(*sight, bool(ended[copy]))
        self._review(steps)
        for copy, sight in starts.items():
            guards[copy].begin(*sight)
        self._review(starts)
        return {copy: guards[copy].describe() for copy in sorted({*steps, *starts})}

    def _review(self, copies: Collection[int]) -> None:
        if copies:
            self._supervisor.review([self._guards[copy].track for copy in copies])

    def _penalise(self, rewards: Any, reports: Mapping[int, dict[str, Any]]) -> Any:
        if not self._settings.penalty:
            return rewards
        overridden = np.array([report["overridden"] for report in reports.values()], dtype=np.float32)
        return rewards - overridden.astype(np.result_type(rewards, np.float32)) * self._settings.penalty
