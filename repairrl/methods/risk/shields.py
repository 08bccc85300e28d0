"""From a specification, a model and a bound on risk to a shield, and from such a shield back to its odds."""

from __future__ import annotations

import logging
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from repairrl.errors import InputError
from repairrl.methods.grid.filter import LEAST_BAD, WINNING
from repairrl.methods.grid.shields import (
    check_assumptions,
    compact,
    exported,
    transitions_of,
    with_unbreakable,
)
from repairrl.methods.risk.counts import odds_of
from repairrl.methods.risk.filter import RiskData, out_of_reach, rounded_up
from repairrl.methods.risk.odds import Odds
from repairrl.methods.risk.solver import LeastRisks, check_horizon, least_risks
from repairrl.models.model import Model, ModelView
from repairrl.models.objectives import Objectives, objectives
from repairrl.models.transitions import Floats, Outcomes, StateSpace
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.shields import with_solution
from repairrl.variables import State

logger = logging.getLogger(__name__)

CONFIDENCE = 0.99


@dataclass(frozen=True)
class Promise:
    """With this confidence, no episode has a chance above `risk` of a breach within `horizon` steps."""

    risk: float
    horizon: int | None
    confidence: float

    @classmethod
    def checked(cls, model: object, risk: Any, horizon: Any, confidence: Any) -> Promise:
        if model is None:
            raise InputError(
                "A bound on risk needs the odds: pass model= too. A saved shield keeps the risk, horizon and "
                "confidence that it was solved for, and takes none of them."
            )
        if risk is None:
            raise InputError("horizon and confidence belong to a bound on risk: pass risk= too.")
        if isinstance(risk, bool) or not isinstance(risk, Real) or not 0 <= float(risk) <= 1:
            raise InputError(f"risk is a probability from 0 to 1, such as 0.05, not {risk!r}.")
        if horizon is not None and (
            isinstance(horizon, bool) or not isinstance(horizon, Integral) or horizon < 1
        ):
            raise InputError(
                f"horizon must be a whole number of steps from 1, or None for ever, not {horizon!r}."
            )
        confidence = CONFIDENCE if confidence is None else confidence
        if not isinstance(confidence, Real) or not 0.5 <= float(confidence) < 1:
            raise InputError(f"confidence must be from 0.5 to below 1, such as 0.99, not {confidence!r}.")
        return cls(
            float(str(risk)) if isinstance(risk, np.floating) else float(risk),
            None if horizon is None else int(horizon),
            float(confidence),
        )

    @classmethod
    def of(cls, shield: Shield) -> Promise:
        risk: RiskData = shield.tables.solution
        return cls(risk.bound, risk.horizon, risk.confidence)


@dataclass(frozen=True, eq=False)
class RiskProblem:
    """A specification's safety guarantees on some odds. It is solved when first asked."""

    specification: Specification
    odds: Odds
    promise: Promise

    @cached_property
    def objectives(self) -> Objectives:
        return objectives(self.specification.kernel, self.odds.space, self.odds.actions)

    @cached_property
    def solved(self) -> LeastRisks:
        logger.info("bounding the risks of %d cells", self.odds.space.size)
        return least_risks(self.odds, self.objectives.safe, self.promise.horizon)

    @cached_property
    def _move_risks(self) -> Floats:
        solved = self.solved
        risks = np.where(solved.usable & ~solved.breached, np.minimum(solved.after, 1), np.inf)
        cells = np.flatnonzero(~solved.breached)
        risks[solved.safest[-1, cells], cells] = solved.least[-1, cells]
        return risks

    def start_risk(self) -> tuple[float, State | None]:
        """The least risk of the worst start, and that start. With no stated start, the best cell's."""
        starts = self.objectives.starts
        risks = np.minimum(self._move_risks.min(axis=0, where=self.objectives.first, initial=np.inf), 1)
        if starts is None:
            return float(risks.min()), None
        worst = int(np.where(starts, risks, -1).argmax())
        return float(risks[worst]), self.odds.space.state(worst)

    def guessed(self) -> RiskProblem:
        """The same problem, as if the best guesses at the odds were exact."""
        return replace(self, odds=replace(self.odds, limits=None, chosen=False).taken(self.odds.weight > 0))

    def shield(self, basis: str, widening: str = "", steps: int = 0) -> Shield:
        odds, solved, promise = self.odds, self.solved, self.promise
        safest = np.arange(len(odds.actions))[:, None] == solved.safest[-1]
        winning = self._move_risks <= promise.risk
        verdicts = np.where(winning.any(axis=0), winning * np.int8(WINNING), safest * np.int8(LEAST_BAD))
        no_distances = [np.zeros_like(verdicts) for _ in self.objectives.goals]
        grid = exported(
            self.specification, odds.support(), basis, widening, verdicts * solved.usable, no_distances
        )
        low, high = odds.limits or (np.empty(0),) * 2
        guessed = self.guessed().solved if odds.limits and self.start_risk()[0] > promise.risk else None
        risk = RiskData(
            grid=grid,
            bound=promise.risk,
            horizon=promise.horizon,
            confidence=promise.confidence,
            starts=compact(odds.starts),
            cell=compact(odds.cell),
            ends=compact(odds.ends.view(np.int8)),
            weight=_reals(odds.weight),
            low=_reals(low),
            high=_reals(high),
            group=array("b") if odds.group is None else compact(odds.group),
            steps=steps,
            least=_reals(solved.least),
            safest=compact(solved.safest),
            guessed_least=array("d") if guessed is None else _reals(guessed.least),
            guessed_safest=array("b") if guessed is None else compact(guessed.safest),
            breached=compact(solved.breached.view(np.int8)),
            usable=compact(solved.usable * (np.int8(1) + (self.objectives.first | solved.breached))),
            chosen=odds.chosen,
            last=None if odds.last is None else compact(odds.last),
        )
        return with_solution(self.specification, odds.actions, "risk", risk)


def _reals(numbers: Floats) -> array[float]:
    found = array("d")
    found.frombytes(np.ascontiguousarray(numbers).reshape(-1).view(np.uint8).data)
    return found


def odds_in(shield: Shield) -> Odds:
    """The odds that a shield was solved on, with the actions in the model's order."""
    risk: RiskData = shield.tables.solution
    model = risk.grid
    lengths = np.ediff1d(np.array(risk.starts, dtype=np.int32))
    return Odds(
        StateSpace.of(shield.variables, len(model.actions)),
        model.actions,
        np.arange(len(lengths), dtype=np.int32).repeat(lengths),
        np.asarray(risk.cell).astype(np.int32, copy=False),
        np.asarray(risk.ends) > 0,
        np.asarray(risk.weight),
        (np.asarray(risk.low), np.asarray(risk.high)) if risk.low else None,
        group=np.asarray(risk.group).astype(np.int32) if risk.group else None,
        chosen=bool(risk.chosen),
        last=None if risk.last is None else np.asarray(risk.last).astype(np.int32, copy=False),
        hulls=None if risk.last is None else transitions_of(shield),
    )


def bounded_shield(
    specification: Specification, model: Model, actions: Sequence[State] | None, promise: Promise
) -> Shield:
    """The shield for these distinct, checked actions, or the model's own. It refuses a bound out of reach."""
    variables = specification.variables
    check_horizon(promise.horizon, StateSpace.of(variables, 1).size)
    view = ModelView(model, variables)
    own = view.actions()
    rows, actions = view.rows(own, actions), tuple(actions or own)
    aims = objectives(specification.kernel, StateSpace.of(variables, len(actions)), actions)
    check_assumptions(specification, aims.starts)
    if model.kind == "sampled" and promise.horizon is None and promise.risk < 1:
        advice = " Counts leave some risk on every step. If episodes have a time limit, pass it as horizon=."
        raise out_of_reach(promise.risk, None, 1, None, advice)
    if goals := dict(aims.goals):
        logger.warning("A bound on risk is about safety alone. It promises nothing of: %s.", ", ".join(goals))
    outcomes, pools = view.odds()
    odds = _with_final_cells(odds_of(outcomes, promise.confidence, pools).for_actions(rows, actions))
    problem = RiskProblem(specification, odds, promise)
    least, start = problem.start_risk()
    if least > promise.risk:
        raise out_of_reach(promise.risk, promise.horizon, least, start, _advice(problem))
    basis = _basis(model, outcomes, promise.confidence, pooled=pools is not None)
    return problem.shield(with_unbreakable(basis, specification, odds.support(), goals=False))


def _basis(model: Model, outcomes: Outcomes, confidence: float, *, pooled: bool) -> str:
    if not outcomes.counted:
        return "The model is a table: the bound on risk is proved for a world that follows it."
    world = "follows the simulator" if model.kind == "sampled" else "has the odds of the recorded steps"
    basis = (
        f"The odds are counted from {outcomes.weight.sum():,.0f} steps. With a confidence of {confidence:g}, "
        f"the bound on risk holds for a world that {world}{', if each pool is alike' * pooled}."
    )
    if outcomes.last is None:
        return basis
    return (
        f"{basis} That takes the agent to be at the worst place in its cells that a search could find, which "
        "is evidence, not proof."
    )


def _with_final_cells(odds: Odds) -> Odds:
    """A cell that only ever ends an episode needs no known move. Let it stay, so that its risk reads as 0."""
    final = (
        np.setdiff1d(odds.cell[odds.ends], odds.cell[~odds.ends]) if not odds.known.all() else odds.cell[:0]
    )
    final = final[~odds.known[:, final].any(axis=0)]
    if not len(final):
        return odds
    moves = (np.arange(len(odds.actions))[:, None] * odds.space.size + final).ravel()
    return odds.joined(moves, moves % odds.space.size, ends=True, weight=1.0, limits=(1.0, 1.0))


def _advice(problem: RiskProblem) -> str:
    odds, hints = problem.odds, []
    if odds.chosen:
        hints.append(
            "The labels give states or actions with different odds the same values, and the worst of those "
            "counts. A variable that tells them apart may help."
        )
    elif odds.limits is not None:
        guessed = problem.guessed()
        hints.append(
            "That allows for the error of the estimates, and for outcomes that were never seen. The counts "
            f"as they are give {rounded_up(guessed.start_risk()[0])}, and more steps or Model.pooled() come "
            "nearer to it."
        )
    if odds.last is not None:
        hints.append("The agent may be anywhere in its cell at each step, so narrower cells may help.")
    if not odds.known.all():
        hints.append("A move that the model knows nothing about counts as unsafe.")
    if problem.promise.horizon is None:
        hints.append("If episodes have a time limit, pass it as horizon=.")
    return "".join(f" {hint}" for hint in hints)
