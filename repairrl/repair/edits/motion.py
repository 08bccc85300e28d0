"""The assumptions that say what actions do, and what they would say of another action.

A slip, a delay and a lost command are all of one form: the world acts as if another action had been chosen.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from repairrl.errors import InputError
from repairrl.repair.edits.formulas import constant, is_true, join, negate, reference
from repairrl.repair.edits.sites import Site, SiteReader
from repairrl.spec.evaluate import evaluate
from repairrl.spec.syntax.nodes import Binary, Const, Expr, Junction, Op, Quantified, Unary, Var
from repairrl.spec.syntax.tree import FALSE, TRUE, children, is_past, mapped, walk
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State, Variable

_MOST_ACTIONS = 32


@dataclass(frozen=True, eq=False)
class Motion:
    """`sites` tie the next values of the inputs in `moved` to the outputs, whose values are `actions`.

    `effects[a][i]` is what `sites[i]` says when action number `a` is chosen.
    """

    reader: SiteReader
    sites: tuple[Site, ...]
    moved: tuple[Variable, ...]
    actions: tuple[State, ...]
    effects: tuple[tuple[Expr, ...], ...]
    _compiled: dict[int, Bdd] = field(default_factory=dict)

    @cached_property
    def outcomes(self) -> list[Expr]:
        """What each action does."""
        return [_joined(Op.AND, effect) for effect in self.effects]

    @cached_property
    def standstill(self) -> Expr:
        names = [reference(variable.name) for variable in self.moved]
        return join(Op.AND, [Binary(Op.EQ, Unary(Op.NEXT, name), name) for name in names])

    @cached_property
    def choices(self) -> list[Expr]:
        """For each action, the formula that says that it is chosen."""

        def has(name: str, value: bool | int | float | str) -> Expr:
            if isinstance(value, bool):
                return reference(name) if value else negate(reference(name))
            return Binary(Op.EQ, reference(name), constant(value))

        return [join(Op.AND, itertools.starmap(has, action.items())) for action in self.actions]

    def governed(self, site: Site) -> set[int]:
        """The actions of which this site says anything."""
        at = self.sites.index(site)
        return {action for action, effect in enumerate(self.effects) if not is_true(effect[at])}

    def opposites(self, arena: Arena) -> set[tuple[int, int]]:
        """The pairs of actions of which the second undoes the first, in most states."""
        names = [variable.name for variable in self.moved]
        expanded = [self.reader.expand(outcome) for outcome in self.outcomes]
        if any(is_past(node) for outcome in expanded for node in walk(outcome)):
            return set()
        others = [name for name in arena.variables if name not in names]

        def relation(expr: Expr) -> Bdd:
            return arena.exists(arena.exists(arena.compile(expr), others), others, True)

        moving = ~arena.all(arena.compile(Binary(Op.EQ, Var(name, True), Var(name))) for name in names)
        there = [relation(outcome) & moving for outcome in expanded]
        back = [relation(_reversed(outcome)) for outcome in expanded]
        half = math.prod(len(variable.values) for variable in self.moved) / 2
        pairs = itertools.permutations(range(len(expanded)), 2)
        return {(a, b) for a, b in pairs if arena.count(there[a] & back[b], names) >= half}

    def latitude(self, arena: Arena, outcomes: Iterable[Expr], usual: Iterable[Expr], state: State) -> int:
        """How many next values these outcomes allow in a state, beyond the usual ones."""

        def allowed(outcome: Expr) -> Bdd:
            if id(outcome) not in self._compiled:
                expanded = self.reader.expand(outcome)
                unknown = any(map(is_past, walk(expanded)))
                self._compiled[id(outcome)] = arena.false if unknown else arena.compile(expanded)
            return self._compiled[id(outcome)]

        added = arena.any(map(allowed, outcomes)) & ~arena.any(map(allowed, usual))
        known = {name: value for name, value in state.items() if name in arena.variables}
        return arena.count(
            arena.restrict(added, known), (), primed=[variable.name for variable in self.moved]
        )


def motions(reader: SiteReader, failing: Collection[Site], actions: Sequence[State] | None) -> list[Motion]:
    """The groups of assumptions about actions in which one of these sites lies.

    Two sites are in one group if they read the same output, or the next value of the same input.
    """
    variables = {variable.name: variable for variable in reader.spec.variables}
    settable = actions[0].keys() if actions else {name for name, v in variables.items() if v.owner == "sys"}

    def ties(site: Site) -> set[str]:
        if site.kind != "step" or site.binders:
            return set()
        read = reader.variables(site.formula)
        outputs = {v.name for v in read if v.name in settable and variables[v.name].kind != "real"}
        return outputs and outputs | {v.name for v in read if v.primed}

    pending = [site for site in failing if ties(site)]
    sites = [site for a in reader.spec.assumptions for site in reader.sites(a.name)] if pending else []
    tied, found = {site: ties(site) for site in sites}, []
    while pending:
        names: set[str] = set()
        wider = tied[pending[0]]
        while wider != names:
            names, wider = wider, wider.union(*(own for own in tied.values() if own & wider))
        group = tuple(site for site in sites if tied[site] & names)
        pending = [site for site in pending if site not in group]
        outputs = [v for name, v in variables.items() if name in names and name in settable]
        moved = tuple(v for name, v in variables.items() if name in names and name not in settable)
        if moved and (motion := _motion(reader, group, moved, _actions(outputs, actions))):
            found.append(motion)
    return found


def _actions(outputs: Sequence[Variable], actions: Sequence[State] | None) -> list[State]:
    names = [variable.name for variable in outputs]
    rows: Iterable[tuple[bool | int | float | str, ...]] = itertools.product(*(v.values for v in outputs))
    if actions:
        rows = dict.fromkeys(tuple(action[name] for name in names) for action in actions)
    return [dict(zip(names, row, strict=True)) for row in itertools.islice(rows, _MOST_ACTIONS + 1)]


def _motion(
    reader: SiteReader, sites: tuple[Site, ...], moved: tuple[Variable, ...], actions: Sequence[State]
) -> Motion | None:
    if not 1 < len(actions) <= _MOST_ACTIONS:
        return None
    try:
        effects = tuple(tuple(_given(reader, site.formula, action) for site in sites) for action in actions)
    except InputError:  # The outputs are read in a way that cannot be written out for one action.
        return None
    return Motion(reader, sites, moved, tuple(actions), effects)


def _given(reader: SiteReader, expr: Expr, action: Mapping[str, bool | int | float | str]) -> Expr:
    """The formula in the user's words, with the action's values in place of the outputs."""
    read = reader.variables(expr)
    if is_past(expr) or not any(variable.name in action for variable in read):
        return expr
    expanded = reader.expand(expr) if all(variable.name in action for variable in read) else None
    if expanded is not None and not any(map(is_past, walk(expanded))):
        value = evaluate(expanded, [action], 0)
        return Const(value) if isinstance(value, bool) else constant(value)
    if (body := reader.spec.unfold(expr)) is not None:
        return _given(reader, body, action)
    if isinstance(expr, Quantified) or not children(expr):
        raise InputError("The outputs are out of reach.")
    return _simplified(mapped(expr, lambda child: _given(reader, child, action)))


def _simplified(expr: Expr) -> Expr:
    match expr:
        case Junction(op, parts):
            return _joined(op, parts)
        case Unary(Op.NOT, Const(value)):
            return Const(not value)
        case Unary(Op.NOT, operand):
            return negate(operand)
        case Binary(Op.IMPLIES, Const(value), right):
            return right if value else TRUE
        case Binary(Op.IMPLIES, left, Const(value)):
            return TRUE if value else negate(left)
        case Binary(Op.ADD | Op.SUB, left, Const(0)):
            return left
        case Binary(Op.ADD, left, Unary(Op.NEGATE, right)):
            return Binary(Op.SUB, left, right)
    return expr


def _joined(op: Op, parts: Iterable[Expr]) -> Expr:
    neutral, decisive = (TRUE, FALSE) if op is Op.AND else (FALSE, TRUE)
    kept = [part for part in dict.fromkeys(parts) if part != neutral]
    return decisive if decisive in kept else join(op, kept) if kept else neutral


def _reversed(expr: Expr) -> Expr:
    return replace(expr, primed=not expr.primed) if isinstance(expr, Var) else mapped(expr, _reversed)
