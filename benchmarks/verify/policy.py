"""How much `certify` proves of a trained policy, and how fast.

A cart must stay on its track. With three variables, a wind that wanders pushes it too. The shield is solved
on a sampled model, and a PPO policy with default settings is trained behind it. Exits with 1 if a sample of a
proved cell has a forbidden action, a counterexample does not replay, or damage to the policy goes unnoticed.
"""

from __future__ import annotations

import copy
import sys
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO

import repairrl
from benchmarks.common import argument_parser, timed
from repairrl.plot import allowed_array
from repairrl.verify.policies import Certificate, certify

PUSHES = {"LEFT": -1.0, "COAST": 0.0, "RIGHT": 1.0}
ACTIONS = [{"push": push} for push in PUSHES]
DECLARATIONS = {
    2: "env Real(-2..2, 0.005) x; env Real(-2..2, 0.005) v;",
    3: "env Real(-2..2, 0.025) x; env Real(-2..2, 0.025) v; env Real(-0.3..0.3, 0.025) wind;",
}
RULES = """sys {LEFT, COAST, RIGHT} push;
asm start: x > -0.2 & x < 0.2 & v > -0.1 & v < 0.1;
gar track: G(x > -1.5 & x < 1.5);"""
SAMPLES = 1_000_000


def step(state: dict[str, Any], action: dict[str, str], rng: Any) -> dict[str, Any]:
    shape = np.shape(state["v"])
    v = state["v"] + 0.2 * (PUSHES[action["push"]] + state.get("wind", 0) + rng.uniform(-0.1, 0.1, shape))
    after = {"x": state["x"] + 0.2 * v, "v": v}
    if "wind" in state:
        after["wind"] = np.clip(state["wind"] + rng.uniform(-0.02, 0.02, shape), -0.3, 0.3)
    return after


class Cart(gymnasium.Env[Any, Any]):
    """It is paid for staying near x = 0.5, and sees each variable halved."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.observation_space = gymnasium.spaces.Box(-1, 1, (len(names),))
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = {name: self.np_random.uniform(-0.05, 0.05) for name in self.names}
        return np.float32([*self.state.values()]) / 2, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state = step(self.state, ACTIONS[action], self.np_random)
        return np.float32([*self.state.values()]) / 2, -abs(self.state["x"] - 0.5), False, False, {}


def forbidden_samples(model: PPO, found: Certificate, allowed: Any) -> int:
    """Half of the coordinates are within a thousandth of a cell's edge."""
    random, grids = np.random.default_rng(0), [variable.values for variable in found.variables]
    cells = random.choice(np.argwhere(found.proved), SAMPLES)
    shares = random.uniform(-0.5, 1.5, cells.shape).clip(1e-3, 1 - 1e-3)
    states = np.float32([grid.low for grid in grids] + (cells + shares) * [grid.width for grid in grids])
    actions = np.hstack([model.predict(part / 2, deterministic=True)[0] for part in np.split(states, 100)])
    return int((~allowed[actions, *cells.T]).sum())


def failed_replays(model: PPO, found: Certificate, shield: repairrl.Shield) -> int:
    return sum(
        model.predict(np.float32([*example.state.values()]) / 2, deterministic=True)[0] != example.action
        or shield.start().observe(example.state).mask[example.action]
        for example in found.counterexamples
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--variables", type=int, choices=DECLARATIONS, default=2)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--plot")
    options = parser.parse_args()
    specification = repairrl.Specification.parse(f"module Cart {DECLARATIONS[options.variables]} {RULES}")
    names = ["x", "v", "wind"][: options.variables]
    with timed("Sampling and solving the shield"):
        world = repairrl.Model.from_simulator(specification, step, ACTIONS, out_of_range="clip", samples=16)
        shield = repairrl.synthesize(specification, model=world)
    env = repairrl.ShieldWrapper(
        gymnasium.wrappers.TimeLimit(Cart(names), 100),
        specification,
        model=world,
        label_state=lambda seen, _: dict(zip(names, (2 * seen).tolist(), strict=True)),
        label_action=lambda action: ACTIONS[action],
    )
    torch.set_num_threads(1)
    with timed(f"Training for {options.steps:,} steps"):
        model = PPO("MlpPolicy", env, seed=0, device="cpu").learn(options.steps)

    observe, allowed, faults, before = (
        [f"{name} / 2" for name in names],
        allowed_array(shield, names),
        0,
        None,
    )
    damaged = PPO("MlpPolicy", Cart(names), device="cpu")
    damaged.policy.load_state_dict(copy.deepcopy(model.policy.state_dict()))
    damaged.policy.action_net.bias.data[2] += 3
    for label, policy in (("Trained", model), ("With 3 added to one logit", damaged)):
        with timed(label):
            found = certify(policy, shield, observe=observe, before=before, timeout=60)
        forbidden, failed = forbidden_samples(policy, found, allowed), failed_replays(policy, found, shield)
        print(found, f"Forbidden actions in {SAMPLES:,} samples of proved cells: {forbidden}", sep="\n")
        print(f"Counterexamples that do not replay: {failed} of {len(found.counterexamples)}\n")
        faults, before = faults + forbidden + failed, found
    if options.plot:
        found.plot("x", "v", path=options.plot)
    sys.exit(1 if faults or not (found.lost & found.unsafe).any() else 0)
