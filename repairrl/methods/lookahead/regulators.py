"""Linear-quadratic regulators about a state of rest, as first guesses at a backup.

A discrete action counts as a share of each choice. The regulator asks for a mixture, and the largest share
acts.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from repairrl.methods.lookahead.disturbances import Physics
from repairrl.methods.lookahead.samples import Samples
from repairrl.models.running.simulation import Simulation, fixed
from repairrl.models.transitions import Floats

_NUDGE, _NEWTON_STEPS, _RICCATI_STEPS, _CHAIN = 1e-3, 12, 400, 20


class _Linear(NamedTuple):
    """Near the rest at `features` under `action`, a change x becomes `a @ x + b @ u`.

    `seen @ x` is the change in the features, in their spreads, and u is that in the action, in its `reach`.
    """

    a: Floats
    b: Floats
    seen: Floats
    features: Floats
    action: Floats
    reach: Floats


def spread_of(values: Floats) -> Floats:
    """A size for each column that is never 0."""
    spread = values.std(axis=0)
    return np.where(spread > 1e-9, spread, 1.0)


def is_smooth(simulation: Simulation) -> bool:
    return simulation.controls.choices is None and simulation.size > 0


def regulators(
    simulation: Simulation,
    physics: Physics,
    samples: Samples,
    near: Floats | Samples | None,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """The weights of so many linear backups, for random costs. If the simulator gives NaN, of none.

    If it `is_smooth`, `near` may be a guess at the state and action of rest. If not, it has some samples.
    """
    try:
        with np.errstate(all="ignore"):
            if isinstance(near, Samples):
                model = _by_trials(simulation, physics, near, spread_of(samples.features))
            else:
                model = _by_nudges(simulation, physics, samples, near)
            spread = spread_of(samples.features)
            costs = 10 ** rng.uniform(-1.5, 1.5, (count, len(spread))) * 10 ** rng.uniform(-1, 1, (count, 1))
            gains = _gains(model.a, model.b, model.seen.T @ (costs[:, :, None] * model.seen))
            factors = (
                -(gains @ np.linalg.pinv(model.seen, rcond=1e-4) / spread).transpose(0, 2, 1) * model.reach
            )
    except np.linalg.LinAlgError:
        return np.zeros((0, 0, 0))
    weights = np.concatenate([factors, (model.action - model.features @ factors)[:, None]], axis=1)
    return np.asarray(weights[np.isfinite(weights).all(axis=(1, 2))])


def _by_nudges(simulation: Simulation, physics: Physics, samples: Samples, rest: Floats | None) -> _Linear:
    """Newton's method finds the rest, from a guess or else from the middle of the samples."""
    controls, size = simulation.controls, simulation.size
    scale = np.concatenate([spread_of(samples.states), np.maximum(controls.high - controls.low, 1e-9) / 2])
    offset = 0 if (lasting := physics.lasting) is None else lasting[:size]
    middle = samples.states[: None if simulation.is_batched else samples.starts].mean(axis=0)
    point = (np.concatenate([middle, (controls.low + controls.high) / 2]) if rest is None else rest) / scale
    nudges = np.eye(len(point)) * _NUDGE
    for _ in range(_NEWTON_STEPS):
        points = (point + np.concatenate([0 * nudges[:1], nudges, -nudges])) * scale
        run = simulation.run(points[:, :size], physics.calm(len(points)))
        features = run.advance(fixed(points[:, size:]), 1).features[:, 0].T
        states = (run.states + offset) / scale[:size]
        slopes, shown = (np.subtract(*np.split(each[1:], 2)).T / (2 * _NUDGE) for each in (states, features))
        change = np.linalg.lstsq(slopes - np.eye(size, len(point)), point[:size] - states[0], rcond=1e-6)[0]
        point = point + change / max(1, np.abs(change).max())
        point[size:] = point[size:].clip(controls.low / scale[size:], controls.high / scale[size:])
    seen = shown @ np.linalg.pinv(slopes) / spread_of(samples.features)[:, None]
    return _Linear(
        slopes[:, :size], slopes[:, size:], seen, features[0], point[size:] * scale[size:], scale[size:]
    )


def _by_trials(simulation: Simulation, physics: Physics, samples: Samples, sizes: Floats) -> _Linear:
    """A regression on the features, over some random steps from each sample. They have these `sizes`."""
    controls, rng, rows = simulation.controls, np.random.default_rng(0), []
    mean, before = samples.features.mean(axis=0), samples.features
    run = simulation.run(samples.states, physics.calm(len(before)))
    middle, reach = (controls.low + controls.high) / 2, (controls.high - controls.low) / 2
    if controls.choices is not None:
        middle, reach = (
            np.full(len(controls.choices), 1 / len(controls.choices)),
            np.ones(len(controls.choices)),
        )
    for _ in range(_CHAIN):
        actions = controls.sampled(rng, len(before))
        after = run.advance(fixed(actions), 1).features[:, 0].T
        shares = actions if controls.choices is None else np.eye(len(middle))[actions[:, 0].astype(int)]
        row = np.hstack([before - mean, (shares - middle) / reach, after - before])
        rows.append(row[~run.ended & np.isfinite(row).all(axis=1)])
        before = after
    given, moved = np.split(np.concatenate(rows), [-len(mean)], axis=1)
    spread = spread_of(given[:, : len(mean)])
    given[:, : len(mean)] /= spread
    moved /= spread
    slopes, drift = np.split(
        np.linalg.lstsq(np.c_[given, np.ones(len(given))], moved, rcond=1e-6)[0].T, [-1], axis=1
    )
    rest, action = np.split(np.linalg.lstsq(slopes, -drift[:, 0], rcond=1e-2)[0], [len(mean)])
    return _Linear(
        np.eye(len(mean)) + slopes[:, : len(mean)],
        slopes[:, len(mean) :],
        np.diag(spread / sizes),
        mean + rest * spread,
        middle + action * reach,
        reach,
    )


def _gains(a: Floats, b: Floats, costs: Floats) -> Floats:
    """A finite horizon needs no stability of what the actions cannot move, or the costs cannot see."""
    value = costs
    for _ in range(_RICCATI_STEPS):
        gains = np.linalg.solve(np.eye(b.shape[1]) + b.T @ value @ b, b.T @ value @ a)
        value = costs + a.T @ value @ (a - b @ gains)
        value = np.nan_to_num(value + value.transpose(0, 2, 1)).clip(-1e12, 1e12) / 2
    return np.asarray(gains, np.float64)
