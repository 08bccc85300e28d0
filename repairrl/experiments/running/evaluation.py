"""Plays whole episodes with an agent that no longer learns."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from repairrl.envs.variants import Variant
from repairrl.experiments.cases.case import Agent, Arm, Policy, get_case
from repairrl.experiments.recorder import Env, EpisodeLog, RecordEpisodes
from repairrl.experiments.records import RunRecord, RunSettings

if TYPE_CHECKING:
    from repairrl.repair.result import Report
    from repairrl.runtime import Shield


@dataclass(frozen=True)
class Evaluation:
    """`shield` is the one in force at the end, if the arm has a synthesised one."""

    record: RunRecord
    repairs: tuple[Report, ...]
    shield: Shield | None


def evaluate(
    run: RunSettings,
    agent: Agent,
    episodes: int,
    variant: Variant = "deployment",
    on_step: Callable[[Env, EpisodeLog], None] | None = None,
) -> Evaluation:
    """Every arm meets the same episodes for a seed, and none of them is a training episode."""
    started = time.process_time()
    log = EpisodeLog()
    env = RecordEpisodes(get_case(run.case).make_env(run, variant), log)
    for seed in np.random.SeedSequence(run.seed, spawn_key=[1]).generate_state(episodes).tolist():
        observation, _ = env.reset(seed=seed)
        env.action_space.seed(seed + 1)
        policy = agent(env)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            if on_step:
                on_step(env, log)
    shield = env.get_wrapper_attr("shield") if env.has_wrapper_attr("shield") else None
    repairs = tuple(env.get_wrapper_attr("repairs")) if shield else ()
    record = RunRecord(
        run=run,
        episodes=tuple(log.episodes),
        steps=log.steps,
        seconds=time.process_time() - started,
        repairs=tuple(repair.to_json() for repair in repairs),
    )
    env.close()
    return Evaluation(record, repairs, shield)


def random_agent(env: Env) -> Policy:
    return lambda observation: env.action_space.sample()


def trained_agent(model: Any, arm: Arm, seed: int) -> Agent:
    """As in the paper, DQN still explores with epsilon 0.05 and PPO samples, unless the arm is greedy."""
    model.set_random_seed(seed)

    # Minepump shows a few thousand observations over and over, and asking the network is the slow part.
    choices: dict[bytes, int] = {}

    def masked(env: Env, observation: Any) -> int:
        mask = env.get_wrapper_attr("action_masks")()
        key = observation.tobytes() + mask.tobytes()
        if key not in choices or not arm.greedy:
            choices[key] = int(model.predict(observation, deterministic=arm.greedy, action_masks=mask)[0])
        return choices[key]

    def unmasked(env: Env, observation: Any) -> int:
        return int(model.predict(observation, deterministic=arm.greedy)[0])

    return lambda env: functools.partial(masked if arm.algorithm == "masked-ppo" else unmasked, env)
