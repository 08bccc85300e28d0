"""A shield on one Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import NDArray

from repairrl._support.files import StrPath
from repairrl.methods.shields import ShieldSource
from repairrl.supervisor.settings import Liveness, OnViolation, RestoreAfter
from repairrl.wrappers import stack
from repairrl.wrappers.boundaries import Start
from repairrl.wrappers.guard import Upcoming
from repairrl.wrappers.infos import Reports
from repairrl.wrappers.options import InfoForm, LabelAction, LabelState, Options, OutOfRange, Replace
from repairrl.wrappers.penalties import Penalty
from repairrl.wrappers.shielded import Shielded
from repairrl.wrappers.table import Choices

if TYPE_CHECKING:
    from repairrl.models.model import Model
    from repairrl.repair.result import Repair

_POSITIONAL = ("self", "env", "specification", "__class__")
_TRANSITION = Upcoming.TRANSITION  # Looking up a member of an enumeration is slow.


class ShieldWrapper(Shielded, gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Keeps an agent inside a specification's winning region, and repairs the specification when it must.

    Every action is checked inside `step()`, whether or not the agent used `action_masks()`, and
    `info["shield"]` says what happened. A repair starts on the step that returns the offending observation,
    is in force for the next action, and outlives `reset()`.

    Args:
        env: The environment.
        specification: The path of a Spectra or shield file, a `Specification` or a `Shield`.
        label_state: From an observation and its info to the value of each `env` variable.
        label_action: From an action to the values of the `sys` variables that it sets. Under `lookahead`, it
            is needed only if a guarantee reads one.
        model: A `Model` of the environment's dynamics, which stands in for the assumptions about them.
        risk: With a model, the chance that an episode may break a safety guarantee, whatever the agent does.
            None asks for a sure shield.
        horizon: For how many steps of an episode that bound holds. None: for ever.
        confidence: How sure the bound is where the odds are estimated, and how sure an alarm is that they
            have drifted. By default 0.99.
        lookahead: With a model that has an action space, allow an action if a backup policy keeps the
            guarantees for so many simulated steps after it.
        backup: That policy: one action, or a function of what the simulator steps. By default one is found.
        on_violation: What to do when an assumption breaks: "repair", "raise" or "warn".
        replace: How to replace an unsafe action: "random", "nearest" (the fewest changed outputs), or a
            function of the observation, the proposed action and the allowed ones. Its answer is checked.
        scores: From an observation to the agent's Q-values or logits. The best allowed action replaces.
        fallback: An action, or a function of the proposed one, for a state with no safe action and no
            recovery. Without it, such a state raises `NoSafeActionError`.
        fallback_actions: For a `Box` action space, the only actions that the shield may substitute. By
            default it takes the nearest allowed point.
        penalty: Taken off the reward whenever the action is replaced. "auto" finds a price that suits the
            size of the rewards, and raises it while the shield still has to override.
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
            put them to the test. "auto" waits for far longer than the fault has ever paused. Each relapse
            doubles the wait. None: never.
        background: Repair in another process while the old shield goes on acting, so that no step waits.
        out_of_range: What to do with a label of a state or an action that is past its range: "raise", or
            "clip" it to the nearest value.
        info: "lists", or "flat" to have each list in `info["shield"]` as one string, so that every key keeps
            one shape.
        keep_guarantees: Try longer exceptions to an assumption before weakening any guarantee.
        oracle: "embedded" or "spectra".
        learner: "clingo" or "ilasp".
        **options: The options of any other method that is registered.

    Raises:
        InputError: If an argument is wrong, or the action space cannot be shielded.
        UnrealizableError: If no shield can keep the specification with these actions.

    Examples:
        >>> import gymnasium, repairrl
        >>> env = repairrl.ShieldWrapper(
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> _ = env.reset(seed=0)
        >>> _ = env.step(2)  # One cell to the right, which is above a hole.
        >>> env.action_masks().tolist()
        [True, False, True, True]
        >>> env.step(1)[4]["shield"]["overridden"]
        True
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        specification: ShieldSource,
        *,
        label_state: LabelState,
        label_action: LabelAction | None = None,
        model: Model | None = None,
        risk: float | None = None,
        horizon: int | None = None,
        confidence: float | None = None,
        lookahead: int | None = None,
        backup: Any = None,
        on_violation: OnViolation = Options.on_violation,
        replace: Replace = Options.replace,
        scores: Callable[[Any], Any] | None = None,
        fallback: Any = None,
        fallback_actions: Sequence[Any] | None = None,
        penalty: Penalty = Options.penalty,
        seed: int | None = None,
        monitor_only: bool = False,
        journal: StrPath | None = None,
        on_repair: Callable[[Repair], bool | None] | None = None,
        liveness: Liveness = Options.liveness,
        patience: int | None = None,
        warn_after: int | None = Options.warn_after,
        repair_timeout: float | None = Options.repair_timeout,
        restore_after: RestoreAfter = "auto",
        background: bool = False,
        out_of_range: OutOfRange = Options.out_of_range,
        info: InfoForm = Options.info,
        keep_guarantees: bool = False,
        oracle: str = Options.oracle,
        learner: str = Options.learner,
        **options: Any,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in _POSITIONAL}
        given |= given.pop("options")
        stack.check_kind(env, "ShieldWrapper")
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, specification=specification, **given)
        gymnasium.Wrapper.__init__(self, env)
        self._attach(env.action_space, 1, specification, Options.of(given))
        stack.warn_of_sticky_actions(env)

    def _connect(self) -> None:
        self._guard = self._guards[0]
        self._autoreset, self._when_due = stack.inner_autoreset(self.env)
        self._follow(self.env, Upcoming.POSSIBLE_RESET)
        self._is_plain = self._autoreset is None and self._read_masks is None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode. The version in force stays.

        Args:
            seed: Seeds the environment and the random replacement.
            options: Passed on to the environment.

        Returns:
            The environment's observation, and its info with the shield's report under "shield".

        Raises:
            InputError: If a label is missing, or outside its variable's type.
            AssumptionViolationError: If an assumption breaks under `on_violation="raise"`.
        """
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._guard.replacer.reseed(seed)
        self._reset({0: Start(observation, info)})
        report = self._guard.describe()
        if self._keeps_books:
            self._book(Reports.of(report))
        self._supervisor.raise_deferred()
        return observation, {**info, **self._narrowed({0: info}).get(0, {}), "shield": report}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take a step with the action if it is allowed, and with a replacement if it is not.

        Args:
            action: The action that the agent proposes.

        Returns:
            What the environment returns, less any penalty, with the shield's report in `info["shield"]`.

        Raises:
            NoSafeActionError: If no action is safe, and there is no `fallback`. Nothing has moved.
            InputError: If the action is outside the action space, or a label is missing or wrong.
            AssumptionViolationError: If an assumption breaks under `on_violation="raise"`.
        """
        guard, supervisor = self._guard, self._supervisor
        executed = guard.take(action) if self._is_plain else self._act(action)
        observation, reward, terminated, truncated, info = self.env.step(executed)
        if terminated or truncated or guard.upcoming is not _TRANSITION:
            self._advance({0: (observation, info, bool(terminated), bool(truncated))})
        else:
            guard.see(observation, info)
            supervisor.review(supervisor.tracks)
        report = guard.describe()
        if self._keeps_books:
            reward = self._settled(report, reward)
        supervisor.raise_deferred()
        if guard.lists_masks:
            info = {**info, **self._narrowed({0: info}).get(0, {})}
        return observation, reward, terminated, truncated, {**info, "shield": report}

    def _settled(self, report: dict[str, Any], reward: SupportsFloat) -> SupportsFloat:
        """The reward less any penalty."""
        if self._tallies is not None:
            self._tallies.add(Reports.of(report), reward)
        if not self._settings.penalty:
            return reward
        report["reward"] = float(reward)
        penalty = report["penalty"] = self._price.of_one(reward, self._guard.is_penalised(report))
        return float(reward) - penalty if penalty else reward

    def _act(self, action: Any) -> Any:
        guard = self._guard
        guard.decision()
        # Its own flag is asked, since a wrapper in between may have hidden the end of the episode.
        if self._autoreset is not None and self._autoreset.autoreset:
            guard.upcoming = self._when_due
        if guard.upcoming is Upcoming.RESET:
            return guard.pass_over(action)
        executed = guard.choose(action, self._own_masks()[0])
        guard.commit()
        return executed

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions the shield and the environment allow now, as sb3-contrib's MaskablePPO asks for them.

        Raises:
            NoSafeActionError: If no action is safe, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        return self._actions.mask(self._choices())

    def sample_mask(self) -> Any:
        """The actions of `action_masks()`, in the form that `action_space.sample(mask)` takes.

        Raises:
            NoSafeActionError: If no action is safe, and there is no `fallback`.
            InputError: If the action space is a `Box`.
        """
        return self._actions.sample_mask(self._choices())

    def _choices(self) -> Choices:
        return self._guard.offered() if self._is_plain else self._offered([0])[0]
