"""Finding the action that takes the place of one that does not pass."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.methods.lookahead.outlook import SLACK, Looker, Outlook, survival_of
from repairrl.models.running.simulation import Controls
from repairrl.models.transitions import Flags, Floats

_NUDGE = 0.02
# Along the slope of the margin, as multiples of the distance at which that is foreseen to be enough.
_LEAPS = {True: (1.02, 1.15, 1.4, 2, 4), False: (1.1, 2)}
# Shares of the way to the backup's own action.
_SHARES = {
    True: np.c_[[1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1]],
    False: np.c_[[1 / 4, 1 / 2, 1]],
}
_FINE_SHARES = np.c_[np.linspace(0, 1, 25)[1:] ** 1.5]
_LENGTHS = np.c_[np.geomspace(1e-3, 1e2, 96)]


class Places(NamedTuple):
    """Where some copies are. `states` is by copy and scenario, and the late commands by step and copy."""

    states: NDArray[Any]
    labels: Floats
    queues: Floats

    def some(self, copies: Any) -> Places:
        return Places(self.states[copies], self.labels[copies], self.queues[:, copies])


class Choice(NamedTuple):
    """For each copy, an action, whether it passes, and the outcomes of the next step under each scenario."""

    actions: Floats
    passes: Flags
    first: Floats


def plans(places: Places, actions: Floats) -> tuple[NDArray[Any], Floats, Floats]:
    """For the `Looker`. `actions` is by copy and candidate, and so are the plans."""
    if (count := actions.shape[1]) > 1:
        places = places.some(np.arange(len(actions)).repeat(count))
    flat = actions.reshape(1, -1, actions.shape[2])
    return places.states, places.labels, np.concatenate([places.queues, flat]) if len(places.queues) else flat


def checked(looker: Looker, places: Places, wanted: Floats, expected: int) -> Outlook:
    """Where more plans cost nothing, each has an escort of nudged ones, whose `margins` follow its own."""
    controls = looker.simulation.controls
    if not looker.simulation.is_batched or controls.size == 1:
        return looker.look(*plans(places, wanted[:, None]), expected=expected)
    probes, size = _nudged(controls, wanted)[0], controls.size + 1
    passes, is_home, margins, first = looker.look(*plans(places, probes), rivals=size, escorted=True)
    return Outlook(passes[::size], is_home[::size], margins.reshape(len(margins), -1, size), first[::size])


def nearest(looker: Looker, places: Places, wanted: Floats, backups: Floats, margins: Floats) -> Choice:
    """For each copy, the nearest `Box` action that was found to pass. `margins` are from `checked`."""
    controls, is_batched = looker.simulation.controls, looker.simulation.is_batched
    wanted = wanted.clip(controls.low, controls.high)
    shares = _SHARES[is_batched] if controls.size > 1 or not is_batched else _FINE_SHARES
    parts = [wanted[:, None] + (backups - wanted)[:, None] * shares]
    if margins.ndim == 2 and controls.size > 1:
        horizon = min(int(survival_of(margins).max()) + 2, looker.steps)
        if horizon * controls.size <= looker.steps * 2:
            margins = looker.whole(*plans(places, _nudged(controls, wanted)[0]), horizon)[1].min(axis=2)
            margins = margins.reshape(len(margins), len(wanted), -1)
    if margins.ndim == 3:
        parts.append(_uphill(looker, wanted, np.minimum.reduce(margins)))
    return first_passing(looker, places, wanted, np.concatenate(parts, axis=1), backups)


def _nudged(controls: Controls, wanted: Floats) -> tuple[Floats, Floats]:
    """For each copy, the action and then one with each entry moved inward. And those moves."""
    width = controls.high - controls.low
    nudges = np.where(wanted > controls.low + width / 2, -_NUDGE, _NUDGE) * width
    probes = wanted[:, None].repeat(controls.size + 1, axis=1)
    probes[:, 1:] = probes[:, 1:].clip(controls.low, controls.high) + np.eye(controls.size) * nudges[:, None]
    return probes, nudges


def _uphill(looker: Looker, wanted: Floats, least: Floats) -> Floats:
    """Actions along the slope that the `least` margins of the nudged ones show."""
    controls = looker.simulation.controls
    slopes = (least[:, 1:] - least[:, :1]) / np.where(
        (nudges := _nudged(controls, wanted)[1]) == 0, np.inf, nudges
    )
    # An entry that meets the edge of the box stays there, so the others must go further.
    lengths = _LENGTHS * (controls.high - controls.low).max()
    way = slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-12)
    moves = (wanted[:, None] + lengths * way[:, None]).clip(controls.low, controls.high) - wanted[:, None]
    needed = (SLACK - least[:, :1]) * _LEAPS[looker.simulation.is_batched]
    reached = ((moves * slopes[:, None]).sum(axis=2)[:, None] < needed[:, :, None]).sum(axis=2)
    return np.asarray(
        wanted[:, None] + np.take_along_axis(moves, np.minimum(reached, len(lengths) - 1)[:, :, None], axis=1)
    )


def first_passing(
    looker: Looker, places: Places, wanted: Floats, candidates: Floats, backups: Floats
) -> Choice:
    """Of each copy's candidates, the nearest that passes. Where each costs, the further ones wait their turn.

    The backup's own action goes on with a plan that has passed, and may use up that plan's slack.
    """
    candidates = looker.simulation.controls.rounded(
        np.where(np.isnan(candidates), backups[:, None], candidates)
    )
    order = np.square(candidates - wanted[:, None]).sum(axis=2).argsort(axis=1, kind="stable")
    copies = np.arange(len(wanted))
    candidates = candidates[copies[:, None], order]
    is_backup = (candidates == backups[:, None]).all(axis=2)
    choice, size = None, candidates.shape[1] if looker.simulation.is_batched else 1
    for start in range(0, candidates.shape[1], size):
        group, lenient = candidates[copies, start : start + size], is_backup[copies, start : start + size]
        outlook = looker.look(*plans(places.some(copies), group), rivals=size, lenient=lenient.ravel())
        best = outlook.passes.reshape(len(copies), -1).argmax(axis=1) + np.arange(len(copies)) * size
        found = Choice(group.reshape(-1, group.shape[2])[best], outlook.passes[best], outlook.first[best])
        choice = choice or found
        for whole, part in zip(choice, found, strict=True):
            whole[copies] = part
        if not len(copies := copies[~found.passes]):
            break
    assert choice is not None
    return choice
