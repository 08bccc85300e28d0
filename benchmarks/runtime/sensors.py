"""What one noisy variable adds to a step, and how that grows with its range and its noise.

A tank's level moves by 0 to 2 on each step, so its set of possible levels never stays a single one. Episodes
are recorded once under the noisy shield, and played back: their readings to that shield, and their true
levels to an exact one. *Cold* is the first half of them on a shield just loaded, and *warm* the other half,
which for both shields has levels that the first did not reach.
Times are CPU time, the best of several rounds. Memory is what the shield holds after both halves.
"""

import gc
import random
import time
import tracemalloc
from statistics import mean

import gymnasium
import numpy as np

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.runtime.decision import Playback, as_given
from benchmarks.runtime.methods import microseconds

EPISODE_STEPS = 1000
SIZES = [(100, 2), (1000, 2), (1000, 20)]
ACTIONS = [{"fill": False}, {"fill": True}]
TANK = """module Tank
// @noise {noise}
env Int(0..{top}) level;
sys boolean fill;
asm start: level = {middle};
gar within: G(level >= 3 & level <= {top} - 3);
"""
DYNAMICS = """
asm up: G(fill -> next(level) >= level & next(level) <= level + 2);
asm down: G(!fill -> next(level) <= level & next(level) >= level - 2);
"""


def shields(top, noise, *, modelled):
    """The exact one and the noisy one."""
    text = TANK.format(noise=noise, top=top, middle=top // 2)
    spec, options = repairrl.Specification.parse(text + DYNAMICS * (not modelled)), {"actions": ACTIONS}
    if modelled:
        table = [
            [[(1 / 3, min(max(at + sign * n, 0), top), 0, False) for n in range(3)] for sign in (-1, 1)]
            for at in range(top + 1)
        ]
        labels = {"label_state": lambda level, _: {"level": level}, "label_action": ACTIONS.__getitem__}
        options = {"model": repairrl.Model.from_table(table, **labels)}
    return [repairrl.synthesize(each, **options) for each in (spec.with_sensors(()), spec)]


def recorded(shield, top, noise, steps):
    """Episodes of true levels, the same as readings, and the size of each set. The agent roams the range."""
    rng, truths, readings, sizes = random.Random(0), [], [], []
    for _ in range(steps // EPISODE_STEPS):
        episode, level, goal, levels, read, actions = shield.start(), top // 2, 0, [], [], []
        for _ in range(EPISODE_STEPS + 1):
            levels.append({"level": level})
            read.append({"level": level + rng.randint(-noise, noise)})
            decision = episode.observe(read[-1])
            low, high = decision.bounds["level"]
            assert low <= level <= high and decision.in_winning_region
            sizes.append(high - low + 1)
            goal = rng.randrange(top) if rng.random() < 2 / top else goal
            wish = int(rng.random() < (0.8 if level < goal else 0.2))
            actions.append(wish if decision.mask[wish] else 1 - wish)
            episode.commit(actions[-1])
            level += (2 * actions[-1] - 1) * rng.randrange(3)
        truths.append((levels, actions[:-1]))
        readings.append((read, actions[:-1]))
    return truths, readings, sizes


def bare(shield, episodes):
    began = time.process_time()
    for labels, actions in episodes:
        episode = shield.start()
        for inputs, action in zip(labels, actions, strict=False):
            episode.observe(inputs)
            episode.commit(action)
    return (time.process_time() - began) * 1e6 / (len(episodes) * EPISODE_STEPS)


def loaded(shield):
    gc.collect()  # The caches of earlier rounds are not this one's to free.
    return repairrl.Shield.from_bytes(shield.to_bytes())


def times(shield, episodes):
    """Cold and warm in the bare runtime, and warm in a wrapper."""
    first, second, fresh = episodes[: len(episodes) // 2], episodes[len(episodes) // 2 :], loaded(shield)
    world, options = Playback(gymnasium.spaces.Discrete(2)), {"label_action": ACTIONS.__getitem__}
    wrapper = repairrl.ShieldWrapper(world, loaded(shield), label_state=as_given, **options)
    microseconds(wrapper, first)
    wrapped = microseconds(wrapper, second) - microseconds(world, second)
    assert wrapper.version == 0, "A repair would be timed too."
    return bare(fresh, first), bare(fresh, second), wrapped


def megabytes(shield, episodes):
    fresh = loaded(shield)
    tracemalloc.start()
    bare(fresh, episodes)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / 1e6


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print("Each figure is exact / noisy (their ratio).")
    timed = "Cold (µs)", "Warm (µs)", "Warm in a wrapper (µs)"
    print_heading("Shield", "Range", "Noise", "Mean and largest set", *timed, "Memory (MB)")
    for name in ("written", "model"):
        for top, noise in SIZES:
            both = shields(top, noise, modelled=name == "model")
            *logs, sizes = recorded(both[1], top, noise, given.steps)
            pairs = list(zip(both, logs, strict=True))
            best = np.min([[times(*pair) for pair in pairs] for _ in range(given.rounds)], axis=0)
            figures = [*best.T, [megabytes(*pair) for pair in pairs]]
            cells = (f"{exact:.1f} / {noisy:.1f} ({noisy / exact:.1f})" for exact, noisy in figures)
            print_row(name, top, noise, f"{mean(sizes):.1f}, {max(sizes)}", *cells)


if __name__ == "__main__":
    main()
