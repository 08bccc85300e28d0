"""The rows of a trace, a few hundred at a time, in the one form that every format is read into."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count
from operator import itemgetter, not_
from typing import Any, Literal, NamedTuple

from repairrl.errors import InputError
from repairrl.traces.columns import Columns, Place, is_blank
from repairrl.traces.episodes import is_marker
from repairrl.variables import State, Value

BLOCK_ROWS = 512

_MOST_SPELLINGS = 1 << 16
_MOST_KNOWN_VALUES = 1 << 17
_LONGEST_SPARE_CELL = 200


class Section(NamedTuple):
    """A stretch that the format itself sets apart: an episode, or a recording, which may stop anywhere.

    `ending` says how the part before it ended, and how this one does if it is the last.
    """

    number: int
    ending: Literal["unmarked", "stopped"]


@dataclass
class Block:
    """Each list has an entry for each row. A state lacks the variables whose cells are blank.

    `following` has the next inputs that a row gives, if any, and `cells` the columns that are no variable's.
    """

    places: list[Place] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    parts: list[Section] = field(default_factory=list)
    following: list[State | None] = field(default_factory=list)
    cells: dict[str, Sequence[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.states)

    def column(self, name: str | None) -> Sequence[Any]:
        return self.cells[name] if name in self.cells else [None] * len(self)

    def taken(self, rows: Sequence[int]) -> Block:
        def take(column: Sequence[Any]) -> list[Any]:
            return list(map(column.__getitem__, rows))

        cells: dict[str, Sequence[Any]] = {name: take(column) for name, column in self.cells.items()}
        return Block(take(self.places), take(self.states), take(self.parts), take(self.following), cells)

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        def join(columns: Iterable[Sequence[Any]]) -> list[Any]:
            return list(chain.from_iterable(columns))

        names = dict.fromkeys(name for block in blocks for name in block.cells)
        return cls(
            join(block.places for block in blocks),
            join(block.states for block in blocks),
            join(block.parts for block in blocks),
            join(block.following for block in blocks),
            {name: join(block.column(name) for block in blocks) for name in names},
        )


class RowFormat:
    """Reads rows that have one list of names. `known` has recent states, by their `pick` of cells."""

    def __init__(self, columns: Columns, place: Place, names: Sequence[str], *, last: bool = False) -> None:
        self.columns, self._width = columns, len(names)
        self.positions = positions = columns.match(place, names, last=last)
        self._fields: list[tuple[str, int, dict[Any, Value]]] = [(n, at, {}) for n, at in positions.items()]
        later = columns.match_next(names)
        self._next_fields = [(n, later[n], spellings) for n, _, spellings in self._fields if n in later]
        self.has_next = bool(later)
        self.spare: dict[str, int] = {}
        for at, name in enumerate(names):
            if columns.steps and not columns.lookup(name) and not columns.next_input(name):
                self.spare.setdefault(name.strip(), at)
        self.pick = itemgetter(*positions.values())
        self.known: dict[object, dict[str, Value]] = {}
        self._most_known = _MOST_KNOWN_VALUES // len(positions)

    def is_header(self, cells: Sequence[str]) -> bool:
        lookup = self.columns.lookup
        return all(any(v.name == name for v in lookup(cells[at])) for name, at, _ in self._fields)

    def is_step(self, cells: Sequence[str]) -> bool:
        try:
            return len(cells) == self._width and bool(self.read(0, cells))
        except InputError:
            return False

    def recognise(self, cells: Sequence[Any], key: object = None) -> dict[str, Value] | None:
        """The state, if `read` has seen each cell's spelling. It is then `known` by `key`, if given."""
        try:
            state = {name: spellings[cells[at]] for name, at, spellings in self._fields}
        except (KeyError, TypeError):
            return None
        if len(self.known) > self._most_known:
            self.known.clear()
        if key is not None:
            self.known[key] = state
        return state

    def recognise_all(self, rows: Sequence[Sequence[Any]], keys: Sequence[object]) -> list[State] | None:
        """The state of each row, if all are recognised. Most are `known`, and are looked up in bulk."""
        states: list[Any] = list(map(self.known.get, keys))
        for at in compress(count(), map(not_, states)):
            if (state := self.recognise(rows[at], keys[at])) is None:
                return None
            states[at] = state
        return states

    def read(self, place: Place, cells: Sequence[Any]) -> dict[str, Value]:
        return self._values(place, cells, self._fields)

    def following(self, place: Place, cells: Sequence[Any]) -> State | None:
        """The next inputs, if the row gives them all."""
        inputs = self._values(place, cells, self._next_fields)
        return inputs if len(inputs) == len(self._next_fields) else None

    def _values(
        self, place: Place, cells: Sequence[Any], fields: list[tuple[str, int, dict[Any, Value]]]
    ) -> dict[str, Value]:
        state = {}
        for name, at, spellings in fields:
            if (cell := cells[at]) in spellings:
                state[name] = spellings[cell]
                continue
            try:
                state[name] = self.columns.value(place, name, cell)
            except InputError:
                if not (self.columns.steps and is_blank(cell)):
                    raise
            if name in state and len(spellings) < _MOST_SPELLINGS:
                spellings[cell] = state[name]
        return state

    def block(self, places: list[Place], states: list[State], parts: list[Section], rows: list[Any]) -> Block:
        """With the columns that may tell the time or the episode, and none of long cells, such as images."""
        following = list(map(self.following, places, rows) if self.has_next else [None] * len(rows))
        cells: dict[str, Sequence[Any]] = {
            name: list(map(itemgetter(at), rows))
            for name, at in self.spare.items()
            if len(str(rows[0][at])) <= _LONGEST_SPARE_CELL or is_marker(name)
        }
        return Block(places, states, parts, following, cells)
