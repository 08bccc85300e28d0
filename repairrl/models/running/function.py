"""A user's function as a simulation. The labels are its whole state, and it steps many states at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.running.draws import fading
from repairrl.models.running.simulation import (
    Conditions,
    Controls,
    Leg,
    Policy,
    Run,
    Simulation,
    numbers_of,
    ranges_of,
    values_of,
)
from repairrl.models.simulator import next_values
from repairrl.models.transitions import Flags, Floats
from repairrl.variables import Variable


class FunctionSimulation(Simulation):
    """With `clips`, what leaves a variable's range lands on its end."""

    is_batched, budget = True, 20_000_000

    def __init__(
        self,
        inputs: Sequence[Variable],
        controls: Controls,
        step: Callable[..., Any],
        parameters: Mapping[str, float],
        *,
        clips: bool,
    ) -> None:
        super().__init__(inputs, controls)
        self.step, self.parameters, self.clips = step, parameters, clips
        self.names, self.size = [variable.name for variable in inputs], len(inputs)
        self.is_real = all(variable.kind == "real" for variable in inputs)
        self.low, self.high = ranges_of(inputs)[..., None]

    def run(self, states: NDArray[Any], conditions: Conditions) -> Run:
        return _Run(self, states, conditions)

    def outcomes(self, states: NDArray[Any], labels: Floats) -> Floats:
        return labels

    def seen(self, observation: Any, labels: Floats, state: Any) -> tuple[NDArray[Any], Floats]:
        return labels, labels

    def shown(self, features: Floats) -> dict[str, NDArray[Any]]:
        if self.is_real:
            return dict(zip(self.names, features.copy(), strict=True))
        return {each.name: values_of(each, row) for each, row in zip(self.inputs, features, strict=True)}


class _Run(Run):
    def __init__(self, simulation: FunctionSimulation, states: Floats, conditions: Conditions) -> None:
        super().__init__(len(states), conditions, simulation.controls)
        self._simulation, self._now, self._draws = simulation, states.T, conditions.draws.T
        self._burst = None if conditions.burst is None else conditions.burst.T

    @property
    def states(self) -> Floats:
        return self._now.T

    def keep(self, kept: Flags) -> None:
        super().keep(kept)
        self._now, self._draws = self._now[:, kept], self._draws[:, kept]
        self._burst = None if self._burst is None else self._burst[:, kept]

    def advance(self, policy: Policy, steps: int) -> Leg:
        simulation, rows, now, actions = self._simulation, self.rows, self._now, []
        function, rng, names = simulation.step, simulation.rng, simulation.names
        parameters = {**simulation.parameters, **self._conditions.parameters}
        path = np.empty((steps, len(names), len(rows)))
        # While nothing else changes the states, the simulator gets back the very arrays that it returned.
        is_plain = simulation.is_real and not simulation.clips and self._burst is None
        state = simulation.shown(now)
        rng.hold(self._draws, fades=self._conditions.fades)
        for at, after in enumerate(path):
            actions.append(action := policy(now, rows))
            rng.step, rng.count = self.steps + at, 0
            try:
                state = function(state, self._acting(action.copy()), rng, **parameters)
            except Exception as error:
                error.add_note(self._blame(action))
                raise
            if is_plain and rng.step:
                after[:] = [state[name] for name in names]
            else:
                self._read(state, after, rng.step)
                state = simulation.shown(after)
            now = after
        self._now, self.steps = now, self.steps + steps
        labels = path.transpose(1, 0, 2)
        return Leg(labels, labels, actions)

    def _read(self, result: object, out: Floats, step: int) -> None:
        simulation = self._simulation
        found = next_values(result, simulation.names, len(self.rows))
        try:
            out[:] = found if simulation.is_real else list(map(numbers_of, simulation.inputs, found))
        except (TypeError, ValueError) as error:
            raise InputError(f"The simulator returned a value that is no number: {error}") from None
        if self._burst is not None and self._conditions.offset is not None:
            out += self._conditions.offset[:, None] + self._burst * fading(step)
        if simulation.clips:
            out.clip(simulation.low, simulation.high, out=out)

    def _blame(self, actions: Floats) -> str:
        name = getattr(self._simulation.step, "__qualname__", self._simulation.step)
        return (
            f"The simulator {name} raised this while the shield looked "
            f"ahead. It was given {len(actions):,} states at once, as a NumPy array for each of "
            f"{', '.join(self._simulation.names)}, and actions of the shape {self._acting(actions).shape}."
        )
