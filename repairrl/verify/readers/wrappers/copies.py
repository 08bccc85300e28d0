"""The layers of each copy of an environment."""

from __future__ import annotations

from typing import Any

import gymnasium

from repairrl.errors import InputError
from repairrl.verify.readers.classes import is_a
from repairrl.verify.readers.wrappers.cloning import Hollow, packed, unpacked

_PARCEL = "_repairrl_parcel"
_REMEDY = "Pass one wrapped copy as env=, or bare=True."


def layers_of_copies(env: Any) -> list[list[Any]]:
    """For each copy, its layers from the outside in. The last is the environment itself."""
    if isinstance(env, gymnasium.Env):
        return [[env, *layers_of_copies(env.env)[0]] if isinstance(env, gymnasium.Wrapper) else [env]]
    name = type(env).__name__
    if not is_a(env, "VecEnv"):
        raise InputError(
            f"env must be one Gymnasium environment or a stable-baselines3 VecEnv, not a {name}."
        )
    if is_a(env, "VecEnvWrapper"):
        inner = [env.venv]
    elif is_a(env, "DummyVecEnv", "SubprocVecEnv"):
        inner = env.envs if is_a(env, "DummyVecEnv") else _fetched(env)
    elif any(map(_may_hold_wrappers, vars(env).values())):
        raise InputError(f"Unsupported VecEnv {name}: the wrappers inside it cannot be read. {_REMEDY}")
    else:
        return [[env]]
    return [[env, *layers] for each in inner for layers in layers_of_copies(each)]


def _may_hold_wrappers(value: object) -> bool:
    kinds = ("Wrapper", "VectorWrapper", "SyncVectorEnv", "AsyncVectorEnv", "VecEnv")
    return any(is_a(part, *kinds) for part in (value if isinstance(value, list | tuple) else [value]))


class _Packer:
    """Packs the copy in a worker of SubprocVecEnv.

    Asking a worker for a wrapper kills it if plain pickle fails, as it does on a lambda. `env_is_wrapped` is
    the one request that hands the wrapper to an object of ours, as `isinstance(wrapper, packer)`.
    """

    def __instancecheck__(self, env: Any) -> bool:
        for hollow in ([], [env.unwrapped]):
            try:
                parcel: bytes | str = packed(env, to_play=not hollow, hollow=hollow)
                break
            except Exception as error:  # pickling can raise anything, and the worker must live
                parcel = str(error)
        setattr(env, _PARCEL, parcel)
        return True


def _fetched(venv: Any) -> list[Any]:
    if venv.closed or venv.waiting:
        raise InputError(f"The wrappers in a SubprocVecEnv that is closed or busy cannot be read. {_REMEDY}")
    parcels: list[Any] = []
    for index, is_wrapped in enumerate(venv.env_is_wrapped(_Packer())):
        parcels += venv.get_attr(_PARCEL, index) if is_wrapped else [None]
        if is_wrapped:
            venv.env_method("__delattr__", _PARCEL, indices=index)
    for parcel in parcels:
        if isinstance(parcel, str):
            raise InputError(f"The wrappers in this SubprocVecEnv cannot be copied: {parcel}. {_REMEDY}")
    bare = Hollow(venv.observation_space, venv.action_space, venv.has_attr("action_masks"))
    return [bare if parcel is None else unpacked(parcel) for parcel in parcels]
