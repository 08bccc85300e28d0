"""stable-baselines3's learners with the paper's hyperparameters, made to train in resumable segments."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from repairrl.experiments.records import RunSettings


class _Segmented(BaseAlgorithm):
    """Schedules follow the whole run, however many calls of `learn` it takes."""

    run_steps: int

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = max(0.0, 1 - num_timesteps / self.run_steps)


class _DQN(_Segmented, DQN):
    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> Any:
        """DQN's own choice, without the checks in `predict`, which take a fifth of a small network's time."""
        if self.num_timesteps < learning_starts or np.random.rand() < self.exploration_rate:
            actions = np.array([self.action_space.sample() for _ in range(n_envs)])
        else:
            with torch.no_grad():
                actions = self.q_net.q_net(torch.as_tensor(self._last_obs)).argmax(dim=1).numpy()
        return actions, actions


class _PPO(_Segmented, PPO):
    pass


class _MaskablePPO(_Segmented, MaskablePPO):
    pass


@dataclass(frozen=True)
class Algorithm:
    """A learner, how many environments it steps at once, and its hyperparameters."""

    kind: type[_Segmented]
    environments: int
    settings: dict[str, Any]

    def new(self, env: VecEnv, run: RunSettings) -> BaseAlgorithm:
        policy = "CnnPolicy" if run.observation == "pixels" else "MlpPolicy"
        model = self.kind(policy, env, seed=run.seed, device=_device(run), **deepcopy(self.settings))
        model.run_steps = run.timesteps
        return model

    def load(self, source: Any, run: RunSettings) -> BaseAlgorithm:
        """The model in a path or an open file."""
        return self.kind.load(source, device=_device(run))


def _device(run: RunSettings) -> str:
    """Only the convolutional network gains from a GPU."""
    return "auto" if run.observation == "pixels" else "cpu"


_TABLE_3 = {
    "learning_rate": 1e-3,
    "buffer_size": 100_000,
    "learning_starts": 10_000,
    "batch_size": 256,
    "gamma": 0.99,
    "train_freq": 4,
    "target_update_interval": 1_000,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.05,
    "exploration_fraction": 0.2,
    "max_grad_norm": 0.5,
    "policy_kwargs": {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}},
}
_TABLE_4 = {
    "n_steps": 128,
    "batch_size": 256,
    "n_epochs": 3,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "ent_coef": 0.01,
    "vf_coef": 1.0,
    "learning_rate": LinearSchedule(2.5e-4, 0, 1),
    "clip_range": LinearSchedule(0.1, 0, 1),
    "max_grad_norm": 0.5,
}
_CONTINUAL = {
    "n_steps": 80,
    "batch_size": 250,
    "n_epochs": 8,
    "gamma": 0.97,
    "gae_lambda": 0.6,
    "ent_coef": 0.03,
    "learning_rate": LinearSchedule(2e-3, 0, 1),
    "policy_kwargs": {"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
}
ALGORITHMS = {
    "dqn": Algorithm(_DQN, 1, _TABLE_3),
    "ppo": Algorithm(_PPO, 8, _TABLE_4),
    "masked-ppo": Algorithm(_MaskablePPO, 25, _CONTINUAL),
}
