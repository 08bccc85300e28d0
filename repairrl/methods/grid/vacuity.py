"""Guarantees that no step of a model can break. Their labels are probably wrong."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from repairrl.models.fixpoint import NEVER, rounds
from repairrl.models.objectives import evaluator, objectives, rules
from repairrl.models.transitions import Flags, Transitions
from repairrl.spec.kernel import Kernel

# With more boxes, any step that breaks a guarantee is enough, whether or not a start leads there.
_MOST_BOXES = 200_000


def unbreakable(kernel: Kernel, transitions: Transitions, *, goals: bool) -> list[str]:
    """The safety guarantees, and perhaps the goals, that hold on every step that the model can come to."""
    space, actions = transitions.space, transitions.actions
    holding, starts = evaluator(kernel, space, actions), objectives(kernel, space, actions).starts
    last = np.array(space.shape, dtype=transitions.high.dtype)[:, None] - 1
    inside = ((transitions.high >= 0) & (transitions.low <= last)).all(axis=0)
    low, high = (ends.compress(inside, axis=1).clip(0, last) for ends in (transitions.low, transitions.high))
    steps = replace(
        transitions, move=transitions.move[inside], low=low, high=high, ends=np.zeros(low.shape[1], bool)
    )
    kinds = ("state", "invariant", "justice") if goals else ("state", "invariant")
    return [
        formula.name
        for formula in kernel.guarantees
        if rules([formula], *kinds) and not _breakable(steps, holding(rules([formula], *kinds)), starts)
    ]


def _breakable(steps: Transitions, kept: Flags, starts: Flags | None) -> bool:
    everywhere = starts is None or len(steps.move) > _MOST_BOXES
    # With no stated start, an episode may begin wherever the guarantee can be kept.
    if (~kept & (kept.any(axis=0) if starts is None else starts)).any():
        return True
    if everywhere:  # The boxes' corners mostly settle it, in a fraction of the time.
        bad, sources = np.reshape(~kept.all(axis=0), steps.space.shape), kept.ravel()[steps.move]
        if any((bad[tuple(ends)] & sources).any() for ends in (steps.low, steps.high)):
            return True
    leads = rounds(
        steps, steps.known, ~kept, successor="some", action="some", most=2 if everywhere else NEVER
    )
    return bool((kept & (leads != NEVER) & (everywhere or starts)).any())
