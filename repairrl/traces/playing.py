"""Runs of steps from an environment that is played at random."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from repairrl.errors import InputError
from repairrl.runtime.labels import Labels, checked, flattened, missing_label
from repairrl.runtime.readings import is_missing, nearest
from repairrl.traces.gaps import Run
from repairrl.traces.runs import MOST_STEPS, too_long
from repairrl.variables import Sensor, Value, Variable, plain

_LONGEST_HOLD = 50


def played_runs(
    env: Any,
    variables: Sequence[Variable],
    sensors: Sequence[Sensor],
    label_state: Callable[[Any, dict[str, Any]], Labels],
    label_action: Callable[[Any], Labels],
    steps: int,
    seed: int,
) -> list[Run]:
    """The episodes of so many random steps in a Gymnasium environment.

    An action is held for n steps or more with probability 1/n, which reaches far more states than a fresh
    draw at each step does (Dabney et al., 2021).
    """
    if steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}.")
    if hasattr(env, "num_envs"):
        raise InputError("Give one environment, and not a vector of them.")
    if steps > MOST_STEPS:
        raise too_long("The environment")
    names = [variable.name for variable in variables]
    chance, space = random.Random(seed), copy.deepcopy(env.action_space)
    space.seed(seed + 1)
    outputs = [variable.name for variable in variables if variable.owner == "sys"]
    given = flattened(label_action(space.sample()), names)
    for name in given.keys() - set(outputs):
        raise InputError(f"label_action sets {name!r}, which is not a system variable.")
    unset = [name for name in outputs if name not in given]
    runs, numbers = list[Run](), count()

    def episode() -> Iterable[Labels]:
        nonlocal steps
        observation, info = env.reset(seed=None if runs else seed)
        hold, over = 0, False
        while steps and not over:
            if not hold:
                action, hold = space.sample(), min(int(1 / (1 - chance.random())), _LONGEST_HOLD)
            yield flattened(label_state(observation, info), names) | flattened(label_action(action), names)
            observation, _, terminated, truncated, info = env.step(copy.copy(action))
            steps, hold, over = steps - 1, hold - 1, terminated or truncated
        yield label_state(observation, info)

    while steps:
        runs += _episode_runs(f"Episode {next(numbers)}", episode(), variables, sensors, unset)
    runs[-1].end = "cut"
    return runs


def _episode_runs(
    source: str,
    states: Iterable[Labels],
    variables: Sequence[Variable],
    sensors: Sequence[Sensor],
    unset: Collection[str],
) -> Iterator[Run]:
    """One episode, checked, and cut at each missing reading.

    Its last state has no outputs, and no state has those that are `unset`.
    """
    declared = {v.name: v for v in variables if v.owner != "aux"}
    run = Run(source, end="final")
    for step, labels in enumerate(states):
        try:
            flat = flattened(labels, declared)
            answered = any(declared[name].owner == "sys" for name in declared.keys() & flat.keys())
            for name, variable in declared.items():
                if name not in flat and (variable.owner == "env" or (answered and name not in unset)):
                    raise missing_label(name, flat.keys() - declared.keys())
            flat |= {s.name: nearest(declared[s.name], s, flat[s.name]) for s in sensors}
            missing = {name for name, v in declared.items() if v.owner == "env" and is_missing(flat[name])}
            state = {n: _value(v, flat[n]) for n, v in declared.items() if n in flat and n not in missing}
        except InputError as error:
            raise InputError(f"{source}, step {step}: {error}") from None
        if missing:
            yield replace(run, end="gap")
            run = Run(source, step=step + 1, end="final")
        else:
            run.states.append(state)
            run.places.append(f"step {step}")
    yield run


def _value(variable: Variable, label: Any) -> Value:
    """A real keeps its number, where `checked` gives its cell."""
    value = checked(variable, label)
    return float(plain(label)) if variable.kind == "real" else value
