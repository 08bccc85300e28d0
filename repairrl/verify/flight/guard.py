"""A shield for the flight environment, made from a proof."""

from __future__ import annotations

import logging
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from numpy.typing import NDArray

from repairrl._support.files import StrPath
from repairrl.envs.flight import MARGIN, MAX_ACCELERATION, FlightEnv, FlightState, acceleration_of
from repairrl.errors import InputError, NoSafeActionError
from repairrl.verify.flight.geometry import band
from repairrl.verify.flight.proof import FlightProof

logger = logging.getLogger(__name__)

Array = NDArray[np.float32]

# Closer than this counts as a collision, so that rounding cannot use up the last of the clearance.
# It is less than the proof's own tolerance, so the verified policy never trips it in a proved cell.
TRIGGER = MARGIN + 1e-6
# A replacement aims this far away.
TARGET = MARGIN + 1.0


class FlightGuard(gymnasium.Wrapper[Array, Array, Array, Array]):
    """Replaces an acceleration in the forbidden band by the nearest one that clears by a foot.

    The forbidden band holds the accelerations that collide if they are held. The verified policy is never
    overridden in a proved cell. Any other action is checked there too, since the proof says nothing of
    exploration noise or retrained weights. An action that clears when held can be held again, so an encounter
    that starts avoidable never collides. Each step's `info["shield"]` has the usual keys, and `proved`.

    Args:
        env: `repairrl/Flight-v0`, with no wrapper that changes actions.
        proof: The result of `verify_flight`, or the folder that `repairrl verify flight` wrote.
        fallback: The action to take in a state from which every acceleration collides.

    Raises:
        InputError: The environment is another one or changes actions, or the proof cannot be read.
        NoSafeActionError: From `step`, if every acceleration collides and there is no fallback.

    Examples:
        An intruder is 50 ft above and 10 s away. Coasting would hit it, so the guard steps in. It is as safe
        with a proof that was cut short:

        >>> import gymnasium, numpy, repairrl, repairrl.envs
        >>> from repairrl.verify.flight import verify_flight
        >>> env = repairrl.FlightGuard(gymnasium.make("repairrl/Flight-v0"), verify_flight(timeout=0.2))
        >>> _ = env.reset(options={"state": (50, 0, 10)})
        >>> *_, info = env.step(numpy.zeros(1, "float32"))
        >>> info["shield"]["overridden"]
        True
    """

    def __init__(
        self, env: gymnasium.Env[Array, Array], proof: FlightProof | StrPath, *, fallback: Any = None
    ) -> None:
        super().__init__(env)
        if not isinstance(env.unwrapped, FlightEnv):
            raise InputError(f"FlightGuard wraps a FlightEnv, not a {type(env.unwrapped).__name__}.")
        _refuse_action_wrappers(env)
        self._flight = env.unwrapped
        self._cells = (proof if isinstance(proof, FlightProof) else FlightProof.load(proof)).cells
        self._fallback = None if fallback is None else _action(acceleration_of(fallback))
        self._warned = False

    def step(self, action: Array) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        state, proposed = self._flight.state, acceleration_of(action)
        proved, executed, avoidable = self._cells.proves(state), action, True
        if state.collides(proposed, margin=TRIGGER):
            replacement = _nearest_safe(state, proposed)
            avoidable = replacement is not None
            executed = self._give_up(state) if replacement is None else replacement
            if proved and not self._warned:
                logger.warning("An unsafe action in a proved cell: this is not the policy that was verified.")
                self._warned = True
        observation, reward, terminated, truncated, info = self.env.step(executed)
        info["shield"] = _report(action, executed, avoidable=avoidable, proved=proved)
        return observation, reward, terminated, truncated, info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        state, idle = self._flight.state, _action(0)
        avoidable = _nearest_safe(state, 0) is not None
        report = _report(idle, idle, avoidable=avoidable, proved=self._cells.proves(state))
        return observation, {**info, "shield": report}

    def _give_up(self, state: FlightState) -> Array:
        if self._fallback is None:
            raise NoSafeActionError(
                f"No acceleration avoids a collision from {state}, and there is no fallback."
            )
        return self._fallback.copy()


def _report(proposed: Array, executed: Array, *, avoidable: bool, proved: bool) -> dict[str, Any]:
    return {
        "proposed": proposed,
        "executed": executed,
        "overridden": acceleration_of(executed) != acceleration_of(proposed),
        "in_winning_region": avoidable,
        "recovering": False,
        "violations": [],
        "repaired": False,
        "repair_failed": False,
        "proved": proved,
    }


def _nearest_safe(state: FlightState, proposed: float) -> Array | None:
    point = np.array(state)
    edges = np.clip(band(point, point, TARGET), -MAX_ACCELERATION, MAX_ACCELERATION).tolist()
    options = [_action(edge) for edge in sorted(edges, key=lambda edge: abs(edge - proposed))]
    for margin in (TRIGGER, MARGIN):
        for option in [*options, _action(MAX_ACCELERATION), _action(-MAX_ACCELERATION)]:
            if not state.collides(acceleration_of(option), margin=margin):
                return option
    return None


def _action(acceleration: float) -> Array:
    return np.array([acceleration / MAX_ACCELERATION], dtype=np.float32)


def _refuse_action_wrappers(env: gymnasium.Env[Any, Any]) -> None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.ActionWrapper):
            name = type(env).__name__
            raise InputError(
                f"{name} would change an action after it was checked. Put it outside FlightGuard."
            )
        env = env.env
