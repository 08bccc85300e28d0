"""One step of many copies of an environment, in the terms that both kinds of vector environment share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.wrappers.guard import Upcoming
from repairrl.wrappers.shielded import Shielded


class ShieldedBatch(Shielded):
    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions the shield and the environment allow now, with one row for each copy.

        Raises:
            NoSafeActionError: If a copy has no safe action, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        return np.stack([self._actions.mask(choices) for choices in self._offered()])

    def sample_mask(self) -> tuple[Any, ...]:
        """For each copy, the allowed actions in the form that its action space's `sample` takes.

        With `Discrete` actions, a Gymnasium vector environment's `action_space.sample` takes the whole tuple.

        Raises:
            NoSafeActionError: If a copy has no safe action, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        return tuple(self._actions.sample_mask(choices) for choices in self._offered())

    def _reseed(self, seeds: Sequence[int | None], copies: Sequence[int]) -> None:
        for copy in copies:
            if seeds[copy] is not None:
                self._guards[copy].replacer.reseed(seeds[copy])

    def _act(self, actions: Any) -> Any:
        """Check and commit an action for each copy, except where the step is sure to be a reset."""
        guards = self._guards
        given = actions.tolist() if hasattr(actions, "tolist") else actions
        if not isinstance(given, Sequence) or len(given) != len(guards):
            raise InputError(f"Expected one action for each of {len(guards)} copies, not {actions!r}.")
        # Nothing is committed until every copy has an action, so an error leaves all of them where they were.
        executed = np.array(
            [
                guard.pass_over(action) if guard.upcoming is Upcoming.RESET else guard.choose(action, own)
                for guard, action, own in zip(guards, given, self._own_masks(), strict=True)
            ]
        )
        for guard in guards:
            if guard.upcoming is not Upcoming.RESET:
                guard.commit()
        return actions.new_tensor(executed) if hasattr(actions, "new_tensor") else executed

    def _penalise(self, rewards: Any, reports: Mapping[int, dict[str, Any]]) -> Any:
        if not self._settings.penalty:
            return rewards
        penalised = [self._guards[copy].is_penalised(report) for copy, report in reports.items()]
        overridden = np.array(penalised, dtype=np.float32)
        if hasattr(rewards, "new_tensor"):
            return rewards - rewards.new_tensor(overridden) * self._settings.penalty
        kind = np.result_type(np.asarray(rewards), np.float32)
        return rewards - overridden.astype(kind) * self._settings.penalty
