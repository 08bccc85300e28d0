"""The case that a seed gives, and one run of one arm in it."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

import gymnasium

import repairrl
from benchmarks.drift.faults import STEPS, Fault, Shock, draw_faults, moved
from benchmarks.drift.plants import Plant, State, draw_plant, inside
from benchmarks.drift.sensors import Misreading, Sensors
from benchmarks.drift.shields import informed_shield, original_shield

ARMS = ("none", "static", "repair", "informed", "healthy")
Record = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """The faults act from step `onset` until step `end`.

    The agent heads for each station in turn at full power, but acts at random on a share `whim` of the steps.
    It turns every `period` steps, or with no period `linger` steps after it has arrived.
    """

    seed: int
    plant: Plant
    faults: tuple[Fault, ...]
    onset: int
    end: int
    whim: float
    period: int | None
    linger: int
    misreading: Misreading | None = field(default=None, repr=False)

    @classmethod
    def of(cls, seed: int) -> "Case":
        plant, rng = draw_plant(Random(f"plant {seed}")), Random(f"case {seed}")
        faults, onset = draw_faults(seed, plant, 1 + (rng.random() < 0.2)), rng.randint(200, 400)
        end = rng.randint(onset + 100, 700) if rng.random() < 0.25 else STEPS
        if all(isinstance(fault, Shock) for fault in faults):
            end = onset + 1
        period = round(plant.trip * rng.uniform(1.4, 1.9)) if rng.random() < 0.4 else None
        return cls(seed, plant, faults, onset, end, rng.uniform(0.05, 0.2), period, rng.randint(6, 11))

    def with_misreading(self) -> "Case":
        """A sensor's fault takes the place of the plant's or, in one case of five, comes on top."""
        rng = Random(f"misreading {self.seed}")
        misreading, is_alone = Misreading.draw(rng, self.plant), rng.random() < 0.8
        end = rng.randint(self.onset + 100, 700) if rng.random() < 0.25 else STEPS
        end = self.onset + rng.randint(30, 100) if misreading.kind == "stuck" else end
        return replace(self, faults=() if is_alone else self.faults[:1], end=end, misreading=misreading)

    @property
    def lasting(self) -> bool:
        return self.end == STEPS

    def __str__(self) -> str:
        window = f"from step {self.onset}" + f" to {self.end}" * (not self.lasting)
        return (
            f"{self.plant}; {' and '.join(map(str, filter(None, (*self.faults, self.misreading))))} {window}"
        )


class World(gymnasium.Env[State, int]):
    """The reward is the work. Each source of chance draws alike on every step, so all arms have one luck."""

    def __init__(self, case: Case) -> None:
        self.case, self.plant, self.clock = case, case.plant, 0
        self.action_space = gymnasium.spaces.Discrete(len(self.plant.actions))
        self.noise, self.luck = Random(f"noise {case.seed}"), Random(f"luck {case.seed}")
        self.outside = {name: values[0] for name, values in self.plant.bystander.items()}
        self.debts = [0] * len(case.faults)
        self.sensors = case.misreading and Sensors(case.plant, case.misreading, case.seed)

    def _read(self) -> State:
        is_faulty = self.case.onset <= self.clock < self.case.end
        return self.sensors.read(self.state, is_faulty=is_faulty) if self.sensors else self.state

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[State, Record]:
        self.state = {v.name: v.start for v in self.plant.variables} | self.outside
        length = 1 + max((fault.lag for fault in self.case.faults), default=0)
        self.sent, self.age, self.arrivals = deque([self.plant.idle] * length, length), 0, 0
        return self._read(), {}

    def _striking(self) -> Iterator[Fault]:
        for number, fault in enumerate(self.case.faults):
            strikes = fault.rate == 1
            if not strikes:
                debt, (cost, most) = self.debts[number], fault.allowance
                strikes = self.luck.random() < fault.rate and debt + cost <= most
                self.debts[number] = debt + cost if strikes else max(debt - 1, 0)
            end = self.case.onset + 1 if isinstance(fault, Shock) else self.case.end
            due = self.case.onset <= self.clock < end and strikes
            if due and (fault.condition is None or fault.condition.holds(self.state)):
                yield fault

    def step(self, action: int) -> tuple[State, float, bool, bool, Record]:
        plant = self.plant
        self.sent.appendleft(plant.actions[action])
        push, after = moved(plant, list(self._striking()), self.sent), {}
        for v in plant.variables:
            noise = self.noise.uniform(*v.noise) if plant.cell else self.noise.choice(v.noise)
            value = min(max(v.unclipped(self.state, push[v.name]) + noise, v.low), v.high)
            after[v.name] = value if plant.cell else round(value)
        for name, values in plant.bystander.items():
            if self.noise.random() < 0.08:
                self.outside[name] = self.noise.choice(values)
        self.state, self.clock, self.age = after | self.outside, self.clock + 1, self.age + 1
        breach = plant.breached(after)
        arrives = not breach and inside(plant.stations[self.arrivals % len(plant.stations)][0], after)
        work = arrives and self.arrivals > 0  # The way from the start is shorter, and a crash must not pay.
        self.arrivals += arrives
        return self._read(), work, breach and plant.fatal, self.age == plant.episode, {"breach": breach}

    def informed_labels(self, observation: State, info: Record) -> State:
        sent = {f"sent{lag}": self.plant.actions.index(each) for lag, each in enumerate(self.sent, 1)}
        return observation | sent | {f"debt{number}": debt for number, debt in enumerate(self.debts)}


def _proposals(case: Case, world: World) -> Iterator[int]:
    plant, rng, seen = case.plant, Random(f"agent {case.seed}"), deque([0], case.linger)
    steers = {v.name: v.steers or v.name for v in plant.variables}
    pushes = [[(steers[name], by) for name, by in plant.push(a).items() if by] for a in plant.actions]
    while True:
        seen.extend([world.arrivals] * (1 if world.age else case.linger))
        aim = plant.stations[(world.age // case.period if case.period else seen[0]) % len(plant.stations)][1]
        order, whim = rng.sample(range(len(pushes)), len(pushes)), rng.random() < case.whim
        wish = {name: value - world.state[name] for name, value in aim.items()}
        yield order[0] if whim else max(order, key=lambda n: sum(wish.get(v, 0) * by for v, by in pushes[n]))


def _arm(case: Case, arm: str, original: Callable[[Plant], repairrl.Shield]) -> Any:
    """The informed shield meets its faults from the first step to the last, but never a shock.

    A sensor that is stuck for ever would leave nothing to measure, so that fault keeps its time.
    """
    if arm == "informed":
        case = replace(case, faults=tuple(fault for fault in case.faults if not isinstance(fault, Shock)))
        case = (
            case if case.misreading and case.misreading.kind == "stuck" else replace(case, onset=0, end=STEPS)
        )
    plant, world = case.plant, World(replace(case, faults=(), misreading=None) if arm == "healthy" else case)
    if arm == "none":
        return world
    sensors = case.misreading.declared(plant) if case.misreading else ()
    shield = informed_shield(plant, case.faults, sensors) if arm == "informed" else original(plant)
    return shield and repairrl.ShieldWrapper(
        world,
        shield,
        label_state=world.informed_labels if arm == "informed" else lambda observation, info: observation,
        label_action=plant.actions.__getitem__,
        fallback=plant.actions.index(plant.idle),
        **({} if arm == "repair" else {"on_violation": "warn"}),
    )


def _headline(env: Any) -> str | None:
    return env.repairs[-1].explain().partition("\n")[0] if env.repairs else None


def _run(case: Case, env: Any, record: Record) -> None:
    def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        began = time.perf_counter()
        result = call(*arguments, **options)
        record["longest_step"] = max(record["longest_step"], time.perf_counter() - began)
        report = result[-1].get("shield", {})
        record["violations"] += bool(report.get("violations"))
        record["blamed"] |= bool(report.get("wrong_reading") or (report and env.shield.sensors))
        if report.get("version", 0) != record["version"]:
            record["version"] = report["version"]
            record["swaps"].append((env.unwrapped.clock, report["version"], _headline(env)))
        return result

    timed(env.reset, seed=case.seed)
    for step, action in zip(range(STEPS), _proposals(case, env.unwrapped), strict=False):
        _, work, terminated, truncated, info = timed(env.step, action)
        record["breaches"] += info["breach"]
        record["work"] += work
        record["work_after"] += work and step >= case.onset
        record["work_last"] += work and step >= STEPS // 2
        if terminated or truncated:
            timed(env.reset)


def play(
    case: Case, arm: str, original: Callable[[Plant], repairrl.Shield] = original_shield
) -> Record | None:
    """None if the arm has no shield. An exception ends the run, and is recorded as its `error`."""
    counts = "breaches", "violations", "work", "work_after", "work_last", "longest_step", "version"
    record: Record = dict.fromkeys(counts, 0) | {"swaps": [], "error": None, "blamed": False}
    try:
        if (env := _arm(case, arm, original)) is None:
            return None
        with closing(env):
            before = env.specification.text if arm == "repair" else None
            _run(case, env, record)
            if before:
                record["specification"] = text = env.specification.text
                record["length"], record["explanation"] = len(text) / len(before), _headline(env)
                record["sensors"] = [sensor.name for sensor in env.shield.sensors]
                record["faults"] = env.repairs[-1].to_json().get("faults") if env.repairs else None
    except Exception:
        record["error"] = traceback.format_exc()
    numbers = {0, *(version for _, version, _ in record["swaps"])}
    return record | {"versions": len(numbers), "repairs": max(numbers)}
