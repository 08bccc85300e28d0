"""The three files of an export, rendered from `templates/export/`."""

from __future__ import annotations

import hashlib
import itertools
import math
import textwrap
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from repairrl._support.resources import render
from repairrl.errors import InputError
from repairrl.export import labels, names
from repairrl.export.circuit import WORD
from repairrl.export.program import MOST_TRIES, Program, program_of
from repairrl.runtime import registry
from repairrl.runtime.actions import MOST_LISTED_ACTIONS
from repairrl.runtime.estimator import MOST_LISTED, MOST_OUTLIERS
from repairrl.runtime.labels import described
from repairrl.runtime.shield import Shield
from repairrl.symbolic.memory import memory_as_limit
from repairrl.variables import Sensor, Variable

FILES = ("shield.h", "shield.c", "replay.c")

_ROOM_BYTES = 768
"""Room for missing readings comes with an episode as far as that stays under 1 kB."""
_MOST_TOLD = 64
"""The header spells out so many actions."""
_SINGLE_ROOTS = ("winning", "recovering", "clean", "clean_if_usual", "choices", "lawful")


def check_exportable(shield: Shield, *, prefix: str, monitors: bool) -> None:
    names.check_prefix(prefix)
    if not registry.has_part(shield.tables.method, "export"):
        own = shield.strategy.filter
        bounded = own.bounds and "It spends a budget of risk, which is worked out anew on each step."
        cause = (
            own.needs.partition(". ")[0] + "." if own.needs else bounded or "Its method has no tables for C."
        )
        raise InputError(
            f"A {shield.tables.method} shield cannot be exported. {cause} Export a sure shield on written "
            "assumptions, or on a model with cells."
        )
    if not shield.strategy.outputs.names:
        raise InputError("This shield cannot be exported: it has no outputs, so it has nothing to decide.")
    if not shield.actions:
        raise InputError(
            f"This shield cannot be exported: its outputs have over {MOST_LISTED_ACTIONS:,} combinations, "
            "so it has no mask. Synthesise it with a list of actions."
        )
    if shield.sensors and not monitors:
        raise InputError(
            "The assumptions cannot be left out: only they tell what the readings of "
            f"{shield.sensors[0].name} say about the truth."
        )
    for variable in shield.variables:
        if variable.owner != "aux":
            labels.scale_of(variable)


@memory_as_limit()
def sources(shield: Shield, *, prefix: str, monitors: bool) -> dict[str, str]:
    """The text of each file, by its name."""
    # Solving the game on sets must not use up the allowance of the caller's shield.
    shield = Shield(shield.tables, shield.preferences)
    program = program_of(shield, monitors=monitors)
    context = _nodes(program) | _states(program, monitors) | _variables(program, shield)
    digest = hashlib.sha256(
        shield.to_bytes() + repr([context["children"], context["room"], monitors]).encode()
    )
    context |= {
        "id": f"0x{digest.hexdigest()[:8]}u",
        "promise": textwrap.wrap(_promise(shield, monitors), 108),
        "action_texts": [
            f"{number}: {names.literal(described(action))}"
            for number, action in enumerate(shield.actions[:_MOST_TOLD])
        ],
        "monitors": monitors,
        "most_tries": MOST_TRIES,
        "most_listed": MOST_LISTED,
        "most_outliers": MOST_OUTLIERS,
        "type_for": _type_for,
        "wrapped": _wrapped,
    }
    return {name: names.with_prefix(render(f"export/{name}.j2", **context), prefix) for name in FILES}


def _promise(shield: Shield, monitors: bool) -> str:
    notes = [] if monitors else ["It does not check the assumptions."]
    if shield.model_basis:
        notes.append(f"Its model: {names.literal(shield.model_basis)}")
    if shield.best_effort:
        notes.append(f"After a repair it only tries for {', '.join(map(names.literal, shield.best_effort))}.")
    return " ".join(notes)


def _nodes(program: Program) -> dict[str, Any]:
    """The diagram, numbered with its leaves first and then the nodes that test an output."""
    nodes, boxes, logic = program.diagram.nodes, program.boxes, program.logic
    leaves, outputs = max(2, len(boxes.spans) if boxes else 0), {*logic.circuit.own.outputs}
    order = sorted(range(len(nodes)), key=lambda index: nodes[index][0] not in outputs)
    numbers = {~index: leaves + place for place, index in enumerate(order)}
    roots: dict[str, Any] = dict.fromkeys(("least", "acting"), ())
    for name, each in program.roots.items():
        numbered = [numbers.get(root, root) for root in each]
        roots[name] = numbered[0] if name in _SINGLE_ROOTS else numbered
    pairs = (nodes[index][1:] for index in order)
    ranks = (len(goal.ranks) for goal in logic.pursuit.goals) if logic.pursuit else ()
    return {
        "leaves": leaves,
        "first_unforked": leaves + sum(bit in outputs for bit, _, _ in nodes),
        "node_type": _type_for([leaves + len(nodes)]),
        "tested": [nodes[index][0] for index in order],
        "children": [f"{{{numbers.get(low, low)},{numbers.get(high, high)}}}" for low, high in pairs]
        or ["{0,0}"],
        "roots": roots,
        "spans": boxes and boxes.spans,
        "may_end": bool(boxes and boxes.may_end),
        "corridors": len(roots["corridors"]) if "corridors" in roots else None,
        "pursuit": logic.pursuit,
        "first_rank": [0, *itertools.accumulate(ranks)],
        "worst_step": program.worst_step,
        "worst_state": program.worst_state,
    }


def _states(program: Program, monitors: bool) -> dict[str, Any]:
    circuit = program.logic.circuit
    own, words = circuit.own, circuit.words

    def mask(places: Iterable[int]) -> list[str]:
        return _words(sum(1 << place for place in places), words)

    codes = own.strategy.codes
    fixed = 4 * (9 * words + len(codes) // WORD) + 8 * len(program.roots.get("goals", ()))
    room = max(program.usual_room, min((_ROOM_BYTES - fixed) // (12 * words), program.most_room))
    noisy = own.places(axis.variable.name for axis in own.strategy.tracker.reader.axes if axis.reach)
    return {
        "words": words,
        "start": circuit.start,
        "hidden": [*program.logic.memory],
        "keys": [*_words(program.key, 2 * words), *mask(range(circuit.before))],
        "input_bits": mask(own.inputs),
        "output_bits": mask(own.outputs),
        "noisy": bool(noisy),
        "noisy_bits": mask(noisy),
        "actions": ["{" + ",".join(_words(own.placed(code), words)) + "}" for code in codes],
        "room": room if monitors else 1,
        "most_room": program.most_room if monitors else 1,
        "forgets": program.forgets,
        "assumptions": _named("ASM", program.assumptions),
        "guarantees": _named("GAR", [*program.logic.breaches]),
    }


def _variables(program: Program, shield: Shield) -> dict[str, Any]:
    own, layout = program.logic.circuit.own, shield.strategy.checker.layout
    variables = [layout.variables[name] for name in (*layout.inputs.names, *shield.strategy.outputs.names)]
    sensors = {variable.name: Sensor(variable.name) for variable in variables} | {
        s.name: s for s in shield.sensors
    }
    enums = [(v.name, str(value)) for v in variables if v.kind == "enum" for value in v.values]
    values = dict(
        zip(enums, names.constants("VAL", [f"{name}_{value}" for name, value in enums]), strict=True)
    )
    found, slips = _named("VAR", [variable.name for variable in variables]), list[bool]()
    for number, (each, variable) in enumerate(zip(found, variables, strict=True)):
        sensor, field, own_slips = sensors[variable.name], own.fields[variable.name], labels.slips(variable)
        each.number, each.expected = number, names.literal(variable.expected)
        each.comment = _described(variable)
        each.sort = {"boolean": "BOOLEAN", "enum": "ENUM"}.get(variable.kind, "NUMBER")
        each.values = [
            SimpleNamespace(constant=constant, literal=names.literal(value))
            for (name, value), constant in values.items()
            if name == variable.name
        ]
        each.row = _row(variable, sensor, field)
        if shield.sensors:
            each.row += [min(sensor.reach(variable), len(variable.values)), +sensor.outliers, +sensor.sticks]
        each.numbers = [
            *_numbers(variable, sensor),
            len(slips) if any(own_slips) else -1,
            +bool(sensor.noise),
        ]
        slips += own_slips * any(own_slips)
    inputs = len(layout.inputs.names)
    return {
        "variables": found,
        "inputs": found[:inputs],
        "outputs": found[inputs:],
        "sensors": bool(shield.sensors),
        "wild": any(sensor.outliers or sensor.sticks for sensor in shield.sensors),
        "floats": any(variable.kind == "real" or sensors[variable.name].noise for variable in variables),
        "slips": [f"0x{word:x}u" for word in _packed(slips)],
        "longest_line": max(1 << 16, 4 * sum(len(variable.name) + 32 for variable in variables)),
    }


def _described(variable: Variable) -> str:
    values = "one of the values below" if variable.kind == "enum" else variable.expected
    return f"{names.literal(variable.name)}, {'input' if variable.owner == 'env' else 'output'}: {values}"


def _row(variable: Variable, sensor: Sensor, field: range) -> list[object]:
    is_real, (at, shift) = variable.kind == "real", divmod(field[0], WORD)
    least, most = (0, 0) if is_real else labels.taken(variable, sensor, int)
    base = 0 if is_real else labels.scale_of(variable).first
    kind = "REAL" if is_real else "ENUM" if variable.kind == "enum" else "INTEGER"
    bits, top = f"0x{(1 << len(field)) - 1 << shift:x}u", len(variable.values) - 1
    return [bits, top, base, "INT32_MIN" if least == labels.LEAST_INT else least, most, at, shift, kind]


def _numbers(variable: Variable, sensor: Sensor) -> list[str]:
    """In hexadecimal, which every compiler must read exactly."""
    first, step, scale, low, high = labels.scale_of(variable)
    doubles = first, step, scale, scale / step, low, high, *labels.taken(variable, sensor, np.float64)
    floats = labels.taken(variable, sensor, np.float32)
    return [*(_float(number, "") for number in doubles), *(_float(number, "f") for number in floats)]


def _float(number: float, suffix: str) -> str:
    if math.isinf(number):
        return "-" * bool(number < 0) + "(double)" * (not suffix) + "INFINITY"
    digits, _, exponent = float(number).hex().partition("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def _named(kind: str, texts: Sequence[str]) -> list[SimpleNamespace]:
    pairs = zip(names.constants(kind, texts), texts, strict=True)
    return [SimpleNamespace(constant=constant, literal=names.literal(text)) for constant, text in pairs]


def _words(bits: int, count: int) -> list[str]:
    return [f"0x{bits >> WORD * at & 0xFFFFFFFF:x}u" for at in range(count)]


def _packed(flags: Sequence[bool]) -> list[int]:
    padded = np.array([*flags, *[False] * (-len(flags) % WORD)], bool)
    return [*map(int, np.packbits(padded, bitorder="little").view("<u4"))]


def _type_for(numbers: Sequence[int]) -> str:
    least, most = min(numbers, default=0), max(numbers, default=0)
    return f"{np.min_scalar_type(most if least >= 0 else min(least, -most - 1)).name}_t"


def _wrapped(items: Sequence[object]) -> str:
    """The lines of an initialiser. C has no empty array."""
    texts = [*map(str, items)] or ["0"]
    count = max(1, 104 // (max(map(len, texts)) + 2))
    return ",\n".join("    " + ", ".join(texts[at : at + count]) for at in range(0, len(texts), count))
