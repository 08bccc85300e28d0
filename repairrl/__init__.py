"""Shields for reinforcement learning that repair their own GR(1) specification.

Each name is imported on first use, so that `import repairrl.runtime` loads no solver and no RL library.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # Importing typing would delay the moment from which a command handles Ctrl-C.

if TYPE_CHECKING:
    from repairrl.api import check, explain, export_shield, learn, repair_specification, synthesize
    from repairrl.errors import (
        AssumptionViolationError,
        InputError,
        LimitError,
        NoRepairError,
        NoSafeActionError,
        RepairRLError,
        ToolError,
        UnrealizableError,
    )
    from repairrl.models.model import Model
    from repairrl.plot import plot_shield
    from repairrl.runtime import Shield
    from repairrl.spec import Specification
    from repairrl.variables import Sensor
    from repairrl.verify import verify_network as verify_network
    from repairrl.verify.flight.guard import FlightGuard as FlightGuard
    from repairrl.verify.policies import certify as certify
    from repairrl.wrappers.budget import WithBudget
    from repairrl.wrappers.evaluation import evaluate
    from repairrl.wrappers.labels_check import check_labels
    from repairrl.wrappers.sb3.buffer import ExecutedActions as ExecutedActions
    from repairrl.wrappers.sb3.callback import ShieldCallback as ShieldCallback
    from repairrl.wrappers.sb3.vec_env import ShieldVecEnv as ShieldVecEnv
    from repairrl.wrappers.single import ShieldWrapper
    from repairrl.wrappers.vector import ShieldVectorEnv

# The names that need an extra are left out, so that `import *` and `help()` work on a core install.
__all__ = [
    "AssumptionViolationError",
    "InputError",
    "LimitError",
    "Model",
    "NoRepairError",
    "NoSafeActionError",
    "RepairRLError",
    "Sensor",
    "Shield",
    "ShieldVectorEnv",
    "ShieldWrapper",
    "Specification",
    "ToolError",
    "UnrealizableError",
    "WithBudget",
    "check",
    "check_labels",
    "evaluate",
    "explain",
    "export_shield",
    "learn",
    "plot_shield",
    "repair_specification",
    "synthesize",
]

_HOMES = {
    "ExecutedActions": "wrappers.sb3.buffer",
    "FlightGuard": "verify.flight.guard",
    "Model": "models.model",
    "Sensor": "variables",
    "Shield": "runtime",
    "ShieldCallback": "wrappers.sb3.callback",
    "ShieldVecEnv": "wrappers.sb3",
    "ShieldVectorEnv": "wrappers.vector",
    "ShieldWrapper": "wrappers.single",
    "Specification": "spec",
    "WithBudget": "wrappers.budget",
    "certify": "verify.policies",
    "check": "api",
    "check_labels": "wrappers.labels_check",
    "evaluate": "wrappers.evaluation",
    "explain": "api",
    "export_shield": "api",
    "learn": "api",
    "plot_shield": "plot",
    "repair_specification": "api",
    "synthesize": "api",
    "verify_network": "verify",
    **{name: "errors" for name in __all__ if name.endswith("Error")},
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'repairrl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"repairrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
