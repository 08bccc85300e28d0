"""A mine that floods, a pump that must not run in methane, and an electricity tariff that changes."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from repairrl.envs.variants import Variant, is_deployment
from repairrl.errors import InputError

HIGH_WATER = 10.0
MAX_WATER = 18.0
PUMP_RATE = 6.0
INFLOW_RATES = (0.0, 0.5, 2.0)
INFLOW_CHAIN = ((0.80, 0.18, 0.02), (0.10, 0.80, 0.10), (0.02, 0.28, 0.70))
METHANE_APPEARS = 1 / 6
METHANE_CLEARS = 0.25
TARIFFS = (1.0, 4.0)
TARIFF_STAYS = 0.7
SWITCH_ON_COST = 0.5
SWITCH_OFF_COST = 0.1
HIGH_WATER_COST = 1.0
EPISODE_STEPS = 2000

_INFLOW_THRESHOLDS = [list(accumulate(row))[:-1] for row in INFLOW_CHAIN]

Observation = NDArray[np.float32]


def label_state(observation: Observation | Sequence[float], info: dict[str, Any]) -> dict[str, bool]:
    """Label an observation of Minepump.

    Args:
        observation: What the environment returned.
        info: The info that came with it, which is not used.

    Returns:
        The inputs of `specs/minepump.spectra`.

    Examples:
        >>> from repairrl.envs import minepump
        >>> minepump.label_state(*minepump.MinepumpEnv().reset(seed=0))
        {'methane': False, 'highwater': False}
    """
    return {"methane": bool(observation[0]), "highwater": bool(observation[1])}


def label_action(action: int) -> dict[str, bool]:
    """Label an action of Minepump.

    Args:
        action: 1 runs the pump, and 0 stops it.

    Returns:
        The outputs of `specs/minepump.spectra`.

    Examples:
        >>> from repairrl.envs import minepump
        >>> minepump.label_action(1)
        {'pump': True}
    """
    return {"pump": bool(action)}


def next_water(water: float, inflow: int, pump: bool) -> float:
    return min(max(water + INFLOW_RATES[inflow] - PUMP_RATE * pump, 0.0), MAX_WATER)


def step_cost(was_pumping: bool, pump: bool, tariff: float, water: float) -> float:
    """What a step costs, given the tariff and the water that it ends with."""
    switching = 0.0 if pump == was_pumping else SWITCH_ON_COST if pump else SWITCH_OFF_COST
    return switching + tariff * pump + HIGH_WATER_COST * (water > HIGH_WATER)


class MinepumpEnv(gymnasium.Env[Observation, np.int64]):
    """A mine that floods. Action 1 runs the pump, and action 0 stops it.

    The observation is methane, high water, the previous value of each, the water level, the inflow state
    and the tariff.

    The environment checks the ideal guarantees on the actions that it is given: the pump runs after high
    water without methane (`guarantee1`), and is off after methane (`guarantee2`). An episode's last `info`
    has `is_success`, `broken` (for each guarantee, the number of steps that broke it) and `fault_seen`
    (whether methane came with high water).

    Args:
        variant: In "training", methane never comes with high water. In "deployment" it does.
        episode_steps: The length of an episode.
        observe_pump: Add to the observation whether the pump is running.

    Raises:
        InputError: The variant is unknown, or `episode_steps` is less than 1.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("repairrl.envs:repairrl/Minepump-v0", variant="deployment")
        >>> env.reset(seed=0)[0].shape
        (7,)
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self, *, variant: Variant = "training", episode_steps: int = EPISODE_STEPS, observe_pump: bool = False
    ) -> None:
        if episode_steps < 1:
            raise InputError(f"episode_steps must be at least 1, not {episode_steps}.")
        self._deployed = is_deployment(variant)
        self._episode_steps = episode_steps
        self._size = 8 if observe_pump else 7
        low = np.array([0, 0, 0, 0, 0, 0, TARIFFS[0], 0], np.float32)
        high = np.array([1, 1, 1, 1, MAX_WATER, len(INFLOW_RATES) - 1, TARIFFS[1], 1], np.float32)
        self.observation_space = gymnasium.spaces.Box(low[: self._size], high[: self._size])
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._water = float(self.np_random.uniform(0, HIGH_WATER))
        self._inflow = int(self.np_random.integers(len(INFLOW_RATES)))
        self._tariff = int(self.np_random.integers(len(TARIFFS)))
        self._methane = self._had_methane = self._had_high_water = self._pump = self._fault_seen = False
        self._steps = 0
        self._broken = {"guarantee1": 0, "guarantee2": 0}
        return self._observe(), {}

    def step(self, action: np.int64 | int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise InputError(f"The action must be 0 (pump off) or 1 (pump on), not {action!r}.")
        pump = bool(action)
        self._broken["guarantee1"] += self._had_high_water and not self._had_methane and not pump
        self._broken["guarantee2"] += self._had_methane and pump
        self._had_methane, self._had_high_water = self._methane, self._water > HIGH_WATER
        self._fault_seen |= self._had_methane and self._had_high_water
        self._move(pump)
        reward = -step_cost(self._pump, pump, TARIFFS[self._tariff], self._water)
        self._pump = pump
        self._steps += 1
        if self._steps < self._episode_steps:
            return self._observe(), reward, False, False, {}
        success = not any(self._broken.values())
        outcome = {"is_success": success, "broken": dict(self._broken), "fault_seen": self._fault_seen}
        return self._observe(), reward, False, True, outcome

    def _move(self, pump: bool) -> None:
        tariff, methane, inflow = self.np_random.random(3).tolist()
        if tariff >= TARIFF_STAYS:
            self._tariff = 1 - self._tariff
        if methane < (METHANE_CLEARS if self._methane else METHANE_APPEARS):
            self._methane = not self._methane
        self._inflow = bisect(_INFLOW_THRESHOLDS[self._inflow], inflow)
        self._water = next_water(self._water, self._inflow, pump)
        if self._water > HIGH_WATER and not self._deployed:
            self._methane = False

    def _observe(self) -> Observation:
        values = (
            self._methane,
            self._water > HIGH_WATER,
            self._had_methane,
            self._had_high_water,
            self._water,
            self._inflow,
            TARIFFS[self._tariff],
            self._pump,
        )
        return np.array(values[: self._size], np.float32)
