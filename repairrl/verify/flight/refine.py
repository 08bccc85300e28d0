"""Decides the cells of a box of states, halving each one that stays undecided."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repairrl.envs.flight import CONFLICT, MARGIN, MAX_ACCELERATION, SCALES
from repairrl.verify.engine.bounds import Boxes, Relaxation, Rows, lower_planes
from repairrl.verify.engine.query import Inequality, Query
from repairrl.verify.engine.solvers import SolverName, solve
from repairrl.verify.flight import replay
from repairrl.verify.flight.cells import Cells, Status
from repairrl.verify.flight.geometry import as_state, band, hopeless
from repairrl.verify.flight.policy import accelerations
from repairrl.verify.network import Floats, Network

# A proof is for a margin this many feet wider, which covers rounding in the closed forms and the simulator,
HEIGHT_TOLERANCE = 1e-3
# and keeps the action this far from the band, for the float32 arithmetic of the real network.
ACTION_TOLERANCE = 1e-4
# A cell with no real collision in sight is refined this much further before the solver takes it.
FINER = 2
SOLVER_SECONDS = 5
BATCH = 2048

# Feet of miss distance for one unit of v and of t1, at the least. They bound the size of a flagged cell.
_LEAST_WEIGHTS = np.array([1.0, CONFLICT, 20.0])
# Where in a cell to look for a witness before asking the solver.
_CORNERS = np.array([*itertools.product((0.0, 1.0), repeat=3), (0.5, 0.5, 0.5)])
_SCATTERED = np.arange(64)[:, None] * [1, 19, 27] % 64 / 64
_ACTION_AND_NEGATION = Rows(np.zeros((2, 3)), np.array([[1.0], [-1.0]]), np.zeros(2))


def largest_flagged_cell(resolution: float) -> Floats:
    """No side (z, v, t1) of a flagged cell is longer than this."""
    sides: Floats = resolution / _LEAST_WEIGHTS
    return sides


def forbidden_outputs(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """For each cell, the interval that the network's output must avoid, before clipping to [-1, 1]."""
    low, high = (edge / MAX_ACCELERATION for edge in band(lower, upper, MARGIN + HEIGHT_TOLERANCE))
    # A band that reaches a limit of the action also holds every output that is clipped to that limit.
    return np.where(low <= -1, -np.inf, low - ACTION_TOLERANCE), np.where(
        high >= 1, np.inf, high + ACTION_TOLERANCE
    )


def cell_query(policy: Network, lower: Floats, upper: Floats) -> Query:
    """Is there an observation in this cell whose action is in the cell's forbidden band?"""
    floor, ceiling = map(float, forbidden_outputs(lower, upper))
    edges = [(sign, edge) for sign, edge in ((-1, floor), (1, ceiling)) if np.isfinite(edge)]
    constraints = tuple(Inequality({3: Fraction(sign)}, -sign * Fraction(edge)) for sign, edge in edges)
    corners = (tuple(map(Fraction, corner / SCALES)) for corner in (lower, upper))
    return Query(policy, next(corners), next(corners), constraints)


@dataclass(frozen=True)
class Refiner:
    """A flagged cell is halved until no side moves the miss distance by more than `resolution` feet."""

    policy: Network
    resolution: float
    solver: SolverName

    def refine(self, lower: ArrayLike, upper: ArrayLike, levels: int | None = None) -> Cells:
        """The tree of cells in a box. With `levels`, the cells still open at that depth are UNKNOWN."""
        boxes = Boxes.around(self.policy, np.array([lower], dtype=float), np.array([upper], dtype=float))
        tree: list[Cells] = []
        while len(boxes):
            level = Cells.joined(self._decide(boxes[i : i + BATCH]) for i in range(0, len(boxes), BATCH))
            tree.append(level)
            if len(tree) == levels:
                level.status[level.having(Status.SPLIT)] = Status.UNKNOWN
            split = level.having(Status.SPLIT)
            level.child[split] = sum(map(len, tree)) + 2 * np.arange(len(split))
            boxes = boxes[split].halved(level.axis[split].astype(np.intp))
        return Cells.joined(tree)

    def _decide(self, boxes: Boxes) -> Cells:
        """Also records in `boxes` the bounds on neurons that it finds."""
        lower, upper = boxes.lower, boxes.upper
        status = np.full(len(boxes), Status.SPLIT, np.uint8)
        floor, ceiling = forbidden_outputs(lower, upper)
        low, high = band(lower, upper)
        status[(low > 0) | (high < 0) | hopeless(lower, upper)] = Status.OUTSIDE

        live = np.flatnonzero(status == Status.SPLIT)
        observed = Boxes(lower[live] / SCALES, upper[live] / SCALES, boxes.low[live], boxes.high[live])
        with np.errstate(all="ignore"):
            relaxation = Relaxation(self.policy, observed)
            least, least_negated = lower_planes(relaxation, _ACTION_AND_NEGATION).least
        boxes.low[live], boxes.high[live] = relaxation.boxes.low, relaxation.boxes.high
        status[live[(least > ceiling[live]) | (-least_negated < floor[live])]] = Status.PROVED

        blur = _blur(lower, upper)
        witness = np.full((len(boxes), 3), np.nan, np.float32)
        small = np.flatnonzero((status == Status.SPLIT) & (blur.max(axis=1) <= self.resolution))
        last = blur[small].max(axis=1) <= self.resolution / FINER
        status[small], witness[small] = self._flag(lower[small], upper[small], last)
        axis, child = blur.argmax(axis=1).astype(np.uint8), np.zeros(len(boxes), np.int32)
        corners = lower.astype(np.float32), upper.astype(np.float32)
        return self._replayed(Cells(*corners, status, axis, child, witness, np.zeros(len(boxes), bool)))

    def _replayed(self, cells: Cells) -> Cells:
        flagged = cells.having(Status.FLAGGED)
        # A collision that nothing could have avoided is not the policy's fault.
        flagged = flagged[as_state(cells.witness[flagged].astype(float)).avoidable]
        starts = cells.witness[flagged].astype(float)
        cells.status[flagged[replay.collides(self.policy, starts, held=True)]] = Status.CONFIRMED
        cells.collides_in_loop[flagged] = replay.collides(self.policy, starts, held=False)
        return cells

    def _flag(
        self, lower: Floats, upper: Floats, last: NDArray[np.bool_]
    ) -> tuple[NDArray[np.uint8], Floats]:
        """The status and witness of small undecided cells. Those that are not `last` may be split again."""
        witness, depth = self._deepest(lower, upper, _CORNERS)
        unseen = np.flatnonzero(last & (depth == -np.inf))
        witness[unseen], depth[unseen] = self._deepest(lower[unseen], upper[unseen], _SCATTERED)
        status = np.where(last | (depth > 0), Status.FLAGGED, Status.SPLIT).astype(np.uint8)
        for cell in np.flatnonzero(last & (depth == -np.inf)):
            status[cell], witness[cell] = self._solve(lower[cell], upper[cell])
        witness[status != Status.FLAGGED] = np.nan
        return status, witness

    def _deepest(self, lower: Floats, upper: Floats, samples: Floats) -> tuple[Floats, Floats]:
        """In each cell, the sample whose action is deepest in its own band, and how deep.

        The depth is negative if the action is only in the cell's wider band or the state is not avoidable,
        and -inf if no sample's action is in the cell's band at all.
        """
        points = (lower[:, None] + samples * (upper - lower)[:, None]).reshape(-1, 3)
        commanded, (low, high) = accelerations(self.policy, points), band(points, points)
        avoidable = (high < MAX_ACCELERATION) | (low > -MAX_ACCELERATION)
        depth = np.where(avoidable, np.minimum(commanded - low, high - commanded), -np.inf).clip(min=-1e9)
        low, high = np.repeat(band(lower, upper), len(samples), axis=1)
        depth = np.where((low <= commanded) & (commanded <= high), depth, -np.inf).reshape(-1, len(samples))
        return points[np.arange(len(lower)) * len(samples) + depth.argmax(axis=1)], depth.max(axis=1)

    def _solve(self, lower: Floats, upper: Floats) -> tuple[Status, Floats | float]:
        answer = solve(cell_query(self.policy, lower, upper), self.solver, SOLVER_SECONDS)
        if answer.witness is not None:
            return Status.FLAGGED, np.array(answer.witness, dtype=float) * SCALES
        return Status.PROVED if answer.verdict == "unsat" else Status.UNKNOWN, np.nan


def _blur(lower: Floats, upper: Floats) -> Floats:
    """By about how many feet the miss distance varies along each side of each cell."""
    rate = np.maximum(-lower[:, 1], upper[:, 1])
    weights = np.column_stack([np.ones(len(lower)), upper[:, 2] + CONFLICT / 2, rate])
    blur: Floats = (upper - lower) * np.maximum(weights, _LEAST_WEIGHTS)
    return blur
