"""Faults of actuators and of the process. A new kind is a subclass of `Fault`, listed in `KINDS`.

The world, the shield written for the fault and the check of explanations all follow from its `change`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar, NamedTuple

from benchmarks.drift.plants import Comparison, Plant, Push, State

STEPS = 2_000
Commands = Mapping[int, State]
"""The command that was given so many steps ago. The present one is at 0."""


class Move(NamedTuple):
    acting: State
    push: Push


@dataclass(frozen=True, kw_only=True)
class Fault:
    """It strikes on a share `rate` of the steps that meet its condition.

    `lag` is the age of the one earlier command that `change` reads, if any.
    """

    rate: float = 1.0
    condition: Comparison | None = None
    lag: int = 0
    weight: ClassVar[float] = 1
    has_explanation: ClassVar[bool] = True
    """Whether one of repair's kinds of explanation describes it."""

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> "Fault":
        raise NotImplementedError

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        raise NotImplementedError

    def what(self) -> str:
        raise NotImplementedError

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def allowance(self) -> tuple[int, int]:
        """What a strike adds to a debt, of which any other step pays 1, and the greatest debt.

        No shield is true of a fault that may strike for ever. Chance seldom reaches this bound.
        """
        cost = min(max(int(0.4 / self.rate), 1), 4)
        return cost, cost * math.ceil(-math.log(STEPS) / math.log(self.rate))

    def __str__(self) -> str:
        when = f" if {self.condition.text()}" if self.condition else ""
        return self.what() + f" at {self.rate:.0%}" * (self.rate < 1) + when


def moved(plant: Plant, striking: Sequence[Fault], commands: Commands) -> Push:
    move = Move(commands[0], plant.push(commands[0]))
    for fault in striking:
        move = fault.change(plant, move, commands)
    return move.push


def _named(outputs: State | None) -> str:
    return " ".join(f"{output}={value}" for output, value in (outputs or {}).items()) or "every action"


def _condition(rng: Random, plant: Plant) -> Comparison | None:
    for name, values in plant.bystander.items():
        if rng.random() < 0.6:
            return Comparison(name, "=", rng.choice(values[1:]))
    return None


def _busy(rng: Random, plant: Plant) -> State:
    """One output, with a value that is not idle."""
    return dict([rng.choice([(o, v) for o, values in plant.pushes.items() for v in list(values)[1:]])])


@dataclass(frozen=True, kw_only=True)
class Late(Fault):
    weight = 1.3

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        weights = (6, 6, 5, 2, 1, 1, 1, 1)[: plant.longest_delay]
        return cls(lag=rng.choices(range(1, len(weights) + 1), weights)[0])

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        return Move(commands[self.lag], plant.push(commands[self.lag]))

    def what(self) -> str:
        return f"late by {self.lag}"


@dataclass(frozen=True, kw_only=True)
class Lost(Fault):
    weight = 0.8

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        return cls(rate=rng.choice((0.05, 0.1, 0.2, 0.3)))

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        return Move(plant.idle, plant.push(plant.idle))

    def what(self) -> str:
        return "lost"


@dataclass(frozen=True, kw_only=True)
class Slip(Fault):
    """`acts` has pairs of some outputs as they are commanded and as they act."""

    acts: Sequence[Sequence[State]]
    weight = 1.2

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        [(output, value)] = _busy(rng, plant).items()
        values = list(plant.pushes[output])
        pairs = [(value, rng.choice([other for other in values if other != value]))]
        if plant.family == "grid" and rng.random() < 0.5:  # Every move veers to the same side.
            turn = rng.choice((1, 3))
            pairs = list(zip(values[1:], (values[1:] * 2)[turn:], strict=False))
        acts = [({output: meant}, {output: done}) for meant, done in pairs]
        condition = _condition(rng, plant)
        return cls(
            acts=acts, rate=rng.choice((0.2, 0.3) if condition else (0.05, 0.1, 0.2)), condition=condition
        )

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        for meant, done in self.acts:
            if meant.items() <= move.acting.items():
                return Move(move.acting | done, plant.push(move.acting | done))
        return move

    def what(self) -> str:
        return "slip of " + ", ".join(f"{_named(meant)} to {_named(done)}" for meant, done in self.acts)


@dataclass(frozen=True, kw_only=True)
class Gain(Fault):
    """What the outputs in `action` add is scaled. None stands for all outputs, or all variables."""

    gain: float
    action: State | None = None
    variable: str | None = None
    weight = 1.2

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        action = _busy(rng, plant) if rng.random() < 0.7 else None
        sizes = [
            size for each in ([action] if action else plant.actions) for size in plant.push(each).values()
        ]
        if plant.cell:
            return cls(gain=rng.choice((0.5, 0.55, 0.6, 0.7, 1.3, 1.4, 1.6)), action=action)
        whole = math.gcd(*sizes)  # Integers stay integers.
        return cls(gain=rng.choice([n / whole for n in range(1, 2 * whole + 1) if n != whole]), action=action)

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        outputs = self.action or move.acting
        if not outputs.items() <= move.acting.items():
            return move
        own = {name: by for name, by in plant.push(outputs).items() if self.variable in (None, name)}
        return Move(move.acting, {n: by + (self.gain - 1) * own.get(n, 0) for n, by in move.push.items()})

    def what(self) -> str:
        return f"gain {self.gain:.2f} on {_named(self.action)}"


@dataclass(frozen=True, kw_only=True)
class Offset(Fault):
    variable: str
    amount: float
    action: State | None = None
    weight = 1.4

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        name = rng.choice(plant.variables).name
        size = plant.cell * rng.choice((1.5, 2, 2.5)) if plant.cell else rng.choice((1, 1, 2))
        # An offset that outweighs every action for ever leaves nothing to measure.
        strongest = max(abs(plant.push(action)[name]) for action in plant.actions)
        always = rng.random() < (0.15 if 0 < strongest <= size else 0.5)
        rate, amount = 1.0 if always else rng.choice((0.05, 0.1, 0.2)), rng.choice((-size, size))
        return cls(variable=name, amount=amount, rate=rate, condition=_condition(rng, plant))

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        applies = (self.action or {}).items() <= move.acting.items()
        return Move(
            move.acting, move.push | {self.variable: move.push[self.variable] + self.amount * applies}
        )

    def what(self) -> str:
        return f"{self.kind} {self.amount:+g} on {self.variable}"


@dataclass(frozen=True, kw_only=True)
class Shock(Offset):
    """It strikes on the step of the onset alone."""

    weight = 0.6

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        variable, unit = rng.choice(plant.variables), plant.cell or 1
        cells = max(2, round((variable.high - variable.low) / unit * rng.uniform(0.1, 0.3)))
        return cls(variable=variable.name, amount=rng.choice((-cells, cells)) * unit)


@dataclass(frozen=True, kw_only=True)
class Backlash(Fault):
    """A command that differs from the one before does nothing on its first step."""

    weight, has_explanation = 0.6, False

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        return cls(lag=1)

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        return move if commands[0] == commands[1] else Move(plant.idle, plant.push(plant.idle))

    def what(self) -> str:
        return "backlash"


@dataclass(frozen=True, kw_only=True)
class Echo(Fault):
    """The command before acts once more, on top of the present one."""

    weight, has_explanation = 0.6, False

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> Fault:
        return cls(lag=1, rate=rng.choice((0.1, 0.3, 1.0)))

    def change(self, plant: Plant, move: Move, commands: Commands) -> Move:
        echo = plant.push(commands[1])
        return Move(move.acting, {name: by + echo[name] for name, by in move.push.items()})

    def what(self) -> str:
        return "echo"


KINDS = (Late, Backlash, Lost, Slip, Gain, Echo, Offset, Shock)
"""In the order in which they act on a command."""


def draw_faults(seed: int, plant: Plant, count: int) -> tuple[Fault, ...]:
    """Each kind draws for itself, so that a new one changes only the cases that it wins."""
    rngs = {kind: Random(f"{kind.__name__} {seed}") for kind in KINDS}
    chosen = sorted(KINDS, key=lambda kind: rngs[kind].expovariate(kind.weight))[:count]
    return tuple(kind.draw(rngs[kind], plant) for kind in KINDS if kind in chosen)
