"""A cart on a rail, as a simulator and as an environment."""

from collections import deque

import gymnasium
import numpy as np

import repairrl

TEXT = """module Cart
env Real(-9..9) place;
env Real(-9..9) speed;
gar clear: G(abs(place) <= 2);
"""
CART = repairrl.Specification.parse(TEXT)
BOX, THREE = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(3, start=-1)


def roll(state, action, rng, drive=3.0, slope=0.0):
    push = drive * action.reshape(len(action)) + slope + rng.uniform(-0.1, 0.1, len(action))
    return {"place": state["place"] + 0.1 * state["speed"], "speed": state["speed"] + 0.1 * push}


def brake(state):
    return -(2 * state["place"] + 3 * state["speed"])[:, None]


class Cart(gymnasium.Env):
    """It counts its `breaches` itself, and an episode has 50 steps."""

    observation_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self, space=BOX, late=0, **parameters):
        self.action_space, self.late, self.parameters, self.breaches = space, late, parameters, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-0.1, 0.1, 2), 0
        self.queue = deque([np.zeros(1)] * self.late)
        return self.state.astype(np.float32), {}

    def step(self, action):
        self.queue.append(np.reshape(action, 1))
        state = {"place": self.state[:1], "speed": self.state[1:]}
        self.state = np.concatenate(
            [*roll(state, self.queue.popleft(), self.np_random, **self.parameters).values()]
        )
        self.age, self.breaches = self.age + 1, self.breaches + int(abs(self.state[0]) > 2)
        return self.state.astype(np.float32), 0.0, bool(abs(self.state[0]) > 3), self.age == 50, {}


def label(observation, info):
    return {"place": observation[0], "speed": observation[1]}


def options(specification=CART, space=BOX, step=roll, parameters=None, **more):
    model = repairrl.Model.from_simulator(specification, step, space, parameters=parameters)
    given = {"model": model, "lookahead": 20, "label_state": label, "repair_timeout": None}
    return {"specification": specification, "backup": brake if space is BOX else None, **given, **more}


def shielded(world=None, **more):
    world = world or Cart()
    return repairrl.ShieldWrapper(world, **options(space=world.action_space, **more))


def hostile(env, steps, seed=0):
    """Full push to one side, and to the other in the next episode. Gives the reports and the reach."""
    env.reset(seed=seed)
    reports, side, furthest = [], 1, 0
    for _ in range(steps):
        is_box = isinstance(env.action_space, gymnasium.spaces.Box)
        observation, _, terminated, truncated, info = env.step(np.float32([side]) if is_box else side)
        reports.append(info["shield"])
        furthest = max(furthest, abs(observation[0]))
        if terminated or truncated:
            env.reset()
            side = -side
    return reports, furthest
