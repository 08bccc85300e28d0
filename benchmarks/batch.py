"""What a shield costs on a batch with `label_states`, beside the bare batch and one `ShieldWrapper`.

Times are CPU times, and the runs take turns. *Cold* is the first `reset()` and the first steps, in which the
shield works out its answers. *Warm* is the median of the later rounds, each with a `reset()` of its own.
"""

from __future__ import annotations

import logging
import runpy
import statistics
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

import repairrl

EXAMPLES = Path(__file__).parents[1] / "examples"
COPIES, STEPS, SINGLE_STEPS, ROUNDS = 1024, 500, 3000, 5
PUSHES = [{"push": "LEFT"}, {"push": "RIGHT"}]
LAKE = """module SlipperyLake
env Int(0..3) row; env Int(0..3) col; sys Int(0..3) move;
asm start: row = 0 & col = 0;
gar no_hole: G(!(row = 1 & (col = 1 | col = 3) | row = 2 & col = 3 | row = 3 & col = 0));
"""


def speed(observations, infos):
    return {"speed": np.floor(observations[..., 1] * 10).astype(int) + 20}


def pole(observations, infos):
    return {"angle": observations[..., 2], "spin": observations[..., 3]}


class Lakes(gymnasium.vector.VectorEnv):
    """Gymnasium's slippery lake as one batch, which resets on the step after an end."""

    def __init__(self):
        lake = gymnasium.make("FrozenLake-v1").unwrapped
        self.num_envs, self.metadata = COPIES, {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = lake.observation_space, lake.action_space
        self.observation_space = batch_space(lake.observation_space, COPIES)
        self.action_space = batch_space(lake.action_space, COPIES)
        self._next = np.array(
            [[[(each * 3)[at][1] for at in range(3)] for each in row.values()] for row in lake.P.values()]
        )
        self._ends = np.isin(lake.desc.ravel(), [b"H", b"G"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cells, self._steps, self._over = (
            np.zeros(COPIES, int),
            np.zeros(COPIES, int),
            np.zeros(COPIES, bool),
        )
        return self._cells, {}

    def step(self, actions):
        moved = self._next[self._cells, actions, self.np_random.integers(3, size=COPIES)]
        self._cells, self._steps = moved * ~self._over, (self._steps + 1) * ~self._over
        terminated, truncated = self._ends[self._cells], self._steps >= 100
        self._over = terminated | truncated
        return self._cells, (self._cells == 15) * 1.0, terminated, truncated, {}


def lake(observations, infos):
    return {"row": observations // 4, "col": observations % 4}


def cases():
    """Each one's name, environment, shield and labelling, which serves one copy and many alike."""
    yield "written", "CartPole-v1", repairrl.synthesize(EXAMPLES / "cartpole.spectra", actions=PUSHES), speed
    example = runpy.run_path(str(EXAMPLES / "pole_model.py"))
    specification = example["SPECIFICATION"]
    model = repairrl.Model.from_simulator(specification, example["step"], PUSHES, seed=0)
    yield "grid", "CartPole-v1", repairrl.synthesize(specification, model=model), pole
    table = gymnasium.make("FrozenLake-v1").unwrapped.P
    model = repairrl.Model.from_table(table, label_state=lake, label_action=lambda move: {"move": move})
    shield = repairrl.synthesize(repairrl.Specification.parse(LAKE), model=model, risk=0.25, horizon=100)
    yield "risk", "FrozenLake-v1", shield, lake


def batch_round(envs, seed):
    """Microseconds for a step of the whole batch."""
    actions = np.random.default_rng([seed, 1]).integers(envs.single_action_space.n, size=(STEPS, COPIES))
    began = time.process_time()
    envs.reset(seed=seed)
    for row in actions:
        envs.step(row)
    return (time.process_time() - began) / STEPS * 1e6


def single_round(env, seed):
    actions = np.random.default_rng([seed, 1]).integers(env.action_space.n, size=SINGLE_STEPS).tolist()
    began = time.process_time()
    env.reset(seed=seed)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.process_time() - began) / SINGLE_STEPS * 1e6


def main():
    logging.getLogger("repairrl").setLevel(logging.ERROR)
    print(f"{COPIES:,} copies, {STEPS} steps a round. Microseconds for a step, and ratios.")
    print(f"{'':10}{'bare':>8}{'shielded':>10}{'ratio':>8}{'single':>9}{'copies in its time':>21}")
    for name, world, shield, label in cases():
        options = {"label_action": shield.actions.__getitem__}
        bare, inner = (Lakes() if label is lake else gymnasium.make_vec(world, COPIES) for _ in range(2))
        batch = repairrl.ShieldVectorEnv(inner, shield, label_states=label, **options)
        alone = repairrl.Shield.from_bytes(shield.to_bytes())
        single = repairrl.ShieldWrapper(gymnasium.make(world), alone, label_state=label, **options)
        cold, *later = (
            (batch_round(bare, seed), batch_round(batch, seed), single_round(single, seed))
            for seed in range(ROUNDS + 1)
        )
        warm = map(statistics.median, zip(*later, strict=True))
        for stage, (plain, shielded, one) in (("cold", cold), ("warm", warm)):
            ratio, copies = shielded / plain, one * COPIES / shielded
            print(f"{name:10}{plain:8.0f}{shielded:10.0f}{ratio:8.1f}{one:9.1f}{copies:21.0f}  {stage}")
        if batch.version:
            print(f"{'':10}The batch's shield was repaired on the way, up to version {batch.version}.")


if __name__ == "__main__":
    main()
