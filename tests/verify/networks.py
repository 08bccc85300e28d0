"""Small networks, properties and ONNX files for the verifier's tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from repairrl.verify.network import Layer, Network


def network(*layers):
    return Network(tuple(Layer(np.array(w, dtype=float), np.array(b, dtype=float)) for w, b in layers))


def random_network(random, sizes):
    shapes = zip(sizes[1:], sizes, strict=False)
    return network(
        *((random.normal(size=s).astype("f"), random.normal(size=s[0]).astype("f")) for s in shapes)
    )


def vnnlib(box, outputs, *assertions):
    lines = [f"(declare-const X_{i} Real)" for i in range(len(box))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    lines += [f"(assert (<= {low} X_{i} {high}))" for i, (low, high) in enumerate(box)]
    return "\n".join([*lines, *(f"(assert {assertion})" for assertion in assertions)]) + "\n"


def write_onnx(path, nodes, weights, shape, opset=13):
    """`nodes` are (operator, inputs, output[, attributes]).

    The input is "x", the output "y", and "_" is left out.
    """
    graph = helper.make_graph(
        [
            helper.make_node(
                n[0], [name.strip("_") for name in n[1].split()], n[2].split(), **(n[3] if n[3:] else {})
            )
            for n in nodes
        ],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
    path.write_bytes(model.SerializeToString())
    return path


def export(model, path):
    """A stable-baselines3 model's whole deterministic policy, with its values and log-probabilities too."""
    import torch

    class Deterministic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = model.policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    example = model.policy.obs_to_tensor(model.observation_space.sample())[0]
    torch.onnx.export(Deterministic(), example, path, opset_version=17, dynamo=False)
    return path
