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
from repairrl.traces.blocks import Block, Section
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

    The first is number `step` of its `episode`, and number `row` of the sorted rows. For each state, `places`
    says where it stands in `source`, and `times` has its device and its date, if a clock tells every row
    apart. While a trace is being read, `end` is None on a piece of a run that the next piece continues.
    A run that `meets_dropout` is followed by a row that was logged, but lacks a reading.
    """

    source: str
    episode: int = 0
    step: int = 0
    row: int = 0
    end: End | None = None
    states: list[State] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    times: list[tuple[object, float]] = field(default_factory=list)
    meets_dropout: bool = False

    @property
    def begins(self) -> bool:
        return self.step == 0

    @property
    def is_lost(self) -> bool:
        """Whether the result of its last step is missing."""
        return self.end not in ("final", "cut")


class _LoggedStep(NamedTuple):
    place: Place
    state: State
    part: Section
    following: State | None
    step: int | None
    time: float


class Cutter:
    """Reads the rows once, in order. Most rows just go on from the one above, and are taken in bulk."""

    def __init__(self, survey: Survey, columns: Columns, *, keep_missing: bool) -> None:
        self._columns, self._devices, self._keep_missing = columns, survey.devices, keep_missing
        self._unread: dict[str, Any] = dict.fromkeys(columns.inputs)
        self._never_read = set(columns.inputs if keep_missing else ())
        head, clock = survey.head, survey.clock
        counted = [step for step in survey.steps if step is not None]
        self._first_step = min(counted, default=0)
        # A count that runs on through all episodes may count each reset too.
        strides = Counter(b - a for a, b in pairwise(counted) if b - a != 1)
        usual = strides.most_common(1)[0] if strides and min(strides) > 0 else (1, 0)
        self._reset_stride = usual[0] if usual[1] > 1 else 1
        # Beside a step count, a pause in the time is the computer's unless the clock is the world's own.
        outranked = bool(clock and counted and (clock.kind == "counter" or not clock.exact))
        # Nor does an agent's loop, which marks its episodes, miss a step where its pace is uneven anyway.
        self._uneven = (
            clock if clock and not counted and clock.pace.is_blurred and survey.markers.ends else None
        )
        outranked |= self._uneven is not None
        self._clock = clock if clock and clock.direction > 0 and not outranked else None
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
        self._last: _LoggedStep | None = None
        self._kept: _LoggedStep | None = None
        self._kept_any = self._flags_precede_finals = False
        self._episode, self._position = -1, 0
        self._ending: Ending | None = None
        self._flagged: tuple[Place, str, int] | None = None
        self._interrupted: End | None = None
        self.gaps = self.unfinished = self._rows = self._row = self._copies = self._hours = 0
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
                self._run.meets_dropout = run.meets_dropout
            yield from self._pieces
            self._pieces.clear()
        if self._last is not None:
            self._end_episode(self._last.part.ending)
        yield from self._pieces
        self._refuse_sparse()

    def notes(self) -> Iterator[str]:
        source, clock = self._columns.source, self._clock
        if self.gaps:
            where = located(source, self._first_gap)
            note = f"{source} has {self.gaps:,} gap{'s' * (self.gaps > 1)}, the first at {where}."
            note += " No step is read across a gap."
            if clock and clock.pace.period:
                note += f" By {clock}, a step takes {clock.pace.period:.6g}."
            if self._hours:
                note += " If the clock was changed for daylight saving, write its offset, as in 02:30+02:00."
            yield note
        if clock and clock.pace.is_blurred:
            longest = clock.pace.longest
            yield f"In {source}, {clock} is irregular, so only a wait of over {longest:.3g} counts as a gap."
        if self._uneven:
            yield f"In {source}, {self._uneven} is irregular, so it cannot show gaps. A column `step` would."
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
        untimed = [math.nan] * size
        times, waits, misfits = self._clock.follow(block, columns) if self._clock else (untimed, untimed, [])
        following = block.following if self._uses_next else [None] * size
        labelled = [
            block.parts,
            *(block.column(n) for n in (self._devices or markers.environment, markers.episode) if n),
        ]
        partial = list(compress(count(), map(ne, map(len, block.states), repeat(self._width))))
        # What a blank or a flag means can take a row or two more to show, even in the next block.
        odd = {0, 1, *misfits, *starts, *partial, *ends, *(at + 1 for at in (*partial, *ends))}
        odd.update(at + 2 for at in (ends if markers.episode else ()))
        for cells in labelled:
            if cells.count(cells[0]) < size:
                odd.update(compress(count(1), map(ne, cells, cells[1:])))
        if markers.step:
            odd.update(_miscounted(steps))
        if self._uses_next:
            rows = enumerate(zip(following, block.states[1:], strict=False), start=1)
            odd.update(at for at, (inputs, state) in rows if self._shuffled or not leads_to(inputs, state))
        self._never_false -= {n for n in self._never_false if any(s.get(n) is False for s in block.states)}
        self._never_read -= {n for n in self._never_read if any(n in state for state in block.states)}

        cells = block.places, block.states, block.parts, following, steps, times
        for at, until in pairwise([*sorted(at for at in odd if at < size), size]):
            row = _LoggedStep._make([column[at] for column in cells])
            relabelled, self._row = self._relabelled(block, markers, at), self._rows - size + at
            if (
                self._take(row, waits[at], ends.get(at), relabelled=relabelled, starts=at in starts)
                and at in ends
            ):
                self._ending = markers.ending(ends[at])
            if until > at + 1:
                rest = slice(at + 1, until)
                self._extend(block.states[rest], block.places[rest], times[rest])
                self._last = self._kept = _LoggedStep._make([column[until - 1] for column in cells])

    def _relabelled(self, block: Block, markers: Markers, at: int) -> bool:
        place, devices, name = block.places[at], self._devices or markers.environment, markers.episode
        moved = devices in block.cells and self._environments.changes(
            place, devices, block.cells[devices][at]
        )
        if moved:
            self._episodes.reset()
        return (name is not None and self._episodes.changes(place, name, block.cells[name][at])) or moved

    def _take(
        self, row: _LoggedStep, wait: float, flags: list[str] | None, *, relabelled: bool, starts: bool
    ) -> bool:
        """Take a row that may not just go on from the last. False if it is only a copy of that."""
        last, clock = self._last, self._clock
        if last is None:
            self._begin(row, known=starts)
        else:
            if clock and math.isnan(wait):
                # A blank time is taken to be the one that was due, and so is a blank step.
                row = row._replace(time=last.time + clock.pace.period) if math.isnan(row.time) else row
                wait = clock.waits([last.time, row.time])[0]
            if row.step is None and last.step is not None:
                row = row._replace(step=last.step + 1)
            if not relabelled and self._is_copy(row, last, wait, bool(flags) or starts):
                self._copies += 1
                return False
            is_final = self._is_answered(last.state) and not self._is_answered(row.state)
            # Without labels, a flag ends its episode, which may still have a row for its final observation.
            over = self._ending is not None and not is_final and self._episodes.label in (None, "")
            if relabelled or starts or over or row.part != last.part or self._restarts(row, wait):
                self._end_episode("unmarked" if row.part == last.part else row.part.ending, row)
                stride = (row.step or 0) - (last.step or 0)
                self._begin(row, known=starts or stride in (1, self._reset_stride))
            else:
                self._go_on(row, last, wait, is_final=is_final)
                self._check_end(row, flags)
        if flags and self._flags_precede_finals:
            self._flagged = self._flagged or (row.place, flags[0], 0)
        self._last = row
        self._keep(row)
        return True

    def _begin(self, row: _LoggedStep, *, known: bool) -> None:
        """Begin an episode. Unless this row is `known` to be its first, a step count may deny that."""
        self._episode += 1
        self._ending = self._flagged = None
        self._position = int(self._shuffled)
        if row.step is not None and not known and not (row.step == self._first_step <= 1):
            self._position = max(1, row.step - min(self._first_step, 1))

    def _go_on(self, row: _LoggedStep, last: _LoggedStep, wait: float, *, is_final: bool) -> None:
        """Go on in an episode, after a gap if there is one."""
        clock = self._clock
        skipped = 0 if row.step is None or last.step is None else row.step - last.step - 1
        mistimed = bool(clock and math.isfinite(wait) and clock.pace.misfits([wait]))
        # A final observation may be logged at once, under the number and the time of its step.
        if is_final and skipped in (-1, 0) and not (clock and (wait < 0 or wait > clock.pace.longest)):
            skipped, mistimed = 0, False
        if clock and mistimed:
            period = clock.pace.period
            if not period:
                problem = f"{clock} goes back here. Sort the rows from the oldest on."
                raise self._columns.error(row.place, problem)
            self._hours += clock.kind in ("date", "time of day") and abs(abs(wait - period) - 3600) < 1
            skipped = round(wait / period) - 1 if row.step is None else skipped
        self._position += max(skipped, 0)
        if skipped or mistimed or self._shuffled or not leads_to(last.following, row.state):
            self._interrupt(adjacent=False)
        elif not self._is_answered(last.state):
            self._interrupt(adjacent=self._has_inputs(row.state))
        self._count_blanks(last.state)

    def _restarts(self, row: _LoggedStep, wait: float) -> bool:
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

    def _is_copy(self, row: _LoggedStep, last: _LoggedStep, wait: float, ends: bool) -> bool:
        """Whether the row is the one above again. Two episodes of one step may be alike by chance."""
        if (row.state, row.part, row.following) != (last.state, last.part, last.following):
            return False
        if row.step is not None:
            return row.step == last.step and not (ends and row.step == self._first_step)
        clock = self._clock
        return bool(clock and wait == 0 and clock.pace.shortest and not (ends and row.time == clock.first))

    def _has_inputs(self, state: State) -> bool:
        return (self._keep_missing and bool(state)) or all(name in state for name in self._columns.inputs)

    def _is_answered(self, state: State) -> bool:
        return not self._answers or (
            self._outputs <= state.keys() and not self._columns.outputs.isdisjoint(state)
        )

    def _check_end(self, row: _LoggedStep, flags: list[str] | None) -> None:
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

    def _keep(self, row: _LoggedStep) -> None:
        state = row.state
        if not self._has_inputs(state):
            if self._run is not None and state and not self._interrupted:
                self._run.meets_dropout = True
            self._interrupt(adjacent=False)
            self._position += 1
            return
        if self._interrupted:
            self._close(self._interrupted)
        if self._run is None:
            if self._position and not self._shuffled:
                self._note_gap(row)
            self._run = Run(self._columns.source, self._episode, self._position, self._row)
        if not self._is_answered(state):
            state = {name: state[name] for name in self._unread if name in state}
        self._extend([self._unread | dict(state) if self._keep_missing else state], [row.place], [row.time])
        self._kept, self._kept_any = row, True

    def _note_gap(self, row: _LoggedStep) -> None:
        self.gaps += 1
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

    def _end_episode(self, otherwise: End, after: _LoggedStep | None = None) -> None:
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
        self.unfinished += end in ("done", "terminated")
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
        for name in sorted(self._never_read):
            raise InputError(f"{self._columns.source}: {name} has no value in any row.")
        if not self._kept_any:
            raise InputError(f"{self._columns.source}: no row has a value for every input.")
        for name, blanks in sorted(self._blanks.items()):
            steps = self._rows - self._episode - 1
            is_reading = self._keep_missing and name in self._unread
            if (2 * blanks > steps and not is_reading) or name in self._never_false & self._lone_blanks:
                problem = f"{name} has no value in {blanks:,} of {steps:,} steps"
                raise InputError(
                    f"{self._columns.source}: {problem}. If the blanks stand for a value, write it out."
                )


def _miscounted(steps: Sequence[Any]) -> Iterable[int]:
    if None in steps:
        return range(len(steps))
    return compress(count(1), map(ne, map(sub, steps[1:], steps), repeat(1)))
