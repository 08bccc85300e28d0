"""What each ONNX operator does to a tensor that depends on the input.

ONNX Runtime does most of the reading. It folds every node whose inputs are constant, and it shows what a node
that only moves or sums values does, by running it on labelled or unit values.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from repairrl.verify.readers.graph import Affine, AffineGraph, constant, joined, standardized
from repairrl.verify.readers.onnx_file import DTYPES, Array, Runtime, attribute_value, opset_of

if TYPE_CHECKING:
    import onnx

Tensor = Affine | Array

# These only move values about. Each has the places of the inputs that it takes values from.
_MOVES = {
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Slice", "Split", "Expand", "Tile"), slice(1)),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND"), slice(1)),
    "Concat": slice(None),
    "Where": slice(1, None),
}
# These are linear in their first input. ONNX Runtime's Conv is float32, which is exact on unit values.
_SUMS = {"Conv": "f4", "ReduceSum": "f8", "ReduceMean": "f8", "CumSum": "f8"}
# The shapes of these operators' outputs follow from the shapes of their inputs.
KEEP_SHAPES = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Neg", "Abs", "Gemm", "MatMul", "Clip", "Cast"}
)
_RANDOM = ("Random", "Multinomial", "Bernoulli")
# The standard's defaults.
_SMALL_SLOPE = float(np.float32(0.01))
_SMALL_VARIANCE = float(np.float32(1e-5))


class Operators:
    """Applies the nodes of one model. With `whole_input`, the model's input is a tensor of integers."""

    def __init__(self, model: onnx.ModelProto, graph: AffineGraph, *, whole_input: bool) -> None:
        self._model, self._graph, self._whole_input = model, graph, whole_input
        self._opset = opset_of(model)
        # Attributes are keyword-only parameters, so one that we do not know is an error and is never ignored.
        self._formulas: dict[str, Callable[..., Affine]] = {
            "Abs": lambda a: graph.leaky_relu(a, -1),
            "Add": _binary(Affine.__add__),
            "BatchNormalization": _batch_normalization,
            "Cast": self._cast,
            "Clip": self._clip,
            "Div": _binary(lambda a, b: a.scaled(1 / b.fixed)),
            "Dropout": _dropout,
            "Gemm": _gemm,
            "LeakyRelu": lambda a, *, alpha=_SMALL_SLOPE: graph.leaky_relu(a, alpha),
            "MatMul": lambda a, b: a @ b,
            "Max": lambda *parts: functools.reduce(graph.maximum, parts),
            "Min": lambda *parts: -functools.reduce(graph.maximum, (-part for part in parts)),
            "Mul": _binary(Affine.__mul__),
            "Neg": lambda a: -a,
            "OneHot": self._one_hot,
            "PRelu": self._prelu,
            "Relu": lambda a: graph.relu(a),
            "Sigmoid": lambda a: graph.sigmoid(a),
            "Sub": _binary(Affine.__sub__),
            "Sum": lambda *parts: functools.reduce(Affine.__add__, parts),
            "Tanh": lambda a: graph.tanh(a),
        }

    def apply(self, operator: str, node: onnx.NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        """The node's outputs. An input that was left out is None."""
        if operator.startswith(_RANDOM):
            raise ValueError("it is random. Export the deterministic policy")
        if operator in ("BatchNormalization", "Dropout") and self._is_training(node):
            raise ValueError(f"in opset {self._opset} this is training mode. Export it in evaluation mode")
        if operator in _VIEWS:
            tensor, *rest = inputs
            view = _VIEWS[operator](*map(_known, rest), **_attributes(node, _VIEWS[operator]))
            return [tensor.moved(view) if isinstance(tensor, Affine) else view(_known(tensor))]
        if operator == "Constant":
            return [_constant(**_attributes(node, _constant))]
        if operator in ("Shape", "Size"):
            inputs = [np.zeros(x.shape, "f4") if isinstance(x, Affine) else x for x in inputs]
        if operator != "Dropout" and not any(isinstance(tensor, Affine) for tensor in inputs):
            return [*self._run(node, inputs)]
        if operator in _MOVES:
            return [*self._moved(node, inputs, _MOVES[operator])]
        if operator not in ("Cast", "OneHot") and any(
            isinstance(x, Affine) and self._is_whole(x) for x in inputs
        ):
            raise ValueError("arithmetic on integers is not supported. Cast the input to float32 first")
        if operator in _SUMS:
            return [self._summed(node, inputs, _SUMS[operator])]
        if operator not in self._formulas:
            raise ValueError(
                f"unsupported operator {operator}. The verifier takes "
                f"{', '.join(sorted([*self._formulas, *_VIEWS, *_MOVES, *_SUMS]))}, and any on constants"
            )
        formula = self._formulas[operator]
        operands = [x if x is None or isinstance(x, Affine) else constant(x) for x in inputs]
        if operator not in ("Clip", "Dropout") and None in operands:
            raise ValueError("an input is missing")
        return [formula(*operands, **_attributes(node, formula))]

    def shaped(self, node: onnx.NodeProto, inputs: list[Tensor | None]) -> list[Tensor]:
        """Arrays with the shapes of the outputs of a node that is one of `KEEP_SHAPES`."""
        shapes = [None if x is None else np.ones(x.shape, "f4") for x in inputs]
        return [*self._run(node, shapes)]

    def _is_training(self, node: onnx.NodeProto) -> bool:
        """Before opset 7 that is the default. Later, BatchNormalization says so by having more outputs."""
        if self._opset < 7:
            return not any(attribute.name == "is_test" and attribute.i for attribute in node.attribute)
        return node.op_type == "BatchNormalization" and any(node.output[1:])

    def _prelu(self, tensor: Affine, slope: Affine) -> Affine:
        """Before opset 7 the slopes are one for each channel, and are not broadcast from the last axis."""
        slopes = slope.fixed
        if self._opset < 7 and slopes.size > 1 and slopes.shape != tensor.shape:
            if tensor.shape[1:2] != (slopes.size,) or max(slopes.shape) != slopes.size:
                raise ValueError(f"in opset {self._opset} it needs one slope, or one for each channel")
            slopes = _per_channel(slopes, tensor)
        return self._graph.leaky_relu(tensor, slopes)

    def _session(self, node: onnx.NodeProto, inputs: list[Any]) -> tuple[Runtime, dict[str, Array]]:
        """Inputs are renamed by place, since one tensor may stand in two places with different roles."""
        alone = type(node)()
        alone.CopyFrom(node)
        alone.input[:] = ["" if x is None else f"{place}{node.output[0]}" for place, x in enumerate(inputs)]
        feeds = {name: _known(x) for name, x in zip(alone.input, inputs, strict=True) if name}
        return Runtime.of_node(alone, self._model, feeds), feeds

    def _run(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Array]:
        session, feeds = self._session(node, inputs)
        return session(feeds)

    def _moved(self, node: onnx.NodeProto, inputs: list[Any], data: slice) -> list[Affine]:
        parts = [x if isinstance(x, Affine) else constant(x) for x in inputs[data]]
        starts = np.cumsum([0, *(part.size for part in parts)])
        labelled = list(inputs)
        labelled[data] = [
            np.arange(start, start + part.size, dtype="f4").reshape(part.shape)
            for start, part in zip(starts, parts, strict=False)
        ]
        if starts[-1] > 2**24:
            raise ValueError("its operands are too large")
        whole = joined(parts)
        return [whole.taken(labels.astype(int)) for labels in self._run(node, labelled)]

    def _summed(self, node: onnx.NodeProto, inputs: list[Any], dtype: str) -> Affine:
        tensor, *rest = inputs[:2]
        if not isinstance(tensor, Affine):
            raise ValueError("only its first input may depend on the model's input")
        units = np.eye(tensor.size, dtype=dtype).reshape(-1, *tensor.shape)
        session, feeds = self._session(node, [units[0], *rest])
        images = np.stack([session(feeds | {next(iter(feeds)): unit})[0] for unit in units])
        linear = (tensor.reshaped(-1) @ constant(images.reshape(len(units), -1))).reshaped(*images.shape[1:])
        if len(inputs) < 3:
            return linear.rounded(2)
        return linear + constant(_per_channel(_known(inputs[2]), linear))

    def _is_whole(self, tensor: Affine) -> bool:
        """Whether the tensor is only the whole-numbered input, moved about."""
        return self._whole_input and not tensor.roundings and max(tensor.terms) == 0

    def _cast(self, tensor: Affine, *, to: int = 0, saturate: int = 1, round_mode: bytes = b"") -> Affine:
        dtype = DTYPES.get(to, np.dtype("?"))
        if self._is_whole(tensor) and dtype in ("i4", "i8"):
            return tensor
        if dtype not in ("f4", "f8"):
            raise ValueError("a cast to anything but float32 or float64 changes the values")
        return tensor.rounded(1)

    def _one_hot(self, tensor: Affine, depth: Affine, values: Affine, *, axis: int = -1) -> Affine:
        if not self._is_whole(tensor) or values.fixed.tolist() != [0, 1]:
            raise ValueError("it must turn an input of integers into zeros and ones")
        hot = self._graph.one_hot(tensor, int(depth.fixed.item()))
        return hot.moved(lambda places: np.moveaxis(places, -1, axis))

    def _clip(
        self,
        tensor: Affine,
        low: Affine | None = None,
        high: Affine | None = None,
        *,
        min: float = -math.inf,
        max: float = math.inf,
    ) -> Affine:
        return self._graph.clip(tensor, low.fixed if low else min, high.fixed if high else max)


def _attributes(node: onnx.NodeProto, function: Callable[..., object]) -> dict[str, Any]:
    # In opset 1, consumed_inputs lets a runtime work in place. It changes no value.
    attributes = {a.name: attribute_value(a) for a in node.attribute if a.name != "consumed_inputs"}
    if unknown := sorted(attributes.keys() - (function.__kwdefaults__ or {}).keys()):
        raise ValueError(f"unsupported attribute {', '.join(unknown)}")
    return attributes


def _known(tensor: Tensor | None) -> Array:
    if tensor is None:
        raise ValueError("an input is missing")
    return tensor.fixed if isinstance(tensor, Affine) else np.asarray(tensor)


def _constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Array:
    forms = ((value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8"))
    for given, dtype in forms:
        if given is not None:
            return np.asarray(given, dtype)
    raise ValueError("it has no value")


def _binary(operation: Callable[[Affine, Affine], Affine]) -> Callable[..., Affine]:
    """Before opset 7, `axis` may say where in the first operand's shape the second one's begins."""

    def formula(a: Affine, b: Affine, *, broadcast: int = 0, axis: int | None = None) -> Affine:
        if axis is not None and b.size > 1:
            if not broadcast or not 0 <= axis <= len(a.shape) - len(b.shape):
                raise ValueError(f"the second operand cannot be broadcast from axis {axis}")
            b = b.reshaped(*b.shape, *(1,) * (len(a.shape) - axis - len(b.shape)))
        return operation(a, b)

    return formula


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
    product = (a.moved(np.transpose) if transA else a) @ (b.moved(np.transpose) if transB else b)
    product = product if alpha == 1 else product.scaled(alpha)
    return product if c is None else product + c.scaled(beta)


def _batch_normalization(
    tensor: Affine,
    *statistics: Affine,
    epsilon: float = _SMALL_VARIANCE,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    is_test: int = 0,
) -> Affine:
    if training_mode or not spatial:
        raise ValueError("it must be in evaluation mode, with statistics for each channel")
    scale, bias, mean, variance = (_per_channel(part.fixed, tensor) for part in statistics)
    return standardized(tensor, mean, variance + epsilon).scaled(scale) + constant(bias)


def _dropout(
    tensor: Affine,
    rate: Affine | None = None,
    training_mode: Affine | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
    is_test: int = 0,
) -> Affine:
    if training_mode and training_mode.fixed:
        raise ValueError("it is random in training mode")
    return tensor


def _per_channel(values: Array, tensor: Affine) -> Array:
    return values.reshape(-1, *(1,) * (len(tensor.shape) - 2))


def _reshape(given: Any = None, *, shape: Any = None, allowzero: int = 0) -> Callable[[Array], Array]:
    """The shape is an attribute before opset 5."""
    sizes = _known(shape if given is None else given)
    return lambda t: t.reshape(
        [int(size) if size or allowzero else t.shape[i] for i, size in enumerate(sizes)]
    )


# Nearly every model has these, so they are read without ONNX Runtime, which refuses very old and new files.
_VIEWS: dict[str, Callable[..., Callable[[Array], Array]]] = {
    "Flatten": lambda *, axis=1: lambda t: t.reshape(math.prod(t.shape[:axis]), -1),
    "Identity": lambda: lambda t: t,
    "Reshape": _reshape,
    "Transpose": lambda *, perm=None: lambda t: np.transpose(t, perm),
}
