"""Resets that no known column marks. Read as steps, they would hide how each episode ended."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

from repairrl.errors import InputError
from repairrl.traces.blocks import Block
from repairrl.traces.columns import folded, located
from repairrl.traces.episodes import is_marker
from repairrl.traces.gaps import Run
from repairrl.variables import Variable

Flags = NDArray[np.bool_]

_CHANCE = 1e-7


def copying(copies: list[Block], blocks: Iterable[Block]) -> Iterator[Block]:
    """Keeps the rows, with a number for each cell of the columns that are ignored."""
    for block in blocks:
        cells = {n: array("q", map(hash, map(str, c))) for n, c in block.cells.items() if not is_marker(n)}
        copies.append(Block(block.places, block.states, cells={**cells}))
        yield block


def unmarked_resets(
    traces: Sequence[tuple[Sequence[Block], Sequence[Run]]], variables: Sequence[Variable]
) -> Iterator[str]:
    """Refuses a column that seems to mark episodes. Where the world's own laws may be the cause, a note."""
    blocks = [block for some, _ in traces for block in some]
    rows = [(runs[0].source, place) for some, runs in traces for block in some for place in block.places]
    opens, begins, offset = np.zeros(len(rows), dtype=bool), [], 0
    for some, runs in traces:
        opens[[offset + run.row for run in runs]] = True
        begins += [offset + run.row for run in runs if run.begins]
        offset += sum(map(len, some))
    variables = sorted((v for v in variables if v.owner != "aux"), key=lambda v: v.owner != "env")
    table = np.array([_numbers(blocks, v) for v in variables])
    inputs = table[: sum(v.owner == "env" for v in variables)]
    whole = ~np.isnan(inputs).any(axis=0)
    at = np.flatnonzero(whole[:-1] & whole[1:] & ~opens[1:])
    if not len(at) or not len(inputs):
        return
    sources, before, after, starts = table[:, at], inputs[:, at], inputs[:, at + 1], inputs[:, begins or [0]]
    moves = abs(after - before)
    usual = np.array([[np.median(row[row > 0]) if row.any() else 0] for row in moves])
    far, notes = moves > 1.5 * usual, []
    # With no column to go by, the far moves must mostly lead to the first state, or be very far.
    unnamed = far.any(axis=0) & ((after == starts[:, :1]).all(axis=0) | (moves > 8 * usual).any(axis=0))
    unnamed &= 2 * unnamed.sum() > far.any(axis=0).sum() or (moves > 8 * usual).any(axis=0)
    for name, marked, on_start in chain(_marks(blocks, at), [(None, unnamed, True)]):
        if not 4 <= (count := int(marked.sum())) <= 0.8 * len(at):
            continue
        old, new = before[:, marked], after[:, marked]
        low, high = new.min(axis=1, keepdims=True), new.max(axis=1, keepdims=True)
        # What a reset gives an input does not depend on its last value. It lies far off, or in a small range.
        forgets = moves[:, marked].mean(axis=1) >= 0.8 * abs(new - np.roll(old, count // 2, 1)).mean(axis=1)
        hits, narrow = far[:, marked].sum(axis=1), _share((low <= after) & (after <= high), ~marked)
        chance = betainc(np.maximum(hits, 1), count - hits + 1, _share(far, ~marked))
        jumps = bool((forgets & (5 * hits > count) & (chance < _CHANCE)).any())
        enters = forgets & (5 * ((old < low) | (high < old)).sum(axis=1) > count) & (narrow < 0.9)
        gathers = not on_start and (enters & (count * narrow ** (count - 2) < _CHANCE)).any()
        restarts = (abs(2 * starts - low - high) <= 1.5 * (high - low)).all(axis=0).mean() >= 0.5
        if not ((jumps or gathers) and restarts) and not (jumps and name and not on_start):
            continue
        where = located(*rows[at[marked.argmax()] + 1])
        seen = f"{count:,} steps look like resets, as at {where}, and would hide how episodes end."
        # A column may only repeat one variable, as the day does the hour, or reward a return to the start.
        least, most = (extreme(sources[:, marked], axis=1, keepdims=True) for extreme in (np.min, np.max))
        repeats = (((least <= sources) & (sources <= most)) == marked).all(axis=1).any()
        if name and restarts and not repeats and (jumps or "rew" not in folded(name)):
            raise InputError(
                f"The column {name!r} seems to mark episodes: {seen} Rename it `episode` if it names them, "
                "`done` if it is true in their last rows, or `is_first` if in their first. Or add such a "
                "column. If these are ordinary steps, remove it."
            )
        notes.append(f"{seen} They were read as steps. If they are resets, add a column `episode`.")
    yield from notes[:1]


def _numbers(blocks: Sequence[Block], variable: Variable) -> NDArray[np.float64]:
    codes: dict[object, int] = {}
    if variable.kind == "enum":
        codes = {value: code for code, value in enumerate(variable.values)}
    values = [state.get(variable.name) for block in blocks for state in block.states]
    return np.array(list(map(codes.get, values, values)), dtype=np.float64)


def _marks(blocks: Sequence[Block], at: NDArray[np.intp]) -> Iterator[tuple[str, Flags, bool]]:
    """The steps that each column sets apart: by a change, by a value before them, or by one after them."""
    for name in filter(None, dict.fromkeys(name for block in blocks for name in block.cells)):
        cells = np.concatenate([block.cells.get(name, [0] * len(block)) for block in blocks])
        values, counts = np.unique(cells, return_counts=True)
        rare = cells != values[counts.argmax()]
        yield from ((name, marked, False) for marked in (cells[at] != cells[at + 1], rare[at], ~rare[at]))
        yield from ((name, marked, True) for marked in (rare[at + 1], ~rare[at + 1]))


def _share(holds: Flags, steps: Flags) -> NDArray[np.float64]:
    return np.asarray(((holds & steps).sum(axis=1) + 1) / (steps.sum() + 2))
