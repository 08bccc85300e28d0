"""The repair of a bound on risk: new estimates of the odds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from repairrl.errors import InputError
from repairrl.methods.grid.repairer import amended, observed_steps
from repairrl.methods.interfaces import Repairer
from repairrl.methods.repairing import Request
from repairrl.methods.risk import estimates, shifts
from repairrl.methods.risk.filter import RiskData, rounded_up
from repairrl.methods.risk.odds import Odds
from repairrl.methods.risk.shields import Promise, RiskProblem, odds_in
from repairrl.methods.risk.watcher import OddsEvidence, OddsWatcher
from repairrl.repair.result import Repair
from repairrl.runtime import Shield
from repairrl.runtime.labels import Layout
from repairrl.runtime.tables import MODEL
from repairrl.variables import Window

_STATEMENT = "each step has the odds that the model gives"
# An estimate from fewer steps than this is not worth a version of its own.
_LEAST_STEPS = 256


class OddsRepairer(Repairer):
    def watcher(self, original: Shield, layout: Layout, *, restores: bool) -> OddsWatcher:
        if restores:
            raise InputError(
                "A bound on risk needs no restore_after: its odds are estimated anew when they improve, too."
            )
        return OddsWatcher(original, layout)

    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        """Estimate the current shield's odds anew, admit the steps that they do not list, and solve again.

        The new odds are taken even if the bound is then out of reach: the least risk is the best left.
        """
        current, original = request.current, odds_in(request.original)
        risk: RiskData = current.tables.solution
        seen: OddsEvidence = request.statistics
        unlisted = [w for w in request.windows if any(v.name == MODEL for v in current.broken_by(w))]
        odds, reasons = _estimated(original, odds_in(current), unlisted, seen, 1 - risk.confidence)
        problem = RiskProblem(request.monitored[0], odds, Promise.of(current))
        least, drift, steps, change = problem.start_risk()[0], risk.grid.widening, risk.steps, None
        outlook = (
            f"The least risk from the start is now {rounded_up(least)}, against a bound of {risk.bound:g}."
        )
        if reasons:
            drift = (estimates if odds.last is None else shifts).summary(original, odds)
            # The steps that set off an alarm may begin before the drift did, so they are replaced sooner.
            steps = max(_LEAST_STEPS, seen.counts.steps // (2 if seen.alarms else 1))
            change = amended(_STATEMENT, risk.grid.widening, drift, " ".join([*reasons, outlook]))
        unkept = [name for names, _ in problem.objectives.safety for name in names if least > risk.bound]
        lost = f"{outlook} Where the budget is below the least risk, only the safest actions are allowed."
        return request.answer(
            problem.shield(risk.grid.basis, drift, steps), change, unkept, lost, seen.alarms
        )


REPAIRER = OddsRepairer()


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
