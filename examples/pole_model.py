"""From one guarantee and a simulator to a shield that keeps CartPole's pole up, even after its motor weakens.

Run: python examples/pole_model.py [PICTURE]
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np

import repairrl

SPECIFICATION = Path(__file__).with_name("pole.spectra")
ACTIONS = [{"push": "LEFT"}, {"push": "RIGHT"}]


def step(state, action, rng, force=10.0):
    """The pole's part of CartPole's equations, for many states at once."""
    angle, spin = state["angle"], state["spin"]
    push = force if action["push"] == "RIGHT" else -force
    drive = (push + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * drive) / (0.5 * (4 / 3 - np.cos(angle) ** 2 / 11))
    return {"angle": angle + 0.02 * spin, "spin": spin + 0.02 * turn}


def label_state(observation, info):
    return {"angle": observation[2], "spin": observation[3]}


def falls(env, episodes=30):
    """In how many episodes a random agent lets the pole lean too far."""
    env.action_space.seed(0)
    count = 0
    for seed in range(episodes):
        env.reset(seed=seed)
        fell = done = False
        while not done:
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            fell, done = fell or abs(observation[2]) > 0.2, terminated or truncated
        count += fell
    return f"{count} of {episodes}"


def main():
    model = repairrl.Model.from_simulator(SPECIFICATION, step, ACTIONS, seed=0)
    static, repairing = (
        repairrl.ShieldWrapper(
            gymnasium.make("CartPole-v1"),
            SPECIFICATION,
            model=model,
            label_state=label_state,
            label_action=ACTIONS.__getitem__,
            on_violation=mode,
        )
        for mode in ("warn", "repair")
    )
    print("Falls with no shield:", falls(gymnasium.make("CartPole-v1")))
    print("Falls with the shield:", falls(repairing))

    static.unwrapped.force_mag = repairing.unwrapped.force_mag = 7.0
    print("Falls with a weak motor and the static shield:", falls(static))
    print("Falls with a weak motor and the repairing shield:", falls(repairing))
    print(repairing.repairs[-1].explain())
    if len(sys.argv) > 1:
        repairrl.plot_shield(repairing.shield, "angle", "spin", before=static.shield, path=sys.argv[1])


if __name__ == "__main__":
    main()
