"""The search for a linear backup that saves every start, and as many other states as it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from repairrl.methods.lookahead.backups import linear
from repairrl.methods.lookahead.outlook import Looker, Outlook
from repairrl.methods.lookahead.regulators import is_smooth, regulators, spread_of
from repairrl.methods.lookahead.samples import Samples
from repairrl.models.running.simulation import Policy, fixed
from repairrl.models.transitions import Flags, Floats, Integers

_MOST_WEIGHTS, _LONG, _TRIED_LONG, _BISECTIONS = 4096, 4, 4, 14
_START_WEIGHT, _ROOM, _PATIENCE, _GAIN = 4, 0.2, 4, 0.002


def tried(looker: Looker, samples: Samples, backup: Policy, times: int = 1) -> Outlook:
    """The backup alone, from each sample, and so many times over."""
    width, rows = len(looker.scenarios), np.tile(np.arange(len(samples.states)), times)
    first = backup(samples.features[rows].T, np.arange(len(rows)) * width)
    states = samples.states[rows, None].repeat(width, axis=1)
    return looker.with_backup(backup, looker.steps).look(states, samples.labels[rows], first[None])


def is_fooled(looker: Looker, samples: Samples, saved: Flags) -> bool:
    """Whether a plan on the very edge of those that pass fails later, as beside an unstable balance.

    The nearest action that passes puts an agent on that edge. It is found between samples, by bisection.
    """
    if saved.all() or not saved.any():
        return False
    rng, count = np.random.default_rng(0), 64 if looker.simulation.is_batched else 12
    inner = samples.some(rng.choice(np.flatnonzero(saved), count))
    inside, outside = inner.states, samples.states[rng.choice(np.flatnonzero(~saved), count)]

    def passes(looker: Looker, states: Floats) -> Flags:
        features = states if looker.simulation.is_batched else inner.features
        return tried(looker, Samples(states, inner.labels, features), looker.backup).passes[:, None]

    for _ in range(_BISECTIONS):
        does = passes(looker, middle := (inside + outside) / 2)
        inside, outside = np.where(does, middle, inside), np.where(does, outside, middle)
    return not passes(replace(looker, steps=2 * _LONG * looker.steps, is_patient=False), inside).all()


class BackupSearch:
    """First constants, then regulators, and then an evolution from the best so far.

    A backup is tried for twice the look ahead. It is judged by the states that it saves, and then by the room
    that it leaves them. One that only puts off a breach counts for half.
    """

    def __init__(
        self, looker: Looker, samples: Samples, budget: float, show: Callable[[float], None]
    ) -> None:
        self._looker, self._samples = looker.with_backup(looker.backup, 2 * looker.steps), samples
        self._budget, self._spent, self._show = budget, 0.0, show
        self._simulation, self._controls = looker.simulation, looker.simulation.controls
        self._rng, self._importance = np.random.default_rng(0), np.ones(len(samples.states))
        self._importance[: samples.starts] = _START_WEIGHT
        self._found: list[tuple[float, bool, Floats]] = []
        self._saves_all = False
        self._count = 48 if self._simulation.is_batched else 16

    def best(self, known: Floats | None = None) -> Floats:
        """`known` is a backup for other physics."""
        controls, features = self._controls, self._samples.features.shape[1]
        values = controls.idle[None] if controls.choices is None else np.eye(len(controls.choices))
        constants = np.concatenate(
            [np.zeros((len(values), features, values.shape[1])), values[:, None]], axis=1
        )
        self._race(constants if known is None else np.concatenate([constants, [known]]))
        if constants[0].size <= _MOST_WEIGHTS:
            physics = self._looker.scenarios.physics
            for near in self._guesses():
                self._race(regulators(self._simulation, physics, self._samples, near, self._count, self._rng))
            self._evolve()
        self._show(1)
        return self._found[0][2]

    def _guesses(self) -> Iterator[Floats | Samples | None]:
        """Where to look for the state of rest, for as long as the search goes on."""
        samples, smooth = self._samples, is_smooth(self._simulation)
        if not self._is_over:
            yield None if smooth else samples.some(np.arange(len(samples.states)) % samples.starts)
        if not self._is_over:
            # Where contacts hide it from Newton's method, a first backup may settle into it.
            yield self._settled() if smooth else samples

    def _settled(self) -> Floats | None:
        """The state and the action in which the best backup so far ends up, if it stays safe."""
        backup, samples = linear(self._controls, self._found[0][2]), self._samples
        run = self._simulation.run(samples.states[:1], self._looker.scenarios.physics.calm(1))
        with np.errstate(all="ignore"):
            run.advance(fixed(backup(samples.features[:1].T, run.rows)), 1)
            leg = run.advance(backup, _LONG * self._looker.steps)
        if run.ended[0] or not (self._looker.objectives.allowed(leg.labels) > 0).all():
            return None
        return np.concatenate([run.states[0], np.mean(leg.actions[-self._looker.steps :], axis=0)[0]])

    @property
    def _is_over(self) -> bool:
        is_enough = self._saves_all and not self._simulation.is_batched
        return is_enough or self._spent >= self._budget * (1 if self._found[0][1] else 2)

    def _evolve(self) -> None:
        """Weights change in units in which features and actions have about the size 1."""
        controls, rng, idle = self._controls, self._rng, 0
        mean, spread = self._samples.features.mean(axis=0), spread_of(self._samples.features)
        reach, middle = (controls.high - controls.low) / 2, (controls.high + controls.low) / 2
        reach, middle = (reach, middle) if controls.choices is None else (np.ones(1), np.zeros(1))
        into = np.block([[np.diag(spread), np.zeros((len(mean), 1))], [mean, 1]])
        shift = np.eye(len(into))[:, -1:] * middle
        while not self._is_over and idle < _PATIENCE * (1 if self._found[0][1] else 3):
            before = self._found[0][0]
            parents = into @ (np.array([weights for *_, weights in self._found]) - shift) / reach
            children = parents[(rng.random(self._count) ** 2 * len(parents)).astype(int)]
            each = (self._count, 1, 1)
            children = children + (parents[0] - children) * rng.uniform(-0.5, 1, each)
            noise = rng.normal(size=children.shape) * (rng.random(children.shape) < rng.uniform(0.2, 1, each))
            children += noise * 10 ** rng.uniform(-1.2, 0.2, each) * (np.abs(children) + 0.3)
            children[:, :-1] *= np.exp(rng.normal(0.1, 0.4, each))
            self._race(np.linalg.solve(into, children) * reach + shift)
            idle = 0 if self._found[0][0] > before + _GAIN else idle + 1

    def _race(self, candidates: Floats) -> None:
        """Where each step costs, a few samples pick those that are worth trying on all."""
        everyone = np.arange(len(self._importance))
        if not len(candidates):
            return
        for size in () if self._simulation.is_batched else (3, 10):
            if len(candidates) > 2:
                scores = self._scores(candidates, self._rng.permutation(everyone)[:size])[0]
                candidates = candidates[np.argsort(-scores, kind="stable")[: max(2, len(candidates) // 3)]]
        self._found += zip(*self._scores(candidates, everyone), candidates, strict=True)
        self._found = sorted(self._found, key=lambda each: (not each[1], -each[0]))[: self._count // 6]

    def _scores(self, candidates: Floats, rows: Integers) -> tuple[Floats, Flags]:
        """Each one's score, and whether it saves the starts among these samples."""
        looker, shape = self._looker, (len(candidates), len(rows))
        owners = np.arange(len(candidates)).repeat(len(rows) * len(looker.scenarios))
        outlook = tried(
            looker, self._samples.some(rows), linear(self._controls, candidates, owners), len(candidates)
        )
        played = ~np.isposinf(outlook.margins)
        self._spent += played.sum() * len(looker.scenarios)
        self._show(min(self._spent / self._budget, 1))
        room = np.where(played, outlook.margins, 0).clip(0, 1).sum(axis=0) / played.sum(axis=0)
        lasting = np.minimum(outlook.survival / looker.steps, 1)
        worth = np.where(outlook.passes, 1 - _ROOM + _ROOM * room, lasting / 2).reshape(shape)
        if len(rows) == len(self._importance):
            is_lasting = self._lasts(candidates, outlook.passes.reshape(shape))
            worth *= (1 + is_lasting[:, None]) / 2
            self._saves_all |= bool((outlook.passes.reshape(shape).all(axis=1) & (is_lasting == 1)).any())
        saves = outlook.passes.reshape(shape)[:, rows < self._samples.starts].all(axis=1)
        return np.average(worth, axis=1, weights=self._importance[rows]), np.asarray(saves)

    def _lasts(self, candidates: Floats, passes: Flags) -> Floats:
        """For each, on what share of a few samples that it saves it does not just fail later."""
        looker = self._looker.with_backup(self._looker.backup, _LONG * self._looker.steps)
        weights = np.random.default_rng(0).random(passes.shape[1])
        rows = np.argsort(-weights * passes, axis=1)[:, :_TRIED_LONG].ravel()
        owners = np.arange(len(candidates)).repeat(len(rows) // len(candidates) * len(looker.scenarios))
        backup, samples = linear(self._controls, candidates, owners), self._samples.some(rows)
        outlook = tried(replace(looker, is_patient=False), samples, backup)
        self._spent += np.isfinite(outlook.margins).sum() * len(looker.scenarios)
        return np.asarray(outlook.passes.reshape(len(candidates), -1).mean(axis=1))
