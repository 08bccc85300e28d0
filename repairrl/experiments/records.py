"""What a run is asked to do, and what it leaves on disk."""

from __future__ import annotations

import json
import platform
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from repairrl._support.files import read_text, write_atomically
from repairrl.envs.seaquest import FAULT_LEVEL, FAULT_RATE
from repairrl.errors import InputError

FORMAT_VERSION = 1
_PACKAGES = (
    "repairrl",
    "gymnasium",
    "numpy",
    "torch",
    "stable-baselines3",
    "sb3-contrib",
    "ale-py",
    "clingo",
)

CaseName = Literal["minepump", "seaquest"]
ObservationKind = Literal["features", "pixels"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class VersionedFile(Frozen):
    """A file's content, with the version of its format."""

    version: int = FORMAT_VERSION

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise ValueError(f"format {version} needs a newer RepairRL; this one reads {FORMAT_VERSION}")
        return version

    @classmethod
    def checked(cls, values: object, source: object) -> Self:
        """From plain data. A version that is too new explains all the other problems."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [p for p in error.errors() if p["loc"] == ("version",)] or error.errors()
            raise InputError(f"{source}: {'; '.join(map(_described, problems[:5]))}") from error

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a JSON file or, under any other name, a TOML one."""
        parse = json.loads if path.suffix.lower() == ".json" else tomllib.loads
        try:
            return cls.checked(parse(read_text(path)), path)
        except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"{path}: {error}") from error

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json())


class RunSettings(Frozen):
    """One arm with one seed."""

    case: CaseName
    arm: str
    seed: int
    timesteps: int
    checkpoint_steps: int
    observation: ObservationKind = "features"
    fault_level: int = FAULT_LEVEL
    fault_rate: int = FAULT_RATE

    @property
    def name(self) -> str:
        return f"{self.arm}-{self.seed}"

    def with_arm(self, arm: str) -> RunSettings:
        return self.model_copy(update={"arm": arm})


class EpisodeRecord(Frozen):
    """A finished episode. `step` counts the steps of all episodes up to its end."""

    step: int
    length: int
    reward: float
    success: bool
    overrides: int
    broken: dict[str, int]
    outside_region: int
    ending: str
    fault_seen: bool


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        if found := next(iter(metadata.distributions(name=package)), None):
            versions[package] = found.version
    return versions


class RunRecord(VersionedFile):
    """The episodes of a training run or of an evaluation. `seconds` is processor time."""

    run: RunSettings
    episodes: tuple[EpisodeRecord, ...]
    steps: int
    seconds: float
    repairs: tuple[dict[str, Any], ...] = ()
    versions: dict[str, str] = Field(default_factory=installed_versions)

    def expect(self, run: RunSettings, path: Path) -> Self:
        """This record, if it is of `run`. Another run's results are never reused or overwritten."""
        changed = [f"{key} {value}" for key, value in self.run if value != getattr(run, key)]
        if changed:
            raise InputError(f"{path} is of another run ({', '.join(changed)}). Choose another --out folder.")
        return self


def _described(problem: Any) -> str:
    place, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
