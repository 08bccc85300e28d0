"""A tank whose level is read with noise, and not at all for a while. Usage: python noisy_tank.py [PICTURE]"""

import sys

import gymnasium
import numpy as np

import repairrl

SPECIFICATION = """
module Tank
// @noise 3
env Int(0..60) level;
sys boolean fill;
asm start: level = 30;
asm rises: G(fill & level <= 58 -> next(level) = level + 1 | next(level) = level + 2);
asm falls: G(!fill & level >= 1 -> next(level) = level - 1);
gar between: G(level >= 15 & level <= 45);
"""
BLACKOUT = range(62, 76)


class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 60, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = 30, 0
        return self.read(), {}

    def step(self, action):
        self.level += self.np_random.integers(1, 3) if action else -1
        self.steps += 1
        return self.read(), 0.0, False, False, {}

    def read(self):
        reading = self.level + self.np_random.uniform(-3, 3)
        return np.array([np.nan if self.steps in BLACKOUT else reading], np.float32)


env = repairrl.ShieldWrapper(
    Tank(),
    repairrl.Specification.parse(SPECIFICATION),
    label_state=lambda observation, info: {"level": observation[0]},
    label_action=lambda action: {"fill": bool(action)},
)
env.reset(seed=0)
rows = []
for step in range(120):
    observation, *_, info = env.step(int(not 25 <= step < 65))  # Fill, drain, and fill again, without care.
    rows.append((env.unwrapped.level, observation[0], *info["shield"]["bounds"]["level"]))
truth, readings, least, most = np.array(rows).T
print(f"The level stayed between {truth.min():g} and {truth.max():g}.")
print(f"It was outside its bounds on {((truth < least) | (truth > most)).sum()} steps.")

if len(sys.argv) > 1:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 3), layout="constrained").subplots()
    axes.fill_between(range(len(rows)), least, most, alpha=0.3, linewidth=0, label="bounds")
    axes.plot(truth, color="black", linewidth=1, label="truth")
    axes.plot(readings, ".", color="tab:orange", markersize=4, label="readings")
    axes.hlines([15, 45], 0, len(rows), color="tab:red", linestyle="--", linewidth=1, label="guarantee")
    axes.set(xlabel="step", ylabel="level")
    axes.legend(loc="lower right", ncols=2)
    axes.figure.savefig(sys.argv[1], dpi=110)
