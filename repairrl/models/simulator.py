"""A user's simulator, called on points of cells, with its answers checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.draws import PlannedGenerator
from repairrl.models.transitions import Flags, Floats, Integers, StateSpace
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
        start, reach = self._edges.take(codes), self._reach.take(codes)
        end = np.minimum(start + reach, self.most)
        return lambda at: (
            start + reach * at if isinstance(at, np.ndarray) or 0 < at < 1 else (end if at else start).copy()
        )

    def readings(self, values: NDArray[Any]) -> NDArray[Any]:
        """NaN stands for whatever is no value of this kind of variable."""
        domain = self.variable.values
        if self.variable.kind == "enum":
            return np.select([values == name for name in domain], range(len(domain)), np.nan)
        if values.dtype.kind not in "biuf":
            return np.full(len(values), np.nan)
        if self.real:
            return self._as_printed(values) if values.dtype.kind == "f" and values.itemsize < 8 else values
        if isinstance(domain, range):
            return np.where(values == np.floor(values), values.astype(np.float64) - domain.start, np.nan)
        return np.where((values == 0) | (values == 1), values, np.nan)

    def _as_printed(self, values: NDArray[Any]) -> Floats:
        """Short floats, each on the same side of every edge as the decimal that it prints as.

        Rounding keeps order, so the two can differ only for the float that an edge itself rounds to.
        """
        readings, edges = values.astype(np.float64), np.append(self._edges[:-1], self.most)
        nearest = np.fmin(np.fmax((readings - self.least) / self.width + 0.5, 0), len(edges) - 1)
        with np.errstate(over="ignore"):
            short = edges.astype(values.dtype)
        close = (values == short[nearest.astype(np.intp)]) | (values == short[-1])
        distinct, place = np.unique(values[close], return_inverse=True)
        readings[close] = distinct.astype(str).astype(np.float64)[place]
        return readings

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


def next_values(result: object, names: Sequence[str], count: int) -> list[NDArray[Any]]:
    """The arrays in what a simulator returned for so many states."""
    if not isinstance(result, Mapping):
        raise InputError(
            f"The simulator must return a dictionary with an array for each of {', '.join(names)}, "
            f"not {type(result).__name__}."
        )
    found = []
    for name in names:
        if name not in result:
            close = suggestion(name, result.keys() - set(names))
            hint = f" Is {close!r} meant to be {name!r}?" if close else ""
            raise InputError(f"The simulator's next state lacks the variable {name}.{hint}")
        found.append(values := np.asarray(result[name]))
        if values.shape != (count,):
            raise InputError(
                f"The simulator returned {name} with the shape {values.shape}. It needs {(count,)}: "
                "one value for each of the states that it was given."
            )
    return found


@dataclass(frozen=True, eq=False)
class Simulator:
    """`actions` are the user's own dictionaries. With `clip`, what leaves the grid lands on its edge.

    A shield cannot tell two values of a real output apart if they share a cell. So `cells` has, for each
    action, the range of each such output, and the search for worst cases covers it. `brims` has the
    axes on which its rounding errors put states just below a cell's upper edge.
    """

    space: StateSpace
    axes: Sequence[Axis]
    step: StepFunction
    actions: Sequence[Labels]
    clip: bool
    cells: Sequence[Mapping[str, tuple[float, float]]]
    brims: tuple[int, ...] = ()

    @property
    def real(self) -> Flags:
        """Which axes are real."""
        return np.array([axis.real for axis in self.axes])

    @property
    def widths(self) -> Floats:
        """What one cell is in each axis's readings."""
        return np.array([axis.width for axis in self.axes], dtype=np.float64)

    @property
    def hides_choice(self) -> bool:
        """Whether the agent has choices that the shield cannot see: a place in a cell, or in an action's."""
        return bool(self.real.any()) or any(self.cells)

    def stepped(
        self,
        codes: Integers,
        positions: Any,
        action: int,
        rng: np.random.Generator,
        within: Sequence[float] | None = None,
    ) -> Floats:
        """The confined readings after one step from these cells. `positions` has an entry for each axis."""
        readings = np.empty(codes.shape)
        self.run(
            lambda: [a.points(row)(at) for a, row, at in zip(self.axes, codes, positions, strict=True)],
            action,
            rng,
            readings,
            within,
        )
        self.confine(readings)
        return readings

    def run(
        self,
        points: Callable[[], list[NDArray[Any]]],
        action: int,
        rng: np.random.Generator,
        out: Floats,
        within: Sequence[float] | None = None,
    ) -> None:
        """Step once from `points()`, and write the readings of the next states into the rows of `out`.

        `within` has the position of each real output in its cell. A planned generator draws those itself.
        """
        names = [axis.variable.name for axis in self.axes]
        state = dict(zip(names, points(), strict=True))
        outputs = dict(self.actions[action])
        if isinstance(rng, PlannedGenerator):
            outputs |= {name: float(rng.uniform(*ends)) for name, ends in self.cells[action].items()}
        elif within is not None:
            for (name, (low, high)), at in zip(self.cells[action].items(), within, strict=True):
                outputs[name] = low + (high - low) * float(at)
        try:
            result = self.step(state, outputs, rng)
        except Exception as error:
            error.add_note(
                f"The simulator was given the action {dict(self.actions[action])}, and for each of "
                f"{', '.join(names)} a NumPy array with {out.shape[1]:,} states at once."
            )
            raise
        found = next_values(result, names, out.shape[1])
        for axis, name, row, values in zip(self.axes, names, out, found, strict=True):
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
            row.clip(axis.least - beyond, axis.most + beyond, out=row)

    def codes(self, readings: Floats) -> Integers:
        rows = [axis.codes(row) for axis, row in zip(self.axes, readings, strict=True)]
        return np.array(rows, dtype=self.space.code_type)
