"""A bound on risk on Gymnasium's slippery lake. Run it from the repository's root."""

import gymnasium

import repairrl

MOVES = ["LEFT", "DOWN", "RIGHT", "UP"]
labels = {
    "label_state": lambda obs, info: {"row": obs // 4, "col": obs % 4},
    "label_action": lambda action: {"move": MOVES[action]},
}
spec = repairrl.Specification.parse("""
    module SlipperyLake
    env Int(0..3) row;
    env Int(0..3) col;
    sys {LEFT, DOWN, RIGHT, UP} move;
    asm start: row = 0 & col = 0;
    gar no_hole: G(!(row = 1 & (col = 1 | col = 3) | row = 2 & col = 3 | row = 3 & col = 0));
""")

lake = gymnasium.make("FrozenLake-v1")
model = repairrl.Model.from_table(lake.unwrapped.P, **labels)
env = repairrl.ShieldWrapper(lake, spec, model=model, risk=0.25, horizon=100, **labels)

env.reset(seed=0)
env.action_space.seed(0)
falls = goals = 0
for _ in range(500):
    observation, info = env.reset()
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    goals += reward > 0
    falls += terminated and reward == 0
print(f"A random agent reached the goal in {goals} of 500 episodes, and fell in {falls}.")
