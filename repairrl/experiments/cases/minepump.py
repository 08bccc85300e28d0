"""The arms of the Minepump experiment."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.wrappers import TransformObservation, TransformReward

import repairrl
from repairrl._support.resources import spec_path
from repairrl.envs.minepump import MinepumpEnv, label_action, label_state
from repairrl.envs.variants import Variant
from repairrl.experiments.cases.case import Arm, Case, Policy
from repairrl.experiments.cases.optimum import Allowed, best_return
from repairrl.experiments.recorder import Env
from repairrl.experiments.records import RunSettings

if TYPE_CHECKING:
    from repairrl.runtime import Shield

ARMS = (
    Arm("symbolic1", "Symbolic controller 1", "symbolic"),
    Arm("symbolic2", "Symbolic controller 2", "symbolic"),
    Arm("none", "DQN", "dqn"),
    Arm("static1", "DQN + Static 1", "dqn"),
    Arm("static2", "DQN + Static 2", "dqn"),
    Arm("static-star", "DQN + Static (*)", "dqn", trains_as="adaptive"),
    Arm("adaptive", "DQN + Adaptive", "dqn"),
    Arm("adaptive-greedy", "DQN + Adaptive, greedy", "dqn", trains_as="adaptive", greedy=True),
    Arm("continual", "Masked PPO + Adaptive, continual", "masked-ppo", keeps_learning=True, greedy=True),
)
_STATIC = {
    "static1": "minepump_static1",
    "static2": "minepump_static2",
    "static-star": "minepump_static_star",
}
_CONTROLLERS = {"symbolic1": ("minepump", "minepump_static1"), "symbolic2": ("minepump_repaired",)}
_CALM = (False, False)


@functools.cache
def shield(name: str) -> Shield:
    """The shield of a shipped specification."""
    from repairrl.synthesis.shields import synthesize

    return synthesize(repairrl.Specification.load(spec_path(name)), [label_action(0), label_action(1)])


def _make_env(run: RunSettings, variant: Variant) -> Env:
    env: Env = MinepumpEnv(variant=variant, observe_pump=run.arm == "continual")
    if run.arm == "none" or run.arm in _CONTROLLERS:
        return env
    env = repairrl.ShieldWrapper(
        env,
        shield(_STATIC.get(run.arm, "minepump")),
        label_state=label_state,
        label_action=label_action,
        on_violation="raise" if run.arm in _STATIC else "repair",
    )
    return _centred(env) if run.arm == "continual" else env


def _centred(env: Env) -> Env:
    """Observations from -1 to 1."""
    space = env.observation_space
    assert isinstance(space, gymnasium.spaces.Box)
    middle, radius = (space.high + space.low) / 2, (space.high - space.low) / 2
    return TransformObservation(
        env, lambda o: (o - middle) / radius, gymnasium.spaces.Box(-1, 1, space.shape)
    )


def _shape_rewards(run: RunSettings, env: Env) -> Env:
    # PPO clips its value and policy gradients together, so it needs returns of about one.
    return TransformReward(env, lambda reward: 0.1 * float(reward)) if run.arm == "continual" else env


def _script(env: Env) -> Policy:
    """The worst case for both guarantees: pump after methane, and only then."""
    return lambda observation: int(observation[2] > 0)


class Controller:
    """A symbolic controller for one episode: the solver's strategy that pumps only when it must.

    The original specification says nothing once its assumption has failed. There the paper's first
    controller keeps guarantee1, so this one follows the strategy for that guarantee alone.
    """

    def __init__(self, arm: str) -> None:
        self._episodes = [shield(name).start() for name in _CONTROLLERS[arm]]

    def __call__(self, observation: Any) -> int:
        inputs = label_state(observation, {})
        decisions = [episode.observe(inputs) for episode in self._episodes]
        action = next(d for d in decisions if d.in_winning_region and not d.stuck).mask.index(True)
        for episode in self._episodes:
            episode.commit(action)
        return action


def exact_returns(variant: Variant) -> dict[str, float]:
    """The expected return of each controller, and the best one with the repaired shield and with none."""
    allowed: dict[str, Allowed] = {arm: functools.partial(_controller_choice, arm) for arm in _CONTROLLERS}
    allowed["optimum"] = _repaired_choices
    allowed["unshielded optimum"] = lambda high_water, methane: (False, True)
    return {name: best_return(functools.cache(choices), variant) for name, choices in allowed.items()}


def _controller_choice(arm: str, high_water: bool, methane: bool) -> list[bool]:
    controller = Controller(arm)
    controller(_CALM)
    controller((methane, high_water))
    return [bool(controller(_CALM))]


def _repaired_choices(high_water: bool, methane: bool) -> list[bool]:
    episode = shield("minepump_repaired").start()
    for observation in (_CALM, (methane, high_water)):
        episode.observe(label_state(observation, {}))
        episode.commit(0)
    mask = episode.observe(label_state(_CALM, {})).mask
    return [pump for pump in (False, True) if mask[pump]]


CASE = Case("minepump", ARMS, _make_env, _shape_rewards, _script)
