"""Seven kinds of drift, each of which can strike any of the five worlds."""

import functools
import random
from typing import Any

import gymnasium

import repairrl
from benchmarks.drift.play import Case
from benchmarks.drift.worlds import WORLDS, State, World

DRIFTS = ("wrong readings", "noise", "rate, for a time", "rate, lasting", "delay", "lost commands", "slips")
STEPS = 12_000
EPISODE_STEPS = 200
ONSET = 1_000
SPELL = 500
WRONG_READINGS, NOISE, FAULTS = 0.001, 0.1, 0.05


class Drifting(gymnasium.Env[State, int]):
    """Observations are the readings. Chance is drawn by the clock, so every arm meets the same luck.

    Breaches count from the onset of the drift, since a shield written for a delay is wrong until then.
    """

    def __init__(self, world: type[World], drift: str, seed: int) -> None:
        self.world, self.drift, self.clock = world(), drift, 0
        self.action_space = gymnasium.spaces.Discrete(len(world.actions))
        self.luck, self.chance = random.Random(f"luck {seed}"), random.Random(f"chance {seed}")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[State, dict[str, Any]]:
        self.state, self.age, self.last = self.world.start(self.chance), 0, self.world.idle
        return self.state, {"truth": self.state, "fault": False}

    def step(self, action: int) -> tuple[State, float, bool, bool, dict[str, Any]]:
        world = self.world
        self.clock, self.age = self.clock + 1, self.age + 1
        drift = self.drift if self.clock > ONSET else None
        luck, size = self.luck.random(), self.luck.random()
        meant = done = world.actions[action]
        if drift == "delay":
            done = self.last
        elif drift == "lost commands" and luck < FAULTS:
            done = world.idle
        elif drift == "slips" and luck < FAULTS:
            done = world.slips[meant]
        fast = drift == "rate, lasting" or (drift == "rate, for a time" and self.clock <= ONSET + SPELL)
        self.state = reading = world.move(self.state, done, fast, self.chance)
        self.last, sensor = meant, world.sensor
        if drift == "wrong readings" and luck < WRONG_READINGS:
            reading = reading | {sensor: int(size * (world.ranges[sensor] + 1))}
        elif drift == "noise" and luck < NOISE:
            reading = reading | world.clamped(**{sensor: reading[sensor] + (1 if size < 0.5 else -1)})
        info = {
            "truth": self.state,
            "fault": done != meant,
            "breaches": [
                name for name, (_, holds) in world.safety.items() if drift and not holds(self.state)
            ],
            "goals": [name for name, (_, holds) in world.goals.items() if holds(self.state)],
        }
        return reading, 0.0, world.ended, self.age == EPISODE_STEPS, info


def specification(world: World, drift: str | None) -> str:
    """The world's specification: as it was meant to be, or written by somebody who knows the drift."""
    lines = [f"spec {type(world).__name__}"]
    lines += [f"env Int(0..{top}) {name};" for name, top in world.ranges.items()]
    lines.append(f"sys {{{', '.join(world.actions)}}} act;")
    start = world.start_condition or " & ".join(f"{name} = {value}" for name, value in world.first.items())
    lines.append(f"asm start: {start};")
    if drift in ("lost commands", "slips"):
        lines += ["env boolean fault;", "asm rare: G(fault | PREV(fault) -> next(!fault));", "asm !fault;"]
    motion = _delayed(world) if drift == "delay" else _motion(world, drift)
    lines += [f"asm {name}: G({formula});" for name, formula in motion.items()]
    for number, (name, (formula, _)) in enumerate(world.safety.items()):
        lines += ["// @protected"] * (number == 0) + [f"gar {name}: G({formula});"]
    return "\n".join([*lines, *(f"gar {name}: GF({formula});" for name, (formula, _) in world.goals.items())])


def _motion(world: World, drift: str | None) -> dict[str, str]:
    """One assumption for each action and variable, or one for a variable on which all actions agree."""
    assumptions = {}
    for name in world.ranges:
        effects = {}
        for action in world.actions:
            effect = world.effect(action, False)[name]
            if drift in ("rate, for a time", "rate, lasting"):
                effect = f"{effect} | {world.effect(action, True)[name]}"
            elif drift in ("lost commands", "slips"):
                other = world.effect(world.idle if drift == "lost commands" else world.slips[action], False)
                effect = f"next(!fault) & ({effect}) | next(fault) & ({other[name]})"
            effects[action] = effect
        if len(set(effects.values())) == 1:
            assumptions[f"{name}_changes"] = effect
        else:
            assumptions |= {f"{name}_{a.lower()}": f"act = {a} -> {each}" for a, each in effects.items()}
    return assumptions


def _delayed(world: World) -> dict[str, str]:
    """The action before acts, and on an episode's first step none does."""
    busy = [action for action in world.actions if action != world.idle]
    before = {action: f"PREV(act = {action})" for action in busy}
    before[world.idle] = f"!PREV(act != {world.idle})"
    return {
        f"{name}_{action.lower()}": f"{condition} -> {effect}"
        for action, condition in before.items()
        for name, effect in world.effect(action, False).items()
    }


@functools.cache
def _shield(world: type[World], drift: str | None) -> repairrl.Shield:
    """A goal that the drift puts out of reach is left out, from the last one on."""
    spec = repairrl.Specification.parse(specification(world(), drift))
    actions, goals = [{"act": action} for action in world.actions], list(world.goals)
    while True:
        try:
            return repairrl.synthesize(spec, actions=actions)
        except repairrl.errors.UnrealizableError:
            spec = spec.edited({goals.pop(): None})


def _informed_labels(observation: State, info: dict[str, Any]) -> dict[str, Any]:
    """It reads the true state, as through a perfect filter, and is told when a command has gone wrong."""
    return {**info["truth"], "fault": info["fault"]}


def _shielded(
    world: type[World], drift: str, env: gymnasium.Env[Any, Any], arm: str
) -> repairrl.ShieldWrapper:
    return repairrl.ShieldWrapper(
        env,
        _shield(world, drift if arm == "informed" else None),
        label_state=_informed_labels if arm == "informed" else lambda observation, info: observation,
        label_action=lambda action: {"act": world.actions[action]},
        on_violation="repair" if arm == "repair" else "warn",
        replace="nearest",
        fallback=world.actions.index(world.idle),
    )


CASES = [
    Case(
        world.__name__,
        drift,
        tuple(world.safety),
        tuple(world.goals),
        functools.partial(Drifting, world, drift),
        functools.partial(_shielded, world, drift),
        _informed_labels,
        STEPS,
    )
    for world in WORLDS
    for drift in DRIFTS
]
