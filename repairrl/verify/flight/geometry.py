"""The forbidden band of accelerations in closed form, and the critical set."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from repairrl.envs.flight import CONFLICT, MARGIN, MAX_ACCELERATION, MAX_RATE, MAX_TIME, FlightState
from repairrl.verify.network import Floats

# The box of states (z, v, t1) that is partitioned. Coasting never collides from further than 4,600 ft.
DOMAIN = np.array([[-5120.0, -MAX_RATE, -CONFLICT], [5120.0, MAX_RATE, MAX_TIME]])


def a_min(z: ArrayLike, v: ArrayLike, t1: ArrayLike, t2: ArrayLike, margin: float = MARGIN) -> Floats:
    """The intruder stays more than `margin` above during `[t1, t2]` exactly when `a > a_min` is held.

    Only the future counts: `t1` is raised to 0, and a conflict that is over allows anything.
    """
    gap, v, t1, t2 = (np.asarray(x, dtype=float) for x in (np.subtract(margin, z), v, np.maximum(t1, 0), t2))
    with np.errstate(all="ignore"):  # each quotient is used only where it is defined

        def needed(t: Floats) -> Floats:
            return np.where(t > 0, 2 * (gap - v * t) / t / t, np.where(gap >= 0, np.inf, -np.inf))

        # Sinking towards the margin, the closest approach can fall inside the conflict.
        dips = (gap < 0) & (v < 0) & (t1 < 2 * gap / v) & (2 * gap / v < t2)
        least = np.maximum(np.maximum(needed(t1), needed(t2)), np.where(dips, v * v / (-2 * gap), -np.inf))
    return np.where(t2 < 0, -np.inf, least)


def a_max(z: ArrayLike, v: ArrayLike, t1: ArrayLike, t2: ArrayLike, margin: float = MARGIN) -> Floats:
    """The intruder stays more than `margin` below during `[t1, t2]` exactly when `a < a_max` is held."""
    return -a_min(np.negative(z), np.negative(v), t1, t2, margin)


def band(lower: Floats, upper: Floats, margin: float = MARGIN) -> tuple[Floats, Floats]:
    """For each box of states, the smallest closed interval with every acceleration that collides in it."""
    (z_low, v_low, soonest), (z_high, v_high, latest) = lower.T, upper.T
    times = (soonest, latest + CONFLICT)
    return a_max(z_high, v_high, *times, margin), a_min(z_low, v_low, *times, margin)


def hopeless(lower: Floats, upper: Floats) -> NDArray[np.bool_]:
    """Boxes in which every state collides whatever is done. A large box that does may be missed."""
    (z_low, v_low, soonest), (z_high, v_high, latest) = lower.T, upper.T
    shared = (latest, soonest + CONFLICT)
    no_way_up = a_min(z_high, v_high, *shared) >= MAX_ACCELERATION
    no_way_down = a_max(z_low, v_low, *shared) <= -MAX_ACCELERATION
    return np.asarray((shared[0] <= shared[1]) & no_way_up & no_way_down)


def is_critical(states: Floats) -> NDArray[np.bool_]:
    """Whether coasting collides and some available acceleration still clears."""
    low, high = band(states, states)
    return (low <= 0) & (high >= 0) & ((high < MAX_ACCELERATION) | (low > -MAX_ACCELERATION))


def sample_critical(count: int, random: np.random.Generator) -> Floats:
    """States drawn uniformly from the critical set."""
    reach = MARGIN + MAX_RATE * CONFLICT
    found, total = [], 0
    while total < count:
        # Drawing the height at the end of the conflict in place of z is a shear, which keeps volumes.
        states = random.uniform([-reach, *DOMAIN[0, 1:]], [reach, *DOMAIN[1, 1:]], (min(3 * count, 2**17), 3))
        states[:, 0] -= states[:, 1] * (states[:, 2] + CONFLICT)
        found.append(states[is_critical(states)])
        total += len(found[-1])
    return np.vstack(found)[:count]


def as_state(states: Floats) -> FlightState:
    """Rows of (z, v, t1) for the simulator."""
    return FlightState(*states.T)
