"""The search for a *home*: a set around the backup's state of rest, which the backup is seen to keep.

Near that state, the labels of all later steps are about linear in the present features. Where they all stay
within their room is a polytope that no step leaves. It is then shrunk until trials bear it out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.methods.lookahead.outlook import Home, Looker
from repairrl.methods.lookahead.regulators import spread_of
from repairrl.methods.lookahead.samples import Samples
from repairrl.models.running.simulation import Conditions, Leg
from repairrl.models.transitions import Floats

# Large nudges see the limits of the actions, and so come first. They are in the spread of the samples.
_NUDGES, _SPREADS = (0.4, 0.04), 3
_SHRINK, _SIZES, _ROUNDS, _LEAST_TRIALS, _MOST_FEATURES = 0.9, 60, 5, 10, 64


class _Path(NamedTuple):
    """The features after one step with a given action, the backup's steps from there, and the last states."""

    start: Floats
    leg: Leg
    states: NDArray[Any]
    ended: NDArray[np.bool_]


def home_of(looker: Looker, samples: Samples) -> Home | None:
    """None if the backup comes to no rest, or keeps no set around it."""
    if not looker.simulation.size or samples.features.shape[1] > _MOST_FEATURES:
        return None
    first = looker.backup(samples.features[:1].T, np.zeros(1, int))
    rest = _played(looker, samples.states[:1], first, _calm(looker, 1), 8 * looker.steps)
    if rest.ended[0] or not looker.margins(rest.leg, rest.leg.labels[:, 0])[-1, 0] > 0:
        return None
    return next(filter(None, (_around(looker, samples, rest, nudge) for nudge in _NUDGES)), None)


def _calm(looker: Looker, count: int) -> Conditions:
    offset = looker.scenarios.conditions(1).offset
    burst = None if offset is None else np.zeros((count, len(offset)))
    return looker.scenarios.physics.calm(count, offset=offset, burst=burst)


def _played(
    looker: Looker, states: NDArray[Any], action: Floats, conditions: Conditions, steps: int
) -> _Path:
    run = looker.simulation.run(states, conditions)
    with np.errstate(all="ignore"):
        start = run.advance(lambda _, rows: action[rows * 0], 1).features[:, 0]
        return _Path(start, run.advance(looker.backup, steps), run.states, run.ended)


def _around(looker: Looker, samples: Samples, rest: _Path, nudge: float) -> Home | None:
    simulation, rng, action = looker.simulation, np.random.default_rng(0), rest.leg.actions[-1]
    count, spread = (64 if simulation.is_batched else 3) * simulation.size + 4, spread_of(samples.states)
    nudges = rng.normal(0, nudge, (count, simulation.size)) * (np.arange(count) > 0)[:, None]
    near = _played(looker, rest.states + nudges * spread, action, _calm(looker, count), 2 * looker.steps)
    if near.ended.any() or not np.isfinite(near.leg.features).all():
        return None
    home = Home(near.start[:, 0], _rows(looker, samples, near))
    # How the features depend on the state says how to place trials all over it, towards its corners too.
    shown = home.rows @ np.linalg.lstsq(nudges, (near.start - near.start[:, :1]).T, rcond=None)[0].T
    count = max(2048 // len(looker.scenarios), 64) if simulation.is_batched else 48
    _, sizes, axes = np.linalg.svd(shown, full_matrices=False)
    ways = rng.normal(size=(count, len(sizes))) / np.maximum(sizes, 1 / _SPREADS) @ axes
    ways *= rng.uniform(0.01, 1, (count, 1)) ** 0.5 / np.abs(ways @ shown.T).max(axis=1, keepdims=True).clip(
        1e-9
    )
    moves = ways.clip(-2 * _SPREADS, 2 * _SPREADS) * spread
    return _borne_out(looker, home, rest, np.concatenate([moves, samples.states - rest.states]), len(moves))


def _rows(looker: Looker, samples: Samples, near: _Path) -> Floats:
    """The first of the paths is at rest."""
    labels, spread = near.leg.labels, spread_of(samples.features)
    times = np.unique(np.geomspace(1, labels.shape[1], 12).astype(int) - 1)
    later = (labels[:, times] / _room(looker, labels[:, 0, 0], samples)[:, None, None]).reshape(
        -1, labels.shape[2]
    )
    moved = (near.start - near.start[:, :1]).T / spread
    slopes = np.linalg.lstsq(moved, (later - later[:, :1]).T, rcond=0.02)[0].T
    slopes = slopes[np.abs(slopes).sum(axis=1) > 1 / _SPREADS]
    room = np.full(len(spread), np.inf)
    if looker.simulation.is_batched:  # The features are labels, and must be within their room now too.
        room = _room(looker, near.start[:, 0], samples)
    return np.concatenate([slopes / spread, np.diag(1 / np.minimum(room, _SPREADS * spread))])


def _room(looker: Looker, rest: Floats, samples: Samples) -> Floats:
    """How far each label can move alone, either way, and stay allowed. No obstacle is within all that."""
    distances = np.geomspace(1e-3, 10, 400)[None] * spread_of(samples.labels)[:, None]
    moves = np.eye(len(rest))[:, :, None] * distances
    fits = (
        np.minimum(*(looker.objectives.allowed(rest[:, None, None] + sign * moves) for sign in (1, -1))) > 0
    )
    room = distances[range(len(rest)), np.maximum(np.logical_and.accumulate(fits, axis=1).sum(axis=1) - 1, 0)]
    boxes = room[:, None] * 0.9 ** np.arange(_SIZES)
    is_clear = looker.objectives.states.between(rest[:, None] - boxes, rest[:, None] + boxes) > 0
    return np.asarray(boxes[:, is_clear.argmax() if is_clear.any() else -1])


def _borne_out(looker: Looker, home: Home, rest: _Path, moves: Floats, count: int) -> Home | None:
    """Shrink it to well inside the nearest state from which a trial fails.

    Each round tries so many more states around those of the closest calls, as a hostile agent would.
    """
    rng, trials = np.random.default_rng(0), _tried(looker, home, rest, moves)
    for left in reversed(range(_ROUNDS)):
        start, nearest, end, least = trials
        sizes = 0.95 ** np.arange(_SIZES)[:, None]
        # A trial must keep some of the room that its start leaves it, so that its neighbours are safe.
        fails = ~(least > np.maximum(1 - nearest, 0) / 3)
        holds = ~((fails & (nearest <= sizes)) | ((start <= sizes) & ~(end <= sizes * _SHRINK))).any(axis=1)
        size = sizes[holds.argmax(), 0]
        if not holds.any() or len(inside := np.flatnonzero(start <= size)) < _LEAST_TRIALS:
            return None
        if left:
            closest = rng.choice(inside[least[inside].argsort()[: max(len(inside) // 8, 4)]], count)
            more = moves[closest] * size / start[closest, None].clip(size / 1.5)
            more += (
                rng.normal(size=more.shape) * moves[inside].std(axis=0) * rng.uniform(0.05, 0.6, (count, 1))
            )
            moves, trials = (
                np.concatenate([moves, more]),
                np.hstack([trials, _tried(looker, home, rest, more)]),
            )
    return Home(home.centre, home.rows / (size * _SHRINK))


def _tried(looker: Looker, home: Home, rest: _Path, moves: Floats) -> Floats:
    """The distances at each one's start, at its nearest before its closest call, and at its end.

    Last comes that call's margin, as a share of the margin at rest.
    """
    width, conditions = len(looker.scenarios), looker.scenarios.conditions(len(moves))
    states = (rest.states + moves).repeat(width, axis=0)
    trials = _played(looker, states, rest.leg.actions[-1], conditions, 2 * looker.steps)
    with np.errstate(all="ignore"):
        leg = looker.shifted(trials.leg)
        margins = np.nan_to_num(looker.margins(leg, leg.labels[:, 0]), nan=-1)
        path = np.nan_to_num(
            [home.distance(each) for each in (trials.start, *leg.features.swapaxes(0, 1))], nan=np.inf
        )
    nearest = np.minimum.accumulate(path)[margins.argmin(axis=0), range(len(states))]
    least = margins.min(axis=0) / looker.margins(rest.leg, rest.leg.labels[:, 0])[-1]
    worst = least.reshape(-1, width).argmin(axis=1) + width * np.arange(len(moves))
    return np.array([path[0, worst], nearest[worst], path[-1].reshape(-1, width).max(axis=1), least[worst]])
