"""Decodes ONNX files, and has ONNX Runtime run them or their single nodes.

This uses the `onnx` package's protobuf module alone, which loads in 0.03 s. `import onnx` takes 0.9 to 1.5 s
of CPU (onnx 1.24.0, nearly all of it in ml_dtypes 0.7.0), which is longer than most proofs.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from repairrl._support.files import StrPath, read_bytes
from repairrl.errors import InputError, ToolError

if TYPE_CHECKING:
    import onnx

Array = NDArray[Any]

# By TensorProto.DataType.
_TYPE_NAMES = {1: "f4", 2: "u1", 3: "i1", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(name) for code, name in _TYPE_NAMES.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
# The operators' changelog has been read up to here. A later opset may give them another meaning.
NEWEST_OPSET = 29
_PLAIN_FIELDS = {1: "float_data", 7: "int64_data", 11: "double_data"}


@functools.cache
def _schema() -> Any:
    """The package's generated protobuf module, which imports nothing else of it."""
    package = importlib.util.find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ToolError("The installed 'onnx' package has no onnx_ml_pb2 module. Reinstall it.")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def decode(path: StrPath) -> onnx.ModelProto:
    """The model, with any weights that it keeps in other files."""
    model = _parsed(path)
    if _external_tensors(model):
        from onnx import checker, external_data_helper

        try:
            external_data_helper.load_external_data_for_model(model, str(Path(path).parent))
        except (checker.ValidationError, OSError, ValueError) as error:
            raise InputError(f"{path}: cannot read its external weights: {error}") from error
    return model


def external_files(path: StrPath) -> set[Path]:
    """The other files in which a model keeps weights."""
    entries = (entry for tensor in _external_tensors(_parsed(path)) for entry in tensor.external_data)
    return {Path(path).parent / entry.value for entry in entries if entry.key == "location"}


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard's operators that the model uses. The oldest files name none, and mean 1."""
    versions = {entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")}
    if not versions and model.ir_version < 3:
        return 1
    if len(versions) != 1 or not 1 <= min(versions) <= NEWEST_OPSET:
        named = " and ".join(map(str, sorted(versions))) or "missing"
        raise ValueError(f"its opset is {named}, and the verifier reads 1 to {NEWEST_OPSET}")
    return int(min(versions))


def check_nodes(nodes: Iterable[onnx.NodeProto], model: onnx.ModelProto) -> None:
    """Refuse a node with inputs or attributes that its operator does not have in the model's opset."""
    from onnx import checker

    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {"": opset_of(model)}
    for node in nodes:
        try:
            checker.check_node(node, context)
        except checker.ValidationError as error:
            raise ValueError(f"{node.op_type} is not valid in opset {opset_of(model)}: {error}") from error


def _parsed(path: StrPath) -> onnx.ModelProto:
    model: onnx.ModelProto = _schema().ModelProto()
    content = read_bytes(path)
    try:
        model.ParseFromString(content)
    except Exception as error:  # protobuf's DecodeError
        raise InputError(f"{path}: not a valid ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise InputError(f"{path}: not a valid ONNX model: it has no graph.")
    return model


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = [*model.graph.initializer, *(a.t for node in model.graph.node for a in node.attribute)]
    return [tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL]


def tensor_values(tensor: onnx.TensorProto) -> Array:
    if tensor.data_type in _PLAIN_FIELDS:
        dtype, field = DTYPES[tensor.data_type].newbyteorder("<"), _PLAIN_FIELDS[tensor.data_type]
        raw = tensor.HasField("raw_data")
        flat = np.frombuffer(tensor.raw_data, dtype) if raw else np.array(getattr(tensor, field), dtype)
        return flat.reshape(tuple(tensor.dims))
    from onnx import numpy_helper

    try:
        return numpy_helper.to_array(tensor)
    except KeyError as error:
        raise ValueError(f"the tensor '{tensor.name}' has an unknown type") from error


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == attribute.TENSOR:
        return tensor_values(attribute.t)
    values = {
        attribute.FLOAT: attribute.f,
        attribute.INT: attribute.i,
        attribute.INTS: list(attribute.ints),
        attribute.FLOATS: list(attribute.floats),
        attribute.STRING: attribute.s,
    }
    if attribute.type not in values:
        raise ValueError(f"the attribute {attribute.name} has an unsupported type")
    return values[attribute.type]


class Runtime:
    """ONNX Runtime's session for a model. Its errors, which share no base class, become `ValueError`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise ValueError(str(error)) from error

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(self._session.run(None, inputs))
        except Exception as error:
            raise ValueError(str(error)) from error

    @staticmethod
    def of_node(node: onnx.NodeProto, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> Runtime:
        """A session for one node of `model`, on inputs with the types of these."""
        alone = _schema().ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        alone.graph.node.append(node)
        for name, array in inputs.items():
            if array.dtype not in _CODES:
                raise ValueError(f"the tensor '{name}' has the unsupported type {array.dtype}")
            alone.graph.input.add(name=name).type.tensor_type.elem_type = _CODES[array.dtype]
        for name in filter(None, node.output):
            alone.graph.output.add(name=name)
        return Runtime(alone)
