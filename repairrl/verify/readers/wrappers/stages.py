"""What one wrapper does to observations and to actions.

A *layer* is a wrapper, a batch of copies, or the environment itself. Library classes are known from their
source. A wrapper's `observation` and `action` are traced, whoever wrote them.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from repairrl.errors import InputError
from repairrl.verify.readers import observations
from repairrl.verify.readers.classes import is_a, library_name, overridden
from repairrl.verify.readers.graph import standardized
from repairrl.verify.readers.wrappers.constants import Constants
from repairrl.verify.readers.wrappers.passing import passes_on
from repairrl.verify.readers.wrappers.sealed import sealed_method
from repairrl.verify.readers.wrappers.tracing import Traced, Unreadable, call

SHIELDS = ("ShieldWrapper", "ShieldVecEnv")
# The `step` and `reset` of these classes change neither observations nor actions.
_PASSING = {
    *("Wrapper", "RewardWrapper", "TimeLimit", "Autoreset", "PassiveEnvChecker", "OrderEnforcing", "Monitor"),
    *("RecordEpisodeStatistics", "NormalizeReward", "RenderCollection", "RecordVideo", "HumanRendering"),
    *("VecEnv", "VecEnvWrapper", "VecMonitor", "VecCheckNan", "VecVideoRecorder", *SHIELDS),
}
# These repeat actions, and give an observation as it is.
_REPEATING = ("StickyAction", "RepeatAction", "StickyActionEnv")
_BATCHES = ("DummyVecEnv", "SubprocVecEnv")
_HELPERS = ("normalize_obs", "_normalize_obs", "transpose_observations", "transpose_image")
_STATISTICS = ("obs_rms", "update_running_mean", "training", "norm_obs")
_REMEDY = "To verify the policy on what it is given itself, pass bare=True or --bare."


@dataclass(frozen=True)
class Stage:
    """One change of a value. `traced` takes unknown arrays, and `real` runs the user's own wrapper.

    A stage with `frames` takes a list of that many, oldest first. Where an episode has had fewer, the others
    are `padding`, or with None its first observation. One that `only_casts` matters only after another.
    """

    name: str
    traced: Callable[[Any], Any]
    real: Callable[[Any], Any]
    frames: int = 0
    padding: Any = None
    only_casts: bool = False


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in a wrapper's code into a refusal by its name."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code can raise anything
        cause = str(error) if isinstance(error, Unreadable) else f"cannot be traced ({error})"
        raise InputError(f"Unsupported wrapper {name}: it {cause}. {_REMEDY}") from error


def observation_stage(layer: Any, constants: Constants) -> Stage | None:
    """None if the layer leaves observations alone."""
    if is_a(layer, *_REPEATING) and not overridden(layer, ("step", "reset")):
        return None
    with reading(name := type(layer).__name__):
        kind = _kind(layer)
        if kind in (None, "ActionWrapper"):
            return None
        for attribute in _STATISTICS if is_a(layer, "NormalizeObservation", "VecNormalize") else ():
            constants.read(layer, attribute, None, f"its {attribute}")
        if kind == "ObservationWrapper" and is_a(layer, "NormalizeObservation"):
            return normalizing(layer)
        if kind == "ObservationWrapper":
            return Stage(name, sealed_method(layer, "observation", constants), layer.observation)
        return _LIBRARY_STAGES[kind or ""](layer)


def action_stage(layer: Any, constants: Constants) -> Stage | None:
    """None if the layer leaves actions alone."""
    with reading(name := type(layer).__name__):
        if _kind(layer) != "ActionWrapper":
            return None
        return Stage(name, sealed_method(layer, "action", constants), layer.action)


def normalizing(layer: Any) -> Stage | None:
    """The stage of a VecNormalize or a NormalizeObservation, with its statistics as they stand."""
    name = type(layer).__name__
    if own := overridden(layer, ["observation", *_HELPERS]):
        raise Unreadable(f"has its own {own[0]}")
    if isinstance(layer, gymnasium.Wrapper) and layer.update_running_mean:  # type: ignore[attr-defined]
        raise InputError(
            f"{name} changes its statistics with every observation, so no proof would last for a step. "
            "Set its update_running_mean to False."
        )
    is_vector = is_a(layer, "VecNormalize")
    if is_vector and not layer.norm_obs:
        return None
    limit = float(layer.clip_obs) if is_vector else np.inf

    def scaled(array: Traced, statistics: Any) -> Traced:
        if array.shape != statistics.mean.shape:
            raise InputError(
                f"This {name} is for other observations: of shape {statistics.mean.shape}, not {array.shape}."
            )
        tensor = standardized(array.tensor, statistics.mean, statistics.var + np.float64(layer.epsilon))
        return array.tape.enter(array.tape.graph.clip(tensor, -limit, limit) if is_vector else tensor, "f4")

    def traced(value: Any) -> Any:
        if not isinstance(layer.obs_rms, Mapping):
            return scaled(value, layer.obs_rms)
        return {**value, **{key: scaled(value[key], layer.obs_rms[key]) for key in layer.norm_obs_keys}}

    return Stage(name, traced, layer.normalize_obs if is_vector else layer.observation)


def stacking(space: spaces.Space[Any], frames: int, axes: Any, name: str = "VecFrameStack") -> Stage:
    """Frames joined along an axis for each array, as stable-baselines3 stacks them."""

    def traced(values: list[Any]) -> Any:
        def join(part: Any, axis: int, *arrays: Any) -> Any:
            return call(np.concatenate, [_cast(part, array) for array in arrays], axis)

        return observations.mapped(join, space, axes, *values)

    zeros = observations.mapped(lambda part: np.zeros(part.shape), space)
    return Stage(name, traced, traced, frames, zeros)


def _kind(layer: Any) -> str | None:
    """The library class whose `step` and `reset` do the layer's work. None if they only pass things on."""
    is_vector = not isinstance(layer, gymnasium.Env)
    kinds, own = set(), []
    for method in ("step", "step_async", "step_wait", "reset") if is_vector else ("step", "reset"):
        if method in vars(layer):
            raise Unreadable(f"has had its {method} replaced")
        for kind in (kind for kind in type(layer).__mro__ if method in vars(kind)):
            if library_name(kind) in (*_PASSING, *_LIBRARY_STAGES, "ObservationWrapper", "ActionWrapper"):
                kinds.add(kind.__name__)
                break
            own.append(method)
            in_tuple = not (is_vector and method == "reset")
            try:
                if not passes_on(vars(kind)[method], method, layer, in_tuple=in_tuple):
                    break
            except Unreadable as error:
                raise Unreadable(f"has a {method} that {error}") from None
    transforms = is_a(layer, "ObservationWrapper", "ActionWrapper", *_LIBRARY_STAGES)
    if transforms and own and not is_a(layer, *_BATCHES):
        raise Unreadable(f"has its own {own[0]}, so what it does may change from step to step")
    if len(kinds := kinds - _PASSING) > 1:
        raise Unreadable(f"is both {' and '.join(sorted(kinds))}")
    return min(kinds, default=None)


def _cast(space: Any, array: Any) -> Any:
    """As a buffer of the space's type and shape holds the array."""
    return call(np.reshape, call(np.array, array, space.dtype), space.shape)


def _batch(layer: Any) -> Stage:
    def cast(value: Any) -> Any:
        return observations.mapped(_cast, layer.observation_space, value)

    return Stage(type(layer).__name__, cast, cast, only_casts=True)


def _gymnasium_stack(layer: Any) -> Stage:
    space, count = layer.env.observation_space, layer.stack_size

    def traced(values: list[Any]) -> Any:
        def stack(part: Any, *arrays: Any) -> Any:
            return call(np.stack, [_cast(part, array) for array in arrays])

        return observations.mapped(stack, space, *values)

    def real(values: list[Any]) -> Any:
        twin: Any = copy.copy(layer)
        twin.obs_queue, twin.stacked_obs = layer.obs_queue.copy(), copy.deepcopy(layer.stacked_obs)
        twin.env = _Giving(space, values)
        return [FrameStackObservation.step(twin, None) for _ in values][-1][0]

    padding = None if layer.padding_type == "reset" else layer.padding_value
    return Stage(type(layer).__name__, traced, real, count, padding)


class _Giving:
    """Stands in for an environment whose steps give these observations."""

    def __init__(self, space: spaces.Space[Any], values: list[Any]) -> None:
        self.observation_space, self._values = space, iter(values)

    def step(self, _: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return next(self._values), 0.0, False, False, {}


def _vector_stack(layer: Any) -> Stage:
    stack, space = layer.stacked_obs, layer.venv.observation_space
    parts = stack.sub_stacked_observations if isinstance(space, spaces.Dict) else stack
    axes = observations.mapped(lambda _, part: part.repeat_axis, space, parts)
    orders = observations.mapped(lambda _, axis: "last" if axis else "first", space, axes)
    stage, twin = stacking(space, stack.n_stack, axes), type(stack)(1, stack.n_stack, space, orders)

    def real(values: list[Any]) -> Any:
        for value in values:
            batch = observations.mapped(lambda _, array: np.asarray(array)[None], space, value)
            stacked = twin.update(batch, [False], [{}])[0]
        return observations.mapped(lambda _, array: array[0].copy(), space, stacked)

    return Stage(type(layer).__name__, stage.traced, real, stage.frames, stage.padding)


def _transposing(layer: Any) -> Stage | None:
    if own := overridden(layer, _HELPERS):
        raise Unreadable(f"has its own {own[0]}")

    def traced(value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value.transpose(2, 0, 1)
        return {**value, **{key: traced(value[key]) for key in layer.image_space_keys}}

    return None if layer.skip else Stage(type(layer).__name__, traced, layer.transpose_observations)


def _extracting(layer: Any) -> Stage:
    return Stage(type(layer).__name__, lambda value: value[layer.key], lambda value: value[layer.key])


_LIBRARY_STAGES: dict[str, Callable[[Any], Stage | None]] = {
    **dict.fromkeys(_BATCHES, _batch),
    "FrameStackObservation": _gymnasium_stack,
    "VecExtractDictObs": _extracting,
    "VecFrameStack": _vector_stack,
    "VecNormalize": normalizing,
    "VecTransposeImage": _transposing,
}
