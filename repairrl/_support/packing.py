"""Pickling work so that another interpreter runs the very function that the caller has."""

from __future__ import annotations

import functools
import io
import site
import sys
import sysconfig
import threading
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from repairrl.errors import InputError

_registering = threading.Lock()


def packed(work: object) -> bytes:
    """The user's own modules go by value: imported again, they would lose what was set in them since."""
    buffer = io.BytesIO()
    with _registering:
        pickler = _Pickler(buffer)
        try:
            pickler.dump(work)
        except Exception as error:
            raise InputError(
                f"A limit is kept by working in another process, and this work cannot be sent to one: {error}"
            ) from error
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type | FunctionType | ModuleType):
            return NotImplemented
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        module = sys.modules.get(name)
        if (
            module is not None
            and _is_users(getattr(module, "__file__", None))
            and module.__name__ == name
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
        return super().reducer_override(value)


@functools.cache
def _is_users(file: str | None) -> bool:
    if file is None or not file.endswith(".py"):
        return False
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return not any(map(Path(file).is_relative_to, [*installed, str(Path(__file__).parents[1])]))
