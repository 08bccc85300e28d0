"""Whether the winning cells that one noisy reading admits always share a winning move."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from repairrl.methods.grid.filter import WINNING
from repairrl.methods.grid.shields import grid_of, verdicts_of
from repairrl.models.objectives import objectives
from repairrl.models.transitions import Flags, StateSpace
from repairrl.runtime import Shield
from repairrl.spec import Specification


def is_uniform(shield: Shield, specification: Specification, reaches: Mapping[str, int]) -> bool:
    """It also takes a start that readings can show to be winning, and no other cell that play may reach."""
    actions = grid_of(shield).actions
    space = StateSpace.of(shield.variables, len(actions))
    aims, winning = objectives(specification.kernel, space, actions), verdicts_of(shield) == WINNING
    region, kept = winning.any(axis=0), winning & aims.safe

    def admitting(cells: Flags) -> Flags:
        """For each row of flags, the readings that admit one of its cells."""
        readings = cells.reshape(-1, *space.shape)
        for axis, variable in enumerate(space.variables, 1):
            readings = _spread(readings, axis, reaches.get(variable.name, 0))
        return readings

    if aims.starts is None and admitting(~region).all():
        return False
    starts = region if aims.starts is None else region & aims.starts
    refusals = region & ~kept, starts & ~(kept & aims.first)
    return not any(admitting(refused).all(axis=0).any() for refused in refusals)


def _spread(flags: Flags, axis: int, reach: int) -> Flags:
    """Whether any flag is within reach along one axis. Each pass doubles the distance that is covered."""
    lines, covered = np.moveaxis(flags, axis, 0), 0
    while covered < min(reach, len(lines)):
        shift = min(covered + 1, reach - covered)
        before, lines = lines, lines.copy()
        lines[shift:] |= before[:-shift]
        lines[:-shift] |= before[shift:]
        covered += shift
    return np.moveaxis(lines, 0, axis)
