"""Reads a `torch.nn.Sequential`, or the deterministic policy of a stable-baselines3 model or its file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Head, LoadedModel
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined, standardized

# Classes are matched exactly, here and for layers: a subclass may compute anything.
_ACTOR_CRITICS = (
    "stable_baselines3.common.policies.ActorCriticPolicy",
    "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy",
)
_DQN = "stable_baselines3.dqn.policies.DQNPolicy"


def read_torch(model: object) -> LoadedModel:
    """The outputs are Q-values for DQN, logits for discrete actions, and else the clipped mean action."""
    if isinstance(model, str | os.PathLike):
        policy, saw_normalized = _saved_policy(model)
        return replace(_policy(policy), lacks_statistics=saw_normalized)
    if isinstance(model, BaseAlgorithm):
        return replace(_policy(model.policy), lacks_statistics=model._last_original_obs is not None)
    if isinstance(model, BasePolicy):
        return _policy(model)
    if isinstance(model, nn.Module):
        return _sequential(model)
    raise InputError(
        f"Cannot verify a {type(model).__name__}. "
        "Give an ONNX file, a stable-baselines3 model or its .zip file, or a torch.nn.Sequential."
    )


def own_normalizer(model: object) -> object:
    """The VecNormalize around a stable-baselines3 model's environment, or None."""
    return model.get_vec_normalize_env() if isinstance(model, BaseAlgorithm) else None


def _saved_policy(path: StrPath) -> tuple[BasePolicy, bool]:
    """Also whether it was trained under VecNormalize: only then does a model keep an original observation."""
    try:
        with Path(path).open("rb") as file:
            data, weights, _ = load_from_zip_file(file, device="cpu")
        assert data is not None, "it has no data"
        settings = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
        policy = data["policy_class"](
            data["observation_space"], data["action_space"], lambda _: 0.0, **settings
        )
        policy.load_state_dict(weights["policy"])
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except Exception as error:  # unpickling can raise anything
        raise InputError(f"{path}: not a model that stable-baselines3 saved: {error}") from error
    return policy, data.get("_last_original_obs") is not None


def _sequential(module: nn.Module) -> LoadedModel:
    first = next((layer for layer in _layers(module) if isinstance(layer, nn.Linear)), None)
    if first is None:
        raise InputError("The network has no Linear layer.")
    graph = AffineGraph((first.in_features,))

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        return _array(module(torch.tensor(point[None]).to(first.weight))).ravel()

    return LoadedModel(graph.network(_apply(graph, graph.input, module)), run)


def _policy(policy: Any) -> LoadedModel:
    layers, observations, actions = _policy_layers(policy), policy.observation_space, policy.action_space
    graph = AffineGraph((int(np.prod(observations.shape)),))
    features, highest = _features(graph, observations, policy.normalize_images)
    output = _apply(graph, features, layers)
    if isinstance(actions, spaces.Box):
        output = graph.clip(output, actions.low.ravel(), actions.high.ravel())

    def observed(points: Floats) -> NDArray[Any]:
        return points.reshape(-1, *observations.shape).astype(np.float32 if highest is None else np.int64)

    def act(points: Floats) -> NDArray[Any]:
        return np.reshape(policy.predict(observed(points), deterministic=True)[0], (len(points), -1))

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        if isinstance(actions, spaces.Box):
            return np.ravel(act(point[None]))
        tensor = policy.obs_to_tensor(observed(point))[0]
        if hasattr(policy, "q_net"):
            return _array(policy.q_net(tensor)).ravel()
        return _array(
            layers(BasePolicy.extract_features(policy, tensor, policy.pi_features_extractor))
        ).ravel()

    if isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
        head = Head("largest", _counts(actions), act)
    else:
        head = Head("value" if isinstance(actions, spaces.Box) else "positive", (), act)
    if isinstance(actions, spaces.MultiBinary) and output.size > np.prod(actions.shape):
        head = Head("largest", (2,) * (output.size // 2), act)  # MaskablePPO has two logits for each bit
    return LoadedModel(graph.network(output), run, head, highest)


def _features(graph: AffineGraph, space: Any, scales_images: bool) -> tuple[Affine, tuple[float, ...] | None]:
    """What the first layer sees, and the highest value of each input if they are whole numbers."""
    if isinstance(space, spaces.Box):
        return (graph.input.scaled(1 / 255) if scales_images and is_image_space(space) else graph.input), None
    if isinstance(space, spaces.MultiBinary):
        return graph.input, (1,) * graph.input.size
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"Unsupported observation space {space}. Flatten it, and use MlpPolicy.")
    counts = _counts(space)
    hot = graph.one_hot(graph.input, max(counts))
    parts = [hot.taken(np.arange(count) + row * max(counts)) for row, count in enumerate(counts)]
    return joined(parts), tuple(count - 1 for count in counts)


def _counts(space: Any) -> tuple[int, ...]:
    if np.any(space.start):
        raise InputError(f"Unsupported space {space}: stable-baselines3 counts from 0.")
    return tuple(np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist())


def _policy_layers(policy: Any) -> nn.Module:
    """The layers from the flattened observation to the output."""
    kind = f"{type(policy).__module__}.{type(policy).__name__}"
    if kind == _DQN:
        extractor, layers = policy.q_net.features_extractor, nn.Sequential(policy.q_net.q_net)
    elif kind in _ACTOR_CRITICS:
        extractor = policy.pi_features_extractor
        layers = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
    else:
        raise InputError(
            f"Unsupported policy {type(policy).__name__}. Use MlpPolicy with PPO, MaskablePPO, A2C or DQN."
        )
    if policy.squash_output:
        raise InputError("Unsupported option squash_output. Export the policy to ONNX, and verify that.")
    if type(extractor) is not FlattenExtractor:
        raise InputError(f"Unsupported features extractor {type(extractor).__name__}.")
    for part in policy.modules():
        _refuse_hooks(part)
    return layers


def _linear(_: AffineGraph, tensor: Affine, layer: nn.Linear) -> Affine:
    if tensor.shape != (layer.in_features,):
        raise InputError(f"{layer} comes after a layer with {tensor.shape[0]} outputs.")
    if layer.weight.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{layer} computes in {layer.weight.dtype}. Convert the network with `.float()`.")
    tensor = tensor @ constant(_array(layer.weight).T)
    return tensor if layer.bias is None else tensor + constant(_array(layer.bias))


def _batch_norm(_: AffineGraph, tensor: Affine, layer: nn.BatchNorm1d) -> Affine:
    if layer.running_mean is None or layer.running_var is None or tensor.shape != (layer.num_features,):
        raise InputError(f"{layer} needs running statistics for the {tensor.shape[0]} values before it.")
    tensor = standardized(tensor, _array(layer.running_mean), _array(layer.running_var) + layer.eps)
    return tensor.scaled(_array(layer.weight)) + constant(_array(layer.bias)) if layer.affine else tensor


_LAYERS: dict[type[nn.Module], Callable[[AffineGraph, Affine, Any], Affine]] = {
    nn.Linear: _linear,
    nn.BatchNorm1d: _batch_norm,
    nn.ReLU: lambda graph, tensor, _: graph.relu(tensor),
    nn.Tanh: lambda graph, tensor, _: graph.tanh(tensor),
    nn.Sigmoid: lambda graph, tensor, _: graph.sigmoid(tensor),
    nn.LeakyReLU: lambda graph, tensor, layer: graph.leaky_relu(tensor, layer.negative_slope),
    **dict.fromkeys(
        (nn.Hardtanh, nn.ReLU6), lambda graph, tensor, layer: graph.clip(tensor, layer.min_val, layer.max_val)
    ),
    **dict.fromkeys((nn.Flatten, nn.Identity, nn.Dropout), lambda graph, tensor, layer: tensor),
}


def _refuse_hooks(module: nn.Module) -> None:
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        name = type(module).__name__
        raise InputError(f"This {name} has a forward hook, which the verifier cannot read. Remove it.")


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    name = type(module).__name__
    _refuse_hooks(module)
    if type(module) is nn.Sequential:
        for child in module:
            yield from _layers(child)
    elif type(module) in (nn.Dropout, nn.BatchNorm1d) and module.training:
        raise InputError(f"{name} acts otherwise in training mode. Call `.eval()` on the network first.")
    elif type(module) in _LAYERS:
        yield module
    else:
        known = ", ".join(kind.__name__ for kind in _LAYERS)
        raise InputError(f"Unsupported layer {name}. The verifier takes a Sequential of {known}.")


def _apply(graph: AffineGraph, tensor: Affine, module: nn.Module) -> Affine:
    for layer in _layers(module):
        tensor = _LAYERS[type(layer)](graph, tensor, layer)
    return tensor


def _array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
