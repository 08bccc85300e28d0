"""The commands' findings on a written specification: those for exact readings, then held to its noise."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from repairrl._support.limits import run_bounded
from repairrl.errors import LimitError, NoRepairError, UnrealizableError
from repairrl.game import verdict
from repairrl.game.oracle import EmbeddedOracle, Oracle
from repairrl.spec import Specification
from repairrl.variables import Sensor, State

if TYPE_CHECKING:
    from repairrl.game.explain.explanation import Explanation
    from repairrl.methods.noise import Tolerance
    from repairrl.repair.induction.result import Learnt
    from repairrl.repair.result import Repair


def check(spec: Specification, *, oracle: Oracle, cross_check: Oracle | None = None) -> verdict.Verdict:
    """Only the embedded solver judges noise, so no other is then named as deciding or confirming."""
    noisy = _is_noisy(spec)
    found = verdict.check(spec, oracle=oracle, cross_check=cross_check)
    if not (noisy and found.realizable):
        return found
    start = time.perf_counter()
    told, bearable = _tolerance(spec, None, oracle, cross_check)
    seconds = found.seconds + time.perf_counter() - start
    return verdict.Verdict(bearable is None, EmbeddedOracle.name, seconds, None, told, bearable)


def explain(spec: Specification, *, actions: Sequence[State] | None, oracle: Oracle) -> Explanation:
    from repairrl.game import explainer

    noisy = _is_noisy(spec)
    found = explainer.explain(spec, actions=actions, oracle=oracle)
    if not (noisy and (found.realizable or found.shield_exists)):
        return found
    told, bearable = _tolerance(spec, actions, oracle)
    if bearable is not None:
        found = replace(found, realizable=False, shield_exists=False)
    # An assumption that exact readings can do without may be needed to narrow down the truth.
    return replace(found, needed_assumptions=None, noise=told, bearable_noise=bearable)


def repaired(repair: Repair, sensors: Sequence[Sensor]) -> Repair:
    """A repair of the formulas alone, with the sensors again. Its shield must bear them."""
    from repairrl.methods.noise import under_noise
    from repairrl.methods.sensors import with_sensors

    spec, exact = repair.specification.with_sensors(sensors), repair.shield
    if exact is None:
        return replace(repair, specification=spec)
    try:
        shield = under_noise(spec, lambda: with_sensors(exact, spec))
    except UnrealizableError as error:
        raise NoRepairError(f"The best repair has no shield under the declared noise. {error}") from None
    note = "The changes admit true steps that the readings allow. The sensors' errors may hide larger ones."
    return replace(repair, specification=spec, shield=shield, notes=(*repair.notes, note))


def learnt(found: Learnt, actions: Sequence[State] | None, timeout: float | None) -> Learnt:
    """What was learnt, as realizable only if its shield bears the declared noise."""
    spec = found.specification
    try:
        if not (found.realizable and _is_noisy(spec)):
            return found
        told, bearable = run_bounded(lambda _: _tolerance(spec, actions), timeout=timeout)
    except LimitError as error:
        return replace(found, realizable=None, reason=str(error))
    reason = f"{found.reason} {told}".strip() if bearable is None else told
    return replace(found, realizable=bearable is None, reason=reason)


def _is_noisy(spec: Specification) -> bool:
    """It refuses too much noise before anything is solved."""
    if not any(sensor.noise for sensor in spec.sensors):
        return False
    from repairrl.methods.noise import check_size

    check_size(spec)
    return True


def _tolerance(spec: Specification, actions: Sequence[State] | None, *asked: Oracle | None) -> Tolerance:
    from repairrl.methods.noise import tolerance

    found = tolerance(spec, actions)
    if all(oracle is None or isinstance(oracle, EmbeddedOracle) for oracle in asked):
        return found
    return found._replace(told=f"{found.told} Spectra ignores @noise, so it judged only exact readings.")
