"""Shields for chance: how exact, how safe, how permissive and how fast they are.

  accuracy  least risks beside Storm's exact ones       scale  a million states, beside Storm
  bound     a random and a hostile agent                step   the cost of a step, beside a sure shield's
  lake      goals against risk, with a plot             ppo    MaskablePPO beside the exact optima
  drift     the slip doubles, or nothing happens

Storm needs `pip install stormpy` (GPL), here or in the Python that --storm names.
"""

import logging
import random
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.drift.odds import ONSET, SLIPS
from benchmarks.risk import learners, solver
from benchmarks.risk.exact import Exact
from benchmarks.risk.worlds import TableEnv, World, colour_bomb, lake, media_streaming

PARTS = ("accuracy", "scale", "bound", "step", "lake", "ppo", "drift")

Agent = Callable[[int, int, Any], int]
"""From the state, the step and the shield's decision to an allowed action."""


def rate(count: int, total: int) -> str:
    interval = binomtest(count, total).proportion_ci()
    return f"{count / total:.2%} ({interval.low:.2%} to {interval.high:.2%})"


def breaches(world: World, shield: Any, agent: Agent, episodes: int) -> int:
    """How many episodes under the bare runtime break the guarantee."""
    env, labels, count = TableEnv(world), list(map(world.label_state, world.table)), 0
    for _ in range(episodes):
        state, episode, done = env.reset()[0], shield.start(), False
        while not done and state not in world.unsafe:
            action = agent(state, episode.steps, episode.observe(labels[state]))
            episode.commit(action)
            state, _, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
        count += state in world.unsafe
    return count


def bound(episodes: int) -> None:
    print_heading("World", "Bound", "Hostile agent, exact", "Hostile agent, played", "Random agent, played")
    for world in (lake(), colour_bomb(), media_streaming()):
        shield, rng, actions = world.shielded().shield, random.Random(1), range(len(world.actions))
        exact, hostile = Exact(world).under_masks(shield, hostile=True)

        def aimless(_: int, __: int, decision: Any, rng: Any = rng, actions: range = actions) -> int:
            return rng.choice(list(compress(actions, decision.mask)))

        played = (rate(breaches(world, shield, agent, episodes), episodes) for agent in (hostile, aimless))
        print_row(world.name, f"{world.bound:.0%}", f"{exact:.2%}", *played)


def step_cost(steps: int = 20_000, rounds: int = 5) -> None:
    """The least CPU time of several interleaved rounds, with the masks asked for and the world's own step."""
    print_heading(
        "World", "No shield (µs)", "Sure shield (µs)", "Bound on risk (µs)", "Ratio of the shields' shares"
    )
    for world in (lake(), colour_bomb(), media_streaming()):
        # No sure shield exists for two of these worlds, so the sure one guards nothing. That is its fastest.
        sure = world.shielded(risk=None, horizon=None, specification=world.unguarded)
        envs, best = (TableEnv(world), sure, world.shielded()), [float("inf")] * 3
        for _ in range(rounds):
            for place, env in enumerate(envs):
                rng, done, began = random.Random(0), True, time.process_time()
                for _ in range(steps):
                    if done:
                        env.reset()
                    # Each shield gets the same kind of agent: one that obeys its mask.
                    mask = env.action_masks() if place else [True] * len(world.actions)
                    done = any(env.step(rng.choice(list(compress(range(len(mask)), mask))))[2:4])
                best[place] = min(best[place], (time.process_time() - began) / steps * 1e6)
        ratio = (best[2] - best[0]) / (best[1] - best[0])
        print_row(world.name, f"{best[0]:.1f}", f"{best[1]:.1f}", f"{best[2]:.1f}", f"{ratio:.1f}")


def drift(seeds: int, steps: int) -> None:
    """The hostile agent is calculated exactly, for the true odds and the shield in force."""
    print_heading(
        "World", "Bound", "Hostile agent: static", "First repair", "Last repair", "Steps to the first repair",
        "Played: static", "Played: after the first repair",
    )  # fmt: skip
    for world, later in SLIPS:
        exact, firsts, lasts, delays, played = Exact(later), [], [], [], [[0, 0], [0, 0]]
        static = world.shielded().shield
        worst, hostile = exact.under_masks(static, hostile=True)
        for seed in range(seeds):
            for counts, mode in zip(played, ("warn", "repair"), strict=True):
                env = world.shielded(TableEnv(world, seed, later, ONSET), on_violation=mode, seed=seed)
                first = _play(env, hostile, steps, counts, after_repair=mode == "repair")
            delays.append(first[0] - ONSET)
            firsts.append(exact.under_masks(first[1], hostile=True)[0])
            lasts.append(exact.under_masks(env.shield, hostile=True)[0])
        print_row(
            world.name,
            f"{world.bound:.0%}",
            f"{worst:.1%}",
            f"at most {max(firsts):.1%}",
            f"at most {max(lasts):.1%}",
            f"{min(delays):,} to {max(delays):,}",
            rate(*played[0]),
            rate(*played[1]),
        )


def _play(env: Any, agent: Any, steps: int, counts: list[int], *, after_repair: bool) -> tuple[int, Any]:
    """Add the breaches and episodes since the onset, or the repair. Gives the first repair and its time."""
    world, first = env.unwrapped, (0, None)
    while world.clock < steps:
        (state, info), done, broken = env.reset(), False, False
        counted = env.version > 0 if after_repair else world.clock >= ONSET
        while not done:
            action = agent.choose(
                state, world.age, info["shield"]["risk_left"] - info["shield"]["least_risk"]
            )
            state, _, terminated, truncated, info = env.step(action)
            done, broken = terminated or truncated, broken or bool(info["breaches"])
            if env.version and first[1] is None:
                first = world.clock, env.shield
        counts[0], counts[1] = counts[0] + (counted and broken), counts[1] + counted
    return first


def false_alarms(runs: int, steps: int) -> None:
    print_heading("World", "Confidence", "Runs with no drift", "Steps each", "Runs with an alarm")
    for world, _ in SLIPS:
        alarms = 0
        for seed in range(runs):
            env, rng, done = (
                world.shielded(TableEnv(world, seed), confidence=0.9),
                random.Random(-seed - 1),
                True,
            )
            for _ in range(steps):
                if done:
                    env.reset()
                done = any(env.step(rng.randrange(len(world.actions)))[2:4])
            alarms += env.version > 0
        print_row(world.name, "0.9", runs, f"{steps:,}", alarms)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--out", type=Path, default=Path("runs/risk"))
    parser.add_argument("--storm", default=sys.executable, help="a Python that has stormpy")
    parser.add_argument(
        "--storm-limit", type=float, default=120, help="CPU seconds after which Storm is stopped"
    )
    parser.add_argument("--storm-mode", choices=("sound", "unsound"), default="sound")
    parser.add_argument("--models", nargs="+", choices=solver.LARGE, default=solver.LARGE)
    parser.add_argument("--side", type=int, default=1000, help="the large models have its square of states")
    parser.add_argument("--horizon", type=int, help="for the large models")
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=100_000, help="of MaskablePPO's training")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        large = given.side, given.models, given.horizon, given.storm_limit, given.storm_mode
        parts = {
            "accuracy": lambda: solver.accuracy(given.storm, folder, 10 * given.seeds),
            "scale": lambda: solver.scale(given.storm, folder, *large),
            "bound": lambda: bound(given.episodes),
            "step": step_cost,
            "lake": lambda: learners.on_the_lake(given.out),
            "ppo": lambda: learners.maskable_ppo(given.steps, given.seeds),
            "drift": lambda: (drift(given.seeds, 30_000), false_alarms(10 * given.seeds, 10_000)),
        }
        for part in given.parts:
            parts[part]()
