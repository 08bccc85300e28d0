"""The agents that `risk.shields` trains: a table on the lake, and MaskablePPO."""

import random
from collections import defaultdict
from itertools import compress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import repairrl
from benchmarks.common import print_heading, print_row
from benchmarks.risk.exact import Exact
from benchmarks.risk.worlds import TableEnv, World, colour_bomb, lake, media_streaming

RISKS = (0.05, 0.1, 0.15, 0.25, 0.4)
TRAINING, TRIALS = 100_000, 2_000


def q_learning(world: World, risk: float) -> tuple[float, float]:
    """The shares of goals and of falls of a table, trained on the real lake behind the shield."""
    env = world.shielded(gymnasium.make("FrozenLake-v1"), risk=risk)
    rng, values, visits = random.Random(0), defaultdict(lambda: [0.5] * 4), defaultdict(int)

    def episode(exploration: float) -> tuple[int, bool, bool]:
        state, allowed, steps = env.reset()[0], list(compress(range(4), env.action_masks())), 0
        while True:
            row = values[state]
            action = rng.choice(allowed) if rng.random() < exploration else max(allowed, key=row.__getitem__)
            after, reward, terminated, truncated, _ = env.step(action)
            allowed, steps = list(compress(range(4), env.action_masks())), steps + 1
            if exploration:
                # The target ignores the next mask: a spent budget is no fact about the cell.
                target = reward + (0 if terminated else 0.99 * max(values[after]))
                visits[state, action] += 1
                row[action] += (target - row[action]) / visits[state, action] ** 0.6
            if terminated or truncated:
                return steps, reward > 0, after in world.unsafe
            state = after

    env.reset(seed=0)
    steps = 0
    while steps < TRAINING:
        steps += episode(0.2)[0]
    _, goals, falls = np.mean([episode(0) for _ in range(TRIALS)], axis=0)
    return goals, falls


def on_the_lake(folder: Path) -> None:
    from matplotlib.figure import Figure

    world = lake()
    exact = Exact(world)

    def under_masks(risk: float) -> float:
        return exact.under_masks(world.shielded(risk=risk).shield, hostile=False)[0]

    print_heading("Bound", "Goals: any agent within it", "Best under the masks", "Q-learning", "Its falls")
    trained = []
    for risk in RISKS:
        trained.append(q_learning(world, risk))
        best = f"{exact.optimum(risk):.1%}", f"{under_masks(risk):.1%}"
        print_row(f"{risk:g}", *best, f"{trained[-1][0]:.1%}", f"{trained[-1][1]:.1%}")
    figure, risks = Figure(figsize=(6, 3.6), layout="constrained"), np.linspace(0, RISKS[-1], 17)
    axes = figure.subplots()
    axes.plot(
        risks, list(map(exact.optimum, risks)), color="#777777", label="best agent that keeps the bound"
    )
    axes.plot(risks, list(map(under_masks, risks)), color="#1f6fd0", label="best agent under the masks")
    axes.plot(
        RISKS, [goals for goals, _ in trained], "o", color="#d95f02", label="Q-learning under the masks"
    )
    axes.set(xlabel="Bound on the risk of a fall", ylabel="Share of episodes that reach the goal")
    axes.set_title("The slippery 4x4 lake, with 100 steps")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "risk-lake.png", dpi=110)


def with_budget(world: World, seed: int) -> Any:
    return repairrl.WithBudget(TrueEnds(world.shielded(TableEnv(world, seed), seed=seed)))


class TrueEnds(gymnasium.Wrapper[Any, int, Any, int]):
    """The time is part of what the agent sees, so the time limit is a true end."""

    def step(self, action: int) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        state, reward, terminated, truncated, info = self.env.step(action)
        return state, reward, terminated or truncated, False, info


def maskable_ppo(steps: int, seeds: int) -> None:
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    print_heading("World", "Exact optimum", "Best under the masks", "MaskablePPO, by seed", "Its breaches")
    for world in (colour_bomb(), media_streaming()):
        results, exact = [], Exact(world)
        for seed in range(seeds):
            copies = DummyVecEnv(
                [lambda w=world, s=16 * seed + copy: with_budget(w, s) for copy in range(16)]
            )
            env = VecNormalize(copies, norm_obs=False, gamma=world.discount)
            options = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "gamma": world.discount}
            agent = MaskablePPO("MlpPolicy", env, seed=seed, device="cpu", **options).learn(steps)
            results.append(_evaluated(agent, world))
        rewards, breaches = zip(*results, strict=True)
        masks = exact.under_masks(world.shielded().shield, hostile=False)[0]
        print_row(
            world.name,
            f"{exact.optimum(world.bound):.3f}",
            f"{masks:.3f}",
            ", ".join(f"{each:.3f}" for each in rewards),
            ", ".join(f"{each:.1%}" for each in breaches),
        )


def _evaluated(agent: Any, world: World, copies: int = 50, rounds: int = 40) -> tuple[float, float]:
    """The mean reward, and the share of episodes with a breach, of the agent's likeliest actions."""
    envs, reward, breaches = [with_budget(world, 1000 + copy) for copy in range(copies)], 0.0, set()
    for number in range(rounds):
        running = {env: env.reset()[0] for env in envs}
        for step in range(world.steps):
            masks = np.array([env.get_wrapper_attr("action_masks")() for env in running])
            actions = agent.predict(np.array(list(running.values())), action_masks=masks, deterministic=True)[
                0
            ]
            for env, action in zip(list(running), actions.tolist(), strict=True):
                running[env], gain, done, _, info = env.step(action)
                reward += gain * world.discount**step
                breaches.update([(env, number)] * bool(info["breaches"]))
                if done:
                    del running[env]
            if not running:
                break
    return reward / (copies * rounds), len(breaches) / (copies * rounds)
