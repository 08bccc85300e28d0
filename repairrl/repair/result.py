"""What a repair changed, and why."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from repairrl._support.resources import render
from repairrl.game.plays import Play, play_table
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.variables import Side, Value, format_value


@dataclass(frozen=True, slots=True)
class Breach:
    """An assumption that failed at `step`, counted from 0, with the values of its variables."""

    name: str
    step: int
    values: dict[str, Value]
    side: Side = "assumption"


@dataclass(frozen=True, slots=True)
class Change:
    """One formula before and after. `after` is None if it is deleted, `before` if it is brought back.

    For a guarantee, `conflict` names those that it could not be kept with, and `play` shows how.
    """

    side: Side
    name: str
    before: str | None
    after: str | None
    reason: str
    conflict: tuple[str, ...] = ()
    play: Play | None = None


@dataclass(frozen=True, slots=True)
class RegionChange:
    """Counts of winning states over the declared variables, and one state that no longer wins."""

    before: int
    after: int
    lost: int
    gained: int
    lost_example: dict[str, Value] | None


@dataclass(frozen=True, kw_only=True)
class Report:
    """`best` is false if a limit cut the search short: the repair is sound, but a better one may exist.

    `alternatives` holds the changes of the runners-up. A repair without `changes` was not needed.
    `passed_over` is a simpler edit that admits the same steps, but under which the guarantees cannot be kept.
    """

    changes: tuple[Change, ...] = ()
    violations: tuple[Breach, ...] = ()
    seconds: float = 0.0
    best: bool = True
    forced_win: bool = False
    region: RegionChange | None = None
    alternatives: tuple[tuple[Change, ...], ...] = ()
    passed_over: tuple[Change, ...] = ()
    inputs: tuple[str, ...] = field(default=(), repr=False)
    outputs: tuple[str, ...] = field(default=(), repr=False)

    @property
    def report(self) -> Report:
        """This report alone, without a repair's specification and shield."""
        return Report(**{item.name: getattr(self, item.name) for item in fields(Report)})

    def explain(self) -> str:
        """The violation, the changes and their reasons, in plain words."""

        def table(play: Play) -> str:
            return play_table(play, self.inputs, self.outputs)

        return render("repair.txt.j2", report=self, table=table, values=_values)

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(json.dumps(asdict(self.report)))
        return data

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Report:
        from pydantic import TypeAdapter

        return TypeAdapter(Report).validate_python(data)


@dataclass(frozen=True, kw_only=True)
class Repair(Report):
    """A report, with the repaired specification and its shield. If nothing changed, no shield is built."""

    specification: Specification = field(repr=False)
    shield: Shield | None = field(default=None, repr=False)


def _values(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())
