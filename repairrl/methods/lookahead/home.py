"""The search for a *home*: a set around the backup's state of rest, which the backup is seen to keep.

Near that state, the labels of all later steps are about linear in the present features. Where they all stay
within their room is a polytope that no step leaves. It is then cut down until trials bear it out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.methods.lookahead.outlook import Home, Looker
from repairrl.methods.lookahead.regulators import spread_of
from repairrl.methods.lookahead.samples import Samples
from repairrl.models.running.simulation import Conditions, Leg
from repairrl.models.transitions import Floats

# Large nudges see the limits of the actions, and small ones a narrow basin. They are shares of a spread,
# and a home ends so many spreads from its centre.
_NUDGES, _SPREADS = (0.4, 0.04), 3
# A side leaves the closest call this share of the margin at rest.
_KEPT = 0.04
_SHRINK, _SIZES, _ROUNDS, _CLEAN_ROUNDS, _LEAST_TRIALS, _MOST_FEATURES = 0.95, 60, 16, 2, 10, 64


class _Path(NamedTuple):
    """The features after one step with a given action, the backup's steps from there, and the last states."""

    start: Floats
    leg: Leg
    states: NDArray[Any]
    ended: NDArray[np.bool_]


class _Trials(NamedTuple):
    """A row for each. `moves` are from the state of rest, and `places` are the features after one step.

    The distances are those there, at the nearest before the closest call, and at the end. `least` is
    that call's margin, as a share of the margin at rest.
    """

    moves: Floats
    places: Floats
    start: Floats
    nearest: Floats
    end: Floats
    least: Floats

    @property
    def fails(self) -> NDArray[np.bool_]:
        """A trial must keep some of the room that its start leaves it, so that its neighbours are safe."""
        return ~(self.least > np.maximum(1 - self.nearest, 0) / 3)


def home_of(looker: Looker, samples: Samples) -> Home | None:
    """None if the backup comes to no rest, or keeps no set around it."""
    if not looker.simulation.size or samples.features.shape[1] > _MOST_FEATURES:
        return None
    first = looker.backup(samples.features[:1].T, np.zeros(1, int))
    rest = _played(looker, samples.states[:1], first, _calm(looker, 1), 8 * looker.steps)
    if rest.ended[0] or not looker.margins(rest.leg, rest.leg.labels[:, 0])[-1, 0] > 0:
        return None
    shapes = _shapes(looker, samples, rest)
    homes = (_Search(looker, samples, rest).around(axes, nudge) for axes in shapes for nudge in _NUDGES)
    return next(filter(None, homes), None)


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


def _shapes(looker: Looker, samples: Samples, rest: _Path) -> Iterator[Floats]:
    """Axes along which a home may reach, each as long as one spread.

    First come the entries of the state. Then come the ways on which the backup itself settles, which keep to
    contacts and to its own cycle.
    """
    yield np.diag(spread_of(samples.states))
    run = looker.simulation.run(samples.states, _calm(looker, len(samples.states)))
    passed = list[Floats]()
    with np.errstate(all="ignore"):
        run.advance(lambda _, rows: looker.backup(samples.features[rows].T, rows), 1)
        for _ in range(16):
            labels = run.advance(looker.backup, max(looker.steps // 8, 1)).labels
            run.keep(kept := ~run.ended & (looker.objectives.allowed(labels) > 0).all(axis=0))
            passed = [each[kept] for each in passed] + [run.states - rest.states]
            if not kept.any():
                return
    moves, spread = np.concatenate(passed[2:]), spread_of(samples.states)
    _, sizes, axes = np.linalg.svd(moves / spread, full_matrices=False)
    yield sizes[:, None] / np.sqrt(len(moves)) * axes * spread


class _Search:
    def __init__(self, looker: Looker, samples: Samples, rest: _Path) -> None:
        self._looker, self._samples, self._rest, self._rng = looker, samples, rest, np.random.default_rng(0)
        self._is_batched, self._spent = looker.simulation.is_batched, 0
        self._at_rest = looker.margins(rest.leg, rest.leg.labels[:, 0])[-1]
        self._count = max(2048 // len(looker.scenarios), 64) if self._is_batched else 48

    def around(self, axes: Floats, nudge: float) -> Home | None:
        looker, rest = self._looker, self._rest
        count = (64 if self._is_batched else 3) * looker.simulation.size + 4
        nudges = self._rng.normal(0, nudge, (count, len(axes))) * (np.arange(count) > 0)[:, None]
        states = rest.states + nudges @ axes
        near = _played(looker, states, rest.leg.actions[-1], _calm(looker, count), 2 * looker.steps)
        lasts = ~near.ended & np.isfinite(near.leg.features).all(axis=(0, 1))
        if not lasts[0] or lasts.mean() < 0.9:
            return None
        start, labels = near.start[:, lasts], near.leg.labels[..., lasts]
        slopes = np.linalg.lstsq(nudges[lasts], (start - start[:, :1]).T, rcond=None)[0].T
        rows = np.concatenate([self._foreseen(start, labels), self._bounds(start, slopes, nudge)])
        self._axes, self._slopes, home = axes, slopes, Home(start[:, 0], np.concatenate([rows, -rows]))
        return self._borne_out(self._cut(home))

    def _foreseen(self, start: Floats, labels: Floats) -> Floats:
        """Rows for the later labels, in units of their room. The first of the paths is at rest."""
        spread = spread_of(self._samples.features)
        times = np.unique(np.geomspace(1, labels.shape[1], 12).astype(int) - 1)
        later = (labels[:, times] / self._room(labels[:, 0, 0])[:, None, None]).reshape(-1, labels.shape[2])
        moved = (start - start[:, :1]).T / spread
        slopes = np.linalg.lstsq(moved, (later - later[:, :1]).T, rcond=0.02)[0].T
        return np.asarray(slopes[np.abs(slopes).sum(axis=1) > 1 / _SPREADS] / spread)

    def _bounds(self, start: Floats, slopes: Any, nudge: float) -> Floats:
        """Rows that keep a home to where trials can go. Labels that are features keep within their room."""
        spread = spread_of(self._samples.features)
        if self._is_batched:
            return np.diag(1 / np.minimum(self._room(start[:, 0]), _SPREADS * spread))
        axes, sizes, _ = np.linalg.svd(slopes / spread[:, None])
        reached = np.abs(axes.T @ ((start - start[:, :1]) / spread[:, None])).max(axis=1)
        reached[: len(sizes)] = np.maximum(reached[: len(sizes)], _SPREADS * sizes)
        reached[len(sizes) :] = _SPREADS  # The state implies these, as an angle does its cosine.
        return np.asarray(axes.T / np.maximum(reached, nudge * sizes[0] / 10)[:, None] / spread)

    def _room(self, rest: Floats) -> Floats:
        """How far each label can move alone, either way, and stay allowed. No obstacle is within all that."""
        aims = self._looker.objectives
        distances = np.geomspace(1e-3, 10, 400)[None] * spread_of(self._samples.labels)[:, None]
        moves = np.eye(len(rest))[:, :, None] * distances
        fits = np.minimum(*(aims.allowed(rest[:, None, None] + sign * moves) for sign in (1, -1))) > 0
        last = np.maximum(np.logical_and.accumulate(fits, axis=1).sum(axis=1) - 1, 0)
        boxes = distances[range(len(rest)), last][:, None] * 0.9 ** np.arange(_SIZES)
        is_clear = aims.states.between(rest[:, None] - boxes, rest[:, None] + boxes) > 0
        return np.asarray(boxes[:, is_clear.argmax() if is_clear.any() else -1])

    def _spread_over(self, home: Home) -> Floats:
        """Moves that lead all over it, towards its corners too, and those to the samples."""
        shown, rng = home.rows @ self._slopes, self._rng
        _, sizes, axes = np.linalg.svd(shown, full_matrices=False)
        ways = rng.normal(size=(self._count, len(sizes))) / np.maximum(sizes, 1 / _SPREADS) @ axes
        ways *= rng.uniform(0.01, 1, (len(ways), 1)) ** 0.5 / (ways @ shown.T).max(axis=1)[:, None].clip(1e-9)
        moves = ways.clip(-2 * _SPREADS, 2 * _SPREADS) @ self._axes
        return np.concatenate([moves, self._samples.states - self._rest.states])

    def _near(self, trials: _Trials, size: float) -> Floats:
        """Moves around those of the closest calls within this distance, as a hostile agent would try."""
        rng, inside = self._rng, np.flatnonzero(trials.start <= size)
        closest = rng.choice(inside[trials.least[inside].argsort()[: max(len(inside) // 8, 4)]], self._count)
        moves = trials.moves[closest] * size / trials.start[closest, None].clip(size / 1.5)
        noise = rng.normal(size=(self._count, len(inside))) @ trials.moves[inside] / np.sqrt(len(inside))
        return np.asarray(moves + noise * rng.uniform(0.05, 0.6, (self._count, 1)))

    def _cut(self, home: Home) -> Home:
        """Cut off each trial that fails by a side of its own, for as long as the budget lasts."""
        moves, clean, budget = self._spread_over(home), 0, self._looker.simulation.budget / 2
        for _ in range(_ROUNDS):
            trials = self._tried(home, moves)
            failed = np.flatnonzero(trials.fails & (trials.start <= 1))
            clean = 0 if len(failed) else clean + 1
            if clean == _CLEAN_ROUNDS or self._spent > budget or not (trials.start <= 1).any():
                break
            failed = failed[trials.start[failed].argsort()[: self._count // 8]]
            for place, side in zip(trials.places[failed], self._sides(home, moves[failed]), strict=True):
                if home.distance(place[:, None])[0] <= 1 / _SHRINK:
                    home = Home(home.centre, np.vstack([home.rows, side]))
            moves = np.concatenate([self._spread_over(home)[::2], self._near(trials, 1)[::2]])
        return home

    def _sides(self, home: Home, moves: Floats) -> Iterator[Floats]:
        """For each, where the slope of its closest call leaves some room, or else its nearest side."""
        if not len(moves):
            return
        nudges = np.vstack([0 * self._axes[0], self._axes * _NUDGES[-1]])
        trials, spread = (
            self._tried(home, np.vstack([*(moves[:, None] + nudges)])),
            spread_of(self._samples.features),
        )
        for places, least in zip(
            *(np.split(each, len(moves)) for each in (trials.places, trials.least)), strict=True
        ):
            places, way = np.nan_to_num(places), places[0] - home.centre
            falls = np.linalg.lstsq((places - places[0]) / spread, least[0] - least, rcond=1e-3)[0] / spread
            if falls @ way > _KEPT:
                yield falls / (falls @ way) / np.clip(1 + (least[0] - _KEPT) / (falls @ way), 0.5, 0.99)
            else:
                yield (side := home.rows[(home.rows @ way).argmax()]) / max(side @ way * _SHRINK, 0.1)

    def _borne_out(self, home: Home) -> Home | None:
        """Shrink all of it, until fresh trials neither fail from within nor end outside."""
        trials, sizes = self._tried(home, self._spread_over(home)), _SHRINK ** np.arange(_SIZES)[:, None]
        found: list[float] = []
        for _ in range(_ROUNDS):
            strays = (trials.start <= sizes) & ~(trials.end <= sizes * _SHRINK)
            holds = ~((trials.fails & (trials.nearest <= sizes)) | strays).any(axis=1)
            found.append(size := sizes[holds.argmax(), 0])
            if not holds.any() or (trials.start <= size).sum() < _LEAST_TRIALS:
                return None
            if found.count(size) > _CLEAN_ROUNDS:
                # Few trials leave more unseen.
                return Home(home.centre, home.rows / (size * _SHRINK ** (1 if self._is_batched else 3)))
            more = self._tried(home, self._near(trials, size))
            trials = _Trials(*map(np.concatenate, zip(trials, more, strict=True)))
        return None

    def _tried(self, home: Home, moves: Floats) -> _Trials:
        looker, rest = self._looker, self._rest
        width, conditions = len(looker.scenarios), looker.scenarios.conditions(len(moves))
        states = (rest.states + moves).repeat(width, axis=0)
        played = _played(looker, states, rest.leg.actions[-1], conditions, 2 * looker.steps)
        with np.errstate(all="ignore"):
            leg = looker.shifted(played.leg)
            margins = np.nan_to_num(looker.margins(leg, leg.labels[:, 0]), nan=-1)
            distances = [home.distance(each) for each in (played.start, *leg.features.swapaxes(0, 1))]
        path = np.nan_to_num(distances, nan=np.inf)
        nearest = np.minimum.accumulate(path)[margins.argmin(axis=0), range(len(states))]
        least = margins.min(axis=0) / self._at_rest
        worst = least.reshape(-1, width).argmin(axis=1) + width * np.arange(len(moves))
        end = path[-1].reshape(-1, width).max(axis=1)
        self._spent += margins.size
        return _Trials(moves, played.start.T[worst], path[0, worst], nearest[worst], end, least[worst])
