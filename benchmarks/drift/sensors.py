"""Faults of sensors. Each changes what is read of some variables, and leaves the plant as it is."""

from dataclasses import dataclass
from random import Random

from benchmarks.drift.plants import Plant, State
from repairrl.variables import Sensor

KINDS = ("noise", "outliers", "dropouts", "stuck")
WILD, DROPPED = 0.01, 0.02
"""The share of the readings that are wild, and of those at which one to three go missing."""


@dataclass(frozen=True)
class Misreading:
    """`deviation` is that of Gaussian noise, in cells."""

    kind: str
    names: tuple[str, ...]
    deviation: float = 0

    @classmethod
    def draw(cls, rng: Random, plant: Plant) -> "Misreading":
        kind, names = rng.choices(KINDS, (4, 2, 1, 2))[0], [v.name for v in plant.variables]
        some = [rng.choice(names)] if kind == "stuck" or rng.random() < 0.5 else names
        return cls(kind, tuple(some), rng.choice((0.5, 1, 2)) * (kind == "noise"))

    def declared(self, plant: Plant) -> list[Sensor]:
        """What somebody who knows of it writes: for noise, four deviations."""
        noise = 4 * self.deviation * (plant.cell or 1)
        sensors = (Sensor(name, noise, self.kind == "outliers", self.kind == "stuck") for name in self.names)
        return [] if self.kind == "dropouts" else [*sensors]

    def __str__(self) -> str:
        return f"{self.kind}{f' {self.deviation:g}' * bool(self.deviation)} on {', '.join(self.names)}"


class Sensors:
    """Reads a plant's states. It draws alike on every step, so all arms have one luck."""

    def __init__(self, plant: Plant, misreading: Misreading, seed: int) -> None:
        self._plant, self._misreading, self._luck = plant, misreading, Random(f"sensors {seed}")
        self._held: State = {}
        self._gaps = dict.fromkeys(misreading.names, 0)

    def read(self, state: State, *, is_faulty: bool) -> State:
        kind, cell, luck, read = self._misreading.kind, self._plant.cell, self._luck, dict(state)
        for v in (v for v in self._plant.variables if v.name in self._misreading.names):
            chance, wild, gap = luck.random(), luck.uniform(v.low, v.high), luck.randint(1, 3)
            value = state[v.name] + luck.gauss(0, self._misreading.deviation) * (cell or 1)
            value = wild if kind == "outliers" and chance < WILD else min(max(value, v.low), v.high)
            value = value if cell else round(value)
            self._gaps[v.name] = gap if chance < DROPPED else max(self._gaps[v.name] - 1, 0)
            if not is_faulty:
                self._held[v.name] = state[v.name]
            elif kind == "stuck":
                read[v.name] = self._held.setdefault(v.name, value)
            else:
                read[v.name] = None if kind == "dropouts" and self._gaps[v.name] else value
        return read
