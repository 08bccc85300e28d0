"""Where each assumption failed and where it held, over the violations and the ordinary steps together."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, reduce
from operator import or_

from repairrl.game.game import rules
from repairrl.game.reach import Graph
from repairrl.repair.edits.conditions import Condition
from repairrl.repair.edits.sites import Bindings, FailedInstance, Site, SiteReader
from repairrl.repair.evidence import Evidence
from repairrl.repair.learning.causes import Sample
from repairrl.repair.learning.steps import Rows, StepInContext, StepTable, rows_of
from repairrl.repair.problem import RepairProblem
from repairrl.spec.evaluate import past_variable
from repairrl.spec.syntax.nodes import Binder, Constraint, Expr, Op, Unary, Var
from repairrl.spec.syntax.tree import is_past, mapped, primed
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State


class Observations:
    """The rows of a quantified site are those of the table, once for each of its instances that failed.

    An ordinary step that the specification in force refuses is left out: it was a wrong reading,
    or was given up by a rollback. A violation that is to be admitted comes from the evidence.
    """

    def __init__(self, problem: RepairProblem) -> None:
        reader, evidence, experience, current = (
            problem.reader,
            problem.evidence,
            problem.experience,
            problem.current,
        )
        self.reader, self._arena = reader, problem.realizability.arena
        rows = rows_of(experience) if experience else []
        self._ordinary = (1 << len(rows)) - 1
        self._latest = len(experience.periods) if experience else 0
        self._given: dict[tuple[Site, Bindings], dict[int, FailedInstance]] = {}
        self._add_violations(rows, evidence)
        self.table = StepTable(rows)
        self._valid = self.table.everything
        self._failed: dict[Site, dict[Bindings, Rows]] = {}
        for (site, bindings), failures in self._given.items():
            self._failed.setdefault(site, {})[bindings] = sum(1 << row for row in failures)
        found = list(self._failures_of(reader, self._ordinary, reader.spec.assumptions))
        if found and current is not None:
            suspects = reduce(or_, (failed for _, _, failed in found))
            for _, _, refused in self._failures_of(SiteReader(current), suspects, current.assumptions):
                self._valid &= ~refused
        for site, bindings, failed in found:
            if failed := failed & self._valid:
                own = self._failed.setdefault(site, {})
                own[bindings] = own.get(bindings, 0) | failed

    @property
    def failing(self) -> list[Site]:
        return list(self._failed)

    @cached_property
    def entailment(self) -> Entailment:
        """It trusts no guarantee that ordinary steps break, as they do once a repair has weakened it.

        A breach at a violation says nothing: no shield promised anything there.
        """
        broken = self._failures_of(self.reader, self._valid & self._ordinary, self.reader.spec.guarantees)
        sites = [*self.failing, *(site for site, _, _ in broken)]
        return Entailment(self.reader, self._arena, {site.constraint.name for site in sites})

    def holds(self, site: Site, expr: Expr) -> Rows:
        """The site's rows at which the expression is true."""
        return self._stacked(
            [self.table.truth(self.reader.expand(expr, b))[0] for b in self._instances(site)]
        )

    def at(self, site: Site, rows: Rows) -> Rows:
        """These rows of the table, as the site's."""
        return self._stacked([rows] * len(self._instances(site)))

    def sample(self, sites: Sequence[Site]) -> Sample:
        """The failures of one site, or of several that are not quantified."""
        site = sites[0]
        failed = reduce(or_, (self._stacked(list(self._failed.get(s, {}).values())) for s in sites))
        chances = reduce(
            or_, (self._stacked([self._chances(s, b) for b in self._instances(s)]) for s in sites)
        )
        periods = (self.at(site, self.table.since(period)) for period in range(self._latest, -1, -1))
        recent = next(rows for rows in periods if not failed & ~rows)
        return Sample(failed, chances | failed, recent, [self.at(site, plane) for plane in self.table.planes])

    def failure(self, site: Site, position: int) -> FailedInstance:
        """One of the site's rows."""
        instance, number = divmod(position, len(self.table.rows))
        bindings, row = self._instances(site)[instance], self.table.rows[number]
        states = [state for state in (row.before, row.now, row.after) if state is not None]
        given = self._given.get((site, bindings), {}).get(number)
        return given or FailedInstance(self.reader, site, bindings, states, int(row.before is not None))

    def extremes(self, site: Site, term: Expr, rows: Rows) -> list[int]:
        """The least and the greatest value of a variable at these rows of the site."""
        size, everything = len(self.table.rows), self.table.everything
        seen = [
            value
            for number, bindings in enumerate(self._instances(site))
            for variable in self.reader.variables(term, bindings=bindings)
            for value in self.table.values(variable, rows >> number * size & everything)
        ]
        return sorted({min(seen), max(seen)}) if seen else []

    def _instances(self, site: Site) -> list[Bindings]:
        return list(self._failed[site]) if site.binders else [()]

    def _stacked(self, parts: Sequence[Rows]) -> Rows:
        return sum(rows << number * len(self.table.rows) for number, rows in enumerate(parts))

    def _chances(self, site: Site, bindings: Bindings) -> Rows:
        """The steps that put the site to the test: the environment could have broken it there."""
        if site.kind == "opaque":
            return 0
        formula = self.reader.expand(site.formula, bindings)
        true, false = self.table.truth(formula)
        idle = self.table.truth(formula, self.reader.chosen(site, bindings))[0]
        return (true | false) & ~idle & self._valid & (self.table.first if site.kind == "initial" else -1)

    def _failures_of(
        self, reader: SiteReader, among: Rows, constraints: Sequence[Constraint]
    ) -> Iterator[tuple[Site, Bindings, Rows]]:
        for constraint in constraints if among else ():
            for site in reader.sites(constraint.name):
                rows = among & self.table.first if site.kind == "initial" else among
                for bindings in reader.instances(site.binders) if site.kind not in ("goal", "opaque") else ():
                    if failed := rows & self.table.truth(reader.expand(site.formula, bindings))[1]:
                        yield site, bindings, failed

    def _add_violations(self, rows: list[StepInContext], evidence: Evidence) -> None:
        """Each failure in the evidence gets a row, which counts unless the summary has that step too."""
        declared = [variable for variable in self.reader.spec.variables if variable.owner != "aux"]
        names, inputs = [v.name for v in declared], [v.name for v in declared if v.owner == "env"]
        keys: dict[int, tuple[Hashable, Hashable]] = {id(None): (None, None)}

        def step(source: State | None, target: State | None) -> Hashable:
            for state in (source, target):
                if state is not None and id(state) not in keys:
                    keys[id(state)] = tuple(map(state.get, names)), tuple(map(state.get, inputs))
            return keys[id(source)][0], keys[id(target)][1]

        known = [window for window in evidence.windows if window not in evidence.fresh]
        steps = {step(row.now, row.after) for row in rows} if known else set()
        arrivals = {step(row.before, row.now) for row in rows} if known else set()
        for window in evidence.windows:
            numbers: dict[tuple[int, int], int] = {}
            for failure in evidence.failures(window):
                states, t = failure.states, failure.t
                if (id(states), t) not in numbers:
                    before, after = (
                        states[t - 1] if t else None,
                        states[t + 1] if t + 1 < len(states) else None,
                    )
                    again = step(states[t], after) in steps if after else step(before, states[t]) in arrivals
                    first = t == 0 and window.step < len(window.states)
                    count = int(not again or window in evidence.fresh)
                    numbers[id(states), t] = len(rows)
                    rows.append(StepInContext(before, states[t], after, first, count, self._latest))
                self._given.setdefault((failure.site, failure.bindings), {})[numbers[id(states), t]] = failure


class Entailment:
    """Finds the conditions that are bound to hold at a failure, given the formulas that are not `failing`.

    Such a condition fits the data and tells nothing. As an exception it would delete the formula in disguise:
    "unless there was no methane", where the guarantees let the pump run only then.
    """

    def __init__(self, reader: SiteReader, arena: Arena, failing: Collection[str]) -> None:
        kernel = reader.spec.kernel
        trusted = [formula for formula in kernel.formulas if formula.name not in failing]
        world = [formula for formula in trusted if formula.side != "guarantee"]
        self._reader, self._arena = reader, arena
        self._names = [variable.name for variable in kernel.variables]
        self._states = arena.all([arena.domain(self._names), *rules(arena, trusted, "state", "invariant")])
        self._world_steps, self._steps = rules(arena, world, "step"), rules(arena, trusted, "step")
        self._around: dict[tuple[Site, Op | None], Bdd] = {}
        self._compiled: dict[int, Bdd] = {}

    def holds(self, site: Site, clauses: Collection[Collection[Condition]]) -> bool:
        """Whether all the conditions of some clause are bound to hold. They must be about the same step."""
        arena, times = self._arena, {condition.time for clause in clauses for condition in clause}
        if site.binders or site.kind == "initial" or len(times) > 1:
            return False
        states = self._states_at(site, *times)
        return (
            states != arena.false
            and states & ~arena.any(arena.all(map(self._about, c)) for c in clauses) == arena.false
        )

    def _about(self, condition: Condition) -> Bdd:
        if id(condition.about) not in self._compiled:
            about = None if condition.about is None else self._compile(condition.about)
            self._compiled[id(condition.about)] = self._arena.false if about is None else about
        return self._compiled[id(condition.about)]

    def is_valid(self, formula: Expr, binders: Sequence[Binder]) -> bool:
        """Whether the formula's first instance holds at every step, whatever the values."""
        arena, expanded = self._arena, self._reader.expand(formula, next(self._reader.instances(binders)))
        holds = compiled(arena, expanded, self._names)
        return (
            holds is not None
            and arena.domain(self._names) & arena.domain(self._names, True) & ~holds == arena.false
        )

    def _states_at(self, site: Site, time: Op | None) -> Bdd:
        """The states at, after or before a failure."""
        if (site, time) not in self._around:
            arena, formula = self._arena, self._compile(site.formula)
            failing = Graph(
                arena, self._names, [*self._world_steps, arena.false if formula is None else ~formula]
            )
            if time is Op.PREV:
                states = Graph(arena, self._names, self._steps).predecessors(self._states_at(site, None))
            else:
                states = (failing.predecessors if time is None else failing.successors)(self._states)
            self._around[site, time] = states & self._states
        return self._around[site, time]

    def _compile(self, expr: Expr) -> Bdd | None:
        return compiled(self._arena, self._reader.expand(expr), self._names)


def compiled(arena: Arena, expanded: Expr, names: Collection[str]) -> Bdd | None:
    """None if the formula reads a part of the past that none of these variables records."""

    def plain(node: Expr) -> Expr:
        if is_past(node):
            if (name := past_variable(node)) not in names:
                raise KeyError(name)
            return Var(name)
        if isinstance(node, Unary) and node.op is Op.NEXT:
            return primed(plain(node.operand))
        return mapped(node, plain)

    try:
        return arena.compile(plain(expanded))
    except KeyError:
        return None
