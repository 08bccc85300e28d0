"""The scenarios under which a plan must be safe: extreme draws, and whatever a repair has added to them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.running.draws import MOST_DRAWS
from repairrl.models.running.simulation import Conditions, Simulation, fixed
from repairrl.models.running.snapshots import REMEDY
from repairrl.models.transitions import Floats

_MOST_CORNERS, _SAMPLED = 16, 16
_TRIED = np.linspace(0, 1, 9)


@dataclass(frozen=True)
class Physics:
    """How the world differs from the simulator, as plain data.

    Commands act `delay` steps late, times their `gains`. Each entry of an outcome ends between its `low` and
    its `high` from what the simulator says.
    """

    parameters: Mapping[str, float] = field(default_factory=dict)
    gains: list[float] | None = None
    delay: int = 0
    low: list[float] | None = None
    high: list[float] | None = None

    @property
    def lasting(self) -> Floats | None:
        """The middle of each margin that leaves out the simulator's own outcome. The rest comes in bursts."""
        if self.low is None or self.high is None:
            return None
        return np.where(np.multiply(self.low, self.high) > 0, np.add(self.low, self.high) / 2, 0)

    def conditions(self, draws: Floats, **more: Any) -> Conditions:
        return Conditions(
            draws, self.parameters, None if self.gains is None else np.array(self.gains), **more
        )

    def calm(self, count: int, **more: Any) -> Conditions:
        """For so many states, with every draw at its median."""
        return self.conditions(np.full((count, 1), 0.5), **more)


class Scenarios:
    """Each has a row of `draws` and, if the physics have a margin, a row of `bursts` on the outcomes."""

    def __init__(self, draws: Floats, physics: Physics, simulation: Simulation, *, fades: bool) -> None:
        self.physics, self._size, self.fades = physics, simulation.size, fades
        self.offset, self.bursts = physics.lasting, None
        if physics.low is not None and physics.high is not None:
            low, high = np.array(physics.low), np.array(physics.high)
            signs = _signs(high > low)
            self.bursts = (np.where(signs > 0, high, low) - self.offset).repeat(len(draws), axis=0)
            draws = np.tile(draws, (len(signs), 1))
        self.draws, self._tiled = draws, dict[int, Conditions]()

    def __len__(self) -> int:
        return len(self.draws)

    def conditions(self, plans: int) -> Conditions:
        """For all scenarios of one plan after another."""
        if plans not in self._tiled:
            more = {}
            if self.offset is not None and self.bursts is not None and self._size:
                more = {
                    "offset": self.offset[: self._size],
                    "burst": np.tile(self.bursts[:, : self._size], (plans, 1)),
                }
            if len(self._tiled) > 64:
                self._tiled.clear()
            self._tiled[plans] = self.physics.conditions(
                np.tile(self.draws, (plans, 1)), fades=self.fades, **more
            )
        return self._tiled[plans]

    @cached_property
    def unseen(self) -> Floats | None:
        """What each scenario adds to the outcome of a step that an environment has labelled already."""
        if self.offset is None or self.bursts is None or len(self.offset) == self._size:
            return None
        return np.asarray(self.offset + self.bursts)


def _signs(varying: NDArray[np.bool_]) -> Floats:
    """A few rows of signs, in which any two of the varying entries take all four pairs."""
    numbers = varying.cumsum() - 1
    bits = [numbers >> bit & 1 for bit in range(int(max(numbers[-1], 0)).bit_length())]
    rows = 1.0 - 2 * np.array([np.zeros_like(numbers), *bits])
    return np.stack([rows, -rows], axis=1).reshape(-1, len(varying))[: None if varying.any() else 1]


def stepped(simulation: Simulation, states: NDArray[Any], actions: Floats, conditions: Conditions) -> Floats:
    """The outcome of one step from each state."""
    run = simulation.run(states, conditions)
    with np.errstate(all="ignore"):
        labels = run.advance(fixed(actions), 1).labels
    return simulation.outcomes(run.states, labels[:, 0].T)


def extreme_draws(simulation: Simulation, states: NDArray[Any]) -> Floats:
    """The corners of the draws if they are few, and whatever takes an outcome further from these states."""
    rng, actions = simulation.rng, simulation.controls.sampled(np.random.default_rng(0), len(states))

    def outcomes(at: int, draws: Floats) -> Floats:
        rng.release(0)
        same = np.full(len(draws), at)
        return stepped(simulation, states[same], actions[same], Conditions(draws))

    count, is_sampled = 0, False
    for at in range(len(states)):
        middle = np.full((67 if simulation.is_batched else 2, 1), 0.5)
        first, unused = outcomes(at, middle), np.random.PCG64(0).state
        count, is_sampled = (
            max(count, min(rng.count, MOST_DRAWS)),
            is_sampled or rng.bit_generator.state != unused,
        )
        if not np.allclose(first, outcomes(at, middle), rtol=1e-6, atol=1e-6, equal_nan=True):
            remedy = (
                "It must draw from rng alone"
                if simulation.is_batched
                else f"{REMEDY} It must draw from np_random"
            )
            raise InputError(
                f"The simulator gave two results for the same state, action and draws. {remedy}."
            )
    corners = (
        itertools.product((0.0, 1.0), repeat=count)
        if 2**count <= _MOST_CORNERS
        else np.outer((0, 1), [1] * count)
    )
    rows = np.array(list(corners)) if count else np.full((1, 1), 0.5)
    trials = np.full((count, len(_TRIED), count), 0.5)
    trials[range(count), :, range(count)] = _TRIED
    for at in range(len(states) if count else 0):
        alone = np.nan_to_num(outcomes(at, trials.reshape(-1, count))).reshape(count, len(_TRIED), -1)
        best = np.concatenate([_TRIED[alone.argmax(axis=1)].T, _TRIED[alone.argmin(axis=1)].T])
        found = outcomes(at, np.concatenate([rows, best]))
        for entry, heights in enumerate(np.concatenate([found, -found], axis=1).T):
            known, own = heights[: -len(best)], heights[entry - len(best)]
            if (
                own > known.max() + 1e-3 * np.ptp(known) + 1e-9
                and not (rows == best[entry]).all(axis=1).any()
            ):
                rows = np.concatenate([rows, best[entry : entry + 1]])
    # Draws that the generator cannot hold are sampled.
    return rows[np.arange(max(len(rows), _SAMPLED * is_sampled)) % len(rows)]
