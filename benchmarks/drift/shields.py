"""A plant's specification, model and shield: as it was meant to be, or for somebody who knows its faults."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress, product
from typing import Any

import numpy as np

import repairrl
from benchmarks.drift.faults import Fault, moved
from benchmarks.drift.plants import Comparison, Plant, Region, State, Variable
from repairrl.errors import LimitError, UnrealizableError
from repairrl.variables import Sensor

Axis = dict[str, Any]
"""Formulas of which exactly one holds, each with the value that it stands for."""


def _all(region: Region) -> str:
    return " & ".join(comparison.text() for comparison in region)


def _equal(values: State) -> str:
    return _all(tuple(Comparison(name, "=", value) for name, value in values.items()))


def _type(values: Sequence[Any]) -> str:
    return "boolean" if isinstance(values[0], bool) else "{" + ", ".join(values) + "}"


def _cases(axes: list[Axis], value: Callable[..., float]) -> dict[float, str]:
    """For each value, the condition under which it is taken. Axes that make no difference are left out."""
    table = {texts: value(*map(dict.get, axes, texts)) for texts in product(*axes)}
    firsts = [next(iter(axis)) for axis in axes]
    matter = [
        any(table[texts] != table[(*texts[:at], first, *texts[at + 1 :])] for texts in table)
        for at, first in enumerate(firsts)
    ]
    groups: dict[float, dict[str, None]] = {}
    for texts, result in table.items():
        groups.setdefault(result, {})[" & ".join(compress(texts, matter))] = None
    return {result: " | ".join(group) for result, group in groups.items()}


def _laws(plant: Plant, variable: Variable, when: str, added: float) -> Iterator[str]:
    def term(by: float) -> str:
        parts = [variable.name, *(n if c == 1 else f"{c} * {n}" for n, c in variable.multiples)]
        return " + ".join(parts) + f" {'+-'[by < 0]} {abs(by):g}" * bool(by)

    after, low, high = f"next({variable.name})", variable.low, variable.high
    least, most = (term(added + noise) for noise in variable.noise)
    implies = f"{when} -> " if when else ""
    if plant.cell or least != most:
        yield f"{implies}({after} >= {least} | {after} = {high}) & ({after} <= {most} | {after} = {low})"
        return
    stops = [(">", "<=", high)] * (added > 0 or bool(variable.multiples)) + [("<", ">=", low)] * (added < 0)
    ends = [(f"{least} {past} {end}", f"{after} = {end}") for past, _, end in stops]
    if not plant.guarded:
        yield implies + " | ".join([f"{after} = {least}", *map(" & ".join, ends)])
        return
    given = [f"({when})" if "|" in when else when] * bool(when)
    yield (
        " & ".join(given + [f"{least} {within} {end}" for _, within, end in stops]) + f" -> {after} = {least}"
    )
    yield from (" & ".join([*given, past]) + f" -> {stop}" for past, stop in ends)


def _motion(plant: Plant, faults: Sequence[Fault], variable: Variable) -> Iterator[str]:
    lags = sorted({fault.lag for fault in faults} - {0})
    axes: list[Axis] = [{Comparison(o, "=", v).text(): v for v in plant.pushes[o]} for o in plant.pushes]
    axes += [{f"sent{lag} = {n}": action for n, action in enumerate(plant.actions)} for lag in lags]
    for number, fault in enumerate(faults):
        strikes = [fault.condition.text()] if fault.condition else []
        text = " & ".join(strikes + [f"next(debt{number}) > debt{number}"] * (fault.rate < 1))
        axes.append({text: True, f"!({text})": False} if text else {"true": True})
    axes += [{comparison.text(): by, comparison.text(False): 0} for comparison, by in variable.feeds]

    def added(*values: Any) -> float:
        rest = iter(values)
        commands = {0: {output: next(rest) for output in plant.pushes}} | {lag: next(rest) for lag in lags}
        push = moved(plant, [fault for fault in faults if next(rest)], commands)
        return round(variable.bias + push[variable.name] + sum(rest), 6)

    for by, when in _cases(axes, added).items():
        yield from _laws(plant, variable, when, by)


def _memory(plant: Plant, faults: Sequence[Fault]) -> Iterator[str]:
    """An informed shield is told the last commands, and the debt of each fault that has a rate."""
    for lag in range(1, max((fault.lag for fault in faults), default=0) + 1):
        yield f"env Int(0..{len(plant.actions) - 1}) sent{lag};"
        yield f"asm sent{lag} = {plant.actions.index(plant.idle)};"
        if lag > 1:
            yield f"asm G(next(sent{lag}) = sent{lag - 1});"
        for number, action in enumerate(plant.actions if lag == 1 else ()):
            yield f"asm G({_equal(action)} -> next(sent1) = {number});"
    for number, fault in enumerate(faults):
        if fault.rate < 1:
            debt, (cost, most) = f"debt{number}", fault.allowance
            yield f"env Int(0..{most}) {debt};"
            paid = f"next({debt}) = {debt} - 1 | {debt} = 0 & next({debt}) = 0"
            yield f"asm G(next({debt}) = {debt} + {cost} | {paid});"


def specification(plant: Plant, faults: Sequence[Fault] = ()) -> str:
    lines = ["module " + plant.family.title().replace(" ", "")]
    for v in plant.variables:
        kind = f"Real({v.low}..{v.high}, {plant.cell})" if plant.cell else f"Int({v.low}..{v.high})"
        lines.append(f"env {kind} {v.name};")
    lines += [f"env {_type(values)} {name};" for name, values in plant.bystander.items()]
    lines += [f"sys {_type(list(dict.fromkeys(a[o] for a in plant.actions)))} {o};" for o in plant.pushes]
    lines += [
        *_memory(plant, faults),
        f"asm start: {_equal({v.name: v.start for v in plant.variables})};",
    ]
    for variable in plant.variables if plant.method == "written" else ():
        laws = enumerate(_motion(plant, faults, variable), 1)
        lines += [f"asm {variable.name}_{number}: G({law});" for number, law in laws]
    for name, regions in plant.hazards.items():
        safe = " & ".join(f"!({_all(region)})" if region[1:] else region[0].text(False) for region in regions)
        lines += ["// @protected"] * (name in plant.protected) + [f"gar {name}: G({safe});"]
    for number, (region, _) in enumerate(plant.stations if plant.goals else (), 1):
        lines.append(f"gar station_{number}: GF({_all(region)});")
    return "\n".join(lines) + "\n"


def _table(plant: Plant) -> repairrl.Model:
    ranges = {v.name: range(v.low, v.high + 1) for v in plant.variables} | plant.bystander

    def label(values: tuple[Any, ...], info: Any = None) -> State:
        return dict(zip(ranges, values, strict=True))

    def row(state: State, push: State) -> list[tuple[Any, ...]]:
        each = [
            {min(max(v.unclipped(state, push[v.name] + noise), v.low), v.high) for noise in v.noise}
            for v in plant.variables
        ]
        ends = list(product(*each, *plant.bystander.values()))
        return [(1 / len(ends), end, 0, plant.fatal and plant.breached(label(end))) for end in ends]

    pushes = list(map(plant.push, plant.actions))
    table = {values: [row(label(values), push) for push in pushes] for values in product(*ranges.values())}
    return repairrl.Model.from_table(table, label_state=label, label_action=plant.actions.__getitem__)


def _sampled(plant: Plant, spec: repairrl.Specification) -> repairrl.Model:
    def step(state: State, action: State, rng: np.random.Generator) -> State:
        push, count = plant.push(action), len(state[plant.variables[0].name])
        after = {name: rng.choice(values, count) for name, values in plant.bystander.items()}
        for v in plant.variables:
            noise = rng.uniform(*v.noise, count) if any(v.noise) else 0
            after[v.name] = np.clip(v.unclipped(state, push[v.name]) + noise, v.low, v.high)
        return after

    return repairrl.Model.from_simulator(spec, step, plant.actions, workers=1, progress=False)


def original_shield(plant: Plant) -> repairrl.Shield:
    spec = repairrl.Specification.parse(specification(plant))
    model = _sampled(plant, spec) if plant.cell else _table(plant) if plant.method == "table" else None
    return repairrl.synthesize(spec, actions=plant.actions, model=model)


def informed_shield(
    plant: Plant, faults: Sequence[Fault], sensors: Sequence[Sensor] = ()
) -> repairrl.Shield | None:
    """It is written, whatever the plant's method. It drops the goals if it must, and is None if unsafe."""
    for goals in (True, False)[not plant.goals :]:
        text = specification(replace(plant, method="written", goals=goals), faults)
        with suppress(UnrealizableError, LimitError):
            return repairrl.synthesize(
                repairrl.Specification.parse(text).with_sensors(sensors), actions=plant.actions
            )
    return None
