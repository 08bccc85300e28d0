"""What a repair changed, and why."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from repairrl._support.resources import render
from repairrl.evidence.faults import Fault
from repairrl.game.plays import Play, play_table
from repairrl.runtime import Shield
from repairrl.spec import Specification
from repairrl.spec.syntax.printer import format_constraint
from repairrl.variables import Side, Value, format_value


@dataclass(frozen=True, slots=True)
class Breach:
    """An assumption that failed.

    Attributes:
        name: The assumption's name.
        step: The step of its episode at which it failed, counted from 0.
        values: The values of the variables that it reads, such as `x` and `next(x)`.
        side: Always `"assumption"`.
    """

    name: str
    step: int
    values: dict[str, Value]
    side: Side = "assumption"


@dataclass(frozen=True, slots=True)
class Change:
    """One formula before and after a repair.

    Attributes:
        side: `"assumption"` or `"guarantee"`.
        name: The formula's name.
        before: Its text in the specification that was in force. None if it is new, or is brought back.
        after: Its text now. None if it is deleted or given up.
        reason: Why it changed, in plain words, with the evidence.
        conflict: For a guarantee, the others that it could not be kept with.
        play: For a guarantee, how the environment defeats its old form, if that was worked out.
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
    """How a repair changed the winning region, counted in states over the declared variables.

    Attributes:
        before: The number of winning states before the repair.
        after: Their number after it.
        lost: How many states no longer win.
        gained: How many win that did not.
        lost_example: One state that no longer wins, if there is any.
    """

    before: int
    after: int
    lost: int
    gained: int
    lost_example: dict[str, Value] | None


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a repair changed, and why.

    Attributes:
        changes: The formulas that changed. It is empty if no repair was needed.
        violations: The first violations that called for the repair.
        seconds: How long the repair took.
        best: False if a limit cut the search short. The repair is sound, but a better one may exist.
        forced_win: Whether, like the original, the result is won only by making an assumption fail.
        region: How the winning region changed. None if there was no time to count.
        alternatives: The changes of the runners-up, if any were asked for.
        passed_over: A likelier edit that admits the same steps, under which the guarantees cannot be kept.
        faults: What is wrong with the world, as a live repair has diagnosed it.
        reserve: Through how many faults the shield keeps the guarantees. None if through any number.
        afresh: Whether it replaces the earlier repairs, and need not admit the steps behind them.
        inputs: The names of the environment's variables.
        outputs: The names of the system's variables.
    """

    changes: tuple[Change, ...] = ()
    violations: tuple[Breach, ...] = ()
    seconds: float = 0.0
    best: bool = True
    forced_win: bool = False
    region: RegionChange | None = None
    alternatives: tuple[tuple[Change, ...], ...] = ()
    passed_over: tuple[Change, ...] = ()
    faults: tuple[Fault, ...] = ()
    reserve: int | None = None
    afresh: bool = field(default=False, repr=False)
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
        """The report as plain dictionaries and lists, which `json.dumps` takes."""
        data: dict[str, Any] = json.loads(json.dumps(asdict(self.report)))
        return data

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Report:
        """Read a stored report.

        Args:
            data: What `to_json` gave.

        Returns:
            An equal report.
        """
        from pydantic import TypeAdapter

        return TypeAdapter(Report).validate_python(data)


@dataclass(frozen=True, kw_only=True)
class Repair(Report):
    """A `Report`, with the repaired specification and its shield.

    Attributes:
        specification: The repaired specification.
        shield: Its shield. None if nothing changed.
        notes: What else to know about the traces, such as their gaps.
    """

    specification: Specification = field(repr=False)
    shield: Shield | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()

    def explain(self) -> str:
        """The report in plain words, after the notes."""
        return "".join(f"{note}\n" for note in self.notes) + super().explain()


def given_up(specification: Specification, name: str, reason: str) -> Change:
    """The change to a guarantee that stays as it is written, and is no longer promised."""
    text = format_constraint(specification.constraint(name))
    return Change("guarantee", name, text, f"{text}, by best effort", reason)


def _values(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())
