"""A counter-strategy as one negative example: what its assumption-breaking steps have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from repairrl.game.explain.counter import counter_strategy
from repairrl.game.game import Game, needed, rules
from repairrl.game.reach import Graph
from repairrl.repair.edits.sites import Reader, Site
from repairrl.spec.evaluate import past_variable
from repairrl.spec.syntax.nodes import Expr, Op, Unary, Var
from repairrl.spec.syntax.tree import is_past, mapped, primed
from repairrl.symbolic.bdd import Bdd


@dataclass(frozen=True, slots=True, eq=False)
class StrategySteps:
    """All the steps at which a counter-strategy, in any of its plays, makes `site` false.

    An edit that excuses them all leaves the environment that strategy. A single play would not prove as much,
    since the system might avoid it.
    """

    site: Site
    reader: Reader
    game: Game
    steps: Bdd
    passing = False

    def satisfies(self, expr: Expr) -> bool:
        compiled = _compile(self.reader, self.game, expr)
        return (
            self.steps & ~(self.game.arena.false if compiled is None else compiled) == self.game.arena.false
        )


def strategy_steps(reader: Reader, game: Game, sites: Iterable[Site]) -> list[StrategySteps] | None:
    """The example for a lost game, or None if some site cannot be read on its states."""
    formulas = {}
    for site in sites:
        formula = (
            None if site.binders or site.kind in ("goal", "opaque") else _compile(reader, game, site.formula)
        )
        if formula is None:
            return None
        formulas[site] = formula

    arena, strategy = game.arena, counter_strategy(game)
    helpers = needed(game.kernel, game.kernel.assumptions)
    moves = strategy.moves() & arena.domain(game.names)
    starts = strategy.initial & arena.all(rules(arena, helpers, "initial")) & arena.domain(game.names)
    states = starts | Graph(arena, game.names, rules(arena, helpers, "step")).successors(moves)
    visited = {"initial": starts, "state": states, "step": moves}
    return [
        StrategySteps(site, reader, game, visited[site.kind] & ~holds) for site, holds in formulas.items()
    ]


def _compile(reader: Reader, game: Game, expr: Expr) -> Bdd | None:
    """None if the expression reads a part of the past that this game does not record."""

    def plain(node: Expr) -> Expr:
        if is_past(node):
            if (name := past_variable(node)) not in game.names:
                raise KeyError(name)
            return Var(name)
        return (
            primed(plain(node.operand))
            if isinstance(node, Unary) and node.op is Op.NEXT
            else mapped(node, plain)
        )

    try:
        return game.arena.compile(plain(reader.expand(expr)))
    except KeyError:
        return None
