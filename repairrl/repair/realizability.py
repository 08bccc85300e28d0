"""The oracle's side of the loop: whether a candidate can be won and, if not, how the environment wins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from repairrl.errors import ToolError
from repairrl.game.explain.vacuity import assumptions_satisfiable, forced_win
from repairrl.game.game import rules, shield_game, spectra_game
from repairrl.game.oracle import EmbeddedOracle, Oracle
from repairrl.game.solver import Solution, solve
from repairrl.spec import Specification
from repairrl.spec.kernel import Formula, Kernel
from repairrl.symbolic.arena import Arena
from repairrl.symbolic.bdd import Bdd
from repairrl.variables import State

Reading = Literal["shield", "forced", "check"]
"""The shield's game; the same, where the system may doom the assumptions; and Spectra's game."""

Standing = Literal["won", "shield", "forced", "check", "vacuous"]
"""Won, or the reading in which it is lost, or won only over assumptions that fail or that nothing meets."""

Meaning = tuple[Bdd, Bdd, frozenset[Bdd]]

_WORK_PER_GAME = 50


@dataclass(frozen=True, slots=True)
class _Solved:
    reading: Reading
    assumptions: frozenset[Formula]
    guarantees: frozenset[Formula]

    def is_comparable(self, other: _Solved) -> bool:
        """Whether the two games differ in their guarantees alone."""
        return self.reading == other.reading and self.assumptions == other.assumptions


class Realizability:
    """Solves versions of one specification in one arena, and remembers the answers.

    `work` grows with each game solved: by a fixed amount, and by one for each of its formulas and bits.
    """

    def __init__(
        self, original: Specification, actions: Sequence[State] | None, oracle: Oracle | None
    ) -> None:
        self.original = original
        self.actions = actions
        self.work = 0
        self.arena = Arena(original.kernel)
        self.external = None if isinstance(oracle, EmbeddedOracle) else oracle
        self._solutions: dict[_Solved, Solution] = {}
        self._confirmed: set[_Solved] = set()
        self._vacuous: dict[_Solved, bool] = {}

    def solution(self, kernel: Kernel, reading: Reading) -> Solution:
        key = _key(kernel, reading)
        if key not in self._solutions:
            if reading == "check":
                game = spectra_game(self.arena, kernel)
            else:
                game = shield_game(self.arena, kernel, self.actions, forced=reading == "forced")
            # More guarantees can only shrink the region, so each subset solved before gives a warm start.
            fewer = [
                s.region
                for k, s in self._solutions.items()
                if k.is_comparable(key) and k.guarantees <= key.guarantees
            ]
            self._solutions[key] = solve(game, within=self.arena.all(fewer))
            self.work += _WORK_PER_GAME + len(kernel.formulas) + sum(v.bits for v in kernel.variables)
        return self._solutions[key]

    def wins(self, kernel: Kernel, reading: Reading) -> bool:
        """Fewer guarantees are no harder to keep, so an earlier answer often settles it."""
        key = _key(kernel, reading)
        for known, solution in self._solutions.items():
            if known.is_comparable(key):
                if solution.realizable and key.guarantees <= known.guarantees:
                    return True
                if not solution.realizable and key.guarantees >= known.guarantees:
                    return False
        return self.solution(kernel, reading).realizable

    def verdict(self, spec: Specification, *, thorough: bool = True) -> Standing:
        """Whether this is fit to be a repair. Unless `thorough`, only the shield's game counts."""
        kernel = spec.kernel
        honest = self.wins(kernel, "shield")
        if not honest and not self._original_forces_safety:
            return "shield"
        if not honest and not self.wins(kernel, "forced"):
            return "forced"
        if not thorough:
            return "won"
        if not self._passes_check(spec):
            return "check"
        if not assumptions_satisfiable(self.arena, kernel):
            return "vacuous"
        if honest and self._blocks_justice(kernel) and not self._original_forces_anything:
            return "vacuous"
        return "won"

    def winning(self, kernel: Kernel) -> Solution:
        """The game that this specification's shield plays."""
        honest = self.solution(kernel, "shield")
        return honest if honest.realizable else self.solution(kernel, "forced")

    def meaning(self, spec: Specification, name: str) -> Meaning:
        """Equal for two forms of a constraint that say the same. A deleted one says nothing."""
        arena = self.arena
        arena.declare(spec.variables)
        formulas = [formula for formula in spec.kernel.formulas if formula.name == name]
        declared = [variable.name for variable in self.original.variables]
        domains = arena.domain(declared) & arena.domain(declared, True)
        goals = {goal & domains for goal in rules(arena, formulas, "justice")}
        return (
            domains & arena.all(rules(arena, formulas, "initial")),
            domains & arena.all(rules(arena, formulas, "step", "state", "invariant")),
            frozenset(goals - {domains}),
        )

    def _passes_check(self, spec: Specification) -> bool:
        embedded = self.wins(spec.kernel, "check")
        key = _key(spec.kernel, "check")
        if self.external is None or key in self._confirmed:
            return embedded
        self._confirmed.add(key)
        if self.external.realizable(spec) != embedded:
            raise ToolError(
                f"The {self.external.name} oracle and the embedded solver disagree on a candidate repair. "
                f"Compare them with `repairrl check --cross-check` on this text:\n{spec.text}"
            )
        return embedded

    def _blocks_justice(self, kernel: Kernel) -> bool:
        key = _key(kernel, "shield")
        if key not in self._vacuous:
            solution = self.solution(kernel, "shield")
            self._vacuous[key] = forced_win(self.arena, kernel, self.actions, solution=solution) is not None
        return self._vacuous[key]

    @cached_property
    def _original_forces_safety(self) -> bool:
        kernel = self.original.kernel
        return not self.wins(kernel, "shield") and self.wins(kernel, "forced")

    @cached_property
    def _original_forces_anything(self) -> bool:
        return self._blocks_justice(self.original.kernel)


def _key(kernel: Kernel, reading: Reading) -> _Solved:
    return _Solved(reading, frozenset(kernel.assumptions), frozenset(kernel.guarantees))
