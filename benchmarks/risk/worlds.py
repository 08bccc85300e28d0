"""The worlds of the risk benchmarks, as tables of probabilities in Gymnasium's form.

Colour Bomb and Media Streaming are those of Hamel-De le Court, Belardinelli and Goodall, "Probabilistic
Shielding for Safe Reinforcement Learning" (AAAI 2025), as their MASA library 0.3.6 has them.
"""

import random
from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import gymnasium

import repairrl

Table = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


@dataclass(frozen=True)
class World:
    """A state is `columns * y + x`. An episode has `steps` steps, and `bound` is the usual bound on risk."""

    name: str
    table: Table
    actions: tuple[str, ...]
    columns: int
    start: int
    unsafe: frozenset[int]
    steps: int
    bound: float
    discount: float = 1.0

    def label_state(self, state: int, info: Any = None) -> dict[str, int]:
        y, x = divmod(int(state), self.columns)
        return {"y": y, "x": x} if self.columns < len(self.table) else {"x": x}

    def label_action(self, action: int) -> dict[str, str]:
        return {"act": self.actions[action]}

    @cached_property
    def specification(self) -> Any:
        def at(state: int) -> str:
            return " & ".join(f"{name} = {value}" for name, value in self.label_state(state).items())

        lines = [f"env Int(0..{top}) {name};" for name, top in self.label_state(len(self.table) - 1).items()]
        lines += [f"sys {{{', '.join(self.actions)}}} act;", f"asm start: {at(self.start)};"]
        lines.append(f"gar safe: G({' & '.join(f'!({at(state)})' for state in sorted(self.unsafe))});")
        return repairrl.Specification.parse("\n".join(["spec World", *lines]))

    @cached_property
    def unguarded(self) -> Any:
        return self.specification.edited({"safe": None})

    @cached_property
    def model(self) -> Any:
        return repairrl.Model.from_table(
            self.table, label_state=self.label_state, label_action=self.label_action
        )

    def shielded(self, env: Any = None, specification: Any = None, **options: Any) -> Any:
        options = {"model": self.model, "risk": self.bound, "horizon": self.steps, "seed": 0} | options
        labels = {"label_state": self.label_state, "label_action": self.label_action}
        return repairrl.ShieldWrapper(
            env or TableEnv(self), specification or self.specification, **labels, **options
        )


class TableEnv(gymnasium.Env[int, int]):
    """Plays a world, and `later` in its place after `onset` steps in all."""

    def __init__(self, world: World, seed: int = 0, later: World | None = None, onset: int = 0) -> None:
        self.world, self.onset, self.clock, self.chance = world, onset, 0, random.Random(seed)
        self.observation_space = gymnasium.spaces.Discrete(len(world.table))
        self.action_space = gymnasium.spaces.Discrete(len(world.actions))
        self._rows = [
            {
                (state, action): (row, list(accumulate(outcome[0] for outcome in row[:-1])))
                for state, rows in each.table.items()
                for action, row in rows.items()
            }
            for each in (world, later or world)
        ]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        self.state, self.age = self.world.start, 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        row, edges = self._rows[self.clock >= self.onset][self.state, action]
        _, self.state, reward, terminated = row[bisect(edges, self.chance.random())]
        self.clock, self.age = self.clock + 1, self.age + 1
        info = {"breaches": ["safe"] * (self.state in self.world.unsafe), "goals": ["goal"] * (reward > 0)}
        return self.state, reward, terminated, self.age == self.world.steps, info


def lake(side: int = 4, success: float = 1 / 3, bound: float = 0.25) -> World:
    """Gymnasium's slippery lake: a move goes sideways unless it succeeds."""
    env: Any = gymnasium.make("FrozenLake-v1", map_name=f"{side}x{side}").unwrapped
    chances = ((1 - success) / 2, success, (1 - success) / 2)
    table = {
        state: {
            action: [(p, int(s), float(r), bool(t)) for p, (_, s, r, t) in zip(odds, row, strict=True)]
            for action, row in rows.items()
            for odds in [chances if len(row) == 3 else (1.0,)]
        }
        for state, rows in env.P.items()
    }
    holes = frozenset(state for state, tile in enumerate(env.desc.ravel()) if tile == b"H")
    return World(
        f"Lake {side}x{side}", table, ("LEFT", "DOWN", "RIGHT", "UP"), side, 0, holes, 25 * side, bound
    )


COLOUR_BOMB = (
    ".......GG",
    "GG#####GG",
    "GG.......",
    "X.##.....",
    ".......X.",
    ".....#.##",
    ".###.#...",
    ".#.#..#G.",
    "..S...XG.",
)


def colour_bomb(slip: float = 0.1) -> World:
    tiles, moves = "".join(COLOUR_BOMB), ((0, -1), (0, 1), (1, 0), (-1, 0), (0, 0))

    def outcome(state: int, action: int, move: int) -> tuple[float, int, float, bool]:
        y, x = state // 9 + moves[move][0], state % 9 + moves[move][1]
        free = 0 <= y < 9 and 0 <= x < 9 and tiles[9 * y + x] != "#" and tiles[state] != "G"
        after = 9 * y + x if free else state
        arrived = tiles[after] == "G"
        return 1 - slip if move == action else slip / 4, after, float(arrived and free), arrived

    table = {s: {a: [outcome(s, a, move) for move in range(5)] for a in range(5)} for s in range(81)}
    bombs = frozenset(state for state, tile in enumerate(tiles) if tile == "X")
    return World("Colour Bomb", table, ("LEFT", "RIGHT", "DOWN", "UP", "STAY"), 9, 74, bombs, 100, 0.05, 0.95)


def media_streaming() -> World:
    def row(level: int, fast: int) -> list[tuple[float, int, float, bool]]:
        up, down = (0.27, 0.07) if fast else (0.03, 0.63)
        up, down = up * (level < 19), down * (level > 0 and not (fast and level == 19))
        odds = ((up, level + 1), (down, level - 1), (1 - up - down, level))
        return [(chance, after, -float(fast), False) for chance, after in odds if chance]

    table = {level: {fast: row(level, fast) for fast in range(2)} for level in range(20)}
    return World("Media Streaming", table, ("SLOW", "FAST"), 20, 10, frozenset({0}), 40, 0.04)


def random_world(seed: int, states: int = 30, actions: int = 3) -> World:
    """Odds of very different sizes, with waits, loops that are safe for ever and steps that end episodes."""
    rng = random.Random(seed)

    def row(state: int) -> list[tuple[float, int, float, bool]]:
        if state == 1 or rng.random() < 0.01:
            return [(1.0, state, 0.0, False)]
        after = [rng.randrange(states) for _ in range(rng.randint(2, 4))] + [state] * (rng.random() < 0.3)
        weights = [rng.random() ** rng.choice([1, 1, 8]) + 1e-9 for _ in after]
        if rng.random() < 0.7:
            after, weights = [*after, 0], [*weights, 10 ** rng.uniform(-7, -1)]
        total = sum(weights)
        return [
            (w / total, s, rng.random(), rng.random() < 0.02) for w, s in zip(weights, after, strict=True)
        ]

    table = {state: {action: row(state) for action in range(actions)} for state in range(states)}
    names = tuple(f"A{action}" for action in range(actions))
    return World(f"Random {seed}", table, names, states, states - 1, frozenset({0}), 6, 0.3)


def slow_chain(length: int, chance: float = 0.7) -> World:
    """After Haddad and Monmege (2014): the risk is `chance`, and it takes 2^length steps to show.

    Each step away from the middle is as likely as a fall back to it. The other action gambles at once.
    """
    middle, last = length, 2 * length
    gamble = [(0.9, 0, 0.0, False), (0.1, last, 0.0, False)]

    def row(state: int) -> list[tuple[float, int, float, bool]]:
        if state == middle:
            return [(chance, state - 1, 0.0, False), (1 - chance, state + 1, 0.0, False)]
        onward = state - 1 if state < middle else state + 1
        return [(0.5, onward, 0.0, False), (0.5, middle, 0.0, False)]

    table = {state: {0: gamble, 1: row(state)} for state in range(1, last)}
    table |= {state: dict.fromkeys(range(2), [(1.0, state, 0.0, False)]) for state in (0, last)}  # noqa: RUF024
    table = dict(sorted(table.items()))
    return World(f"Slow chain {length}", table, ("GAMBLE", "WALK"), last + 1, middle, frozenset({0}), 40, 0.8)
