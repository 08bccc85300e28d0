"""The columns that say where one episode ends and the next begins.

A false boundary would hide a step from the monitor, and a missed one would have a reset repaired as if it
were a step. So whatever is doubtful is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from repairrl.traces.columns import Columns, Place, folded, is_blank, truth, whole_number

Ending = Literal["terminated", "truncated", "done"]
"""What flags say of an episode's end: the world ended it, a time limit did, or one of the two."""

_NUMBER = "(id|idx|index|i|no|nr|num|number)"
_FLAG = "(is|has|was)?(env|ep|episode)?(is)?({})(flag)?"
_NAMES = (
    ("environment", "env(ironment)?(id|idx|index)"),
    ("environment", "(device|entity|sensor|machine)id"),
    ("episode", "episode(id|index)?"),
    ("episode", f"(current|{_NUMBER})?(ep|episode){_NUMBER}?|eps(id|idx)"),
    ("episode", "(trace|traj|trajectory)(id|idx|index|num|number)|trace"),
    ("step", "(time)?step"),
    ("step", "(ep|episode)(time)?step|step(idx|index|inepisode)"),
    ("start", _FLAG.format("(ep|episode)starts?|(new|startof)episode|isfirst(step)?")),
    ("terminated", _FLAG.format("terminated|terminations?")),
    ("terminal", _FLAG.format("terminals?")),  # Older programs set these at a time limit too.
    ("truncated", _FLAG.format("(timelimit)?truncated|truncations?|timeouts")),
    ("done", _FLAG.format("dones?|(ep|episode|game)(over|end|ended)|endofepisode|islast(step)?")),
)
"""What a column marks, by its name in lower case and without separators. An earlier name outranks a later."""

_ENDS = ("terminated", "terminal", "truncated", "done")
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
        true = set(map(_role, raised))
        if true & {"terminated", "terminal"}:
            return "terminated" if "terminated" in true else "done"
        denied = set(map(_role, self.ends)) & {"terminated", "terminal"}
        return "truncated" if denied or "truncated" in true else "done"


@lru_cache(maxsize=4096)
def _rank(name: str) -> int | None:
    key = re.sub(r"[\s_.#?-]", "", folded(name))
    ranks = (rank for rank, (_, pattern) in enumerate(_NAMES) if re.fullmatch(pattern, key))
    # A "time step" is as likely to be a duration.
    return None if re.fullmatch("time[ .]step", folded(name)) else next(ranks, None)


def _role(name: str) -> str | None:
    return None if (rank := _rank(name)) is None else _NAMES[rank][0]


@lru_cache(maxsize=4096)
def is_marker(name: str, *, nested: bool = False) -> bool:
    """Whether this key says where episodes begin. A `step` in a nested object may count anything."""
    return _role(name) is not None and not (nested and _role(name) == "step")


def is_flag(name: str) -> bool:
    return _role(name) in ("start", *_ENDS)


@lru_cache(maxsize=64)
def find_markers(names: tuple[str, ...]) -> Markers:
    """The markers among the names of the columns that are no variable's."""
    ranked = sorted(filter(is_marker, names), key=lambda name: _rank(name) or 0)
    found = [
        tuple(name for name in ranked if _role(name) in roles)
        for roles in (["environment"], ["episode"], ["step"], ["start"], _ENDS)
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
