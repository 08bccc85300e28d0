"""Seeded random shields of every kind that can be exported."""

import functools
import itertools
import math
import os
import random

import numpy as np

import repairrl
from repairrl import Model, RepairRLError, Specification
from repairrl.methods.sensors import with_sensors
from repairrl.synthesis.preferences import with_preferences
from repairrl.synthesis.shields import synthesize
from tests import generators
from tests.export.replaying import play
from tests.methods import noisy
from tests.supervisor import cart

SEEDS = int(os.environ.get("REPAIRRL_EXPORT_SEEDS", "1"))
TYPES = ["boolean", "boolean", "Int(0..2)", "Int(3..9)", "{RED, GREEN, BLUE}", "Real(-0.3..0.4, 0.1)"]
SENSORS = ["@noise 1", "@noise 1", "@noise 0.4", "@outliers", "@sticks", "@noise 1 @outliers @sticks"]


class Writer:
    """Most of the language: arrays, reals, past operators, counters, monitors, goals and priorities."""

    def __init__(self, rng, *, sensors=False, goals=0.25, wide=False):
        self.rng, self.goals, self.lines, self.types = rng, goals, ["module Wide"], {}
        self.inputs = self.declare("env", "x", rng.randint(1, 3), sensors)
        self.outputs = self.declare("sys", "y", rng.randint(1, 3), False)
        self.laws = []
        for name in ["far", "wide", "long"][: rng.randint(2, 3) * wide]:  # States of several words.
            top = rng.choice([70, 300, 300, 2100])
            self.lines.append(f"env Int(7..{top}) {name};")
            self.laws += [f"{name} = {rng.choice([8, top - 2])}", f"G(next({name}) <= {name} + 1)"]
            self.laws.append(f"G({self.atom(self.outputs)} -> next({name}) >= {name})")
            self.laws.append(f"G(next({name}) >= {name} - 1)")
            self.types[name] = "Int(7..12)"
            self.inputs.append(name)
        self.known = self.inputs + self.outputs
        if rng.random() < 0.3:
            ends = rng.choice(["keep", "modulo", "false"])
            self.lines.append(
                f"counter n (0..2) {{ n = 0; inc: {self.atom(self.known)}; overflow: {ends}; }}"
            )
            self.types["n"] = "Int(0..2)"
        if rng.random() < 0.3:
            law = rng.choice(["<->", "->"])
            self.lines.append(f"monitor boolean m {{ !m; G(next(m) {law} {self.formula(self.known)}); }}")
            self.types["m"] = "boolean"
        self.known = list(self.types)

    def declare(self, owner, letter, count, sensors):
        names = []
        for number in range(count):
            kind, name = self.rng.choice(TYPES), f"{letter}{number}"
            cells = [f"{name}[0]", f"{name}[1]"] if kind == "boolean" and self.rng.random() < 0.3 else [name]
            note = self.rng.choice(SENSORS) if sensors and (not number or self.rng.random() < 0.4) else ""
            if "noise" in note and kind[0] not in "IR":
                kind, cells = "Int(3..9)", [name]
            note = note.replace("noise 1", "noise 0.1").replace("0.4", "0.04") if kind[0] == "R" else note
            self.lines.append(
                f"{owner} {kind}{'[2]' * (len(cells) > 1)} {name};" + f" // {note}" * bool(note)
            )
            self.types |= dict.fromkeys(cells, kind)
            names += cells
        return names

    def atom(self, names, form="{}"):
        rng, name = self.rng, self.rng.choice(names)
        kind, term = self.types[name], form.format(name)
        if kind == "boolean":
            return rng.choice([term, f"!{term}"])
        if kind[0] == "{":
            return f"{term} {rng.choice(['=', '!=', '!='])} {rng.choice(['RED', 'GREEN', 'BLUE'])}"
        if kind[0] == "R":
            return f"{term} {rng.choice(['<', '>='])} {rng.choice([-0.2, -0.1, 0.1, 0.3])}"
        low, high = map(int, kind[4:-1].split(".."))
        return f"{term} {rng.choice(['=', '!=', '<', '>='])} {rng.randint(low + 1, high)}"

    def formula(self, names, past=False):
        rng, atoms = self.rng, [f"({self.atom(names)})" for _ in range(self.rng.choice([1, 1, 2]))]
        if past and rng.random() < 0.35:
            form = rng.choice(["PREV{}", "PREV(PREV{})", "ONCE{}", "HISTORICALLY{}", "{} SINCE {}"])
            atoms[0] = "(" + form.format(atoms[0], f"({self.atom(names)})") + ")"
        return "(" + rng.choice([" & ", " | "]).join(atoms) + ")"

    def constraint(self, own, seen):
        rng, condition = self.rng, self.formula(self.known, past=True)
        if rng.random() < self.goals:
            return rng.choice([f"GF {self.formula(own)}", f"G({self.formula(seen)} -> F{self.formula(own)})"])
        name = rng.choice(own)
        unit = {"I": 1, "R": 0.1}.get(self.types[name][0])
        slow = f"next({name}) <= {name} + {unit} & next({name}) >= {name} - {unit}"
        return rng.choice(
            [
                self.formula(seen),
                f"G({condition} -> {self.atom(own, 'next({})')})",
                f"G({condition} -> {self.atom(own, 'next({})')})",
                f"G({condition} | {self.formula(seen)} | {self.formula(own)})",
                f"alw {self.formula(seen)} | {self.formula(own)}",
                f"G({slow})" if unit else f"G({condition} -> next({name}) = {name})",
            ]
        )

    def specification(self, assumptions=5):
        rng = self.rng
        laws = self.laws + [
            self.constraint(self.inputs, self.inputs) for _ in range(rng.randint(0, assumptions))
        ]
        lines = self.lines + [f"asm a{number}: {law};" for number, law in enumerate(laws)]
        for number in range(rng.randint(2, 6)):
            note = rng.choice(["", "", " // @protected", " // @priority 3"])
            lines.append(f"gar g{number}: {self.constraint(self.outputs, self.known)};{note}")
        return Specification.parse("\n".join(lines) + "\n")


def some_actions(rng, specification, hide=0.3):
    """All the outputs, or a list with gaps and repeats that may leave some variables to the shield."""
    variables = [v for v in specification.variables if v.owner == "sys"]
    if rng.random() < 0.3 and hide < 1 and math.prod(len(v.values) for v in variables) < 70:
        return None
    variables = variables[: 1 if rng.random() < hide else None]
    names, values = [v.name for v in variables], [v.values for v in variables]
    every = [dict(zip(names, each, strict=True)) for each in itertools.product(*values)]
    return rng.choices(every, k=min(2 * len(every), 40))


def written(rng, **options):
    specification = Writer(rng, **options).specification()
    return repairrl.synthesize(specification, actions=some_actions(rng, specification))


def wide(rng):
    return written(rng, wide=True)


def erring(rng):
    """As a live repair makes them too, with no proof that the shield bears the noise."""
    specification = Writer(rng, sensors=True, goals=0.1).specification()
    exact = synthesize(specification.with_sensors(()), some_actions(rng, specification))
    return with_sensors(exact, specification)


def pursuing(rng):
    """The shield sets some outputs itself, for the goal that has waited longest, and that shows in masks."""
    writer = Writer(rng)
    writer.lines += [
        "sys Int(0..4) lift;",
        f"gar slow: G(next(lift) <= lift + 1 & next(lift) >= lift - {rng.randint(1, 2)});",
        f"gar tied: G(lift = {rng.randrange(5)} -> {writer.atom(writer.outputs[:1], 'next({})')});",
        *(f"gar GF(lift = {floor} | {writer.formula(writer.inputs)});" for floor in rng.sample(range(5), 3)),
    ]
    specification = writer.specification()
    return repairrl.synthesize(specification, actions=some_actions(rng, specification, hide=1))


def conflicting(rng):
    """Many assumptions on few inputs, which then fail jointly, or for good."""
    text = generators.random_text(rng.random())
    more = generators.random_text(rng.random(), booleans_only=True)
    extra = [line.replace("asm a", "asm b") for line in more.splitlines() if line.startswith("asm")]
    return repairrl.synthesize(Specification.parse(text + "\n".join(extra)))


def repaired(rng):
    """Some formulas are dropped, so the original advises, with shields for the single guarantees."""
    before = Writer(rng, sensors=rng.random() < 0.2).specification()
    actions, formulas = some_actions(rng, before), [*before.assumptions, *before.guarantees]
    after = before.edited({formula.name: None for formula in formulas if rng.random() < 0.4})
    old, new = (synthesize(each.with_sensors(()), actions) for each in (before, after))
    both = with_preferences(new, after, old, before, outdated=rng.random() < 0.2)
    return with_sensors(both, after)


def mended(rng):
    """Repaired for a random trace."""
    specification = Writer(rng, goals=0.1).specification()
    seen = [variable for variable in specification.variables if variable.owner != "aux"]
    trace = [{variable.name: rng.choice(variable.values) for variable in seen} for _ in range(3)]
    actions = some_actions(rng, specification, hide=0)
    return repairrl.repair_specification(specification, [trace], actions=actions, timeout=None).shield


def narrow(rng):
    """A noisy plant, written or as a table, that needs the game on sets of states."""
    plant = noisy.Plant(rng.randrange(10**6), written=rng.random() < 0.5)
    shield = repairrl.synthesize(plant.specification(), actions=noisy.ACTIONS, model=plant.model())
    return shield.strategy.tracker.looks_ahead and shield


def ending(rng):
    """A noisy plant with steps that end an episode."""
    plant = noisy.Plant(rng.randrange(10**6), written=False, ending=True)
    return repairrl.synthesize(plant.specification(), actions=noisy.ACTIONS, model=plant.model())


def tabled(rng):
    """A model that jumps about, with several boxes to a move."""
    size, colours = rng.randint(3, 40), ["RED", "GREEN", "BLUE"]
    cells, moves = [*itertools.product(range(size), colours)], rng.randint(2, 4)

    def outcomes(place):
        places = [
            min(max(place + rng.choice([-3, -1, 0, 0, 1, 2]), 0), size - 1) for _ in range(rng.randint(1, 3))
        ]
        return [(1 / len(places), (each, rng.choice(colours)), 0, rng.random() < 0.05) for each in places]

    text = f"""module Table
    env Int(0..{size - 1}) place; {rng.choice(["", "", "// @outliers", "// @sticks"])}
    env {{RED, GREEN, BLUE}} light;
    sys Int(0..4) move;
    {rng.choice(["", f"asm start: place = {size // 2};"])}
    gar clear: G(place != {rng.randrange(size)} | light != RED);
    gar careful: {rng.choice(["G(light = BLUE -> move != 1)", "move != 0", "GF place < 2"])};
    """
    model = Model.from_table(
        {cell: {move: outcomes(cell[0]) for move in range(moves)} for cell in cells},
        label_state=lambda cell, _: {"place": cell[0], "light": cell[1]},
        label_action=lambda move: {"move": move},
    )
    return repairrl.synthesize(Specification.parse(text), model=model)


def simulated(rng):
    """A sampled model on real cells, whose actions are the cells of a real output, as a `Box` has them."""
    width, drag, gust = rng.choice([0.1, 0.125, 0.07]), rng.uniform(0.3, 0.8), rng.choice([0, 0.05])
    text = f"""module Boat
    env Real(-1.3..1.25, {width}) place; {rng.choice(["", "", "// @noise 0.05"])}
    env Real(-0.7..0.7, 0.1) speed;
    sys Real(-1..1, 0.5) thrust;
    asm start: place >= -0.2 & place < 0.2 & speed >= -0.1 & speed < 0.1;
    gar clear: G(place >= -1 & place < 1);
    """

    def step(state, action, rng):
        speed = (
            drag * state["speed"] + 0.25 * action["thrust"] + rng.uniform(-gust, gust, len(state["speed"]))
        )
        return {"place": state["place"] + 0.3 * state["speed"], "speed": np.clip(speed, -0.7, 0.7)}

    specification, actions = Specification.parse(text), [{"thrust": t} for t in (-0.9, -0.4, 0.2, 0.9)]
    leaving = rng.choice(["clip", "unsafe"])
    model = Model.from_simulator(
        specification, step, actions, out_of_range=leaving, workers=1, progress=False
    )
    return repairrl.synthesize(specification, model=model)


def live(rng, method=None, fault=None):
    """What a live repair has put in force."""
    faults = [
        {"late": rng.randint(1, 3), "left_over": rng.randrange(3)},
        {"late": 1, "fault": lambda action, rain, luck: luck < 0.1 and (action, 2)},
        {"fault": lambda action, rain, luck: rain and luck < 0.4 and (cart.COAST, 0)},
        {"fault": lambda action, rain, luck: luck < 0.5 and (action, 3)},
    ]
    env = cart.shielded(method or rng.choice(cart.METHODS))
    vars(env.unwrapped).update(fault or rng.choice(faults), luck=rng)
    cart.drive(env, rng.randint(40, 150), episode=rng.choice([None, 30]))
    return env.shield


KINDS = {
    kind.__name__: kind
    for kind in (
        written,
        wide,
        erring,
        pursuing,
        conflicting,
        repaired,
        mended,
        narrow,
        ending,
        tabled,
        simulated,
        live,
    )
}


def some(*kinds):
    """The cases of a test. With more seeds it takes every kind."""
    return [(kind, seed) for kind in (KINDS if SEEDS > 1 else kinds) for seed in range(SEEDS)]


@functools.cache
def shield_of(kind, seed):
    """The seed's first shield of this kind that exists. For most seeds, play must leave its region."""
    for attempt in range(500):
        try:
            shield = KINDS[kind](random.Random(f"{kind}/{seed}/{attempt}"))
        except RepairRLError:
            continue
        if shield and (seed % 4 == 3 or attempt > 40 or _recovers(shield)):
            return repairrl.Shield.from_bytes(shield.to_bytes())
    raise AssertionError(f"no shield of the kind {kind}")


def _recovers(shield):
    return any(line[2] == "recovering" for line in play(shield, 0, episodes=8, steps=10, missing=False).lines)
