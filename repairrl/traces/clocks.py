"""Which columns of a trace tell the time, which way it runs, and how long a step takes."""

from __future__ import annotations

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress, count, pairwise
from operator import add, sub
from typing import Any, Literal

from repairrl.traces.blocks import Block
from repairrl.traces.columns import Columns, folded, is_blank
from repairrl.traces.episodes import is_marker
from repairrl.traces.stamps import DATE_ORDERS, DAY, Notation, is_iso, read_stamp, read_stamps

Kind = Literal["date", "time of day", "named", "counter"]
"""What shows that a column is a clock, best first. Of plain numbers, a name or a steady rise must."""

_KINDS: tuple[Kind, ...] = ("date", "time of day", "named", "counter")
_UNIT = r"(_*\(.*\)|_*\[.*\]|_(s|sec|seconds|ms|us|ns|min|h|utc))?"
_TIME_NAME = re.compile(rf"(time_?stamp|date_?time|time|t|ts|seconds|date){_UNIT}")
_TIME_WORD = re.compile(r"time|stamp|elapsed|clock|tick|millis|secs|seconds|created|changed|updated|_at$")
_INDEX_NAME = re.compile(r"|index|unnamed:_0")
# These rise or fall steadily in many logs, and jump just where something happens.
_NO_CLOCK = re.compile(r"reward|return|score|cost|left|remaining|epsilon")
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_SECONDS_SINCE_1970 = (9.4e8, 2.2e9)
_UNITS = (1, 1e3, 1e6, 1e9)
_LONGEST_STEP = 1.5
_WIDEST_BLUR = 50
_LEAST_EVIDENCE = 8
_RARE = 0.02


@dataclass(frozen=True)
class Pace:
    """How long a step takes. A row follows a gap if its wait is not from `shortest` to `longest`.

    A clock that `is_coarse` gives many rows the same stamp.
    """

    period: float
    shortest: float
    longest: float
    is_coarse: bool = False

    @classmethod
    def of(cls, waits: Sequence[float]) -> Pace:
        forward = sorted(wait for wait in waits if wait > 0)
        if not forward:
            return cls(0.0, 0.0, math.inf)

        def within(low: float, high: float) -> list[float]:
            return forward[bisect_left(forward, low) : bisect_right(forward, high)]

        # Gaps only lengthen the waits, so the short ones tell the period even where many rows are missing.
        period, usual = 0.0, within(0, _LONGEST_STEP * forward[len(forward) // 4])
        while usual[(len(usual) - 1) // 2] > period:
            period = usual[(len(usual) - 1) // 2]
            usual = within(0, _LONGEST_STEP * period)
        # Where jitter blurs the line between one step and two, only the short waits show how wide it is.
        blurred = len(within(0, period / 2)) + len(within(1.4 * period, 1.6 * period))
        ratio = _LONGEST_STEP
        if blurred > max(2, _RARE * len(forward)):
            ratio = min(max(ratio, (period / usual[len(usual) // 20]) ** 3), _WIDEST_BLUR)
        coarse = list(waits).count(0) > max(1, _RARE * len(waits))
        shortest = 0.0 if coarse or ratio > _LONGEST_STEP else period / 2
        return cls(period, shortest, ratio * period, coarse)

    @property
    def is_blurred(self) -> bool:
        return math.inf > self.longest > _LONGEST_STEP * self.period

    def misfits(self, waits: Sequence[float]) -> list[int]:
        shortest, longest = self.shortest, self.longest
        return [at for at, wait in enumerate(waits) if not shortest <= wait <= longest]


@dataclass
class Clock:
    """One column, or several that add up, such as a date and a time of day.

    `notations` are the ways of reading the first column that the first rows allow, likeliest first.
    `direction` is 1 if the time runs forward, -1 if it runs backward, and 0 if the rows are in no order.
    An `exact` clock nearly always waits the same, so it is the world's and not that of a busy computer.
    """

    names: tuple[str, ...]
    kind: Kind
    notations: list[Notation]
    direction: int = 1
    pace: Pace = field(default_factory=lambda: Pace.of([]))
    exact: bool = False
    first: float = math.nan
    _before: list[Any] | None = None

    def __str__(self) -> str:
        return (
            f"the column{'s' * (len(self.names) > 1)} {' and '.join(self.names)}"
            if self.names[0]
            else "the index"
        )

    def stamps(self, table: Mapping[str, Sequence[Any]], notation: Notation) -> list[float]:
        """Raises `ValueError` if a cell is not written in this way."""
        cells = [table[name] for name in self.names]
        if len(cells) == 1:
            return read_stamps(cells[0], notation)
        if folded(self.names[0]) == "year":
            return read_stamps([_calendar_text(row) for row in zip(*cells, strict=True)], notation)
        if folded(self.names[1]) == "hour":
            times = [3600 * hour for hour in read_stamps(cells[1], "number")]
        else:
            times = read_stamps(cells[1], "time of day")
        days = read_stamps(cells[0], notation)
        # A spreadsheet often names a day on its first row only.
        for at in compress(count(1), map(math.isnan, days[1:])):
            days[at] = days[at - 1]
        return list(map(add, days, times))

    def stamp(self, block: Block, at: int, notation: Notation) -> float | None:
        """That of one row, or None if it is not written in this way."""
        with suppress(ValueError):
            return self.stamps({name: block.column(name)[at : at + 1] for name in self.names}, notation)[0]
        return None

    def waits(self, stamps: Sequence[float]) -> list[float]:
        waits: list[float] = list(map(sub, stamps[1:], stamps))
        if self.kind == "time of day":
            return [wait - DAY * round(wait / DAY) if DAY / 2 < abs(wait) < DAY else wait for wait in waits]
        return waits

    def follow(self, block: Block, columns: Columns) -> tuple[list[float], list[float], list[int]]:
        """The stamps of the next rows, how long after the one before each comes, and those that misfit."""
        cells: dict[str, Sequence[Any]] = {}
        for name, before in zip(
            self.names, self._before or [block.column(n)[0] for n in self.names], strict=True
        ):
            cells[name] = [before, *block.column(name)]
        readings = []
        for notation in self.notations:
            with suppress(ValueError):
                stamps = self.stamps(cells, notation)
                waits = self.waits(stamps)
                readings.append((self.pace.misfits(waits), notation, stamps, waits))
                if not readings[-1][0]:
                    break
        if not readings:
            raise self._unreadable(block, columns)
        # Which of day and month comes first may show only when the date changes.
        misfits, best, stamps, waits = min(readings, key=lambda reading: len(reading[0]))
        self.notations.sort(key=best.__ne__)
        self._before = [column[-1] for column in cells.values()]
        if len(self.names) == 2:
            self._before[0] = next(filter(None, reversed(cells[self.names[0]])), None)
        return stamps[1:], waits, misfits

    def _unreadable(self, block: Block, columns: Columns) -> Exception:
        notations = list(self.notations)
        for at, place in enumerate(block.places):
            notations = [each for each in notations if self.stamp(block, at, each) is not None]
            if not notations:
                text = " ".join(str(block.column(name)[at]) for name in self.names)
                problem = f"the time in {self} is {text[:60]!r}, which is not written like the others"
                return columns.error(place, f"{problem}. Correct it, or leave it empty.")
        return columns.error(block.places[0], f"the times in {self} change their notation here.")


def _calendar_text(row: Sequence[Any]) -> str:
    if any(map(is_blank, row)):
        return ""
    year, month, day, hour, minute, second = (*(int(float(cell)) for cell in row), 0, 0, 0)[:6]
    return f"{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"


def find_clock(head: Block, apart: Sequence[bool], columns: Columns) -> Clock | None:
    """The best clock in a trace's first rows. `apart` says which rows have an episode's end after them."""
    found = []
    for clock in _candidates(head, columns):
        readings = [
            reading for notation in clock.notations if (reading := _reading(clock, notation, head, apart))
        ]
        if not readings:
            continue
        readings.sort(key=lambda reading: (reading[0], reading[1].pace.period))
        doubt, best = readings[0]
        if any(other.direction == -best.direction != 0 for same, other in readings if same == doubt):
            problem = f"the dates in {clock} run forward or backward, as the day or the month comes first"
            raise columns.error(head.places[0], f"{problem}. Write them as in 2024-03-31.")
        best.notations = [reading.notations[0] for _, reading in readings]
        # A date sees gaps that a time of day misses, so a plainer clock must fit clearly better to win.
        found.append((doubt[0] + _KINDS.index(best.kind) / 25, doubt[1], best))
    # Even dates that are in no order say more than a count of the rows, or a date that never changes.
    ranked = sorted(
        found, key=lambda f: (not f[2].pace.period, f[2].kind == "counter", not f[2].direction, f[:2])
    )
    return ranked[0][2] if ranked else None


def _candidates(head: Block, columns: Columns) -> Iterator[Clock]:
    dates, times = [], []
    for name, cells in head.cells.items():
        filled = [cell for cell in cells[:50] if not is_blank(cell)]
        if is_marker(name) or not filled or isinstance(filled[0], bool):
            continue
        key = folded(name).replace(" ", "_").rpartition(".")[2]
        sample = [*filled[:2], filled[-1]]
        orders = [order for order in DATE_ORDERS[: 1 if is_iso(filled[0]) else 3] if _reads(sample, order)]
        if orders:
            dates.append(Clock((name,), "date", orders))
            yield dates[-1]
        if _reads(sample, "time of day") and not (orders and ":" in str(filled[0])):
            times.append(name)
            yield Clock((name,), "time of day", ["time of day"])
        elif _reads(sample, "number"):
            times += [name] if key == "hour" else []
            if not _NO_CLOCK.search(key):
                yield Clock((name,), "named" if _TIME_NAME.fullmatch(key) else "counter", ["number"])
        elif not orders and _TIME_NAME.fullmatch(key) and re.search(r"\d", str(filled[0])):
            advice = "Write a time as a number, or as in 2024-03-31 17:05:00."
            rename = "If this column does not tell the time, rename it."
            place = head.places[cells.index(odd := next(c for c in sample if not _reads([c], "number")))]
            raise columns.error(place, f"{name} is {str(odd)[:60]!r}. {advice} {rename}")
    for day in dates:
        cells = [cell for cell in head.cells[day.names[0]][:50] if not is_blank(cell)]
        if any(
            _reads(cells, order) and not any(s % DAY for s in read_stamps(cells, order))
            for order in day.notations
        ):
            yield from (replace(day, names=(*day.names, time)) for time in times if time not in day.names)
    named = {folded(name): name for name in head.cells}
    parts = next((size for size, part in enumerate(_CALENDAR) if part not in named), len(_CALENDAR))
    if parts >= 3:
        yield Clock(tuple(named[part] for part in _CALENDAR[:parts]), "date", ["YMD"])


def _reads(cells: Sequence[Any], notation: Notation) -> bool:
    try:
        for cell in cells:
            read_stamp(cell, notation)
    except ValueError:
        return False
    return True


def _reading(
    clock: Clock, notation: Notation, head: Block, apart: Sequence[bool]
) -> tuple[tuple[float, int], Clock] | None:
    """The clock under one notation, if it is one, after how badly it explains the rows."""
    stamps = _nearly_all(clock, notation, head)
    known = [stamp for stamp in stamps if math.isfinite(stamp)]
    if 2 * len(known) <= len(head):
        return None
    first, last, kind, states = min(known), max(known), clock.kind, head.states
    if notation == "number" and any(_is_epoch(first / unit) and _is_epoch(last / unit) for unit in _UNITS):
        kind = "date"
    steps = [
        (at, wait) for at, wait in enumerate(clock.waits(stamps)) if math.isfinite(wait) and not apart[at]
    ]
    if all(states[at] == states[at + 1] for at, wait in steps if wait == 0) and states[1:] != states[:-1]:
        steps = [(at, wait) for at, wait in steps if wait]  # Those rows are copies.
    # A clock may go back to its first value where an episode begins.
    inner = [wait for at, wait in steps if wait and first not in stamps[at : at + 2]]
    direction = _direction(inner or [wait for _, wait in steps])
    waits = [wait * (direction or 1) for _, wait in steps]
    pace, size = Pace.of(waits), max(len(waits), 1)
    steady = sum(abs(wait - pace.period) <= pace.period / 100 for wait in waits) / size
    name = folded(clock.names[0]).replace(" ", "_")
    if not direction:
        is_named = kind != "counter" or bool(_INDEX_NAME.fullmatch(name))
        is_recent = kind == "date" and last - first < first / 100
        is_clock = notation in DATE_ORDERS or is_recent or (is_named and _is_shuffled(known))
    elif kind == "counter":
        # A share that decays, or a debt that grows, is no count of rows in reverse.
        is_clock = _counts(name, waits, pace) and (direction > 0 or 0 <= first < last > 1)
    else:
        is_clock = kind == "date" or pace.period > 0
    doubt = (len(pace.misfits(waits)) + waits.count(0)) / size + (1 - steady) / 10
    read = Clock(
        clock.names, kind, [notation], direction, pace, steady >= 0.9 and size >= _LEAST_EVIDENCE, first
    )
    return ((doubt, -len(clock.names)), read) if is_clock else None


def _nearly_all(clock: Clock, notation: Notation, head: Block) -> list[float]:
    """The stamps, if at most a few are unreadable. Those must not hide a clock, and are refused in turn."""
    with suppress(ValueError):
        return clock.stamps(head.cells, notation)
    stamps, strays = [], 0
    for at in range(len(head)):
        stamp = clock.stamp(head, at, notation)
        stamps.append(math.nan if stamp is None else stamp)
        if (strays := strays + (stamp is None)) > max(1, _RARE * len(head)):
            return []
    return stamps


def _direction(waits: Sequence[float]) -> int:
    forward, backward = sum(wait > 0 for wait in waits), sum(wait < 0 for wait in waits)
    if 3 * min(forward, backward) > forward + backward:
        return 0
    return -1 if backward > forward else 1


def _is_shuffled(numbers: Sequence[float]) -> bool:
    """Seeds and durations are in no order either, but only stamps would be evenly spaced if sorted."""
    waits = [b - a for a, b in pairwise(sorted(set(numbers)))]
    if len(waits) < max(_LEAST_EVIDENCE, len(numbers) / 2):
        return False
    pace = Pace.of(waits)
    return not pace.is_blurred and 10 * len(pace.misfits(waits)) <= len(waits)


def _is_epoch(seconds: float) -> bool:
    return _SECONDS_SINCE_1970[0] <= seconds <= _SECONDS_SINCE_1970[1]


def _counts(name: str, waits: Sequence[float], pace: Pace) -> bool:
    """Whether plain numbers count the time: they always go on, and evenly unless a name vouches for them."""
    if not waits or min(waits) <= 0:
        return False
    if _TIME_WORD.search(name):
        return True
    uneven = len(pace.misfits(waits)) / len(waits)
    return (
        len(waits) >= _LEAST_EVIDENCE
        and not pace.is_blurred
        and uneven <= (0.5 if _INDEX_NAME.fullmatch(name) else 0.1)
    )
