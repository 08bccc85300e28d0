"""Reads a `torch.nn.Sequential`, or the deterministic policy of a stable-baselines3 model or its file."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from torch import nn

from repairrl._support.files import StrPath, read_bytes
from repairrl.errors import InputError
from repairrl.verify.network import Floats, LoadedModel
from repairrl.verify.readers.graph import AffineGraph
from repairrl.verify.readers.sb3_policies import read_policy, refuse_overrides
from repairrl.verify.readers.torch_layers import apply, as_array, layers_of


def read_torch(model: object) -> LoadedModel:
    """The outputs are Q-values or logits for discrete actions, and else the action that `predict` gives."""
    if isinstance(model, str | os.PathLike):
        return _whole_model(*_saved_policy(model))
    if isinstance(model, BaseAlgorithm):
        refuse_overrides(model)
        return _whole_model(model.policy, vars(model))
    if isinstance(model, BasePolicy):
        return read_policy(model)
    if isinstance(model, nn.Module):
        return _sequential(model)
    raise InputError(
        f"Cannot verify a {type(model).__name__}. "
        "Give an ONNX file, a stable-baselines3 model or its .zip file, or a torch.nn.Sequential."
    )


def _whole_model(policy: BasePolicy, attributes: Mapping[str, Any]) -> LoadedModel:
    loaded = read_policy(policy)
    origin = replace(
        loaded.origin,
        is_whole_model=True,
        env=attributes.get("env"),
        last=attributes.get("_last_obs"),
        original=attributes.get("_last_original_obs"),
        off_policy="learning_starts" in attributes,
    )
    return replace(loaded, origin=origin)


def _saved_policy(path: StrPath) -> tuple[BasePolicy, dict[str, Any]]:
    """Also the attributes of the model."""
    file = io.BytesIO(read_bytes(path))
    try:
        data, weights, _ = load_from_zip_file(file, device="cpu")
        assert data is not None, "it has no data"
        settings = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
        with torch.random.fork_rng(devices=()):  # A new policy draws its first weights.
            policy = data["policy_class"](
                data["observation_space"], data["action_space"], lambda _: 0.0, **settings
            )
        policy.load_state_dict(weights["policy"])
    except Exception as error:  # unpickling can raise anything
        raise InputError(f"{path}: not a model that stable-baselines3 saved: {error}") from error
    return policy, data


def _sequential(module: nn.Module) -> LoadedModel:
    first = next((layer for layer in layers_of(module) if isinstance(layer, nn.Linear)), None)
    if first is None:
        raise InputError("The network has no Linear layer.")
    graph = AffineGraph((first.in_features,))

    @torch.no_grad()
    def run(point: Floats) -> Floats:
        return as_array(module(torch.tensor(point[None]).to(first.weight))).ravel()

    return LoadedModel(graph.network(apply(graph, graph.input, module)), run)
