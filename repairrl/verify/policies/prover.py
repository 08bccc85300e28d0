"""Decides, for each winning cell, whether the policy's action is always one that the shield allows.

First, ever smaller blocks of cells rule out the actions that the policy never takes in them. That settles all
but the cells where it changes its action or takes a forbidden one. Those are sampled, and cut where that
finds nothing.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from repairrl.models.transitions import Flags, Integers, StateSpace
from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, batch_size
from repairrl.verify.engine.conjunctions import refute
from repairrl.verify.engine.workers import Workers
from repairrl.verify.network import Floats, Network
from repairrl.verify.policies.choices import TIE, ActionRule
from repairrl.verify.policies.observer import Observer

# A forbidden action this far ahead of the others is taken however the model rounds, so the search can stop.
CLEAR_LEAD = 3 * TIE
CORNERS = 6
# A cell is cut at most this many times along each continuous coordinate, on average.
CUTS = 12
MOST_PARTS = 500_000
BATCHES_A_JOB = 8
UNEXPLAINED = 0.01


@dataclass(frozen=True, eq=False)
class _Policy:
    """What every job needs. It holds nothing of the user's model, so it can go to another process."""

    network: Network
    observer: Observer
    rows: Rows


@dataclass(eq=False)
class _Parts:
    """Boxes of states in some cells, each with the forbidden actions that are not yet ruled out in it."""

    cells: Integers
    lower: Floats
    upper: Floats
    actions: Flags

    def __getitem__(self, chosen: Any) -> _Parts:
        return _Parts(self.cells[chosen], self.lower[chosen], self.upper[chosen], self.actions[chosen])

    def __len__(self) -> int:
        return len(self.cells)


class Prover:
    """After `run`, `possible[action, cell]` is false where the policy provably never takes the action.

    A cell is `unsafe` if the user's own model took a forbidden action in it. `witnesses` and `actions` have
    the state and the action for each such cell.
    """

    def __init__(
        self, network: Network, observer: Observer, rule: ActionRule, space: StateSpace, deadline: float
    ) -> None:
        self._policy, self._rule = _Policy(network, observer, rule.rows), rule
        self._space, self._deadline = space, deadline
        self._job = BATCHES_A_JOB * batch_size(network, rule.rows.constants.size)
        self.possible = np.ones((rule.rows.constants.shape[1], space.size), bool)
        self.unsafe = np.zeros(space.size, bool)
        self.witnesses, self.actions = np.zeros((0, 0)), np.zeros(0, int)
        self.limit: str | None = None

    def run(self, winning: Flags, allowed: Flags, workers: int | None) -> None:
        with Workers(self._policy, workers) as self._workers, np.errstate(all="ignore"):
            self._rule_out_in_blocks(winning)
            self._refine(np.flatnonzero(winning & (self.possible & ~allowed).any(axis=0)), allowed)

    def _rule_out_in_blocks(self, winning: Flags) -> None:
        shape, observer = self._space.shape, self._policy.observer
        needed = [winning.reshape(shape)]
        while needed[-1].size > 1:
            needed.append(_coarser(needed[-1]))
        possible = np.ones((*needed[-1].shape, len(self.possible)), bool)
        for level in reversed(range(len(needed))):
            possible = possible[np.ix_(*(np.arange(size) // 2 for size in needed[level].shape))]
            blocks = np.argwhere(needed[level] & (possible.sum(axis=-1) > 1)).T
            known, first = possible[tuple(blocks)], blocks << level
            box = observer.box(first, np.minimum(first + (1 << level), np.array(shape)[:, None]) - 1)
            for part, found in self._map(_rule_out, *box, known):
                possible[tuple(blocks[:, part])] = found
        self.possible = possible.reshape(self._space.size, -1).T.copy()

    def _refine(self, cells: Integers, allowed: Flags) -> None:
        observer, codes = self._policy.observer, self._space.codes(cells)
        # From here on, a part's cell is a place in `cells`.
        parts = _Parts(
            np.arange(len(cells)), *observer.box(codes, codes), (self.possible & ~allowed).T[cells]
        )
        leads, witnesses = np.full(len(cells), -np.inf), parts.lower.copy()
        given_up = np.zeros(len(cells), bool)
        for cuts_left in reversed(range(CUTS * len(observer.continuous) + 1)):
            axes, lead = np.zeros(len(parts), int), np.full(len(parts), -np.inf)
            states, hopeless = parts.lower.copy(), np.zeros(len(parts), bool)
            for part, results in self._map(_examine, parts, codes.T[parts.cells]):
                parts.actions[part], axes[part], states[part], lead[part], hopeless[part] = results
            best = _best_of_each(parts.cells, lead)
            better = best[lead[best] > leads[parts.cells[best]]]
            leads[parts.cells[better]], witnesses[parts.cells[better]] = lead[better], states[better]
            given_up[parts.cells[hopeless]] = True
            # Where no proof can be had, only the likeliest part is searched further.
            left = parts.actions.any(axis=1) & (leads[parts.cells] <= CLEAR_LEAD)
            left &= ~given_up[parts.cells] | np.isin(np.arange(len(parts)), best)
            parts, axes = parts[left], axes[left]
            if not cuts_left or self.limit or not len(parts):
                break
            if 2 * len(parts) > MOST_PARTS:
                self.limit = f"Stopped at {MOST_PARTS:,} open parts of cells. Narrow the any(...) inputs."
                break
            halves = Boxes(parts.lower, parts.upper, *np.zeros((2, len(parts), 0))).halved(axes)
            parts = _Parts(parts.cells.repeat(2), halves.lower, halves.upper, parts.actions.repeat(2, axis=0))
        given_up[parts.cells] = True
        proved = cells[~given_up & (leads <= CLEAR_LEAD)]
        self.possible[:, proved] &= allowed[:, proved]
        suspects = (leads > CLEAR_LEAD) | (given_up & (leads > -CLEAR_LEAD))
        self._replay(cells[suspects], witnesses[suspects], leads[suspects] > CLEAR_LEAD, allowed)

    def _replay(self, cells: Integers, states: Floats, clear: Flags, allowed: Flags) -> None:
        """Near a tie the model gets one observation at a time, as in use: a batch rounds otherwise."""
        observations, actions = self._policy.observer.at(states), np.full(len(cells), -1)
        batches = np.array_split(np.flatnonzero(clear), 1 + len(cells) // 8192)
        for batch in filter(len, [*batches, *np.flatnonzero(~clear)[:, None]]):
            if clear[batch[0]] or not self._out_of_time():
                actions[batch] = self._rule.replay(observations[batch])
        confirmed = (actions >= 0) & ~allowed[actions, cells]
        self.unsafe[cells[confirmed]] = True
        self.witnesses, self.actions = states[confirmed], actions[confirmed]

    def _map(self, job: Callable[..., Any], *columns: Any) -> Iterator[tuple[slice, Any]]:
        """The job's result on each slice of the columns, for as long as there is time."""
        slices = [slice(start, start + self._job) for start in range(0, len(columns[0]), self._job)]
        calls = ([column[part] for column in columns] for part in slices if not self._out_of_time())
        return zip(slices, self._workers.map(job, calls), strict=False)

    def _out_of_time(self) -> bool:
        if time.monotonic() >= self._deadline:
            self.limit = "Stopped at the time limit, so the cells not yet decided are unknown."
            return True
        return False


def _coarser(flags: Flags) -> Flags:
    for axis, size in enumerate(flags.shape):
        flags = np.logical_or.reduceat(flags, np.arange(0, size, 2), axis=axis)
    return flags


def _best_of_each(cells: Integers, leads: Floats) -> Integers:
    order = np.lexsort((-leads, cells))
    return order[np.unique(cells[order], return_index=True)[1]]


def _bound(
    policy: _Policy, lower: Floats, upper: Floats, actions: Flags, *, blames: bool = False
) -> tuple[Flags, Floats]:
    """The actions that cannot be ruled out on each box of observations, and each input's blame for that."""
    left, blame = np.zeros(actions.shape, bool), np.zeros(lower.shape)
    size = batch_size(policy.network, policy.rows.constants.size)
    for start in range(0, len(lower), size):
        part = slice(start, start + size)
        relaxation = Relaxation(
            policy.network, Boxes.around(policy.network, lower[part], upper[part]), float32=True
        )
        owners, action = np.nonzero(actions[part])
        remainder = refute(relaxation, owners, policy.rows[:, action])
        left[start + owners[remainder.pairs], action[remainder.pairs]] = True
        if blames:
            owners, action = owners[remainder.pairs], action[remainder.pairs]
            # Where an action's conditions cancel in their mixture, as those of an interval do, its blame
            # explains nothing. The inputs that move each condition alone then decide.
            swing = np.abs(relaxation.planes(owners, policy.rows[:, action]).slopes).sum(axis=0)
            np.add.at(
                blame, start + owners, remainder.blame + UNEXPLAINED * swing * relaxation.radius[owners]
            )
    return left, blame


def _rule_out(policy: _Policy, lower: Floats, upper: Floats, actions: Flags) -> Flags:
    return _bound(policy, *policy.observer.around(lower, upper), actions)[0]


def _examine(
    policy: _Policy, parts: _Parts, codes: Integers
) -> tuple[Flags, Integers, Floats, Floats, Flags]:
    """For each part: the actions left, where to cut it, its worst sample and a forbidden action's lead there.

    The last result says whether that sample is so near to such an action that no cut can lead to a proof.
    """
    observer, random = policy.observer, np.random.default_rng(0)
    states, leads = parts.lower.copy(), np.full(len(parts), -np.inf)
    for corner in range(1 + CORNERS * bool(observer.continuous)):
        open_ = np.flatnonzero(leads <= CLEAR_LEAD)
        share = random.integers(2, size=(len(open_), states.shape[1])) if corner else 0.5
        points = observer.inside(
            parts.lower[open_] * (1 - share) + parts.upper[open_] * share, codes[open_].T
        )
        lead = np.where(parts.actions[open_], _leads(policy, observer.at(points)), -np.inf).max(axis=1)
        better = lead > leads[open_]
        states[open_[better]], leads[open_[better]] = points[better], lead[better]

    actions, axes, hopeless = parts.actions.copy(), np.zeros(len(parts), int), np.zeros(len(parts), bool)
    open_ = np.flatnonzero(leads <= CLEAR_LEAD)
    lower, upper = parts.lower[open_], parts.upper[open_]
    actions[open_], blame = _bound(policy, *observer.around(lower, upper), actions[open_], blames=True)
    if observer.continuous:
        axes[open_] = observer.hardest_axis(lower, upper, blame)
    open_ = open_[actions[open_].any(axis=1)]
    hopeless[open_] = _rule_out(policy, states[open_], states[open_], actions[open_]).any(axis=1)
    return actions, axes, states, leads, hopeless


def _leads(policy: _Policy, observations: Floats) -> Floats:
    """For each point and action, how well its conditions are met, relative to the size of the outputs."""
    outputs = policy.network(observations)
    worst = np.full((len(outputs), policy.rows.constants.shape[1]), -np.inf)
    for factors, constants in zip(policy.rows.of_outputs, policy.rows.constants, strict=True):
        np.maximum(worst, outputs @ factors.T + constants, out=worst)
    leads: Floats = -worst / np.maximum(1, np.abs(outputs).max(axis=1, keepdims=True, initial=0))
    return leads
