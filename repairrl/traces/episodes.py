"""The columns that say where one episode ends and the next begins.

A false boundary would hide a step from the monitor, and a missed one would have a reset repaired as if it
were a step. So whatever is doubtful is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from repairrl.traces.columns import Columns, Place, folded, is_blank, truth, whole_number

Ending = Literal["terminated", "truncated", "done"]
"""What flags say of an episode's end: the world ended it, a time limit did, or one of the two."""

_ENVIRONMENT_NAMES = ("env_id", "env_idx", "env_index", "device_id", "entity_id", "sensor_id", "machine_id")
_EPISODE_NAMES = ("episode", "episode_id", "episode_index", "ep", "trace", "trace_id")
_STEP_NAMES = ("step", "timestep", "time_step")
_START_NAMES = ("episode_start", "episode_starts", "is_first")
_TERMINATED_NAMES = ("terminated", "termination", "terminations")
# Older programs set these at a time limit too.
_TERMINAL_NAMES = ("terminal", "terminals", "is_terminal")
_TRUNCATED_NAMES = ("truncated", "truncation", "truncations", "timeouts", "timelimit.truncated")
_END_NAMES = (*_TERMINATED_NAMES, *_TERMINAL_NAMES, *_TRUNCATED_NAMES, "done", "dones", "is_last")
_ALL_NAMES = frozenset((*_ENVIRONMENT_NAMES, *_EPISODE_NAMES, *_STEP_NAMES, *_START_NAMES, *_END_NAMES))
_MOST_LABELS = 10_000


@dataclass(frozen=True, slots=True)
class Markers:
    """The names of the columns that say where a row stands among the episodes."""

    environment: str | None
    episode: str | None
    step: str | None
    starts: tuple[str, ...]
    ends: tuple[str, ...]

    def ending(self, raised: Sequence[str]) -> Ending:
        """What it means that these of the `ends` are true, and the others false."""
        true = set(map(_key, raised))
        if true.intersection(_TERMINATED_NAMES):
            return "terminated"
        if true.intersection(_TERMINAL_NAMES):
            return "done"
        denied = set(map(_key, self.ends)).intersection((*_TERMINATED_NAMES, *_TERMINAL_NAMES))
        return "truncated" if denied or true.intersection(_TRUNCATED_NAMES) else "done"


@lru_cache(maxsize=4096)
def is_marker(name: str, *, nested: bool = False) -> bool:
    """Whether this key says where episodes begin. A `step` in a nested object may count anything."""
    return _key(name) in _ALL_NAMES and not (nested and _key(name) in _STEP_NAMES)


def is_flag(name: str) -> bool:
    return _key(name) in _START_NAMES or _key(name) in _END_NAMES


def _key(name: str) -> str:
    # "Episode ID" is `episode_id`, but "time step" is as likely to be a duration.
    key = folded(name).replace(" ", "_")
    return folded(name) if key in _STEP_NAMES else key


@lru_cache(maxsize=64)
def find_markers(names: tuple[str, ...]) -> Markers:
    """The markers among the names of the columns that are no variable's."""
    keys = [(_key(name), name) for name in names if is_marker(name)]
    found = [
        tuple(name for wanted in known for key, name in keys if key == wanted)
        for known in (_ENVIRONMENT_NAMES, _EPISODE_NAMES, _STEP_NAMES, _START_NAMES, _END_NAMES)
    ]
    environment, episode, step = (next(iter(some), None) for some in found[:3])
    return Markers(environment, episode, step, found[3], found[4])


@lru_cache(maxsize=256)
def read_flag(text: str) -> bool | None:
    """The truth of a cell such as `done`, or None if it is unclear. A batch of one is written `[ True]`."""
    text = folded(text).strip("[] ")
    return False if is_blank(text) else truth(text)


def raised_flags(
    columns: Columns, places: Sequence[Place], flags: dict[str, Sequence[Any]]
) -> dict[int, list[str]]:
    """The rows in which some of these flags are true, with their names."""
    raised: dict[int, list[str]] = {}
    for name, cells in flags.items():
        meanings = {cell: read_flag(str(cell)) for cell in dict.fromkeys(cells)}
        for cell in (cell for cell, meaning in meanings.items() if meaning is None):
            problem = f"{name} is {str(cell).strip()[:60]!r}, which is not true, false, 1 or 0"
            remedy = "If this column does not mark episodes, rename it."
            raise columns.error(places[cells.index(cell)], f"{problem}. {remedy}")
        for at in [at for at, cell in enumerate(cells) if meanings[cell]] if any(meanings.values()) else ():
            raised.setdefault(at, []).append(name)
    return raised


def label_of(cell: object) -> int | str:
    """What a cell names. It is empty if the cell is."""
    text = "" if cell is None else str(cell).strip()
    return text if (number := whole_number(text)) is None else number


class Labels:
    """Follows a column that names each row's episode or environment. No name may come back."""

    def __init__(self, columns: Columns, *, alike: bool) -> None:
        self._columns, self._alike = columns, alike
        self.reset()

    def reset(self) -> None:
        self.label: int | str | None = None
        self._ended: set[int | str | None] = set()

    def changes(self, place: Place, name: str, cell: object) -> bool:
        label = label_of(cell)
        # A spreadsheet often names a group on its first row only.
        if label == self.label or (label == "" and self.label is not None):
            return False
        if (
            self._alike
            and self.label is not None
            and (self.label == "" or type(label) is not type(self.label))
        ):
            problem = f"the episode is {label!r} here and {self.label!r} before"
            raise self._columns.error(place, f"{problem}. Number or name every one alike.")
        if label in self._ended:
            raise self._columns.error(place, f"{name} {label} had ended. Sort the rows by {name}, then time.")
        if len(self._ended) < _MOST_LABELS:
            self._ended.add(self.label)
        self.label = label
        return True
