"""A shield's steps as BDDs, for the questions that range over everything that can have come before."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from repairrl.models.transitions import Flags, StateSpace
from repairrl.runtime.strategy import Strategy
from repairrl.symbolic.bdd import Bdd, new_engine
from repairrl.symbolic.engine import nodes


class Steps:
    """Sets of steps of one shield. Even bits are the state before, and odd bits the state now.

    Each attribute is a pair: for an episode's first step, and for its later ones. `lawful` holds the inputs
    that the assumptions admit, after a winning state. `allowed` holds the winning choices.
    """

    def __init__(self, strategy: Strategy, space: StateSpace) -> None:
        self._strategy, self._space = strategy, space
        tables, self._layout = strategy.tables.monitor, strategy.checker.layout
        used = [(name, index) for name, index, _ in tables.levels]
        order = dict.fromkeys(
            [*used, *((v.name, index) for v in tables.variables for index in range(v.bits))]
        )
        self._engine = engine = new_engine(len(order))
        self._numbers = {bit: engine.add_pair(bit[0]) for bit in order}
        self._root = functools.cache(self._imported)
        inputs = self._layout.inputs.names
        self._before = self._bits(self._layout.variables, now=False)
        self._choices = self._bits((name for name in self._layout.variables if name not in inputs), now=True)
        self.actions = [self._cube(code, strategy.outputs.names, now=True) for code in strategy.codes]

        valid, region = self._all(tables.domains), self._root(strategy.filter.region)
        assumptions = [check for check in tables.checks if check.side == "assumption"]
        needed = {name for check in assumptions for name in (check.name, *check.needs)}
        assumed = [check for check in tables.checks if check.name in needed]
        kept = [check for check in tables.checks if check.side != "assumption"]
        futures = valid & self._all(
            [*(c.viable for c in assumptions), *(c.avoided for c in tables.conflicts)]
        )
        playable = valid & self._root(strategy.tables.playable)
        self.keeps_first = playable & self._all(check.first for check in kept)
        self.region = playable & region
        self.allowed = self.keeps_first & region, self.region & self._all(check.later for check in kept)
        self.lawful = (
            self._exists(futures & self._all(check.first for check in assumed), self._choices),
            engine.unprime(self.region)
            & self._exists(futures & self._all(check.later for check in assumed), self._choices),
        )

    def moves(self, steps: Bdd) -> Flags:
        """For each action and cell, whether it is in one of the steps."""
        return np.array([self.cells(steps & action) for action in self.actions])

    def refusing(self, action: int) -> list[Bdd]:
        """The first and the later winning steps on which the action is not allowed."""
        return [
            steps & ~self._exists(allowed & self.actions[action], self._choices)
            for steps, allowed in zip(self.winning, self.allowed, strict=True)
        ]

    @functools.cached_property
    def winning(self) -> list[Bdd]:
        """The lawful first and later steps on which something is allowed."""
        pairs = zip(self.lawful, self.allowed, strict=True)
        return [lawful & self._exists(allowed, self._choices) for lawful, allowed in pairs]

    def reach(self, possible: Flags, stop: Flags, deadline: float) -> Flags | None:
        """The cells that can be reached by possible moves that are allowed, until one is in `stop`.

        None if the time runs out.
        """
        engine = self._engine
        taken = functools.reduce(
            operator.or_, map(operator.and_, self.actions, map(self._of_cells, possible))
        )
        step, before = self.lawful[1] & self.allowed[1], engine.bit_set(self._before)
        arrivals, stops = self.lawful[0], self._of_cells(stop)
        seen = new = self.lawful[0] & self.allowed[0] & taken
        while new != engine.false and arrivals & stops == engine.false:
            if time.monotonic() > deadline:
                return None
            arrivals |= engine.and_exists(engine.unprime(new), self.lawful[1], before)
            new = engine.and_exists(engine.unprime(new), step, before) & taken & ~seen
            seen |= new
        return self.cells(arrivals)

    def situations(self, later: bool, remembered: Sequence[str], cell: int | None = None) -> Iterator[int]:
        """The winning steps, packed, that differ in their inputs or in the `remembered` variables before."""
        steps, names = self.winning[later], self._layout.inputs.names
        if cell is not None:
            steps &= self._cube(self._layout.inputs.pack(self._space.state(cell)), names, now=True)
        kept = self._bits(remembered if later else (), now=False)
        steps = self._exists(steps, [number for number in self._before if number not in kept])
        for step in self._assignments(steps, [*kept, *self._bits(names, now=True)]):
            yield step if later else step | self._layout.first

    def state_before(self, step: int, remembered: Sequence[str]) -> int:
        """A whole packed state from which one of the later `situations` can come."""
        width, names = self._layout.width, self._layout.inputs.names
        steps = self.winning[1] & self._cube(step, names, now=True)
        steps &= self._cube(step >> width, remembered, now=False)
        return next(self._assignments(steps, [*self._before, *self._bits(names, now=True)])) >> width

    def cells(self, steps: Bdd) -> Flags:
        """Whether each cell is the inputs of one of the steps. It walks the diagram for all cells at once."""
        engine, space = self._engine, self._space
        root = self._exists(steps, [*self._before, *self._choices])
        places = {
            self._numbers[v.name, index] + 1: (axis, index)
            for axis, v in enumerate(space.variables)
            for index in range(v.bits)
        }
        ids, table = {engine.false: 0, engine.true: 1}, [(0, 0, 0, 0), (0, 0, 1, 1)]
        for node, number, low, high in nodes(engine, [root]):
            ids[node] = len(table)
            table.append((*places[number], ids[low], ids[high]))
        rows, cells = np.array(table), np.arange(space.size)
        codes, reached = space.codes(cells), np.full(space.size, ids[root])
        while len(cells := cells[reached[cells] > 1]):
            here = reached[cells]
            reached[cells] = rows[here, 2 + (codes[rows[here, 0], cells] >> rows[here, 1] & 1)]
        return np.asarray(reached == 1)

    def _of_cells(self, flags: Flags) -> Bdd:
        """Built from the bottom level up: cells that agree on the bits above are joined in pairs."""
        engine, space = self._engine, self._space
        level = {number: place for place, number in enumerate(engine.order())}
        bits = sorted(
            (level[number := self._numbers[v.name, index] + 1], number, axis, index)
            for axis, v in enumerate(space.variables)
            for index in range(v.bits)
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

    def _assignments(self, function: Bdd, numbers: Sequence[int]) -> Iterator[int]:
        """The packed steps that make a function of only these bits true."""
        engine, layout = self._engine, self._layout
        packed = {
            number + now: 1 << layout.offsets[name] + index + (0 if now else layout.width)
            for (name, index), number in self._numbers.items()
            for now in (0, 1)
        }
        order = [number for number in engine.order() if number in numbers]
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

    def _imported(self, root: int) -> Bdd:
        tables, engine = self._strategy.tables.monitor, self._engine
        needed, pending = set(), [root]
        while pending:
            if (node := pending.pop()) > 1 and node not in needed:
                needed.add(node)
                pending += tables.nodes[3 * node - 5 : 3 * node - 3]
        made = {0: engine.false, 1: engine.true}
        for node in sorted(needed):
            level, low, high = tables.nodes[3 * node - 6 : 3 * node - 3]
            name, index, now = tables.levels[level]
            made[node] = engine.ite(engine.bit(self._numbers[name, index] + now), made[high], made[low])
        return made[root]

    def _all(self, roots: Iterable[int]) -> Bdd:
        return functools.reduce(operator.and_, map(self._root, roots), self._engine.true)

    def _exists(self, function: Bdd, numbers: Iterable[int]) -> Bdd:
        return self._engine.and_exists(function, self._engine.true, self._engine.bit_set(numbers))

    def _bits(self, names: Iterable[str], *, now: bool) -> list[int]:
        variables = self._layout.variables
        return [self._numbers[name, index] + now for name in names for index in range(variables[name].bits)]

    def _cube(self, state: int, names: Iterable[str], *, now: bool) -> Bdd:
        cube = self._engine.true
        for name in names:
            for index, number in enumerate(self._bits([name], now=now)):
                bit = self._engine.bit(number)
                cube &= bit if state >> self._layout.offsets[name] + index & 1 else ~bit
        return cube
