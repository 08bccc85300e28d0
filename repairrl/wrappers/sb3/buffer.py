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
    the actions that the shield forbids.

    Raises:
        InputError: On a step, if the environment has no shield, or a wrapper outside it changes actions.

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
        return super().__new__(_OfDictionaries if isinstance(space, spaces.Dict) else cls)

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
        penalties = np.array([report.get("penalty", 0.0) for report in reports])
        super().add(obs, next_obs, np.where(overridden, executed, action), reward + penalties, done, infos)

    def _scaled(self, actions: Any) -> Any:
        """The algorithms store a `Box` action as if its bounds were -1 and 1."""
        if not isinstance(space := self.action_space, spaces.Box):
            return actions
        return 2 * (actions - space.low.ravel()) / (space.high - space.low).ravel() - 1


class _OfDictionaries(ExecutedActions, DictReplayBuffer):
    pass
