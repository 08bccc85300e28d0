"""The kinds of explanation, as plain data and in words. They are the same for every method."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from repairrl.variables import Grid, Sensor, State, Value, Variable, exact, format_value

Kind = Literal["late", "lost", "slip", "gain", "offset", "parameter", "other", "noise", "outliers", "stuck"]
Shift = tuple[dict[str, Value], str, float, float]
"""Some outputs, or none for all, a variable, and the least and the most that is added to it."""

LONGEST_DELAY = 8
BURSTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
"""The bursts that are planned for. They are few, so that a rate that wavers makes no new version."""

PLAUSIBLE, TOLERABLE = 1e-3, 1e-2
"""The chance of a longer burst that a shield aims for, and the greatest that it takes to keep working."""

_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight")


@dataclass(frozen=True)
class Fault:
    """One way in which the world differs from the original assumptions.

    Attributes:
        kind: "late", "lost" or "slip" for the commands, "gain" for their strength, "offset" for a variable
            that ends elsewhere, "parameter" for one of a simulator's, "other" for steps that none of these
            explains, and "noise", "outliers" or "stuck" for a sensor.
        rate: The share of the steps that could show it on which it struck.
        persistence: The chance that it strikes again next time, once it has. It is 1 if it may never pause.
        always: Whether it has struck at every chance, and often enough to be taken for the new law.
        steps: How late the commands are.
        start: Which outputs act before an episode's first command arrives. None if any may.
        acts: Pairs of the outputs commanded and those that act. None in second place: nothing moves.
        action: The outputs whose gain or offset it is. None for all.
        gain: The factor on what the action does.
        shifts: What that adds to a variable, for each action that it concerns.
        variable: The variable with the offset or the sensor, the parameter, or the action's entry with the
            gain.
        value: What the parameter is.
        assumed: What it was given as.
        low: The least offset, in that variable's units.
        high: The greatest offset, or the bound on the noise.
        condition: Where it strikes, in Spectra. None for anywhere.
        where: The same as a variable, the positions of two values, and whether it lies between them.
    """

    kind: Kind
    rate: float = 1.0
    persistence: float = 1.0
    always: bool = False
    steps: int = 0
    start: dict[str, Value] | None = None
    acts: tuple[tuple[dict[str, Value], dict[str, Value] | None], ...] = ()
    action: dict[str, Value] | None = None
    gain: float | None = None
    shifts: tuple[Shift, ...] = ()
    variable: str | None = None
    low: float = 0
    high: float = 0
    condition: str | None = None
    where: tuple[str, int, int, bool] | None = None
    value: float | None = None
    assumed: float | None = None

    @property
    def in_commands(self) -> bool:
        """Whether the world keeps its laws, but for another command than the one given."""
        return self.kind in ("late", "lost", "slip")

    @property
    def in_sensor(self) -> bool:
        """Whether the world keeps its laws, and is misread."""
        return self.kind in ("noise", "outliers", "stuck")

    @property
    def shape(self) -> tuple[object, ...]:
        """All of it but how often it strikes."""
        size = round(self.gain or 0, 1), self.low, self.high, self.variable
        return self.kind, self.always, self.steps, self.start, self.acts, self.action, size, self.condition

    @property
    def offsets(self) -> tuple[Shift, ...]:
        """What a gain or an offset adds to the variables."""
        if self.variable is not None and not self.in_sensor:
            return ((self.action or {}, self.variable, self.low, self.high),)
        return self.shifts

    def describe(self, *, figures: bool = True) -> str:
        """Say it in one sentence.

        Args:
            figures: Whether to give the rate.

        Returns:
            A sentence such as "Commands act two steps late."
        """
        often = "" if self.rate == 1 else f" {min(max(self.rate, 0.01), 0.99):.0%} of the time"
        often = often if figures else " at times" * (not self.always)
        often += f" where `{self.condition}`" if self.condition else ""
        if self.kind == "late":
            return f"Commands act {_NUMBERS[self.steps]} step{'s' * (self.steps > 1)} late{often}."
        if self.kind == "lost":
            acting = self.acts[0][1]
            instead = "nothing moves" if acting is None else f"the world acts as if {_named(acting)}"
            return f"Commands are lost{often}, and {instead}."
        if self.kind == "slip":
            count = len({_named(given) for given, _ in self.acts})
            if len(self.acts) == count * (count - 1) > 2:
                return f"Actions slip{often}: each acts as any other."
            pairs = "; ".join(
                f"{_named(given)} acts as {_named(acting or {})}" for given, acting in self.acts
            )
            return f"Actions slip{often}: {pairs}."
        if self.gain is not None:
            change = f"{abs(self.gain - 1):.0%} {'weaker' if self.gain < 1 else 'stronger'}"
            subject = _named(self.action) if self.action else self.variable and f"`{self.variable}`"
            return f"{subject or 'Every command'} is {change}{often}."
        if self.kind == "parameter":
            return f"`{self.variable}` is {self.value:.3g}, not {self.assumed:.3g}."
        if self.kind == "offset":
            after = f" after {_named(self.action)}" if self.action else ""
            return f"`{self.variable}` ends {_span(self.low, self.high)} than assumed{after}{often}."
        if self.kind == "noise":
            return f"The readings of `{self.variable}` are noisy: up to {self.high:g} off."
        if self.kind == "outliers":
            return f"The reading of `{self.variable}` is wild{often or ' at times'}."
        if self.kind == "stuck":
            return f"The reading of `{self.variable}` gets stuck."
        return "Some steps have another cause."


def are_alike(one: Fault, other: Fault) -> bool:
    """Whether they have the same shape, and the same odds of a strike to within a factor of 1.5."""
    odds = sorted([one.rate * (1 - other.rate), other.rate * (1 - one.rate)])
    return one.shape == other.shape and odds[1] <= 1.5 * odds[0]


def burst(fault: Fault, chance: float = PLAUSIBLE) -> int | None:
    """The length that a burst passes with at most this chance. None if that is too long to plan for."""
    if fault.always or fault.persistence >= 1:
        return None
    length = math.ceil(math.log(chance, fault.persistence)) - 1
    return next((each for each in BURSTS if each >= length), None)


def sensors_with(faults: Iterable[Fault], declared: Iterable[Sensor]) -> tuple[Sensor, ...]:
    """The declared sensors, with these faults of theirs and of others."""
    sensors = {sensor.name: sensor for sensor in declared}
    for fault in faults:
        if fault.in_sensor and (name := fault.variable):
            old = sensors.get(name, Sensor(name))
            outliers, sticks = old.outliers or fault.kind == "outliers", old.sticks or fault.kind == "stuck"
            sensors[name] = Sensor(name, max(old.noise, fault.high), outliers, sticks)
    return tuple(sensors.values())


def cell_width(variable: Variable) -> Fraction:
    return exact(variable.values.width) if isinstance(variable.values, Grid) else Fraction(1)


def _named(outputs: State) -> str:
    return "`" + " & ".join(f"{name} = {format_value(value)}" for name, value in outputs.items()) + "`"


def _span(low: float, high: float) -> str:
    if low < 0 < high:
        return f"up to {-low:g} lower or {high:g} higher"
    near, far = sorted([abs(low), abs(high)])
    return f"{near:g}{f' to {far:g}' * (near != far)} {'lower' if low < 0 else 'higher'}"
