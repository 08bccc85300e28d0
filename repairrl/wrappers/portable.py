"""Pickling and copying for wrappers, which hold the user's lambdas."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle

from repairrl.errors import InputError
from repairrl.migrations import wrappers as earlier
from repairrl.supervisor.journal.archive import Archive
from repairrl.wrappers.options import Options
from repairrl.wrappers.state import Codec

FORMAT_VERSION = 3

REBUILT = {
    *("_settings", "_supervisor", "_guards", "_guard", "_actions", "_boundaries", "_lane"),
    *("_autoreset", "_when_due", "_is_plain", "_read_masks", "_read_game_over", "_planner", "_inputs"),
    *("_price", "_tallies", "_keeps_books", "_normalizer"),
}


class Portable:
    """Pickles the environment, the options and the loop's state with cloudpickle, in one piece.

    A labelling often closes over the environment it reads. In one piece, the copy's labelling reads the
    copy's environment. Pickled on its own it would read a detached one, and the shield would be blind.
    """

    STATE = ("_supervisor", "_guards", "_boundaries", "_price")

    def __getstate__(self: Any) -> tuple[int, bytes]:
        self._gather()
        owner, archive = self, self._supervisor.versions.archive
        options = {**vars(self._settings), "journal": archive.folder}
        attributes = {name: value for name, value in vars(self).items() if name not in REBUILT}
        # Gymnasium keeps the constructor's arguments. The solved shield will stand in for these, unless
        # it needs them at every step.
        solved = dict.fromkeys(["specification", *(() if self._planner else options.pop("method"))])
        if "specification" in attributes.get("_saved_kwargs", ()):
            attributes |= {"_saved_kwargs": attributes["_saved_kwargs"] | solved, "_cached_spec": None}
        codec = Codec(self._supervisor.tracks)
        stored = {"attributes": attributes, "options": options, "space": self._actions.space}
        stored |= {"archive": codec.plain(archive), "table": codec.plain(self._guards[0].table)}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, obj: object) -> str | None:
                return "wrapper" if obj is owner else None

        buffer = io.BytesIO()
        Pickler(buffer).dump(stored | codec.state(self))
        return FORMAT_VERSION, buffer.getvalue()

    def __setstate__(self: Any, state: tuple[int, bytes] | bytes) -> None:
        owner = self
        version, data = (1, state) if isinstance(state, bytes) else state
        if version > FORMAT_VERSION:
            raise InputError("This wrapper was pickled by a newer RepairRL. Upgrade RepairRL.")

        class Unpickler(pickle.Unpickler if version == FORMAT_VERSION else earlier.Unpickler):  # type: ignore[misc]
            def persistent_load(self, pid: Any) -> object:
                return owner

        stored = Unpickler(io.BytesIO(data)).load()
        stored = stored if version == FORMAT_VERSION else earlier.upgraded(version, stored)
        attributes = {name: value for name, value in stored["attributes"].items() if name not in REBUILT}
        options, codec = Options(**stored["options"]), Codec()
        archive = Archive((), options.journal, ranks=options.liveness == "enforce")
        original = codec.restore(archive, stored["archive"]).shield(0)
        if "specification" in attributes.get("_saved_kwargs", ()):
            attributes["_saved_kwargs"]["specification"] = original
        vars(self).update(attributes)
        self._attach(stored["space"], len(stored["guards"]), original, options, archive)
        vars(self).update(attributes)  # Connecting begins some of them afresh.
        codec.tracks = self._supervisor.tracks
        codec.restore(self._guards[0].table, stored["table"])
        codec.restore(self, stored)

    def _gather(self) -> None:
        """Have each copy's guard and track hold all that is known of it."""

    def _connect(self) -> None:
        """Find out how the wrapped environment resets, and whether it has masks of its own."""
        raise NotImplementedError
