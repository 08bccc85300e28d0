"""What a saved model gives away about the wrappers that it was trained in. It keeps none of them."""

from __future__ import annotations

import contextlib
import gc
import math
import os
import pickle
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl._support.files import read_bytes
from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Origin
from repairrl.verify.readers import observations
from repairrl.verify.readers.classes import is_a
from repairrl.verify.readers.wrappers.copies import layers_of_copies

NORMALIZERS = ("VecNormalize", "NormalizeObservation")
# How seldom normalised observations may look as raw as a model's do, if it is to be accepted. An on-policy
# model keeps an original observation only under VecNormalize, so it needs the stronger evidence.
ON_POLICY_CHANCE, OFF_POLICY_CHANCE = 0.003, 0.01
# VecNormalize shrinks a number that never varies to at most this share of itself.
_SHRUNK = 0.0101


def normalizer_of(normalize: object) -> Any:
    """The wrapper that holds the statistics, from its saved file or from any wrapper around it."""
    found: Any = normalize
    if isinstance(normalize, str | os.PathLike):
        require("stable_baselines3", "rl")
        content = read_bytes(normalize)
        try:
            found = pickle.loads(content)
        except Exception as error:  # unpickling can raise anything
            raise InputError(f"{normalize}: not a file that VecNormalize.save wrote: {error}") from error
        if is_a(found, "VecNormalize"):
            found.training = False  # A file's statistics stay. The conditions say how it must be run.
    while not is_a(found, *NORMALIZERS):
        if not is_a(found, "Wrapper", "VecEnvWrapper"):
            raise InputError(
                "normalize must be a VecNormalize, its saved file or a NormalizeObservation, "
                f"not a {type(normalize).__name__}."
            )
        found = found.env if is_a(found, "Wrapper") else found.venv
    return found


def check_unnormalized(origin: Origin, *, has_env: bool) -> None:
    """Refuse a model that is given no statistics, but seems to have been trained with some."""
    remedy = (
        "Give the file that VecNormalize.save wrote, with normalize= or --normalize. If the observations "
        "were not normalised, pass bare=True or --bare."
    )
    is_suspect = (
        origin.original is not None and not (origin.off_policy and has_env) and _may_be_scaled(origin)
    )
    if is_suspect and _chance(origin) > (OFF_POLICY_CHANCE if origin.off_policy else ON_POLICY_CHANCE):
        was = "may have been" if origin.off_policy else "was"
        raise InputError(f"This model {was} trained under VecNormalize, whose statistics it lacks. {remedy}")
    space = origin.space
    is_candidate = origin.is_whole_model and not has_env and isinstance(space, spaces.Box)
    if is_candidate and space.dtype == np.float32 and np.isinf(observations.bounds(space)).all():
        raise InputError(
            "This model's observations are unbounded, as NormalizeObservation makes them, and it has no "
            "environment. Give that with env= or --env. If it had no such wrapper, pass bare=True or --bare."
        )


def check_lone_policy(policy: Any, origin: Origin) -> None:
    """Refuse a `model.policy` that is given no statistics, but shows that it needs some.

    It does not refer to its model, so that is looked for among the live objects. The model's wrappers are not
    applied, since `observe` may have them written out.
    """
    from stable_baselines3.common.base_class import BaseAlgorithm

    models = [each for each in gc.get_objects() if BaseAlgorithm in type(each).__mro__]
    layers = []
    for model in (each for each in models if vars(each).get("policy") is policy):
        with contextlib.suppress(InputError):  # It has no environment, or none that can be read.
            layers += layers_of_copies(model.env)[0]
    for layer in layers:
        if is_a(layer, *NORMALIZERS) and vars(layer).get("norm_obs", True):
            raise InputError(
                f"This policy's model runs under {type(layer).__name__}, which the policy does not hold. "
                "Pass the model itself, or env=model.env. If observe is already normalised, pass bare=True."
            )
    check_unnormalized(replace(origin, is_whole_model=True), has_env=bool(layers))


def rows_of(space: spaces.Space[Any], batch: Any) -> Floats:
    """The numbers of each observation in a batch."""
    arrays = observations.mapped(lambda _, array: np.reshape(array, (len(array), -1)), space, batch)
    return np.hstack([*observations.arrays_of(arrays)], dtype=float)


def _may_be_scaled(origin: Origin) -> bool:
    """VecNormalize takes a Box, and gives float32 that are not all whole numbers."""
    parts = observations.parts_of(origin.space)
    if origin.last is None:
        return any(isinstance(part, spaces.Box) and not observations.is_image(part) for part in parts)
    last = rows_of(origin.space, origin.last)
    is_whole = not (last % 1).any() and (last.any() or all(part.dtype.kind != "f" for part in parts))
    return not is_whole and (len(parts) > 1 or bool((last.astype("f") == last).all()))


def _chance(origin: Origin) -> float:
    """How likely standardised numbers are to look as raw as the model's last observations do.

    A model does not record whether they were scaled. If not, they are near to its original observations, or
    hold the cosine and sine of an angle. If so, they are about standard normal. Fisher's method joins the
    evidence of the numbers.
    """
    space = origin.space
    if origin.last is None or isinstance(origin.original, dict) != isinstance(space, spaces.Dict):
        return 1.0
    stacked, raw = rows_of(space, origin.last), rows_of(space, origin.original)
    last = rows_of(space, observations.mapped(_newest, space, origin.last, origin.original))
    low, high = observations.bounds(space)
    if last.shape != raw.shape or (stacked.shape == raw.shape and ((last < low) | (last > high)).any()):
        return 1.0
    pairs = np.abs([last[:, :-1], last[:, 1:]])
    on_circle = (np.abs(np.hypot(*pairs) - 1) < 2e-7) & (pairs.min(axis=0) > 1e-3)
    if ((last == raw).all() and last.any()) or on_circle.all(axis=0).any():
        return 0.0
    telling = (np.abs(last) > _SHRUNK * np.abs(raw)) & (last != raw) & (last % 1 != 0)
    # After very few steps VecNormalize gives only small numbers, which are near to any small raw ones.
    normal, surprise = NormalDist(0, min(1, 2 * np.abs(last).max()) or 1), 0.0
    for size, gap in zip(np.abs(raw)[telling], np.abs(last - raw)[telling], strict=True):
        near = normal.cdf(gap - size) - normal.cdf(-gap - size)
        # Off policy, a scaled number would be made from that very raw one, and so be near it more often.
        surprise -= math.log(max(near, min(1, gap / max(1, size)) * origin.off_policy, 1e-300))
    terms = (k * math.log(surprise) - surprise - math.lgamma(k + 1) for k in range(telling.sum()))
    return sum(map(math.exp, terms)) if surprise > 0 else 1.0


def _newest(_: object, stacked: Any, frame: Any) -> Any:
    if np.ndim(stacked) != np.ndim(frame):
        return stacked
    return stacked[tuple(slice(-size, None) for size in np.shape(frame))]
