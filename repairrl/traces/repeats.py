"""Steps that the traces hold more than once. A copy is no new evidence, so it is left out."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.traces.gaps import Run
from repairrl.variables import Grid, Variable

_Integers = NDArray[np.int64]
_Flags = NDArray[np.bool_]

_CHANCE_BITS = 20
_BASE = 0x9E3779B97F4A7C15


def steps_of(run: Run) -> int:
    """How many of the run's states a step leaves, whether or not its result is known."""
    return len(run.states) - (not run.is_lost)


def without_repeats(runs: Sequence[Run], variables: Sequence[Variable], least_bits: float = 0) -> list[Run]:
    """The runs without the stretches that repeat earlier ones, by their dates or beyond all chance.

    A stretch that holds under `least_bits` of information is never taken for a copy by chance alone.
    """
    lengths = [steps_of(run) for run in runs]
    if not sum(lengths):
        return list(runs)
    copied = _improbable(runs, variables, least_bits) | np.fromiter(_same_dates(runs), bool)
    flags = np.split(copied, np.cumsum(lengths)[:-1])
    return [part for run, own in zip(runs, flags, strict=True) for part in _kept(run, own)]


def _kept(run: Run, copied: _Flags) -> Iterator[Run]:
    if not copied.any():
        yield run
        return
    first = 0
    for is_copy, steps in groupby(copied.tolist()):
        last = first + len(list(steps))
        if not is_copy:
            rows, end = slice(first, last + 1), run.end if last == len(copied) else "cut"
            yield replace(
                run,
                step=run.step + first,
                end=end,
                states=run.states[rows],
                places=run.places[rows],
                times=[],
            )
        first = last


def _same_dates(runs: Sequence[Run]) -> Iterator[bool]:
    """For each step, whether an earlier run has it at the same date, as two exports that overlap do."""
    seen: dict[tuple[object, float], object] = {}
    for run in runs:
        rows = list(zip(run.times, run.states, strict=False))
        agree = all(seen.get(time, state) == state for time, state in rows)
        known = [agree and time in seen for time, _ in rows] or [False]
        # A state that only a column of next inputs gives has no date of its own.
        known += [known[-1]] * (len(run.states) + 1 - len(known))
        yield from (known[at] and known[at + 1] for at in range(steps_of(run)))
        seen.update(rows)


def _improbable(runs: Sequence[Run], variables: Sequence[Variable], least_bits: float) -> _Flags:
    """For each step, whether it lies in a repeat that the traces' own odds make too unlikely for chance."""
    states = [state for run in runs for state in (*run.states, {})]
    firsts = np.cumsum([0, *(len(run.states) + 1 for run in runs)])
    at = np.concatenate([first + np.arange(steps_of(run)) for first, run in zip(firsts, runs, strict=False)])
    exact: dict[str, list[_Integers]] = {"env": [], "sys": []}
    cells: dict[str, list[_Integers]] = {"env": [], "sys": []}
    for variable in (variable for variable in variables if variable.owner != "aux"):
        values: list[Any] = [state.get(variable.name) for state in states]
        exact[variable.owner].append(codes := _numbered(values))
        if isinstance(grid := variable.values, Grid):
            codes = _numbered(None if value is None else grid.index(value) for value in values)
        cells[variable.owner].append(codes)
    zero = np.zeros(len(states), np.int64)
    inputs, outputs, cell, action = (
        _joint(zero, *each[owner]) for each in (exact, cells) for owner in ("env", "sys")
    )
    bits = _surprise(action[at], _joint(cell[at], action[at - 1]))
    bits += _surprise(cell[at + 1], _joint(cell[at], action[at]))
    total = np.concatenate([[0], np.cumsum(np.round(1000 * bits).astype(np.int64))])
    # Any two places could match, so the chance of one match must be far below one in their number.
    needed = max(least_bits, 2 * math.log2(len(at)) + _CHANCE_BITS)
    stops = np.searchsorted(total, total[:-1] + round(1000 * needed))
    starts = np.flatnonzero(stops <= len(at))
    hashes = _hashes(_joint(inputs[at], outputs[at], inputs[at + 1]), starts, stops[starts])
    again = np.delete(starts, np.unique(hashes, return_index=True)[1])
    covering = np.bincount(again, minlength=len(at) + 1) - np.bincount(stops[again], minlength=len(at) + 1)
    return np.cumsum(covering)[:-1] > 0


def _numbered(values: Iterable[Hashable]) -> _Integers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=np.int64)


def _joint(joint: _Integers, *others: _Integers) -> _Integers:
    for other in others:
        joint = np.unique(joint * (other.max() + 1) + other, return_inverse=True)[1]
    return joint


def _surprise(outcome: _Integers, context: _Integers) -> NDArray[np.float64]:
    both = _joint(context, outcome)
    return np.asarray(np.log2(np.bincount(context)[context] / np.bincount(both)[both]))


def _hashes(codes: _Integers, starts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.uint64]:
    """A polynomial hash of each stretch, modulo 2 to the 64."""
    powers, inverses = (
        np.cumprod(np.full(len(codes), b, np.uint64)) for b in (_BASE, pow(_BASE, -1, 1 << 64))
    )
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum((codes + 1).astype(np.uint64) * powers)])
    return np.asarray((sums[stops] - sums[starts]) * inverses[starts])
