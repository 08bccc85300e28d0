"""What a shield allows in each cell whatever came before, and which cells a policy can reach."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator

import numpy as np

from repairrl.errors import InputError, LimitError
from repairrl.methods.interfaces import method_of
from repairrl.models.fixpoint import ranges
from repairrl.models.transitions import Flags, Integers, StateSpace
from repairrl.runtime import Shield
from repairrl.runtime.filter import FilterWithMemory
from repairrl.runtime.preferences import RepairedStrategy
from repairrl.runtime.strategy import Strategy
from repairrl.variables import Window
from repairrl.verify.policies.steps import Steps

_TRUE = 1

MOST_MOVES = 40_000_000
# A repaired shield's preferences are found by asking it, at about 10,000 steps a second.
MOST_QUESTIONS = 1_000_000


def space_of(shield: Shield) -> StateSpace:
    """The shield's cells, if it is within the limits."""
    if isinstance(shield.strategy.filter, FilterWithMemory):
        raise InputError(
            "This shield's mask depends on more than its variables, as with a budget of risk, so a cell "
            "has no one mask. Certify the policy against the shield with no risk."
        )
    space = StateSpace(tuple(v for v in shield.variables if v.owner == "env"))
    if not space.variables or space.size * len(shield.actions) > MOST_MOVES:
        raise InputError(
            f"The shield has {len(space.variables)} env variables, {space.size:,} cells and "
            f"{len(shield.actions)} actions. Cells times actions must be from 2 to {MOST_MOVES:,}."
        )
    return space


class Masks:
    """`allowed[action, cell]` says that the shield's mask has the action on every winning step in the cell.

    Those steps are the starts that the assumptions admit, and what they admit after any winning state. So a
    shield with memory is covered: what it forbids after some history counts as forbidden.
    """

    def __init__(self, shield: Shield, deadline: float) -> None:
        self._shield, self._strategy = shield, shield.strategy
        self.space = space = space_of(shield)
        self._steps = steps = Steps(self._strategy, space)
        self._table = table = method_of(shield).tabulated(shield)
        if table is None and shield.strategy.checker.dynamics is not None:
            raise InputError(f"The method {shield.tables.method!r} does not say which cells win.")
        self._in_region = steps.moves(steps.region) if table is None else table.winning
        self.winning: Flags = np.asarray(self._in_region.any(axis=0))
        starts = steps.cells(steps.lawful[0])
        self._starts = starts & self.winning
        # Whether an episode within the assumptions wins for as long as it takes allowed actions.
        self.stays_winning: bool
        if self._table:
            # A model's shield with no initial assumption is meant for the starts that win.
            assumed = [c for c in shield.tables.monitor.checks if c.side == "assumption"]
            limited = any(check.first not in (_TRUE, check.later) for check in assumed)
            self.stays_winning = bool(self._starts.any() and not (limited and (starts != self._starts).any()))
            self.allowed = self._in_region & (steps.moves(steps.keeps_first) | ~self._starts)
        else:
            self.stays_winning = bool(starts.any()) and list(steps.lawful) == steps.winning
            refusing = map(steps.refusing, range(len(shield.actions)))
            self.allowed = self._in_region & ~np.array([steps.cells(a | b) for a, b in refusing])
        if shield.preferences is not None:
            self._ask_for_preferences(deadline)

    def refusal(self, cell: int, action: int) -> Window | None:
        """Earlier steps after which the shield forbids an action that is not `allowed`, if it takes any."""
        if self._table or not self._in_region[action, cell]:
            return None
        strategy, layout = self._strategy, self._strategy.checker.layout
        step = next(s for s in self._situations(cell) if not strategy.decide(s).decision.mask[action])
        if step & layout.first:
            return None
        state = self._steps.state_before(step, self._remembered())
        window = Window(0, (layout.unpack(state),))
        if isinstance(strategy, RepairedStrategy):
            return strategy.with_views(window, [state | step >> layout.width & ~layout.everything])
        return window

    def reach(self, possible: Flags, stop: Flags, deadline: float) -> Flags | None:
        """The cells that episodes can come to by possible moves, up to the first in `stop`.

        None if the time runs out.
        """
        if self._table is None:
            return self._steps.reach(possible, stop, deadline)
        transitions = self._table.transitions
        taken = np.zeros((len(transitions.actions), self.space.size), bool)
        for row, cells in zip(self._table.rows, possible, strict=True):
            taken[row] |= cells
        starts = np.searchsorted(
            transitions.move, np.arange(transitions.moves + 1, dtype=transitions.move.dtype)
        )
        reached, new = self._starts.copy(), np.flatnonzero(self._starts)
        while len(new) and not stop[new].any():
            if time.monotonic() > deadline:
                return None
            rows, places = np.nonzero(taken[:, new])
            moves = rows * self.space.size + new[places]
            boxes = ranges(starts[moves], starts[moves + 1])
            boxes = boxes[~transitions.ends[boxes]]
            new = _covered(self.space, transitions.low[:, boxes], transitions.high[:, boxes])
            new = new[~reached[new]]
            reached[new] = True
        return reached

    def _ask_for_preferences(self, deadline: float) -> None:
        """A repaired shield narrows its mask to what the original would allow, in ways that are code."""
        layout = self._strategy.checker.layout
        fields = [(layout.offsets[v.name], 1 << v.bits, len(v.values)) for v in self.space.variables]
        for count, step in enumerate(self._model_situations() if self._table else self._situations()):
            if count == MOST_QUESTIONS:
                raise InputError(
                    f"This repaired shield's preferences depend on over {MOST_QUESTIONS:,} combinations of a "
                    "cell and what it remembers. Certify a fresh shield of its specification instead."
                )
            if time.monotonic() > deadline:
                raise LimitError("Stopped at the time limit, before the shield's masks were known.")
            cell = 0
            for offset, codes, size in fields:
                cell = cell * size + (step >> offset) % codes
            self.allowed[:, cell] &= self._strategy.decide(step).decision.mask

    def _model_situations(self) -> Iterator[int]:
        """Where some action wins for both, the mask is those that do. Only other cells need asking."""
        assert self._shield.preferences is not None
        original = Shield(self._shield.preferences.original).with_actions(self._shield.actions)
        theirs = method_of(original).tabulated(original)
        assert theirs is not None
        both, layout = self._in_region & theirs.winning, self._strategy.checker.layout
        agree = both.any(axis=0)
        self.allowed &= both | ~agree
        for cell in np.flatnonzero(self.winning & ~agree).tolist():
            yield layout.inputs.pack(self.space.state(cell))
        if any(c.first != c.later for c in original.tables.monitor.checks if c.side == "guarantee"):
            for cell in np.flatnonzero(self._starts).tolist():
                yield layout.inputs.pack(self.space.state(cell)) | layout.first

    def _situations(self, cell: int | None = None) -> Iterator[int]:
        """A packed step for each case that the mask can depend on. Advisers may remember anything."""
        yield from self._steps.situations(False, (), cell)
        choices = [
            [code << adviser.layout.offsets[name] + adviser.offset for code in range(len(variable.values))]
            for adviser in getattr(self._strategy, "remembering", ())
            for name, variable in adviser.layout.variables.items()
            if name in adviser.private and name in _read_before(adviser.strategy)
        ]
        width = self._strategy.checker.layout.width
        for step in self._steps.situations(True, self._remembered(), cell):
            yield from (step | sum(memory) << width for memory in itertools.product(*choices))

    def _remembered(self) -> list[str]:
        """The shield's variables whose values before the step can change its mask."""
        strategy, strategies = self._strategy, [self._strategy]
        if isinstance(strategy, RepairedStrategy):
            strategies += [adviser.strategy for adviser in strategy.advisers]
        return [
            name
            for name in strategy.checker.layout.variables
            if any(name in _read_before(p) for p in strategies)
        ]


def _read_before(strategy: Strategy) -> list[str]:
    checker = strategy.checker
    bits = checker.diagrams.support(*(c.later for c in checker.tables.checks if c.side != "assumption"))
    return [
        name
        for name in checker.layout.variables
        if bits >> checker.layout.width & checker.layout.mask([name])
    ]


def _covered(space: StateSpace, low: Integers, high: Integers) -> Integers:
    """The cells in any of some boxes. Each box marks its corners, and running sums fill it in."""
    if not low.size:
        return np.zeros(0, int)
    last = np.array(space.shape)[:, None] - 1
    low, high = np.clip(low, 0, last), np.clip(high, 0, last)
    origin = low.min(axis=1, keepdims=True)
    low, after = low - origin, high - origin + 1
    shape = after.max(axis=1)
    counts = np.zeros(shape, np.int32)
    for corner in itertools.product((False, True), repeat=len(low)):
        places = np.where(np.array(corner)[:, None], after, low)
        np.add.at(
            counts, tuple(places[:, (places < shape[:, None]).all(axis=0)]), np.int32((-1) ** sum(corner))
        )
    for axis in range(counts.ndim):
        counts.cumsum(axis=axis, out=counts)
    return space.cells(np.array(counts.nonzero()) + origin)
