"""Training steps a second of processor time on shielded Minepump, with each way to update the paper's DQN."""

from __future__ import annotations

import time

import torch
from stable_baselines3 import DQN
from threadpoolctl import threadpool_limits

import repairrl
from repairrl._support.resources import spec_path
from repairrl.envs.minepump import MinepumpEnv, label_action, label_state
from repairrl.experiments.running.small_dqn import SmallDQN

ROUNDS, STEPS, WARM_UP = 3, 2000, 1000


def warmed_up(kind: type[DQN], **policy: object) -> DQN:
    env = repairrl.ShieldWrapper(
        MinepumpEnv(), spec_path("minepump"), label_state=label_state, label_action=label_action
    )
    model = kind(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        buffer_size=100_000,
        learning_starts=WARM_UP,
        batch_size=256,
        target_update_interval=1_000,
        exploration_initial_eps=0.05,
        max_grad_norm=0.5,
        policy_kwargs={"net_arch": [64, 64], **policy},
        seed=0,
        device="cpu",
    )
    return model.learn(WARM_UP + 100)


def main() -> None:
    torch.set_num_threads(1)
    models = {
        "SmallDQN": warmed_up(SmallDQN),
        "DQN": warmed_up(DQN),
        "DQN with fused Adam": warmed_up(DQN, optimizer_kwargs={"fused": True}),
    }
    seconds = dict.fromkeys(models, 0.0)
    with threadpool_limits(1):
        for _ in range(ROUNDS):
            for name, model in models.items():
                start = time.process_time()
                model.learn(STEPS, reset_num_timesteps=False)
                seconds[name] += time.process_time() - start
    for name, total in seconds.items():
        print(f"{name:20} {ROUNDS * STEPS / total:6,.0f} steps a second")


if __name__ == "__main__":
    main()
