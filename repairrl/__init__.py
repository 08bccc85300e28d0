"""Shields for reinforcement learning that repair their own GR(1) specification."""

from __future__ import annotations

import importlib
from typing import Any

_HOMES = {
    "ShieldWrapper": "repairrl.wrappers.single",
    "ShieldVectorEnv": "repairrl.wrappers.vector",
    "ShieldVecEnv": "repairrl.wrappers.sb3",
    "ShieldCallback": "repairrl.wrappers.sb3_callback",
    "check_labels": "repairrl.wrappers.labels_check",
    "Specification": "repairrl.spec",
    "Shield": "repairrl.runtime",
    "RepairRLError": "repairrl.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'repairrl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
