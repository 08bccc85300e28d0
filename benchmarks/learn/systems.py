"""Systems to learn, each with its guarantees, a simulator and the assumptions that a person wrote for it."""

import math
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.common import ROOT
from benchmarks.learn.worlds import WORLDS, World, specification
from repairrl import Specification
from repairrl.envs import minepump

State = dict[str, Any]


@dataclass(frozen=True)
class System:
    """A state may have more entries than the specification has inputs. `over` ends its episode.

    `text` has no assumptions if nobody could write them.
    """

    name: str
    text: str
    actions: list[State]
    start: Callable[[random.Random], State]
    move: Callable[[State, State, random.Random], State]
    episode_steps: int = 200

    @property
    def written(self) -> Specification:
        return Specification.parse(self.text)

    @property
    def bare(self) -> Specification:
        return Specification.parse(re.sub(r"(?m)^asm\b[^;]*;\n?", "", self.text))

    def log(self, steps: int, seed: int) -> list[list[State]]:
        """Episodes under actions that are drawn afresh at each step."""
        chance, episodes = random.Random(seed), []
        inputs = [v.name for v in self.written.variables if v.owner == "env"]
        while steps:
            state, episode = self.start(chance), []
            while steps and len(episode) < self.episode_steps and not state.get("over"):
                action = chance.choice(self.actions)
                episode.append({name: state[name] for name in inputs} | action)
                state, steps = self.move(state, action, chance), steps - 1
            episodes.append([*episode, {name: state[name] for name in inputs}])
        return episodes


def _each(name: str, values: Any) -> list[State]:
    return [{name: value} for value in values]


def _clamped(value: float, low: float, high: float) -> Any:
    return min(max(value, low), high)


FLOW = {"DRAIN": -1, "HOLD": 0, "FILL": 1}
TANK = """spec Tank
env Int(0..30) level;
sys {DRAIN, HOLD, FILL} valve;
gar no_overflow: G(level <= 25);
gar not_dry: G(level >= 5);
gar topped_up: GF(level >= 20);
gar flushed: GF(level <= 10);
asm start: level = 15;
"""


def _tank(name: str, assumptions: str, flow: Callable[[State, State, random.Random], int]) -> System:
    def move(state: State, action: State, chance: random.Random) -> State:
        return {
            "level": _clamped(state["level"] + flow(state, action, chance), 0, 30),
            "last": action["valve"],
        }

    return System(
        name, TANK + assumptions, _each("valve", FLOW), lambda _: {"level": 15, "last": "HOLD"}, move
    )


def tanks() -> Iterator[System]:
    fills = "asm G(valve = FILL & level < 30 -> next(level) = level + 1);\n"
    holds = "asm G(valve = HOLD -> next(level) = level);\n"
    drains = "asm G(valve = DRAIN & level > 0 -> next(level) = level - 1);\n"
    yield _tank("tank", fills + holds + drains, lambda s, a, r: FLOW[a["valve"]])
    late = re.sub(r"valve = \w+", r"PREV(\g<0>)", fills + drains)
    late += "asm G(!PREV(valve != HOLD) -> next(level) = level);\n"
    yield _tank("tank, delayed", late, lambda s, a, r: FLOW[s["last"]])
    lossy = (fills + drains).replace("-> ", "-> next(level) = level | ") + holds
    lossy += (fills + drains).replace("G(", "GF(")
    yield _tank("tank, 5% lost commands", lossy, lambda s, a, r: FLOW[a["valve"]] * (r.random() > 0.05))
    surge = "asm G(valve = FILL & level < 28 -> next(level) = level + 1 | next(level) = level + 3);\n"
    yield _tank(
        "tank, 2% surges",
        surge + holds + drains,
        lambda s, a, r: 3 if a["valve"] == "FILL" and r.random() < 0.02 else FLOW[a["valve"]],
    )


def lake() -> System:
    steps = {"LEFT": (0, -1), "DOWN": (1, 0), "RIGHT": (0, 1), "UP": (-1, 0)}

    def move(state: State, action: State, chance: random.Random) -> State:
        down, right = steps[action["move"]]
        row, col = _clamped(state["row"] + down, 0, 3), _clamped(state["col"] + right, 0, 3)
        return {"row": row, "col": col, "over": 4 * row + col in (5, 7, 11, 12, 15)}

    text = (ROOT / "examples/lake.spectra").read_text()
    return System("lake", text, _each("move", steps), lambda _: {"row": 0, "col": 0}, move, 100)


def mine() -> System:
    def start(chance: random.Random) -> State:
        env = minepump.MinepumpEnv()
        return {"env": env, **minepump.label_state(*env.reset(seed=chance.randrange(1 << 30)))}

    def move(state: State, action: State, chance: random.Random) -> State:
        return state | minepump.label_state(state["env"].step(int(action["pump"]))[0], {})

    text = (ROOT / "specs/minepump.spectra").read_text()
    return System("Minepump", text, _each("pump", (False, True)), start, move, minepump.EPISODE_STEPS)


def _drift_world(world: World) -> System:
    def move(state: State, action: State, chance: random.Random) -> State:
        return {**world.move(state, action["act"], chance), "over": world.ended}

    name = f"drift: {type(world).__name__}"
    return System(name, specification(world), _each("act", world.actions), world.start, move)


def crossing() -> System:
    text = """spec Crossing
env {GREEN, AMBER, RED} light;
env boolean inside;
sys boolean go;
asm light = RED & !inside;
asm G(light = GREEN -> next(light != RED));
asm G(light = AMBER -> next(light = RED));
asm G(light = RED -> next(light != AMBER));
asm G(next(inside) <-> go);
asm GF(light = GREEN);
gar stops: G(!(inside & light = RED));
gar crosses: GF(inside);
"""

    def move(state: State, action: State, chance: random.Random) -> State:
        after = {"GREEN": "AMBER", "AMBER": "RED", "RED": "GREEN"}[state["light"]]
        changes = state["light"] == "AMBER" or chance.random() < 0.2
        return {"light": after if changes else state["light"], "inside": action["go"]}

    return System(
        "crossing", text, _each("go", (False, True)), lambda _: {"light": "RED", "inside": False}, move
    )


def belt() -> System:
    text = """spec Belt
env boolean[4] item;
sys boolean run;
sys boolean pick;
asm !item.any;
asm shifts{Int(1..3) i}: G(run -> next(item[i]) = item[i - 1]);
asm rests{Int(0..2) i}: G(!run -> next(item[i]) = item[i]);
asm picked: G(!run -> (next(item[3]) <-> item[3] & !pick));
gar none_falls: G(!(run & item[3]));
gar runs: GF(run);
"""

    def move(state: State, action: State, chance: random.Random) -> State:
        items = list(state.values())
        items = (
            [chance.random() < 0.4, *items[:3]] if action["run"] else [*items[:3], items[3] > action["pick"]]
        )
        return dict(zip(state, items, strict=True))

    actions = [{"run": run, "pick": pick} for run in (False, True) for pick in (False, True)]
    return System("belt (array)", text, actions, lambda _: {f"item[{i}]": False for i in range(4)}, move)


def car() -> System:
    text = """spec Car
env Int(0..40) gap;
env Int(0..4) speed;
env Int(0..2) lead;
sys {BRAKE, KEEP, GAS} pedal;
asm gap = 30 & speed = 0 & lead = 1;
define ahead := gap + lead - speed;
asm G(next(gap) = ahead | ahead > 40 & next(gap) = 40 | ahead < 0 & next(gap) = 0);
asm G(pedal = GAS & speed < 4 -> next(speed) = speed + 1);
asm G(pedal = BRAKE & speed > 0 -> next(speed) = speed - 1);
asm G(pedal = KEEP | pedal = GAS & speed = 4 | pedal = BRAKE & speed = 0 -> next(speed) = speed);
asm G(next(lead) <= lead + 1 & next(lead) >= lead - 1);
gar apart: G(gap >= 3);
"""
    push = {"BRAKE": -1, "KEEP": 0, "GAS": 1}

    def move(state: State, action: State, chance: random.Random) -> State:
        return {
            "gap": _clamped(state["gap"] + state["lead"] - state["speed"], 0, 40),
            "speed": _clamped(state["speed"] + push[action["pedal"]], 0, 4),
            "lead": _clamped(state["lead"] + chance.randint(-1, 1), 0, 2),
        }

    return System(
        "car (inertia)", text, _each("pedal", push), lambda _: {"gap": 30, "speed": 0, "lead": 1}, move, 50
    )


def storm() -> System:
    text = """spec Storm
env Int(0..20) x;
env boolean storm;
sys {WEST, STAY, EAST} sail;
define step := next(x) - x;
asm x = 10 & !storm;
asm G(x > 2 & x < 18 & !storm & sail = WEST -> step = -1);
asm G(x > 2 & x < 18 & !storm & sail = STAY -> step = 0);
asm G(x > 2 & x < 18 & !storm & sail = EAST -> step = 1);
asm G(x > 2 & x < 18 & storm & sail = WEST -> step >= -2 & step <= 0);
asm G(x > 2 & x < 18 & storm & sail = STAY -> step >= -1 & step <= 1);
asm G(x > 2 & x < 18 & storm & sail = EAST -> step >= 0 & step <= 2);
gar afloat: G(x >= 4 & x <= 16);
"""
    push = {"WEST": -1, "STAY": 0, "EAST": 1}

    def move(state: State, action: State, chance: random.Random) -> State:
        drift = push[action["sail"]] + chance.randint(-1, 1) * state["storm"]
        return {
            "x": _clamped(state["x"] + drift, 0, 20),
            "storm": chance.random() < (0.03, 0.7)[state["storm"]],
        }

    return System("storms", text, _each("sail", push), lambda _: {"x": 10, "storm": False}, move)


def heater() -> System:
    text = """spec Heater
env Real(10..30, 0.5) heat;
sys boolean on;
asm heat >= 18 & heat < 20;
asm G(on & heat < 29 -> next(heat) >= heat + 0.2 & next(heat) <= heat + 0.7);
asm G(!on & heat >= 11 -> next(heat) <= heat - 0.2 & next(heat) >= heat - 0.7);
gar mild: G(heat >= 15 & heat < 25);
"""

    def move(state: State, action: State, chance: random.Random) -> State:
        return {"heat": _clamped(state["heat"] + chance.uniform(0.2, 0.7) * (2 * action["on"] - 1), 10, 30)}

    return System(
        "heater (real)", text, _each("on", (False, True)), lambda r: {"heat": r.uniform(18, 20)}, move
    )


def _cart(name: str, force: Callable[[float], float], assumptions: str) -> System:
    text = """spec Cart
env Real(-4..4, 0.05) x;
env Real(-2..2, 0.05) v;
sys {LEFT, COAST, RIGHT} push;
gar on_track: G(x >= -2 & x < 2);
"""
    sign = {"LEFT": -1, "COAST": 0, "RIGHT": 1}

    def move(state: State, action: State, chance: random.Random) -> State:
        x, v = state["x"], state["v"]
        v = 0.9 * v + 0.3 * sign[action["push"]] + force(x) + chance.uniform(-0.02, 0.02)
        return {"x": _clamped(x + 0.2 * state["v"], -4, 4), "v": _clamped(v, -2, 2)}

    def start(chance: random.Random) -> State:
        return {"x": chance.uniform(-0.5, 0.5), "v": 0.0}

    return System(name, text + assumptions, _each("push", sign), start, move, 100)


def carts() -> Iterator[System]:
    written = "asm x >= -0.5 & x < 0.5 & v = 0;\nasm G(x > -3.5 & x < 3.5 -> next(x) = x + 0.2 * v);\n"
    for push, by in (("LEFT", -0.3), ("COAST", 0), ("RIGHT", 0.3)):
        low, high = f"0.9 * v + {by - 0.02:.2f}", f"0.9 * v + {by + 0.02:.2f}"
        band = f"(next(v) >= {low} | next(v) = 2) & (next(v) <= {high} | next(v) = -2)"
        written += f"asm G(push = {push} -> {band});\n"
    yield _cart("cart (two reals)", lambda x: 0.0, written)
    yield _cart("cart on hills (nonlinear)", lambda x: 0.1 * math.sin(2 * x), "")


def systems() -> list[System]:
    tank, *faulty = tanks()
    worlds = [_drift_world(world()) for world in WORLDS]
    return [tank, lake(), mine(), *worlds, *faulty, crossing(), belt(), car(), storm(), heater(), *carts()]
