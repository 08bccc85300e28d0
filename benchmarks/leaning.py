"""Whether an agent that was trained behind a shield is safe without it, by the penalty for an override.

PPO trains with each reward multiplied by a scale, with no normalisation. Returns are given at scale 1. Each
finished run is kept in the output folder, so the command can be run again after an interruption.
"""

import functools
import itertools
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.wrappers import TransformReward

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.risk.worlds import lake

COPIES = 16
KINDS = ("auto", "fixed", "zero", "unshielded")
_SETTINGS = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "device": "cpu"}
DOCK = repairrl.Specification.parse(
    "module Dock env Real(-9..9) place; env Real(-9..9) speed; gar clear: G(abs(place) <= 2);"
)


def roll(state, action, rng):
    speed = state["speed"] + 0.1 * (3 * action[:, 0] + rng.uniform(-0.2, 0.2, len(action)))
    return {"place": state["place"] + 0.1 * speed, "speed": speed}


class Dock(gymnasium.Env):
    """A cart that is paid more the nearer it is to a wall, for 60 steps. A crash ends the episode."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = {name: self.np_random.uniform(-0.3, 0.3, 1) for name in ("place", "speed")}, 0
        return self._seen(), {}

    def _seen(self):
        return np.concatenate([*self.state.values()], dtype=np.float32)

    def step(self, action):
        self.state, self.age = roll(self.state, action[None], self.np_random), self.age + 1
        place = self.state["place"].item()
        return self._seen(), (2 + place) / 4, abs(place) > 2, self.age == 60, {}


class Brief(gymnasium.Wrapper):
    """Passes on only what is counted, since stable-baselines3 deep-copies each info."""

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"shield": {key: info["shield"].get(key, 0) for key in ("cost", "penalty")}}


def _copies(make):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([make] * COPIES)


@functools.cache
def _pole():
    from examples import pole_model as pole

    model = repairrl.Model.from_simulator(pole.SPECIFICATION, pole.step, pole.ACTIONS, seed=0)
    labels = {"label_state": pole.label_state, "label_action": pole.ACTIONS.__getitem__}
    shield = repairrl.ShieldWrapper(gymnasium.make("CartPole-v1"), pole.SPECIFICATION, model=model, **labels)
    return shield.shield, pole.ACTIONS.__getitem__


def poles(scaled, **options):
    shield, label_action = _pole()
    return repairrl.ShieldVecEnv(
        _copies(lambda: scaled(gymnasium.make("CartPole-v1"))),
        shield,
        label_states=lambda observations, _: {"angle": observations[:, 2], "spin": observations[:, 3]},
        label_action=label_action,
        **options,
    )


def lakes(scaled, **options):
    world = lake()
    return _copies(
        lambda: Brief(
            repairrl.WithBudget(world.shielded(scaled(gymnasium.make("FrozenLake-v1")), risk=0.25, **options))
        )
    )


@functools.cache
def _dock():
    return repairrl.Model.from_simulator(DOCK, roll, Dock.action_space)


def docks(scaled, **options):
    return repairrl.ShieldVecEnv(
        _copies(lambda: scaled(Dock())),
        DOCK,
        model=_dock(),
        lookahead=20,
        label_states=lambda observations, _: {"place": observations[:, 0], "speed": observations[:, 1]},
        **options,
    )


@dataclass(frozen=True)
class Task:
    """`ladder` has the fixed penalties that are tried."""

    make: Callable
    steps: int
    episodes: int
    ladder: tuple[float, ...]


TASKS = {
    "CartPole": Task(poles, 60_000, 64, (1, 3, 10)),
    "lake": Task(lakes, 150_000, 800, (0.03, 0.1, 0.3)),
    "dock": Task(docks, 100_000, 160, (1, 3, 10)),
}


def trained(task, scale, penalty, seed):
    """A fixed penalty is given at scale 1. With None, the shield only watches."""
    from stable_baselines3 import PPO

    options = {"monitor_only": True, "on_violation": "warn", "out_of_range": "clip"}
    if penalty is not None:
        options = {"penalty": penalty if penalty == "auto" else penalty * scale}
    env = task.make(lambda each: TransformReward(each, lambda reward: reward * scale), **options)
    agent, tally = PPO("MlpPolicy", env, seed=seed, **_SETTINGS), {"breaches": 0, "episodes": 0, "price": 0}

    def count(step, _):
        tally["episodes"] += int(step["dones"].sum())
        tally["breaches"] += sum(info["shield"]["cost"] for info in step["infos"])
        tally["price"] = max(info["shield"].get("penalty", 0) for info in step["infos"]) or tally["price"]
        return True

    alone = repairrl.evaluate(agent.learn(task.steps, callback=count), env, task.episodes, seed=1000).alone
    return {
        "training": tally["breaches"] / tally["episodes"],
        "price": tally["price"] / scale,
        "return": alone.returns.mean / scale,
        "breaches": alone.breaches.mean,
    }


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[41, 42, 43])
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 0.01, 100])
    parser.add_argument("--penalties", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--out", type=Path, default=Path("runs/leaning"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("repairrl").setLevel(logging.ERROR)
    print_heading(
        "Task", "Scale", "Penalty", "Last price", "Breaches in training", "Alone: breaches", "Return"
    )
    for name, scale in itertools.product(options.tasks, options.scales):
        task = TASKS[name]
        kinds = dict(zip(KINDS, [["auto"], task.ladder, [0], [None]], strict=True))
        for penalty in (each for kind in options.penalties for each in kinds[kind]):
            paths = [options.out / f"{name}-{scale:g}-{penalty}-{seed}.json" for seed in options.seeds]
            for seed, path in zip(options.seeds, paths, strict=True):
                if not path.exists():
                    path.write_text(json.dumps(trained(task, scale, penalty, seed)))
            runs = [json.loads(path.read_text()) for path in paths]
            mean = {key: np.mean([each[key] for each in runs]) for key in runs[0]}
            print_row(
                name,
                f"{scale:g}",
                "no shield" if penalty is None else penalty,
                f"{mean['price']:.3g}",
                f"{mean['training']:.1%}",
                ", ".join(f"{each['breaches']:.0%}" for each in runs),
                f"{mean['return']:.3g}",
            )


if __name__ == "__main__":
    main()
