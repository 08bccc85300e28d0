"""Finds the reader for a user's model."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

from repairrl._support.optional import require
from repairrl.verify.network import LoadedModel


def is_onnx(model: object) -> bool:
    """Any file is taken for ONNX but what stable-baselines3 saves, which is a zip archive."""
    if not isinstance(model, str | os.PathLike):
        return False
    return not (os.fspath(model).lower().endswith(".zip") or zipfile.is_zipfile(model))


def files_of(model: Path) -> list[Path]:
    """Every file that is read for a model: an ONNX file may keep its weights in others."""
    if not is_onnx(model):
        return [model]
    require("onnx", "verify")
    require("onnxruntime", "verify")
    from repairrl.verify.readers.onnx_file import external_files

    return [model, *external_files(model)]


def read_model(model: object, *, as_policy: bool = False) -> LoadedModel:
    """Read an ONNX file, or with torch anything else, without the wrappers around it.

    `as_policy` says that only the order of the outputs matters, so that a last softmax can be left out.
    """
    if isinstance(model, str | os.PathLike) and is_onnx(model):
        require("onnx", "verify")
        require("onnxruntime", "verify")
        from repairrl.verify.readers.onnx_reader import read_onnx

        return read_onnx(model, as_policy=as_policy)
    require("stable_baselines3", "rl")
    from repairrl.verify.readers.torch_reader import read_torch

    return read_torch(model)
