"""Where one episode ends and the next begins, in a file of rows.

A false boundary would hide a step from the monitor, and a missed one would have a reset repaired as if it
were a step. So whatever is doubtful is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from repairrl.traces.columns import Columns, folded, truth, whole_number

_ENVIRONMENT_NAMES = ("env_id", "env_idx", "env_index")
_EPISODE_NAMES = ("episode", "episode_id", "episode_index", "ep", "trace", "trace_id")
_STEP_NAMES = ("step", "timestep", "time_step")
_START_NAMES = ("episode_start", "episode_starts", "is_first")
_END_NAMES = (
    *("done", "dones", "is_last", "terminal", "terminals", "is_terminal", "timeouts"),
    *("terminated", "termination", "terminations", "truncated", "truncation", "truncations"),
    "timelimit.truncated",
)
# Best first. A unit may follow, as in `time_ms` and `Time (s)`.
_TIME_NAMES = ("timestamp", "time_stamp", "datetime", "date_time", "time", "t", "ts", "seconds", "date")
_UNIT = re.compile(r"_*(\(.*\)|\[.*\]|_(s|sec|seconds|ms|us|ns|min|h|utc))$")
_ALL_NAMES = frozenset((*_ENVIRONMENT_NAMES, *_EPISODE_NAMES, *_STEP_NAMES, *_START_NAMES, *_END_NAMES))
# What a flag that is logged on some steps only becomes on the others.
_ABSENT = ("", "none", "null", "nan")
_MOST_LABELS = 10_000


@dataclass(frozen=True, slots=True)
class Markers:
    """The positions, among `names`, of the cells that say where a row stands among the episodes."""

    names: Sequence[str]
    environment: int | None
    episode: int | None
    step: int | None
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    time: int | None = None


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


def find_markers(columns: Columns, names: Sequence[str]) -> Markers | None:
    spare = [(_key(name), at) for at, name in enumerate(names) if columns.steps and not columns.lookup(name)]
    found = [
        tuple(at for name in known for key, at in spare if key == name)
        for known in (_ENVIRONMENT_NAMES, _EPISODE_NAMES, _STEP_NAMES, _START_NAMES, _END_NAMES)
    ]
    environment, episode, step = (next(iter(positions), None) for positions in found[:3])
    clocks = (at for name in _TIME_NAMES for key, at in spare if _UNIT.sub("", key) == name)
    time = None if columns.stamps is None else next(clocks, None)
    if time is None and not any(found):
        return None
    return Markers(names, environment, episode, step, found[3], found[4], time)


@lru_cache(maxsize=256)
def read_flag(text: str) -> bool | None:
    """The truth of a cell such as `done`, or None if it is unclear. A batch of one is written `[ True]`."""
    text = folded(text).strip("[] ")
    return False if text in _ABSENT else truth(text)


class Episodes:
    """Gives each row the number of its episode. `over` says that the next row begins a new one."""

    def __init__(self, columns: Columns) -> None:
        self.number = 0
        self.over = False
        self._columns = columns
        self._environments: dict[str, None] = {}
        self._cell: object = self
        self._label: int | str | None = None
        self._ended: set[int | str | None] = set()
        self._first: int | None = None
        self._last: int | None = None
        self._flagged_episode = -1
        self._flagged_end: tuple[int, str] | None = None
        self._rows_past_end = 0

    def begin(self) -> None:
        self.number += 1
        self.over = False
        self._first = self._last = None

    def follow(self, place: int, markers: Markers, cells: Sequence[Any]) -> None:
        started = markers.starts and self._true_flag(place, markers, markers.starts, cells)
        if self.over or started:
            self.begin()
        if markers.environment is not None:
            self._enter(place, markers.names[markers.environment], cells[markers.environment])
        if markers.episode is not None and cells[markers.episode] != self._cell:
            self._relabel(place, cells[markers.episode])
        if (stamps := self._columns.stamps) is not None:
            for kind, at in (("step", markers.step), ("time", markers.time)):
                if at is not None:
                    stamps[kind] = markers.names[at].strip(), str(cells[at]).strip()
        elif markers.step is not None:
            self._count(place, str(cells[markers.step]))
        if markers.ends:
            ended = self._true_flag(place, markers, markers.ends, cells)
            if markers.episode is None or self._label == "":
                self.over = ended is not None
            else:
                self._check_end(place, ended)

    def _true_flag(
        self, place: int, markers: Markers, positions: Sequence[int], cells: Sequence[Any]
    ) -> str | None:
        """The name of a flag that is set, among those at these positions."""
        found = None
        for at in positions:
            flag = read_flag(str(cells[at]))
            if flag is None:
                problem = f"{markers.names[at].strip()} is {str(cells[at]).strip()[:60]!r}"
                remedy = "If this column does not mark episodes, rename it."
                raise self._columns.error(place, f"{problem}, which is not true, false, 1 or 0. {remedy}")
            if flag:
                found = markers.names[at].strip()
        return found

    def _check_end(self, place: int, ended: str | None) -> None:
        """An episode's label outranks `done`, but must not run on through what looks like a reset.

        Some programs set `done` on the first step of the next episode, and some add the final observation.
        """
        if self._flagged_episode != self.number:
            self._flagged_episode, self._flagged_end, self._rows_past_end = self.number, None, 0
        elif ended:
            self._flagged_end = self._flagged_end or (place, ended)
        elif self._flagged_end:
            self._rows_past_end += 1
            if self._rows_past_end > 1:
                line, name = self._flagged_end
                raise self._columns.error(
                    line,
                    f"{name} is true, but episode {self._label} goes on. "
                    "Rename the column that does not mark episodes.",
                )

    def _enter(self, place: int, name: str, cell: object) -> None:
        """The rows of a vector environment's copies are consecutive steps only within one copy."""
        label = "" if cell is None else str(cell).strip()
        if not label or label == next(reversed(self._environments), None):
            return
        if label in self._environments:
            problem = f"{name.strip()} {label} had ended. Sort the rows by {name.strip()}, then time."
            raise self._columns.error(place, problem)
        if len(self._environments) > _MOST_LABELS:
            self._environments.popitem()
        self._environments[label] = None
        self._cell, self._label, self._ended = self, None, set()
        self.begin()

    def _relabel(self, place: int, cell: object) -> None:
        self._cell = cell
        text = "" if cell is None else str(cell).strip()
        number = whole_number(text)
        label = text if number is None else number
        # A spreadsheet often names a group on its first row only.
        if label == self._label or (not text and self._label is not None):
            return
        if self._label == "" or (self._label is not None and type(label) is not type(self._label)):
            problem = (
                f"the episode is {label!r} here and {self._label!r} before. Number or name every one alike."
            )
            raise self._columns.error(place, problem)
        if label in self._ended:
            raise self._columns.error(
                place, f"episode {label} had ended. Sort the rows by episode, then step."
            )
        if len(self._ended) < _MOST_LABELS:
            self._ended.add(self._label)
        self._label = label
        self.begin()

    def _count(self, place: int, text: str) -> None:
        step, last = whole_number(text), self._last
        if step is None or (last is not None and step != last + 1):
            if step is None or step != self._first or step == last or step > 1:
                problem = f"the step is {text.strip()!r}" + ("" if last is None else f", after step {last}")
                remedy = (
                    "A trace needs every step once, in order. If this column does not count steps, rename it."
                )
                raise self._columns.error(place, f"{problem}. {remedy}")
            self.begin()
        if self._first is None:
            self._first = step
        self._last = step
