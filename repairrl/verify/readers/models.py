"""Finds the reader for a user's model."""

from __future__ import annotations

import os
import zipfile

from repairrl._support.optional import require
from repairrl.verify.network import LoadedModel
from repairrl.verify.readers.normalization import normalized


def is_onnx(model: object) -> bool:
    """Any file is taken for ONNX but what stable-baselines3 saves, which is a zip archive."""
    if not isinstance(model, str | os.PathLike):
        return False
    return not (os.fspath(model).lower().endswith(".zip") or zipfile.is_zipfile(model))


def read_model(model: object, normalize: object = None, *, as_policy: bool = False) -> LoadedModel:
    """Read an ONNX file, or with torch anything else. By default a model's own VecNormalize is included.

    `as_policy` says that only the order of the outputs matters, so that a last softmax can be left out.
    """
    if isinstance(model, str | os.PathLike) and is_onnx(model):
        require("onnx", "verify")
        require("onnxruntime", "verify")
        from repairrl.verify.readers.onnx_reader import read_onnx

        loaded = read_onnx(model, as_policy=as_policy)
    else:
        require("stable_baselines3", "rl")
        from repairrl.verify.readers.torch_reader import own_normalizer, read_torch

        loaded = read_torch(model)
        normalize = own_normalizer(model) if normalize is None else normalize
    return loaded if normalize is None else normalized(loaded, normalize)
