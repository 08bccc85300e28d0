"""Wrappers pickled in format 1. Their inner objects are read as data, and the live loop is built anew."""

from __future__ import annotations

from typing import Any

from repairrl.supervisor.journal.archive import Archive
from repairrl.supervisor.journal.history import Entry, Sighting
from repairrl.supervisor.supervisor import Supervisor
from repairrl.variables import Window
from repairrl.wrappers.guard import Guard, Upcoming

_REPLACED = {"archive", "evidence", "history", "journal", "supervisor", "track", "witness"}


class Stored:
    """The attributes of an object whose class has been replaced."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state.get("__dict__", state))  # A pydantic model keeps them one level down.


def is_replaced(module: str) -> bool:
    package, _, name = module.rpartition(".")
    return module == "repairrl.wrappers.guard" or (package == "repairrl.supervisor" and name in _REPLACED)


def upgraded(attributes: dict[str, Any]) -> dict[str, Any]:
    old, options = attributes["_supervisor"], attributes["_settings"]
    supervisor = Supervisor(_archive(old), options, len(attributes["_guards"]))
    supervisor.versions.retries = old._retries
    guards, table = [], attributes["_guards"][0]._table
    table._permitted, table._warned = {}, False
    for copy, stored in enumerate(attributes["_guards"]):
        guard = Guard(supervisor, table, options, copy)
        guard.replacer._random, guard._observation = stored.replacer._random, stored._observation
        if stored.ended:
            resets = getattr(attributes.get("_mode"), "name", None) == "NEXT_STEP"
            guard.upcoming = Upcoming.LIKELY_RESET if resets else Upcoming.POSSIBLE_RESET
        guard.track._episode = stored.track._episode
        supervisor.versions.lead(guard.track, _window(stored.track))
        if stored.track._decision is not None:
            guard.track.observe(stored.track._inputs)
            guard.track.incidents, guard.track.events = [], None
        guards.append(guard)
    first = {"_guard": guards[0]} if "_guard" in attributes else {}
    return {**attributes, **first, "_supervisor": supervisor, "_guards": guards}


def _archive(supervisor: Any) -> Archive:
    old = supervisor._archive
    archive = Archive(old._actions, old._journal and old._journal.folder, ranks=old._ranks)
    archive.history.entries = [Entry.model_validate(_plain(entry)) for entry in old.history.entries]
    archive.sightings.merge(Sighting.model_validate(_plain(each)) for each in old.evidence.sightings)
    archive.sightings.unsaved = old.evidence.unsaved
    archive._shields, archive._specifications = old._shields, supervisor._specifications
    return archive


def _window(track: Any) -> Window:
    """The last steps, with what only the original's monitor remembered of them."""
    window: Window = track._episode.window()
    if track._witness is None or track._witness._monitor is None:
        return window
    pairs = zip(track._witness._monitor.window().states, window.states, strict=True)
    return Window(window.step, tuple({**original, **own} for original, own in pairs))


def _plain(value: Any) -> Any:
    if isinstance(value, Stored):
        return {name: _plain(each) for name, each in vars(value).items()}
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value
