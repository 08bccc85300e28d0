"""Train PPO on CartPole under a speed limit, then deploy it on a cart with a stronger motor.

The motor breaks two assumptions. The shield repairs each on the step that shows it, and keeps a journal.

Run: python examples/cartpole_drift.py [--timesteps N] [--out DIR]
"""

import argparse
import math
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import repairrl

SPECIFICATION = Path(__file__).with_name("cartpole.spectra")


def label_state(obs: Any, info: dict[str, Any]) -> dict[str, int]:
    return {"speed": 20 + math.floor(obs[1] * 10)}


def label_action(action: int) -> dict[str, str]:
    return {"push": "RIGHT" if action else "LEFT"}


def train(timesteps: int, out: Path) -> PPO:
    envs = repairrl.ShieldVecEnv(
        make_vec_env("CartPole-v1", n_envs=8),
        SPECIFICATION,
        label_state=label_state,
        label_action=label_action,
        on_violation="raise",
    )
    logs = str(out / "tensorboard")
    model = PPO(
        "MlpPolicy", envs, n_steps=128, learning_rate=1e-3, seed=0, device="cpu", tensorboard_log=logs
    )
    return model.learn(timesteps, callback=repairrl.ShieldCallback())


def deploy(model: PPO, out: Path) -> None:
    cart = gymnasium.make("CartPole-v1")
    cart.set_wrapper_attr("force_mag", 15.0)  # It was 10 in training.
    env = repairrl.ShieldWrapper(
        cart, SPECIFICATION, label_state=label_state, label_action=label_action, journal=out / "journal"
    )
    fastest, steps, overrides = 0.0, 0, 0
    for episode in range(10):
        obs, info = env.reset(seed=episode)
        done = False
        while not done:
            action, _ = model.predict(obs, deterministic=True)
            obs, _, terminated, truncated, info = env.step(action)
            fastest, steps = max(fastest, abs(obs[1])), steps + 1
            overrides += info["shield"]["overridden"]
            done = terminated or truncated
    env.close()
    for repair in env.repairs:
        print(repair.explain())
    print(f"{len(env.repairs)} repairs, {overrides} overrides in {steps} steps, top speed {fastest:.2f} m/s.")
    print(f"The whole story: repairrl history {out / 'journal'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timesteps", type=int, default=16_384)
    parser.add_argument("--out", type=Path, default=Path("runs/cartpole"))
    arguments = parser.parse_args()
    deploy(train(arguments.timesteps, arguments.out), arguments.out)
