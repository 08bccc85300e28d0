"""A user's simulator, called on points of cells, with its answers checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.draws import PlannedGenerator
from repairrl.models.transitions import Floats, Integers, StateSpace
from repairrl.runtime.labels import Labels, suggestion
from repairrl.variables import Grid, State, Variable

StepFunction = Callable[[dict[str, NDArray[Any]], Any, np.random.Generator], Mapping[str, Any]]

# A cell lacks its upper edge. This share of its width below that edge is further than rounding errors reach.
_INSET = 1e-6


def lower_edges(grid: Grid) -> Floats:
    """Where each cell starts, and then the least float that is past the last."""
    first, step, scale = grid.whole_numbers
    edges = (first + step * np.arange(len(grid) + 1)) / scale
    edges[-1] = np.nextafter(grid.high, np.inf)
    return edges


class Axis:
    """One input as the simulator sees it. Its *reading* is a float: a real's value, or another's code."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        values = variable.values
        self.real = isinstance(values, Grid)
        if isinstance(values, Grid):
            self._edges = lower_edges(values)
            self._reach = np.diff(self._edges) * (1 - _INSET)
            self._reach[-1] = values.high - self._edges[-2]
            self.width, self.least, self.most = values.width, values.low, values.high
        else:
            self.width, self.least, self.most = 1, 0, len(values) - 1

    def points(self, codes: Integers) -> Callable[[Any], NDArray[Any]]:
        """From positions between 0 and 1 in these cells to a new array of the variable's values."""
        values = self.variable.values
        if not self.real:
            fixed = (
                codes.astype(np.int64) + values.start
                if isinstance(values, range)
                else np.array(values)[codes]
            )
            return lambda _: fixed.copy()
        start, reach = self._edges[codes], self._reach[codes]
        known = {0: start, 1: np.minimum(start + reach, self.most)}
        return lambda at: known[at].copy() if np.ndim(at) == 0 and at in known else start + reach * at

    def readings(self, values: NDArray[Any]) -> NDArray[Any]:
        """NaN stands for whatever is no value of this kind of variable."""
        domain = self.variable.values
        if self.variable.kind == "enum":
            return np.select([values == name for name in domain], range(len(domain)), np.nan)
        if values.dtype.kind not in "biuf":
            return np.full(len(values), np.nan)
        if self.real:
            return values
        if isinstance(domain, range):
            return np.where(values == np.floor(values), values.astype(np.float64) - domain.start, np.nan)
        return np.where((values == 0) | (values == 1), values, np.nan)

    def codes(self, readings: Floats) -> Integers:
        """What `Grid.index` gives for each, with -1 or one past the last code for those outside."""
        last = len(self.variable.values)
        guess = np.clip((readings - self.least) / self.width + 0.5, 0 if self.real else -1, last)
        codes = np.floor(guess).astype(np.intp)
        if self.real:
            codes[readings > self.most] = last
            codes -= readings < self._edges[codes]
        return codes


def output_cells(variables: Sequence[Variable], action: State) -> dict[str, tuple[float, float]]:
    """The least and the greatest value in the cell of each of the action's real outputs."""
    ranges = {}
    for variable in variables:
        if isinstance(variable.values, Grid) and variable.name in action:
            point = Axis(variable).points(np.array([variable.values.index(action[variable.name])]))
            ranges[variable.name] = float(point(0)[0]), float(point(1)[0])
    return ranges


@dataclass(frozen=True, eq=False)
class Simulator:
    """`actions` are the user's own dictionaries. With `clip`, what leaves the grid lands on its edge.

    A shield cannot tell two values of a real output apart if they share a cell. So `cells` has, for each
    action, the range of each such output, and the search for worst cases covers it.
    """

    space: StateSpace
    axes: Sequence[Axis]
    step: StepFunction
    actions: Sequence[Labels]
    clip: bool
    cells: Sequence[Mapping[str, tuple[float, float]]]

    def run(
        self, points: Callable[[], list[NDArray[Any]]], action: int, rng: np.random.Generator, out: Floats
    ) -> None:
        """Step once from `points()`, and write the readings of the next states into the rows of `out`."""
        names = [axis.variable.name for axis in self.axes]
        state = dict(zip(names, points(), strict=True))
        outputs = dict(self.actions[action])
        if isinstance(rng, PlannedGenerator):
            outputs |= {name: float(rng.uniform(*ends)) for name, ends in self.cells[action].items()}
        try:
            result = self.step(state, outputs, rng)
        except Exception as error:
            error.add_note(
                f"The simulator was given the action {dict(self.actions[action])}, and for each of "
                f"{', '.join(names)} a NumPy array with {out.shape[1]:,} states at once."
            )
            raise
        if not isinstance(result, Mapping):
            raise InputError(
                f"The simulator must return a dictionary with an array for each of {', '.join(names)}, "
                f"not {type(result).__name__}."
            )
        for axis, name, row in zip(self.axes, names, out, strict=True):
            if name not in result:
                close = suggestion(name, result.keys() - set(names))
                hint = f" Is {close!r} meant to be {name!r}?" if close else ""
                raise InputError(f"The simulator's next state lacks the variable {name}.{hint}")
            values = np.asarray(result[name])
            if values.shape != row.shape:
                raise InputError(
                    f"The simulator returned {name} with the shape {values.shape}. It needs {row.shape}: "
                    "one value for each of the states that it was given."
                )
            row[:] = axis.readings(values)
            if not np.isfinite(row.sum()) and not np.isfinite(row).all():
                at = int(np.argmin(np.isfinite(row)))
                before = ", ".join(f"{n} = {given[at]}" for n, given in zip(names, points(), strict=True))
                shown = "NaN" if values[at] != values[at] else repr(values.tolist()[at])
                raise InputError(
                    f"The simulator returned {name} = {shown}, which is not {axis.variable.expected}, "
                    f"from {before} with the action {dict(self.actions[action])}."
                )

    def confine(self, readings: Floats) -> None:
        """Bring the readings that are outside the grid onto its edge, or to just beyond it."""
        for axis, row in zip(self.axes, readings, strict=True):
            beyond = 0 if self.clip else axis.width
            np.clip(row, axis.least - beyond, axis.most + beyond, out=row)

    def codes(self, readings: Floats) -> Integers:
        rows = [axis.codes(row) for axis, row in zip(self.axes, readings, strict=True)]
        return np.array(rows, dtype=self.space.code_type)
