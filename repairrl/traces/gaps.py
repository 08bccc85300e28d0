"""Cuts the rows of a trace at its resets and its gaps. The two rows around either are no transition."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, count, pairwise, repeat
from operator import ne, sub
from typing import Any, Literal, NamedTuple

from repairrl.errors import InputError
from repairrl.traces.blocks import Block, Part
from repairrl.traces.columns import Columns, Place, located
from repairrl.traces.episodes import Ending, Labels, Markers, find_markers, raised_flags
from repairrl.traces.order import Survey, read_steps
from repairrl.traces.successors import leads_to, use_of_next
from repairrl.variables import State

End = Literal["final", "cut", "gap", "stopped", "unmarked", "done", "terminated"]
"""What follows a run. After the first two, nothing is missing: its last state is the episode's final
observation, or the run is cut where that says nothing of the world, as by a time limit. After the others, the
result of its last step is missing: at a gap, where a recording stopped, or where its episode ended."""


@dataclass
class Run:
    """Consecutive steps, of which the last may lack its outputs. A real keeps the number that was logged.

    The first is number `step` of its `episode`. For each state, `places` says where it stands in `source`,
    and `times` has its device and its date, if a clock tells every row apart. While a trace is being read,
    `end` is None on a piece of a run that the next piece continues.
    """

    source: str
    episode: int = 0
    step: int = 0
    end: End | None = None
    states: list[State] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    times: list[tuple[object, float]] = field(default_factory=list)

    @property
    def begins(self) -> bool:
        return self.step == 0

    @property
    def is_lost(self) -> bool:
        """Whether the result of its last step is missing."""
        return self.end not in ("final", "cut")


class _Row(NamedTuple):
    place: Place
    state: State
    part: Part
    following: State | None
    step: int | None
    time: float


class Cutter:
    """Reads the rows once, in order. Most rows just go on from the one above, and are taken in bulk."""

    def __init__(self, survey: Survey, columns: Columns) -> None:
        self._columns, self._devices = columns, survey.devices
        head, clock = survey.head, survey.clock
        counted = [step for step in survey.steps if step is not None]
        self._first_step = min(counted, default=0)
        # A count that runs on through all episodes may count each reset too.
        strides = Counter(b - a for a, b in pairwise(counted) if b - a != 1)
        usual = strides.most_common(1)[0] if strides and min(strides) > 0 else (1, 0)
        self._reset_stride = usual[0] if usual[1] > 1 else 1
        # Beside a step count, a pause in the time is the computer's unless the clock is the world's own.
        self._clock = (
            clock
            if clock
            and clock.direction > 0
            and not (counted and (clock.kind == "counter" or not clock.exact))
            else None
        )
        self._dated = bool(self._clock and self._clock.kind == "date" and self._clock.pace.shortest)
        self._outputs = columns.outputs & columns.required
        self._answers = bool(self._outputs) or any(not columns.outputs.isdisjoint(s) for s in head.states)
        self._width = max(len(columns.required), *map(len, head.states))
        self._uses_next, self._shuffled, self._next_is_reset = use_of_next(
            survey, timed=self._clock is not None
        )
        self._environments, self._episodes = Labels(columns, alike=False), Labels(columns, alike=True)
        self._pieces: list[Run] = []
        self._run: Run | None = None
        self._last: _Row | None = None
        self._kept: _Row | None = None
        self._kept_any = self._flags_precede_finals = False
        self._episode, self._position = -1, 0
        self._ending: Ending | None = None
        self._flagged: tuple[Place, str, int] | None = None
        self._interrupted: End | None = None
        self._rows = self._gaps = self._copies = self._hours = 0
        self._first_gap: Place = 0
        self._blanks: Counter[str] = Counter()
        self._never_false = {name for name in columns.required if columns.variables[name].kind == "boolean"}
        self._lone_blanks: set[str] = set()

    def pieces(self, blocks: Iterable[Block]) -> Iterator[Run]:
        for block in blocks:
            self._cut(block)
            if run := self._run:
                self._pieces.append(run)
                self._run = Run(run.source, run.episode, run.step + len(run.states))
            yield from self._pieces
            self._pieces.clear()
        if self._last is not None:
            self._end_episode(self._last.part.ending)
        yield from self._pieces
        self._refuse_sparse()

    @property
    def gaps(self) -> int:
        return self._gaps

    def notes(self) -> Iterator[str]:
        source, clock = self._columns.source, self._clock
        if self._gaps:
            where = located(source, self._first_gap)
            note = f"{source} has {self._gaps:,} gap{'s' * (self._gaps > 1)}, the first at {where}."
            note += " No step is read across a gap."
            if clock and clock.pace.period:
                note += f" By {clock}, a step takes {clock.pace.period:.6g}."
            if self._hours:
                note += " If the clock was changed for daylight saving, write its offset, as in 02:30+02:00."
            yield note
        if clock and clock.pace.is_blurred:
            longest = clock.pace.longest
            yield f"In {source}, {clock} is irregular, so only a wait of over {longest:.3g} counts as a gap."
        if self._copies:
            yield f"In {source}, {self._copies:,} rows repeat the row above and its time, and are read once."
        if self._shuffled:
            yield f"The rows of {source} do not go on from one another, so each is read as a step on its own."

    def _cut(self, block: Block) -> None:
        columns, size = self._columns, len(block)
        self._rows += size
        markers = find_markers(tuple(block.cells))
        starts, ends = (
            raised_flags(columns, block.places, {name: block.cells[name] for name in names})
            for names in (markers.starts, markers.ends)
        )
        steps = read_steps(block, markers.step, columns)
        times, waits = self._clock.follow(block, columns) if self._clock else ([math.nan] * size, [])
        following = block.following if self._uses_next else [None] * size
        labelled = [
            block.parts,
            *(block.column(n) for n in (self._devices or markers.environment, markers.episode) if n),
        ]
        odd = {0, *starts, *ends, *compress(count(), map(ne, map(len, block.states), repeat(self._width)))}
        for cells in labelled:
            odd.update(compress(count(1), map(ne, cells, cells[1:])))
        if markers.step:
            odd.update(_miscounted(steps))
        if self._clock:
            odd.update(self._clock.pace.misfits(waits))
        if self._uses_next:
            rows = enumerate(zip(following, block.states[1:], strict=False), start=1)
            odd.update(at for at, (inputs, state) in rows if self._shuffled or not leads_to(inputs, state))
        self._never_false -= {n for n in self._never_false if any(s.get(n) is False for s in block.states)}

        def row(at: int) -> _Row:
            return _Row(
                block.places[at], block.states[at], block.parts[at], following[at], steps[at], times[at]
            )

        # What an odd row means can take two more to show.
        for at, until in pairwise(
            [*sorted({n for first in odd for n in range(first, min(first + 3, size))}), size]
        ):
            changed = self._relabelled(block, markers, at) or at in starts
            self._take(
                row(at), waits[at] if waits else math.nan, changed, at in starts, ends.get(at), markers
            )
            if until > at + 1:
                self._extend(
                    block.states[at + 1 : until], block.places[at + 1 : until], times[at + 1 : until]
                )
                self._last = self._kept = row(until - 1)

    def _relabelled(self, block: Block, markers: Markers, at: int) -> bool:
        place, devices = block.places[at], self._devices or markers.environment
        moved = devices in block.cells and self._environments.changes(
            place, devices, block.cells[devices][at]
        )
        if moved:
            self._episodes.reset()
        name = markers.episode
        return (name is not None and self._episodes.changes(place, name, block.cells[name][at])) or moved

    def _take(
        self, row: _Row, wait: float, changed: bool, starts: bool, flags: list[str] | None, markers: Markers
    ) -> None:
        last, clock = self._last, self._clock
        if last is not None and clock and math.isnan(wait):
            # A blank time is taken to be the one that was due.
            row = row._replace(time=last.time + clock.pace.period) if math.isnan(row.time) else row
            wait = clock.waits([last.time, row.time])[0]
        restarts = self._restarts(row, wait)
        if last is not None and not changed and self._is_copy(row, last, wait, bool(flags)):
            self._copies += 1
            return
        skipped = 0 if last is None or row.step is None or last.step is None else row.step - last.step - 1
        labelled = self._episodes.label not in (None, "")
        # Without labels, a flag ends its episode, which may still have a row for its final observation.
        is_final = last is not None and self._is_answered(last.state) and not self._is_answered(row.state)
        over = self._ending is not None and not labelled and not is_final
        if last is None or changed or restarts or over or row.part != last.part:
            if last is not None:
                self._end_episode("unmarked" if row.part == last.part else last.part.ending, row)
            self._episode += 1
            counts_on = starts or (last is not None and skipped + 1 in (1, self._reset_stride))
            late = row.step is not None and not counts_on and not (row.step == self._first_step <= 1)
            self._position = (
                max(1, (row.step or 0) - min(self._first_step, 1)) if late else int(self._shuffled)
            )
            self._ending = self._flagged = None
        else:
            mistimed = bool(clock and not math.isnan(wait) and clock.pace.misfits([wait]))
            if mistimed and clock and not clock.pace.period:
                raise self._columns.error(
                    row.place, f"{clock} goes back here. Sort the rows from the oldest on."
                )
            if mistimed and clock and clock.kind in ("date", "time of day"):
                self._hours += abs(abs(wait - clock.pace.period) - 3600) < min(clock.pace.period / 2, 60)
            if mistimed and clock and row.step is None and math.isfinite(wait):
                skipped = round(wait / clock.pace.period) - 1
            self._position += max(skipped, 0)
            if skipped or mistimed:
                self._interrupt(adjacent=False)
            elif not self._is_answered(last.state):
                self._interrupt(adjacent=self._has_inputs(row.state))
            elif self._shuffled or not leads_to(last.following, row.state):
                self._interrupt(adjacent=False)
            self._count_blanks(last.state)
            self._check_end(row, flags)
        if flags:
            self._ending = markers.ending(flags)
            if self._flags_precede_finals:
                self._flagged = self._flagged or (row.place, flags[0], 0)
        self._last = (
            row
            if row.step is not None or last is None or last.step is None
            else row._replace(step=last.step + 1)
        )
        self._keep(row)

    def _restarts(self, row: _Row, wait: float) -> bool:
        """Whether the step count or the clock has gone back to where it started."""
        last, clock = self._last, self._clock
        if last is None:
            return False
        if row.step is not None:
            return row.step == self._first_step <= 1 and row.step != last.step
        return bool(
            clock
            and clock.kind != "counter"
            and row.time == clock.first < last.time
            and clock.pace.misfits([wait])
        )

    def _is_copy(self, row: _Row, last: _Row, wait: float, ends: bool) -> bool:
        """Whether the row is the one above again. Two episodes of one step may be alike by chance."""
        if (row.state, row.part, row.following) != (last.state, last.part, last.following):
            return False
        if row.step is not None:
            return row.step == last.step and not (ends and row.step == self._first_step)
        clock = self._clock
        return bool(clock and wait == 0 and clock.pace.shortest and not (ends and row.time == clock.first))

    def _has_inputs(self, state: State) -> bool:
        return all(name in state for name in self._columns.inputs)

    def _is_answered(self, state: State) -> bool:
        return not self._answers or (
            self._outputs <= state.keys() and not self._columns.outputs.isdisjoint(state)
        )

    def _check_end(self, row: _Row, flags: list[str] | None) -> None:
        """An episode's label outranks `done`, but must not run on through what looks like a reset.

        Some programs set `done` on the first step of the next episode, and some add the final observation.
        """
        if not self._flagged and self._is_answered(row.state):
            self._ending = None  # It was on the episode's first row.
        if flags:
            self._flagged = self._flagged or (row.place, flags[0], 0)
        elif self._flagged:
            place, name, past = self._flagged
            self._flagged = place, name, past + 1
            if past:
                problem = f"{name} is true, but episode {self._episodes.label} goes on"
                raise self._columns.error(place, f"{problem}. Rename the column that does not mark episodes.")

    def _keep(self, row: _Row) -> None:
        state = row.state
        if not self._has_inputs(state):
            self._interrupt(adjacent=False)
            self._position += 1
            return
        if self._interrupted:
            self._close(self._interrupted)
        if self._run is None:
            if self._position and not self._shuffled:
                self._note_gap(row)
            self._run = Run(self._columns.source, self._episode, self._position)
        if not self._is_answered(state):
            state = {name: state[name] for name in self._columns.inputs}
        self._extend([state], [row.place], [row.time])
        self._kept, self._kept_any = row, True

    def _note_gap(self, row: _Row) -> None:
        self._gaps += 1
        self._first_gap = self._first_gap or row.place

    def _extend(self, states: Sequence[State], places: Sequence[Place], times: Sequence[float]) -> None:
        run = self._run
        assert run is not None
        run.states += states
        run.places += places
        if self._dated:
            run.times += zip(repeat(self._environments.label), times)
        self._position += len(states)

    def _interrupt(self, *, adjacent: bool) -> None:
        """The open run cannot go on. It is closed later, since its episode may end before another begins."""
        if self._kept is not None and not self._interrupted:
            # With no action, nothing is lost unless the next row shows that there was one.
            self._interrupted = "gap" if adjacent or self._is_answered(self._kept.state) else "cut"

    def _end_episode(self, otherwise: End, after: _Row | None = None) -> None:
        kept, ending = self._kept, self._ending
        if self._last is not None and (kept is None or self._interrupted):
            self._note_gap(self._last)
        if kept is None:
            return
        if self._next_is_reset and (ending or after):
            self._kept = kept._replace(following=None)
        shown = not self._is_answered(kept.state) or bool(
            self._flagged and self._flagged[0] != kept.place and not self._interrupted
        )
        if shown:
            self._flags_precede_finals |= self._flagged is not None
            self._close("final")
        elif ending == "truncated":
            self._close("gap" if self._interrupted else "cut", final=True)
        else:
            self._close(ending or otherwise, final=True)

    def _close(self, end: End, *, final: bool = False) -> None:
        run, kept = self._run, self._kept
        assert run is not None and kept is not None
        if kept.following is not None and self._is_answered(kept.state):
            run.states.append(kept.following)
            run.places.append(kept.place)
            end = "final" if final and not self._interrupted else "cut"
        run.end = end
        self._pieces.append(run)
        self._run, self._kept, self._interrupted = None, None, None

    def _count_blanks(self, state: State) -> None:
        """The state is not its episode's last, which may lack its outputs."""
        blank = self._columns.required - state.keys()
        self._blanks.update(blank)
        if state or len(blank) == 1:
            self._lone_blanks |= blank

    def _refuse_sparse(self) -> None:
        """A blank that stands for false, or for "as above", must not pass for a gap."""
        if not self._kept_any:
            raise InputError(f"{self._columns.source}: no row has a value for every input.")
        for name, blanks in sorted(self._blanks.items()):
            steps = self._rows - self._episode - 1
            if 2 * blanks > steps or name in self._never_false & self._lone_blanks:
                problem = f"{name} has no value in {blanks:,} of {steps:,} steps"
                raise InputError(
                    f"{self._columns.source}: {problem}. If the blanks stand for a value, write it out."
                )


def _miscounted(steps: Sequence[Any]) -> Iterable[int]:
    if None in steps:
        return range(len(steps))
    return compress(count(1), map(ne, map(sub, steps[1:], steps), repeat(1)))
