"""A finished shield's steps as BDDs again, for questions about everything that can have come before."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from repairrl.runtime.strategy import Strategy
from repairrl.spec.kernel import Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd


class StepSets:
    """Sets of steps of one shield. Primed variables are the state now, and the others the state before.

    Each attribute is a pair: for an episode's first step, and for its later ones. `lawful` holds the inputs
    that the assumptions admit, after a winning state. `allowed` holds the winning choices.

    `twins` names a copy of some variables, which the arena lays out beside them, bit by bit.
    """

    def __init__(self, strategy: Strategy, twins: Mapping[str, str] | None = None) -> None:
        self._strategy, self._layout = strategy, strategy.checker.layout
        tables, twins = strategy.tables.monitor, twins or {}
        used = [(name, index) for name, index, _ in tables.levels]
        bits = [*used, *((v.name, index) for v in tables.variables for index in range(v.bits))]
        order = dict.fromkeys((each, index) for name, index in bits for each in (name, twins.get(name, name)))
        copies = [replace(v, name=twins[v.name]) for v in tables.variables if v.name in twins]
        self.arena = arena = Arena(Kernel((*tables.variables, *copies), ()), order)
        self._root = functools.cache(self._imported)
        self._inputs = self._layout.inputs.names
        self._choices = [name for name in self._layout.variables if name not in self._inputs]

        valid, region = self._all(tables.domains), self._root(strategy.filter.region)
        assumptions = [check for check in tables.checks if check.side == "assumption"]
        needed = {name for check in assumptions for name in (check.name, *check.needs)}
        assumed = [check for check in tables.checks if check.name in needed]
        kept = [check for check in tables.checks if check.side != "assumption"]
        futures = valid & self._all(
            [*(c.viable for c in assumptions), *(c.avoided for c in tables.conflicts)]
        )
        self.playable = self._root(strategy.tables.playable)
        self.keeps_first = valid & self.playable & self._all(check.first for check in kept)
        self.region = valid & self.playable & region
        self.allowed = self.keeps_first & region, self.region & self._all(check.later for check in kept)
        self.lawful = (
            self._answered(futures & self._all(check.first for check in assumed)),
            arena.unprime(self.region)
            & self._answered(futures & self._all(check.later for check in assumed)),
        )

    @functools.cached_property
    def winning(self) -> list[Bdd]:
        """The lawful first and later steps on which something is allowed."""
        pairs = zip(self.lawful, self.allowed, strict=True)
        return [lawful & self._answered(allowed) for lawful, allowed in pairs]

    def _imported(self, root: int) -> Bdd:
        tables, arena = self._strategy.tables.monitor, self.arena
        needed, pending = set(), [root]
        while pending:
            if (node := pending.pop()) > 1 and node not in needed:
                needed.add(node)
                pending += tables.nodes[3 * node - 5 : 3 * node - 3]
        made = {0: arena.false, 1: arena.true}
        for node in sorted(needed):
            level, low, high = tables.nodes[3 * node - 6 : 3 * node - 3]
            made[node] = arena.ite(arena.bit(*tables.levels[level]), made[high], made[low])
        return made[root]

    def _all(self, roots: Iterable[int]) -> Bdd:
        return self.arena.all(map(self._root, roots))

    def _answered(self, steps: Bdd) -> Bdd:
        """The inputs, with the state before, that some choice makes one of the steps."""
        return self.arena.exists(steps, self._choices, primed=True)
