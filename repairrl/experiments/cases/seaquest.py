"""The arms of the Seaquest experiment."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium
from gymnasium.wrappers import TransformReward

import repairrl
from repairrl.envs import seaquest as game
from repairrl.envs.variants import Variant
from repairrl.errors import UnrealizableError
from repairrl.experiments.cases.case import Arm, Case, Policy
from repairrl.experiments.recorder import Env
from repairrl.experiments.records import RunSettings

if TYPE_CHECKING:
    from repairrl.runtime import Shield

ARMS = (
    Arm("none", "PPO", "ppo"),
    Arm("naive", "PPO + Naive", "ppo"),
    Arm("static", "PPO + Static", "ppo", trains_as="adaptive"),
    Arm("repaired", "PPO + Repaired", "ppo"),
    Arm("adaptive", "PPO + Adaptive", "ppo"),
)
NAIVE_OXYGEN = 23

Region = tuple[tuple[bool, ...], ...]
"""Whether a state is winning, by depth and then by oxygen."""

_Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


@functools.cache
def shield(fastest_rate: int = 1) -> Shield:
    """The shield for oxygen that falls by 1 or by `fastest_rate`, with every lane that stays in range."""
    from repairrl.synthesis.shields import synthesize

    actions = [game.label_action(action) for action in range(len(game.ACTIONS))]
    rates = sorted({1, fastest_rate})

    def with_goals_to(depth: int) -> Shield:
        text = game.specification_text(rates=rates, deepest_goal=depth)
        return synthesize(repairrl.Specification.parse(text), actions, ranks=False)

    for lane in reversed(game.LANES):
        try:
            return with_goals_to(lane)
        except UnrealizableError:
            continue
    return with_goals_to(0)


@functools.cache
def winning_region(of: Shield) -> Region:
    return tuple(
        tuple(of.is_winning({"depth": depth, "oxygen": oxygen}) for oxygen in range(game.TANK + 1))
        for depth in range(game.MAX_DEPTH + 1)
    )


class _Referee(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts an episode's steps outside a region. It never touches an action."""

    def __init__(self, env: Env, region: Region) -> None:
        super().__init__(env)
        self._region = region

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._outside = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> _Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._outside += not self._region[info["labels"]["depth"]][info["labels"]["oxygen"]]
        info["outside_region"] = self._outside
        return observation, reward, terminated, truncated, info


class _NaiveShield(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The paper's rule of thumb: rise when the oxygen is low, whatever the depth."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self._low = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> _Step:
        executed = game.steer(action, "UP") if self._low else action
        observation, reward, terminated, truncated, info = self.env.step(executed)
        self._low = info["labels"]["oxygen"] <= NAIVE_OXYGEN and info["labels"]["depth"] > 0
        info["shield"] = {"overridden": bool(executed != action)}
        return observation, reward, terminated, truncated, info


def least_change(observation: Any, proposed: int, allowed: Sequence[int]) -> int:
    """Keep the agent's sideways move and fire, and hover in preference to rising."""
    choices = (game.steer(proposed, ""), game.steer(proposed, "UP"))
    return next((action for action in choices if action in allowed), allowed[0])


def _make_env(run: RunSettings, variant: Variant) -> Env:
    env: Env = game.SeaquestEnv(
        variant=variant,
        observation=run.observation,
        fault_level=run.fault_level,
        fault_rate=run.fault_rate,
        render_mode="rgb_array",
    )
    env = _Referee(env, winning_region(shield(run.fault_rate if variant == "deployment" else 1)))
    if run.arm == "none":
        return env
    if run.arm == "naive":
        return _NaiveShield(env)
    shielded: Env = repairrl.ShieldWrapper(
        env,
        shield(run.fault_rate if run.arm == "repaired" else 1),
        label_state=game.label_state,
        label_action=game.label_action,
        on_violation="repair" if run.arm == "adaptive" else "warn",
        replace=least_change,
        # With no safe action left, rising is the best hope.
        fallback=functools.partial(game.steer, vertical="UP"),
    )
    return shielded


def _shape_rewards(run: RunSettings, env: Env) -> Env:
    return TransformReward(env, lambda reward: min(float(reward), 1.0))


def _script(env: Env) -> Policy:
    """Dive and stay down."""
    return lambda observation: game.ACTIONS.index("DOWN")


CASE = Case("seaquest", ARMS, _make_env, _shape_rewards, _script)
