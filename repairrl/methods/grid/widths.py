"""Which cells are to blame when a model has no shield: those that hide the most of what a step does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from repairrl.models.transitions import Transitions
from repairrl.variables import Grid, Variable


def widths_to_change(transitions: Transitions, variables: Sequence[Variable]) -> list[str]:
    """A sentence for the real variable with the coarsest cells, and for any that comes near it."""
    found = sorted([*_of_inputs(transitions), *_of_outputs(transitions, variables)])
    return [sentence for cells, sentence in found if cells <= 2 * found[0][0]]


def _of_inputs(transitions: Transitions) -> Iterator[tuple[float, str]]:
    some = slice(None, None, max(len(transitions.move) // 100_000, 1))
    codes = transitions.space.codes(transitions.move[some] % transitions.space.size)
    moves = np.abs((transitions.low[:, some] + 0.0 + transitions.high[:, some]) / 2 - codes)
    for variable, each in zip(transitions.space.variables, moves, strict=True):
        if isinstance(grid := variable.values, Grid) and len(each):
            cells = float(each.mean())
            finding = (
                f"{variable.name} may be anywhere in its cell, and a step moves it by about {cells:.1f} cells"
            )
            yield cells, f"{finding}: {_advice(grid, cells)}"


def _of_outputs(transitions: Transitions, variables: Sequence[Variable]) -> Iterator[tuple[float, str]]:
    for variable in variables:
        if isinstance(grid := variable.values, Grid) and variable.name in transitions.actions[0]:
            finding = f"The action {variable.name} counts at its worst within each of its {len(grid)} cells"
            yield len(grid) / 2, f"{finding}: {_advice(grid, len(grid) / 2)}"


def _advice(grid: Grid, cells: float) -> str:
    return f"try narrower cells, of {grid.width / (2 if cells > 1 else 4):g} and not {grid.width:g}."
