"""Puts the stages of some wrappers around a policy's network, and around its original."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from repairrl.errors import InputError
from repairrl.verify.network import Floats, Head, Layer, LoadedModel, Network
from repairrl.verify.readers import observations
from repairrl.verify.readers.wrappers.stages import Stage, reading
from repairrl.verify.readers.wrappers.tracing import Tape, Traced, Unreadable


class Front:
    """Stages, innermost first, from observations of `space` to what a policy takes.

    Its inputs are the numbers of `frames` observations, oldest first. Early in an episode, `padded` more
    frames of the stack are its padding. `paddings` lists how many that can be.
    """

    def __init__(self, space: spaces.Space[Any], stages: Sequence[Stage], padded: int = 0) -> None:
        self.space, self.stages, self.size = space, stages, observations.size_of(space)
        stacks = [place for place, stage in enumerate(stages) if stage.frames]
        if len(stacks) > 1:
            raise InputError(f"Unsupported wrapper {stages[stacks[1]].name}: the frames are stacked already.")
        self._inner = stages[: stacks[0]] if stacks else []
        self._outer = stages[len(self._inner) :]
        stack = stages[stacks[0]] if stacks else None
        self.depth = stack.frames if stack else 1
        self.frames, self._padding = self.depth - padded, [stack.padding] * padded if stack else []
        self.paddings = range(self.depth if stack and stack.padding is not None else 1)
        self._is_stacked = bool(stacks)
        self._example = observations.mapped(lambda part: np.zeros(part.shape, part.dtype), space)

    def traced(self) -> tuple[Network | None, Tape, Any]:
        """The network that prepares each frame, if any, and the value that the stages make of its outputs."""
        first, example = None, self._example
        if self._inner:
            tape, (value,) = _inputs(example, 1)
            example = _traced(self._inner, value)
            first = _side_by_side(tape.network([*observations.arrays_of(example)]), self.frames)
        tape, values = _inputs(example, self.frames)
        return first, tape, _traced(self._outer, [*self._padding, *values] if self._is_stacked else values[0])

    def real(self, point: Floats) -> Any:
        """What the user's own wrappers make of the numbers."""
        values = [observations.observation(self.space, frame) for frame in point.reshape(self.frames, -1)]
        for stage in self.stages:
            values = [stage.real([*self._padding, *values])] if stage.frames else [*map(stage.real, values)]
        return values[0]


def behind(front: Front, model: LoadedModel) -> LoadedModel:
    """The model on the front's inputs. The front's last stage gives the model's own inputs, in one array."""
    first, tape, value = front.traced()
    network = tape.network([value]).then(model.network)
    is_buffered = any(stage.frames or stage.only_casts for stage in front.stages[:-1])
    whole = observations.whole_numbers(front.space, boxes=bool(model.whole) or is_buffered)
    if value.dtype.kind == "f" and len(model.whole) == value.size:
        raise InputError("The policy takes whole numbers, and its wrappers give it real ones.")
    run, head = model.run, model.head

    def prepared(points: Floats) -> Floats:
        return np.array([*map(front.real, points)], dtype=float)

    return replace(
        model,
        network=network if first is None else first.then(network),
        run=run and (lambda point: run(prepared(point[None])[0])),
        head=head and replace(head, act=lambda points: head.act(prepared(points))),
        whole={i + frame * front.size: ends for frame in range(front.frames) for i, ends in whole.items()},
    )


def before(model: LoadedModel, space: spaces.Box, stages: Sequence[Stage]) -> LoadedModel:
    """The model with its continuous action, one of `space`, passed through stages, outermost first."""
    if model.network.outputs != np.prod(space.shape):
        raise InputError(f"The network has {model.network.outputs} outputs, which are no action of {space}.")
    tape, (action,) = _inputs(np.zeros(space.shape, "f"), 1)
    run, head = model.run or model.network, model.head

    def real(numbers: NDArray[Any]) -> Floats:
        return np.ravel(executed(stages, numbers.astype("f").reshape(space.shape))).astype(float)

    def act(points: Floats) -> Floats:
        return np.array([*map(real, head.act(points) if head else map(run, points))])

    network = model.network.then(tape.network([_traced(stages, action)]))
    return replace(model, network=network, run=lambda point: real(run(point)), head=Head("value", (), act))


def executed(stages: Sequence[Stage], action: Any) -> Any:
    """What the user's own wrappers make of an action."""
    for stage in stages:
        action = stage.real(copy.deepcopy(action))
    return action


def _traced(stages: Sequence[Stage], value: Any) -> Any:
    for stage in stages:
        with reading(stage.name):
            value = stage.traced(value)
            if not all(np.size(getattr(array, "places", array)) for array in observations.arrays_of(value)):
                raise Unreadable("gives an empty array")
    return value


def _inputs(example: Any, count: int) -> tuple[Tape, list[Any]]:
    """A new tape, whose inputs are `count` values with the example's shapes and types."""

    def array_of(part: Any) -> Any:
        return part if isinstance(part, Traced) else np.asarray(part)

    tape = Tape(count * sum(array_of(part).size for part in observations.arrays_of(example)))
    start = 0

    def unknown(part: Any) -> Any:
        nonlocal start
        if isinstance(part, dict):
            return {key: unknown(each) for key, each in part.items()}
        if isinstance(part, tuple):
            return tuple(map(unknown, part))
        array = array_of(part)
        return Traced(tape, np.arange(start, start := start + array.size).reshape(array.shape), array.dtype)

    return tape, [unknown(example) for _ in range(count)]


def _side_by_side(network: Network, count: int) -> Network:
    """The network on `count` inputs at once, in no more layers."""

    def repeated(layer: Layer, rows: Any, columns: Any) -> Layer:
        weight = np.kron(np.eye(count), layer.weight)[rows][:, columns]
        rounding = layer.rounding and repeated(layer.rounding, rows, columns)
        return Layer(weight, np.tile(layer.bias, count)[rows], count * layer.tanhs, rounding)

    layers, columns = [], np.arange(count * network.inputs)
    for layer in network.layers:
        # The values that go through tanh come first.
        rows = np.argsort(np.tile(np.arange(len(layer.bias)) >= layer.tanhs, count), kind="stable")
        layers.append(repeated(layer, rows, columns))
        columns = rows
    return Network(tuple(layers))
