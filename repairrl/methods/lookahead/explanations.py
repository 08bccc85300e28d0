"""Why the steps seen differ from the simulator's: named parameters, gains and a delay, and then a margin.

As for the other methods, the explanation that describes the steps in the fewest bits wins. An entry of an
outcome costs the logarithm of the width that an explanation leaves it, and each of its numbers has a price.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from repairrl.evidence.faults import LONGEST_DELAY, Fault
from repairrl.methods.lookahead.disturbances import Physics, stepped
from repairrl.models.running.simulation import Simulation
from repairrl.models.transitions import Floats, Integers

# The prices in bits: the more a number says of the cause, the less it costs.
_PARAMETER, _GAIN, _DELAY, _OFFSET, _CHANGE, _REVERSAL = 10, 12, 8, 16, 16, 64
_DEVIATIONS, _LEAST_FOR_OFFSET, _MOST_NUMBERS = 4.5, 4, 4
_FITTED = {True: 512, False: 16}
_EVERY = -1


class Steps(NamedTuple):
    """A row for each step seen. `recent` has its commands, the latest first, of which `ages` + 1 are known.

    `bits` is what it cost under the version that was in force.
    """

    states: NDArray[Any]
    recent: Floats
    ages: Integers
    outcomes: Floats
    bits: Floats

    def some(self, rows: Any) -> Steps:
        return Steps(*(each[rows] for each in self))


class Explanation(NamedTuple):
    physics: Physics
    faults: tuple[Fault, ...]
    bits: float
    steps: int


@dataclass(frozen=True)
class _Hypothesis:
    """Which numbers are free. `gains` has entries of the action, or `_EVERY` for one gain on all of them."""

    parameters: tuple[str, ...] = ()
    gains: tuple[int, ...] = ()
    delay: int = 0


class Explainer:
    """`scale` has a usual size for each entry of an outcome."""

    def __init__(self, simulation: Simulation, draws: Floats, scale: Floats) -> None:
        self._simulation, self._draws, self._scale = simulation, draws, scale

    def tolerance(self, outcomes: Floats) -> Floats:
        """For labels that were rounded to float32, and solvers that stop early."""
        return 1e-5 * (self._scale + np.abs(outcomes))

    def envelope(self, steps: Steps, physics: Physics) -> tuple[Floats, Floats]:
        """The least and the greatest outcomes of each step, without any margin."""
        count, rows = len(steps.ages), np.arange(len(steps.ages)).repeat(len(self._draws))
        found = self._predicted(steps.some(rows), physics, np.tile(self._draws, (count, 1)))
        found, tolerance = found.reshape(count, len(self._draws), -1), self.tolerance(steps.outcomes)
        return found.min(axis=1) - tolerance, found.max(axis=1) + tolerance

    def _predicted(self, steps: Steps, physics: Physics, draws: Floats) -> Floats:
        found = stepped(
            self._simulation, steps.states, steps.recent[:, physics.delay], physics.conditions(draws)
        )
        return np.nan_to_num(found, nan=1e30, posinf=1e30, neginf=-1e30)

    def best(self, steps: Steps, changes: list[int]) -> tuple[Explanation, int]:
        """The explanation of the steps from the best of these places on, and that place."""
        found = [(self._best(steps.some(slice(at, None))), at) for at in changes]
        return min(
            found, key=lambda each: each[0].bits + steps.bits[: each[1]].sum() + _CHANGE * bool(each[1])
        )

    def _best(self, steps: Steps) -> Explanation:
        """Numbers are freed one by one, while that saves bits."""
        low, high = self.envelope(steps, Physics())
        middle = self._predicted(steps, Physics(), np.full((len(low), 1), 0.5))
        noise = (high + low) / 2 - middle, (high - low) / 2
        hypothesis, found = _Hypothesis(), self._fitted(_Hypothesis(), steps, noise)
        for _ in range(_MOST_NUMBERS):
            others = [(self._fitted(each, steps, noise), each) for each in self._wider(hypothesis)]
            if not others or (best := min(others, key=lambda each: each[0].bits))[0].bits >= found.bits:
                break
            found, hypothesis = best
        return self._fitted(hypothesis, steps, noise, is_final=True)

    def _wider(self, hypothesis: _Hypothesis) -> Iterator[_Hypothesis]:
        simulation, controls = self._simulation, self._simulation.controls
        free = [name for name in simulation.parameters if name not in hypothesis.parameters]
        # Two parameters may move the same entries, so that neither helps alone.
        for names in dict.fromkeys(
            [*((name,) for name in free), tuple(free[:_MOST_NUMBERS])] if free else ()
        ):
            yield replace(hypothesis, parameters=(*hypothesis.parameters, *names))
        if controls.choices is None and _EVERY not in hypothesis.gains:
            yield replace(hypothesis, gains=(_EVERY,))
            for entry in range(controls.size if controls.size > 1 else 0):
                yield from [replace(hypothesis, gains=(*hypothesis.gains, entry))] * (
                    entry not in hypothesis.gains
                )
        for delay in () if hypothesis.delay else range(1, LONGEST_DELAY + 1):
            yield replace(hypothesis, delay=delay)

    def _physics(self, hypothesis: _Hypothesis, numbers: Floats) -> Physics:
        """Each number is 1 where the simulator is right."""
        assumed, gains = self._simulation.parameters, np.ones(self._simulation.controls.size)
        changes = {
            name: float(assumed[name] + (number - 1) * (assumed[name] or 1))
            for name, number in zip(hypothesis.parameters, numbers, strict=False)
        }
        for entry, number in zip(hypothesis.gains, numbers[len(changes) :], strict=True):
            gains[slice(None) if entry == _EVERY else entry] = number
        return Physics(changes, gains.tolist() if hypothesis.gains else None, hypothesis.delay)

    def _fitted(
        self, hypothesis: _Hypothesis, steps: Steps, noise: tuple[Floats, Floats], *, is_final: bool = False
    ) -> Explanation:
        from scipy.optimize import least_squares

        known = steps.ages >= hypothesis.delay
        if not known.any():
            return Explanation(Physics(), (), np.inf, 0)
        steps, (bias, reach) = steps.some(known), (each[known] for each in noise)
        numbers, doubt = np.ones(len(hypothesis.parameters) + len(hypothesis.gains)), np.zeros(reach.shape[1])

        def residuals(numbers: Floats, rows: slice) -> Floats:
            some = steps.some(rows)
            middle = self._predicted(
                some, self._physics(hypothesis, numbers), np.full((len(some.ages), 1), 0.5)
            )
            return some.outcomes - middle - bias[rows]

        if len(numbers):
            rows = slice(-_FITTED[self._simulation.is_batched], None)
            # It sets out from just below 1, since a simulator may clip a command that is made stronger.
            fit = least_squares(
                lambda each: (residuals(each, rows) / reach[rows]).ravel(),
                0.99 * numbers,
                diff_step=1e-3,
                max_nfev=8,
            )
            # What the noise leaves in doubt about the numbers is a margin, which shrinks as steps come in.
            leverage = (
                np.einsum("ij,ji->i", fit.jac, np.linalg.pinv(fit.jac)).clip(0).reshape(-1, reach.shape[1])
            )
            numbers, doubt = fit.x, (_DEVIATIONS * np.sqrt(leverage / 3) * reach[rows]).max(axis=0)
        physics = self._physics(hypothesis, numbers)
        if is_final:
            low, high = self.envelope(steps, physics)
            missed, reach = steps.outcomes - (high + low) / 2, (high - low) / 2
        else:
            missed = residuals(numbers, slice(None))
        low, high, bits, faults = self._margins(missed, reach + doubt, self.tolerance(steps.outcomes))
        doubt[doubt < 4 * self.tolerance(steps.outcomes).max(axis=0)] = 0
        if (low - doubt).any() or (high + doubt).any():
            physics = replace(physics, low=(low - doubt).tolist(), high=(high + doubt).tolist())
        price = (
            _PARAMETER * len(hypothesis.parameters)
            + _GAIN * len(hypothesis.gains)
            + _DELAY * bool(hypothesis.delay)
        )
        # A large change is less likely than a small one, and one of sign least of all.
        is_scale = [self._simulation.parameters[name] != 0 for name in hypothesis.parameters]
        is_reversed = (numbers < 0) & np.array(is_scale + [True] * len(hypothesis.gains), dtype=bool)
        bits = (
            bits / known.mean()
            + price
            + (8 * np.log2(1 + np.abs(numbers - 1)) + _REVERSAL * is_reversed).sum()
        )
        return Explanation(physics, (*self._faults(hypothesis, physics), *faults), float(bits), len(known))

    def _margins(
        self, missed: Floats, reach: Floats, unit: Floats
    ) -> tuple[Floats, Floats, float, list[Fault]]:
        """For each entry the cheapest of no margin, a lasting offset, and a range that holds the rest."""
        count, lows, highs, total, faults = len(missed), [], [], 0.0, []
        # An offset that rested on more steps than a parameter does would win by its smaller doubt alone.
        fitted = min(count, _FITTED[self._simulation.is_batched])
        for name, misses, widths, units in zip(
            self._simulation.names, missed.T, reach.T, unit.T, strict=True
        ):
            beyond = np.abs(misses) > widths
            rate, bits, low, high = float(beyond.mean()), float(np.log2(widths / units).sum()), 0.0, 0.0
            if rate:
                low, high = (1.25 + 1 / count) * np.array(
                    [min((misses + widths).min(), 0), max((misses - widths).max(), 0)]
                )
                entropy = -sum(each * np.log2(each) for each in (rate, 1 - rate) if each)
                bits += 2 * _OFFSET + count * entropy + np.log2(1 + (high - low) / 2 / widths[beyond]).sum()
                mean, doubt = misses.mean(), _DEVIATIONS * widths.mean() / np.sqrt(3 * fitted)
                if is_lasting := count >= _LEAST_FOR_OFFSET and bool(
                    (np.abs(misses - mean) <= widths + doubt).all()
                ):
                    bits = _OFFSET + np.log2((widths + doubt) / units).sum()
                    low, high, rate = mean - doubt, mean + doubt, 1.0
                ends = {"low": float(f"{low:.2g}"), "high": float(f"{high:.2g}")}
                faults.append(Fault("offset", rate, always=is_lasting, variable=name, **ends))  # type: ignore[arg-type]
            lows.append(low)
            highs.append(high)
            total += bits
        return np.array(lows), np.array(highs), total, faults

    def _faults(self, hypothesis: _Hypothesis, physics: Physics) -> Iterator[Fault]:
        if hypothesis.delay:
            yield Fault("late", always=True, steps=hypothesis.delay)
        for name in hypothesis.parameters:
            assumed = self._simulation.parameters[name]
            yield Fault(
                "parameter", always=True, variable=name, value=physics.parameters[name], assumed=assumed
            )
        for entry in hypothesis.gains:
            assert physics.gains is not None
            which = None if entry == _EVERY else f"action[{entry}]"
            yield Fault("gain", always=True, gain=physics.gains[entry], variable=which)
