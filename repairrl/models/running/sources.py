"""What a `Model` holds when it is for looking ahead: enough to set up a simulation for each wrapper."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from repairrl.errors import InputError
from repairrl.models.running.environment import Accessors, EnvSimulation, LabelState
from repairrl.models.running.function import FunctionSimulation
from repairrl.models.running.simulation import Controls, Simulation
from repairrl.models.running.snapshots import Blueprint
from repairrl.variables import Variable


@dataclass(frozen=True, eq=False)
class Playable:
    """`progress` is whether the search for a backup draws a bar."""

    space: spaces.Space[Any]
    progress: bool | None

    def simulation(
        self, inputs: Sequence[Variable], controls: Controls, label_state: LabelState | None
    ) -> Simulation:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class PlayableFunction(Playable):
    inputs: tuple[Variable, ...]
    step: Callable[..., Any]
    parameters: Mapping[str, float]
    clips: bool

    def simulation(
        self, inputs: Sequence[Variable], controls: Controls, label_state: LabelState | None
    ) -> Simulation:
        return FunctionSimulation(inputs, controls, self.step, self.parameters, clips=self.clips)


@dataclass(frozen=True, eq=False)
class PlayableEnv(Playable):
    blueprint: Blueprint
    accessors: Accessors | None

    def simulation(
        self, inputs: Sequence[Variable], controls: Controls, label_state: LabelState | None
    ) -> Simulation:
        if label_state is None:
            raise InputError(
                "Model.from_env plays one copy at a time, so it needs label_state, not label_states."
            )
        return EnvSimulation(inputs, controls, self.blueprint, self.accessors, label_state)
