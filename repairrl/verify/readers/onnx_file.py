"""Decodes an ONNX file without importing the `onnx` package, which takes longer than most proofs."""

from __future__ import annotations

import functools
import importlib.util
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from repairrl._support.files import StrPath
from repairrl.errors import InputError, ToolError

if TYPE_CHECKING:
    import onnx

# By TensorProto.DataType: FLOAT, INT64 and DOUBLE.
_PLAIN_TENSORS = {1: ("<f4", "float_data"), 7: ("<i8", "int64_data"), 11: ("<f8", "double_data")}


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
    model: onnx.ModelProto = _schema().ModelProto()
    try:
        model.ParseFromString(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except Exception as error:  # protobuf's DecodeError
        raise InputError(f"{path}: not a valid ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise InputError(f"{path}: not a valid ONNX model: it has no graph.")
    return model


def tensor_values(tensor: onnx.TensorProto, folder: Path) -> NDArray[Any]:
    """`folder` holds the files of any external data."""
    if tensor.data_type in _PLAIN_TENSORS and tensor.data_location == tensor.DEFAULT:
        dtype, field = _PLAIN_TENSORS[tensor.data_type]
        raw = tensor.HasField("raw_data")
        flat = np.frombuffer(tensor.raw_data, dtype) if raw else np.array(getattr(tensor, field), dtype)
        return flat.reshape(tuple(tensor.dims))
    from onnx import checker, numpy_helper

    try:
        return numpy_helper.to_array(tensor, str(folder))
    except (checker.ValidationError, OSError, KeyError) as error:
        raise ValueError(f"cannot read the tensor '{tensor.name}': {error}") from error


def attribute_value(attribute: onnx.AttributeProto, folder: Path) -> Any:
    if attribute.type == attribute.TENSOR:
        return tensor_values(attribute.t, folder)
    values = {attribute.FLOAT: attribute.f, attribute.INT: attribute.i, attribute.INTS: list(attribute.ints)}
    if attribute.type not in values:
        raise ValueError(f"the attribute {attribute.name} has an unsupported type")
    return values[attribute.type]
