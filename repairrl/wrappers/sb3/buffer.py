"""A replay buffer that learns from what the environment got."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl._support.optional import require
from repairrl.errors import InputError

require("stable_baselines3", "rl")

from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer  # noqa: E402


class ExecutedActions(ReplayBuffer):
    """Stores the action that the shield executed, in place of the one that the agent proposed.

    Give it as `replay_buffer_class` to DQN, SAC, TD3 or another off-policy algorithm. The executed action was
    allowed, so any penalty is handed back. The agent thus learns the environment itself, and nothing about
    the actions that the shield forbids. For another kind of buffer, derive a class from this one and then it,
    as in `class Mine(ExecutedActions, HerReplayBuffer)`.

    Raises:
        InputError: On a step, if the environment has no shield, or a wrapper outside it changes actions, or
            changes rewards that have a penalty.

    Examples:
        >>> import gymnasium, repairrl
        >>> from stable_baselines3 import DQN
        >>> env = repairrl.ShieldWrapper(
        ...     gymnasium.make("FrozenLake-v1", is_slippery=False),
        ...     "examples/lake.spectra",
        ...     label_state=lambda obs, info: {"row": obs // 4, "col": obs % 4},
        ...     label_action=lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... )
        >>> model = DQN("MlpPolicy", env, buffer_size=20, replay_buffer_class=repairrl.ExecutedActions)
        >>> model.learn(20).replay_buffer.full
        True
    """

    def __new__(cls, *given: Any, **named: Any) -> ExecutedActions:
        space = given[1] if len(given) > 1 else named.get("observation_space")
        if cls is ExecutedActions and named.keys() & {"n_steps", "n_sampled_goal", "goal_selection_strategy"}:
            raise InputError(
                "ExecutedActions alone is a plain buffer. For these settings, give a class of your own: "
                "class Mine(repairrl.ExecutedActions, NStepReplayBuffer), or the same with HerReplayBuffer."
            )
        is_of_dictionaries = cls is ExecutedActions and isinstance(space, spaces.Dict)
        return super().__new__(_OfDictionaries if is_of_dictionaries else cls)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        if any("shield" not in info for info in infos):
            raise InputError("ExecutedActions needs an environment in a ShieldWrapper or a ShieldVecEnv.")
        reports, shape = [info["shield"] for info in infos], (len(infos), -1)
        proposed, executed = (
            self._scaled(np.reshape([report[key] for report in reports], shape))
            for key in ("proposed", "executed")
        )
        action = np.reshape(action, shape)
        if proposed.shape != action.shape or not np.allclose(proposed, action, atol=1e-3):
            raise InputError(
                "A wrapper outside the shield changes the agent's actions, so the executed ones are not in "
                "its terms. Put that wrapper inside the shield, or use the ordinary replay buffer."
            )
        overridden = np.array([[report["overridden"]] for report in reports])
        action = np.where(overridden, executed, action)
        super().add(obs, next_obs, action, _without_penalties(reward, reports), done, infos)

    def _scaled(self, actions: Any) -> Any:
        """The algorithms store a `Box` action as if its bounds were -1 and 1."""
        if not isinstance(space := self.action_space, spaces.Box):
            return actions
        return 2 * (actions - space.low.ravel()) / (space.high - space.low).ravel() - 1


def _without_penalties(rewards: Any, reports: list[dict[str, Any]]) -> Any:
    pairs = zip(rewards, reports, strict=True)
    own, penalties = np.transpose(
        [(each.get("reward", got), each.get("penalty", 0.0)) for got, each in pairs]
    )
    if np.any(abs(rewards - (own - penalties)) > 1e-5 * (abs(own) + penalties)):
        raise InputError(
            "A wrapper outside the shield, or a VecNormalize inside it, changes the rewards, so the penalty "
            "cannot be handed back. Leave out penalty=, which this buffer undoes anyway."
        )
    return own


class _OfDictionaries(ExecutedActions, DictReplayBuffer):
    pass
