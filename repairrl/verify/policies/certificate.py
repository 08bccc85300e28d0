"""What `certify` found, cell by cell."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from repairrl._support.files import StrPath
from repairrl._support.optional import require
from repairrl.errors import InputError
from repairrl.models.transitions import Flags, StateSpace
from repairrl.plot import add_legend, check_axes, draw_cells, save
from repairrl.runtime.labels import Labels, checked, flattened
from repairrl.variables import Grid, State, Variable, Window, format_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

VERSION = 1

# In a picture, a point shows the last of these that holds for some cell behind it.
_LEGEND = {
    "not winning": "#e8e8e8",
    "proved": "#56b4e9",
    "unknown": "#222222",
    "unsafe": "#d55e00",
    "proved before the repair": "#f0e442",
}


@dataclass(frozen=True)
class Counterexample:
    """A state in which the policy takes an action that the shield forbids.

    Attributes:
        state: The shield's `env` variables, as labels.
        observation: The environment's observation there, after any earlier ones that are stacked with it.
            Your own wrappers and model were run on this.
        action: The place in `shield.actions` of the action that it takes.
        before: None if the shield forbids the action on an episode's first step. Otherwise it forbids it
            after this window, which `shield.resume` takes.

    Examples:
        >>> import repairrl, torch
        >>> shield = repairrl.synthesize("examples/lake.spectra")
        >>> always_down = torch.nn.Sequential(torch.nn.Linear(2, 4))
        >>> always_down[0].bias.data[1] = 100
        >>> found = repairrl.certify(always_down, shield, observe=["row", "col"]).counterexamples[0]
        >>> found.state, shield.actions[found.action]
        ({'row': 0, 'col': 1}, {'move': 'DOWN'})
        >>> shield.start().observe(found.state).mask[found.action]
        False
    """

    state: State
    observation: tuple[float, ...]
    action: int
    before: Window | None = None


@dataclass(frozen=True, eq=False)
class Certificate:
    """Where a policy needs no shield. Print it for a summary.

    A *cell* is one value, or for a real variable one interval, of each of the shield's `env` variables. Each
    array is Boolean, with one axis for each of `variables`.

    Attributes:
        variables: The shield's `env` variables.
        winning: The cells from which the shield can keep its guarantees. Only these are examined.
        proved: The cells in which the policy always takes an action that the shield allows.
        unsafe: The cells with an observation on which it does not. Other winning cells are unknown.
        counterexamples: Such observations, from up to 100 unsafe cells spread over all of them.
        needs_no_shield: Whether every cell that the policy can reach is proved. It then keeps the shield's
            safety guarantees by itself, as long as the `conditions` hold. Goals are not covered.
        reason: Why it does, or may not.
        conditions: What a proof rests on, in sentences.
        lost: With `before`, the cells that were proved then and are not now. Otherwise None.
        limit: Why the work stopped early, if it did.
        seconds: How long the call took.

    Examples:
        >>> import repairrl, torch
        >>> always_left = torch.nn.Sequential(torch.nn.Linear(2, 4))
        >>> always_left[0].bias.data[0] = 100
        >>> shield = repairrl.synthesize("examples/lake.spectra")
        >>> found = repairrl.certify(always_left, shield, observe=["row", "col"])
        >>> found.status({"row": 0, "col": 0}), found.status({"row": 1, "col": 2})
        ('proved', 'unsafe')
        >>> found.needs_no_shield  # It never leaves the start.
        True
    """

    variables: tuple[Variable, ...] = field(repr=False)
    winning: Flags = field(repr=False)
    proved: Flags = field(repr=False)
    unsafe: Flags = field(repr=False)
    counterexamples: tuple[Counterexample, ...] = field(repr=False)
    needs_no_shield: bool
    reason: str
    conditions: tuple[str, ...] = field(repr=False)
    lost: Flags | None = field(repr=False)
    limit: str | None
    seconds: float

    @property
    def shares(self) -> dict[str, float]:
        """The shares of the winning volume that are "proved", "unsafe" and "unknown"."""
        whole = self._volume(self.winning) or 1
        return {name: self._volume(cells) / whole for name, cells in self._kinds.items()}

    def status(self, state: Labels) -> Literal["proved", "unsafe", "unknown", "not winning"]:
        """What is known of the cell around a state.

        Args:
            state: A value for each `env` variable.

        Returns:
            "proved", "unsafe", "unknown" or "not winning".

        Raises:
            InputError: A variable is missing or out of range.
        """
        codes = self._codes(state)
        if missing := [variable.name for variable in self.variables if variable.name not in codes]:
            raise InputError(f"The state lacks the variable {missing[0]}.")
        cell = tuple(codes[variable.name] for variable in self.variables)
        if not self.winning[cell]:
            return "not winning"
        return "proved" if self.proved[cell] else "unsafe" if self.unsafe[cell] else "unknown"

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        at: Labels | None = None,
        path: StrPath | None = None,
    ) -> Figure:
        """Draw the cells over two variables. Behind each point, the worst cell shows.

        Args:
            x: The variable on the horizontal axis. By default, the first.
            y: The variable on the vertical axis. By default, the next, if there is one.
            at: Values for other variables, to show only that slice.
            path: Save the picture here too, in the format that its suffix names.

        Returns:
            A Matplotlib figure.

        Raises:
            InputError: A variable is unknown or named twice, or the file cannot be written.
            ToolError: Matplotlib is not installed.
        """
        require("matplotlib", "verify")
        from matplotlib.figure import Figure

        fixed, names = self._codes(at or {}), [variable.name for variable in self.variables]
        spare = (name for name in names if name not in (x, y, *fixed))
        shown = [name for name in (x or next(spare, None), y or next(spare, None)) if name is not None]
        check_axes(names, [*shown, *flattened(at or {}, names)])
        if not shown:
            raise InputError("at= leaves no variable to draw.")
        kinds = [self.proved, self._kinds["unknown"], self.unsafe, self.lost]
        categories = np.max(
            [code * cells.view(np.int8) for code, cells in enumerate(kinds, 1) if cells is not None], axis=0
        )
        categories = categories[
            tuple(slice(fixed[n], fixed[n] + 1) if n in fixed else slice(None) for n in names)
        ]
        axes = [names.index(name) for name in shown]
        categories = np.moveaxis(categories, axes, range(len(axes))).max(
            axis=tuple(range(len(axes), len(names)))
        )
        across, up = [*(self.variables[axis] for axis in axes), Variable("", "env", ("",))][:2]
        figure = Figure(figsize=(8, 5.5 if len(axes) == 2 else 2.5), layout="constrained")
        panel = figure.add_subplot(title="Is the policy's action one that the shield allows?")
        draw_cells(panel, categories.reshape(len(across.values), -1), across, up, list(_LEGEND.values()))
        shares = self.shares
        colours = {
            f"{name} ({shares[name]:.2%})" if name in shares else name: colour
            for name, colour in list(_LEGEND.items())[: 4 + (self.lost is not None)]
        }
        add_legend(figure, colours, columns=4 if self.lost is None else 3)
        if path is not None:
            save(figure, path, check_picture(path))
        return figure

    def to_json(self) -> dict[str, Any]:
        """The summary that `repairrl verify policy --json` prints.

        Returns:
            Everything but the arrays, of which it gives the counts as `cells`. `result` is "unsat" if the
            policy needs no shield, else "sat" if there is a counterexample, and else "unknown".
        """
        return {
            "version": VERSION,
            "result": "unsat" if self.needs_no_shield else "sat" if self.counterexamples else "unknown",
            "needs_no_shield": self.needs_no_shield,
            "reason": self.reason,
            "conditions": list(self.conditions),
            "volume": self.shares,
            "cells": {
                name: int(cells.sum()) for name, cells in ({"winning": self.winning} | self._kinds).items()
            },
            "lost": None if self.lost is None else self._losses(self.lost),
            "counterexamples": [
                {
                    "state": dict(found.state),
                    "observation": list(found.observation),
                    "action": found.action,
                    "before": found.before and dict(found.before.states[-1]),
                }
                for found in self.counterexamples
            ],
            "limit": self.limit,
            "seconds": self.seconds,
        }

    def __str__(self) -> str:
        lines = [
            f"Of the shield's {int(self.winning.sum()):,} winning cells, by volume ({self.seconds:.1f} s):"
        ]
        for name, share in self.shares.items():
            lines.append(f"  {name:<9}{share:>8.2%}{int(self._kinds[name].sum()):>12,} cells")
        lines += filter(None, [self.limit])
        for found in self.counterexamples[:1]:
            after = f", after {described(found.before.states[-1])}" if found.before else ""
            lines.append(f"It takes the forbidden action {found.action} at {described(found.state)}{after}.")
        if self.lost is not None:
            losses = self._losses(self.lost)
            lines.append(
                f"Of the cells that were proved before, {losses['unsafe']:,} are now unsafe and need "
                f"retraining, {losses['unknown']:,} are unknown and {losses['not_winning']:,} no longer win."
            )
        lines.append(self.reason)
        if not self.needs_no_shield and self.proved.any():
            lines.append("The proved cells rest on these conditions:")
        if self.proved.any():
            lines += [f"- {condition}" for condition in self.conditions]
        return "\n".join(lines)

    @property
    def _kinds(self) -> dict[str, Flags]:
        return {
            "proved": self.proved,
            "unsafe": self.unsafe,
            "unknown": self.winning & ~self.proved & ~self.unsafe,
        }

    def _losses(self, lost: Flags) -> dict[str, int]:
        kinds = {"unsafe": self.unsafe, "unknown": self._kinds["unknown"], "not_winning": ~self.winning}
        return {name: int((lost & cells).sum()) for name, cells in kinds.items()}

    def _volume(self, cells: Flags) -> float:
        """In whole cells. The last cell of a real variable may be short."""
        volume: Any = cells
        for variable in reversed(self.variables):
            widths = np.ones(len(values := variable.values))
            if isinstance(values, Grid):
                widths[-1] = (values.high - values[-1]) / values.width
            volume = volume @ widths
        return float(volume)

    def _codes(self, labels: Labels) -> dict[str, int]:
        flat = flattened(labels, [variable.name for variable in self.variables])
        return {
            v.name: StateSpace((v,)).cell({v.name: checked(v, flat[v.name])})
            for v in self.variables
            if v.name in flat
        }


def check_picture(path: StrPath) -> str:
    """The format that a picture's name asks for. Matplotlib would add a missing suffix to the name."""
    require("matplotlib", "verify")
    from matplotlib.backend_bases import FigureCanvasBase

    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: cannot write the picture: end its name in .png, .svg or .pdf.")
    return kind


def described(state: State) -> str:
    return ", ".join(
        f"{name} = {f'{value:.7g}' if isinstance(value, float) else format_value(value)}"
        for name, value in state.items()
    )
