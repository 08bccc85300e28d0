"""The method behind `lookahead=`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Integral

import numpy as np

from repairrl.errors import InputError
from repairrl.methods.interfaces import Options
from repairrl.methods.lookahead.filter import NAME
from repairrl.methods.lookahead.objectives import Objectives, checked_kernel, monitored, reads_outputs
from repairrl.methods.lookahead.planner import LookingAhead
from repairrl.methods.lookahead.solutions import Solution, World
from repairrl.methods.planners import Planner, PlanningMethod, Surroundings
from repairrl.models.batches import progress_bar
from repairrl.models.model import Model, ModelView
from repairrl.models.running.simulation import Controls
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.synthesis.shields import with_solution
from repairrl.variables import State

MOST_STEPS, MOST_CHOICES = 10_000, 256


def shield_of(original: Specification, specification: Specification, solution: Solution) -> Shield:
    """`specification` is the original, perhaps without some assumptions."""
    kernel = original.exact_kernel
    names = [each.name for each in specification.constraints]
    return with_solution(specification, METHOD.outputs(original), NAME, solution, monitored(kernel, names))


def _objectives(specification: Specification, controls: Controls, around: Surroundings) -> Objectives:
    return Objectives(specification.exact_kernel, controls, around.label_action, clips=around.clips)


class Lookahead(PlanningMethod):
    def outputs(self, specification: Specification) -> Sequence[State]:
        kernel = checked_kernel(specification)
        return [{each.name: True for each in kernel.guarantees if reads_outputs(each, kernel)}]

    def planner(self, specification: Specification, options: Options, around: Surroundings) -> Planner:
        for name in options.keys() - {"model", "lookahead", "backup"}:
            raise InputError(f"{name}= is for a model with a grid, and cannot go with lookahead=.")
        steps = options.get("lookahead")
        if isinstance(steps, bool) or not isinstance(steps, Integral) or not 0 < int(steps) <= MOST_STEPS:
            raise InputError(f"lookahead must be a number of steps from 1 to {MOST_STEPS:,}, not {steps!r}.")
        if not isinstance(options.get("model"), Model):
            raise InputError("lookahead= needs model=, from Model.from_env or Model.from_simulator.")
        if around.choices is not None and len(around.choices) > MOST_CHOICES:
            raise InputError(
                f"{around.space} has {len(around.choices):,} actions. Looking ahead takes {MOST_CHOICES}."
            )
        controls, view = (
            Controls(around.space, around.choices),
            ModelView(options["model"], checked_kernel(specification).variables),
        )
        simulation = view.simulation(controls, around.label_state)
        objectives = partial(_objectives, specification, controls, around._replace(label_state=None))
        return LookingAhead(World(simulation, objectives, int(steps), options.get("backup")), around)

    def solve(
        self, specification: Specification, actions: Sequence[State] | None, options: Options, *, ranks: bool
    ) -> Shield:
        if not isinstance(planner := options.get("planner"), LookingAhead):
            raise InputError(
                "A shield that looks ahead runs its simulator on each step. Give lookahead= to a wrapper."
            )
        view, world = ModelView(options["model"], specification.variables), planner.world

        def solved() -> Shield:
            with progress_bar("Searching for a backup", view.progress) as show:
                return shield_of(specification, specification, world.solved(show))

        key = specification.text, dict(specification.imports), world.steps, world.fingerprint(), planner.clips
        return solved() if world.aims.moves or world.backup is not None else view.remembered(key, solved)

    def started_alike(self, stored: Shield, given: Shield | None, options: Options) -> bool:
        if not isinstance(planner := options.get("planner"), LookingAhead):
            return False
        world, solution = planner.world, stored.tables.solution
        ours, theirs = world.fingerprint(), solution["print"]
        is_alike = len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)
        return (
            is_alike
            and solution["steps"] == world.steps
            and (solution["backup"] is None) == (world.backup is not None)
        )

    def origin(self, stored: Shield) -> str:
        backup = "with" if stored.tables.solution["backup"] is None else "without"
        steps = stored.tables.solution["steps"]
        return f"with lookahead={steps}, {backup} backup=, and perhaps another simulator"


METHOD = Lookahead()
