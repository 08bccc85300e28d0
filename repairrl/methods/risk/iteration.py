"""The least risk with no horizon: value iteration from above, sped up and finished by policy iteration.

The bounds start at 1 and only ever fall to values that have passed the proof, so they are sound at any
moment. A small change is never taken for convergence: the safest moves' own chain has to confirm it.
"""

from __future__ import annotations

import logging

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, csr_array, linalg

from repairrl.methods.risk.elimination import precise_risks
from repairrl.methods.risk.filter import TINY
from repairrl.methods.risk.means import Means
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Floats, Integers

logger = logging.getLogger(__name__)

TOLERANCE = 1e-7
"""How far above the truth a bound may end, as a share of it."""

_STILL = 1e-12
_FIRST_ROUNDS, _ROUNDS = 4, 60
_SWEEPS, _WHOLE_SWEEPS = 24, 4
_REACH = 8
_PARTS = 11
_DECIDED_SHARE, _CHOSEN_SWEEPS = 0.03, 32
_THIN = 50
_CALL = 3000
"""One call into NumPy takes about as long as so many entries of a product."""
_FACTOR_ENTRIES, _FACTOR_WORK = 4e7, 1e10


def least_fixpoint(means: Means, usable: Flags, cells: Integers) -> tuple[Floats, Integers]:
    """Bounds and safest actions for all cells. Only `cells` are ever arrived in: the others stay at 1."""
    solver = _Solver(means, usable, cells)
    settled = solver.run(range(_FIRST_ROUNDS))
    if means.low is None and len(solver.open):
        settled |= precise_risks(means.high, usable, solver.open, solver.values, solver.safest)
    if not settled and not solver.run(range(_FIRST_ROUNDS, _ROUNDS)):
        logger.warning(
            "The least risks are upper bounds, but may be well above the truth: they settle slowly."
        )
    return solver.values[:-2], solver.safest


class _Solver:
    def __init__(self, means: Means, usable: Flags, cells: Integers) -> None:
        self._actions, self._size = usable.shape
        self._usable = usable
        self.values = np.append(np.ones(self._size + 1), 0)
        self.safest = usable.argmax(axis=0)
        self._means = means
        # The moves that may lead to each column.
        graph = means.high
        self._into = csr_array((graph.data > 0, graph.indices, graph.indptr), shape=graph.shape).tocsc()
        self._into.eliminate_zeros()
        riskless = self._riskless()
        self.values[: self._size][riskless] = 0
        self.open = cells[~riskless[cells]]
        self._is_open = np.zeros(self._size, dtype=bool)
        self._is_open[self.open] = True
        if means.low is None:
            self._means = _without_loops(means, self._size)

    def _moves_into(self, columns: Integers) -> Integers:
        starts = self._into.indptr
        return np.asarray(self._into.indices[ranges(starts[columns], starts[columns + 1])])

    def _riskless(self) -> Flags:
        """The cells with a move that stays among such cells. Every end component lies within them.

        So whatever the agent does elsewhere, it leaves in the end, and the risks there have one solution.
        """
        risky, left = np.zeros(self._usable.size, dtype=bool), np.full(self._size, self._actions)
        frontier = np.array([self._size])
        while len(frontier := self._walk(frontier, risky, left)):
            moves = self._moves_into(frontier)
            moves = _distinct(moves[~risky[moves]], len(risky))
            risky[moves] = True
            np.subtract.at(left, moves % self._size, 1)
            cells = _distinct(moves % self._size, self._size)
            frontier = cells[left[cells] == 0]
        self.safest[left > 0] = risky.reshape(self._usable.shape)[:, left > 0].argmin(axis=0)
        return np.asarray(left > 0)

    def _walk(self, frontier: Integers, risky: Flags, left: Integers) -> Integers:
        """The loop of `_riskless` one cell at a time, which is faster on a frontier as thin as a chain's."""
        if len(frontier) > _THIN:
            return frontier
        starts, moves, marked, unmarked = (
            a.data for a in (self._into.indptr, self._into.indices, risky, left)
        )
        stack, size = frontier.tolist(), self._size
        while 0 < len(stack) <= _THIN:
            if starts[stack[-1] + 1] - starts[stack[-1]] > _CALL:
                break
            column = stack.pop()
            for move in moves[starts[column] : starts[column + 1]]:
                if not marked[move]:
                    marked[move], cell = True, move % size
                    unmarked[cell] -= 1
                    if not unmarked[cell]:
                        stack.append(cell)
        return np.array(stack, dtype=int)

    def run(self, rounds: range) -> bool:
        """Whether the bounds came within the tolerance."""
        entries = self._means.high.nnz + _CALL
        for number in rounds:
            if not len(self.open):
                return True
            if number == 1:
                self._head_for_safety()
            evaluated = number > 0 and self._evaluate()
            before = self.values.copy()
            moving = self._sweep(self.open, (10 if evaluated else 200 << min(number, 2)) * entries)
            still = (self.values >= before * (1 - _STILL)).all()
            if (evaluated and still) or (not len(moving) and self._confirmed()):
                return True
            if number > 0 and still:
                break
        return False

    def _rows(self, cells: Integers) -> Means:
        return self._means.rows((np.arange(self._actions)[:, None] * self._size + cells).ravel())

    def _sweep(self, moving: Integers, work: int) -> Integers:
        """Value iteration on the cells near those that still change. Gives the cells that still may."""
        values, cells, parts, decided = self.values, None, [], False
        while len(moving) and work > 0:
            if (around := self._around(moving)) is not cells:
                # Each part sees the new values of those before it, so more parts need fewer sweeps.
                count = min(_PARTS, 1 + 2 * (len(around) // _CALL))
                cells, parts = around, [around[at::count].copy() for at in range(count)]
                rows = list(map(self._rows, parts))
            # A change matters until the cells before it have seen it. In a sweep of all cells, they have.
            sweeps, counted = (_WHOLE_SWEEPS, _WHOLE_SWEEPS - 1) if around is self.open else (_SWEEPS, 0)
            if decided and around is self.open and len(around) > _CALL and self._means.low is None:
                work -= self._sweep_chosen(parts)
                sweeps, counted = 2, 1
            choices = self.safest[around]
            for sweep in range(sweeps):
                if sweep == counted:
                    before = values[around]
                for part, means in zip(parts, rows, strict=True):
                    after = means.above(values).reshape(self._actions, -1)
                    least = np.maximum(after.min(axis=0), TINY)
                    # Exact means fall with the values, so the last choice covers the sweeps before it.
                    if sweep == sweeps - 1 or means.low is not None:
                        self._choose(part, after, least)
                    values[part] = np.minimum(least, values[part], out=least)
            work -= sweeps * sum(means.high.nnz + _CALL for means in rows) + self._size
            moving = around[values[around] < before * (1 - _STILL)]
            decided = (choices != self.safest[around]).mean() < _DECIDED_SHARE
        return moving

    def _sweep_chosen(self, parts: list[Integers]) -> int:
        """Once few choices change, sweeps over the safest moves alone do as much for less. Gives the work."""
        # The columns are renumbered, so that each part is a slice of the values.
        order = np.concatenate([*parts, np.flatnonzero(~self._is_open), [self._size, self._size + 1]])
        place = np.empty(len(order), dtype=self._means.high.indices.dtype)
        place[order] = np.arange(len(order))
        values, rows = self.values[order], list(map(self._chosen, parts))
        for means in rows:
            means.high.indices = place[means.high.indices]
        slices = np.split(values, np.cumsum(list(map(len, parts))))
        for _ in range(_CHOSEN_SWEEPS):
            for own, means in zip(slices, rows, strict=False):
                np.minimum(own, np.maximum(means.above(values), TINY), out=own)
        self.values[order] = values
        return _CHOSEN_SWEEPS * sum(means.high.nnz + _CALL for means in rows)

    def _choose(self, cells: Integers, after: Floats, least: Floats) -> None:
        """Change an action only where another is better, so that ties keep the way to safety."""
        present = after[self.safest[cells], np.arange(len(cells))]
        worse = np.flatnonzero((present > least) & (least <= self.values[cells]) & (least < 1))
        self.safest[cells[worse]] = after[:, worse].argmin(axis=0)

    def _around(self, cells: Integers) -> Integers:
        """These cells, and the open ones that are a few steps before them."""
        if 2 * len(cells) > len(self.open):
            return self.open
        left = self._is_open.copy()
        left[cells] = False
        for _ in range(_REACH):
            before = self._moves_into(cells) % self._size
            cells = _distinct(before[left[before]], self._size)
            left[cells] = False
        near = np.flatnonzero(self._is_open & ~left)
        return self.open if 2 * len(near) > len(self.open) else near

    def _head_for_safety(self) -> None:
        """Where all moves still look like a sure breach, prefer those that lead nearer to a lower risk."""
        doomed, into = self.open[self.values[self.open] >= 1], self._into
        if not len(doomed):
            return
        shape = (len(self.values),) * 2
        graph = csr_array((np.ones(into.nnz), into.indices % self._size, into.indptr), shape=shape)
        steps = csgraph.dijkstra(
            graph, indices=np.flatnonzero(self.values < 1), unweighted=True, min_only=True
        )
        after = self._rows(doomed).high @ np.minimum(steps, steps.max(initial=0, where=steps < np.inf) + 1)
        self.safest[doomed] = np.where(
            self._usable[:, doomed], after.reshape(self._actions, -1), np.inf
        ).argmin(0)
        self.open = self.open[steps[self.open] < np.inf]
        self._is_open &= steps[: self._size] < np.inf

    def _chosen(self, cells: Integers) -> Means:
        return self._means.rows(self.safest[cells] * self._size + cells)

    def _confirmed(self) -> bool:
        """Whether the safest moves end the matter so soon that small changes cannot add up to the tolerance.

        If k steps of their chain shrink the bounds by a share d, no error is more than k / d changes.
        """
        if len(self.open) < _CALL:
            return False  # To solve the chain costs no more.
        chain = self._chosen(self.open).worst(self.values)[:, self.open]
        bounds = self.values[self.open]
        rest, steps = bounds, 0
        while steps < 500:
            for _ in range(10):
                rest, steps = chain @ rest, steps + 1
            if (rest <= bounds * (1 - steps * _STILL / TOLERANCE)).all():
                return True
        return False

    def _evaluate(self) -> bool:
        """Lower the bounds to the risks of the safest moves, if those can be found and pass the proof."""
        cells, chosen, values = self.open, self._chosen(self.open), self.values.copy()
        padding, outside = 2 * chosen.margin, np.append(np.where(self._is_open, 0, values[:-2]), [1, 0])
        for attempt in range(8 if len(cells) else 0):
            rows = chosen.worst(values)
            found = _solved(rows[:, cells], rows @ outside + 2 * TINY, values[cells], padding)
            if found is None:
                return False
            values[cells] = np.where(found > 0, np.minimum(found, 1), 1)
            if ((chosen.above(values) <= values[cells]) | (values[cells] == 1)).all():
                np.minimum(self.values, values, out=self.values)
                return True
            # With intervals, the worst odds may have changed with the values.
            padding *= 8 if chosen.low is None or attempt > 3 else 1
        return not len(cells)


def _distinct(cells: Integers, size: int) -> Integers:
    if len(cells) * 16 > size:
        return np.flatnonzero(np.bincount(cells, minlength=size))
    ordered = np.sort(cells)
    return np.asarray(ordered[np.diff(ordered, prepend=-1) > 0])


def _without_loops(means: Means, size: int) -> Means:
    """The odds of where each move leads once it does leave its cell. With no horizon, a wait is free."""
    odds = means.high
    lengths = np.diff(odds.indptr)
    loops = odds.indices == (np.arange(len(lengths), dtype=np.int32) % size).repeat(lengths)
    if not loops.any():
        return means
    data = np.where(loops, 0, odds.data)
    data /= np.maximum(np.add.reduceat(data, odds.indptr[:-1]), TINY).repeat(lengths)
    return Means(csr_array((data, odds.indices, odds.indptr), shape=odds.shape), None, means.margin)


def _solved(chain: csr_array, exits: Floats, guess: Floats, padding: float) -> Floats | None:
    """The x with (1 - padding) x = chain x + exits, to within half the padding. None if out of reach."""
    system = sparse.eye_array(len(exits), format="csr") * (1 - padding) - chain
    if _factors_fit(system):
        try:  # Without pivoting, elimination keeps this matrix's signs, so tiny risks stay exact.
            factors = linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        except RuntimeError:
            return None
        return np.asarray(factors.solve(exits))
    for _ in range(4):
        residue = (exits - system @ guess) / guess
        if abs(residue).max() < padding / 2:
            return guess
        scaled = sparse.diags_array(1 / guess) @ system @ sparse.diags_array(guess)
        with np.errstate(all="ignore"):
            change, failed = linalg.bicgstab(scaled, residue / abs(residue).max(), rtol=1e-6, maxiter=200)
        if failed > 0 or not np.isfinite(change).all():
            return None
        guess = guess * np.maximum(1 + change * abs(residue).max(), 1e-6)
    return guess


def _factors_fit(system: csr_array) -> bool:
    """Whether the LU factors are small. They are no larger than the band around the diagonal, as a rule."""
    if system.shape[0] ** 3 <= 3 * _FACTOR_WORK / 10:
        return True
    place = np.argsort(csgraph.reverse_cuthill_mckee(system))
    band = (place - np.minimum.reduceat(place[system.indices], system.indptr[:-1])).astype(float)
    return bool(band.sum() <= _FACTOR_ENTRIES and band @ band <= _FACTOR_WORK)
