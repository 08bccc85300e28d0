"""Two worlds whose shields are solved on sampled models: a ball that goes flat, and a motor that weakens."""

import functools

import gymnasium
import numpy as np

import repairrl
from benchmarks.drift.play import Case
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
        return (
            self.state,
            0.0,
            dead,
            self.age == self.world.steps,
            {"breaches": ["alive"] * dead, "goals": []},
        )


class Pole(gymnasium.Wrapper):
    def __init__(self, seed):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.clock = 0

    def step(self, action):
        self.clock += 1
        self.unwrapped.force_mag = WEAK_FORCE if self.clock > ONSET else FORCE
        observation, reward, terminated, truncated, _ = self.env.step(action)
        fell = not -0.2 <= observation[2] < 0.2
        return (
            observation,
            reward,
            terminated or fell,
            truncated,
            {"breaches": ["upright"] * fell, "goals": []},
        )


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


def shielded(solve, before, after, label_state, env, arm):
    shield = solve(after if arm == "informed" else before)
    return repairrl.ShieldWrapper(
        env,
        shield,
        label_state=label_state,
        label_action=shield.actions.__getitem__,
        on_violation="repair" if arm == "repair" else "warn",
        out_of_range="clip",
    )


def label_ball(state, info):
    return {"v": state["v"][0], "p": state["p"][0]}


CASES = [
    Case(
        "Ball",
        "flatter bounce",
        ("alive",),
        (),
        Ball,
        functools.partial(shielded, ball_shield, BOUNCE, FLAT_BOUNCE, label_ball),
        label_ball,
        STEPS,
    ),
    Case(
        "Pole",
        "push 30% weaker",
        ("upright",),
        (),
        Pole,
        functools.partial(shielded, pole_shield, FORCE, WEAK_FORCE, pole_model.label_state),
        pole_model.label_state,
        STEPS,
    ),
]
