"""What the runner needs to know of a case study."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from repairrl.envs.variants import Variant
from repairrl.errors import InputError
from repairrl.experiments.recorder import Env
from repairrl.experiments.records import CaseName, RunSettings

Policy = Callable[[Any], Any]
"""Chooses an action for each observation of one episode."""

Agent = Callable[[Env], Policy]
"""Gives the policy for an episode that has just begun."""


@dataclass(frozen=True)
class Arm:
    """A row of a table.

    `trains_as` names an arm whose training is the same step for step, so that both use one model. An arm
    that `keeps_learning` spends the second half of its steps in deployment. A `greedy` one never explores
    when it is evaluated.
    """

    name: str
    label: str
    algorithm: Literal["dqn", "ppo", "masked-ppo", "symbolic"]
    trains_as: str | None = None
    keeps_learning: bool = False
    greedy: bool = False


@dataclass(frozen=True)
class Case:
    """`make_env` gives the environment under the run's shield, and `script` a worst case for that shield."""

    name: CaseName
    arms: tuple[Arm, ...]
    make_env: Callable[[RunSettings, Variant], Env]
    shape_rewards: Callable[[RunSettings, Env], Env]
    script: Agent

    def arm(self, name: str) -> Arm:
        for arm in self.arms:
            if arm.name == name:
                return arm
        raise InputError(f"{self.name} has no arm '{name}'. It has: {', '.join(a.name for a in self.arms)}.")


def get_case(name: CaseName) -> Case:
    case: Case = importlib.import_module(f"repairrl.experiments.cases.{name}").CASE
    return case
