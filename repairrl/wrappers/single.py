"""A shield on one Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import NDArray

from repairrl._support.files import StrPath
from repairrl.supervisor.settings import Liveness, OnViolation
from repairrl.supervisor.source import ShieldSource
from repairrl.wrappers.options import LabelAction, LabelState, Options, OutOfRange, Replace
from repairrl.wrappers.shielded import Shielded

if TYPE_CHECKING:
    from repairrl.repair.result import Repair


class ShieldWrapper(Shielded, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Keeps an agent inside a specification's winning region, and repairs the specification when it must.

    Every action is checked inside `step()`, whether or not the agent used `action_masks()`, and
    `info["shield"]` says what happened. A repair starts on the step that returns the offending observation,
    is in force for the next action, and outlives `reset()`.

    Args:
        env: The environment.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        label_state: From an observation and its info to the value of each `env` variable.
        label_action: From an action to the values of the `sys` variables that it sets.
        on_violation: What to do when an assumption breaks: "repair", "raise" or "warn".
        replace: How to replace an unsafe action: "random", "nearest" (the fewest changed outputs), or a
            function of the observation, the proposed action and the allowed ones. Its answer is checked.
        scores: From an observation to the agent's Q-values or logits. The best allowed action replaces.
        fallback: An action, or a function of the proposed one, for a state with no safe action and no
            recovery. Without it, such a state raises `NoSafeActionError`.
        fallback_actions: For a `Box` action space, the actions that the shield may substitute.
        penalty: Taken off the reward whenever the action is replaced.
        seed: Seeds the random replacement. So does `reset(seed=...)`.
        monitor_only: Report what the shield would have done, and change no action, mask or reward.
        journal: A folder that keeps every version. A wrapper resumes from it, and processes can share it.
        on_repair: Called with each repair before it takes effect. Return False to refuse it.
        liveness: "achievable" keeps the goals within reach. "enforce" also forces progress towards one
            that has waited `patience` steps.
        patience: How many steps a goal may wait under "enforce".
        warn_after: Warn when a liveness assumption has not been seen for this many steps. None: never.
        repair_timeout: Seconds that one repair may take. None: no limit.
        restore_after: Return to an earlier version once its assumptions have held on this many steps that
            put them to the test. Each relapse doubles the wait. None: never.
        background: Repair in another process while the old shield goes on acting, so that no step waits.
        out_of_range: What to do with a label past its range: "raise", or "clip" it to the nearest value.
        keep_guarantees: Try longer exceptions to an assumption before weakening any guarantee.
        oracle: "embedded" or "spectra".
        learner: "clingo" or "ilasp".
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        specification: ShieldSource,
        *,
        label_state: LabelState,
        label_action: LabelAction,
        on_violation: OnViolation = Options.on_violation,
        replace: Replace = Options.replace,
        scores: Callable[[Any], Any] | None = None,
        fallback: Any = None,
        fallback_actions: Sequence[Any] | None = None,
        penalty: float = Options.penalty,
        seed: int | None = None,
        monitor_only: bool = False,
        journal: StrPath | None = None,
        on_repair: Callable[[Repair], bool | None] | None = None,
        liveness: Liveness = Options.liveness,
        patience: int | None = None,
        warn_after: int | None = Options.warn_after,
        repair_timeout: float | None = Options.repair_timeout,
        restore_after: int | None = None,
        background: bool = False,
        out_of_range: OutOfRange = Options.out_of_range,
        keep_guarantees: bool = False,
        oracle: str = Options.oracle,
        learner: str = Options.learner,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in Options.__dataclass_fields__}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, specification=specification, **given)
        gymnasium.Wrapper.__init__(self, env)
        self._attach(env.action_space, 1, specification, Options(**given))
        self._guard = self._guards[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        guard = self._guard
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            guard.replacer.reseed(seed)
        guard.report = {}
        guard.begin(observation, info)
        self._supervisor.review(self._supervisor.tracks)
        info = {**info, "shield": guard.describe()}
        self._supervisor.raise_deferred()
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        guard = self._guard
        executed = guard.choose(action)
        guard.commit()
        observation, reward, terminated, truncated, info = self.env.step(executed)
        guard.see(observation, info, terminated or truncated)
        self._supervisor.review(self._supervisor.tracks)
        report = guard.describe()
        self._supervisor.raise_deferred()
        if report["overridden"] and self._settings.penalty:
            reward = float(reward) - self._settings.penalty
        return observation, reward, terminated, truncated, {**info, "shield": report}

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are allowed now, as sb3-contrib's MaskablePPO asks for them."""
        return self._guard.mask()

    def close(self) -> None:
        super().close()
        self._supervisor.close()
