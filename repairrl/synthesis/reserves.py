"""The games of a specification with `@reserve`: an assumption that usually holds, and may fail now and then.

Level 0 is the winning region if it always holds. Level k + 1 is the part that the system can stay in while it
does, and from which a failure leads to level k. These are the resilience levels of Neider, Weinert and
Zimmermann (2018).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from repairrl.game.game import Game, shield_game
from repairrl.game.solver import Solution, solve
from repairrl.spec.kernel import Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State


class Reserves:
    """The `usual` assumptions of the kernel may fail. A reserve of None is the game without them."""

    def __init__(
        self, arena: Arena, kernel: Kernel, usual: Collection[str], actions: Sequence[State] | None
    ) -> None:
        self.arena, self._kernel, self._usual, self._actions = arena, kernel, usual, actions
        self._names = [guarantee.name for guarantee in kernel.guarantees]
        self._games: dict[tuple[bool, frozenset[str]], Game] = {}
        self._solutions: dict[tuple[int | None, frozenset[str]], Solution] = {}
        self._levels: list[Bdd] = []

    def game(self, guarantees: Collection[str], *, sure: bool) -> Game:
        if (key := (sure, frozenset(guarantees))) not in self._games:
            dropped = {*self._names} - {*guarantees} | {name for name in self._usual if sure}
            self._games[key] = shield_game(self.arena, self._kernel.without(dropped), self._actions)
        return self._games[key]

    def level(self, reserve: int) -> Bdd:
        """The states with this reserve, by the safety guarantees alone."""
        levels, sure = self._levels, self.game(self._names, sure=True)
        usual = replace(self.game(self._names, sure=False), sys_goals=(self.arena.true,))
        while len(levels) <= reserve and (len(levels) < 2 or levels[-1] != levels[-2]):
            within = levels[-1] & sure.controllable(levels[-1]) if levels else None
            levels.append(solve(usual, within=within, complete=True).region)
        return levels[min(reserve, len(levels) - 1)]

    def solution(self, reserve: int | None, guarantees: Collection[str]) -> Solution:
        """With a reserve, all the safety guarantees count."""
        if (key := (reserve, frozenset(guarantees))) not in self._solutions:
            game = self.game(guarantees, sure=reserve is None)
            gone = [variable.name for variable in self._kernel.variables if variable.name not in game.names]
            within = None if reserve is None else self.arena.exists(self.level(reserve), gone)
            self._solutions[key] = solve(game, within=within)
        return self._solutions[key]

    def wins(self, reserve: int | None, guarantees: Collection[str]) -> bool:
        return self.solution(reserve, guarantees).realizable

    def size(self, reserve: int | None) -> int:
        region = self.solution(None, self._names).region if reserve is None else self.level(reserve)
        return self.arena.count(region, self._kernel.names())

    def ladder(self, reserve: int, guarantees: Collection[str]) -> list[Bdd]:
        """Growing sets from the winning region to level 0. Within a level, the way up comes first."""
        solution = self.solution(reserve, guarantees)
        game, layers = solution.game, [solution.region]
        gone = [variable.name for variable in self._kernel.variables if variable.name not in game.names]
        sure = self.game(self._names, sure=True)
        # Where a failure would lose the game, it need not break a guarantee at once.
        levels = [
            *map(self.level, range(reserve, 0, -1)),
            self.level(0) & sure.controllable(sure.legal),
            self.level(0),
        ]
        for level in dict.fromkeys(self.arena.exists(each, gone) for each in levels):
            while (wider := layers[-1] | level & game.controllable(layers[-1])) != layers[-1]:
                layers.append(wider)
            layers += [level | layers[-1]] * (level & ~layers[-1] != self.arena.false)
        return layers
