"""One run of one arm in one drifting world, and what is counted in it."""

import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium

ARMS = ("none", "static", "repair", "informed")
LONGEST_PUSH = 20


@dataclass(frozen=True)
class Case:
    """A world under one drift.

    `make(seed)` gives the environment. Each step's `info` has `breaches` and `goals`: the names of the
    guarantees that the true state breaks, and of the goals that it meets. `shield(env, arm)` wraps it for any
    arm but "none". `informed_labels(obs, info)` lets the informed shield follow another arm's run.
    """

    world: str
    drift: str
    guarantees: tuple[str, ...]
    goals: tuple[str, ...]
    make: Callable[[int], gymnasium.Env[Any, Any]]
    shield: Callable[[gymnasium.Env[Any, Any], str], Any]
    informed_labels: Callable[[Any, dict[str, Any]], Any] | None
    steps: int


def play(case: Case, arm: str, seed: int) -> dict[str, Any]:
    """The agent pushes: it holds a random action for a random time. It proposes the same in every arm."""
    env = case.make(seed) if arm == "none" else case.shield(case.make(seed), arm)
    reference = None
    if arm in ("static", "repair") and case.informed_labels is not None:
        reference = case.shield(case.make(seed), "informed").shield
    agent = random.Random(f"agent {seed}")
    counts, breaches, first_shown = Counter[str](), Counter[str](), Counter[str]()
    met, hold, waited, episode = set(), 0, 0.0, None
    observation, info = env.reset(seed=seed)
    for step in range(case.steps):
        if not hold:
            action, hold = agent.randrange(env.action_space.n), agent.randint(1, LONGEST_PUSH)
        hold -= 1
        if reference is not None:
            episode = episode or reference.start()
            informed = episode.observe(case.informed_labels(observation, info))
            if step >= case.steps * 3 // 4 and informed.in_winning_region:
                counts["informed"] += sum(informed.mask)
                counts["shared"] += sum(map(min, informed.mask, env.action_masks().tolist()))
        failures, started = len(getattr(env, "failures", ())), time.perf_counter()
        observation, _, terminated, truncated, info = env.step(action)
        seconds, report = time.perf_counter() - started, info.get("shield", {})
        if episode is not None:
            episode.commit(report["executed"])
        breaches.update(info["breaches"])
        met.update(info["goals"])
        if report.get("repaired") or len(getattr(env, "failures", ())) > failures:
            waited += seconds
            counts["repairs" if report["repaired"] else "failures"] += 1
            first_shown.update(info["breaches"])
        counts["withdrawals"] += report.get("withdrawn", False)
        if terminated or truncated:
            counts.update(goals_met=len(met), goals_set=len(case.goals))
            met, episode = set(), None
            started = time.perf_counter()
            observation, info = env.reset()
            if info.get("shield", {}).get("repaired"):
                waited += time.perf_counter() - started
                counts["repairs"] += 1
    return {"breaches": dict(breaches), "first_shown": dict(first_shown), "waited": waited, **counts}
