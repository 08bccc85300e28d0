"""Small random models, and solvers that follow the definitions with Python sets."""

import itertools

import numpy as np

from repairrl.models.transitions import StateSpace, Transitions
from repairrl.variables import Variable


def random_transitions(rng, shape, actions=2, wide=3, ends=0.03):
    """Boxes near their cells. A few moves are unknown, a few leave the grid, and a few end the episode."""
    space = StateSpace(tuple(Variable(f"x{i}", "env", range(n)) for i, n in enumerate(shape)))
    rows = []
    for move in range(actions * space.size):
        for _ in range(rng.choice([0, 1, 2], p=[0.02, 0.78, 0.2])):
            low = np.clip(
                space.codes(move % space.size) + rng.integers(-2, 2, len(shape)), 0, np.array(shape) - 1
            )
            final = rng.random() < ends
            high = np.minimum(low + (not final) * rng.integers(wide, size=len(shape)), np.array(shape) - 1)
            high[0] = shape[0] if not final and rng.random() < 0.02 else high[0]
            rows.append((move, low, high, final))
    move, low, high, final = map(np.array, zip(*rows, strict=True))
    outputs = tuple({"a": a} for a in range(actions))
    return Transitions(
        space, outputs, move.astype(np.int32), low.T.astype(np.int16), high.T.astype(np.int16), final
    )


def successors(transitions, only=None):
    """For each known (action, cell), the set of (next cell, ends). None is outside the grid."""
    found, numbers = {}, {codes: cell for cell, codes in enumerate(np.ndindex(transitions.space.shape))}
    for move, low, high, ends in zip(
        transitions.move, transitions.low.T, transitions.high.T, transitions.ends, strict=True
    ):
        if only is not None and move % transitions.space.size != only:
            continue
        for codes in itertools.product(*map(range, low, high + 1)):
            cell = numbers.get(codes)
            found.setdefault(divmod(int(move), transitions.space.size), set()).add((cell, bool(ends)))
    return found


def naive_winning(transitions, legal, goals):
    """The winning moves of the generalised Buchi game, as nested fixpoints over sets of cells."""
    after = successors(transitions)
    met = [{cell for action, cell in np.argwhere(goal & legal)} for goal in goals] or [
        set(np.argwhere(legal)[:, 1])
    ]

    def into(cells):
        return {
            move
            for move, steps in after.items()
            if legal[move]
            and all(all(c in each for each in met) if ends else c in cells for c, ends in steps)
        }

    region = set(range(transitions.space.size))
    while True:
        staying = into(region)
        smaller = {cell for _, cell in staying}
        for goal in goals:
            reached = None
            wider = {cell for action, cell in staying if goal[action, cell]}
            while wider != reached:
                reached, wider = wider, wider | {cell for _, cell in staying & into(wider)}
            smaller &= reached
        if smaller == region:
            return staying
        region = smaller
