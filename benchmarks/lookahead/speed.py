"""What a step costs beside the bare simulator's look ahead, and what 64 copies cost beside one."""

import copy
import statistics
import time

import numpy as np

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.lookahead.systems import NAMES, PARAMETERS, SYSTEMS, THRUSTS, Quadrotor, Quadrotors, fly


def bare_seconds(system):
    """For as many steps as are looked ahead, of one state."""
    if system.make is Quadrotor:
        state, rng, action = dict.fromkeys(NAMES, np.zeros(1)), np.random.default_rng(0), np.full((1, 2), 7.7)
        began = time.perf_counter()
        for _ in range(system.lookahead):
            state = fly(state, action, rng, **PARAMETERS)
        return time.perf_counter() - began
    (env := _bare.setdefault(system.text, system.make())).reset(seed=0)
    action, began = env.action_space.sample() * 0, time.perf_counter()
    for _ in range(system.lookahead):
        env.step(action)
    return time.perf_counter() - began


_bare = {}


def single(system, kind, steps, model):
    """The mean time of a bare look ahead, of a step that is allowed, and of any. They take turns."""
    env = system.shielded(system.make(), model=model)
    agent, (observation, _), bare, times = system.agent(kind, env.action_space, 0), env.reset(seed=0), [], []
    for step in range(steps):
        action, began = agent(observation), time.perf_counter()
        observation, _, terminated, truncated, info = env.step(action)
        times.append((time.perf_counter() - began, info["shield"]["allowed"]))
        if terminated or truncated:
            observation, _ = env.reset()
        if step % 10 == 0:
            bare.append(bare_seconds(system))
    allowed = [seconds for seconds, is_allowed in times if is_allowed]
    return *map(statistics.mean, (bare, allowed, [seconds for seconds, _ in times])), len(allowed) / steps


def batch(system, kind, copies, steps, model):
    env = repairrl.ShieldVectorEnv(
        Quadrotors(copies),
        system.specification,
        model=model,
        lookahead=system.lookahead,
        label_states=lambda observations, _: dict(zip(NAMES, observations.T, strict=True)),
    )
    agents = [system.agent(kind, copy.deepcopy(THRUSTS), seed) for seed in range(copies)]
    observations, seconds = env.reset(seed=0)[0], 0
    for _ in range(steps):
        actions = np.array([agent(each) for agent, each in zip(agents, observations, strict=True)])
        began = time.perf_counter()
        observations = env.step(actions)[0]
        seconds += time.perf_counter() - began
    return seconds / steps


def main():
    parser = argument_parser(__doc__)
    parser.add_argument(
        "systems", nargs="*", default=["quadrotor", "InvertedPendulum", "Pendulum", "HalfCheetah"]
    )
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    print_heading(
        "System", "Agent", "Allowed", "Bare look ahead, ms", "An allowed step", "Any step", "64 copies over 1"
    )
    for name in options.systems:
        system, model = SYSTEMS[name], SYSTEMS[name].model()
        for kind in ("gentle", "random") if name == "quadrotor" else ("random",):
            bare, allowed, mean, share = single(system, kind, options.steps, model)
            many, one = (
                batch(system, kind, n, options.steps, model) if name == "quadrotor" else 0 for n in (64, 1)
            )
            print_row(
                name,
                kind,
                f"{share:.0%}",
                f"{1000 * bare:.2f}",
                f"{allowed / bare:.2f}",
                f"{mean / bare:.2f}",
                f"{f'{many / one:.1f}' if one else '-'}",
            )


if __name__ == "__main__":
    main()
