"""A specification reduced to scalar variables and plain formulas: what the solver reads."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from repairrl.spec.syntax.nodes import Expr
from repairrl.variables import Owner, Variable

RuleKind = Literal["initial", "step", "state", "invariant", "justice"]


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """One conjunct of the game. Rules compare by identity, so that their BDDs are cheap to cache.

    `expr` holds only `Const`, `Var`, `Junction`, and `Unary` and `Binary` without temporal operators.

    - `initial` holds in the first state, and `justice` infinitely often.
    - `step` relates a state to the next one. No other kind has primed variables.
    - `invariant` holds in every state.
    - `state` is `G p`: Spectra asks it of the source of each step, a shield of every state.
    """

    kind: RuleKind
    expr: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """An assumption, a guarantee, or the definition of auxiliary variables, which the system must obey.

    `needs` names every auxiliary formula that this one depends on, directly or not. `defines` names the
    variables that exist only for this formula.
    """

    name: str
    side: Literal["assumption", "guarantee", "auxiliary"]
    rules: tuple[Rule, ...]
    line: int
    needs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    protected: bool = False
    priority: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    variables: tuple[Variable, ...]
    formulas: tuple[Formula, ...]

    @property
    def assumptions(self) -> tuple[Formula, ...]:
        return tuple(f for f in self.formulas if f.side == "assumption")

    @property
    def guarantees(self) -> tuple[Formula, ...]:
        return tuple(f for f in self.formulas if f.side == "guarantee")

    @property
    def auxiliaries(self) -> tuple[Formula, ...]:
        return tuple(f for f in self.formulas if f.side == "auxiliary")

    def names(self, *owners: Owner) -> tuple[str, ...]:
        """Of the variables of these owners, or else of all."""
        return tuple(v.name for v in self.variables if not owners or v.owner in owners)

    def without(self, names: Collection[str]) -> Kernel:
        """Drop these assumptions and guarantees, and the auxiliary variables that only they needed."""
        kept = {f.name: f for f in self.formulas if f.side != "auxiliary" and f.name not in names}
        wanted = kept.keys() | {name for f in kept.values() for name in f.needs}
        gone = {name for f in self.formulas if f.name not in wanted for name in f.defines}
        return Kernel(
            tuple(v for v in self.variables if v.name not in gone),
            tuple(f for f in self.formulas if f.name in wanted),
        )
