"""Random simulators with real variables and real actions, and an agent that sees their exact state.

The agent plans by dynamic programming on a grid that is eight times as fine as the shield's, over exact
actions and over what is left of the budget. So it finds the worst place in each cell, and the worst action in
each cell of actions. Its breaches are then counted in real episodes under the real masks.
"""

import contextlib
import time
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

import repairrl
from benchmarks.common import argument_parser
from repairrl.errors import UnrealizableError

HORIZON, LEDGE = 8, 1.0
BUDGETS, GUSTS = 12, 64


@dataclass(frozen=True)
class Ledge:
    """A push moves x towards a ledge, with a gust. With a second variable, y is a slope that adds to it.

    The `ripple` and the `detent` peak inside a cell of x and of the push, and the place changes the odds too.
    In a `sheltered` world only the strongest push meets the gust, so the agent can creep to any place.
    """

    seed: int
    width: float
    plane: bool
    sheltered: bool
    gust: str
    spread: float
    ripple: float
    detent: float
    phase: float
    bound: float

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)
        plane, width = bool(rng.random() < 0.25), float(rng.choice([0.025, 0.05]))
        width = 0.05 if plane else width
        gust = str(rng.choice(["normal", "uniform", "slip", "laplace"]))
        ripple, detent = (float(rng.uniform(0, width / 2) * rng.integers(2)) for _ in range(2))
        spread, bound = float(rng.uniform(0.04, 0.1)), float(rng.choice([0.1, 0.25, 0.4]))
        sheltered, phase = bool(rng.random() < 0.6), float(rng.uniform(0, 6.3))
        return cls(seed, width, plane, sheltered, gust, spread, ripple, detent, phase, bound)

    @property
    def specification(self):
        slope, level = (
            ("env Real(-0.06..0.06, 0.04) y;", "& y >= -0.02 & y < 0.02") if self.plane else ("", "")
        )
        return repairrl.Specification.parse(
            f"""module Ledge env Real(0.3..1.1, {self.width}) x; {slope} sys Real(-0.3..0.3, 0.15) push;
            asm start: x >= 0.3 & x < 0.4 {level}; gar on_top: G(x < {LEDGE});"""
        )

    @property
    def actions(self):
        return [{"push": push} for push in (-0.3, -0.15, 0.0, 0.15)]

    def step(self, state, action, rng):
        x, push = state["x"], action["push"]
        wave = np.sin(2 * np.pi * x / (1.3 * self.width) + self.phase)
        if self.gust == "slip":
            gust = 3 * self.spread * (rng.random(len(x)) < 0.1 + 0.05 * wave)
        elif self.gust == "uniform":
            gust = self.spread * rng.uniform(-2, 2, len(x))
        else:
            gust = self.spread * getattr(rng, self.gust)(0, 0.8, len(x))
        gust *= push >= 0.15 or not self.sheltered
        moved = x + push + self.ripple * wave + self.detent * np.sin(30 * push + self.phase) + gust
        after = {"x": np.clip(moved + state.get("y", 0), 0.3, 1.1)}
        if self.plane:
            after["y"] = np.clip(
                0.5 * state["y"] + 0.1 * push + rng.uniform(-0.02, 0.02, len(x)), -0.06, 0.06
            )
        return after

    def model(self, samples=None):
        return repairrl.Model.from_simulator(
            self.specification, self.step, self.actions, seed=self.seed, samples=samples, workers=1
        )

    def shield(self, samples=None):
        return repairrl.synthesize(
            self.specification, model=self.model(samples), risk=self.bound, horizon=HORIZON
        )


class Hostile:
    """`best[step][budget, point]` is the push with the most breaches, from a point of the fine grid."""

    def __init__(self, world, shield):
        self._world, rng = world, np.random.default_rng(0)
        self._axes = {"x": (0.3, LEDGE, round(5.6 / world.width))}
        self._axes |= {"y": (-0.06, 0.06, 6)} if world.plane else {}
        lines = [low + (high - low) * (np.arange(n) + 0.99) / n for low, high, n in self._axes.values()]
        points = dict(
            zip(self._axes, (each.ravel() for each in np.meshgrid(*lines, indexing="ij")), strict=True)
        )
        self.pushes = [
            (a, each["push"] + 0.15 * at)
            for a, each in enumerate(world.actions)
            for at in np.linspace(0, 0.999, 6)
        ]
        tiled = {name: values.repeat(GUSTS) for name, values in points.items()}
        after = np.array([self.point(world.step(tiled, {"push": push}, rng)) for _, push in self.pushes])
        after, actions = after.reshape(len(self.pushes), -1, GUSTS), [a for a, _ in self.pushes]
        slacks = np.linspace(0, world.bound, BUDGETS)[:, None, None]
        breaches, self.best = np.zeros((BUDGETS, len(points["x"]))), []
        for costs in reversed(list(self._costs(shield, points))):
            means = np.pad(breaches, [(0, 0), (0, 1)], constant_values=1)[:, after].mean(axis=-1)
            left = (slacks - costs[actions]) / world.bound * (BUDGETS - 1)
            below = np.clip(left, 0, BUDGETS - 1.001).astype(int)
            low, high = (np.take_along_axis(means, below + more, axis=0) for more in (0, 1))
            values = np.where(left >= 0, low + (high - low) * (left - below), -1)
            breaches = values.max(axis=1)
            self.best.insert(0, values)

    def _costs(self, shield, points):
        """For each step, what each action costs at each point, as the shield's own runtime prices it."""
        policy = shield.strategy
        states = (dict(zip(points, row, strict=True)) for row in zip(*points.values(), strict=True))
        packed = list(map(policy.checker.layout.inputs.pack, states))
        for left in range(HORIZON, 0, -1):
            prices = {inputs: policy.filter.price(inputs, left).by_code for inputs in set(packed)}
            yield np.array([[prices[inputs].get(code, 9) for inputs in packed] for code in policy.codes])

    def point(self, state):
        """The nearest point of the fine grid, or -1 past the ledge."""
        number = 0
        for name, (low, high, n) in self._axes.items():
            number = number * n + np.clip((state[name] - low) / (high - low) * n, 0, n - 1).astype(int)
        return np.where(state["x"] >= LEDGE, -1, number)

    def choose(self, step, point, decision):
        """Among pushes that are equally harmful, the strongest."""
        slack = (decision.risk_left - decision.least_risk) / self._world.bound
        values = self.best[step][max(0, round(slack * (BUDGETS - 1))), :, point]
        allowed = [decision.mask[action] for action, _ in self.pushes]
        return int(np.where(allowed, values + 1e-9 * np.arange(len(values)), -2).argmax())


def played(world, shield, episodes):
    """How many episodes had a breach, the furthest x of an episode on average, and the unlisted steps."""
    agent, rng = Hostile(world, shield), np.random.default_rng(world.seed)
    state = {"x": np.full(episodes, 0.3999)} | ({"y": np.full(episodes, 0.0199)} if world.plane else {})
    running, furthest, unlisted = [shield.start() for _ in range(episodes)], state["x"].copy(), 0
    for step in range(HORIZON):
        taken, points = np.full(episodes, -1), agent.point(state)
        for number in np.flatnonzero(points >= 0):
            decision = running[number].observe({name: float(each[number]) for name, each in state.items()})
            taken[number] = agent.choose(step, points[number], decision)
            running[number].commit(agent.pushes[taken[number]][0])
            unlisted += bool(decision.violations)
        for choice in np.unique(taken[taken >= 0]):
            some = taken == choice
            before = {name: each[some] for name, each in state.items()}
            for name, each in world.step(before, {"push": agent.pushes[choice][1]}, rng).items():
                state[name][some] = each
        furthest = np.maximum(furthest, state["x"])
    return int((state["x"] >= LEDGE).sum()), float(furthest.mean()), unlisted


def progress(world, shield, episodes=200):
    """The work that an eager agent gets done: its mean x, if it takes the strongest push that is allowed."""
    rng, places = np.random.default_rng(world.seed), []
    for _ in range(episodes):
        episode, state = shield.start(), {"x": np.array([0.35])} | ({"y": np.zeros(1)} if world.plane else {})
        for _ in range(HORIZON):
            if state["x"][0] < LEDGE:
                mask = episode.observe({name: float(each[0]) for name, each in state.items()}).mask
                episode.commit(action := int(np.flatnonzero(mask)[-1]))
                state = world.step(state, {"push": world.actions[action]["push"] + 0.075}, rng)
            places.append(state["x"][0] * (state["x"][0] < LEDGE))
    return float(np.mean(places))


def exceeds(breaches, episodes, bound):
    """Whether so many breaches would come in fewer than 1 of 10,000 runs that keep the bound."""
    return binom.sf(breaches - 1, episodes, bound) < 1e-4


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--samples", type=int, help="for each cell and action")
    arguments, shares, over, works = parser.parse_args(), [], 0, []
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        world, began = Ledge.drawn(seed), time.process_time()
        try:
            shield = world.shield(arguments.samples)
        except UnrealizableError as error:
            print(f"{world}: {error}")
            continue
        seconds = time.process_time() - began
        breaches, furthest, unlisted = played(world, shield, arguments.episodes)
        shares.append(breaches / arguments.episodes / world.bound)
        over += exceeds(breaches, arguments.episodes, world.bound)
        with contextlib.suppress(UnrealizableError):
            sure = repairrl.synthesize(world.specification, model=world.model())
            works.append([progress(world, shield), progress(world, sure)])
        print(
            f"seed {seed}, {world.gust}: {breaches / arguments.episodes:.1%} against {world.bound:.0%}, "
            f"furthest {furthest:.2f}, {unlisted} unlisted, {seconds:.1f} s",
            flush=True,
        )
    low, middle, high = np.quantile(shares, [0, 0.5, 1])
    print(
        f"{len(shares)} of {arguments.seeds} worlds got a shield, and {over} exceeded the bound. Breaches "
        f"were {low:.0%} to {high:.0%} of the bound, with a median of {middle:.0%}."
    )
    if not works:
        return
    bounded, sure = np.mean(works, axis=0)
    print(f"{len(works)} also have a sure shield. An eager agent's mean x: {bounded:.3f}, not {sure:.3f}.")
