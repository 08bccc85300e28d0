"""The repair of a bound on risk: new estimates of the odds."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from repairrl.models.risk import estimates, shifts
from repairrl.models.risk.drift import Counts
from repairrl.models.risk.odds import Odds
from repairrl.models.risk.shields import Promise, RiskProblem, odds_in
from repairrl.repair.model import observed_steps, weakened_assumptions
from repairrl.repair.result import Breach, Change, Repair, given_up
from repairrl.runtime import Shield, Violation
from repairrl.runtime.risk import rounded_up
from repairrl.runtime.tables import MODEL, Preferences
from repairrl.spec import Specification
from repairrl.variables import Window

_STATEMENT = "each step has the odds that the model gives"
# An estimate from fewer steps than this is not worth a version of its own.
_LEAST_STEPS = 256


@dataclass(frozen=True)
class OddsEvidence:
    """`counts` are the steps to estimate from: those that rang the `alarms`, or else all since the last."""

    counts: Counts
    alarms: tuple[Violation, ...]
    renews: bool


def repair_odds(
    specification: Specification,
    original: Shield,
    current: Shield,
    evidence: Sequence[Window],
    windows: Sequence[Window],
    weaken: Callable[[Specification, Sequence[Window]], Repair],
    seen: OddsEvidence,
) -> Repair:
    """Estimate the current shield's odds anew, admit the steps that they do not list, and solve again.

    The new odds are taken even if the bound is then out of reach: the least risk is the best that is left.
    """
    began, model, risk = time.perf_counter(), current._tables.monitor.model, current._risk
    assert model is not None and risk is not None
    broken = [violation for window in windows for violation in current._broken_by(window)]
    specification, changes = weakened_assumptions(specification, original, broken, evidence, weaken)
    unlisted = [w for w in windows if any(violation.name == MODEL for violation in current._broken_by(w))]
    odds, reasons = _estimated(odds_in(original), odds_in(current), unlisted, seen, 1 - risk.confidence)
    problem = RiskProblem(specification, odds, Promise(risk.bound, risk.horizon, risk.confidence))
    least, drift, steps = problem.start_risk()[0], model.widening, risk.steps
    outlook = f"The least risk from the start is now {rounded_up(least)}, against a bound of {risk.bound:g}."
    if reasons:
        drift = (estimates if odds.last is None else shifts).summary(odds_in(original), odds)
        # The steps that ring an alarm may begin before the drift did, so they are replaced sooner.
        steps = max(_LEAST_STEPS, seen.counts.steps // (2 if seen.alarms else 1))
        before, after = (
            f"{_STATEMENT}, except that {t}" if t else _STATEMENT for t in (model.widening, drift)
        )
        changes.append(Change("assumption", MODEL, before, after, " ".join([*reasons, outlook])))
    unkept = [name for names, _ in problem.objectives.safety for name in names if least > risk.bound]
    lost = f"{outlook} Where the budget is below the least risk, only the safest actions are allowed."
    changes += [given_up(specification, name, lost) for name in unkept if name not in current.best_effort]
    tables = problem.shield(model.basis, drift, steps).with_actions(original.actions)._tables
    return Repair(
        changes=tuple(changes),
        violations=tuple(Breach(v.name, v.step, v.values) for v in (*seen.alarms, *broken)),
        seconds=time.perf_counter() - began,
        specification=specification,
        shield=Shield(tables, Preferences(original._tables, tuple(unkept), {})),
    )


def _estimated(
    original: Odds, odds: Odds, unlisted: Sequence[Window], seen: OddsEvidence, error: float
) -> tuple[Odds, list[str]]:
    """The new odds, and a sentence for each change to them."""
    reasons, steps = [], f"{seen.counts.steps:,} steps"
    method = estimates if odds.last is None else shifts
    if seen.alarms:
        odds, patterns = method.after_alarm(original, odds, seen.counts, error)
        reasons.append(
            f"In the last {steps}, {'; '.join(patterns)}. The new odds apply to unvisited cells too."
        )
    elif seen.renews:
        odds = method.narrowed(original, odds, seen.counts, error)
        reasons.append(f"The odds are estimated again, from the {steps} since they drifted.")
    for move, cell in dict.fromkeys(observed_steps(odds.support(), unlisted)):
        if not odds.lists(move, cell):
            odds, outcome = method.with_outcome(original, odds, move, cell, seen.counts, error)
            reasons.append(f"The model did not list this step. Now {outcome}.")
    return odds, reasons
