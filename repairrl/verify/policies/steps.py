"""A shield's steps by the cells of its inputs, as a proof about a policy needs them."""

from __future__ import annotations

import operator
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from repairrl.models.transitions import Flags, StateSpace
from repairrl.runtime.strategy import Strategy
from repairrl.symbolic.bdd import Bdd
from repairrl.synthesis.steps import StepSets


class Steps(StepSets):
    """The sets, read cell by cell and action by action."""

    def __init__(self, strategy: Strategy, space: StateSpace) -> None:
        super().__init__(strategy)
        self._space = space
        self.actions = [self._cube(code, strategy.outputs.names, now=True) for code in strategy.codes]

    def moves(self, steps: Bdd) -> Flags:
        """For each action and cell, whether it is in one of the steps."""
        return np.array([self.cells(steps & action) for action in self.actions])

    def refusing(self, action: int) -> list[Bdd]:
        """The first and the later winning steps on which the action is not allowed."""
        return [
            steps & ~self._answered(allowed & self.actions[action])
            for steps, allowed in zip(self.winning, self.allowed, strict=True)
        ]

    def reach(self, possible: Flags, stop: Flags, deadline: float) -> Flags | None:
        """The cells that can be reached by possible moves that are allowed, until one is in `stop`.

        None if the time runs out.
        """
        arena = self.arena
        taken = arena.any(map(operator.and_, self.actions, map(self._of_cells, possible)))
        step = self.lawful[1] & self.allowed[1]
        arrivals, stops = self.lawful[0], self._of_cells(stop)
        seen = new = self.lawful[0] & self.allowed[0] & taken
        while new != arena.false and arrivals & stops == arena.false:
            if time.monotonic() > deadline:
                return None
            arrivals |= arena.and_exists(arena.unprime(new), self.lawful[1], arena.variables)
            new = arena.and_exists(arena.unprime(new), step, arena.variables) & taken & ~seen
            seen |= new
        return self.cells(arrivals)

    def situations(self, later: bool, remembered: Sequence[str], cell: int | None = None) -> Iterator[int]:
        """The winning steps, packed, that differ in their inputs or in the `remembered` variables before."""
        steps, kept = self.winning[later], remembered if later else ()
        if cell is not None:
            steps &= self.arena.cube(self._space.state(cell), primed=True)
        steps = self.arena.exists(steps, [name for name in self._layout.variables if name not in kept])
        for step in self._assignments(steps, kept):
            yield step if later else step | self._layout.first

    def state_before(self, step: int, remembered: Sequence[str]) -> int:
        """A whole packed state from which one of the later `situations` can come."""
        steps, width = self.winning[1] & self._cube(step, self._inputs, now=True), self._layout.width
        steps &= self._cube(step >> width, remembered, now=False)
        return next(self._assignments(steps, self._layout.variables)) >> width

    def cells(self, steps: Bdd) -> Flags:
        """Whether each cell is the inputs of one of the steps. It walks the diagram for all cells at once."""
        arena, space = self.arena, self._space
        bits, nodes, (root,) = arena.export([self._answered(arena.exists(steps, arena.variables))])
        axes = {variable.name: axis for axis, variable in enumerate(space.variables)}
        table = [(axes[bits[level][0]], bits[level][1], low, high) for level, low, high in nodes]
        rows, cells = np.array([(0, 0, 0, 0), (0, 0, 1, 1), *table]), np.arange(space.size)
        codes, reached = space.codes(cells), np.full(space.size, root)
        while len(cells := cells[reached[cells] > 1]):
            here = reached[cells]
            reached[cells] = rows[here, 2 + (codes[rows[here, 0], cells] >> rows[here, 1] & 1)]
        return np.asarray(reached == 1)

    def _of_cells(self, flags: Flags) -> Bdd:
        """Built from the bottom level up: cells that agree on the bits above are joined in pairs."""
        engine, space = self.arena.engine, self._space
        level = {number: place for place, number in enumerate(engine.order())}
        bits = sorted(
            (level[number], number, axis, index)
            for axis, v in enumerate(space.variables)
            for index, number in enumerate(reversed(self.arena.bit_numbers([v.name], True)))
        )
        codes = space.codes(np.flatnonzero(flags)).astype(np.int64)
        keys = np.sort(
            sum((codes[axis] >> index & 1) << len(bits) - 1 - n for n, (*_, axis, index) in enumerate(bits))
        )
        ids, functions = np.ones(len(keys), np.int64), [engine.false, engine.true]
        for _, number, _, _ in reversed(bits):
            above, parents = np.unique(keys >> 1, return_inverse=True)
            pairs = np.zeros(len(above), np.int64)
            np.add.at(pairs, parents, ids * np.where(keys & 1, len(functions), 1))
            distinct, ids = np.unique(pairs, return_inverse=True)
            children = (divmod(pair, len(functions)) for pair in distinct.tolist())
            made = [engine.ite(engine.bit(number), functions[high], functions[low]) for high, low in children]
            keys, ids, functions = above, ids + 1, [engine.false, *made]
        return functions[-1]

    def _assignments(self, function: Bdd, before: Iterable[str]) -> Iterator[int]:
        """The packed steps that make true a function of only the inputs, and of these variables before."""
        engine, layout = self.arena.engine, self._layout
        packed = {
            number: 1 << layout.offsets[name] + index + (0 if now else layout.width)
            for names, now in ((before, False), (self._inputs, True))
            for name in names
            for index, number in enumerate(reversed(self.arena.bit_numbers([name], now)))
        }
        order = [number for number in engine.order() if number in packed]
        pending = [(function, 0, 0)]
        while pending:
            node, depth, step = pending.pop()
            if node == engine.false:
                continue
            if depth == len(order):
                yield step
                continue
            number, low, high = (-1, node, node) if node == engine.true else engine.split(node)
            low, high = (low, high) if number == order[depth] else (node, node)
            pending += (high, depth + 1, step | packed[order[depth]]), (low, depth + 1, step)

    def _cube(self, state: int, names: Iterable[str], *, now: bool) -> Bdd:
        return self.arena.cube(self._layout.unpack(state, names), now)
