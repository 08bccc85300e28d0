"""The last floats of each cell, which decimal arithmetic reaches: 0.7 + 0.1 is 0.7999999999999999.

From there a move by whole cells can round up into one cell more, as adding 0.4 gives 1.2. Other samples stop
short of these *brims*, so that a world which never comes to one does not lose a cell to them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.models.boxes import GrowingBoxes
from repairrl.models.draws import PlannedGenerator
from repairrl.models.sampling import Batch, Plan
from repairrl.models.simulator import Axis, Simulator
from repairrl.models.transitions import Integers

# Walks keep starting anew, since one noisy action takes them off the round numbers for good.
_WALKS, _STEPS, _RESTARTS, _BY_LUCK = 512, 64, 0.1, 2
# Draws stay this far within their ends. That still finds a slip, a clipped gust or each of a few values.
_WITHIN = 1e-4


class _BrimmingAxis(Axis):
    def points(self, codes: Integers) -> Callable[[Any], NDArray[Any]]:
        start, edge = self._edges.take(codes), self._edges.take(codes + 1)
        # The last float before 0 would underflow in a simulator.
        end = np.minimum(np.nextafter(edge, -np.inf), edge - self.width * 2.0**-64)
        return lambda at: np.where(at < 1, np.minimum(start + (end - start) * at, end), end)


def reached(simulator: Simulator, seed: int) -> tuple[int, ...]:
    """The axes on which walks from the edges of cells come to brims, more often than by luck."""
    if not simulator.real.any():
        return ()
    rng, space, axes = np.random.default_rng(seed), simulator.space, simulator.axes
    readings, hits = np.empty((len(axes), _WALKS)), np.zeros(len(axes), dtype=int)
    codes, anew = np.empty(readings.shape, dtype=np.intp), np.ones(_WALKS, dtype=bool)

    def states() -> list[NDArray[Any]]:
        edges = (axis.points(row)(0) for axis, row in zip(axes, codes, strict=True))
        return [np.where(anew, e, row) if a.real else e for a, e, row in zip(axes, edges, last, strict=True)]

    actions = np.arange(max(_STEPS, 4 * len(simulator.actions))) % len(simulator.actions)
    for action in rng.permutation(actions).tolist():
        codes[:, anew], last = space.codes(rng.integers(space.size, size=anew.sum())), readings.copy()
        simulator.run(states, action, rng, readings)
        simulator.confine(readings)
        codes[:] = simulator.codes(readings)
        outside = space.cells_or_outside(codes) < 0
        # A first step may be round only because all of its start was.
        later = ~outside & ~anew
        for at in np.flatnonzero(simulator.real).tolist():
            hits[at] += (readings[at, later] > axes[at].points(codes[at, later])(1)).sum()
        anew = outside | (rng.random(_WALKS) < _RESTARTS)
    return tuple(np.flatnonzero(hits > _BY_LUCK).tolist())


def brimming(simulator: Simulator) -> Simulator:
    """One whose upper corners are the brims, where its steps lead there."""
    axes = [_BrimmingAxis(a.variable) if at in simulator.brims else a for at, a in enumerate(simulator.axes)]
    return replace(simulator, axes=axes)


def admit_brims(simulator: Simulator, batch: Batch, plan: Plan, boxes: GrowingBoxes, seed: list[int]) -> None:
    """Try the plan's upper corners again, from the brims."""
    if not simulator.brims:
        return
    simulator, (action, cells), rng = brimming(simulator), batch, PlannedGenerator(seed)
    codes = simulator.space.codes(np.arange(cells.start, cells.stop))
    probes, everyone = plan.corners * plan.combinations, np.arange(len(cells))
    for positions, draws in zip(plan.positions[:probes], plan.draws[:probes], strict=True):
        if positions[[*simulator.brims]].any():
            rng.follow(draws.clip(_WITHIN, 1 - _WITHIN).tolist(), len(cells))
            boxes.admit(everyone, simulator.codes(simulator.stepped(codes, positions, action, rng)))
