"""What a shield adds to each step, and whether memory stays flat.

A random agent's episodes are recorded once and played back, so the environment and the labelling cost next to
nothing, and what they do cost is measured without a shield and taken off. Times are CPU time.
"""

import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import psutil

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from repairrl._support.resources import spec_path
from repairrl.envs import minepump
from repairrl.runtime import Shield

Labels = dict[str, Any]
LANES = {"diver1": 5, "diver2": 11, "diver3": 17, "diver4": 23}
EPISODE_STEPS = 2000
EPISODES = 10
PASSES = 5


class Dive(gymnasium.Env[Labels, Any]):
    """Seaquest as its specification sees it. Actions are hover, up and down."""

    def __init__(self, rates: tuple[int, ...]) -> None:
        self.action_space = gymnasium.spaces.Discrete(3)
        self.rates = rates

    def reset(self, *, seed: int | None = None, options: Labels | None = None) -> tuple[Labels, Labels]:
        self.random = random.Random(seed)
        self.state: Labels = {"oxygen": 64, "depth": 0, **dict.fromkeys(LANES, False)}
        return self.state, {}

    def step(self, action: int) -> tuple[Labels, float, bool, bool, Labels]:
        old, depth = self.state, self.state["depth"]
        used = self.random.choice(self.rates) if depth else -2
        locked = depth == 0 and old["oxygen"] < 64
        self.state = {
            "oxygen": min(max(old["oxygen"] - used, 0), 64),
            "depth": min(max(depth + (0, -1, not locked)[action], 0), 23),
            **{d: depth != lane if old[d] else self.random.random() < 0.02 for d, lane in LANES.items()},
        }
        return self.state, 0.0, False, False, {}


class Playback(gymnasium.Env[Labels, int]):
    def __init__(self, action_space: gymnasium.Space[Any]) -> None:
        self.action_space = action_space
        self.sights: Iterator[Labels] = iter(())

    def reset(self, *, seed: int | None = None, options: Labels | None = None) -> tuple[Labels, Labels]:
        return next(self.sights), {}

    def step(self, action: int) -> tuple[Labels, float, bool, bool, Labels]:
        return next(self.sights), 0.0, False, False, {}


def as_given(observation: Labels, info: Labels) -> Labels:
    return observation


def steer(action: int) -> Labels:
    return {"up": action == 1, "down": action == 2}


def shielded(case: str, drift: bool) -> repairrl.ShieldWrapper:
    if case == "seaquest":
        dive = Dive((1, 2) if drift else (1,))
        return repairrl.ShieldWrapper(dive, spec_path(case), label_state=as_given, label_action=steer)
    mine = minepump.MinepumpEnv(variant="deployment" if drift else "training", episode_steps=10**9)
    labelled = gymnasium.wrappers.TransformObservation(mine, lambda obs: minepump.label_state(obs, {}), None)
    labels: dict[str, Any] = {"label_state": as_given, "label_action": minepump.label_action}
    return repairrl.ShieldWrapper(labelled, spec_path(case), **labels)


def proposals(env: gymnasium.Env[Any, Any], seed: int) -> list[int]:
    # Diving more often than rising takes the submarine to where the shield has work to do. The mine
    # is pumped seldom, so that it floods.
    weights = (1, 1, 2) if isinstance(env.unwrapped, Dive) else (9, 1)
    return random.Random(seed).choices(range(len(weights)), weights, k=EPISODE_STEPS)


def record(env: repairrl.ShieldWrapper, seed: int) -> tuple[list[Labels], list[int], list[int]]:
    """One episode's inputs, proposed actions and executed actions."""
    sights, proposed, executed = [env.reset(seed=seed)[0]], proposals(env, seed), []
    for action in proposed:
        sight, _, _, _, info = env.step(action)
        sights.append(sight)
        executed.append(info["shield"]["executed"])
    return sights, proposed, executed


def microseconds(work: Callable[[], None]) -> list[float]:
    """The time for each step, on each pass."""
    times = []
    for _ in range(PASSES):
        start = time.process_time()
        work()
        times.append((time.process_time() - start) * 1e6 / (EPISODES * EPISODE_STEPS))
    return times


def measure(case: str, drift: bool) -> None:
    env = shielded(case, drift)
    for seed in range(EPISODES):  # Any repairs happen here.
        record(env, seed)
    version = env.version
    episodes = [record(env, seed) for seed in range(EPISODES)]
    assert env.version == version and bool(version) == drift
    playback = env.env = Playback(env.action_space)
    fresh = Shield.from_bytes(env.shield.to_bytes())

    def play(target: gymnasium.Env[Any, Any], label: bool) -> None:
        for seed, (sights, proposed, _) in enumerate(episodes):
            playback.sights = iter(sights)
            target.reset(seed=seed)
            for action in proposed:
                sight = target.step(action)
                if label:
                    as_given(sight[0], sight[4])

    def decide() -> None:
        for sights, _, executed in episodes:
            episode = fresh.start()
            for sight, action in zip(sights, executed, strict=False):
                episode.observe(sight)
                episode.commit(action)

    wrapper = min(microseconds(lambda: play(env, False))) - min(microseconds(lambda: play(playback, True)))
    cold, *warm = microseconds(decide)
    overridden = sum(
        a != b for _, proposed, executed in episodes for a, b in zip(proposed, executed, strict=True)
    )
    name = case + (", repaired" if drift else "")
    share = overridden / (EPISODES * EPISODE_STEPS)
    print_row(name, f"{share:.0%}", f"{wrapper:.1f}", f"{min(warm):.1f}", f"{cold:.1f}")


def memory(steps: int) -> None:
    """Fresh episodes of the repaired Seaquest, which fill the caches and the evidence alike."""
    env, process = shielded("seaquest", True), psutil.Process()
    episodes = steps // EPISODE_STEPS
    print_heading("Steps", "Resident memory (MB)")
    for episode in range(1, episodes + 1):
        env.reset(seed=episode)
        for action in proposals(env, episode):
            env.step(action)
        if episode % max(episodes // 5, 1) == 0 or episode == episodes // 10:
            print_row(f"{episode * EPISODE_STEPS:,}", f"{process.memory_info().rss / 1e6:.0f}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--memory-steps", type=int, default=10_000_000, help="0 skips the memory run")
    steps = parser.parse_args().memory_steps
    logging.basicConfig(level=logging.ERROR)
    print_heading(
        "Shield", "Overridden", "Wrapper, warm (µs)", "Runtime alone, warm (µs)", "Runtime, first pass (µs)"
    )
    for drift in (False, True):
        for case in ("minepump", "seaquest"):
            measure(case, drift)
    if steps:
        memory(steps)
