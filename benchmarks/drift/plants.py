"""Plants that are drawn from a seed. Each is plain data, from which its physics and specification follow."""

import operator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from random import Random
from typing import Any, NamedTuple

State = dict[str, Any]
Push = dict[str, float]
"""What one step adds to each variable."""

OPERATORS = {">=": operator.ge, "<": operator.lt, "=": operator.eq}


class Comparison(NamedTuple):
    name: str
    sign: str
    value: Any

    def holds(self, state: State) -> Any:
        return OPERATORS[self.sign](state[self.name], self.value)

    def text(self, truth: bool = True) -> str:
        if isinstance(self.value, bool):
            return "!" * (self.value != truth) + self.name
        return (
            f"{self.name} {self.sign if truth else {'>=': '<', '<': '>=', '=': '!='}[self.sign]} {self.value}"
        )


Region = tuple[Comparison, ...]


def inside(region: Region, state: State) -> bool:
    return all(comparison.holds(state) for comparison in region)


@dataclass(frozen=True)
class Variable:
    """A step adds `bias`, the action's push, noise, multiples of variables, and each feed that applies.

    It stops at the ends of its range. An agent that pushes it means to move the variable `steers`.
    """

    name: str
    low: float
    high: float
    start: float
    bias: float = 0
    noise: tuple[float, float] = (0, 0)
    multiples: tuple[tuple[str, float], ...] = ()
    feeds: tuple[tuple[Comparison, float], ...] = ()
    steers: str | None = None

    def unclipped(self, state: State, push: float) -> Any:
        value = state[self.name] + self.bias + push + sum(by * state[name] for name, by in self.multiples)
        return value + sum(by * comparison.holds(state) for comparison, by in self.feeds)


@dataclass(frozen=True)
class Plant:
    """Work is a trip to the next of the `stations`, each a region and the point that an agent heads for.

    `pushes[output][value]` is what that output adds, and an output's first value is its idle one. `hazards`
    has the regions that each guarantee forbids. A trip takes about `trip` steps. `cell` is None on integers.
    """

    variables: tuple[Variable, ...]
    pushes: dict[str, dict[Any, Push]]
    hazards: dict[str, tuple[Region, ...]]
    stations: tuple[tuple[Region, State], ...]
    trip: int
    longest_delay: int
    cell: float | None = None
    family: str = ""
    method: str = "written"
    actions: tuple[State, ...] = ()
    bystander: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    goals: bool = False
    protected: tuple[str, ...] = ()
    episode: int | None = None
    fatal: bool = False
    guarded: bool = False

    @cached_property
    def idle(self) -> State:
        return {output: next(iter(values)) for output, values in self.pushes.items()}

    def push(self, outputs: State) -> Push:
        parts = [self.pushes[output][value] for output, value in outputs.items()]
        return {v.name: sum(part.get(v.name, 0) for part in parts) for v in self.variables}

    def breached(self, state: State) -> bool:
        return any(inside(region, state) for regions in self.hazards.values() for region in regions)

    def __str__(self) -> str:
        traits = {"goals": self.goals, "protected": self.protected, "episodes": self.episode}
        return ", ".join([self.family, self.method, *(name for name in traits if traits[name])])


NAMES = ("level", "depth", "reach", "stock", "gap", "angle", "charge", "load", "height", "flow")
DRIVES = (
    ("HOLD", "DOWN", "UP"),
    ("COAST", "BACK", "AHEAD"),
    ("SHUT", "DRAIN", "FILL"),
    ("REST", "LESS", "MORE"),
)


def _drive(rng: Random, name: str, down: float, up: float) -> dict[str, dict[Any, Push]]:
    values = zip(rng.choice(DRIVES), ({}, {name: -down}, {name: up}), strict=True)
    return {rng.choice(("drive", "motor", "valve", "lever")): dict(values)}


def _limits(name: str, low: float, high: float) -> dict[str, tuple[Region, ...]]:
    return {
        f"{name}_ceiling": ((Comparison(name, ">=", high),),),
        f"{name}_floor": ((Comparison(name, "<", low),),),
    }


def _corridor(rng: Random, name: str, stride: int, unit: float, lengths: tuple[int, int]) -> tuple[Any, ...]:
    """A variable with a limit and a station near each end. `stride` is a step, in cells."""
    steps = rng.randint(*lengths)
    length, depth = stride * steps, stride * rng.randint(2, steps // 3) + 1
    low = rng.randint(stride + 1, 2 * stride + 3)
    high, top = low + length, low + length + rng.randint(stride + 1, 2 * stride + 3)
    stations = (
        ((Comparison(name, ">=", (high - depth) * unit),), {name: top * unit}),
        ((Comparison(name, "<", (low + depth) * unit),), {name: 0}),
    )
    variable = Variable(name, 0, top * unit, (low + length // 2) * unit)
    return variable, _limits(name, low * unit, high * unit), stations, steps


def first_order(rng: Random, cell: float | None) -> Plant:
    name, unit = rng.choice(NAMES), cell or 1
    stride = rng.randint(4, 6) if cell else rng.choice((1, 2, 2, 3, 4))
    variable, hazards, stations, trip = _corridor(rng, name, stride, unit, (10, 18))
    weaker = stride - (stride > 2 and rng.random() < 0.4)
    pushes = _drive(rng, name, weaker * unit, stride * unit)
    if stride > 1 and stride % 2 == 0 and rng.random() < 0.4:
        next(iter(pushes.values())).update(EASE={name: -stride // 2 * unit}, NUDGE={name: stride // 2 * unit})
    noise = (-cell / 2, cell / 2) if cell else (-(stride > 1 and rng.random() < 0.4), 0)
    longest = 8 if len(*pushes.values()) == 3 else 5
    return Plant((replace(variable, noise=noise),), pushes, hazards, stations, trip, longest, cell)


def second_order(rng: Random, cell: float | None) -> Plant:
    name, speed, unit = rng.choice(NAMES), rng.choice(("speed", "rate", "pace")), cell or 1
    most = rng.randint(2, 3) if cell else rng.randint(2, 4)
    place, hazards, stations, trip = _corridor(rng, name, most + bool(cell), unit, (11, 17))
    if cell:
        force, noise = 4 * cell, (-cell / 2, cell / 2)
        place = replace(place, multiples=((speed, 0.25),))
        velocity = Variable(speed, -most * force, most * force, 0, noise=noise, steers=name)
    else:
        force = 2 if most == 4 else 1
        place = replace(place, multiples=((speed, 1),), bias=-most)
        velocity = Variable(speed, 0, 2 * most, most, steers=name)
    pushes = _drive(rng, speed, force, force)
    return Plant((place, velocity), pushes, hazards, stations, trip + 2 * most, 4 if cell else 6, cell)


def feedback(rng: Random, cell: float | None) -> Plant:
    """The second variable builds up while the first is high, and then pushes the first."""
    name, other, unit = rng.choice(NAMES), rng.choice(("heat", "strain", "pressure")), cell or 1
    stride, rise = (rng.randint(5, 6), 2) if cell else (rng.randint(2, 3), 1)
    first, hazards, stations, trip = _corridor(rng, name, stride, unit, (10, 13))
    limit = rise * (trip + rng.randint(3, 6))
    warm = Comparison(other, ">=", limit // 3 * unit), rng.choice((-1, 1)) * unit
    first = replace(first, feeds=(warm,), noise=(-cell / 2, cell / 2) if cell else (0, 0))
    high = Comparison(name, ">=", first.start + stride * unit), 3 * rise * unit
    second = Variable(other, 0, (limit + 4) * unit, 0, bias=-2 * rise * unit, feeds=(high,))
    hazards[f"{other}_ceiling"] = ((Comparison(other, ">=", limit * unit),),)
    pushes = _drive(rng, name, stride * unit, stride * unit)
    return Plant((first, second), pushes, hazards, stations, trip + 3, 4, cell)


def two_outputs(rng: Random, cell: None) -> Plant:
    """One output fills or drains a store. The other moves its content on to a second, which is used up."""
    (name, other), moved = rng.sample(NAMES, 2), rng.randint(2, 3)
    store, limits, _, _ = _corridor(rng, name, moved, 1, (6, 8))
    user, hazards, stations, trip = _corridor(rng, other, moved - 1, 1, (10, 14))
    pushes = _drive(rng, name, 2, moved + rng.randint(0, 1))
    pushes[rng.choice(("pump", "belt"))] = {False: {}, True: {name: -moved, other: moved}}
    stations = tuple((region, aim | {name: store.start}) for region, aim in stations)
    variables = store, replace(user, bias=-1)
    return Plant(variables, pushes, limits | hazards, stations, trip * (moved - 1) + 4, 3)


def grid(rng: Random, cell: None) -> Plant:
    """No two pits touch, so there is a way round each. The first lies between the stations."""
    names, (wide, tall) = rng.choice((("x", "y"), ("col", "row"))), (rng.randint(7, 11), rng.randint(7, 11))
    x, y = names
    pits = [(wide // 2, tall // 2)]
    for _ in range(rng.randint(6, 16)):
        a, b = rng.randint(0, wide), rng.randint(0, tall)
        clear = max(a, b) > 2 and max(wide - a, tall - b) > 2 and max(a, tall - b) > 2
        pits += [(a, b)] * (clear and all(max(abs(a - c), abs(b - d)) > 1 for c, d in pits))
    stations = (
        ((Comparison(x, ">=", wide - 1), Comparison(y, ">=", tall - 1)), {x: wide, y: tall}),
        ((Comparison(x, "<", 2), Comparison(y, "<", 2)), {x: 0, y: 0}),
    )
    moves = {"STAY": {}, "EAST": {x: 1}, "NORTH": {y: 1}, "WEST": {x: -1}, "SOUTH": {y: -1}}
    hazards = {"no_pit": tuple((Comparison(x, "=", a), Comparison(y, "=", b)) for a, b in pits)}
    variables = Variable(x, 0, wide, 0), Variable(y, 0, tall, tall)
    return Plant(variables, {rng.choice(("move", "heading")): moves}, hazards, stations, wide + tall, 5)


BYSTANDERS = (("storm", (False, True)), ("night", (False, True)), ("weather", ("CALM", "RAIN", "GALE")))


def draw_plant(rng: Random) -> Plant:
    method = rng.choices(("written", "table", "simulator"), (5, 3, 2))[0]
    if method == "simulator":
        family, cell = rng.choice((first_order, second_order, feedback)), rng.choice((0.125, 0.25, 0.5, 2.0))
    else:
        family = rng.choices((first_order, second_order, feedback, two_outputs, grid), (4, 4, 2, 3, 5))[0]
        cell = None
    plant = family(rng, cell)
    actions = [dict(zip(plant.pushes, values, strict=True)) for values in product(*plant.pushes.values())]
    episode = rng.randint(100, 250) if rng.random() < 0.5 else None
    return replace(
        plant,
        family=family.__name__.replace("_", " "),
        method=method,
        actions=tuple(rng.sample(actions, len(actions))),
        bystander=dict([rng.choice(BYSTANDERS)] * (rng.random() < 0.45)),
        goals=rng.random() < 0.5,
        protected=tuple(rng.sample(list(plant.hazards), rng.random() < 0.5)),
        episode=episode,
        fatal=bool(episode) and rng.random() < 0.3,
        guarded=rng.random() < 0.5,
    )
