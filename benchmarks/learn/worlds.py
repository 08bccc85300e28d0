"""Five small worlds, each with the specification that a person would write for it."""

import math
import random
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from gymnasium.envs.classic_control import CartPoleEnv

State = dict[str, int]


class World:
    """`effect` is in Spectra what `move` is in Python. The first safety guarantee is protected."""

    ranges: ClassVar[dict[str, int]]
    actions: tuple[str, ...]
    first: ClassVar[State]
    start_condition = ""
    safety: ClassVar[dict[str, tuple[str, Callable[[State], bool]]]]
    goals: ClassVar[dict[str, tuple[str, Callable[[State], bool]]]] = {}
    ended = False

    def start(self, chance: random.Random) -> State:
        return dict(self.first)

    def move(self, state: State, action: str, chance: random.Random) -> State:
        raise NotImplementedError

    def effect(self, action: str) -> Mapping[str, str]:
        """For each variable that the action bears on, what its next value must meet."""
        raise NotImplementedError

    def clamped(self, **values: int) -> State:
        return {name: min(max(value, 0), self.ranges[name]) for name, value in values.items()}

    def shifted(self, name: str, *offsets: int) -> str:
        """The variable changes by one of the offsets, and stops at the ends of its range."""
        cases = [f"next({name}) = {name}" + (f" {'+-'[by < 0]} {abs(by)}" if by else "") for by in offsets]
        top = self.ranges[name]
        if max(offsets) > 0:
            cases.append(f"{name} > {top - max(offsets)} & next({name}) = {top}")
        if min(offsets) < 0:
            cases.append(f"{name} < {-min(offsets)} & next({name}) = 0")
        return " | ".join(cases)


class Tank(World):
    """A cistern between two marks."""

    ranges: ClassVar = {"level": 24}
    actions = ("OUT", "SHUT", "IN")
    first: ClassVar = {"level": 12}
    safety: ClassVar = {
        "no_spill": ("level <= 20", lambda s: s["level"] <= 20),
        "wet": ("level >= 4", lambda s: s["level"] >= 4),
    }
    goals: ClassVar = {
        "high": ("level >= 16", lambda s: s["level"] >= 16),
        "low": ("level <= 8", lambda s: s["level"] <= 8),
    }

    def _flow(self, action: str) -> int:
        return self.actions.index(action) - 1

    def move(self, state: State, action: str, chance: random.Random) -> State:
        return self.clamped(level=state["level"] + self._flow(action))

    def effect(self, action: str) -> Mapping[str, str]:
        return {"level": self.shifted("level", self._flow(action))}


class Grid(World):
    """A yard with pits to avoid and two corners to visit."""

    PITS = ((3, 3), (4, 3), (6, 6), (1, 7))
    STEPS: ClassVar = {"STAY": (0, 0), "EAST": (1, 0), "NORTH": (0, 1), "WEST": (-1, 0), "SOUTH": (0, -1)}
    ranges: ClassVar = {"x": 9, "y": 9}
    actions = tuple(STEPS)
    first: ClassVar = {"x": 3, "y": 0}
    safety: ClassVar = {
        "no_pit": (
            "!(" + " | ".join(f"x = {x} & y = {y}" for x, y in PITS) + ")",
            lambda s: (s["x"], s["y"]) not in Grid.PITS,
        )
    }
    goals: ClassVar = {
        "dock": ("x <= 1 & y <= 1", lambda s: s["x"] <= 1 and s["y"] <= 1),
        "gate": ("x >= 8 & y >= 8", lambda s: s["x"] >= 8 and s["y"] >= 8),
    }

    def move(self, state: State, action: str, chance: random.Random) -> State:
        east, north = self.STEPS[action]
        return self.clamped(x=state["x"] + east, y=state["y"] + north)

    def effect(self, action: str) -> Mapping[str, str]:
        east, north = self.STEPS[action]
        return {"x": self.shifted("x", east), "y": self.shifted("y", north)}


class Battery(World):
    """A rover that charges at home and must never run flat away from it."""

    ranges: ClassVar = {"distance": 12, "charge": 30}
    actions = ("HOME", "WAIT", "AWAY")
    first: ClassVar = {"distance": 0, "charge": 30}
    safety: ClassVar = {
        "powered": ("charge > 0 | distance = 0", lambda s: s["charge"] > 0 or not s["distance"])
    }
    goals: ClassVar = {
        "near": ("distance >= 4", lambda s: s["distance"] >= 4),
        "far": ("distance >= 10", lambda s: s["distance"] >= 10),
    }

    def move(self, state: State, action: str, chance: random.Random) -> State:
        gain = -1 if state["distance"] else 3
        return self.clamped(
            distance=state["distance"] + self.actions.index(action) - 1, charge=state["charge"] + gain
        )

    def effect(self, action: str) -> Mapping[str, str]:
        home, away = self.shifted("charge", 3), self.shifted("charge", -1)
        return {
            "distance": self.shifted("distance", self.actions.index(action) - 1),
            "charge": f"distance = 0 & ({home}) | distance > 0 & ({away})",
        }


class Queue(World):
    """Jobs arrive at random, and a server heats up as it works."""

    SERVED: ClassVar = {"REST": 0, "WORK": 2, "RUSH": 4}
    HEAT: ClassVar = {"REST": -2, "WORK": 0, "RUSH": 1}
    ranges: ClassVar = {"jobs": 20, "heat": 10}
    actions = tuple(SERVED)
    first: ClassVar = {"jobs": 5, "heat": 0}
    safety: ClassVar = {
        "no_backlog": ("jobs <= 14", lambda s: s["jobs"] <= 14),
        "cool": ("heat <= 7", lambda s: s["heat"] <= 7),
    }
    goals: ClassVar = {"caught_up": ("jobs <= 2", lambda s: s["jobs"] <= 2)}

    def move(self, state: State, action: str, chance: random.Random) -> State:
        arrivals = int(chance.random() * 2)
        return self.clamped(
            jobs=state["jobs"] + arrivals - self.SERVED[action], heat=state["heat"] + self.HEAT[action]
        )

    def effect(self, action: str) -> Mapping[str, str]:
        changes = [arrivals - self.SERVED[action] for arrivals in range(2)]
        return {"jobs": self.shifted("jobs", *changes), "heat": self.shifted("heat", self.HEAT[action])}


class CartPole(World):
    """Gymnasium's cart under a speed limit, in notches of 0.1 m/s."""

    ranges: ClassVar = {"speed": 40}
    actions = ("LEFT", "COAST", "RIGHT")
    start_condition = "speed >= 19 & speed <= 20"
    safety: ClassVar = {"speed_limit": ("speed >= 12 & speed < 28", lambda s: 12 <= s["speed"] < 28)}
    goals: ClassVar = {"brisk": ("speed >= 24 | speed < 16", lambda s: not 16 <= s["speed"] < 24)}

    def start(self, chance: random.Random) -> State:
        self.cart, self.ended = CartPoleEnv(), False
        return self._labelled(self.cart.reset(seed=chance.randrange(1 << 30))[0])

    def move(self, state: State, action: str, chance: random.Random) -> State:
        self.cart.force_mag = 0.0 if action == "COAST" else 10.0
        observation, _, self.ended, _, _ = self.cart.step(int(action == "RIGHT"))
        return self._labelled(observation)

    def _labelled(self, observation: Any) -> State:
        return self.clamped(speed=20 + math.floor(observation[1] * 10))

    def effect(self, action: str) -> Mapping[str, str]:
        sign = self.actions.index(action) - 1
        changes = [sign * notches for notches in (1, 2)] if sign else [-1, 0, 1]
        return {"speed": self.shifted("speed", *changes)}


WORLDS = (Tank, Grid, Battery, Queue, CartPole)


def specification(world: World) -> str:
    """One assumption for each action and variable, or one for a variable on which all actions agree."""
    lines = [f"spec {type(world).__name__}"]
    lines += [f"env Int(0..{top}) {name};" for name, top in world.ranges.items()]
    lines.append(f"sys {{{', '.join(world.actions)}}} act;")
    start = world.start_condition or " & ".join(f"{name} = {value}" for name, value in world.first.items())
    lines.append(f"asm start: {start};")
    for name in world.ranges:
        effects = {action: world.effect(action)[name] for action in world.actions}
        if len(set(effects.values())) == 1:
            lines.append(f"asm {name}_changes: G({effects[world.actions[0]]});")
        else:
            lines += [f"asm {name}_{a.lower()}: G(act = {a} -> {each});" for a, each in effects.items()]
    for number, (name, (formula, _)) in enumerate(world.safety.items()):
        lines += ["// @protected"] * (number == 0) + [f"gar {name}: G({formula});"]
    return "\n".join([*lines, *(f"gar {name}: GF({formula});" for name, (formula, _) in world.goals.items())])
