"""Puts an explanation into the simulator, and finds the backup and the home that go with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from repairrl.methods.interfaces import Repairer
from repairrl.methods.lookahead.disturbances import Physics
from repairrl.methods.lookahead.explanations import Explanation
from repairrl.methods.lookahead.method import shield_of
from repairrl.methods.lookahead.solutions import Solution, World, basis
from repairrl.methods.repairing import Request
from repairrl.repair.result import Breach, Change, Repair, given_up
from repairrl.runtime import Shield
from repairrl.runtime.tables import MODEL, Preferences
from repairrl.spec.syntax.printer import format_constraint

_SHARES = (1.0, 0.25, 0.0)
"""Of the margin, the greatest of these that keeps the agent working is planned for."""
_UNUSED = "Looking ahead does not rest on it, since it starts from wherever the agent is."
_LOST = "No backup was found that keeps it from every start, whatever the steps seen show can happen."


class Refitting(Repairer):
    refereed = True

    def repair(self, request: Request, secure: Callable[[Repair], None]) -> Repair:
        world, explanation, _ = request.statistics
        solution = request.current.tables.solution
        if explanation is None:
            return _repair(request, solution, request.current.best_effort, None)
        physics, lost = explanation.physics, tuple(each.name for each in request.specification.guarantees)
        secure(_repair(request, _without_search(solution, physics), lost, explanation))
        solution, is_whole = _planned(world, solution, physics)
        lost = () if is_whole else lost
        # A home may take longer to find than a repair has, and a promise for some steps needs none.
        secure(_repair(request, {**solution, "basis": basis(world.looker(solution))}, lost, explanation))
        return _repair(request, world.with_home(solution), lost, explanation)


def _without_search(solution: Solution, physics: Physics, share: float = 1.0) -> Solution:
    """The old backup, with a share of the margin. The rest is admitted, and not planned for."""
    spare = np.zeros(len(solution["spare"]))
    if physics.low is not None and physics.high is not None and share < 1:
        low, high = np.array(physics.low), np.array(physics.high)
        sure = np.asarray(physics.lasting)
        low, high, spare = (
            sure + share * (low - sure),
            sure + share * (high - sure),
            (1 - share) * (high - low),
        )
        physics = replace(physics, low=low.tolist(), high=high.tolist())
    changes = {"physics": asdict(physics), "spare": spare.tolist(), "home": None, "needs_home": False}
    return {
        **solution,
        **changes,
        "basis": "It looks ahead with a backup that has not been tried on the repair.",
    }


def _planned(world: World, solution: Solution, physics: Physics) -> tuple[Solution, bool]:
    """The solution, and whether it saves every start under the whole margin."""
    starts = world.samples.starts

    def saved(each: Solution) -> float:
        passes = world.trial(each).passes
        return float(passes.mean()) if passes[:starts].all() else 0.0

    least = _without_search(solution, physics, 0)
    before = saved({**least, "physics": asdict(Physics())})
    if (most := saved(least)) <= 0.9 * before:
        least = world.with_backup(least, Physics(**least["physics"]), world.simulation.budget / 4)
        most = saved(least)
    for share in _SHARES[:-1] if physics.low is not None and most else ():
        if saved(found := _without_search(least, physics, share)) >= most / 2:
            return found, share == 1
    return least, bool(most) and physics.low is None


def _repair(
    request: Request, solution: Solution, lost: tuple[str, ...], explanation: Explanation | None
) -> Repair:
    written, current = request.specification, request.current_specification
    dropped = dict.fromkeys(each.name for each in request.broken)
    changes = [
        Change("assumption", name, format_constraint(current.constraint(name)), None, _UNUSED)
        for name in dropped
    ]
    if explanation is not None:
        before, after = (_described(each) for each in (request.current.tables.solution, solution))
        steps = f"{explanation.steps:,} step{'s' * (explanation.steps > 1)}"
        changes.append(
            Change("assumption", MODEL, before, after, f"This describes the {steps} since the change best.")
        )
    changes += [given_up(written, name, _LOST) for name in lost if name not in request.current.best_effort]
    specification = current.edited(dropped)
    return Repair(
        changes=tuple(changes),
        violations=tuple(Breach(v.name, v.step, v.values) for v in (*request.statistics[2], *request.broken)),
        faults=request.current_report.faults if explanation is None else explanation.faults,
        specification=specification,
        shield=Shield(
            shield_of(written, specification, solution).tables,
            Preferences(request.original.tables, lost, {}, True),
        ),
    )


def _described(solution: Solution) -> str:
    physics = Physics(**solution["physics"])
    parts = [f"{name} = {value:.4g}" for name, value in physics.parameters.items()]
    parts += [f"gains of {', '.join(f'{gain:.3g}' for gain in physics.gains)}"] if physics.gains else []
    parts += [f"a delay of {physics.delay}"] * bool(physics.delay) + ["a margin"] * (physics.low is not None)
    return f"the simulator, with {'; '.join(parts)}" if parts else "the simulator as it was given"


REPAIRER = Refitting()
