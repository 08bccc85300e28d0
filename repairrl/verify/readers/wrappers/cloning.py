"""Clones of an environment that share nothing with it: no closure, no class attribute, no global."""

from __future__ import annotations

import io
import marshal
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from repairrl._support.packing import ModulePickler, is_installed
from repairrl.verify.readers.classes import LIBRARIES, is_a, overridden
from repairrl.verify.readers.wrappers.stages import SHIELDS
from repairrl.wrappers.labellings import labellings

# A clone must write no file, open no window and start no repair.
_LEFT_OUT = ("Monitor", "RecordVideo", "HumanRendering", "RenderCollection", "PassiveEnvChecker")
# These keep all state in their objects. Through another package, a clone could drive the live simulator, or
# a robot.
_SELF_CONTAINED = {
    *(*LIBRARIES, "numpy", "scipy", "torch", "cloudpickle", "typing_extensions", "mujoco", "ale_py"),
    *("abc", "builtins", "collections", "copy", "copyreg", "dataclasses", "enum", "functools", "itertools"),
    *("logging", "math", "operator", "_operator", "random", "_random", "time", "types", "typing", "warnings"),
    "marshal",
}


class Labelling(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Stands where a ShieldWrapper stood, and passes everything on."""

    labels: tuple[Any, Any]


class Hollow(gymnasium.Env[Any, Any]):
    """Stands for an environment in another process. It has the spaces, and cannot be played."""

    def __init__(self, observation_space: Any, action_space: Any, has_masks: bool) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        if has_masks:
            self.action_masks = None

    def reset(self, **_: Any) -> Any:
        raise NotImplementedError


def labels_of(layer: Any, copy: int = 0) -> tuple[Any, Any] | None:
    """A shield's `label_state` and `label_action`, for one copy. None for another layer."""
    if is_a(layer, *SHIELDS):
        return labellings(layer, copy)
    return layer.labels if isinstance(layer, Labelling) else None


def packed(value: Any, *, to_play: bool, hollow: Sequence[Any] = ()) -> bytes:
    """`to_play` takes the user's modules by value, and fails if the clone could reach outside itself."""
    return _ClonePickler(to_play, hollow).dumps(value)


class _ClonePickler(ModulePickler):
    def __init__(self, to_play: bool, hollow: Sequence[Any]) -> None:
        super().__init__()
        self._to_play, self._hollow = to_play, hollow

    def by_value(self, name: str, module: types.ModuleType) -> bool:
        package = name.partition(".")[0]
        if not self._to_play or name in ("__main__", "__mp_main__") or package in _SELF_CONTAINED:
            return False
        file = getattr(module, "__file__", None)
        if not file or is_installed(file) or package in sys.stdlib_module_names:
            raise pickle.PicklingError(f"it uses {name}")
        return True

    def reducer_override(self, part: Any) -> Any:
        if any(part is each for each in self._hollow):
            return Hollow, (part.observation_space, part.action_space, hasattr(part, "action_masks"))
        if is_a(part, "ShieldWrapper", *_LEFT_OUT) and not overridden(part, ("step", "reset")):
            if labels := labels_of(part):
                return Labelling, (part.env,), {"labels": labels}
            return gymnasium.Wrapper, (part.env,)
        if type(part) is np.ndarray and type(base := part.base) is np.ndarray and _is_plain(base):
            offset = part.ctypes.data - base.ctypes.data  # Pickle would part a view from its array.
            return np.ndarray, (part.shape, part.dtype, base, offset, part.strides)
        if isinstance(part, types.CodeType):  # cloudpickle would forget where its source is.
            return marshal.loads, (marshal.dumps(part),)
        if is_a(part, "Shielded"):
            raise pickle.PicklingError(f"it uses a {type(part).__name__}")
        return super().reducer_override(part)


def _is_plain(array: Any) -> bool:
    return bool(array.flags.c_contiguous and array.size and not array.dtype.hasobject)


def unpacked(content: bytes) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            if name not in ("_make_skeleton_class", "_make_skeleton_enum"):
                return found
            # Given a class's tracking id, cloudpickle would overwrite the methods of the user's live class.
            return lambda *parts: found(*parts[:-2], None, parts[-1])

    return Unpickler(io.BytesIO(content)).load()
