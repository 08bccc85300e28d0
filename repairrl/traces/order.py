"""The order of a trace's rows: newest first, several devices in turn, or each row more than once."""

from __future__ import annotations

import math
import pickle
import tempfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from operator import ne
from typing import Any

from repairrl.errors import InputError
from repairrl.traces.blocks import Block
from repairrl.traces.clocks import Clock, find_clock
from repairrl.traces.columns import Columns, whole_number
from repairrl.traces.episodes import Markers, find_markers, is_marker, label_of, raised_flags
from repairrl.variables import State

_HEAD_ROWS = 2048
_HEAD_CELLS = 200_000
_LEAST_EVIDENCE = 16
_SORT = "Sort the rows from the oldest on."


@dataclass
class Survey:
    """What a trace's first rows show. `devices` names a column that tells its sources apart.

    `lasts` says which rows end an episode, unless a time limit is known to. `apart` has every row that would
    end one in either direction, since that is not known at first.
    """

    head: Block
    markers: Markers
    devices: str | None
    lasts: list[bool]
    apart: list[bool]
    steps: list[int | None]
    clock: Clock | None

    @classmethod
    def of(cls, head: Block, columns: Columns, devices: str | None = None) -> Survey:
        markers = find_markers(tuple(head.cells))
        devices = devices or markers.environment
        if devices is not None:
            head = head.taken([at for rows in _groups(_filled(head.column(devices))).values() for at in rows])
        apart = list(map(ne, head.parts, head.parts[1:]))
        for name in filter(None, (devices, markers.episode)):
            apart = [
                was or a != b for was, (a, b) in zip(apart, pairwise(_filled(head.column(name))), strict=True)
            ]
        starts, ends = (
            raised_flags(columns, head.places, {name: head.cells[name] for name in names})
            for names in (markers.starts, markers.ends)
        )
        lasts = [was or at in ends or at + 1 in starts for at, was in enumerate(apart)]
        apart = [was or at in starts or at + 1 in ends for at, was in enumerate(lasts)]
        lasts = [
            was and not (at in ends and markers.ending(ends[at]) == "truncated")
            for at, was in enumerate(lasts)
        ]
        steps = read_steps(head, markers.step, columns)
        return cls(head, markers, devices, lasts, apart, steps, find_clock(head, apart, columns))

    @property
    def strides(self) -> list[tuple[int, int]]:
        """By how much the step count changes after each row, where no episode may begin."""
        least = min((step for step in self.steps if step is not None), default=None)
        found = [
            (at, a, b)
            for at, (a, b) in enumerate(pairwise(self.steps))
            if a is not None and b is not None and not self.apart[at]
        ]
        inner = [(at, b - a) for at, a, b in found if least not in (a, b) and a != b]
        return inner or [(at, b - a) for at, a, b in found if a != b and (b != least or abs(b - a) == 1)]


def read_steps(block: Block, name: str | None, columns: Columns) -> list[int | None]:
    cells = block.column(name)
    if name not in block.cells:
        return list(cells)
    try:
        return list(map(int, map(str, cells)))
    except ValueError:
        steps = [whole_number(str(cell)) for cell in cells]
    for place, cell, step in zip(block.places, cells, steps, strict=True):
        if step is None and label_of(cell) != "":
            remedy = "If this column does not count steps, rename it."
            raise columns.error(place, f"{name} is {str(cell).strip()!r}. {remedy}")
    return steps


def in_order(blocks: Iterator[Block], columns: Columns, notes: list[str]) -> tuple[Survey, Iterator[Block]]:
    """The rows from the oldest on, one device after another, and what the first of them show."""
    head, blocks = _peek(blocks)
    survey = Survey.of(head, columns)
    devices = survey.devices
    if devices is None and (devices := _find_devices(survey, columns)) is not None:
        notes.append(
            f"{columns.source} has rows of the same time, and was read as one log for each {devices}."
        )
        survey = Survey.of(head, columns, devices)
    backward = _is_backward(survey, columns)
    if backward:
        notes.append(f"{columns.source} has its newest row first, and was read from the oldest on.")
    if backward or survey.head.places != head.places or (devices and survey.head.states != head.states):
        head, blocks = _peek(_sorted(blocks, devices, survey.markers.episode, backward=backward))
        survey = Survey.of(head, columns, devices)
    _refuse_strides(survey, columns)
    _refuse_copies(survey, columns)
    return survey, blocks


def _peek(blocks: Iterator[Block]) -> tuple[Block, Iterator[Block]]:
    first, rows, cells = [], 0, 0
    for block in blocks:
        first.append(block)
        rows, cells = rows + len(block), cells + len(block) * len(block.cells)
        if rows >= _HEAD_ROWS or cells >= _HEAD_CELLS:
            break
    return Block.joined(first), chain(first, blocks)


def _filled(cells: Sequence[Any], last: int | str = "") -> list[int | str]:
    """Labels, where a blank stands for the one above."""
    labels = {cell: label_of(cell) for cell in set(cells)}
    return [last := last if labels[cell] == "" else labels[cell] for cell in cells]


def _groups(labels: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for at, label in enumerate(labels):
        groups.setdefault(label, []).append(at)
    return groups


def _sorted(
    blocks: Iterator[Block], devices: str | None, episodes: str | None, *, backward: bool
) -> Iterator[Block]:
    """The blocks wait in a temporary file, so that a long trace takes no more memory than a short one."""
    offsets: dict[Hashable, list[int]] = {}
    last: dict[str, int | str] = {}
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            for name in filter(None, (devices, episodes)):
                block.cells[name] = _filled(block.column(name), last.get(name, ""))
                last[name] = block.cells[name][-1]
            for label, rows in _groups(block.column(devices)).items():
                offsets.setdefault(label, []).append(file.tell())
                pickle.dump(block.taken(rows[::-1] if backward else rows), file)
        for some in reversed(offsets.values()) if backward else offsets.values():
            for offset in reversed(some) if backward else some:
                file.seek(offset)
                yield pickle.load(file)


def _is_backward(survey: Survey, columns: Columns) -> bool:
    """Whether the newest row comes first. Dates and step counts show it. Other numbers may count down."""
    clock, source, strides = survey.clock, columns.source, [stride for _, stride in survey.strides]
    counted = sum((stride > 0) - (stride < 0) for stride in strides)
    dated = clock is not None and clock.kind == "date"
    if clock is not None and dated and clock.pace.period and clock.direction * counted < 0:
        problem = f"{survey.markers.step} and {clock} run in opposite directions"
        raise InputError(f"{source}: {problem}. Remove the one that does not tell the order of the steps.")
    if clock is not None and dated and clock.direction < 0 and clock.pace.is_coarse and not counted:
        problem = f"{clock} runs backwards, and does not tell the order of the rows that share a time"
        raise InputError(f"{source}: {problem}. {_SORT}")
    if counted or (clock is not None and dated and clock.direction and clock.pace.period):
        return counted < 0 or (clock is not None and dated and clock.direction < 0)
    if any(survey.head.following):
        return False  # Each row is a whole step, so their order does no harm.
    other = "If it does not tell the time, remove it or add a column `step`."
    if clock is not None and clock.direction < 0:
        raise InputError(f"{source}: {clock} runs backwards. {_SORT} {other}")
    if clock is not None and clock.direction == 0:
        raise InputError(f"{source}: {clock} is in no order. {_SORT} {other}")
    episodes = [label for label, _ in groupby(_filled(survey.head.column(survey.markers.episode)))]
    falls = [isinstance(a, int) and b == a - 1 for a, b in pairwise(episodes)]
    if (clock is None or clock.kind == "counter") and len(falls) > 1 and all(falls):
        raise InputError(f"{source}: the episodes run backwards. {_SORT} Or add a column `step`.")
    return False


def _refuse_strides(survey: Survey, columns: Columns) -> None:
    strides = survey.strides
    odd = [at for at, stride in strides if stride != 1]
    # A short episode may well have more gaps than steps.
    if len(odd) >= _LEAST_EVIDENCE and 2 * len(odd) > len(strides) and not any(survey.head.following):
        before, step = survey.steps[odd[0] : odd[0] + 2]
        problem = f"the step is '{step}', after step {before}, and most steps do not follow the one before"
        remedy = "Log every step, in order. If this column does not count steps, rename it."
        raise columns.error(survey.head.places[odd[0] + 1], f"{problem}. {remedy}")


def _refuse_copies(survey: Survey, columns: Columns) -> None:
    """A copy of a row would pass for a step in which nothing moved, unless a clock or a count tells it."""
    clock = survey.clock
    if survey.markers.step or (
        clock and clock.kind != "counter" and clock.pace.period and not clock.pace.is_coarse
    ):
        return
    stretches = [(state, len(list(rows))) for state, rows in groupby(survey.head.states)][:-1]
    moves = sum(any(a.get(n) != b.get(n) for n in columns.inputs) for (a, _), (b, _) in pairwise(stretches))
    if moves >= _LEAST_EVIDENCE and (times := math.gcd(*(length for _, length in stretches))) > 1:
        remedy = "Remove the copies or, if each is a step of its own, add a column `step`."
        raise InputError(f"{columns.source}: each row comes {times} times running. {remedy}")


def _find_devices(survey: Survey, columns: Columns) -> str | None:
    """The column that tells apart rows of the same time. Rows that only seem to take turns are refused."""
    head, clock = survey.head, survey.clock
    stamps: Sequence[Any] = survey.steps if survey.markers.step else range(len(head))
    if clock is not None and clock.pace.period and not survey.markers.step:
        try:
            stamps = clock.stamps(head.cells, clock.notations[0])
        except ValueError:
            return None
    moments = list(zip(head.parts, head.column(survey.markers.episode), stamps, strict=True))
    shared = 4 * sum(a == b for a, b in pairwise(moments)) > len(moments)
    if survey.markers.step and not shared:
        return None
    taken = clock.names if clock else ()
    candidates = {
        name: cells for name, cells in head.cells.items() if name not in taken and not is_marker(name)
    }
    for name, cells in candidates.items():
        if not 1 < len(set(cells)) <= len(head) // 2 or 3 * sum(map(ne, cells, cells[1:])) < len(head):
            continue
        # A clock that starts again repeats its moments, so only neighbours count as of the same time.
        groups = [
            [cells[at] for at, _ in rows] for _, rows in groupby(enumerate(moments), lambda row: row[1])
        ]
        if shared and all(len(set(labels)) == len(labels) for labels in groups):
            likeness = _likeness(head, cells, columns)
            if likeness > 0 or (isinstance(label_of(cells[0]), str) and not str(cells[0])[:1].isdigit()):
                return name
            if likeness == 0:
                raise _in_turn(name, columns)
        elif not shared and _cycles(cells) and _likeness(head, cells, columns) > 0:
            raise _in_turn(name, columns)
    turns = [turn for _, rows in groupby(moments) for turn, _ in enumerate(rows)]
    if shared and _likeness(head, turns, columns) > 0:
        remedy = "Add a column `env_id` that says which device or environment each row is from."
        raise InputError(
            f"{columns.source}: the rows of one time seem to come from several sources. {remedy}"
        )
    return None


def _in_turn(name: str, columns: Columns) -> InputError:
    remedy = "If it names devices or environments, rename it `env_id`. If it does not, remove it."
    return InputError(f"{columns.source}: the values of {name} take turns from row to row. {remedy}")


def _cycles(labels: Sequence[Any]) -> bool:
    """Whether the same label nearly always follows each label."""
    commonest = Counter(pairwise(labels)).most_common(len(set(labels)))
    return sum(count for _, count in commonest) >= 0.8 * len(labels)


def _likeness(head: Block, labels: Sequence[Any], columns: Columns) -> int:
    """1 if the inputs clearly go on from the last row of their label, -1 if from the row above, else 0."""

    def distance(pairs: Sequence[tuple[int, int]]) -> float:
        return sum(_distance(head.states[a], head.states[b], columns) for a, b in pairs) / max(len(pairs), 1)

    own = [pair for rows in _groups(labels).values() for pair in pairwise(rows)]
    near, above = distance(own), distance(list(pairwise(range(len(head)))))
    # A column that follows from the inputs has them stand still within each label.
    if len(own) < _LEAST_EVIDENCE or not near:
        return 0
    return (2 * near < above) - (1.5 * above < near)


def _distance(one: State, other: State, columns: Columns) -> float:
    total = 0.0
    for name in columns.inputs:
        a, b, variable = one.get(name), other.get(name), columns.variables[name]
        if isinstance(a, int | float) and isinstance(b, int | float) and a != b:
            values: Sequence[Any] = variable.values
            total += abs(a - b) / (values[-1] - values[0] or 1)
        else:
            total += a != b
    return total
