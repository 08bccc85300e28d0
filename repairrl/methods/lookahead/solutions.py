"""From a simulator to what a shield that looks ahead stores, and from that back to a `Looker`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from repairrl.errors import UnrealizableError
from repairrl.methods.lookahead import backups
from repairrl.methods.lookahead.disturbances import Physics, Scenarios, extreme_draws, stepped
from repairrl.methods.lookahead.home import home_of
from repairrl.methods.lookahead.objectives import Objectives
from repairrl.methods.lookahead.outlook import FURTHEST, Home, Looker, Outlook
from repairrl.methods.lookahead.samples import Samples, roamed, sampled
from repairrl.methods.lookahead.search import BackupSearch, is_fooled, tried
from repairrl.models.running.simulation import Conditions, Simulation, values_of
from repairrl.models.transitions import Floats
from repairrl.runtime.labels import described

Solution = Mapping[str, Any]
"""Plain data. For each entry of an outcome, `scale` has a usual size and `spare` an unplanned margin."""


@dataclass(frozen=True)
class World:
    """All that the user gave. `backup` is None if one is to be found."""

    simulation: Simulation
    objectives: Callable[[], Objectives]
    steps: int
    backup: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return World, (self.simulation, self.objectives, self.steps, self.backup)

    @cached_property
    def aims(self) -> Objectives:
        return self.objectives()

    @cached_property
    def samples(self) -> Samples:
        return sampled(self.simulation, self.aims, Physics(), self.steps)

    def looker(self, solution: Solution) -> Looker:
        simulation, home, weights = self.simulation, solution["home"], solution["backup"]
        scenarios = Scenarios(
            np.array(solution["draws"]), Physics(**solution["physics"]), simulation, fades=solution["fades"]
        )
        if weights is None:
            backup = backups.users(simulation, self.backup)
        else:
            backup = backups.linear(simulation.controls, np.array(weights))
        home = home and Home(*map(np.array, home))
        return Looker(
            simulation, self.aims, scenarios, solution["reach"], backup, home, solution["needs_home"]
        )

    def fingerprint(self) -> list[float]:
        """Some outcomes, by which to tell another simulator."""
        simulation, rng = self.simulation, np.random.default_rng(0)
        states = self.samples.states[:: max(len(self.samples.states) // 3, 1)]
        conditions = Conditions(np.full((len(states), 1), 0.9))
        simulation.rng.release(0)
        outcomes = stepped(simulation, states, simulation.controls.sampled(rng, len(states)), conditions)
        return [*np.nan_to_num(outcomes).ravel().tolist()]

    def solved(self, show: Callable[[float], None]) -> Solution:
        """Raises `UnrealizableError` if the backup fails from a start."""
        simulation, samples = self.simulation, self.samples
        draws = extreme_draws(simulation, samples.states[:: max(len(samples.states) // 4, 1)])
        outcomes = simulation.outcomes(samples.states, samples.labels)
        solution: dict[str, Any] = {
            "steps": self.steps,
            "reach": self.steps,
            "draws": draws.tolist(),
            "print": self.fingerprint(),
        }
        solution |= {
            "scale": np.maximum(np.abs(outcomes).mean(axis=0), 1e-3).tolist(),
            "spare": [0.0] * len(outcomes.T),
        }
        # Independent draws do not stay at their extremes, so if that is past bearing for long, they fade.
        starts, found = samples.some(slice(samples.starts)), []
        for fades in (False, True) if len(draws) > 1 else (False,):
            each = self.with_backup(
                {**solution, "backup": None, "fades": fades}, Physics(), simulation.budget, show
            )
            looker = self.looker(each)
            if (outlook := tried(looker, starts, looker.backup)).passes.all():
                if tried(replace(looker, steps=FURTHEST * self.steps), starts, looker.backup).passes.all():
                    return self.with_home(each)
                found.append(each)
        if not found:
            raise UnrealizableError(self._failure(outlook))
        return self.with_home(found[0])

    def with_backup(
        self,
        solution: Solution,
        physics: Physics,
        budget: float,
        show: Callable[[float], None] = lambda _: None,
    ) -> Solution:
        """For these physics, with no home. The search sets out from the backup that it has."""
        known = solution["backup"] and np.array(solution["backup"])
        solution = {**solution, "physics": asdict(physics), "home": None, "needs_home": False, "basis": ""}
        if self.backup is None:
            search = BackupSearch(self.looker(solution), self.samples, budget, show)
            solution["backup"] = search.best(known).tolist()
        return solution

    def trial(self, solution: Solution) -> Outlook:
        looker = self.looker(solution)
        return tried(replace(looker, steps=2 * self.steps), self.samples, looker.backup)

    def with_home(self, solution: Solution) -> Solution:
        """Plans must get there if that costs nothing, or if the look ahead alone can be fooled.

        If the backup fails from a sample only after `steps`, and that is not foreseen, plans reach further,
        but not so far that one from a start would fail.
        """
        solution = {**solution, "reach": self.steps}
        looker = self.looker(solution)
        samples = self.samples if self.simulation.is_batched else roamed(self.samples, looker)
        outlook = tried(replace(looker, steps=FURTHEST * self.steps), samples, looker.backup)
        late = outlook.survival[tried(looker, samples, looker.backup).passes & ~outlook.passes]
        furthest = outlook.survival[: samples.starts][~outlook.passes[: samples.starts]] * 3 // 4
        reach = min(late.max(initial=0) * 5 // 4, furthest.min(initial=FURTHEST * self.steps))
        solution["reach"] = max(int(reach), self.steps)
        looker = self.looker(solution)
        home, needs_home = home_of(looker, samples), False
        if home is not None:
            looker = replace(looker, home=home)
            quick = tried(replace(looker, steps=max(self.steps // 2, 1)), samples, looker.backup)
            needs_home = bool(quick.is_home[outlook.passes].all())
            if not needs_home and is_fooled(looker, samples, outlook.passes):
                homing = tried(replace(looker, needs_home=True), samples, looker.backup).passes
                needs_home = bool(homing[: samples.starts].all() and homing[outlook.passes].mean() > 0.5)
        stored = home and [home.centre.tolist(), home.rows.tolist()]
        return {
            **solution,
            "home": stored,
            "needs_home": needs_home,
            "basis": basis(replace(looker, needs_home=needs_home)),
        }

    def _failure(self, outlook: Outlook) -> str:
        simulation, at = self.simulation, int(outlook.passes.argmin())
        labels: Floats = self.samples.labels[at]
        start = {
            v.name: values_of(v, each[None]).tolist()[0]
            for v, each in zip(simulation.inputs, labels, strict=True)
        }
        start = {
            name: float(f"{each:.4g}") if isinstance(each, float) else each for name, each in start.items()
        }
        fate = (
            "gives NaN" if np.isnan(outlook.margins[:, at]).any() else "breaks a guarantee or leaves a range"
        )
        fate = (
            f"from the start {described(start)}, the simulator {fate} within {outlook.survival[at] + 1} steps"
        )
        if self.backup is not None:
            return f"The backup is not safe: {fate}. Give another, or leave backup= out to have one found."
        given, remedy = "an observation to an action", "give the model an environment that starts as they do"
        if simulation.is_batched:
            given, remedy = (
                "the states that `step` takes to their actions",
                "say in an assumption where they do",
            )
        return (
            f"No backup was found. Under the best one, {fate}. Pass backup=, a function from {given}. If "
            f"episodes never start there, {remedy}."
        )


def basis(looker: Looker) -> str:
    count = len(looker.scenarios)
    under = (
        f"under {count} disturbances{' that fade' * looker.scenarios.fades}"
        if count > 1
        else "which has no disturbances"
    )
    if looker.needs_home:
        promise = "for ever: each plan ends in a set that the backup kept in every trial"
    else:
        promise = f"for {looker.steps} steps after each action that passes, and not for ever"
    evidence = "This is evidence, not proof."
    return f"It looks ahead in a simulator, {under}. The guarantees hold {promise}. {evidence}"
