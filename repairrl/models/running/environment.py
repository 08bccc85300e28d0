"""A private copy of an environment as a simulation. It plays one state at a time."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.models.running.draws import fading
from repairrl.models.running.simulation import (
    Conditions,
    Controls,
    Leg,
    Policy,
    Run,
    Simulation,
    ends_of,
    labels_in_order,
    numbers_of,
)
from repairrl.models.running.snapshots import Blueprint, Snapshots, built, cloned, known_snapshots
from repairrl.models.transitions import Floats
from repairrl.variables import Variable

LabelState = Callable[[Any, dict[str, Any]], Mapping[str, Any]]
Accessors = tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]

# A search takes so many steps. Of steps that take longer than this, it takes fewer, by powers of four.
_MOST_STEPS, _SLOW_STEP = 150_000, 1e-3


class EnvSimulation(Simulation):
    """Without `accessors` or a kind of environment that it knows, a state is a deep copy."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        controls: Controls,
        blueprint: Blueprint,
        accessors: Accessors | None,
        label_state: LabelState,
    ) -> None:
        super().__init__(inputs, controls)
        self._arguments = inputs, controls, blueprint, accessors, label_state
        self._layers, self._label_state = built(blueprint, self.rng), label_state
        self._space, self._inputs = self._layers[-1].observation_space, [each.name for each in inputs]
        self.snapshots = Snapshots(*accessors) if accessors else known_snapshots(self._layers[0])
        self._holder: object = None
        self._is_box = isinstance(self._space, spaces.Box)
        self._is_numeric = all(each.kind != "enum" for each in inputs)
        self._ends = [
            (at, float(np.float32(end)), end)
            for at, each in enumerate(inputs)
            for end in ends_of(each)
            if float(np.float32(end)) != end
        ]
        self.rng.release(0)
        self._probe = copy.deepcopy(self._layers[-1].reset())
        self._probed, self.size = self.labels(*self._probe), 0
        if self.snapshots is not None:
            state, self.remote = self.snapshots.get(self._layers[0]), self.snapshots.remote
            self.size = len(state) if _is_vector(state) else 0
            self.parameters = {} if accessors else self.snapshots.parameters(self._layers[0])
        self._tuned: Mapping[str, float] = {}
        self.names = [
            *(self.snapshots.names(self._layers[0], self.size) if self.snapshots else ()),
            *self._inputs,
        ]
        self.budget = _MOST_STEPS >> 2 * max(0, math.ceil(math.log(self._cost() / _SLOW_STEP, 4)))

    def _cost(self) -> float:
        """The seconds that a step takes."""
        times, action = (
            [],
            self.controls.given(self.controls.sampled(np.random.default_rng(0))).astype(
                self.controls.space.dtype
            ),
        )
        for _ in range(3):
            self._layers[-1].reset()
            began = time.perf_counter()
            self._layers[-1].step(action)
            times.append(time.perf_counter() - began)
        return max(min(times), 1e-9)

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvSimulation, self._arguments

    def run(self, states: NDArray[Any], conditions: Conditions) -> Run:
        return _Run(self, states, conditions)

    def tune(self, parameters: Mapping[str, float]) -> None:
        """These differ from the ones that it was given."""
        if parameters != self._tuned and self.snapshots is not None:
            self.snapshots.tune(self._layers[0], {**self.parameters, **parameters})
            self._tuned, self._holder = parameters, None

    def outcomes(self, states: NDArray[Any], labels: Floats) -> Floats:
        return np.concatenate([states, labels], axis=-1) if self.size else labels

    def state_of(self, env: Any) -> Any:
        if self.snapshots is None:
            return cloned(env, self.rng)
        state = self.snapshots.get(env)
        return state if self.size else copy.deepcopy(state)

    def seen(self, observation: Any, labels: Floats, state: Any) -> tuple[NDArray[Any], Floats]:
        features = self.features(observation)
        if len(features) != spaces.flatdim(self._space):
            raise InputError(
                f"The model's environment gives observations of {self._space}, and this one does not. Give "
                "Model.from_env the same wrappers as are inside the shield."
            )
        return self.row(state), features

    def row(self, state: Any) -> NDArray[Any]:
        if self.size:
            return np.array(state, dtype=np.float64)
        row = np.empty(1, dtype=object)
        row[0] = state
        return row

    def features(self, observation: Any) -> Floats:
        flat = observation if self._is_box else spaces.flatten(self._space, observation)
        return np.array(flat, float).ravel()

    def shown(self, features: Floats) -> Any:
        return spaces.unflatten(self._space, features)

    def labels(self, observation: Any, info: dict[str, Any]) -> list[Any]:
        values = labels_in_order(self._label_state(observation, info), self._inputs)
        return values if self._is_numeric else list(map(numbers_of, self.inputs, values))

    def snapped(self, labels: Floats) -> Floats:
        """A float32 at an end of its range may lie just past it."""
        for at, short, end in self._ends:
            labels[at][labels[at] == short] = end
        return labels

    def check_labels(self) -> None:
        now, then = (
            np.array(each, float) for each in (self.labels(*copy.deepcopy(self._probe)), self._probed)
        )
        for name, one, other in zip(self._inputs, now, then, strict=True):
            if not np.array_equal(one, other, equal_nan=True):
                raise InputError(
                    f"label_state gave two values of {name} for the same observation and info, so it cannot "
                    "label the steps of a copy. It must read its arguments alone, and not the environment."
                )

    def resets(self, count: int) -> tuple[NDArray[Any], Floats, Floats]:
        rows = []
        for seed in range(count):
            self._holder = None
            self.rng.release(seed)
            self._seat(self._layers[0])
            observation, info = self._layers[-1].reset()
            state = self.row(self.state_of(self._layers[0]))
            rows.append((state, np.array(self.labels(observation, info), float), self.features(observation)))
        states, labels, features = map(np.array, zip(*rows, strict=True))
        return states, labels, features

    def load(self, state: NDArray[Any], holder: object, *, is_shared: bool) -> tuple[Any, Any]:
        """An environment in this state, without and with its wrappers. A `holder` finds it as it left it."""
        base = self._layers[0]
        if self.snapshots is None:
            base = cloned(state[0], self.rng) if is_shared else state[0]
        elif holder != self._holder:
            self.snapshots.put(base, state.copy() if self.size else copy.deepcopy(state[0]))
        self._holder = holder
        return base, self._seat(base)

    def _seat(self, base: Any) -> Any:
        if len(self._layers) == 1:
            return base
        self._layers[1].env = base
        return self._layers[-1]


def _is_vector(state: object) -> bool:
    if isinstance(state, tuple | list):
        return all(isinstance(each, float | np.floating) for each in state)
    return isinstance(state, np.ndarray) and state.ndim == 1 and state.dtype.kind == "f"


class _Run(Run):
    def __init__(self, simulation: EnvSimulation, states: NDArray[Any], conditions: Conditions) -> None:
        super().__init__(len(states), conditions, simulation.controls)
        self._simulation, self._states, self._token = simulation, states.copy(), object()
        self._last: list[Any] = [(None, None, None)] * len(states)

    @property
    def states(self) -> NDArray[Any]:
        return self._states[self.rows]

    def advance(self, policy: Policy, steps: int) -> Leg:
        played = []
        self._simulation.tune(self._conditions.parameters)
        for at, row in enumerate(self.rows.tolist()):
            path = [] if self.ended[at] else self._play(at, row, policy, steps)
            self._last[row] = path[-1] if path else self._last[row]
            played += path + [self._last[row]] * (steps - len(path))
        self.steps += steps
        labels, features, actions = (
            np.array(part, dtype=np.float64).reshape(len(self.rows), steps, -1)
            for part in zip(*played, strict=True)
        )
        return Leg(self._simulation.snapped(labels.T), features.T, [*actions.transpose(1, 0, 2)])

    def _play(self, at: int, row: int, policy: Policy, steps: int) -> list[tuple[Any, Floats, Floats]]:
        simulation, rng, path = self._simulation, self._simulation.rng, []
        base, env = simulation.load(self._states[row], (self._token, row), is_shared=not self.steps)
        snapshots, features, kind = simulation.snapshots, self._last[row][1], self._controls.space.dtype
        push = partial(self._push, base, row) if self._conditions.burst is not None else None
        rng.hold(self._conditions.draws[row], fades=self._conditions.fades)
        for rng.step in range(self.steps, self.steps + steps):
            action, rng.count = policy(features, row), 0
            if push is not None:
                push(rng.step)
            try:
                observation, _, terminated, _, info = env.step(self._acting(action).astype(kind))
            except Exception as error:
                error.add_note(
                    f"The simulator, a private copy of {base}, raised this as the shield looked ahead."
                )
                raise
            features = simulation.features(observation)
            path.append((simulation.labels(observation, info), features, action))
            if terminated:
                self.ended[at] = True
                break
        if snapshots is not None and snapshots.has_failed(base):
            path, self.ended[at] = [([np.nan] * len(simulation.inputs), features, action)], True
        self._states[row] = simulation.row(base if snapshots is None else simulation.state_of(base))
        return path

    def _push(self, base: Any, row: int, step: int) -> None:
        """A step's labels come with it, so what the step before adds to the state is added only now."""
        snapshots, conditions = self._simulation.snapshots, self._conditions
        if step and snapshots is not None and conditions.burst is not None:
            snapshots.put(
                base, snapshots.get(base) + conditions.offset + conditions.burst[row] * fading(step - 1)
            )
