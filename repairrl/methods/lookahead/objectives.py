"""A specification as looking ahead reads it: margins for the simulation, and truth values for the monitor.

The runtime has no real numbers. It watches a Boolean for each formula, which says whether that holds now.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.methods.lookahead.margins import Margins
from repairrl.models.running.simulation import Controls, numbers_of, ranges_of
from repairrl.models.transitions import Flags, Floats
from repairrl.runtime.labels import flattened
from repairrl.runtime.tables import MODEL
from repairrl.spec import Specification
from repairrl.spec.kernel import Formula, Kernel, Rule
from repairrl.spec.syntax.nodes import Expr, Var
from repairrl.spec.syntax.tree import conjunction, walk
from repairrl.variables import BOOLEAN, Variable


def checked_kernel(specification: Specification) -> Kernel:
    """Refuse what looking ahead cannot take."""
    for sensor in specification.sensors:
        raise InputError(
            f"Looking ahead starts from one known state, so {sensor.name} cannot have an annotation for its "
            "sensor. Tighten the guarantees by the noise, or use a grid."
        )
    kernel = specification.exact_kernel
    for formula in (*kernel.assumptions, *kernel.guarantees):
        kinds = {rule.kind for rule in formula.rules}
        if formula.name == MODEL:
            raise InputError(
                f"The name '{MODEL}' stands for the model itself. Give that formula another name."
            )
        if formula.needs or formula.defines or "step" in kinds:
            reason = "reads another step than the present one"
        elif "justice" in kinds:
            reason = "is a goal, which no finite look ahead can keep within reach"
        elif "initial" in kinds and formula.side == "guarantee":
            reason = "has no G, and so speaks of the first step alone"
        elif formula.side == "assumption" and reads_outputs(formula, kernel):
            reason = "is an assumption that reads an output"
        else:
            continue
        raise InputError(
            f"Looking ahead cannot take {formula.name} (line {formula.line}): it {reason}. It takes "
            "guarantees 'G p' over the present inputs and action, and assumptions over the present inputs."
        )
    return kernel


def reads_outputs(formula: Formula, kernel: Kernel) -> bool:
    return not _names([formula]).isdisjoint(kernel.names("sys"))


def _names(formulas: Sequence[Formula]) -> set[str]:
    return {node.name for node in walk(conjunction(_rules(formulas))) if isinstance(node, Var)}


def _rules(formulas: Sequence[Formula]) -> list[Expr]:
    return [rule.expr for formula in formulas for rule in formula.rules]


def monitored(kernel: Kernel, names: Sequence[str]) -> Kernel:
    """The kernel over truth values, with only the formulas that have these names."""
    owners = {each.name: "sys" if reads_outputs(each, kernel) else "env" for each in kernel.formulas}
    return Kernel(
        tuple(Variable(name, owner, BOOLEAN) for name, owner in owners.items()),  # type: ignore[arg-type]
        tuple(
            replace(each, rules=(Rule(each.rules[0].kind, Var(each.name)),))
            for each in kernel.formulas
            if each.name in names
        ),
    )


class Objectives:
    """`states` has the margin of the guarantees on inputs, and `moves` that of those on actions, if any."""

    def __init__(
        self, kernel: Kernel, controls: Controls, label_action: Callable[[Any], Any] | None, *, clips: bool
    ) -> None:
        self.inputs = inputs = [each for each in kernel.variables if each.owner == "env"]
        on_moves = [each for each in kernel.guarantees if reads_outputs(each, kernel)]
        on_states = [each for each in kernel.guarantees if each not in on_moves]
        self._outputs = [
            each for each in kernel.variables if each.owner == "sys" and each.name in _names(on_moves)
        ]
        if self._outputs and label_action is None:
            raise InputError(
                f"The guarantee {on_moves[0].name} reads an output, so the wrapper needs label_action."
            )
        self._controls, self._label_action, both = controls, label_action, [*inputs, *self._outputs]
        self.states = Margins(_rules(on_states), inputs)
        self._ranges = None if clips else ranges_of(inputs)[..., None]
        self.moves = Margins(_rules(on_moves), both) if on_moves else None
        self.starts = Margins(_rules(kernel.assumptions), inputs) if kernel.assumptions else None
        ranks = sorted({(each.protected, each.priority) for each in on_states})
        self.ranked = [
            Margins(_rules([each for each in on_states if (each.protected, each.priority) == rank]), inputs)
            for rank in ranks
        ]
        """The guarantees on inputs by their rank, the most important last."""
        self._of_inputs = {f.name: Margins(_rules([f]), inputs) for f in (*kernel.assumptions, *on_states)}
        self._monitored = Margins(_rules([*kernel.assumptions, *on_states]), inputs)
        self._all_true = dict.fromkeys(self._of_inputs, True)
        self._of_moves = {each.name: Margins(_rules([each]), both) for each in on_moves}

    def allowed(self, labels: Floats) -> Floats:
        """As `states`, within the ranges. Unless the wrapper `clips` labels, it refuses any outside them."""
        margins, flat = self.states(labels), labels.reshape(len(labels), -1)
        if self._ranges is None or not (outside := (flat < self._ranges[0]) | (flat > self._ranges[1])).any():
            return margins
        return np.where(outside.any(axis=0).reshape(margins.shape), np.minimum(margins, -1), margins)

    def outputs(self, actions: Floats) -> Floats:
        """The outputs that the guarantees read, with a column for each of these actions."""
        assert self._label_action is not None
        names, places = [each.name for each in self._outputs], slice(None)
        if self._controls.choices is not None:
            actions, places = np.arange(len(self._controls.choices))[:, None], actions[:, 0].astype(np.intp)  # type: ignore[assignment]
        given = self._controls.given(np.nan_to_num(actions))
        rows = [*map(self._label_action, given if given.ndim > 1 else given.tolist())]
        rows = rows if all(name in rows[0] for name in names) else [flattened(row, names) for row in rows]
        for name in (name for name in names if name not in rows[0]):
            raise InputError(f"label_action does not set {name}, which a guarantee reads.")
        columns = [numbers_of(each, [row[each.name] for row in rows]) for each in self._outputs]
        return np.array(columns, dtype=np.float64).reshape(len(names), -1)[:, places]

    def truths(self, labels: Floats) -> Mapping[str, bool]:
        """Whether each formula about the inputs holds. One whose labels are missing is not broken."""
        if self.all_hold(labels):
            return self._all_true
        # A float32 that is exactly on a limit counts as the decimal that it is printed as.
        labels = np.array(
            [float(str(np.float32(each))) if np.float32(each) == each else each for each in labels]
        )
        return {name: not margin(labels) <= 0 for name, margin in self._of_inputs.items()}

    def all_hold(self, labels: Floats) -> Flags:
        return self._monitored(labels) > 0

    def truths_of_move(self, labels: Floats, action: Floats) -> dict[str, bool]:
        if not self._of_moves:
            return {}
        values = np.concatenate([labels, self.outputs(action[None])[:, 0]])
        return {name: bool(margin(values) > 0) for name, margin in self._of_moves.items()}
