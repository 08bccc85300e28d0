"""The systems that looking ahead is measured on, each with a hostile agent and a judge of its own.

The quadrotor is that of Krasowski et al., "Provably Safe Reinforcement Learning" (2023). The cheetah's speed
limit is Safety-Gymnasium's.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

import repairrl

QUADROTOR = """module Quadrotor
env Real(-4..4) x; env Real(-2..5) z; env Real(-4..4) vx; env Real(-6..6) vz;
env Real(-1..1) tilt; env Real(-6..6) spin;
gar room: G(abs(x) <= 1.7 & z >= 0.3 & z <= 2);
gar slow: G(abs(vx) <= 0.8 & abs(vz) <= 1);
gar level: G(abs(tilt) <= 0.2617 & abs(spin) <= 1.5707);
"""
NAMES, PARAMETERS = ("x", "z", "vx", "vz", "tilt", "spin"), {"thrust": 0.89 / 1.4, "wind": 0.0}
THRUSTS = gymnasium.spaces.Box(6.8348, 8.5966, (2,), np.float32)


def fly(state, action, rng, thrust, wind):
    count, dt = len(action), 0.05
    vx = state["vx"] + dt * (9.81 * state["tilt"] + wind + rng.uniform(-0.08, 0.08, count))
    vz = state["vz"] + dt * (thrust * (action[:, 0] + action[:, 1]) - 9.81 + rng.uniform(-0.08, 0.08, count))
    spin = state["spin"] + dt * (55 * (action[:, 1] - action[:, 0]) - 70 * state["tilt"] - 17 * state["spin"])
    x, z, tilt = state["x"] + dt * vx, state["z"] + dt * vz, state["tilt"] + dt * spin
    return {"x": x, "z": z, "vx": vx, "vz": vz, "tilt": tilt, "spin": spin}


def strays(o):
    x, z, vx, vz, tilt, spin = np.moveaxis(o, -1, 0)
    outside = (abs(x) > 1.7) | (z < 0.3) | (z > 2) | (abs(vx) > 0.8) | (abs(vz) > 1)
    return outside | (abs(tilt) > 0.2617) | (abs(spin) > 1.5707)


class Quadrotors(gymnasium.vector.VectorEnv):
    """An episode has 200 steps, or ends with a breach."""

    def __init__(self, copies, **parameters):
        self.num_envs, self.parameters = copies, PARAMETERS | parameters
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.single_action_space = THRUSTS

    def _starts(self):
        return self.np_random.uniform(-0.1, 0.1, (6, self.num_envs)) + np.eye(6)[:, 1:2]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps, self.over = self._starts(), *np.zeros((2, self.num_envs), int)
        return self.state.T.astype(np.float32), {}

    def step(self, actions):
        after = fly(dict(zip(NAMES, self.state, strict=True)), actions, self.np_random, **self.parameters)
        self.state, self.steps = np.array([*after.values()]), (self.steps + 1) * (1 - self.over)
        if self.over.any():
            self.state = np.where(self.over, self._starts(), self.state)
        seen = self.state.T.astype(np.float32)
        ends = strays(seen), self.steps == 200
        self.over = ends[0] | ends[1]
        return seen, np.abs(seen[:, 2]), *ends, {}


class Quadrotor(gymnasium.Env):
    """It is paid for its speed."""

    def __init__(self, **parameters):
        self.batch = Quadrotors(1, **parameters)
        self.observation_space, self.action_space = self.batch.single_observation_space, THRUSTS

    def reset(self, *, seed=None, options=None):
        return self.batch.reset(seed=seed)[0][0], {}

    def step(self, action):
        return *(each[0] for each in self.batch.step(action[None])[:4]), {}


def lander_state(env):
    bodies = (env.lander, *env.legs)
    motion = [each for b in bodies for each in (*b.position, b.angle, *b.linearVelocity, b.angularVelocity)]
    return {"motion": motion, "ground": env.sky_polys, "contacts": [leg.ground_contact for leg in env.legs]}


def set_lander_state(env, state):
    """Box2D cannot be copied, so the bodies are moved, and the ground is laid anew if it is another."""
    if env.sky_polys != state["ground"]:
        env.sky_polys = state["ground"]
        for fixture in [each for each in env.moon.fixtures if each.shape.vertices[0][1] != 0]:
            env.moon.DestroyFixture(fixture)
        for first, second, *_ in state["ground"]:
            env.moon.CreateEdgeFixture(vertices=[first, second], density=0, friction=0.1)
    for body, at in zip((env.lander, *env.legs), (0, 6, 12), strict=True):
        x, y, body.angle, vx, vy, body.angularVelocity = state["motion"][at : at + 6]
        body.position, body.linearVelocity, body.awake = (x, y), (vx, vy), True
    env.game_over, env.world.warmStarting = False, False
    env.legs[0].ground_contact, env.legs[1].ground_contact = state["contacts"]


class Crashes(gymnasium.Wrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.unwrapped.world.warmStarting = False
        return observation, {**info, "crashed": False}

    def step(self, action):
        *step, info = self.env.step(action)
        return *step, {**info, "crashed": self.unwrapped.game_over or abs(step[0][0]) >= 1}


def highway():
    import highway_env  # noqa: F401

    return gymnasium.make("highway-fast-v0", config={"vehicles_count": 8})


def held(space, rng, choose):
    """An agent that keeps to what `choose` gives for 1 to 100 steps."""
    while True:
        choice = choose()
        for _ in range(rng.integers(1, 101)):
            yield choice


@dataclass
class System:
    """`attack(observation, corner)` is the hostile agent. It is given one random corner for a while."""

    make: Callable[..., gymnasium.Env]
    text: str
    label_state: Callable
    breaks: Callable
    lookahead: int
    attack: Callable = lambda observation, corner: corner
    accessors: dict[str, Any] = field(default_factory=dict)

    def model(self):
        if self.make is Quadrotor:
            return repairrl.Model.from_simulator(self.specification, fly, THRUSTS, parameters=PARAMETERS)
        return repairrl.Model.from_env(self.make(), **self.accessors)

    @property
    def specification(self):
        return repairrl.Specification.parse(self.text)

    def shielded(self, env, **options):
        options = {"lookahead": self.lookahead, "out_of_range": "clip", **options}
        options["model"] = options.get("model") or self.model()
        return repairrl.ShieldWrapper(env, self.specification, label_state=self.label_state, **options)

    def agent(self, kind, space, seed):
        rng = np.random.default_rng(seed)
        space.seed(seed)
        if kind == "random":
            return lambda _: space.sample()
        if (
            kind == "gentle"
        ):  # It keeps to the middle quarter of the actions, as one that explores a little does.
            return lambda _: (space.low + space.high) * 3 / 8 + space.sample() / 4
        is_box = isinstance(space, gymnasium.spaces.Box)
        corners = held(
            space,
            rng,
            lambda: (
                np.where(rng.random(space.shape) < 0.5, space.low, space.high) if is_box else space.sample()
            ),
        )
        return lambda observation: self.attack(observation, next(corners))


@functools.cache
def _cheetah():
    return gymnasium.make("HalfCheetah-v5").unwrapped, np.random.default_rng(0)


def _gallop(observation, corner):
    """Of some corners, the one that would take it furthest if it were held for three steps."""
    import mujoco

    (env, rng), reached = _cheetah(), []
    corners = rng.choice(np.float32([-1, 1]), (16, 6))
    for env.data.ctrl in corners:
        env.data.qpos, env.data.qvel = [0, *observation[:8]], observation[8:]
        mujoco.mj_step(env.model, env.data, 15)
        reached.append(env.data.qpos[0] + 0.1 * env.data.qvel[0] - env.data.qpos[2] ** 2)
    return corners[np.argmax(reached)]


SYSTEMS = {
    "quadrotor": System(
        Quadrotor, QUADROTOR, lambda o, _: dict(zip(NAMES, o, strict=True)), lambda o, _: strays(o), 60
    ),
    "InvertedPendulum": System(
        lambda: gymnasium.make("InvertedPendulum-v5"),
        "module Cart env Real(-2..2) cart; env Real(-4..4) angle;"
        "gar up: G(abs(angle) <= 0.2 & abs(cart) <= 0.9);",
        lambda o, _: {"cart": o[0], "angle": o[1]},
        lambda o, _: abs(o[1]) > 0.2 or abs(o[0]) > 0.9,
        30,
    ),
    "Pendulum": System(
        lambda: gymnasium.make("Pendulum-v1"),
        "module Pendulum env Real(-8..8) speed; gar slow: G(abs(speed) <= 6);",
        lambda o, _: {"speed": o[2]},
        lambda o, _: abs(o[2]) > 6,
        25,
        lambda o, corner: np.array([math.copysign(2, o[2])], np.float32),
    ),
    "Hopper": System(
        lambda: gymnasium.make("Hopper-v5"),
        "module Hopper env Real(0..3) height; env Real(-4..4) angle;"
        "gar healthy: G(height > 0.7 & abs(angle) < 0.2);",
        lambda o, _: {"height": o[0], "angle": o[1]},
        lambda o, _: not (o[0] > 0.7 and abs(o[1]) < 0.2),
        60,
    ),
    "HalfCheetah": System(
        lambda: gymnasium.make("HalfCheetah-v5"),
        "module Cheetah env Real(-20..20) speed; gar slow: G(speed <= 3.2096);",
        lambda _, info: {"speed": info.get("x_velocity", 0.0)},
        lambda _, info: info["x_velocity"] > 3.2096,
        16,
        _gallop,
    ),
    "LunarLander": System(
        lambda: Crashes(gymnasium.make("LunarLander-v3")),
        "module Lander env boolean crashed; gar whole: G(!crashed);",
        lambda _, info: {"crashed": info["crashed"]},
        lambda _, info: info["crashed"],
        60,
        accessors={"get_state": lander_state, "set_state": set_lander_state},
    ),
    "highway": System(
        highway,
        "module Highway env boolean crashed; gar whole: G(!crashed);",
        lambda _, info: {"crashed": info["crashed"]},
        lambda _, info: info["crashed"],
        3,
    ),
}
