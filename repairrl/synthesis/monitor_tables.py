"""The monitor's diagrams: each formula's rules, and the states from which it can no longer be met."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repairrl.game.explain.cores import minimal_subset
from repairrl.game.game import needed, rules
from repairrl.game.reach import Graph
from repairrl.runtime.tables import Check, Conflict, MonitorData, Root
from repairrl.spec.kernel import Formula, Kernel
from repairrl.spec.syntax.nodes import Var
from repairrl.spec.syntax.tree import walk
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd

# Past this many sets of conflicting assumptions, the remaining states blame a set that may not be minimal.
_MOST_CONFLICTS = 32


@dataclass(frozen=True, slots=True)
class _Diagrams:
    """One formula's `Check`. Only `later` has primed variables."""

    first: Bdd
    later: Bdd
    viable: Bdd
    lost: Bdd


class Lookahead:
    """Works out which states doom which formulas, and exports that for the runtime."""

    def __init__(self, arena: Arena, kernel: Kernel) -> None:
        arena.declare(kernel.variables)
        self._arena, self._kernel = arena, kernel
        self._names = tuple(variable.name for variable in kernel.variables)
        self._reads = {formula.name: reads(formula) for formula in kernel.formulas}
        self._diagrams = {formula.name: self._compile(formula) for formula in kernel.formulas}
        self._together: dict[tuple[Formula, ...], Bdd] = {}

    def viable(self, formula: Formula) -> Bdd:
        """The states from which the formula can go on being met, given that they meet its invariants."""
        return self._diagrams[formula.name].viable

    def later(self, formula: Formula) -> Bdd:
        """What the formula asks of a step: its step rules, and its invariants of the next state."""
        return self._diagrams[formula.name].later

    def _scope(self, formulas: Iterable[Formula]) -> tuple[str, ...]:
        """The variables of these formulas. Leaving out the rest keeps their domains out of the diagrams."""
        read = {name for formula in formulas for names in self._reads[formula.name] for name in names}
        return tuple(name for name in self._names if name in read)

    def _graph(self, formulas: Sequence[Formula]) -> tuple[Graph, Bdd]:
        """The steps and the states that these formulas allow."""
        formulas = [*formulas, *needed(self._kernel, formulas)]
        names = self._scope(formulas)
        states = self._arena.all(
            [self._arena.domain(names), *rules(self._arena, formulas, "invariant", "state")]
        )
        return Graph(self._arena, names, rules(self._arena, formulas, "step")), states

    def _compile(self, formula: Formula) -> _Diagrams:
        arena = self._arena
        always = arena.all(rules(arena, [formula], "invariant", "state"))
        first = arena.all([always, *rules(arena, [formula], "initial")])
        later = arena.all([arena.prime(always), *rules(arena, [formula], "step")])
        looks_ahead = formula.needs or any(rule.kind in ("step", "justice") for rule in formula.rules)
        if looks_ahead and formula.side != "auxiliary":
            graph, states = self._graph([formula])
            viable = graph.fair_states(rules(arena, [formula], "justice"), states)
            if viable != states:
                return _Diagrams(first, later, viable, self._lost(formula, viable))
        return _Diagrams(first, later, arena.true, arena.false)

    def _lost(self, formula: Formula, viable: Bdd) -> Bdd:
        """The states, such as a pattern's sink, whose auxiliary variables remember a failure for ever."""
        helpers = needed(self._kernel, [formula])
        names = self._scope([formula, *helpers])
        steps = rules(self._arena, [formula, *helpers] if formula.defines else helpers, "step")
        return self._arena.domain(names) & ~Graph(self._arena, names, steps).leading_to(viable)

    def _go_on(self, assumptions: Sequence[Formula]) -> Bdd:
        """The states from which these assumptions' safety can be kept together, and each one's justice."""
        key = tuple(assumptions)
        if key not in self._together:
            graph, states = self._graph(assumptions)
            self._together[key] = graph.fair_states((), self._arena.all([states, *map(self.viable, key)]))
        return self._together[key]

    def _conflicts(self) -> list[tuple[list[Formula], Bdd]]:
        """Sets of assumptions, each with the states that doom it and none of its subsets."""
        arena, assumptions = self._arena, self._kernel.assumptions
        names = self._scope([*assumptions, *needed(self._kernel, assumptions)])
        unexplained = arena.domain(names) & ~self._go_on(assumptions)
        for formula in assumptions:
            unexplained &= self.viable(formula) & arena.all(rules(arena, [formula], "invariant", "state"))
        conflicts: list[tuple[list[Formula], Bdd]] = []
        while unexplained != arena.false and len(conflicts) < _MOST_CONFLICTS:
            members = self._doomed_by(arena.cube(arena.pick(unexplained, names)))
            subsets = ([other for other in members if other is not member] for member in members)
            blamed = arena.all(map(self._go_on, subsets)) & ~self._go_on(members)
            conflicts.append((members, blamed))
            unexplained &= ~blamed
        return conflicts if unexplained == arena.false else [*conflicts, (list(assumptions), unexplained)]

    def _doomed_by(self, state: Bdd) -> list[Formula]:
        return minimal_subset(
            self._kernel.assumptions, lambda some: state & self._go_on(some) == self._arena.false
        )

    def export(self, sets: Iterable[Bdd] = ()) -> tuple[MonitorData, dict[Bdd, Root]]:
        """The monitor's tables, with these further sets of states among their nodes, and each set's root."""
        arena = self._arena
        conflicts = [(members, ~blamed) for members, blamed in self._conflicts()]
        domains = [arena.domain([name]) for name in self._names]
        own = (part for d in self._diagrams.values() for part in (d.first, d.viable, d.lost))
        states = list(dict.fromkeys([*sets, *domains, *own, *(avoided for _, avoided in conflicts)]))
        # The runtime reads primed bits as "now", so that a step's rules and the sets of states intersect.
        bits, nodes, roots = arena.export(
            [*map(arena.prime, states), *(d.later for d in self._diagrams.values())]
        )
        root = dict(zip(states, roots, strict=False))
        used = sorted({level for level, _, _ in nodes})
        renumbered = {level: index for index, level in enumerate(used)}
        tables = MonitorData(
            variables=self._kernel.variables,
            levels=tuple(bits[level] for level in used),
            nodes=tuple(number for level, low, high in nodes for number in (renumbered[level], low, high)),
            domains=tuple(root[domain] for domain in domains),
            checks=tuple(
                self._check(formula, later, root)
                for formula, later in zip(self._kernel.formulas, roots[len(states) :], strict=True)
            ),
            conflicts=tuple(Conflict(tuple(f.name for f in members), root[b]) for members, b in conflicts),
        )
        return tables, root

    def _check(self, formula: Formula, later: Root, root: dict[Bdd, Root]) -> Check:
        diagrams = self._diagrams[formula.name]
        now, following = self._reads[formula.name]
        return Check(
            name=formula.name,
            side=formula.side,
            protected=formula.protected,
            priority=formula.priority,
            first=root[diagrams.first],
            later=later,
            viable=root[diagrams.viable],
            lost=root[diagrams.lost],
            needs=formula.needs,
            reads=tuple(name for name in self._names if name in now),
            reads_next=tuple(name for name in self._names if name in following),
        )


def reads(formula: Formula) -> tuple[set[str], set[str]]:
    """The variables that the formula reads now, and in the next step."""
    found = [node for rule in formula.rules for node in walk(rule.expr) if isinstance(node, Var)]
    return {var.name for var in found if not var.primed}, {var.name for var in found if var.primed}
