"""Reads an ONNX model."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Model
from repairrl.verify.readers.graph import Affine, AffineGraph, constant
from repairrl.verify.readers.onnx_file import DTYPES, Runtime, decode, tensor_values
from repairrl.verify.readers.onnx_operators import Operators, Tensor

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)


def read_onnx(path: StrPath) -> Model:
    """The model in an ONNX file. Its inputs and outputs are numbered in row-major order."""
    proto = decode(path)
    try:
        name, shape, dtype = _input(proto.graph)
        graph = AffineGraph(shape)
        output = proto.graph.output[0].name
        tensors = _evaluate(proto, graph, {name: graph.input}, [output])
        network = graph.network(_affine(_tensor(tensors, output)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error
    return Model(network, _runner(proto, name, shape, dtype))


def _input(graph: onnx.GraphProto) -> tuple[str, tuple[int, ...], np.dtype[Any]]:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise ValueError(
            f"the model has {len(inputs)} input and {len(graph.output)} output tensors, and needs one of each"
        )
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    dtype = DTYPES.get(tensor.elem_type)
    if dtype is None or dtype not in ("f4", "f8"):
        raise ValueError(f"the input '{name}' must be a tensor of float32 or float64")
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if not tensor.HasField("shape") or any(size <= 0 for size in sizes[1:]):
        raise ValueError(f"the input '{name}' needs a fixed shape, apart from the batch size")
    return name, tuple(max(size, 1) for size in sizes), dtype


def _evaluate(
    proto: onnx.ModelProto, graph: AffineGraph, tensors: dict[str, Tensor], wanted: list[str]
) -> dict[str, Tensor]:
    """The tensors that the wanted ones are made from. Other nodes may hold any operator."""
    needed, nodes = set(wanted), []
    for node in reversed(proto.graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    tensors = tensors | {t.name: tensor_values(t) for t in proto.graph.initializer if t.name in needed}
    operators = Operators(proto, graph, whole_input=False)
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


def _runner(
    proto: onnx.ModelProto, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Callable[[Floats], Floats] | None:
    try:
        session = Runtime(proto)
        session({name: np.zeros(shape, dtype)})
    except ValueError as error:  # it refuses opsets too old or too new
        logger.warning("ONNX Runtime cannot run this model, so the result is not cross-checked: %s", error)
        return None
    return lambda point: np.ravel(session({name: point.reshape(shape).astype(dtype)})[0])
