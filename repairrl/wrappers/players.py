"""A policy in a shielded environment, whichever library each of the two comes from."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

from repairrl.batch.labels import as_array
from repairrl.errors import InputError
from repairrl.wrappers import stack
from repairrl.wrappers.shielded import shields_of

# The switches of Gymnasium's and stable-baselines3's normalisations.
_LEARNING = {"_update_running_mean", "training"}


class Player(ABC):
    """If it `resets_late`, the step that ends an episode does not yet begin the next."""

    copies, resets_late = 1, True

    def __init__(self, policy: Any, env: Any, *, deterministic: bool) -> None:
        self._policy, self._env, self._deterministic = policy, env, deterministic
        self.call, layers = shields_of(env, "evaluate"), [*stack.layers(env)]
        self._takes = inspect.signature(policy.predict).parameters if hasattr(policy, "predict") else None
        # A model that was trained on normalised observations gets them in any environment.
        self._scaler = getattr(policy, "get_vec_normalize_env", lambda: None)()
        if any(hasattr(type(each), "normalize_obs") for each in layers):
            self._scaler = None
        self._observation: Any = None
        self._memory: Any = None
        self._is_first = np.ones(1, bool)

    def tallies(self) -> NDArray[np.float64]:
        return np.concatenate(self.call("_read_tallies"))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keep normalisations from learning, in the copies too if those are in this process."""
        outer = [*stack.layers(self._env)]
        layers = outer + [each for copy in vars(outer[-1]).get("envs", ()) for each in stack.layers(copy)]
        switches = [(each, name) for each in layers for name in _LEARNING if vars(each).get(name) is True]
        switches = [(each, name) for each, name in switches if "Normalize" in type(each).__name__]
        try:
            for each, name in switches:
                setattr(each, name, False)
            yield
        finally:
            for each, name in switches:
                setattr(each, name, True)

    def reset(self, seed: int | None) -> None:
        self._observation, self._memory, self._is_first = self._reset(seed), None, np.ones(self.copies, bool)

    def step(self) -> NDArray[np.bool_]:
        """Which copies' episodes have ended."""
        self._observation, ended = self._step(self._action())
        self._is_first = np.atleast_1d(as_array(ended)).astype(bool)
        return self._is_first

    def _action(self) -> Any:
        if self._takes is None:
            return self._policy(self._observation)
        seen = self._observation if self._scaler is None else self._scaler.normalize_obs(self._observation)
        given = {"state": self._memory, "episode_start": self._is_first, "deterministic": self._deterministic}
        if "action_masks" in self._takes:
            given["action_masks"] = np.vstack(self.call("action_masks"))
        action, self._memory = self._policy.predict(seen, **given)
        return action

    @abstractmethod
    def _reset(self, seed: int | None) -> Any: ...

    @abstractmethod
    def _step(self, action: Any) -> tuple[Any, Any]: ...


class _Single(Player):
    def _reset(self, seed: int | None) -> Any:
        return self._env.reset(seed=seed)[0]

    def _step(self, action: Any) -> tuple[Any, Any]:
        if isinstance(self._env.action_space, gymnasium.spaces.Discrete) and np.ndim(action) == 0:
            action = int(action)  # A model gives an array with no axes, which no table takes as a key.
        observation, _, terminated, truncated, _ = self._env.step(action)
        return observation, terminated or truncated


class _Vector(Player):
    def __init__(self, policy: Any, env: Any, *, deterministic: bool) -> None:
        super().__init__(policy, env, deterministic=deterministic)
        self.copies, self._mode = env.num_envs, stack.autoreset_mode(env)
        self.resets_late = self._mode is AutoresetMode.NEXT_STEP

    def _reset(self, seed: int | None) -> Any:
        return self._env.reset(seed=seed)[0]

    def _step(self, action: Any) -> tuple[Any, Any]:
        observations, _, terminated, truncated, _ = self._env.step(action)
        ended = as_array(terminated) | as_array(truncated)
        if self._mode is AutoresetMode.DISABLED and ended.any():
            observations = self._env.reset(options={"reset_mask": ended.copy()})[0]
        return observations, ended


class _Vec(Player):
    resets_late = False

    def __init__(self, policy: Any, env: Any, *, deterministic: bool) -> None:
        super().__init__(policy, env, deterministic=deterministic)
        self.copies = env.num_envs

    def _reset(self, seed: int | None) -> Any:
        if seed is not None:
            self._env.seed(seed)
        return self._env.reset()

    def _step(self, action: Any) -> tuple[Any, Any]:
        observations, _, ended, _ = self._env.step(action)
        return observations, ended


def player_for(policy: Any, env: Any, *, deterministic: bool) -> Player:
    if not (hasattr(policy, "predict") or callable(policy)):
        raise InputError(f"The policy must have predict(), or be a function of an observation: {policy!r}.")
    if isinstance(env, gymnasium.Env | VectorEnv):
        return (_Vector if isinstance(env, VectorEnv) else _Single)(policy, env, deterministic=deterministic)
    return _Vec(policy, env, deterministic=deterministic)
