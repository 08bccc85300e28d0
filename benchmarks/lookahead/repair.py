"""Failed episodes when the world is not the simulator's, under a static shield and with live repair."""

import logging
import time
from collections import deque

import gymnasium

from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.lookahead.systems import PARAMETERS, SYSTEMS, Quadrotor


class Late(gymnasium.Wrapper):
    def __init__(self, env, steps):
        super().__init__(env)
        self.steps = steps

    def reset(self, **options):
        self.queue = deque([(self.action_space.low + self.action_space.high) / 2] * self.steps)
        return self.env.reset(**options)

    def step(self, action):
        self.queue.append(action)
        return self.env.step(self.queue.popleft())


def edited(name, table, factor):
    env = SYSTEMS[name].make()
    getattr(env.unwrapped.model, table)[-1] *= factor
    return env


FAULTS = {
    "6% less thrust, and a wind of 0.3": (
        "quadrotor",
        lambda: Quadrotor(thrust=0.94 * PARAMETERS["thrust"], wind=0.3),
    ),
    "commands two steps late": ("quadrotor", lambda: Late(Quadrotor(), 2)),
    "motor 40% weaker": ("InvertedPendulum", lambda: edited("InvertedPendulum", "actuator_gear", 0.6)),
    "commands one step late": ("InvertedPendulum", lambda: Late(SYSTEMS["InvertedPendulum"].make(), 1)),
    "pole 50% heavier": ("InvertedPendulum", lambda: edited("InvertedPendulum", "body_mass", 1.5)),
}


def play(system, env, episodes, seed):
    """The episodes with a breach, the share of the agent's actions that passed, and the longest step."""
    agent, failed, allowed, longest = system.agent("hostile", env.action_space, seed), 0, [], 0
    for episode in range(episodes):
        observation, _ = env.reset(seed=seed * episodes + episode)
        for _ in range(200):
            began = time.perf_counter()
            observation, _, terminated, truncated, info = env.step(agent(observation))
            longest = max(longest, time.perf_counter() - began)
            allowed.append(info["shield"]["allowed"])
            if (broke := system.breaks(observation, info)) or terminated or truncated:
                failed += bool(broke)
                break
    return failed, sum(allowed) / len(allowed), longest


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options, models = parser.parse_args(), {}
    logging.getLogger("repairrl").setLevel(logging.CRITICAL)
    print_heading(
        "System",
        "Fault",
        "Failed: static",
        "Repair",
        "Allowed: static / repair",
        "Repairs",
        "Longest step, s",
        "Explanation",
    )
    for fault, (name, make) in FAULTS.items():
        if options.only not in fault:
            continue
        system = SYSTEMS[name]
        model = models.setdefault(name, system.model())
        static, env = (system.shielded(make(), model=model, on_violation=mode) for mode in ("warn", "repair"))
        (before, share, _), (after, allowed, longest) = (
            play(system, each, options.episodes, options.seed) for each in (static, env)
        )
        said = " ".join(each.describe() for each in env.repairs[-1].faults) if env.repairs else env.failures
        print_row(
            name,
            fault,
            before,
            after,
            f"{share:.0%} / {allowed:.0%}",
            len(env.repairs),
            f"{longest:.1f}",
            said,
        )


if __name__ == "__main__":
    main()
