"""Pickling and copying for wrappers, which hold the user's lambdas."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle

from repairrl.errors import InputError
from repairrl.wrappers import migration

FORMAT_VERSION = 2


class Portable:
    """Pickles the whole object with cloudpickle, in one piece.

    A labelling often closes over the environment it reads. In one piece, the copy's labelling reads the
    copy's environment. Pickled on its own it would read a detached one, and the shield would be blind.
    """

    def __getstate__(self) -> tuple[int, bytes]:
        self._gather()
        owner = self

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, obj: object) -> str | None:
                return "wrapper" if obj is owner else None

        buffer = io.BytesIO()
        Pickler(buffer).dump(self.__dict__)
        return FORMAT_VERSION, buffer.getvalue()

    def __setstate__(self, state: tuple[int, bytes] | bytes) -> None:
        owner = self
        version, data = (1, state) if isinstance(state, bytes) else state
        if version > FORMAT_VERSION:
            raise InputError("This wrapper was pickled by a newer RepairRL. Upgrade RepairRL.")

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> object:
                return owner

            def find_class(self, module: str, name: str) -> Any:
                if version == 1 and migration.is_replaced(module):
                    return migration.Stored
                return super().find_class(module, name)

        attributes = Unpickler(io.BytesIO(data)).load()
        self.__dict__.update(migration.upgraded(attributes) if version == 1 else attributes)
        if version == 1:
            self._connect()

    def _gather(self) -> None:
        """Have each copy's guard and track hold all that is known of it."""

    def _connect(self) -> None:
        """Find out how the wrapped environment resets, and whether it has masks of its own."""
        raise NotImplementedError
