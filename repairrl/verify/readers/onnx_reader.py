"""Reads an ONNX model."""

from __future__ import annotations

import logging
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Head, LoadedModel, Origin
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined
from repairrl.verify.readers.onnx_file import DTYPES, Array, Runtime, check_nodes, decode, tensor_values
from repairrl.verify.readers.onnx_heads import Scores
from repairrl.verify.readers.onnx_operators import KEEP_SHAPES, Operators, Tensor

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)

# Exporters keep these names of stable-baselines3's modules. The second kind is only in continuous policies.
_SB3_NAMES = re.compile(r"\b(action_net|mlp_extractor)\b")
_SB3_CONTINUOUS_NAMES = re.compile(r"\b(latent_pi|actor[./]mu|policy\.log_std)\b|^mu\.\d")


def read_onnx(path: StrPath, *, as_policy: bool = False) -> LoadedModel:
    """The model in an ONNX file. Its inputs and outputs are numbered in row-major order.

    Only the first output tensor is read. If that is a choice of action, the outputs are the scores behind it.
    """
    proto = decode(path)
    try:
        name, shape, dtype = _input(proto.graph)
        graph, scores = AffineGraph(shape), Scores(proto, as_policy)
        operators = Operators(proto, graph, whole_input=dtype.kind != "f")
        nodes, valued = _needed(proto.graph, scores.names)
        tensors = _evaluate(proto.graph, nodes, valued, operators, {name: graph.input})
        parts = {name: _affine(_tensor(tensors, name)) for name in scores.names}
        if any(math.prod(parts[name].shape[axes]) != parts[name].size for name, axes in scores.axes):
            raise ValueError("each part of the action must be chosen from one row of scores")
        network = graph.network(joined([parts[name] for name in scores.names]))
        origin = _origin(proto.graph, scores, shape)
        original = _Original(proto, scores, name, shape, dtype)
        if not original.runs:
            check_nodes(nodes, proto)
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
        {} if dtype.kind == "f" else dict.fromkeys(range(network.inputs), (0, np.iinfo(dtype).max)),
        origin,
    )


def _origin(graph: onnx.GraphProto, scores: Scores, shape: tuple[int, ...]) -> Origin:
    names = [*(tensor.name for tensor in graph.initializer), *(node.name for node in graph.node)]
    continuous = any(map(_SB3_CONTINUOUS_NAMES.search, names))
    is_actor = continuous or any(map(_SB3_NAMES.search, names))
    if scores.rule or not is_actor:
        return Origin(shape=shape, is_export=is_actor or any("q_net" in name for name in names))
    # A whole actor-critic gives its action, a value and a log-probability.
    unfinished = scores.unfinished(graph.output[0].name)
    continuous = continuous or len(graph.output) == 3 or unfinished == "squashed"
    return Origin(shape=shape, is_export=True, unfinished=unfinished, continuous=continuous)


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


def _needed(graph: onnx.GraphProto, wanted: list[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the wanted tensors are made from, and the tensors of which more than the shape counts.

    Other nodes may hold any operator.
    """
    needed, valued, nodes = set(wanted), set(wanted), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            if _operator(node) not in ("Shape", "Size") and not _gives_only_shapes(node, valued):
                valued.update(node.input)
            nodes.append(node)
    return nodes[::-1], valued


def _gives_only_shapes(node: onnx.NodeProto, valued: set[str]) -> bool:
    return _operator(node) in KEEP_SHAPES and valued.isdisjoint(node.output)


def _evaluate(
    graph: onnx.GraphProto,
    nodes: list[onnx.NodeProto],
    valued: set[str],
    operators: Operators,
    tensors: dict[str, Tensor],
) -> dict[str, Tensor]:
    needed = valued.union(*(node.input for node in nodes))
    tensors = tensors | {t.name: tensor_values(t) for t in graph.initializer if t.name in needed}
    for node in nodes:
        names = list(node.input)
        while names and not names[-1]:
            names.pop()
        try:
            if again := tensors.keys() & node.output:
                raise ValueError(f"the tensor '{min(again)}' is defined twice")
            inputs = [_tensor(tensors, name) if name else None for name in names]
            with np.errstate(all="ignore"):  # a NaN or an infinity is refused once the layers are known
                if _gives_only_shapes(node, valued):
                    results = operators.shaped(node, inputs)
                else:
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
