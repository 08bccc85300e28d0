"""Finds the scores behind an exported policy's action.

An export of a whole policy ends in the choice of an action, which is no continuous function. What can be
verified is the tensor that the choice is made from: the logits or Q-values.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from repairrl.verify.readers.onnx_file import attribute_value, opset_of

if TYPE_CHECKING:
    import onnx

# These keep every value and its place in row-major order. That Expand adds no copies is checked by the
# reader.
_KEEPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand")
_KEEPING_ORDER = ("Softmax", "LogSoftmax")
# float32, int32, int64 and float64 hold the number of any action.
_WIDE_TYPES = (1, 6, 7, 11)


class Scores:
    """`names` are the tensors from which the model's first output is chosen by `rule`, and `axes` those along
    which scores are compared. `totals` are subtracted from scores on the way, and must be single numbers.
    With no rule, the one name is that output itself.
    """

    def __init__(self, model: onnx.ModelProto, as_policy: bool) -> None:
        graph = model.graph
        self._is_old = opset_of(model) < 13
        self._makers = {
            name: node for node in graph.node for name in node.output if node.domain in ("", "ai.onnx")
        }
        self.names: list[str] = []
        self.axes: list[tuple[str, slice]] = []
        self.totals: list[str] = []
        self.rule: Literal["largest", "positive"] | None = None
        output = graph.output[0].name
        last = self._makers.get(output)
        # A policy that gives the probability of each action takes the likeliest.
        self.gives_odds = as_policy and last is not None and last.op_type in _KEEPING_ORDER
        if self.gives_odds:
            self.rule, self.names = "largest", [self._ranked(output, -1)]
            return
        try:
            self._find(output)
        except RecursionError:
            raise ValueError("its graph has a cycle") from None
        if self.rule is None:
            self.names, self.axes = [output], []

    def unfinished(self, output: str) -> Literal["mean", "squashed"] | None:
        """What a continuous action is, if the file does not clip or rescale it itself."""
        pending, met = [(output, False)], set()
        while pending:
            name, is_scaled = pending.pop(0)
            if name in met or (node := self._behind(name)) is None:
                continue
            met.add(name)
            if node.op_type in ("Clip", "Min", "Max"):
                return None
            if node.op_type in ("Tanh", "Gemm", "MatMul"):
                return None if is_scaled else "squashed" if node.op_type == "Tanh" else "mean"
            if node.op_type in ("Add", "Sub", "Mul", "Div"):
                pending += [(each, is_scaled or node.op_type in ("Mul", "Div")) for each in node.input]
        return "mean"

    def _find(self, output: str) -> None:
        last = self._behind(output)
        parts = [self._behind(name) for name in last.input] if last and last.op_type == "Concat" else [last]
        if parts and all(part and part.op_type == "ArgMax" for part in parts):
            self.rule = "largest"
            self.names = [self._ranked(part.input[0], _attribute(part, "axis", 0)) for part in parts if part]
        elif last and last.op_type == "Round":
            sigmoid = self._makers.get(last.input[0])
            if sigmoid and sigmoid.op_type == "Sigmoid":
                self.rule, self.names = "positive", [sigmoid.input[0]]

    def _behind(self, name: str) -> onnx.NodeProto | None:
        return self._makers.get(self._same_values(name))

    def _same_values(self, name: str) -> str:
        """The earliest tensor with the same action in it. Exporters broadcast by adding zeros."""
        node = self._makers.get(name)
        if node and node.op_type == "Cast" and _attribute(node, "to", 0) not in _WIDE_TYPES:
            return name
        if node and (node.op_type in _KEEPING or (node.op_type == "Add" and self._is_zeros(node.input[1]))):
            return self._same_values(node.input[0])
        return name

    def _is_zeros(self, name: str) -> bool:
        node = self._makers.get(name)
        if node and node.op_type == "Add":
            return all(map(self._is_zeros, node.input))
        if node and node.op_type == "ConstantOfShape":
            return not any(attribute_value(attribute).any() for attribute in node.attribute)
        return False

    def _ranked(self, name: str, axis: int) -> str:
        """The earliest tensor whose values are in the same order as these, along `axis`."""
        axes = [_alone(axis)]
        while (maker := self._makers.get(name)) and len(axes) < 8:
            other = self._makers.get(maker.input[-1]) if maker.op_type == "Sub" else None
            if maker.op_type in _KEEPING_ORDER:
                # Before opset 13, a softmax is over all the axes from its own on.
                first = _attribute(maker, "axis", 1 if self._is_old else -1)
                axes.append(slice(first, None) if self._is_old else _alone(first))
            elif other and other.op_type == "ReduceLogSumExp" and other.input[0] == maker.input[0]:
                self.totals.append(other.output[0])
                axes.append(_alone(-1))
            else:
                break
            name = maker.input[0]
        self.axes += [(name, axis) for axis in axes]
        return name


def _alone(axis: int) -> slice:
    return slice(axis, axis + 1 or None)


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == name), default)
