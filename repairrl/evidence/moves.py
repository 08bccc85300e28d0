"""What may follow a state under the original dynamics and some faults of the plant."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

from repairrl.evidence.faults import Fault, cell_width
from repairrl.evidence.trail import Outlook
from repairrl.runtime.memo import remember
from repairrl.runtime.readings import Reader
from repairrl.variables import State

MOST_LISTED = 256
"""The most successors of one state that are listed."""

Successors = Mapping[int, float]
"""Packed inputs, each with the bits for the faults that lead to it."""


class Move(NamedTuple):
    """The outputs that act, or None if nothing moves, and the least and most codes added to some inputs."""

    acting: int | None
    bits: float = 0
    shifts: tuple[tuple[str, int, int], ...] = ()


class Moves:
    """A fault's condition is passed over: it may strike anywhere."""

    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._checker, self._layout = outlook, outlook.checker, outlook.layout
        self._axes = {axis.variable.name: axis for axis in Reader(outlook.layout, ()).axes}
        self._inputs = self._layout.everything & ~self._layout.inputs.free
        self._known: dict[tuple[int, int, tuple[Move, ...]], Successors | None] = {}

    def along(self, states: Sequence[int], faults: Sequence[Fault]) -> list[tuple[Move, ...]]:
        """The moves that may lead on from each of these consecutive states."""
        late = next((fault for fault in faults if fault.kind == "late"), Fault("late", always=True))
        sent, known = [state & self._outlook.outputs for state in states], dict[object, tuple[Move, ...]]()
        arriving = [*[None] * late.steps, *sent]
        for pair in {*zip(sent, arriving, strict=False)}:
            moves = [Move(code) for code in (self._outlook.codes if pair[1] is None else pair[1:])]
            moves = moves if late.always else _either([Move(pair[0])], moves, late)
            for fault in sorted(faults, key=lambda fault: not fault.in_commands):
                moves = [
                    each for move in moves for each in _either([move], [*self._struck(move, fault)], fault)
                ]
            known[pair] = tuple(moves)
        return [known[pair] for pair in zip(sent, arriving, strict=False)]

    def _code(self, outputs: State) -> int:
        return sum(self._layout.code(*item) for item in outputs.items())

    def _struck(self, move: Move, fault: Fault) -> Iterator[Move]:
        for given, acting in fault.acts:
            if self._code(given) == move.acting:
                yield move._replace(acting=None if acting is None else self._code(acting))
        shifts = [
            (name, round(low / (width := cell_width(self._axes[name].variable))), round(high / width))
            for outputs, name, low, high in fault.offsets
            if (move.acting or 0) & self._layout.mask(outputs) == self._code(outputs)
        ]
        if shifts:
            yield move._replace(shifts=(*move.shifts, *shifts))

    def successors(self, step: int, fields: int, moves: tuple[Move, ...]) -> Successors:
        """Those that differ from the step's inputs only in these fields or, if they are many, in one."""
        if (together := self._listed(step, fields, moves)) is not None:
            return together
        found = {} if self._checker.on_inputs(step) else {step & self._inputs: 0.0}
        for axis in self._axes.values():
            found |= (axis.field & fields and self._listed(step, axis.field, moves)) or {}
        return found

    def _listed(self, step: int, fields: int, moves: tuple[Move, ...]) -> Successors | None:
        if (key := (step & ~fields, fields, moves)) not in self._known:
            found: dict[int, float] | None = {}
            for move in sorted(moves, key=lambda move: -move.bits):
                some = self._after(key[0], fields, move)
                found = None if found is None or some is None else found | dict.fromkeys(some, move.bits)
            remember(self._known, key, found)
        return self._known[key]

    def _after(self, step: int, fields: int, move: Move) -> list[int] | None:
        layout, read = self._layout, step & self._inputs
        if move.acting is None:
            return [read | step >> layout.width & fields]
        step = step & ~(self._outlook.outputs << layout.width) | move.acting << layout.width
        free = fields | layout.mask({name for name, _, _ in move.shifts})
        lawful = [*islice(self._checker.alternatives(step & ~free, free), MOST_LISTED + 1)]
        if len(lawful) > MOST_LISTED or not (lawful or self._checker.on_inputs(step)):
            return None
        for name, low, high in move.shifts:
            _, _, offset, field, top, _ = self._axes[name]
            lawful = [
                bits & ~field | min(max(((bits & field) >> offset) + by, 0), top) << offset
                for bits, by in product(dict.fromkeys(lawful), range(low, high + 1))
            ]
        return [read | bits & fields for bits in lawful if not (bits ^ read) & free & ~fields]


def _either(spared: list[Move], struck: list[Move], fault: Fault) -> list[Move]:
    """The moves with the fault and, unless it strikes every time, those without."""
    if not struck:
        return spared
    rare = [move._replace(bits=move.bits - math.log2(max(fault.rate, 1e-3))) for move in struck]
    return rare if fault.always else [*spared, *rare]
