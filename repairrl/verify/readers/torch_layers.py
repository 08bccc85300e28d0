"""What each layer of a `torch.nn.Sequential` does to a tensor that depends on the input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from repairrl.errors import InputError
from repairrl.verify.network import Floats
from repairrl.verify.readers.graph import Affine, AffineGraph, constant, standardized


def _linear(_: AffineGraph, tensor: Affine, layer: nn.Linear) -> Affine:
    if tensor.shape != (layer.in_features,):
        raise InputError(f"{layer} comes after a layer with {tensor.shape[0]} outputs.")
    if layer.weight.dtype not in (torch.float32, torch.float64):
        raise InputError(f"{layer} computes in {layer.weight.dtype}. Convert the network with `.float()`.")
    tensor = tensor @ constant(as_array(layer.weight).T)
    return tensor if layer.bias is None else tensor + constant(as_array(layer.bias))


def _batch_norm(_: AffineGraph, tensor: Affine, layer: nn.BatchNorm1d) -> Affine:
    if layer.running_mean is None or layer.running_var is None or tensor.shape != (layer.num_features,):
        raise InputError(f"{layer} needs running statistics for the {tensor.shape[0]} values before it.")
    tensor = standardized(tensor, as_array(layer.running_mean), as_array(layer.running_var) + layer.eps)
    return tensor.scaled(as_array(layer.weight)) + constant(as_array(layer.bias)) if layer.affine else tensor


_LAYERS: dict[type[nn.Module], Callable[[AffineGraph, Affine, Any], Affine]] = {
    nn.Linear: _linear,
    nn.BatchNorm1d: _batch_norm,
    nn.ReLU: lambda graph, tensor, _: graph.relu(tensor),
    nn.Tanh: lambda graph, tensor, _: graph.tanh(tensor),
    nn.Sigmoid: lambda graph, tensor, _: graph.sigmoid(tensor),
    nn.LeakyReLU: lambda graph, tensor, layer: graph.leaky_relu(tensor, layer.negative_slope),
    **dict.fromkeys(
        (nn.Hardtanh, nn.ReLU6), lambda graph, tensor, layer: graph.clip(tensor, layer.min_val, layer.max_val)
    ),
    **dict.fromkeys((nn.Flatten, nn.Identity, nn.Dropout), lambda graph, tensor, layer: tensor),
}


def refuse_hooks(module: nn.Module) -> None:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    if everywhere or module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        name = type(module).__name__
        raise InputError(f"This {name} has a forward hook, which the verifier cannot read. Remove it.")


def layers_of(module: nn.Module) -> Iterator[nn.Module]:
    name = type(module).__name__
    refuse_hooks(module)
    if type(module) is nn.Sequential:
        for child in module:
            yield from layers_of(child)
    elif type(module) in (nn.Dropout, nn.BatchNorm1d) and module.training:
        raise InputError(f"{name} acts otherwise in training mode. Call `.eval()` on the network first.")
    elif type(module) in _LAYERS:
        yield module
    else:
        known = ", ".join(kind.__name__ for kind in _LAYERS)
        raise InputError(f"Unsupported layer {name}. The verifier takes a Sequential of {known}.")


def apply(graph: AffineGraph, tensor: Affine, module: nn.Module) -> Affine:
    for layer in layers_of(module):
        tensor = _LAYERS[type(layer)](graph, tensor, layer)
    return tensor


def as_array(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
