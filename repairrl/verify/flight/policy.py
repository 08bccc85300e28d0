"""The flight policy: training it, storing it as ONNX, and running it on states."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from repairrl._support.optional import require
from repairrl.envs.flight import MAX_ACCELERATION, SCALES, FlightEnv
from repairrl.errors import InputError
from repairrl.verify.flight.geometry import sample_critical
from repairrl.verify.network import Floats, Network
from repairrl.verify.readers.models import read_model

SHIPPED = Path(__file__).with_name("policy.onnx")
TIMESTEPS = 400_000
ENVIRONMENTS = 64
# A good policy leaves the critical set within seconds. Short episodes keep the experience near it.
EPISODE_STEPS = 8


def load_policy(policy: object = None) -> Network:
    """The network from observations to the action. By default, the one that ships with RepairRL."""
    source = SHIPPED if policy is None else policy
    model = read_model(source)
    if (model.network.inputs, model.network.outputs) != (3, 1):
        raise InputError(
            "A flight policy has 3 inputs and 1 output, "
            f"but this network has {model.network.inputs} and {model.network.outputs}."
        )
    if not model.network.piecewise_affine:
        raise InputError("A flight policy must use ReLU, not tanh or sigmoid.")
    for state in sample_critical(16, np.random.default_rng(0)):
        model.cross_check(state / SCALES)
    return model.network


def accelerations(policy: Network, states: Floats) -> Floats:
    """What the policy commands in each state, which it sees in float32."""
    observations = (states / SCALES).astype(np.float32).astype(float)
    return MAX_ACCELERATION * np.clip(policy(observations)[:, 0], -1, 1)


def train_policy(timesteps: int, seed: int, on_progress: Callable[[float], None]) -> Network:
    """Train with PPO. `on_progress` is given the share done."""
    require("stable_baselines3", "rl")
    import torch
    from gymnasium.wrappers import TimeLimit
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    def learning_rate(remaining: float) -> float:
        on_progress(min(1 - remaining, 1))
        return 5e-3 * max(remaining, 0)

    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([lambda: TimeLimit(FlightEnv(), EPISODE_STEPS)] * ENVIRONMENTS),
        learning_rate=learning_rate,
        n_steps=64,
        batch_size=512,
        n_epochs=6,
        gamma=0.6,
        policy_kwargs={"net_arch": [32, 32], "activation_fn": torch.nn.ReLU},
        seed=seed,
        device="cpu",
    ).learn(timesteps)
    # The environment clips the action, so the network need not.
    return load_policy(torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net))


def to_onnx(network: Network) -> bytes:
    """The network as an ONNX model with a batch dimension, in float32 unless that would round a weight."""
    from onnx import TensorProto, helper, numpy_helper

    arrays = [array for layer in network.layers for array in (layer.weight, layer.bias)]
    dtype = np.dtype("f" if all((array.astype("f") == array).all() for array in arrays) else "d")
    weights: list[TensorProto] = []
    nodes, value = [], "observation"
    for index, layer in enumerate(network.layers):
        names = [f"weight{index}", f"bias{index}"]
        weights += map(numpy_helper.from_array, [layer.weight.astype(dtype), layer.bias.astype(dtype)], names)
        result = "action" if layer is network.layers[-1] else f"sum{index}"
        nodes.append(helper.make_node("Gemm", [value, *names], [result], transB=1))
        if result != "action":
            nodes.append(helper.make_node("Relu", [result], [value := f"relu{index}"]))
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    inputs = [helper.make_tensor_value_info("observation", kind, ["batch", network.inputs])]
    outputs = [helper.make_tensor_value_info("action", kind, ["batch", network.outputs])]
    graph = helper.make_graph(nodes, "policy", inputs, outputs, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return bytes(model.SerializeToString())
