"""Pickling and copying for wrappers, which hold the user's lambdas."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle


class Portable:
    """Pickles the whole object with cloudpickle, in one piece.

    A labelling often closes over the environment it reads. In one piece, the copy's labelling reads the
    copy's environment. Pickled on its own it would read a detached one, and the shield would be blind.
    """

    def __getstate__(self) -> bytes:
        owner = self

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, obj: object) -> str | None:
                return "wrapper" if obj is owner else None

        buffer = io.BytesIO()
        Pickler(buffer).dump(self.__dict__)
        return buffer.getvalue()

    def __setstate__(self, state: bytes) -> None:
        owner = self

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> object:
                return owner

        self.__dict__.update(Unpickler(io.BytesIO(state)).load())
