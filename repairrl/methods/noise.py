"""Whether a shield exists under the declared noise and, if none does, how much noise it can bear."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from repairrl.errors import LimitError, UnrealizableError
from repairrl.methods.interfaces import method_of
from repairrl.methods.sensors import reaches_of, with_sensors
from repairrl.runtime import Shield
from repairrl.runtime.corridors import wins_from_start
from repairrl.spec import Specification
from repairrl.variables import Grid, Sensor, State, exact

logger = logging.getLogger(__name__)

MOST_STATES = 10_000
"""How many true states one reading may admit."""


class Tolerance(NamedTuple):
    """A finding about the declared noise, in words. If it is too much, `bearable` has bounds that are not."""

    told: str
    bearable: dict[str, float] | None = None


def under_noise(specification: Specification, solve: Callable[[], Shield]) -> Shield:
    """The shield that `solve` gives for exact readings, once it is proved to bear the declared noise."""
    check_size(specification)
    shield = solve()
    if not reaches_of(specification):
        return shield
    if (proved := _proved(shield, specification)) is None:
        raise UnrealizableError(_too_noisy(shield, specification).told)
    return proved


def tolerance(specification: Specification, actions: Sequence[State] | None = None) -> Tolerance:
    """What `check` and `explain` say of a written specification with noise."""
    from repairrl.synthesis.shields import synthesize

    try:
        shield = synthesize(specification, actions, ranks=False)
    except UnrealizableError:
        return Tolerance("No shield exists even with exact readings, so the noise was not judged.")
    if _proved(shield, specification) is None:
        return _too_noisy(shield, specification)
    wild = any(sensor.outliers or sensor.sticks for sensor in specification.sensors)
    but = ", while no reading is an outlier or stuck" if wild else ""
    return Tolerance(
        f"Safety holds under the declared noise{but}. Goals are judged as if readings were exact."
    )


def check_size(specification: Specification) -> None:
    """Refuse noise for which the sets of possible states would be too large to keep."""
    sizes, reaches = {v.name: len(v.values) for v in specification.variables}, reaches_of(specification)
    count = math.prod(min(2 * reach + 1, sizes[name]) for name, reach in reaches.items())
    if count > MOST_STATES:
        raise LimitError(
            f"With @noise on {', '.join(reaches)}, one reading admits {count:,} states, and the limit is "
            f"{MOST_STATES:,}. Use wider cells or coarser units, or declare less noise."
        )


def _proved(shield: Shield, specification: Specification) -> Shield | None:
    """The shield with these sensors, unless the readings can lead it to a step with no allowed action."""
    logger.info("checking the shield against the noise")
    noisy = with_sensors(shield, specification)
    if noisy.tables.uniform or not reaches_of(specification):
        return noisy
    if method_of(shield).needs_one_start(specification):
        return noisy if noisy.strategy.tracker.corridors.wins_from_some_start() else None
    return noisy if wins_from_start(noisy.strategy) else None


def _too_noisy(shield: Shield, specification: Specification) -> Tolerance:
    """Less noise is never harder, so a bisection finds the greatest share of it that is borne."""
    reaches = reaches_of(specification)
    widest = max(reaches.values())
    borne, refuted, certain = 0, widest, True
    while refuted - borne > 1:
        share = (borne + refuted) // 2
        try:
            holds = (
                _proved(shield, specification.with_sensors(_scaled(specification, share, widest))) is not None
            )
        except LimitError:
            holds = certain = False
        borne, refuted = (share, refuted) if holds else (borne, share)
    bearable = {sensor.name: sensor.noise for sensor in _scaled(specification, borne, widest)}
    declared = {sensor.name: sensor.noise for sensor in specification.sensors if sensor.name in reaches}
    cause = "the readings can leave open true states that share no safe action"
    if any(assumption.reserve is not None for assumption in specification.assumptions):
        cause = "failures cannot be counted, so an assumption with @reserve is taken to fail on any step"
    remedy = f"It can bear {_listed(bearable)}" if borne else "It needs exact readings"
    if not certain:
        remedy = (
            f"{remedy if borne else 'It bears exact readings'}, and a limit left open whether it bears more"
        )
    told = (
        f"The noise is the cause: a shield exists for exact readings, but with {_listed(declared)}, {cause}."
    )
    return Tolerance(f"{told} {remedy}.", bearable)


def _scaled(specification: Specification, share: int, whole: int) -> list[Sensor]:
    """The noisy sensors, with a share of their noise in whole cells, and never more than was declared."""
    domains, reaches = {v.name: v.values for v in specification.variables}, reaches_of(specification)

    def scaled(sensor: Sensor) -> Sensor:
        cells, values = reaches[sensor.name] * share // whole, domains[sensor.name]
        return replace(
            sensor, noise=float(cells * exact(values.width)) if isinstance(values, Grid) else cells
        )

    return [scaled(sensor) for sensor in specification.sensors if sensor.name in reaches]


def _listed(bounds: Mapping[str, float]) -> str:
    declarations = {name.partition("[")[0]: bound for name, bound in bounds.items()}
    return " and ".join(f"@noise {bound:.15g} on {name}" for name, bound in declarations.items())
