"""Puts the observation scaling of stable-baselines3's VecNormalize in front of a model."""

from __future__ import annotations

import os
import pickle
from dataclasses import replace
from typing import Any

import numpy as np

from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Layer, LoadedModel, Network
from repairrl.verify.readers.graph import AffineGraph, standardized
from repairrl.verify.readers.gzipped import read_unzipped


def normalized(model: LoadedModel, normalize: object) -> LoadedModel:
    """The model on raw observations. `normalize` is a VecNormalize, or the file that it was saved to."""
    normalizer = _normalizer(normalize)
    if not normalizer.norm_obs:
        return replace(model, lacks_statistics=False)
    statistics, inputs = normalizer.obs_rms, model.network.inputs
    if isinstance(statistics, dict) or statistics.mean.size != inputs:
        raise InputError(f"This VecNormalize is for other observations than the model's {inputs} inputs.")
    # Copies, since a VecNormalize in training goes on changing them.
    mean, variance = statistics.mean.ravel().copy(), statistics.var.ravel() + normalizer.epsilon
    limit, graph = float(normalizer.clip_obs), AffineGraph((inputs,))
    front = graph.network(graph.clip(standardized(graph.input, mean, variance), -limit, limit))

    def scale(points: Floats) -> Floats:
        scaled: Floats = normalizer.normalize_obs(points.reshape(-1, *statistics.mean.shape).astype("f"))
        return scaled.reshape(points.shape).astype(float)

    run, head = model.run, model.head
    return LoadedModel(
        _chained(front, model.network),
        run and (lambda point: run(scale(point))),
        head and replace(head, act=lambda points: head.act(scale(points))),
    )


def _normalizer(normalize: object) -> Any:
    require("stable_baselines3", "rl")
    from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

    found = normalize
    if isinstance(normalize, str | os.PathLike):
        content = read_unzipped(normalize)
        try:
            found = pickle.loads(content)
        except Exception as error:  # unpickling can raise anything
            raise InputError(f"{normalize}: not a file that VecNormalize.save wrote: {error}") from error
    elif isinstance(normalize, VecEnv):
        found = unwrap_vec_normalize(normalize) or normalize
    if type(found) is not VecNormalize:
        raise InputError(f"normalize must be a VecNormalize or its saved file, not a {type(found).__name__}.")
    return found


def _chained(front: Network, back: Network) -> Network:
    """`back` on the outputs of `front`. The two layers that meet become one, with both their roundings."""
    first, second = front.layers[-1], back.layers[0]
    assert first.rounding and second.rounding
    passed = second.sizes + second.rounding.weight
    rounding = Layer(
        passed @ first.rounding.weight + second.rounding.weight @ first.sizes,
        passed @ first.rounding.bias + second.rounding(np.abs(first.bias)),
    )
    merged = Layer(second.weight @ first.weight, second(first.bias), second.tanhs, rounding)
    return Network((*front.hidden, merged, *back.layers[1:]))
