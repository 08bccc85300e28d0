"""A wrapper's live loop as plain data, and back.

A *part* of the loop lists the attributes that change in `STATE`. It is built anew, and then given those. Any
other object of this package is a *value*, which is stored as a dictionary with its kind under `KIND`. The
names of both are the stored format: to change one is to raise `portable.FORMAT_VERSION`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from repairrl import errors
from repairrl.evidence.steps import Trial
from repairrl.migrations.wrappers import KIND
from repairrl.runtime import Decision, Episode, Shield, Violation
from repairrl.supervisor.journal.history import Entry, Record, Sighting
from repairrl.supervisor.track import Events, Incident, Track
from repairrl.variables import Window
from repairrl.wrappers.guard import Upcoming

_VALUES: dict[str, Any] = {
    "shield": Shield,
    "episode": Episode,
    "entry": Entry,
    "sighting": Sighting,
    "window": Window,
    "violation": Violation,
    "decision": Decision,
    "events": Events,
    "incident": Incident,
    "trial": Trial,
    "upcoming": Upcoming,
    "input error": errors.InputError,
    "violation error": errors.AssumptionViolationError,
}
_KINDS = {kind: name for name, kind in _VALUES.items()}


class Codec:
    """Goes one way, once. Values that are one object stay one, and an incident has its track's number."""

    def __init__(self, tracks: Sequence[Track] = ()) -> None:
        self.tracks = tracks
        self._done: dict[int, tuple[Any, Any]] = {}  # It holds both sides, so that no id is used again.

    def plain(self, thing: Any) -> Any:
        if type(thing) not in _KINDS:
            return self.state(thing) if hasattr(type(thing), "STATE") else _mapped(self.plain, thing)
        if id(thing) not in self._done:
            self._done[id(thing)] = thing, {KIND: _KINDS[type(thing)], **self._fields(thing)}
        return self._done[id(thing)][1]

    def state(self, part: Any) -> dict[str, Any]:
        return {name.lstrip("_"): self.plain(getattr(part, name)) for name in part.STATE}

    def _fields(self, value: Any) -> dict[str, Any]:
        match value:
            case Shield():
                return {"state": value.__getstate__()}
            case Episode():
                return {"state": self.plain(value.__getstate__())}
            case Record():
                return value.model_dump(mode="json")
            case Upcoming():
                return {"name": value.name}
            case Exception():
                return {"message": str(value)}
            case Trial():
                return self.state(value)
        found = {field.name: getattr(value, field.name) for field in fields(value)}
        if found.get("track") is not None:
            found["track"] = self.tracks.index(found["track"])
        return {name: self.plain(each) for name, each in found.items()}

    def restore(self, part: Any, state: dict[str, Any]) -> Any:
        """What an earlier format lacks keeps the value that the part was built with."""
        for name in part.STATE:
            if (key := name.lstrip("_")) not in state:
                continue
            old, data = getattr(part, name, None), state[key]
            places = list(old) if type(old) is dict else range(len(old)) if type(old) is list else ()
            if _is_part(old):
                self.restore(old, data)
            elif places and _is_part(old[places[0]]):  # type: ignore[index]
                for place in places:
                    self.restore(old[place], data[place])  # type: ignore[index]
            else:
                setattr(part, name, self._live(data))
        return part

    def _live(self, data: Any) -> Any:
        if type(data) is not dict or KIND not in data:
            return _mapped(self._live, data)
        if id(data) not in self._done:
            given = {name: each for name, each in data.items() if name != KIND}
            self._done[id(data)] = data, self._value(_VALUES[data[KIND]], given)
        return self._done[id(data)][1]

    def _value(self, kind: Any, given: dict[str, Any]) -> Any:
        if kind is Trial:
            return self.restore(object.__new__(kind), given)
        given = given if kind is Shield else self._live(given)
        if kind in (Shield, Episode):
            (value := object.__new__(kind)).__setstate__(given["state"])
            return value
        if kind is Upcoming:
            return Upcoming[given["name"]]
        if issubclass(kind, Exception):
            return kind(given["message"])
        if given.get("track") is not None:
            given["track"] = self.tracks[given["track"]]
        return kind(**given)


def _is_part(thing: object) -> bool:
    return hasattr(type(thing), "STATE") and type(thing) not in _KINDS


def _mapped(convert: Any, value: Any) -> Any:
    if type(value) is dict:
        return {key: convert(each) for key, each in value.items()}
    if type(value) is deque:
        return deque(map(convert, value), value.maxlen)
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value
