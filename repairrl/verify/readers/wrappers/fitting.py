"""The stages that no wrapper holds: those of `predict`, and those that a saved model implies."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.verify.network import LoadedModel, Origin
from repairrl.verify.readers import observations
from repairrl.verify.readers.wrappers.composing import Front
from repairrl.verify.readers.wrappers.stages import Stage, stacking
from repairrl.verify.readers.wrappers.tracing import Traced, call


def fitting(model: LoadedModel) -> Stage:
    """From what the wrappers give to the model's inputs. As in `predict`, an image may need transposing."""
    origin, inputs = model.origin, model.network.inputs

    def fitted(part: Any, array: Any) -> Any:
        array = call(np.asarray, array)
        if not isinstance(part, spaces.Box | None) and array.dtype.kind == "f":
            raise InputError("The policy takes whole numbers, and its wrappers give it real ones.")
        if part is not None:
            wanted, may_turn = part.shape, observations.is_image(part)
        else:  # A flat network takes any shape.
            is_flat = len(_long_axes(origin.shape)) < 2
            wanted = origin.shape if not is_flat else array.shape if array.size == inputs else (inputs,)
            may_turn = array.dtype == np.uint8
        if may_turn and array.ndim == 3 and array.shape != wanted[-3:]:
            turned = array.transpose(2, 0, 1)
            array = turned if turned.shape == wanted[-3:] else array
        if array.size != np.prod(wanted) or _long_axes(array.shape) != _long_axes(wanted):
            raise InputError(
                f"The policy takes other observations than its environment gives: of shape {wanted}, "
                f"not {array.shape}."
            )
        return array.reshape(-1)

    def joined(value: Any) -> Any:
        if isinstance(value, dict | tuple) != isinstance(origin.space, spaces.Dict):
            raise InputError("The policy takes other observations than its environment gives.")
        if origin.space is None:
            return fitted(None, value)
        parts = observations.arrays_of(observations.mapped(fitted, origin.space, value))
        return call(np.concatenate, list(parts))

    return Stage("predict", joined, joined, only_casts=True)


def implied_stack(front: Front, model: LoadedModel) -> list[Stage]:
    """A model that takes several times what its normalizer gives had VecFrameStack around that."""
    frames, left = divmod(model.network.inputs, front.size)
    if frames < 2 or left:
        return []

    def axis(part: Any, stacked: Any = None) -> int:
        is_first = stacked is not None and stacked.shape[:1] != part.shape[:1] and len(part.shape) > 1
        return 0 if is_first else -1

    taken = [] if model.origin.space is None else [model.origin.space]
    return [stacking(front.space, frames, observations.mapped(axis, front.space, *taken))]


def finishing(origin: Origin, space: spaces.Box) -> list[Stage]:
    """What `predict` does to a continuous action, and an export leaves out."""
    squashed = origin.unfinished == "squashed"

    def traced(action: Traced) -> Traced:
        tensor = action.tape.graph.action(
            action.tensor.reshaped(-1), space.low, space.high, squashed=squashed
        )
        return action.tape.enter(tensor.reshaped(*space.shape), action.dtype)

    def real(action: Any) -> Any:
        if squashed:
            return space.low + (action + 1) / 2 * (space.high - space.low)
        return np.clip(action, space.low, space.high)

    return [Stage("predict", traced, real)] if origin.unfinished else []


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]
