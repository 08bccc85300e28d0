"""The one reader of traces, be they files, DataFrames or lists of states. It reads lists of actions too."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.runtime.labels import checked_actions
from repairrl.runtime.monitor import Gap
from repairrl.traces.blocks import Block
from repairrl.traces.columns import Columns
from repairrl.traces.formats import file_blocks
from repairrl.traces.gaps import Cutter, Run
from repairrl.traces.objects import frame_blocks, is_frame, listed_blocks
from repairrl.traces.order import in_order
from repairrl.variables import Sensor, State, Variable

TraceSource = StrPath | Iterable[Any]
"""A file, a pandas DataFrame, or a list of states."""

Traces = StrPath | Iterable[TraceSource]
"""One file or DataFrame, or a list of traces."""

Tap = Callable[[Iterable[Block]], Iterable[Block]]


class Trace:
    """A log of steps. A file is read afresh each time, and as a stream, so it can be of any length.

    It may lack the outputs that are `optional`. After a reading, `gaps` and `notes` say what was seen.
    Readings are taken as the `sensors` give them. With `keep_missing`, a missing one is None, and no gap.
    """

    def __init__(
        self,
        source: TraceSource,
        variables: Sequence[Variable],
        optional: Collection[str] = (),
        number: int = 0,
        *,
        sensors: Sequence[Sensor] = (),
        keep_missing: bool = False,
    ) -> None:
        self.source: Any = source
        self.is_file = isinstance(source, str | os.PathLike)
        self.is_list = not self.is_file and not is_frame(source)
        self.name = str(source) if self.is_file else f"Trace {number}"
        self._variables = [variable for variable in variables if variable.owner != "aux"]
        self._optional, self._sensors, self._keep_missing = set(optional), sensors, keep_missing
        self._kept: list[Run] | None = None
        self.gaps = 0
        self.notes: list[str] = []
        self._unjudged: list[str] = []

    def kept(self) -> Trace:
        """This trace, made fit to be read again, and in another process. Only a plain file is fit already."""
        if not self.is_file or not Path(self.source).is_file():
            self._kept, self.source = list(self.pieces()), None
        return self

    def pieces(self, tap: Tap = iter) -> Iterator[Run]:
        """The runs, of which a long one comes in several pieces. The sorted rows pass through `tap`."""
        if self._kept is not None:
            yield from self._kept
            return
        columns = Columns(self.name, self._variables, self._optional, sensors=self._sensors)
        blocks = self._blocks(columns)
        if (first := next(blocks, None)) is None:
            if self.is_list:
                return
            raise InputError(f"{self.name}: the trace has no steps.")
        notes: list[str] = []
        survey, blocks = in_order(chain([first], blocks), columns, notes)
        cutter = Cutter(survey, columns, keep_missing=self._keep_missing)
        yield from cutter.pieces(tap(blocks))
        self.gaps, self.notes, self._unjudged = cutter.gaps, [*notes, *cutter.notes()], []
        if columns.absent and not self.is_list:
            names = ", ".join(columns.absent)
            self._unjudged.append(
                f"{self.name} has no values for {names}: taking those that keep the guarantees."
            )
        if cutter.unfinished:
            lacking = f"{self.name} lacks the final observation of {cutter.unfinished:,} of its episodes"
            self._unjudged.append(f"{lacking}, so what their last steps led to was not judged.")

    def _blocks(self, columns: Columns) -> Iterator[Block]:
        if self.is_file:
            return file_blocks(self.source, columns)
        return (listed_blocks if self.is_list else frame_blocks)(self.source, columns)

    def runs(self, most: int | None = None, tap: Tap = iter) -> Iterator[Run]:
        """The trace cut at its resets and its gaps. The reading stops once it is past `most` states."""
        run, size = None, 0
        for piece in self.pieces(tap):
            run = run or Run(piece.source, piece.episode, piece.step, piece.row)
            run.states += piece.states
            run.places += piece.places
            run.times += piece.times
            size += len(piece.states)
            if most is not None and size > most:
                yield run
                return
            if piece.end is not None:
                run.end, run.meets_dropout = piece.end, piece.meets_dropout
                yield run
                run = None

    def episodes(self) -> Iterator[Iterator[State | Gap]]:
        """Each episode as a stream of states and gaps. Read each one before asking for the next."""
        for _, pieces in groupby(self.pieces(), attrgetter("episode")):
            yield chain.from_iterable(_with_gaps(pieces))

    def warnings(self) -> list[str]:
        """The notes, and what else a monitor of the trace could not judge."""
        return [*self.notes, *self._unjudged]


def _with_gaps(pieces: Iterable[Run]) -> Iterator[Sequence[State | Gap]]:
    continues = False
    for piece in pieces:
        if not continues and not piece.begins:
            yield [Gap(piece.step)]
        yield piece.states
        continues = piece.end is None


def traces_of(
    traces: Traces,
    variables: Sequence[Variable],
    optional: Collection[str] = (),
    sensors: Sequence[Sensor] = (),
) -> Iterator[Trace]:
    """What a user gave as `traces`."""
    sources: Any = [traces] if isinstance(traces, str | os.PathLike) or is_frame(traces) else traces
    if not isinstance(sources, Iterable):
        raise InputError(f"Expected a file, a DataFrame or a list of traces, not {type(traces).__name__}.")
    for number, source in enumerate(sources):
        if isinstance(source, Mapping):
            raise InputError("Expected a list of traces, and found a state. Write one trace as [states].")
        if not isinstance(source, os.PathLike | Iterable):
            raise InputError(
                f"Trace {number} must be a file, a DataFrame or a list of states, not {source!r}."
            )
        yield Trace(source, variables, optional, number, sensors=sensors)


def read_actions(path: StrPath, variables: Sequence[Variable]) -> list[State]:
    """The outputs of each action, one a row. The shield chooses the system variables that it lacks."""
    outputs = [variable for variable in variables if variable.owner == "sys"]
    columns = Columns(str(path), outputs, [variable.name for variable in outputs], steps=False)
    actions = [state for block in file_blocks(path, columns) for state in block.states]
    if not actions:
        raise InputError(f"{path}: the file lists no actions.")
    return list(checked_actions(variables, actions))
