"""Runs of steps to learn from: files, lists of states, or an environment that is played at random."""

from __future__ import annotations

import copy
import os
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.runtime.labels import Labels, checked, flattened, suggestion
from repairrl.traces.gaps import MOST_STEPS, Run, read_runs, too_long
from repairrl.variables import Value, Variable

_LONGEST_HOLD = 50


def given_runs(
    traces: StrPath | Iterable[StrPath | Iterable[Labels]],
    variables: Sequence[Variable],
    optional: Collection[str] = (),
) -> tuple[list[Run], list[str]]:
    """The runs of files and of lists of states, and a sentence for each file that has gaps."""
    runs: list[Run] = []
    notes, steps = [], 0
    for number, trace in enumerate([traces] if isinstance(traces, str | os.PathLike) else traces):
        if isinstance(trace, Mapping):
            raise InputError("Expected a list of traces, and found a state. Write one trace as [states].")
        if isinstance(trace, str | os.PathLike):
            more, note = read_runs(trace, variables, optional=optional)
            notes += [note] if note else []
        else:
            more = [_listed_run(f"Trace {number}", trace, variables, optional)]
        runs += more
        if (steps := steps + sum(len(run.states) for run in more)) > MOST_STEPS:
            raise too_long("The traces")
    return runs, notes


def _listed_run(
    source: str, states: Iterable[Labels], variables: Sequence[Variable], optional: Collection[str] = ()
) -> Run:
    """One episode, checked. Its last state may lack all outputs, and any state those that are `optional`."""
    declared = {v.name: v for v in variables if v.owner != "aux"}
    outputs = {name for name, v in declared.items() if v.owner == "sys"}
    run, unanswered = Run(source), False
    for step, labels in enumerate(states):
        if step == MOST_STEPS:
            raise too_long(source)
        if unanswered:
            raise InputError(f"{source}, step {step - 1}: only an episode's last step may lack its outputs.")
        try:
            flat = flattened(labels, declared)
            unanswered = bool(outputs.difference(optional)) and outputs.isdisjoint(flat)
            for name in (name for name in declared if name not in flat):
                if name not in optional and not (unanswered and name in outputs):
                    close = suggestion(name, flat.keys() - declared.keys())
                    hint = f" Is {close!r} meant to be {name!r}?" if close else ""
                    raise InputError(f"The labels lack the variable {name}.{hint}")
            run.states.append({name: _value(v, flat[name]) for name, v in declared.items() if name in flat})
        except InputError as error:
            raise InputError(f"{source}, step {step}: {error}") from None
        run.places.append(f"step {step}")
    return run


def _value(variable: Variable, label: Any) -> Value:
    value = checked(variable, label)
    return float(label.item() if hasattr(label, "item") else label) if variable.kind == "real" else value


def played_runs(
    env: Any,
    variables: Sequence[Variable],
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
    runs: list[Run] = []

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
        runs.append(_listed_run(f"Episode {len(runs)}", episode(), variables, unset))
    runs[-1].ends = False
    return runs
