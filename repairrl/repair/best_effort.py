"""What acts when no repair keeps the protected guarantees: the best effort for the likeliest explanation."""

from __future__ import annotations

from dataclasses import replace

from repairrl.repair.algorithm import Outcome
from repairrl.repair.assumptions.candidates import Candidate
from repairrl.repair.explanation import Explainer
from repairrl.repair.problem import RepairProblem, without
from repairrl.repair.result import Repair, given_up
from repairrl.synthesis.shields import wherever_winning

_UNPROMISED = (
    "No shield can promise the protected guarantees from the start. This one keeps them wherever that is "
    "still possible, steers back to there, and otherwise does what the original does."
)
_SET_ASIDE = "It is only tried for, so that it cannot stand in the way of a protected guarantee."


def best_effort(problem: RepairProblem, likeliest: Candidate, explainer: Explainer, *, ranks: bool) -> Repair:
    """The protected guarantees stay as written. The shield has the states from which they can be kept."""
    spec = without(likeliest.spec, problem.unprotected)
    if problem.evidence.refused_by(spec.kernel) is not None:  # The assumptions read what a guarantee defines.
        spec = likeliest.spec
    realizability = problem.realizability
    report = explainer.report(Outcome(spec, likeliest), detailed=False)
    changes = [replace(c, reason=_SET_ASIDE) if c.side == "guarantee" else c for c in report.changes]
    unkept = tuple(guarantee.name for guarantee in spec.guarantees)
    changes += [given_up(spec, name, _UNPROMISED) for name in unkept]
    shield = wherever_winning(spec, realizability.actions, realizability.arena, ranks=ranks)
    return Repair(**vars(replace(report, changes=tuple(changes))), specification=spec, shield=shield)
