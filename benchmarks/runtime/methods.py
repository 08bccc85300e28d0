"""What `ShieldWrapper` adds to a single step, for each method of synthesis.

A random agent's episodes are recorded once, with their labels, and played back with and without a shield.
Times are CPU time, the best of several rounds. *Cold* is the first pass of a shield just loaded.
"""

import logging
import time

import gymnasium
import numpy as np

import repairrl
from benchmarks.batch import cases
from benchmarks.common import print_heading, print_row
from benchmarks.runtime.decision import Playback, as_given

STEPS, ROUNDS = 40_000, 5


def recorded(env, label):
    """Each episode's labels and proposals."""
    rng, episodes, steps = np.random.default_rng(0), [], 0
    while steps < STEPS:
        observations, actions, over = [env.reset(seed=steps)[0]], [], False
        while not over:
            actions.append(int(rng.integers(env.action_space.n)))
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            observations.append(observation)
            over = terminated or truncated
        labels = [label(np.asarray(observation), {}) for observation in observations]
        episodes.append(([{name: value.item() for name, value in row.items()} for row in labels], actions))
        steps += len(actions)
    return episodes


def microseconds(env, episodes):
    playback, began = env.unwrapped, time.process_time()
    for labels, actions in episodes:
        playback.sights = iter(labels)
        env.reset()
        for action in actions:
            env.step(action)
    return (time.process_time() - began) * 1e6 / sum(len(actions) for _, actions in episodes)


def main():
    logging.getLogger("repairrl").setLevel(logging.ERROR)
    print_heading("Shield", "Steps in an episode", "Cold (µs)", "Warm (µs)")
    for name, world, shield, label in cases():
        options = {"label_action": shield.actions.__getitem__, "replace": "nearest", "repair_timeout": None}
        env = repairrl.ShieldWrapper(gymnasium.make(world), shield, label_state=label, **options)
        episodes, rounds = recorded(env, label), []
        for _ in range(ROUNDS):
            bare, fresh = Playback(env.action_space), repairrl.Shield.from_bytes(shield.to_bytes())
            wrapper = repairrl.ShieldWrapper(bare, fresh, label_state=as_given, **options)
            rounds.append([microseconds(each, episodes) for each in (bare, wrapper, wrapper)])
            assert wrapper.version == env.version == 0, "A repair would be timed too."
        alone, cold, warm = np.min(rounds, axis=0)
        print_row(name, f"{STEPS / len(episodes):.0f}", f"{cold - alone:.1f}", f"{warm - alone:.1f}")


if __name__ == "__main__":
    main()
