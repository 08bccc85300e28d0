"""Private copies of an environment, and the ways to set one to the state of another."""

from __future__ import annotations

import copy
import importlib
import random
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from repairrl.errors import InputError

# These wrappers change nothing that a step shows, and some of them write files or open windows.
_PASSIVE = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "RecordEpisodeStatistics"),
    *("Monitor", "RecordVideo", "HumanRendering", "RenderCollection"),
}
_RENDERING = ("render_mode", "screen", "surf", "window", "clock", "viewer", "mujoco_renderer")
REMEDY = "Give Model.from_env get_state= and set_state=, which read and write all of its state."

Blueprint = list[tuple[type, Any]]
"""Each layer's class and attributes, from the inside out. Unlike a pickled environment, it keeps edits."""


def blueprint_of(env: gymnasium.Env[Any, Any], *, may_rebuild: bool) -> Blueprint:
    """If an environment cannot be copied and `may_rebuild`, it is made anew from its arguments."""
    layers: Blueprint = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env).__name__ not in _PASSIVE:
            kept = {name: each for name, each in vars(env).items() if name not in ("env", "_saved_kwargs")}
            layers.insert(0, (type(env), copy.deepcopy(kept)))
        env = env.env
    try:
        return [(type(env), vars(cloned(env, np.random.default_rng(0)))), *layers]
    except InputError:
        if not (may_rebuild and isinstance(env, EzPickle)):
            raise
    return [(type(env), copy.deepcopy(env)), *layers]


def built(blueprint: Blueprint, rng: np.random.Generator) -> list[Any]:
    """The layers of a new environment, from the inside out. All that it draws comes from `rng`."""
    (kind, inner), *outer = blueprint
    base = cloned(_instance(kind, inner), rng) if isinstance(inner, dict) else copy.deepcopy(inner)
    base.np_random, base.render_mode = rng, None
    layers = [base]
    for kind, attributes in outer:
        layers.append(_instance(kind, {**copy.deepcopy(attributes), "env": layers[-1]}))
    return layers


def cloned(env: Any, rng: np.random.Generator) -> Any:
    """A deep copy that draws from `rng`, so that it cannot know what the original will draw."""
    clone, attributes = _instance(type(env), {}), vars(env)
    memo: dict[int, Any] = {id(env): clone, id(rng): rng}
    memo |= {id(each): rng for each in attributes.values() if isinstance(each, np.random.Generator)}
    for name, each in attributes.items():
        if isinstance(each, random.Random | np.random.RandomState):
            raise InputError(f"A copy of {env} would know what its {name} will draw. Draw from np_random.")
    hidden = dict.fromkeys(name for name in _RENDERING if _is_for_show(name, attributes.get(name)))
    try:
        vars(clone).update(copy.deepcopy(attributes | hidden, memo))
    except (TypeError, copy.Error) as error:
        raise InputError(f"{env} cannot be copied: {error}. {REMEDY}") from None
    return clone


def _is_for_show(name: str, value: object) -> bool:
    is_data = value is None or type(value).__module__.partition(".")[0] in (
        "builtins",
        "numpy",
        "collections",
    )
    return name == "render_mode" or not is_data


def _instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    vars(instance).update(attributes)
    return instance


class Snapshots:
    """How to read and write the state of an environment without its wrappers."""

    remote: str | None = None

    def __init__(self, get: Callable[[Any], Any], put: Callable[[Any, Any], Any]) -> None:
        self.get, self.put = get, put

    def names(self, env: Any, size: int) -> list[str]:
        return [f"state[{at}]" for at in range(size)]

    def parameters(self, env: Any) -> dict[str, float]:
        """The numbers of its physics that a repair may fit."""
        return {name: each for name, each in vars(env).items() if type(each) is float and name[0] != "_"}

    def tune(self, env: Any, parameters: Mapping[str, float]) -> None:
        vars(env).update(parameters)

    def has_failed(self, env: Any) -> bool:
        """Whether the simulation has broken down since `put`, and has hidden that."""
        return False


class _ClassicControl(Snapshots):
    remote = "state"

    def __init__(self) -> None:
        super().__init__(lambda env: env.state, self._put)

    @staticmethod
    def _put(env: Any, state: Any) -> None:
        env.state, env.steps_beyond_terminated = state, None


class _MuJoCo(Snapshots):
    def __init__(self, env: Any) -> None:
        super().__init__(lambda env: np.concatenate([env.data.qpos, env.data.qvel, env.data.act]), self._put)
        self.remote = None if env.model.na else "state_vector"
        self._mujoco: Any = importlib.import_module("mujoco")
        kinds = self._mujoco.mjtWarning
        self._failures = slice(int(kinds.mjWARN_BADQPOS), int(kinds.mjWARN_BADCTRL) + 1)
        self._tables = {
            name: getattr(env.model, name).copy() for name in ("body_mass", "dof_damping", "geom_friction")
        }
        self._bodies = {f"mass of {env.model.body(at).name or at}": at for at in range(1, env.model.nbody)}

    def parameters(self, env: Any) -> dict[str, float]:
        masses = {name: float(self._tables["body_mass"][at]) for name, at in self._bodies.items()}
        return {
            "gravity": -float(env.model.opt.gravity[2]),
            **{f"scale of {name}": 1.0 for name in self._tables},
            **masses,
        }

    def tune(self, env: Any, parameters: Mapping[str, float]) -> None:
        model = env.model
        model.opt.gravity[2] = -parameters["gravity"]
        for name, table in self._tables.items():
            getattr(model, name)[:] = table * abs(parameters[f"scale of {name}"])
        for name, at in self._bodies.items():
            model.body_mass[at] = abs(parameters[name] * parameters["scale of body_mass"])

    def _put(self, env: Any, state: Any) -> None:
        data, positions, speeds = env.data, env.model.nq, env.model.nq + env.model.nv
        data.qpos, data.qvel, data.act = state[:positions], state[positions:speeds], state[speeds:]
        data.warning.number[:] = 0
        self._mujoco.mj_forward(env.model, data)

    def names(self, env: Any, size: int) -> list[str]:
        return [
            f"{part}[{at}]" for part in ("qpos", "qvel", "act") for at in range(len(getattr(env.data, part)))
        ]

    def has_failed(self, env: Any) -> bool:
        """MuJoCo answers NaN by going back to its initial state."""
        return any(env.data.warning.number[self._failures].tolist())


def known_snapshots(env: Any) -> Snapshots | None:
    modules = [kind.__module__ for kind in type(env).__mro__]
    if any(module.startswith("gymnasium.envs.mujoco.") for module in modules):
        return _MuJoCo(env)
    is_classic = any(module.startswith("gymnasium.envs.classic_control.") for module in modules)
    return _ClassicControl() if is_classic else None
