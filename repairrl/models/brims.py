"""The last floats of each cell, which decimal arithmetic reaches: 0.7 + 0.1 is 0.7999999999999999.

From there a move by whole cells can round up into one cell more, as adding 0.4 gives 1.2. Other samples stop
short of these *brims*, so that round bounds on noise do not cost a cell for what has no chance of happening.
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

_TRIAL_CELLS, _EXACT_BITS = 256, 20
# Draws stay this far within their ends. That still finds a slip, a clipped gust or each of a few values.
_WITHIN = 1e-4


class _BrimmingAxis(Axis):
    def points(self, codes: Integers) -> Callable[[Any], NDArray[Any]]:
        start, edge = self._edges.take(codes), self._edges.take(codes + 1)
        # The last float before 0 would underflow in a simulator.
        end = np.minimum(np.nextafter(edge, -np.inf), edge - self.width * 2.0**-64)
        return lambda at: np.where(at < 1, np.minimum(start + (end - start) * at, end), end)


def rounds(simulator: Simulator, seed: int) -> bool:
    """Whether steps are seen to leave the short binary fractions, whose sums are exact and reach no brim."""
    if not simulator.real.any():
        return False
    rng, space = np.random.default_rng(seed), simulator.space
    codes = space.codes(rng.integers(space.size, size=_TRIAL_CELLS))
    steps = (simulator.stepped(codes, [0] * len(codes), at, rng) for at in range(len(simulator.actions)))
    return any((readings * 2**_EXACT_BITS % 1).any() for readings in steps)


def brimming(simulator: Simulator) -> Simulator:
    """One whose upper corners are the brims, if its steps can lead there."""
    axes = [_BrimmingAxis(a.variable) if a.real and simulator.rounds else a for a in simulator.axes]
    return replace(simulator, axes=axes)


def admit_brims(simulator: Simulator, batch: Batch, plan: Plan, boxes: GrowingBoxes, seed: list[int]) -> None:
    """Try the plan's upper corners again, from the brims."""
    if not simulator.rounds:
        return
    simulator, (action, cells), rng = brimming(simulator), batch, PlannedGenerator(seed)
    codes, probes = (
        simulator.space.codes(np.arange(cells.start, cells.stop)),
        plan.corners * plan.combinations,
    )
    corners = [[*map(axis.points(row), (0, 1))] for axis, row in zip(simulator.axes, codes, strict=True)]
    readings = np.empty(codes.shape)
    for positions, draws in zip(plan.positions[:probes].astype(int), plan.draws[:probes], strict=True):
        if positions.any():
            rng.follow(draws.clip(_WITHIN, 1 - _WITHIN).tolist(), len(cells))
            point = [ends[at] for ends, at in zip(corners, positions, strict=True)]
            simulator.run(lambda: [each.copy() for each in point], action, rng, readings)  # noqa: B023
            simulator.confine(readings)
            boxes.admit(np.arange(len(cells)), simulator.codes(readings))
