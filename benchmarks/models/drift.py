"""Two worlds whose shields are solved on sampled models: a ball that goes flat, and a motor that weakens."""

import functools
import logging
import random

import gymnasium
import numpy as np

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.models import worlds
from examples import pole_model

STEPS = 12_000
ONSET = 1_000
BOUNCE, FLAT_BOUNCE = (0.92, 0.97), (0.87, 0.92)
FORCE, WEAK_FORCE = 10.0, 7.0


class Ball(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seed):
        self.world, self.rng, self.clock = worlds.ball(), np.random.default_rng(seed), 0

    def reset(self, *, seed=None, options=None):
        self.state, self.age = self.world.start(self.rng, 1), 0
        return self.state, {}

    def step(self, action):
        self.clock, self.age = self.clock + 1, self.age + 1
        bounce = FLAT_BOUNCE if self.clock > ONSET else BOUNCE
        self.state = worlds.ball_step(self.state, self.world.actions[action], self.rng, bounce)
        dead = bool(self.world.unsafe(self.state)[0])
        return (self.state, 0.0, dead, self.age == self.world.steps, {"breach": dead})


class Pole(gymnasium.Wrapper):
    def __init__(self, seed):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.clock = 0

    def step(self, action):
        self.clock += 1
        self.unwrapped.force_mag = WEAK_FORCE if self.clock > ONSET else FORCE
        observation, reward, terminated, truncated, _ = self.env.step(action)
        fell = not -0.2 <= observation[2] < 0.2
        return (observation, reward, terminated or fell, truncated, {"breach": fell})


@functools.cache
def ball_shield(bounce):
    world = worlds.ball(bounce=bounce)
    spec = world.specification
    return repairrl.synthesize(spec, model=repairrl.Model.from_simulator(spec, world.step, world.actions))


@functools.cache
def pole_shield(force):
    spec, step = (
        repairrl.Specification.load(pole_model.SPECIFICATION),
        functools.partial(pole_model.step, force=force),
    )
    return repairrl.synthesize(spec, model=repairrl.Model.from_simulator(spec, step, pole_model.ACTIONS))


def label_ball(state, info):
    return {"v": state["v"][0], "p": state["p"][0]}


WORLDS = {
    "ball": (Ball, ball_shield, BOUNCE, label_ball),
    "pole": (Pole, pole_shield, FORCE, pole_model.label_state),
}


def play(name, mode, seed):
    """The agent holds a random action for a random time. Gives the breaches, and what repair did."""
    make, solve, before, label_state = WORLDS[name]
    shield, agent = solve(before), random.Random(seed)
    breaches = hold = action = 0
    options = {"label_state": label_state, "label_action": shield.actions.__getitem__, "out_of_range": "clip"}
    env = repairrl.ShieldWrapper(make(seed), shield, on_violation=mode, **options)
    env.reset(seed=seed)
    for _ in range(STEPS):
        action, hold = (action, hold - 1) if hold else (agent.randrange(2), agent.randrange(20))
        _, _, terminated, truncated, info = env.step(action)
        breaches += info["breach"]
        if terminated or truncated:
            env.reset()
    return breaches, len(env.repairs), env.repairs[-1].explain().partition("\n")[0] if env.repairs else "-"


def main() -> None:
    parser = argument_parser(__doc__, WORLDS)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    print_heading("World", "Seed", "Breaches: static", "Repair", "Repairs", "Last explanation")
    for name in arguments.parts:
        for seed in range(arguments.seeds):
            print_row(name, seed, play(name, "warn", seed)[0], *play(name, "repair", seed))
