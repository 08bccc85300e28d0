"""Finds the reader for a user's model."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from repairrl._support.optional import require
from repairrl.verify.network import Model


def reader_for(model: object) -> Callable[[Any], Model]:
    """The reader of ONNX files for a path, and otherwise the one that needs torch."""
    if isinstance(model, str | os.PathLike):
        require("onnx", "verify")
        require("onnxruntime", "verify")
        from repairrl.verify.readers.onnx_reader import read_onnx

        return read_onnx
    require("stable_baselines3", "verify")
    from repairrl.verify.readers.torch_reader import read_torch

    return read_torch
