"""Wrappers of formats 1 and 2, which were pickled as their inner objects.

Shields, episodes and the other public objects open as they do on their own, since the user's may hold them.
"""

from __future__ import annotations

import pickle
import re
from dataclasses import replace
from typing import Any

from repairrl.migrations.pickles import Stored, stub

KIND = "__kind__"
"""Format 3 has the kind of a value under this key."""

_INNER = re.compile(
    r"repairrl\.(supervisor\..*|models\.risk\..*|repair\.experience|runtime\.(labels|model|decision)"
    r"|wrappers\.(actions|boundaries|guard|options|replacement|stack|table))"
)
_VALUES = ("Entry", "Sighting", "Decision", "Events", "Incident", "Trial")
_UPCOMING = ("TRANSITION", "POSSIBLE_RESET", "LIKELY_RESET", "RESET")
_METHOD = ("model", "risk", "horizon", "confidence")


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_inner = _INNER.fullmatch(module) and name not in ("Failure", "Step")
        return stub(name) if is_inner else super().find_class(module, name)


def upgraded(version: int, attributes: dict[str, Any]) -> dict[str, Any]:
    """What format 3 stores, from the wrapper's attributes."""
    supervisor, guards = attributes["_supervisor"], attributes["_guards"]
    table = guards[0]._table if version == 1 else guards[0].table
    archive = supervisor._archive if version == 1 else supervisor.versions.archive
    options = {name: value for name, value in vars(attributes["_settings"]).items() if name not in _METHOD}
    options.setdefault("restore_after", None)
    if journal := archive._journal:
        options["journal"] = journal.folder if version == 1 else journal.arguments[0]
    if saved := attributes.get("_saved_kwargs"):
        saved |= dict.fromkeys(saved.keys() & _METHOD)
        attributes["_cached_spec"] = None
    read = _Reader([guard.track for guard in guards])
    loop = _first(read, attributes, options) if version == 1 else _second(read, attributes)
    specifications = (supervisor if version == 1 else archive)._specifications
    read(archive)["texts"] = {number: each.as_text() for number, each in specifications.items()}
    stored = {"attributes": attributes, "options": options, "space": table.actions.space}
    return {"archive": read(archive), "table": read(table), **stored, **loop}


class _Reader:
    """Turns stored objects into dictionaries. Format 3 passes over the attributes that it has no use for."""

    def __init__(self, tracks: list[Stored]) -> None:
        self._tracks = tracks
        self._done: dict[int, dict[str, Any]] = {}

    def __call__(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self, value))
        if not isinstance(value, Stored):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = {}  # Some refer to each other.
            self._done[id(value)] |= self._fields(type(value).__name__, dict(vars(value)))
        return self._done[id(value)]

    def _fields(self, kind: str, old: dict[str, Any]) -> dict[str, Any]:
        if kind == "Options":
            return {}
        if kind == "Upcoming":
            return {KIND: "upcoming", "name": _UPCOMING[old["arguments"][0] - 1]}
        if kind == "Incident":
            old["statistics"] = old.pop("counts")
            old["track"] = old["track"] and self._tracks.index(old["track"])
        if kind == "Decision":
            details = {name: old.pop(name, None) for name in ("least_risk", "risk_left")}
            old["details"] = None if details["least_risk"] is None else details
        if kind == "StepLog":
            old["earlier"] = old["_context"]
        if kind == "Backlog":
            old["incidents"] = old["waiting"]
        new = {name.lstrip("_"): self(value) for name, value in old.items()}
        return {KIND: kind.lower(), **new} if kind in _VALUES else new


def _second(read: _Reader, attributes: dict[str, Any]) -> dict[str, Any]:
    loop = {name: read(attributes[f"_{name}"]) for name in ("supervisor", "guards", "boundaries")}
    evidence = loop["supervisor"]["versions"]["evidence"]
    if odds := evidence["odds"]:
        alarm = odds["alarm"] and ({"odds": odds["alarm"]["description"]}, odds["alarm"]["counts"])
        batch = [tuple(zip(*odds["batch"], strict=True))] if odds["batch"] else []
        test = [odds["test"][name] for name in ("steps", "tests", "batches", "blocks")]
        evidence["watcher"] = {"memory": (test, batch, alarm, odds["renewal"])}
    return loop


def _first(read: _Reader, attributes: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    old, guards = attributes["_supervisor"], attributes["_guards"]
    archive = read(old._archive)
    archive["sightings"] = {**archive["evidence"], "kept": archive["evidence"]["sightings"]}
    after_end = 2 if getattr(attributes.get("_mode"), "name", None) == "NEXT_STEP" else 1
    versions = {"retries": read(old._retries), "tracks": [_track(g.track, old, options) for g in guards]}
    return {
        "supervisor": {"versions": versions},
        "guards": [
            {
                "replacer": {"random": guard.replacer._random},
                "observation": guard._observation,
                "upcoming": {KIND: "upcoming", "name": _UPCOMING[after_end * guard.ended]},
            }
            for guard in guards
        ],
    }


def _track(track: Any, supervisor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """A copy of format 1 took up a repair late, and had a monitor of the original beside its episode."""
    window = track._episode.window()
    if track._witness is not None and track._witness._monitor is not None:
        pairs = zip(track._witness._monitor.window().states, window.states, strict=True)
        window = replace(window, states=tuple({**original, **own} for original, own in pairs))
    limits = {name: options[name] for name in ("liveness", "patience", "warn_after")}
    episode = supervisor.shield.resume(window, waits=track._episode.waits, **limits)
    return {
        "episode": episode,
        "inputs": track._inputs or {},
        "decision": track._decision and episode.observe(track._inputs),
        "log": {"start": episode.steps, "pasts": {0: supervisor.original.monitor(window).states}},
    }
