"""Where one episode ends and the next begins, in a file of rows.

A false boundary would hide a step from the monitor, so whatever is doubtful is an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from repairrl.traces.columns import BOOLEANS, Columns, folded, whole_number

_EPISODE_NAMES = ("episode", "episode_id", "episode_index", "ep", "trace", "trace_id")
_STEP_NAMES = ("step", "timestep", "time_step")
_END_NAMES = ("done", "terminated", "truncated")
_MOST_LABELS = 10_000


@dataclass(frozen=True, slots=True)
class Markers:
    """The positions of the cells that name a row's episode, count its step, or say that it is the last."""

    episode: int | None
    step: int | None
    ends: tuple[int, ...]


def find_markers(columns: Columns, names: Sequence[str]) -> Markers | None:
    spare = {folded(name): at for at, name in enumerate(names) if columns.steps and not columns.lookup(name)}
    episode, step, ends = (
        [spare[n] for n in known if n in spare] for known in (_EPISODE_NAMES, _STEP_NAMES, _END_NAMES)
    )
    if not (episode or step or ends):
        return None
    return Markers(next(iter(episode), None), next(iter(step), None), () if episode else tuple(ends))


class Episodes:
    """Gives each row the number of its episode."""

    def __init__(self, columns: Columns) -> None:
        self.number = 0
        self._columns = columns
        self._cell: object = self
        self._label: int | str | None = None
        self._ended: set[int | str | None] = set()
        self._first: int | None = None
        self._last: int | None = None
        self._over = False

    def begin(self) -> None:
        self.number += 1
        self._first = self._last = None

    def follow(self, place: int, markers: Markers, cells: Sequence[Any]) -> None:
        if self._over:
            self.begin()
        if markers.episode is not None and cells[markers.episode] != self._cell:
            self._relabel(place, cells[markers.episode])
        if markers.step is not None:
            self._count(place, str(cells[markers.step]))
        if markers.ends:
            texts = [folded(str(cells[at])) for at in markers.ends]
            self._over = any(BOOLEANS.get(text) or text in ("1", "1.0") for text in texts)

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
