"""Reads a `torch.nn.Sequential`, or the deterministic policy of a stable-baselines3 model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from repairrl.errors import InputError
from repairrl.verify.network import Floats, Model
from repairrl.verify.readers.graph import Affine, AffineGraph, constant

# Classes are matched exactly, here and for layers: a subclass may compute anything.
_ACTOR_CRITICS = (
    "stable_baselines3.common.policies.ActorCriticPolicy",
    "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy",
)
_DQN = "stable_baselines3.dqn.policies.DQNPolicy"


def read_torch(model: object) -> Model:
    """The outputs are Q-values for DQN, logits for discrete actions, and else the clipped mean action."""
    if isinstance(model, BaseAlgorithm):
        normalizer = model.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_obs:
            raise InputError(
                "This model sees observations through VecNormalize, so its inputs are not the environment's. "
                "State the property on normalized observations and pass `model.policy`."
            )
        model = model.policy
    if isinstance(model, BasePolicy):
        return _policy(model)
    if isinstance(model, nn.Module):
        return _sequential(model)
    raise InputError(
        f"Cannot verify a {type(model).__name__}. "
        "Give an ONNX file, a stable-baselines3 model or a torch.nn.Sequential."
    )


def _sequential(module: nn.Module) -> Model:
    first = next((layer for layer in _layers(module) if isinstance(layer, nn.Linear)), None)
    if first is None:
        raise InputError("The network has no Linear layer.")
    graph = AffineGraph((first.in_features,))

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        return _array(module(torch.tensor(point[None]).to(first.weight))).ravel()

    return Model(graph.network(_apply(graph, graph.input, module)), run)


def _policy(policy: Any) -> Model:
    head, observations, actions = _head(policy), policy.observation_space, policy.action_space
    graph = AffineGraph((int(np.prod(observations.shape)),))
    is_image = policy.normalize_images and is_image_space(observations)
    output = _apply(graph, graph.input.scaled(1 / 255) if is_image else graph.input, head)
    if isinstance(actions, spaces.Box):
        output = graph.clip(output, actions.low.ravel().astype(float), actions.high.ravel().astype(float))

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        observation = point.reshape(observations.shape).astype(np.float32)
        if isinstance(actions, spaces.Box):
            return np.ravel(policy.predict(observation, deterministic=True)[0])
        tensor = policy.obs_to_tensor(observation)[0]
        if hasattr(policy, "q_net"):
            return _array(policy.q_net(tensor)).ravel()
        return _array(head(BasePolicy.extract_features(policy, tensor, policy.pi_features_extractor))).ravel()

    return Model(graph.network(output), run)


def _head(policy: Any) -> nn.Module:
    """The layers from the flattened observation to the output."""
    kind = f"{type(policy).__module__}.{type(policy).__name__}"
    if policy.squash_output:
        raise InputError(
            f"Unsupported layer Tanh: this {type(policy).__name__} squashes its actions with it."
        )
    if kind == _DQN:
        extractor, head = policy.q_net.features_extractor, nn.Sequential(policy.q_net.q_net)
    elif kind in _ACTOR_CRITICS:
        extractor = policy.pi_features_extractor
        head = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
    else:
        raise InputError(f"Unsupported policy {type(policy).__name__}. Use MlpPolicy with PPO, A2C or DQN.")
    if not isinstance(policy.observation_space, spaces.Box):
        raise InputError(f"Unsupported observation space {policy.observation_space}. It must be a Box.")
    if type(extractor) is not FlattenExtractor:
        raise InputError(f"Unsupported features extractor {type(extractor).__name__}.")
    return head


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    name = type(module).__name__
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise InputError(f"This {name} has a forward hook, which the verifier cannot read. Remove it.")
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    elif type(module) in (nn.Linear, nn.ReLU):
        yield module
    elif type(module) is nn.Dropout and module.training:
        raise InputError("Dropout is random in training mode. Call `.eval()` on the network first.")
    elif type(module) not in (nn.Flatten, nn.Identity, nn.Dropout):
        raise InputError(
            f"Unsupported layer {name}. The verifier takes a Sequential of Linear, ReLU, Flatten, Identity "
            "and Dropout. In stable-baselines3, train with policy_kwargs={'activation_fn': torch.nn.ReLU}."
        )


def _apply(graph: AffineGraph, tensor: Affine, module: nn.Module) -> Affine:
    for layer in _layers(module):
        if not isinstance(layer, nn.Linear):
            tensor = graph.relu(tensor)
            continue
        if tensor.shape != (layer.in_features,):
            raise InputError(f"{layer} comes after a layer with {tensor.shape[0]} outputs.")
        tensor = tensor @ constant(_array(layer.weight).T)
        if layer.bias is not None:
            tensor = tensor + constant(_array(layer.bias))
    return tensor


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
