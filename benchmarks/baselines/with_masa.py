"""MASA's shielded PPO on one of its own worlds, with its own settings, to set beside `risk.shields ppo`.

It needs a Python with `pip install masa-safe-rl==0.3.6 jax==0.6.2 flax==0.10.7 optax==0.2.5`.
Run: python benchmarks/baselines/with_masa.py ColourBombGridWorld|MediaStreaming STEPS
"""

import importlib
import sys
import time

import jax
from masa.algorithms.on_policy.prob_shield_ppo import ProbShieldPPO
from masa.common.utils import make_env

# The module, the steps of an episode, the bound on risk, and the discount by which the reward is reported.
WORLDS = {
    "ColourBombGridWorld": ("colour_bomb_grid_world", 100, 0.05, 0.95),
    "MediaStreaming": ("media_streaming", 40, 0.04, 1.0),
}
EPISODES = 200


def main(name: str, steps: int) -> None:
    module, length, bound, discount = WORLDS[name]
    world = importlib.import_module(f"masa.envs.tabular.{module}")

    def make() -> object:
        constraint = {"cost_fn": world.cost_fn, "alpha": bound}
        return make_env(name, "PCTL", length, label_fn=world.label_fn, constraint_kwargs=constraint)

    policy = {"net_arch": [64, 64], "log_std_init": -1.0, "conditional_beta_network": True}
    agent = ProbShieldPPO(
        make(), eval_env=make(), init_safety_bound=bound, gamma=0.95, seed=0, policy_kwargs=policy
    )
    began = time.process_time()
    agent.train(num_frames=steps, eval_freq=0, log_freq=0)
    seconds, env, key = time.process_time() - began, agent._get_eval_env(), jax.random.PRNGKey(0)
    reward = breaches = 0
    for episode in range(EPISODES):
        observation, broken = env.reset(seed=episode)[0], False
        for step in range(length):
            key, draw = jax.random.split(key)  # It samples its actions, as in MASA's own evaluation.
            observation, gain, terminated, truncated, info = env.step(agent.act(draw, observation))
            reward, broken = reward + gain * discount**step, broken or world.cost_fn(info["labels"]) > 0
            if terminated or truncated:
                break
        breaches += broken
    print(
        f"| {name} | {steps:,} steps | {seconds:.0f} CPU s | "
        f"{reward / EPISODES:.3f} | {breaches / EPISODES:.1%} |"
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
