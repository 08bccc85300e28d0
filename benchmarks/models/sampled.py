"""Shields on sampled models: how long they take, how they grow, and whether they keep agents safe.

Each measurement runs in a process of its own, on one core. Times are CPU time.
"""

import math
import multiprocessing
import resource
import time
from collections import Counter

import numpy as np

import repairrl
from benchmarks.common import argument_parser, print_heading, print_row
from benchmarks.models import worlds
from repairrl.methods.interfaces import method_of

WORLDS = {"ball": worlds.ball, "walk": worlds.walk, "cruise": worlds.cruise, "converter": worlds.converter}
COPIES = 500


def synthesised(world, samples=None):
    """The shield, and what it cost."""
    spent, specification = Counter(), world.specification

    def timed(state, action, rng):
        began = time.process_time()
        result = world.step(state, action, rng)
        spent.update(simulator=time.process_time() - began, samples=len(next(iter(state.values()))))
        return result

    began = time.process_time()
    model = repairrl.Model.from_simulator(
        specification, timed, world.actions, samples=samples, out_of_range=world.out_of_range, workers=1
    )
    shield = repairrl.synthesize(specification, model=model)
    spent["total"] = time.process_time() - began
    spent["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return shield, spent


def cost(label, world, samples=None):
    shield, spent = synthesised(world, samples)
    region = method_of(shield).tabulated(shield).winning.any(axis=0)
    print_row(
        label,
        f"{region.size:,}",
        f"{spent['samples'] / 1e6:,.0f}",
        f"{spent['simulator']:.2f}",
        f"{spent['total']:.2f}",
        f"{spent['total'] / spent['simulator']:.1f}",
        f"{spent['megabytes']:,.0f}",
        f"{region.sum():,}",
        f"{len(shield.to_bytes()) / 1e6:.1f}",
    )


def play(world, shield, hostile, steps):
    """Many episodes side by side, so that the simulator takes them as one array."""
    rng, counts = np.random.default_rng(0), Counter()
    episodes_needed = math.ceil(steps / world.steps)
    copies = math.ceil(episodes_needed / math.ceil(episodes_needed / COPIES))
    while counts["steps"] < steps:
        state, episodes = world.start(rng, copies), [shield.start() for _ in range(copies)]
        for _ in range(world.steps):
            orders = rng.random((copies, len(world.actions))).argsort().tolist()
            rows, taken = zip(*(values.tolist() for values in state.values()), strict=True), []
            for episode, row, order in zip(episodes, rows, orders, strict=True):
                decision = episode.observe(dict(zip(state, row, strict=True)))
                if decision.violations or not decision.in_winning_region:
                    counts.update(missed=len(decision.violations), outside=not decision.in_winning_region)
                taken.append(next(a for a in (world.hostile if hostile else order) if decision.mask[a]))
                episode.commit(taken[-1])
            results = [world.step(state, action, rng) for action in world.actions]
            state = {name: np.choose(taken, [result[name] for result in results]) for name in state}
            counts.update(steps=copies, breaches=int(world.unsafe(state).sum()))
    return counts


def safety(label, world, steps):
    shield, _ = synthesised(world)
    for agent in ("random", "hostile"):
        began = time.process_time()
        counts = play(world, shield, agent == "hostile", steps)
        print_row(
            label,
            agent,
            f"{counts['steps']:,}",
            counts["breaches"],
            counts["outside"],
            counts["missed"],
            f"{(time.process_time() - began) / counts['steps'] * 1e6:.0f}",
        )


def apart(function, *arguments):
    """In a new process, so that the peak memory is its own."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def main():
    parser = argument_parser(__doc__, ("synthesis", "scaling", "safety"))
    parser.add_argument("--only", choices=WORLDS, help="one world")
    parser.add_argument("--steps", type=int, default=1_000_000, help="for each agent")
    arguments = parser.parse_args()
    chosen = {name: make() for name, make in WORLDS.items() if arguments.only in (None, name)}
    costs = ("Cells", "Samples (millions)", "Simulator (s)", "Synthesis (s)", "Ratio", "Peak (MB)", "Winning")
    if "synthesis" in arguments.parts:
        print_heading("World", *costs, "File (MB)")
        for name, world in chosen.items():
            apart(cost, name, world)
        print(f"\nThe converter's proved region has {worlds.CONVERTER_PROVED_CELLS:,} cells.")
    if "scaling" in arguments.parts:
        print_heading("Ball", *costs, "File (MB)")
        apart(cost, "side 0.02", worlds.ball(), 48)
        apart(cost, "ten times the cells", worlds.ball(0.0063), 48)
        apart(cost, "ten times the samples", worlds.ball(), 480)
    if "safety" in arguments.parts:
        print_heading(
            "World", "Agent", "Steps", "Breaches", "Outside the region", "Not in the model", "us a step"
        )
        for name, world in chosen.items():
            apart(safety, name, world, arguments.steps)
