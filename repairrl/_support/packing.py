"""Pickling work so that another interpreter runs the very function that the caller has."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
import sysconfig
import threading
from importlib import metadata
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from repairrl.errors import InputError

_registering = threading.Lock()


def packed(work: object) -> bytes:
    """The user's own modules go by value: imported again, they would lose what was set in them since."""
    try:
        return ModulePickler().dumps(work)
    except Exception as error:
        raise InputError(
            f"A limit is kept by working in another process, and this work cannot be sent to one: {error}"
        ) from error


class ModulePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value, and with it the code of the modules that go `by_value`."""

    def __init__(self) -> None:
        self._buffer, self._registered = io.BytesIO(), contextlib.ExitStack()
        super().__init__(self._buffer)

    def dumps(self, value: object) -> bytes:
        with _registering, self._registered:
            self.dump(value)
        return self._buffer.getvalue()

    def by_value(self, name: str, module: ModuleType) -> bool:
        return _is_users(getattr(module, "__file__", None)) and module.__name__ == name

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return NotImplemented
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        module = sys.modules.get(name)
        if module and self.by_value(name, module) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


@functools.cache
def _is_users(file: str | None) -> bool:
    if file is None or not file.endswith(".py"):
        return False
    ours = sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])
    return not (any(map(Path(file).is_relative_to, ours)) or is_installed(file))


def is_installed(file: str) -> bool:
    """In any folder of packages, since Nix, Spack and `uv run --with` add some to the interpreter's own."""
    path = Path(file)
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    return any(f"\n{path.relative_to(up).as_posix()}," in _installed_in(up) for up in path.parents)


@functools.cache
def _installed_in(folder: Path) -> str:
    """The installers' lists of the files that they put here, as `pip install --target` does."""
    found = metadata.distributions(path=[str(folder)])
    return "".join(f"\n{each.read_text('RECORD') or ''}" for each in found)
