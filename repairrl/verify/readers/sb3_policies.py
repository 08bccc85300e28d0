"""Reads what `predict(..., deterministic=True)` computes for a policy of stable-baselines3."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from repairrl.errors import InputError
from repairrl.verify.network import Floats, Head, LoadedModel, Origin
from repairrl.verify.readers import observations
from repairrl.verify.readers.classes import is_a, overridden
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined
from repairrl.verify.readers.torch_layers import apply, as_array, layers_of, refuse_hooks

# Every method that `predict` may pass through, in an algorithm, a policy, its parts or its distribution.
_PREDICTING = (
    *("predict", "_predict", "__call__", "forward", "forward_actor", "obs_to_tensor", "extract_features"),
    *("get_distribution", "_get_action_dist_from_latent", "get_action_dist_params", "unscale_action"),
    *("squash_output", "proba_distribution", "actions_from_params", "get_actions", "mode"),
)


def read_policy(policy: Any) -> LoadedModel:
    """The inputs are the numbers of an observation of the policy's own space."""
    actor, extractor, layers = _actor(policy)
    space, actions = policy.observation_space, policy.action_space
    graph = AffineGraph((observations.size_of(space),))
    output = apply(graph, _features(graph, actor, extractor), layers)
    quantiles = getattr(actor, "n_quantiles", 1) if isinstance(actions, spaces.Discrete) else 1
    if quantiles > 1:
        output = constant(np.full(quantiles, 1 / quantiles)) @ output.reshaped(quantiles, -1).rounded(2)
    if isinstance(actions, spaces.Box):
        output = graph.action(output, actions.low, actions.high, squashed=policy.squash_output)

    def observed(points: Floats) -> Any:
        def typed(part: Any, array: Floats) -> NDArray[Any]:
            return array.astype(np.float32 if isinstance(part, spaces.Box) else np.int64)

        return observations.mapped(typed, space, observations.split(space, points))

    def act(points: Floats) -> NDArray[Any]:
        training = policy.training
        try:
            return np.reshape(policy.predict(observed(points), deterministic=True)[0], (len(points), -1))
        finally:
            policy.set_training_mode(training)

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        if isinstance(actions, spaces.Box):
            return np.ravel(act(point[None]))
        features = BaseModel.extract_features(actor, policy.obs_to_tensor(observed(point))[0], extractor)
        return np.asarray(as_array(layers(features)).reshape(quantiles, -1).mean(axis=0))

    if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        head = Head("largest", _counts(actions), act)
    else:
        head = Head("value" if isinstance(actions, spaces.Box) else "positive", (), act)
    if isinstance(actions, spaces.MultiBinary) and output.size > np.prod(actions.shape):
        head = Head("largest", (2,) * (output.size // 2), act)  # MaskablePPO has two logits for each bit
    origin = Origin(space, actions, takes_masks=is_a(policy, "MaskableActorCriticPolicy"))
    return LoadedModel(graph.network(output), run, head, observations.whole_numbers(space), origin)


def refuse_overrides(part: object) -> None:
    for method in overridden(part, _PREDICTING):
        raise InputError(f"{type(part).__name__} has its own {method}, which the verifier cannot read.")


def _actor(policy: Any) -> tuple[Any, Any, nn.Module]:
    """The part that prepares observations, its features extractor, and the layers from that to the output."""
    parts: list[Any]
    if is_a(policy, "ActorCriticPolicy", "MaskableActorCriticPolicy") and not hasattr(policy, "lstm_actor"):
        actor, extractor, parts = policy, policy.pi_features_extractor, [policy.mlp_extractor]
        _require(policy.mlp_extractor, "MlpExtractor")
        layers = [policy.mlp_extractor.policy_net, policy.action_net]
    elif is_a(policy, "DQNPolicy", "QRDQNPolicy"):
        name = "q_net" if is_a(policy, "DQNPolicy") else "quantile_net"
        actor = _require(getattr(policy, name), "QNetwork", "QuantileNetwork")
        extractor, parts, layers = actor.features_extractor, [], [getattr(actor, name)]
    elif is_a(policy, "SACPolicy", "TQCPolicy", "TD3Policy"):
        actor = _require(policy.actor, "Actor")
        extractor, parts = actor.features_extractor, []
        layers = [actor.mu] if is_a(policy, "TD3Policy") else [actor.latent_pi, actor.mu]
    else:
        raise InputError(
            f"Unsupported policy {type(policy).__name__}. The verifier takes MlpPolicy and MultiInputPolicy "
            "of PPO, MaskablePPO, TRPO, A2C, DQN, QRDQN, SAC, TQC, TD3 and DDPG."
        )
    if not is_a(extractor, "FlattenExtractor", "CombinedExtractor") or overridden(extractor, _PREDICTING):
        raise InputError(f"Unsupported features extractor {type(extractor).__name__}.")
    if (distribution := getattr(actor, "action_dist", None)) is not None:
        parts.append(distribution)
        if is_a(distribution, "SquashedDiagGaussianDistribution") or getattr(distribution, "bijector", None):
            layers.append(nn.Tanh())
    for part in (policy, actor, *parts):
        refuse_overrides(part)
    for part in (policy, actor, *extractor.modules(), *parts):
        if isinstance(part, nn.Module):
            refuse_hooks(part)
    return actor, extractor, nn.Sequential(*layers)


def _require(part: Any, *names: str) -> Any:
    if not is_a(part, *names):
        raise InputError(f"Unsupported part of a policy, {type(part).__name__}.")
    return part


def _features(graph: AffineGraph, actor: Any, extractor: Any) -> Affine:
    """What the first layer sees. The extractor decides the order of a Dict's parts."""
    space = actor.observation_space
    places = observations.split(space, np.arange(graph.input.size))
    if isinstance(space, spaces.Dict) and is_a(extractor, "CombinedExtractor"):
        parts = [(space[key], places[key], layers) for key, layers in extractor.extractors.items()]
    elif isinstance(space, spaces.Dict | spaces.Tuple) or not is_a(extractor, "FlattenExtractor"):
        raise InputError(f"Unsupported features extractor {type(extractor).__name__} for {space}.")
    else:
        parts = [(space, places, extractor.flatten)]
    for _, _, layers in parts:
        if type(layers) is not nn.Flatten and any(type(each) is not nn.Flatten for each in layers_of(layers)):
            raise InputError(f"Unsupported features extractor {type(layers).__name__}.")
    return joined([_prepared(graph, graph.input.taken(np.ravel(at)), part, actor) for part, at, _ in parts])


def _prepared(graph: AffineGraph, tensor: Affine, space: Any, actor: Any) -> Affine:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return tensor.scaled(1 / 255) if actor.normalize_images and is_image_space(space) else tensor
    return graph.one_hots(tensor, _counts(space))


def _counts(space: Any) -> tuple[int, ...]:
    if np.any(space.start):
        raise InputError(
            f"Unsupported space {space}: stable-baselines3 ignores its start, and counts from 0."
        )
    return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())
