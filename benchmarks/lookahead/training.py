"""PPO behind a shield that looks ahead, beside PPO with no shield and the least penalty that tames it.

The penalty is the first of a ladder at which the final policies of all seeds together breach on under 1% of
the steps. Each finished run is kept in the output folder, so the command can be run again after an
interruption.
"""

import dataclasses
import json
import logging
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.lookahead.systems import SYSTEMS

_CHEETAH = SYSTEMS["HalfCheetah"]
# In so few steps the cheetah does not reach its usual limit, so it is given one that binds.
_SLOW = dataclasses.replace(
    _CHEETAH,
    lookahead=8,
    text=_CHEETAH.text.replace("3.2096", "1.0"),
    breaks=lambda _, info: info["x_velocity"] > 1.0,
)
TASKS = {
    "Pendulum": (
        SYSTEMS["Pendulum"],
        50_000,
        (3, 10, 30, 100),
        {"gamma": 0.9, "use_sde": True, "sde_sample_freq": 4},
    ),
    "InvertedPendulum": (SYSTEMS["InvertedPendulum"], 30_000, (1, 10, 100), {}),
    "HalfCheetah": (_SLOW, 50_000, (3, 10, 30, 100), {"gamma": 0.98, "policy_kwargs": {"log_std_init": -1}}),
}
_SETTINGS = {"n_steps": 1024, "batch_size": 128, "learning_rate": 1e-3, "device": "cpu"}
_TRIAL = 4000


class Judged(gymnasium.Wrapper):
    def __init__(self, env, breaks, penalty):
        super().__init__(env)
        self.breaks, self.penalty, self.breaches = breaks, penalty, 0

    def step(self, action):
        observation, reward, *ends, info = self.env.step(action)
        self.reward = float(reward)
        self.breaches += (broke := bool(self.breaks(observation, info)))
        return observation, reward - self.penalty * broke, *ends, info


def trained(task, penalty, seed, model):
    """With no penalty for breaches it is shielded, in the trial too, and pays 1 for an override."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    system, steps, _, settings = TASKS[task]
    judged = Judged(system.make(), system.breaks, penalty or 0)
    env = judged if penalty else system.shielded(judged, model=model, penalty=1.0)
    scaled = VecNormalize(DummyVecEnv([lambda: env]), gamma=settings.get("gamma", 0.99))
    agent = PPO("MlpPolicy", scaled, seed=seed, **_SETTINGS, **settings).learn(steps)
    found, judged.breaches, judged.penalty = {"training": judged.breaches}, 0, 0
    returns, count = [], 0
    while count < _TRIAL:
        (observation, _), total, ended = env.reset(seed=1000 + len(returns)), 0.0, False
        while not ended:
            action = agent.predict(scaled.normalize_obs(observation), deterministic=True)[0]
            observation, _, terminated, truncated, _ = env.step(action)
            total, count, ended = total + judged.reward, count + 1, terminated or truncated
        returns.append(total)
    return found | {"return": float(np.mean(returns)), "rate": judged.breaches / count}


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/lookahead"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("repairrl").setLevel(logging.ERROR)

    def runs(task, penalty, model=None):
        paths = [options.out / f"{task}-{penalty}-{seed}.json" for seed in options.seeds]
        for seed, path in zip(options.seeds, paths, strict=True):
            if not path.exists():
                path.write_text(json.dumps(trained(task, penalty, seed, model)))
        found = [json.loads(path.read_text()) for path in paths]
        return {key: np.mean([each[key] for each in found]) for key in found[0]}

    print_heading(
        "Task",
        "Steps",
        "Shielded: return",
        "Breaches in training",
        "Penalty",
        "Its return",
        "Breaches in training",
        "Afterwards",
    )
    for task in options.tasks:
        system, steps, ladder, _ = TASKS[task]
        penalty = next((each for each in ladder if runs(task, each)["rate"] < 0.01), ladder[-1])
        theirs, ours = runs(task, penalty), runs(task, None, system.model())
        print_row(
            task,
            f"{steps:,}",
            f"{ours['return']:,.0f}",
            f"{ours['training']:,.1f}",
            penalty,
            f"{theirs['return']:,.0f}",
            f"{theirs['training']:,.0f}",
            f"{theirs['rate']:.2%}",
        )


if __name__ == "__main__":
    main()
