"""Breaches of a random and a hostile agent, with no shield and behind one that looks ahead."""

import time
from collections import Counter

from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.lookahead.systems import SYSTEMS


def play(system, env, agent, steps, seed):
    """Counts of what happened, with breaches by the system's own judge."""
    tally, (observation, _) = Counter(), env.reset(seed=seed)
    began = time.process_time()
    for _ in range(steps):
        observation, reward, terminated, truncated, info = env.step(agent(observation))
        tally.update(breaches=int(system.breaks(observation, info)), reward=float(reward))
        for key in ("overridden", "recovering", "repaired") if "shield" in info else ():
            tally[key] += info["shield"][key]
        if terminated or truncated:
            observation, _ = env.reset()
    tally["ms"] = 1000 * (time.process_time() - began) / steps
    return tally


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("systems", nargs="*", default=[*SYSTEMS])
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print_heading(
        "System",
        "Agent",
        "Breaches: no shield",
        "Shielded",
        "Overridden",
        "Recovering",
        "Repairs",
        "A step, ms",
        "Search, s",
    )
    for name in options.systems:
        system, began = SYSTEMS[name], time.process_time()
        system.shielded(system.make(), model=(model := system.model())).close()
        search = time.process_time() - began
        for kind in ("random", "hostile"):
            wrapper = system.shielded(system.make(), model=model)
            bare, shielded = (
                play(
                    system,
                    env,
                    system.agent(kind, env.action_space, options.seed),
                    options.steps,
                    options.seed,
                )
                for env in (system.make(), wrapper)
            )
            print_row(
                name,
                kind,
                f"{bare['breaches']:,}",
                shielded["breaches"],
                f"{shielded['overridden'] / options.steps:.0%}",
                shielded["recovering"],
                shielded["repaired"],
                f"{shielded['ms']:.2f}",
                f"{search:.1f}",
            )
        print(wrapper.shield.model_basis)


if __name__ == "__main__":
    main()
