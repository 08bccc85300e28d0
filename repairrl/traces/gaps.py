"""Logs in which steps may be missing. The two rows around a gap are no transition."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median

from repairrl._support.files import StrPath
from repairrl.errors import InputError, LimitError
from repairrl.traces.columns import MISSING, Columns, Row, folded, whole_number
from repairrl.traces.reading import read_rows
from repairrl.variables import State, Value, Variable

MOST_STEPS = 1_000_000

_BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "none")
_TIME_OF_DAY = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_YEAR_FIRST = re.compile(r"^(\d{4})/(\d\d)/(\d\d)")
_LONGEST_STEP = 1.5


@dataclass
class Run:
    """Consecutive steps, of which the last may lack its outputs. A real keeps the number that was logged.

    The run `begins` an episode, or else follows a gap. It `ends` one, or else a gap follows. For each state,
    `places` says where it stands in the `source`.
    """

    source: str
    begins: bool = True
    ends: bool = True
    states: list[State] = field(default_factory=list)
    places: list[int | str] = field(default_factory=list)


class _GappyColumns(Columns):
    def __init__(self, source: str, variables: Sequence[Variable], optional: Collection[str]) -> None:
        super().__init__(source, variables, optional)
        self.stamps: dict[str, tuple[str, str]] = {}

    def value(self, place: int | str, name: str, given: object) -> Value:
        try:
            return super().value(place, name, given)
        except InputError:
            if folded(str(given)) in _BLANKS:
                return MISSING
            raise

    def _real(self, place: int | str, variable: Variable, text: str) -> Value:
        super()._real(place, variable, text)
        return float(text.replace(",", "."))


def read_runs(
    path: StrPath, variables: Sequence[Variable], *, optional: Collection[str] = ()
) -> tuple[list[Run], str]:
    """The file cut at its resets and gaps, and a sentence on the gaps, which may be empty.

    A gap is a missing value, a step count that jumps, or time stamps further apart than is usual.
    """
    visible = [variable for variable in variables if variable.owner != "aux"]
    columns = _GappyColumns(str(path), visible, optional)
    rows: list[Row] = []
    steps, times, clock = [], [], ""
    for row in read_rows(path, columns):
        if len(rows) == MOST_STEPS:
            raise too_long(str(path))
        rows.append(row)
        count, time = columns.stamps.pop("step", None), columns.stamps.pop("time", None)
        steps.append(_count(columns, row[0], *count) if count else None)
        times.append(_seconds(columns, row[0], *time) if time else None)
        clock = time[0] if time else clock
    if not rows:
        raise InputError(f"{path}: the trace has no steps.")
    resets = [at == 0 or rows[at][1] != rows[at - 1][1] for at in range(len(rows))]
    _refuse_sparse(columns, [row[2] for row, last in zip(rows, [*resets[1:], True], strict=True) if not last])
    _waits(path, "the step", steps, resets)
    jumps, period = _jumps(_waits(path, clock, times, resets))
    first_step = min((step for step in steps if step is not None), default=None)
    first_time = min((time for time in times if time is not None and time == time), default=None)
    outputs = {variable.name for variable in visible if variable.owner == "sys"}
    runs: list[Run] = []
    gaps, cut = 0, True
    for at, (place, _, state) in enumerate(rows):
        step, last = steps[at], steps[at - 1] if at else None
        follows = step is None or (last is not None and step == last + 1)
        restarts = step is not None and step == first_step and step <= 1 and step != last
        rewinds = step is None and jumps[at] and times[at] == first_time != times[at - 1]
        reset = resets[at] or restarts or rewinds
        unknown = {name for name, value in state.items() if value == MISSING}
        if unknown - outputs:
            cut = True
            if runs and not reset:
                runs[-1].ends = False
            continue
        if reset or cut or jumps[at] or not follows:
            begins = reset and (follows or restarts)
            if runs and not reset:
                runs[-1].ends = False
            gaps += bool(runs) and not begins
            runs.append(Run(str(path), begins))
        runs[-1].states.append({n: v for n, v in state.items() if n not in outputs} if unknown else state)
        runs[-1].places.append(place)
        cut = bool(unknown) or (bool(outputs - set(optional)) and outputs.isdisjoint(state))
    found = f"{path} has {gaps:,} gap{'s' * (gaps != 1)}, across which nothing was learnt." if gaps else ""
    return runs, found + (f" By the column {clock}, a step takes {period:.6g}." if gaps and period else "")


def too_long(source: str) -> LimitError:
    return LimitError(f"{source}: there are more than {MOST_STEPS:,} steps, which is the limit for learning.")


def _refuse_sparse(columns: Columns, states: Sequence[State]) -> None:
    """A blank that stands for false, or for "as above", must not pass for a gap. No state here is final."""
    blanks = Counter(
        name for state in states for name in columns.required if state.get(name, MISSING) == MISSING
    )
    for name, count in sorted(blanks.items()):
        flag = columns.variables[name].kind == "boolean"
        if 2 * count > len(states) or (flag and not any(state.get(name) is False for state in states)):
            problem = f"{name} has no value in {count:,} of {len(states):,} steps"
            raise InputError(f"{columns.source}: {problem}. If the blanks stand for a value, write it out.")


def _count(columns: Columns, place: int | str, name: str, text: str) -> int:
    if (step := whole_number(text)) is None:
        raise columns.error(place, f"{name} is {text!r}. If this column does not count steps, rename it.")
    return step


def _seconds(columns: Columns, place: int | str, name: str, text: str) -> float:
    """A number in any unit, or the seconds of a date or a time of day. A missing one is NaN."""
    if folded(text) in _BLANKS:
        return math.nan
    if parts := _TIME_OF_DAY.fullmatch(text):
        return int(parts[1]) * 3600 + int(parts[2]) * 60 + float(parts[3].replace(",", "."))
    try:
        return float(text.replace(",", "."))
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", text))
    except ValueError:
        raise columns.error(
            place,
            f"{name} is {text[:60]!r}. Write a time as a number, or as in 2024-03-31 17:05:00. "
            "If this column does not tell the time, rename it.",
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _waits(
    path: StrPath, clock: str, stamps: Sequence[float | None], resets: Sequence[bool]
) -> list[float | None]:
    """How long after the row before it each row comes, within an episode."""
    waits = [
        None if reset or now is None or before is None else now - before
        for reset, before, now in zip(resets, [None, *stamps], stamps, strict=False)
    ]
    if sum((wait < 0) - (wait > 0) for wait in waits if wait) > 0:
        raise InputError(f"{path}: {clock} mostly runs backwards. Sort the rows from the oldest on.")
    return waits


def _jumps(waits: Sequence[float | None]) -> tuple[list[bool], float]:
    """Whether each row comes too soon or too late after the one before, and the time that a step takes."""
    known = [wait for wait in waits if wait is not None]
    forward = sorted(wait for wait in known if wait > 0)
    # Gaps only lengthen the waits, so the short ones tell the period even where many rows are missing.
    usual = [wait for wait in forward if wait <= _LONGEST_STEP * forward[len(forward) // 4]]
    period = median(usual) if usual else 0.0
    # A clock that is coarser than the steps gives many of them the same stamp.
    shortest = 0.0 if 4 * known.count(0) > len(known) else period / 2
    return [not (wait is None or shortest <= wait <= _LONGEST_STEP * period) for wait in waits], period
