"""What lies under a shield: the environment, and other people's wrappers around it.

Gymnasium's own classes are known from their source. Of any other class, only what it declares is known.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import Autoreset, StickyAction

from repairrl.errors import InputError
from repairrl.wrappers.guard import Upcoming

logger = logging.getLogger(__name__)

Reader = Callable[[], Sequence[Any]]
"""Gives one value for each copy, or None for a copy that has none."""

_WRAPPER_FOR = {"Env": "ShieldWrapper", "VectorEnv": "ShieldVectorEnv", "VecEnv": "ShieldVecEnv"}
# Each of these takes several steps with one action.
_REPEATING = {"AtariPreprocessing", "MaxAndSkipEnv", "MaxAndSkipObservation", "RepeatAction"}


def check_kind(env: object, wrapper: str) -> None:
    """Refuse an environment that belongs in another of the three wrappers."""
    # By name, since stable-baselines3 may not be installed.
    fitting = [_WRAPPER_FOR[kind.__name__] for kind in type(env).__mro__ if kind.__name__ in _WRAPPER_FOR]
    if fitting and wrapper not in fitting:
        raise InputError(f"{wrapper} cannot wrap a {type(env).__name__}. Use repairrl.{fitting[0]}.")


def layers(env: Any) -> Iterator[Any]:
    """The environment and those inside it, from the outside in. The copies in a batch are not among them."""
    while env is not None:
        yield env
        is_wrapper = isinstance(env, gymnasium.Wrapper | VectorWrapper)
        env = env.env if is_wrapper else vars(env).get("venv")


def steps_as(library: str, layer: object, method: str = "step") -> bool:
    """Whether the layer's method is the library's own, so that it is known what it does."""
    return str(getattr(getattr(type(layer), method, None), "__module__", "")).startswith(f"{library}.")


def inner_autoreset(env: gymnasium.Env[Any, Any]) -> tuple[Autoreset[Any, Any] | None, Upcoming]:
    """The `Autoreset` in a single environment, if there is one, and what a step is once it is due."""
    outer: list[Any] = []
    for layer in layers(env):
        if isinstance(layer, Autoreset):
            for name in _REPEATING.intersection(type(each).__name__ for each in outer):
                raise InputError(
                    f"{name} is outside Autoreset, so it would play an action in a new episode before the "
                    "shield has seen it. Put Autoreset outside the shield."
                )
            known = all(steps_as("gymnasium", each) for each in (*outer, layer))
            return layer, Upcoming.RESET if known else Upcoming.LIKELY_RESET
        outer.append(layer)
    return None, Upcoming.POSSIBLE_RESET


def warn_of_sticky_actions(env: gymnasium.Env[Any, Any]) -> None:
    if any(isinstance(layer, StickyAction) for layer in layers(env)):
        logger.warning(
            "StickyAction is inside the shield, so the environment may get another action than the one that "
            "was checked. Allow for that in the assumptions, or put StickyAction outside the shield."
        )


def check_whole_batches(env: VectorEnv[Any, Any, Any]) -> None:
    size = getattr(env.unwrapped, "batch_size", None)
    if isinstance(size, Integral) and 0 < int(size) < env.num_envs:
        raise InputError(
            f"{env} steps a batch of {size} of its {env.num_envs} copies at a time, and the shield needs "
            "each copy in its own row on every step. Leave out batch_size."
        )
    if not hasattr(env, "single_action_space"):
        raise InputError(f"{env} has no single_action_space. Set it to the action space of one copy.")


def autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # The attribute comes first: `metadata` can be one dict for every vector environment of a class.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            f'{env} does not say when it resets, so a reset could pass for a transition. Set its metadata["'
            'autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
        )
    return AutoresetMode(mode)


def after_an_end(env: VectorEnv[Any, Any, Any]) -> Upcoming | None:
    """What the step after an episode's end is. None if the step that ends an episode also resets it."""
    if (mode := autoreset_mode(env)) is AutoresetMode.SAME_STEP:
        return None
    if mode is AutoresetMode.DISABLED:
        return Upcoming.POSSIBLE_RESET
    known = all(steps_as("gymnasium", layer) for layer in layers(env))
    return Upcoming.RESET if known else Upcoming.LIKELY_RESET


def may_reset_twice(env: VectorEnv[Any, Any, Any]) -> bool:
    """Without shared memory, `AsyncVectorEnv` still makes a reset that was due before `reset()`."""
    base = env.unwrapped
    return isinstance(base, AsyncVectorEnv) and not base.shared_memory


def heeds_reset_mask(env: VectorEnv[Any, Any, Any]) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def reader(env: Any, name: str, *, method: bool) -> Reader | None:
    """A way to get an attribute of every copy, or a method's result. None if no copy has it."""
    if isinstance(env, gymnasium.Env):
        return _in_process([env], name)
    *_, base = stack = list(layers(env))
    for layer in stack:
        # Not `hasattr`, which a wrapper may forward.
        if name in vars(layer) or hasattr(type(layer), name):
            return partial(_value, layer, name)
    if isinstance(base, SyncVectorEnv):
        return _in_process(base.envs, name)
    if isinstance(base, AsyncVectorEnv):
        # A worker dies when it is asked for what it lacks.
        having = base.call("has_wrapper_attr", name)
        if method and any(having) and not all(having):
            raise InputError(f"Only some copies of {base} have {name}(). Give it to all of them.")
        return partial(base.call, name) if all(having) else None
    if isinstance(base, VectorEnv) or not _vec_env_has(env, base, name):
        return None
    return partial(env.env_method if method else env.get_attr, name)


def state_readers(
    env: Any, state_of: Callable[[Any], Any], remote: str | None, copies: int
) -> list[Callable[[], Any]]:
    """For each copy, a way to get its state. `remote` names where one in another process has that."""
    *_, base = layers(env)
    inner = [base] if isinstance(base, gymnasium.Env) else vars(base).get("envs")
    if inner is not None:
        return [partial(state_of, each.unwrapped) for each in inner]
    if remote is None:
        raise _out_of_reach(base)
    found: list[Reader] = []

    def state(copy: int) -> Any:
        """The attribute may appear only on a reset. A natively batched one has a column for each copy."""
        if not found:
            found.extend(filter(None, [reader(env, remote, method=remote != "state")]))
        if not found:
            raise _out_of_reach(base)
        states = found[0]()
        return states[:, copy] if isinstance(states, np.ndarray) else states[copy]

    return [partial(state, copy) for copy in range(copies)]


def _out_of_reach(env: Any) -> InputError:
    return InputError(
        f"The states of the copies in {env} are out of reach. Keep the copies in this process, or give each "
        "a ShieldWrapper of its own."
    )


def _vec_env_has(env: Any, base: Any, name: str) -> bool:
    if steps_as("stable_baselines3", base, "get_attr"):
        return bool(env.has_attr(name))
    # A natively batched `VecEnv` has no copies to ask, and often answers every question with a stub.
    try:
        return any(value is not None for value in env.get_attr(name) or ())
    except (AttributeError, NotImplementedError):
        return False


def _in_process(envs: Sequence[gymnasium.Env[Any, Any]], name: str) -> Reader | None:
    owners = [next((layer for layer in layers(env) if hasattr(layer, name)), None) for env in envs]
    return partial(_values, owners, name) if any(owner is not None for owner in owners) else None


def _values(owners: Sequence[Any], name: str) -> list[Any]:
    return [_value(owner, name) for owner in owners]


def _value(owner: Any, name: str) -> Any:
    value = getattr(owner, name, None)
    return value() if callable(value) else value
