"""Flies many encounters at once in the simulator."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from repairrl.envs.flight import MAX_ACCELERATION, STEP, FlightEnv
from repairrl.verify.flight.geometry import as_state
from repairrl.verify.flight.policy import accelerations
from repairrl.verify.network import Floats, Network

BATCH = 4096


def collides(policy: Network, starts: Floats, *, held: bool) -> NDArray[np.bool_]:
    """Whether each encounter collides: with its first acceleration held, or with the policy in the loop."""
    collided = np.zeros(len(starts), bool)
    for first in range(0, len(starts), BATCH):
        states = starts[first : first + BATCH]
        flying, commanded = first + np.arange(len(states)), accelerations(policy, states)
        while len(flying):
            now = as_state(states)
            collided[flying] = now.collides(commanded, STEP)
            after = now.after(commanded, STEP)
            goes_on = ~(collided[flying] | after.over)
            flying, states = flying[goes_on], np.column_stack(after)[goes_on]
            commanded = commanded[goes_on] if held else accelerations(policy, states)
    return collided


def trajectory(policy: Network, start: Floats, *, held: bool) -> dict[str, Any]:
    """One episode of the Gymnasium environment: its states, accelerations and outcome."""
    env = FlightEnv()
    env.reset(options={"state": start})
    states, commands, over = [env.state], [], False
    while not over:
        commands.append(float(accelerations(policy, np.array([states[0 if held else -1]]))[0]))
        _, _, over, _, info = env.step(np.array([commands[-1] / MAX_ACCELERATION]))
        states.append(env.state)
    return {"states": states, "accelerations": commands, "collision": info["collision"]}
