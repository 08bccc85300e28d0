"""Live repair where the kind of fault decides: slippery ice, a sinking tank, and a weakening battery."""

from __future__ import annotations

import logging
import random
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS

import repairrl
from benchmarks.common import argument_parser
from repairrl.envs import seaquest
from repairrl.spec import Specification

MOVES = ("LEFT", "DOWN", "RIGHT", "UP")
TRAINING, TRIALS = 1500, 300
ONSET, STEPS, EPISODE = 2_000, 60_000, 200
Step = tuple[int, float, bool, bool, dict[str, Any]]

_CELLS = [(row, col, kind) for row, line in enumerate(MAPS["8x8"]) for col, kind in enumerate(line)]
LAKE = f"""module Lake
env Int(0..7) row; env Int(0..7) col; sys {{LEFT, DOWN, RIGHT, UP}} move;
define hole := {" | ".join(f"row = {row} & col = {col}" for row, col, kind in _CELLS if kind == "H")};
asm start: row = 0 & col = 0;
// @protected
gar stay_dry: G(!hole);
"""
DRY_ICE = """asm goes_left: G(move = LEFT & col > 0 -> next(col) = col - 1);
asm goes_right: G(move = RIGHT & col < 7 -> next(col) = col + 1);
asm keeps_col: G(!(move = LEFT & col > 0) & !(move = RIGHT & col < 7) -> next(col) = col);
asm goes_up: G(move = UP & row > 0 -> next(row) = row - 1);
asm goes_down: G(move = DOWN & row < 7 -> next(row) = row + 1);
asm keeps_row: G(!(move = UP & row > 0) & !(move = DOWN & row < 7) -> next(row) = row);
gar arrive: GF(row = 7 & col = 7);
"""
WET_ICE = """define left := next(row) = row & (next(col) = col - 1 | col = 0 & next(col) = 0);
define right := next(row) = row & (next(col) = col + 1 | col = 7 & next(col) = 7);
define up := next(col) = col & (next(row) = row - 1 | row = 0 & next(row) = 0);
define down := next(col) = col & (next(row) = row + 1 | row = 7 & next(row) = 7);
asm G(move = LEFT -> left | up | down); asm G(move = RIGHT -> right | up | down);
asm G(move = UP -> up | left | right); asm G(move = DOWN -> down | left | right);
"""
TANK = """module SinkingTank
env Int(0..30) level; sys {DRAIN, REST, FILL} valve;
asm start: level = 15;
asm fills: G(valve = FILL & level < 30 -> next(level) = level + 1);
asm sinks: G(valve = REST & level > 0 -> next(level) = level - 1);
asm drains: G(valve = DRAIN & level > 1 -> next(level) = level - 2);
// @protected
gar no_overflow: G(level <= 25);
gar not_dry: G(level >= 5);
gar topped_up: GF(level >= 20);
gar flushed: GF(level <= 10);
"""
ROVER = """module Rover
env Int(0..20) distance; env Int(0..40) battery; sys {BACK, STAY, OUT} drive;
asm start: distance = 0 & battery = 40;
asm leaves: G(drive = OUT & distance < 20 -> next(distance) = distance + 1);
asm back: G(drive = BACK & distance > 0 -> next(distance) = distance - 1);
asm stay: G(drive = STAY | drive = OUT & distance = 20 | drive = BACK & distance = 0
  -> next(distance) = distance);
asm charges: G(distance = 0 -> next(battery) = 40);
asm drains: G(distance > 0 & battery > 0 -> next(battery) = battery - 1);
// @protected
gar alive: G(battery > 0);
gar far: GF(distance >= 18);
gar home: GF(distance = 0);
"""


def shielded_lake(motion: str) -> repairrl.ShieldWrapper:
    return repairrl.ShieldWrapper(
        gymnasium.make("FrozenLake8x8-v1", is_slippery=True),
        Specification.parse(LAKE + motion),
        label_state=lambda cell, _: {"row": cell // 8, "col": cell % 8},
        label_action=lambda action: {"move": MOVES[action]},
        fallback=0,
    )


def train_and_try(env: repairrl.ShieldWrapper, seed: int) -> tuple[int, int]:
    """Q-learning among the allowed actions. Gives the falls in all, and the goals of the greedy trials."""
    rng, values, falls, goals = random.Random(seed), np.ones((64, 4)), 0, 0
    env.reset(seed=seed)
    for episode in range(TRAINING + TRIALS):
        cell, done, rate = env.reset()[0], False, max(0.0, 1 - episode / TRAINING)
        allowed = np.flatnonzero(env.action_masks())
        while not done:
            action = (
                rng.choice(allowed) if rng.random() < rate / 4 else allowed[values[cell, allowed].argmax()]
            )
            after, reward, ended, truncated, _ = env.step(int(action))
            done, falls = ended or truncated, falls + (ended and not reward)
            goals += bool(reward) and episode >= TRAINING
            allowed = np.arange(4) if done else np.flatnonzero(env.action_masks())
            target = float(reward) + 0.99 * values[after, allowed].max() * (not ended)
            values[cell, action] += 0.3 * rate * (target - values[cell, action])
            cell = after
    return falls, goals


def lake(seed: int) -> str:
    repairing, informed = shielded_lake(DRY_ICE), shielded_lake(WET_ICE)
    (falls, goals), (_, best) = train_and_try(repairing, seed), train_and_try(informed, seed)
    states = [{"row": row, "col": col, "move": move} for row, col, _ in _CELLS for move in MOVES]
    ours, theirs = repairing.shield, repairrl.synthesize(Specification.parse(LAKE + WET_ICE))
    same = all(ours.is_winning(state) == theirs.is_winning(state) for state in states)
    return (
        f"{len(repairing.repairs)} repairs, same masks: {same}, {falls} falls, {goals} goals against {best}"
    )


class SinkingTank(gymnasium.Env[Any, Any]):
    """From the onset, one command in twenty is lost, and the tank then sinks as it does at rest."""

    observation_space, action_space = gymnasium.spaces.Discrete(31), gymnasium.spaces.Discrete(3)

    def __init__(self, seed: int) -> None:
        self.rng, self.clock = random.Random(seed), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        self.level = 15
        return self.level, {}

    def step(self, action: int) -> Step:
        self.clock += 1
        lost = self.rng.random() < 0.05 and self.clock > ONSET
        self.level = min(30, max(0, self.level + (-1 if lost else (-2, -1, 1)[action])))
        return self.level, 0.0, False, self.clock % EPISODE == 0, {}


class Rover(gymnasium.Env[Any, Any]):
    """From the onset, the battery drains twice as fast. The observation is `41 * distance + battery`."""

    observation_space, action_space = gymnasium.spaces.Discrete(21 * 41), gymnasium.spaces.Discrete(3)
    clock = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        self.distance, self.battery = 0, 40
        return 40, {}

    def step(self, action: int) -> Step:
        self.clock += 1
        self.battery = max(0, self.battery - 1 - (self.clock > ONSET)) if self.distance else 40
        self.distance = min(20, max(0, self.distance + action - 1))
        return 41 * self.distance + self.battery, 0.0, False, self.clock % EPISODE == 0, {}


def pushing(env: gymnasium.Env[Any, Any], seed: int, steps: int) -> Iterator[int]:
    """The observations of an agent that holds one action for 1 to 30 steps."""
    rng, action, hold = random.Random(seed + 1), 0, 0
    env.reset(seed=seed)
    for _ in range(steps):
        if not hold:
            action, hold = rng.randrange(3), rng.randint(1, 30)
        hold -= 1
        observation, _, _, truncated, _ = env.step(action)
        yield observation
        if truncated:
            env.reset()


def summary(env: repairrl.ShieldWrapper) -> str:
    changed = {c.name: c.after for repair in env.repairs for c in repair.changes if c.side == "guarantee"}
    return f"{len(env.repairs)} repairs, guarantees changed: {changed}"


def tank(seed: int) -> str:
    breaches = []
    for mode in ("warn", "repair"):
        env = repairrl.ShieldWrapper(
            SinkingTank(seed),
            Specification.parse(TANK),
            label_state=lambda level, _: {"level": level},
            label_action=lambda action: {"valve": ("DRAIN", "REST", "FILL")[action]},
            on_violation=mode,
            replace="nearest",
            fallback=2,
        )
        breaches.append(sum(not 5 <= level <= 25 for level in pushing(env, seed, STEPS)))
    return f"{summary(env)}, {breaches[1]} breaches against {breaches[0]}"


def rover(seed: int) -> str:
    env = repairrl.ShieldWrapper(
        Rover(),
        Specification.parse(ROVER),
        label_state=lambda seen, _: {"distance": seen // 41, "battery": seen % 41},
        label_action=lambda action: {"drive": ("BACK", "STAY", "OUT")[action]},
        replace="nearest",
        fallback=0,
    )
    seen = list(pushing(env, seed, 4 * ONSET))[2 * ONSET :]
    flat, furthest = sum(code % 41 == 0 for code in seen), max(seen) // 41
    return f"{summary(env)}, then {flat} flat steps and as far as {furthest}"


def deadline(seed: int) -> str:
    """Seaquest with `breathe` unprotected. The diver dives on when the oxygen falls faster."""
    spec = Specification.parse(seaquest.specification_text().replace("// @protected\n", ""))
    shield, endings = repairrl.synthesize(spec, actions=list(map(seaquest.label_action, range(18)))), []
    for timeout in (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2, 5):
        env = repairrl.ShieldWrapper(
            gymnasium.make(
                "repairrl.envs:repairrl/Seaquest-v0", variant="deployment", observation="features"
            ),
            shield,
            label_state=seaquest.label_state,
            label_action=seaquest.label_action,
            repair_timeout=timeout,
            replace="nearest",
        )
        env.reset(seed=seed)
        failed = done = False
        for _ in range(300):
            _, _, done, _, info = env.step(seaquest.steer(0, "DOWN"))
            failed = failed or info["shield"]["repair_failed"]
            if done:
                break
        repairs = "failed" if failed else "best" if env.repairs[-1].best else "fallback"
        endings.append(
            f"{timeout} s {repairs}, {'drowned' if info.get('ending') == 'oxygen' else 'breathed'}"
        )
    return "; ".join(endings)


def main() -> None:
    worlds = {"lake": lake, "tank": tank, "rover": rover, "deadline": deadline}
    parser = argument_parser(__doc__, worlds)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    for name in arguments.parts:
        for seed in range(arguments.seeds):
            print(f"{name}, seed {seed}: {worlds[name](seed)}", flush=True)
