"""Shows an agent what decides its masks under a bound on risk."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.wrappers import stack
from repairrl.wrappers.shielded import Shielded

KEY = "budget"


class WithBudget(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds two numbers from 0 to 1 to the observation: the spare share of the bound, and the time.

    The first is `risk_left` less `least_risk`, as a share of `risk`. The second is the share of the `horizon`
    that has passed, or 0 if there is none. They follow the flattened observation. A dictionary gets them
    under "budget", and an image becomes a dictionary with "observation" and "budget".

    Args:
        env: A `ShieldWrapper` with `risk=`. Other wrappers may be around it.

    Raises:
        InputError: If the environment has no such shield.

    Examples:
        >>> import gymnasium, repairrl
        >>> lake = gymnasium.make("FrozenLake-v1")
        >>> labels = {
        ...     "label_state": lambda obs, info=None: {"row": obs // 4, "col": obs % 4},
        ...     "label_action": lambda action: {"move": ["LEFT", "DOWN", "RIGHT", "UP"][action]},
        ... }
        >>> model = repairrl.Model.from_table(lake.unwrapped.P, **labels)
        >>> spec = "examples/lake_guarantees.spectra"
        >>> env = repairrl.ShieldWrapper(lake, spec, model=model, risk=0.25, horizon=100, **labels)
        >>> repairrl.WithBudget(env).reset(seed=0)[0][-2:].round(2).tolist()
        [1.0, 0.0]
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        shielded = next((each for each in stack.layers(env) if isinstance(each, Shielded)), None)
        if not isinstance(env, gymnasium.Env) or shielded is None or shielded.shield.risk is None:
            raise InputError("WithBudget needs a ShieldWrapper with risk=. For many copies, wrap each one.")
        super().__init__(env)
        self._shielded, self._inner, own = shielded, env.observation_space, spaces.Box(0, 1, (2,))
        if isinstance(inner := self._inner, spaces.Dict):
            if KEY in inner.spaces:
                raise InputError(f"The observation has a key {KEY!r} already.")
            self.observation_space = spaces.Dict({**inner.spaces, KEY: own})
        elif isinstance(inner, spaces.Box) and len(inner.shape) > 1:
            self.observation_space = spaces.Dict({"observation": inner, KEY: own})
        else:
            flat: Any = spaces.flatten_space(spaces.Tuple([inner, own]))
            self.observation_space = spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._shown(observation, info["shield"]), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._shown(observation, info["shield"]), reward, terminated, truncated, info

    def _shown(self, observation: Any, report: Mapping[str, Any]) -> Any:
        shield, steps = self._shielded.shield, self._shielded._steps_taken(0)
        spare = (report["risk_left"] - report["least_risk"]) / (shield.risk or 1)
        time = steps % shield.horizon / shield.horizon if shield.horizon else 0
        budget = np.array([min(max(spare, 0), 1), time], np.float32)
        if isinstance(self._inner, spaces.Dict):
            return {**observation, KEY: budget}
        if isinstance(self.observation_space, spaces.Dict):
            return {"observation": observation, KEY: budget}
        flat: Any = spaces.flatten(self._inner, observation)
        return np.concatenate([flat, budget], dtype=np.float32)
