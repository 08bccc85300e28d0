"""A sweep's settings: from a budget's name, or from a TOML or JSON file."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from repairrl.envs.seaquest import FAULT_LEVEL, FAULT_RATE, TANK
from repairrl.experiments.cases.case import Arm, get_case
from repairrl.experiments.records import CaseName, ObservationKind, RunSettings, VersionedFile

Positive = Annotated[StrictInt, Field(gt=0)]
Seed = Annotated[StrictInt, Field(ge=0, lt=2**32)]


class Sweep(VersionedFile):
    """Each arm is trained once for each seed, and evaluated on `episodes` episodes. No `arms` means all."""

    case: CaseName
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)]
    timesteps: Positive
    arms: tuple[str, ...] = ()
    episodes: Positive = 20
    checkpoint_steps: Positive = 50_000
    observation: ObservationKind = "features"
    fault_level: Annotated[StrictInt, Field(ge=0, le=TANK)] = FAULT_LEVEL
    fault_rate: Annotated[StrictInt, Field(ge=1, le=TANK)] = FAULT_RATE

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name in self.arms:
            get_case(self.case).arm(name)
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is listed twice, and would count twice")
        seaquest_only = (self.observation, self.fault_level, self.fault_rate)
        if self.case == "minepump" and seaquest_only != ("features", FAULT_LEVEL, FAULT_RATE):
            raise ValueError("observation, fault_level and fault_rate are settings of seaquest only")
        return self

    @property
    def chosen_arms(self) -> tuple[Arm, ...]:
        return tuple(arm for arm in get_case(self.case).arms if not self.arms or arm.name in self.arms)

    @property
    def label(self) -> str:
        """The budget in words, which every table carries."""
        seen = f" on {self.observation}" if self.case == "seaquest" else ""
        seeds = f"{len(self.seeds)} seed{'s' * (len(self.seeds) > 1)}"
        return f"{seeds}, {self.timesteps:,} training steps{seen}, {self.episodes} evaluation episodes a seed"

    def run(self, arm: str, seed: int) -> RunSettings:
        shared = self.model_dump(include=set(RunSettings.model_fields))
        return RunSettings(arm=arm, seed=seed, **shared)


def budget(case: CaseName, name: str) -> Sweep:
    """`quick` takes 15 to 35 minutes on two cores. `paper` is the paper's protocol."""
    budgets = {
        ("minepump", "quick"): Sweep(case="minepump", seeds=tuple(range(5)), timesteps=200_000),
        ("minepump", "paper"): Sweep(case="minepump", seeds=tuple(range(10)), timesteps=200_000),
        ("seaquest", "quick"): Sweep(case="seaquest", seeds=(0, 1, 2), timesteps=200_000),
        ("seaquest", "paper"): Sweep(
            case="seaquest",
            seeds=tuple(range(5)),
            timesteps=10_000_000,
            checkpoint_steps=500_000,
            observation="pixels",
        ),
    }
    return budgets[case, name]
