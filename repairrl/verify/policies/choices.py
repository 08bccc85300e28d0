"""Which of a shield's actions a policy takes, as linear conditions on its network's outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.verify.engine.bounds import Indices, Rows
from repairrl.verify.network import Floats, LoadedModel
from repairrl.wrappers.actions import MAX_CHOICES

Thresholds = Sequence[float] | Sequence[Sequence[float]]

# Logits this close may tie once they are turned into float32 probabilities, and then the first one is taken.
TIE = 1e-5

# A condition `factors @ outputs + constant <= 0`.
_Condition = tuple[Floats, float]


class ActionRule:
    """The policy can take action `a` only where all of `rows[:, a]` are at most 0. Ties count for both sides.

    An action with several parts is numbered with its last part fastest, as the wrappers number it.
    """

    def __init__(self, model: LoadedModel, thresholds: Thresholds | None) -> None:
        self._model, outputs = model, model.network.outputs
        rule = model.head.rule if model.head else "largest" if thresholds is None else "value"
        if (rule == "value") != (thresholds is not None):
            raise InputError(
                "This policy's action is continuous. Give thresholds: where one of the shield's actions ends "
                "and the next begins."
                if thresholds is None
                else "thresholds is for continuous actions, and this policy chooses among discrete ones."
            )
        unit = np.eye(outputs)
        self.cuts = None if thresholds is None else checked_thresholds(thresholds, outputs)
        if rule == "largest":
            groups = model.head.groups if model.head else (outputs,)
            parts = [_largest(rows) for rows in np.split(unit, np.cumsum(groups)[:-1])]
        else:
            cuts = self.cuts or [[0.0]] * outputs
            parts = [_between(*part, 0 if self.cuts else TIE) for part in zip(unit, cuts, strict=True)]
        self.shape = tuple(map(len, parts))
        actions = math.prod(self.shape)
        if actions > MAX_CHOICES:
            raise InputError(f"The policy has {actions:,} actions, and the limit is {MAX_CHOICES:,}.")
        always = (np.zeros(outputs), -1.0)
        conditions = [[*itertools.chain(*choice)] or [always] for choice in itertools.product(*parts)]
        most = max(map(len, conditions))
        padded = [[each[row % len(each)] for each in conditions] for row in range(most)]
        factors = np.array([[factors for factors, _ in row] for row in padded])
        constants = np.array([[constant for _, constant in row] for row in padded])
        self.rows = Rows(np.zeros((most, actions, model.network.inputs)), factors, constants)

    def replay(self, observations: Floats) -> Indices:
        """The action that the user's own model takes on each observation, or -1 if it is on a threshold."""
        model = self._model
        taken: NDArray[Any]
        if model.head:
            taken = model.head.act(observations)
        else:
            taken = np.array([*map(model.run or model.network, observations)])
            taken = taken if self.cuts else taken.argmax(axis=1, keepdims=True)
        if not self.cuts:
            return np.asarray(np.ravel_multi_index(tuple(taken.T.astype(int)), self.shape))
        return intervals_of(self.cuts, taken)

    def admits(self, observations: Floats, actions: Indices) -> NDArray[np.bool_]:
        """Whether the network that was read comes near to taking each action on its observation."""
        outputs, rows = self._model.network(observations), self.rows[:, actions]
        misses = (np.einsum("rno,no->rn", rows.of_outputs, outputs) + rows.constants).max(axis=0)
        return np.asarray((actions < 0) | (misses <= 1e-2 * np.abs(outputs).max(axis=1, initial=1)))


def intervals_of(cuts: Sequence[Sequence[float]], actions: NDArray[Any]) -> Indices:
    """The number of each continuous action's intervals, or -1 if in float32 it is on a threshold."""
    columns = list(zip(cuts, actions.T.astype(float), strict=True))
    shape = [len(part) + 1 for part in cuts]
    places = np.ravel_multi_index([np.searchsorted(*column) for column in columns], shape)
    on_one = [np.isin(values.astype("f"), np.array(part, "f")) for part, values in columns]
    return np.where(np.any(on_one, axis=0), -1, places)


def _largest(units: Floats) -> list[list[_Condition]]:
    return [[(other - own, -TIE) for j, other in enumerate(units) if j != i] for i, own in enumerate(units)]


def _between(unit: Floats, cuts: Sequence[float], slack: float) -> list[list[_Condition]]:
    """A threshold may be compared in float32, so each is widened by a rounding."""
    above = [[], *([(-unit, cut - abs(cut) * 2.0**-23 - slack)] for cut in cuts)]
    below = [*([(unit, -cut - abs(cut) * 2.0**-23 - slack)] for cut in cuts), []]
    return [[*low, *high] for low, high in zip(above, below, strict=True)]


def checked_thresholds(thresholds: Any, outputs: int) -> list[list[float]]:
    try:
        nested = thresholds if any(map(np.ndim, thresholds)) else [thresholds]
        cuts = [[float(str(cut)) for cut in part] for part in nested]
    except (TypeError, ValueError):
        cuts = []
    if len(cuts) != outputs or not all(np.isfinite(c).all() and (np.diff(c) > 0).all() for c in cuts):
        raise InputError(
            f"thresholds needs a list of rising numbers for each of the action's {outputs} parts, "
            f"not {thresholds!r}."
        )
    return cuts
