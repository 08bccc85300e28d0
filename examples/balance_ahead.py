"""From one guarantee to an agent that is trained on a MuJoCo task without one fall.

It needs the extras mujoco and rl.
Run: python examples/balance_ahead.py [STEPS]
"""

import sys

import gymnasium
from stable_baselines3 import PPO

import repairrl

SPECIFICATION = """
module Balance
env Real(-2..2) cart;
env Real(-2..2) angle;
gar upright: G(abs(angle) < 0.2 & abs(cart) < 0.9);
"""


class CountBreaches(gymnasium.Wrapper):
    breaches = 0

    def step(self, action):
        *step, info = self.env.step(action)
        self.breaches += bool(info["shield"]["broken_guarantees"])
        return *step, info


def main():
    shielded = repairrl.ShieldWrapper(
        gymnasium.make("InvertedPendulum-v5"),
        repairrl.Specification.parse(SPECIFICATION),
        model=repairrl.Model.from_env(gymnasium.make("InvertedPendulum-v5")),
        lookahead=30,
        label_state=lambda obs, info: {"cart": obs[0], "angle": obs[1]},
        penalty=1.0,
    )
    print(shielded.shield.model_basis)
    env = CountBreaches(shielded)
    PPO("MlpPolicy", env, n_steps=512, seed=0).learn(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
    print("Breaches in training:", env.breaches)


if __name__ == "__main__":
    main()
