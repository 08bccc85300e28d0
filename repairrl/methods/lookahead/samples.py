"""States on which to try a backup: where episodes start, and others from all over the safe set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import UnrealizableError
from repairrl.methods.lookahead.disturbances import Physics
from repairrl.methods.lookahead.objectives import Objectives
from repairrl.methods.lookahead.outlook import Looker
from repairrl.models.running.simulation import Simulation, fixed, ranges_of
from repairrl.models.transitions import Floats

_STARTS, _DRAWN, _ROUNDS = 12, 2048, 24


class Samples(NamedTuple):
    """A row for each state. The first so many are `starts`."""

    states: NDArray[Any]
    labels: Floats
    features: Floats
    starts: int = 0

    def some(self, rows: Any) -> Samples:
        return Samples(self.states[rows], self.labels[rows], self.features[rows])


def sampled(simulation: Simulation, objectives: Objectives, physics: Physics, steps: int) -> Samples:
    rng = np.random.default_rng(0)
    resets = simulation.resets(_STARTS)
    if resets is None:
        return _drawn(simulation, objectives, rng)
    starts = Samples(*resets)
    found = _joined(
        [starts, *(_wandered(simulation, objectives, physics, starts, steps, rng) for _ in range(2))]
    )
    parts = [found, _mixed(simulation, objectives, physics, found, rng)] if simulation.size else [found]
    return _joined(parts)._replace(starts=len(starts.states))


def _joined(parts: Sequence[Samples]) -> Samples:
    states, labels, features = (np.concatenate([each[at] for each in parts]) for at in range(3))
    return Samples(states, labels, features)


def _mixed(
    simulation: Simulation, objectives: Objectives, physics: Physics, found: Samples, rng: np.random.Generator
) -> Samples:
    """States whose entries come from different samples, as a cleverer agent may reach them."""
    middle, count = found.states.mean(axis=0), 2 * len(found.states)
    states = middle + rng.permuted(found.states.repeat(2, axis=0) - middle, axis=0) * rng.uniform(
        0.5, 2, (count, 1)
    )
    run = simulation.run(states, physics.calm(count))
    with np.errstate(all="ignore"):
        leg = run.advance(fixed(simulation.controls.sampled(rng, count)), 1)
        kept = np.flatnonzero(~run.ended & (objectives.allowed(leg.labels)[0] > 0))[: 2 * _STARTS]
    return Samples(run.states, leg.labels[:, 0].T, leg.features[:, 0].T).some(kept)


def roamed(samples: Samples, looker: Looker) -> Samples:
    """With more states, further out: an agent behind the shield can push against the backup for long."""
    simulation, rng, rows = looker.simulation, np.random.default_rng(1), []
    controls, physics = simulation.controls, looker.scenarios.physics
    for at in np.arange(2 * _STARTS) % samples.starts:
        pull, share = controls.sampled(rng, 1), rng.random()

        def pushed(features: Floats, pull: Floats = pull, share: float = share) -> Floats:
            own = looker.backup(features.T, np.zeros(1, int))
            if controls.choices is None:
                return controls.rounded(own + share * (pull - controls.idle))
            return pull if rng.random() < share else own

        path = _path(simulation, looker.objectives, physics, samples.some([at]), [pushed] * 4 * looker.steps)
        rows.append(path[int(len(path) * rng.uniform(0.5, 1))])
    return _joined([samples, *rows])._replace(starts=samples.starts)


def _wandered(
    simulation: Simulation,
    objectives: Objectives,
    physics: Physics,
    starts: Samples,
    steps: int,
    rng: np.random.Generator,
) -> Samples:
    """From each start, a state on the way to the first breach of an agent that holds random actions."""
    rows = []
    for at in range(len(starts.states)):
        actions = simulation.controls.sampled(rng, steps, 1)
        held = actions[np.cumsum(rng.random(steps) < rng.random() / 4) % steps]
        path = _path(simulation, objectives, physics, starts.some([at]), [lambda _, a=a: a for a in held])
        rows.append(path[int(len(path) * rng.uniform(0.2, 1))])
    return _joined(rows)


def _path(
    simulation: Simulation,
    objectives: Objectives,
    physics: Physics,
    now: Samples,
    agent: Sequence[Callable[..., Floats]],
) -> list[Samples]:
    """The states before the first breach. For each step, `agent` has a function of the features."""
    path = []
    for act in agent:
        path.append(now)
        run = simulation.run(now.states, physics.calm(1))
        leg = run.advance(fixed(act(now.features)), 1)
        now = Samples(run.states, leg.labels[:, 0].T, leg.features[:, 0].T)
        if run.ended[0] or not objectives.allowed(leg.labels)[0, 0] > 0:
            break
    return path


def _drawn(simulation: Simulation, objectives: Objectives, rng: np.random.Generator) -> Samples:
    """With no assumption about the start, the middle of the safe set stands in for it."""
    low, high = ranges_of(simulation.inputs)
    is_whole = np.array([each.kind != "real" for each in simulation.inputs])

    def valid(points: Floats) -> Floats:
        return np.where(is_whole, points.round(), points).clip(low, high)

    def around(centre: Floats, margins: Callable[[Floats], Floats], count: int) -> Floats:
        points = rng.uniform(low, high, (_DRAWN, len(low)))
        for _ in range(_ROUNDS):
            outside = ~(margins(valid(points).T) > 0)
            points[outside] += (centre - points[outside]) * rng.uniform(0, 0.6, (outside.sum(), len(low)))
        return valid(points)[np.argsort(~(margins(valid(points).T) > 0), kind="stable")[:count]]

    def deepest(margins: Callable[[Floats], Floats]) -> Floats:
        points = np.concatenate([[(low + high) / 2], rng.uniform(low, high, (_DRAWN, len(low)))])
        for _ in range(_ROUNDS):
            best = points[np.argsort(-margins(valid(points).T), kind="stable")[: _DRAWN // 16]]
            points = np.concatenate(
                [best[:1], rng.normal(best.mean(axis=0), best.std(axis=0), (_DRAWN, len(low)))]
            )
        return valid(points[:1])

    centre = deepest(objectives.allowed)
    if not objectives.states(centre.T)[0] > 0:
        raise UnrealizableError("No state was found in which all the guarantees hold.")
    others = around(centre[0], objectives.allowed, _DRAWN)
    middle = valid(others.mean(axis=0, keepdims=True))
    starts = centre = middle if objectives.allowed(middle.T)[0] > 0 else centre
    if objectives.starts is not None:
        starts = deepest(objectives.starts)
        starts = np.concatenate([starts, around(starts[0], objectives.starts, _STARTS)])
    states = np.concatenate([starts, around(centre[0], objectives.allowed, 96)])
    return Samples(states, states, states, len(starts))
