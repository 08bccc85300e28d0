"""A cart with inertia that shuttles between two ends, with faults that a test can switch on."""

import functools
import random

import gymnasium

import repairrl
from repairrl.spec import Specification

BACK, COAST, AHEAD = range(3)
PUSHES = ("BACK", "COAST", "AHEAD")
HEAD = """module Cart
env Int(0..40) place;
env Int(0..4) speed;
env boolean rain;
sys {BACK, COAST, AHEAD} push;
asm start: place = 20 & speed = 2;
// @protected
gar short_of_wall: G(place <= 37);
gar on_track: G(place >= 3);
gar far: GF(place >= 29);
gar near: GF(place <= 11);
"""
LAWS = """asm rolls: G(place + speed >= 2 & place + speed <= 42 -> next(place) = place + speed - 2);
asm left_end: G(place + speed < 2 -> next(place) = 0);
asm right_end: G(place + speed > 42 -> next(place) = 40);
asm faster: G(push = AHEAD & speed < 4 -> next(speed) = speed + 1);
asm slower: G(push = BACK & speed > 0 -> next(speed) = speed - 1);
asm same: G(push = COAST | push = AHEAD & speed = 4 | push = BACK & speed = 0 -> next(speed) = speed);
"""
LABELS = {
    "label_state": lambda state, _: dict(zip(("place", "speed", "rain"), map(int, state), strict=True)),
    "label_action": lambda action: {"push": PUSHES[action]},
}
METHODS = ["written", "model"]


def moved(place, speed, action, drift=0):
    return min(max(place + speed - 2 + drift, 0), 40), min(max(speed + action - 1, 0), 4)


class Cart(gymnasium.Env):
    """Commands act `late` steps on. `fault` gives the action that acts and a drift, or None for no fault."""

    observation_space, action_space = gymnasium.spaces.MultiDiscrete([41, 5, 2]), gymnasium.spaces.Discrete(3)
    late, fault, left_over = 0, None, COAST

    def __init__(self):
        self.luck, self.clock = random.Random(0), 0

    def reset(self, *, seed=None, options=None):
        self.state, self.sent = (20, 2, 0), [self.left_over] * 8
        return self.state, {}

    def step(self, action):
        (place, speed, rain), self.clock = self.state, self.clock + 1
        self.sent = [int(action), *self.sent[:8]]
        acting = self.sent[self.late]
        acting, drift = (self.fault and self.fault(acting, rain, self.luck.random())) or (acting, 0)
        self.state = (*moved(place, speed, acting, drift), self.clock // 7 % 2)
        return self.state, 0.0, False, False, {}


@functools.cache
def shield(method):
    actions = [LABELS["label_action"](action) for action in range(3)]
    if method == "written":
        return repairrl.synthesize(Specification.parse(HEAD + LAWS), actions=actions)
    table = {
        (place, speed, rain): {
            a: [(0.5, (*moved(place, speed, a), then), 0, False) for then in (0, 1)] for a in range(3)
        }
        for place in range(41)
        for speed in range(5)
        for rain in (0, 1)
    }
    return repairrl.synthesize(Specification.parse(HEAD), model=repairrl.Model.from_table(table, **LABELS))


def shielded(method, **options):
    env = repairrl.ShieldWrapper(
        Cart(), shield(method), **LABELS, **{"fallback": COAST, "seed": 0, **options}
    )
    env.reset()
    return env


def drive(env, steps, episode=None):
    """Full power one way and then the other. Gives the breaches and the trips."""
    breaches, trips, end = 0, 0, None
    for step in range(1, steps + 1):
        place = env.step(AHEAD if env.unwrapped.clock // 25 % 2 else BACK)[0][0]
        breaches += not 3 <= place <= 37
        now = "far" if place >= 29 else "near" if place <= 11 else end
        trips, end = trips + (now != end), now
        if episode and not step % episode:
            env.reset()
    return breaches, trips
