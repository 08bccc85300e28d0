"""Reads a piecewise-affine ONNX model."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from repairrl._support.files import StrPath
from repairrl.errors import InputError
from repairrl.verify.network import Floats, Model, Network
from repairrl.verify.readers.graph import Affine, AffineGraph, constant
from repairrl.verify.readers.onnx_file import attribute_value, decode, tensor_values

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)

_INPUT_TYPES = {1: np.float32, 11: np.float64}  # TensorProto.FLOAT and DOUBLE


def read_onnx(path: StrPath) -> Model:
    """The model in an ONNX file. Its inputs and outputs are numbered in row-major order."""
    proto = decode(path)
    try:
        name, shape, dtype = _input(proto.graph)
        network = _network(proto.graph, name, shape, Path(path).parent)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error
    return Model(network, _runner(path, name, shape, dtype))


def _input(graph: onnx.GraphProto) -> tuple[str, tuple[int, ...], Any]:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise ValueError(
            f"the model has {len(inputs)} input and {len(graph.output)} output tensors, and needs one of each"
        )
    name, tensor = inputs[0].name, inputs[0].type.tensor_type
    if tensor.elem_type not in _INPUT_TYPES:
        raise ValueError(f"the input '{name}' must be a tensor of float32 or float64")
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if not tensor.HasField("shape") or any(size <= 0 for size in sizes[1:]):
        raise ValueError(f"the input '{name}' needs a fixed shape, apart from the batch size")
    return name, tuple(max(size, 1) for size in sizes), _INPUT_TYPES[tensor.elem_type]


def _network(proto: onnx.GraphProto, name: str, shape: tuple[int, ...], folder: Path) -> Network:
    operators = [f"{n.domain}.{n.op_type}".removeprefix("ai.onnx").removeprefix(".") for n in proto.node]
    if unsupported := sorted(set(operators) - {"Relu", *_OPERATORS}):
        raise ValueError(
            f"unsupported operator {', '.join(unsupported)}. The verifier takes ReLU networks made of "
            f"{', '.join(sorted({'Relu', *_OPERATORS}))}."
        )
    graph = AffineGraph(shape)
    tensors = {tensor.name: constant(tensor_values(tensor, folder)) for tensor in proto.initializer}
    tensors[name] = graph.input
    for operator, node in zip(operators, proto.node, strict=True):
        try:
            (result,) = node.output
            if result in tensors:
                raise ValueError(f"the tensor '{result}' is defined twice")
            apply = graph.relu if operator == "Relu" else _OPERATORS[operator]
            tensors[result] = _apply(apply, node, tensors, folder)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(f"{operator} node '{node.name or ','.join(node.output)}': {error}") from error
    return graph.network(_tensor(tensors, proto.output[0].name))


def _apply(
    operator: Callable[..., Affine], node: onnx.NodeProto, tensors: dict[str, Affine], folder: Path
) -> Affine:
    # Attributes are keyword-only parameters, so one that we do not know is an error and is never ignored.
    attributes = {attribute.name: attribute_value(attribute, folder) for attribute in node.attribute}
    if unknown := sorted(attributes.keys() - (operator.__kwdefaults__ or {}).keys()):
        raise ValueError(f"unsupported attribute {', '.join(unknown)}")
    names = list(node.input)
    while names and not names[-1]:
        names.pop()
    with np.errstate(all="ignore"):  # a NaN or an infinity is refused once the layers are known
        return operator(*(_tensor(tensors, name) for name in names), **attributes)


def _tensor(tensors: dict[str, Affine], name: str) -> Affine:
    if name not in tensors:
        raise ValueError(f"the tensor '{name}' is not defined")
    return tensors[name]


def _fixed(tensor: Affine) -> Floats:
    if tensor.terms:
        raise ValueError("an operand that depends on the input makes this not piecewise affine")
    return tensor.constant


def _gemm(
    a: Affine,
    b: Affine,
    c: Affine | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Affine:
    a, b = (_transpose(a) if transA else a), (_transpose(b) if transB else b)
    product = (a @ b).scaled(alpha)
    return product if c is None else product + c.scaled(beta)


def _flatten(tensor: Affine, *, axis: int = 1) -> Affine:
    return tensor.mapped(lambda t: t.reshape(math.prod(tensor.shape[:axis]), -1))


def _reshape(tensor: Affine, shape: Affine, *, allowzero: int = 0) -> Affine:
    sizes = [int(size) if size or allowzero else tensor.shape[i] for i, size in enumerate(_fixed(shape))]
    return tensor.mapped(lambda t: t.reshape(sizes))


def _transpose(tensor: Affine, *, perm: list[int] | None = None) -> Affine:
    return tensor.mapped(lambda t: np.transpose(t, perm))


def _constant(*, value: object = None) -> Affine:
    if value is None:
        raise ValueError("it has no value")
    return constant(value)


def _divide(a: Affine, b: Affine) -> Affine:
    if not a.terms and not b.terms:  # integers would divide differently
        raise ValueError("a division of constants is not supported: fold them when you export the model")
    return a.mapped(lambda t: t / _fixed(b))


_OPERATORS: dict[str, Callable[..., Affine]] = {
    "Add": lambda a, b, *, broadcast=1: a + b,
    "Constant": _constant,
    "Div": _divide,
    "Flatten": _flatten,
    "Gemm": _gemm,
    "Identity": lambda a: a,
    "MatMul": lambda a, b: a @ b,
    "Mul": lambda a, b: a.scaled(_fixed(b)) if a.terms else b.scaled(a.constant),
    "Reshape": _reshape,
    "Sub": lambda a, b, *, broadcast=1: a - b,
    "Transpose": _transpose,
}


def _runner(
    path: StrPath, name: str, shape: tuple[int, ...], dtype: Any
) -> Callable[[Floats], Floats] | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        session.run(None, {name: np.zeros(shape, dtype)})
    except Exception as error:  # its errors share no base class; it refuses opsets too old or too new
        logger.warning("ONNX Runtime cannot run this model, so the result is not cross-checked: %s", error)
        return None
    return lambda point: np.ravel(session.run(None, {name: point.reshape(shape).astype(dtype)})[0])
