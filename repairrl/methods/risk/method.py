"""Solving a shield with a bound on risk."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from repairrl.errors import InputError
from repairrl.methods.grid.method import GridMethod, sampled_for
from repairrl.methods.grid.shields import grid_of, solved_once
from repairrl.methods.interfaces import Method, Options
from repairrl.methods.risk.counts import odds_of
from repairrl.methods.risk.filter import RiskData
from repairrl.methods.risk.shields import Promise, bounded_shield, odds_in
from repairrl.models.counting import averaged
from repairrl.models.model import ModelView
from repairrl.runtime import Shield
from repairrl.runtime.tables import Preferences
from repairrl.spec import Specification
from repairrl.variables import State

# How the basis ended while a simulator's odds were counted from random places, with many draws in a call.
_MISCOUNTED = "the bound on risk holds with a confidence of"


class RiskMethod(GridMethod):
    def solve(
        self, specification: Specification, actions: Sequence[State] | None, options: Options, *, ranks: bool
    ) -> Shield:
        if specification.sensors:
            raise InputError(
                f"risk= cannot be used with the annotated sensor of {specification.sensors[0].name}: the "
                "bound is worked out for the true cell, which a sensor that errs does not give. Leave out "
                "risk= for a sure shield."
            )
        promise = Promise.checked(*map(options.get, ("model", "risk", "horizon", "confidence")))
        solve = partial(bounded_shield, specification, promise=promise)
        return solved_once(specification, options["model"], actions, promise, solve)

    def started_alike(self, stored: Shield, given: Shield | None, options: Options) -> bool:
        """Miscounted odds have to be counted in that way again, to be compared."""
        if Method.started_alike(self, stored, given, options):
            return True
        if given is None or (source := sampled_for(stored, given, options)) is None:
            return False
        old: RiskData = stored.tables.solution
        if _MISCOUNTED not in old.grid.basis or Promise.of(stored) != Promise.of(given):
            return False
        rows = [source.transitions.actions.index(action) for action in old.grid.actions]
        pools = ModelView(options["model"], stored.variables).pools
        ours = odds_of(averaged(source), old.confidence, pools).for_actions(rows, old.grid.actions)
        theirs = odds_in(stored)
        return np.array_equal(ours.keys(), theirs.keys()) and np.allclose(ours.weight, theirs.weight, 1e-9, 0)

    def origin(self, stored: Shield) -> str:
        return f"with risk={stored.risk} and horizon={stored.horizon}, or with other odds or confidence"

    def resumed(self, stored: Shield, original: Shield) -> Shield:
        """Once the odds have been counted anew, the original stands in for repairs of the miscounted ones."""
        if _MISCOUNTED in grid_of(stored).basis and "follows the simulator" in grid_of(original).basis:
            return Shield(original.tables, Preferences(original.tables, (), {}))
        return stored


METHOD = RiskMethod()
