"""The policies that a look ahead ends with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.models.running.simulation import Controls, Policy, Simulation
from repairrl.models.transitions import Floats, Integers


def linear(controls: Controls, weights: Floats, owners: Integers | None = None) -> Policy:
    """`weights` has a row for each feature and one for a constant, and a column for each entry or choice.

    A `Box` action is the clipped sum, and a choice is the one with the greatest. With `owners`, there are
    many such tables, and each row of the run follows that of its owner.
    """
    factors, constants, low, high = weights[..., :-1, :], weights[..., -1, :], controls.low, controls.high

    def policy(features: Floats, rows: Any) -> Floats:
        if owners is None:
            sums = features.T @ factors + constants
        else:
            sums = np.einsum("...f,...fm->...m", features.T, factors[owners[rows]]) + constants[owners[rows]]
        if controls.choices is None:
            return np.minimum(np.maximum(sums, low), high)
        return sums.argmax(axis=-1, keepdims=True).astype(np.float64)  # type: ignore[no-any-return]

    return policy


def users(simulation: Simulation, backup: Callable[[Any], Any] | Any) -> Policy:
    """A function of what the simulation shows, or one action for ever."""
    controls = simulation.controls

    def rows_of(given: Any, count: int) -> Floats:
        shape = controls.space.shape or ()
        try:
            actions = np.broadcast_to(np.asarray(given, dtype=np.float64), (count, *shape)).reshape(count, -1)
        except (TypeError, ValueError):
            raise InputError(
                f"The backup gave {given!r}, and {count} of {controls.space} are needed."
            ) from None
        if controls.choices is None:
            return actions.clip(controls.low, controls.high)
        equal = (actions[:, None] == controls.choices.reshape(len(controls.choices), -1)).all(axis=2)
        if not equal.any(axis=1).all():
            raise InputError(f"The backup gave an action that is not in {controls.space}.")
        return equal.argmax(axis=1, keepdims=True).astype(np.float64)  # type: ignore[no-any-return]

    def policy(features: Floats, rows: Any) -> Floats:
        if features.ndim == 2 and not simulation.is_batched:
            return np.array([policy(each, None) for each in features.T])
        given = backup(simulation.shown(features)) if callable(backup) else backup
        return rows_of(given, features.shape[1]) if features.ndim == 2 else rows_of(given, 1)[0]

    return policy
