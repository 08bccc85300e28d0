"""Vertical collision avoidance between two aircraft, in feet and seconds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

from repairrl.errors import InputError

MARGIN = 100.0  # H: the aircraft collide when no more than this far apart in height during the conflict
CONFLICT = 5.0  # T: how long they are too close horizontally
MAX_ACCELERATION = 10.0
MAX_RATE = 100.0  # of a new encounter; nothing limits the rate afterwards
MAX_TIME = 40.0
STEP = 1.0
FOR_EVER = 1e300  # finite, so that a product with zero is zero

# The observation is the state divided by these. Powers of two, so that scaling rounds nothing.
SCALES = (512.0, 64.0, 16.0)

EFFORT_COST = 0.1
ALERT_COST = 1.0
COLLISION_COST = 10.0


class FlightState(NamedTuple):
    """The intruder as the ownship sees it. The conflict lasts from `t1` to `t1 + CONFLICT`.

    The fields are floats, or arrays for many encounters at once. The methods use operators alone, so that
    one simulator serves both and stays quick on floats.
    """

    z: Any
    v: Any
    t1: Any

    def after(self, acceleration: Any, seconds: Any) -> FlightState:
        """The state once `acceleration` has been held for `seconds`."""
        z = self.z + self.v * seconds + acceleration * seconds * seconds / 2
        return FlightState(z, self.v + acceleration * seconds, self.t1 - seconds)

    def collides(self, acceleration: Any, within: float = FOR_EVER, margin: float = MARGIN) -> Any:
        """Whether holding `acceleration` collides at any instant of the next `within` seconds."""
        z, v, t1 = self
        start, end = t1 * (t1 > 0), _lesser(t1 + CONFLICT, within)
        # The height is extreme at the ends, or where the rate passes through zero.
        turns = (v + acceleration * start) * (v + acceleration * end) < 0
        turn = _choose(turns, -v / _choose(turns, acceleration, 1.0), start)
        low = high = False
        for time in (start, turn, end):
            height = z + v * time + acceleration * time * time / 2
            low, high = low | (height <= margin), high | (height >= -margin)
        return (start <= end) & low & high

    @property
    def avoidable(self) -> Any:
        """Whether any way of flying clears the intruder. If one does, a full acceleration does."""
        return (self.collides(MAX_ACCELERATION) & self.collides(-MAX_ACCELERATION)) ^ True

    @property
    def over(self) -> Any:
        return self.t1 + CONFLICT <= 0


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return condition * if_true + (1 - condition) * if_false


def _lesser(first: Any, second: Any) -> Any:
    return _choose(first < second, first, second)


def acceleration_of(action: Any) -> float:
    """The relative acceleration that an action commands. Actions beyond [-1, 1] are clipped."""
    try:
        value = float(np.asarray(action, dtype=float).item())
    except (TypeError, ValueError):
        value = math.nan
    if math.isnan(value):
        raise InputError(f"A flight action is one number from -1 to 1, not {action!r}.")
    return MAX_ACCELERATION * min(1.0, max(-1.0, value))


class FlightEnv(gymnasium.Env[NDArray[np.float32], NDArray[np.float32]]):
    """Steer the relative height of an intruder so that it passes more than `MARGIN` above or below.

    An episode is one avoidable encounter, about half of them on a collision course.
    `reset(options={"state": (z, v, t1)})` starts from a given state instead. A step costs a little for
    effort, more if the acceleration would collide were it held, and most for a collision, which
    `info["collision"]` reports.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("repairrl.envs:repairrl/Flight-v0")
        >>> env.reset(seed=0)[0].shape
        (3,)
    """

    def __init__(self) -> None:
        largest = np.finfo(np.float32).max
        self.observation_space = gymnasium.spaces.Box(-largest, largest, (3,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.state = FlightState(0.0, 0.0, MAX_TIME)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self.state = _checked(options["state"]) if options and "state" in options else self._encounter()
        return self._observation(), {"collision": False}

    def step(
        self, action: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        acceleration = acceleration_of(action)
        collision = self.state.collides(acceleration, STEP)
        cost = (
            EFFORT_COST * abs(acceleration) / MAX_ACCELERATION
            + ALERT_COST * self.state.collides(acceleration)
            + COLLISION_COST * collision
        )
        self.state = self.state.after(acceleration, STEP)
        over = collision or self.state.over
        return self._observation(), -cost, over, False, {"collision": collision}

    def _encounter(self) -> FlightState:
        while True:
            rate, time, miss = self.np_random.uniform(-1, 1, 3).tolist()
            v, t1 = MAX_RATE * rate, MAX_TIME * abs(time)
            reach = 2 * MARGIN + abs(v) * CONFLICT
            state = FlightState(miss * reach - v * (t1 + CONFLICT / 2), v, t1)
            if state.avoidable:
                return state

    def _observation(self) -> NDArray[np.float32]:
        z, v, t1 = self.state
        return np.array((z / SCALES[0], v / SCALES[1], t1 / SCALES[2]), dtype=np.float32)


def _checked(given: Any) -> FlightState:
    try:
        state = FlightState(*map(float, given))
    except (TypeError, ValueError):
        state = FlightState(math.nan, math.nan, math.nan)
    if not all(map(math.isfinite, state)):
        raise InputError(f"A flight state is three finite numbers (z, v, t1), not {given!r}.")
    return state
