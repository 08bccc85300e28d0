"""Reads an ONNX model."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Head, LoadedModel
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined
from repairrl.verify.readers.onnx_file import DTYPES, Array, Runtime, decode, tensor_values
from repairrl.verify.readers.onnx_heads import Scores
from repairrl.verify.readers.onnx_operators import Operators, Tensor

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)


def read_onnx(path: StrPath, *, as_policy: bool = False) -> LoadedModel:
    """The model in an ONNX file. Its inputs and outputs are numbered in row-major order.

    Only the first output tensor is read. If that is a choice of action, the outputs are the scores behind it.
    """
    proto = decode(path)
    try:
        name, shape, dtype = _input(proto.graph)
        graph, scores = AffineGraph(shape), Scores(proto.graph, as_policy)
        operators = Operators(proto, graph, whole_input=dtype.kind != "f")
        tensors = _evaluate(proto, operators, {name: graph.input}, scores.names)
        parts = {name: _affine(_tensor(tensors, name)) for name in scores.names}
        if any(parts[name].shape[axis] != parts[name].size for name, axis in scores.axes):
            raise ValueError("each part of the action must be chosen from one row of scores")
        network = graph.network(joined([parts[name] for name in scores.names]))
        original = _Original(proto, scores, name, shape, dtype)
        groups = tuple(parts[name].size for name in scores.names) if scores.rule == "largest" else ()
        if scores.rule and not original.chooses(
            network.outputs if scores.gives_odds else len(groups) or network.outputs
        ):
            raise ValueError("cannot tell how its action is chosen. Export the logits or Q-values instead")
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path}: {error}") from error
    return LoadedModel(
        network,
        original.run if original.runs else None,
        scores.rule and Head(scores.rule, groups, original.act),
        None if dtype.kind == "f" else (float(np.iinfo(dtype).max),) * network.inputs,
    )


def _input(graph: onnx.GraphProto) -> tuple[str, tuple[int, ...], np.dtype[Any]]:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or not graph.output:
        raise ValueError(
            f"the model has {len(inputs)} input and {len(graph.output)} output tensors, and needs one of each"
        )
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    dtype = DTYPES.get(tensor.elem_type)
    if dtype is None or dtype in ("?", "f2"):
        raise ValueError(f"the input '{name}' must be a tensor of float32, float64 or integers")
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if not tensor.HasField("shape") or any(size <= 0 for size in sizes[1:]):
        raise ValueError(f"the input '{name}' needs a fixed shape, apart from the batch size")
    return name, tuple(max(size, 1) for size in sizes), dtype


def _evaluate(
    proto: onnx.ModelProto, operators: Operators, tensors: dict[str, Tensor], wanted: list[str]
) -> dict[str, Tensor]:
    """The tensors that the wanted ones are made from. Other nodes may hold any operator."""
    needed, nodes = set(wanted), []
    for node in reversed(proto.graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    tensors = tensors | {t.name: tensor_values(t) for t in proto.graph.initializer if t.name in needed}
    for node in reversed(nodes):
        names = list(node.input)
        while names and not names[-1]:
            names.pop()
        try:
            if again := tensors.keys() & node.output:
                raise ValueError(f"the tensor '{min(again)}' is defined twice")
            inputs = [_tensor(tensors, name) if name else None for name in names]
            with np.errstate(all="ignore"):  # a NaN or an infinity is refused once the layers are known
                results = operators.apply(_operator(node), node, inputs)
            tensors.update(zip(filter(None, node.output), results, strict=False))
        except (ValueError, TypeError, IndexError) as error:
            label = node.name or ",".join(node.output)
            raise ValueError(f"{_operator(node)} node '{label}': {error}") from error
    return tensors


def _operator(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}".removeprefix("ai.onnx").removeprefix(".")


def _tensor(tensors: dict[str, Tensor], name: str) -> Tensor:
    if name not in tensors:
        raise ValueError(f"the tensor '{name}' is not defined")
    return tensors[name]


def _affine(tensor: Tensor) -> Affine:
    return tensor if isinstance(tensor, Affine) else constant(tensor)


class _Original:
    """The user's model in ONNX Runtime, with the scores behind its action as further outputs."""

    def __init__(
        self, proto: onnx.ModelProto, scores: Scores, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._scores, self._name, self._shape, self._dtype = scores, name, shape, dtype
        self._action = proto.graph.output[0].name
        for extra in sorted({*scores.names, *scores.totals} - {output.name for output in proto.graph.output}):
            proto.graph.output.add(name=extra)
        self._outputs = [output.name for output in proto.graph.output]
        try:
            self._session = Runtime(proto)
            self._at_zero = self._results(np.zeros(shape))
            self.runs = True
        except ValueError as error:  # it refuses opsets too old or too new
            logger.warning(
                "ONNX Runtime cannot run this model, so the result is not cross-checked: %s", error
            )
            self.runs = False

    def chooses(self, parts: int) -> bool:
        """Whether the action has this many parts, and nothing but single numbers is taken from the scores."""
        sizes = [(self._action, parts), *((total, 1) for total in self._scores.totals)]
        return self.runs and all(self._at_zero[name].size == size for name, size in sizes)

    def run(self, point: Floats) -> Floats:
        results = self._results(point)
        return np.concatenate([results[name].ravel() for name in self._scores.names])

    def act(self, points: Floats) -> Array:
        found = np.array([self._results(point)[self._action].ravel() for point in points])
        return found.argmax(axis=1, keepdims=True) if self._scores.gives_odds else found

    def _results(self, point: Floats) -> dict[str, Array]:
        results = self._session({self._name: point.reshape(self._shape).astype(self._dtype)})
        return dict(zip(self._outputs, results, strict=True))
